"""Finding images that are copies of one another. Copies on both sides of a split make its scores too high."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import read_for_display
from darknetpy.data.scan import scan
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError

MAX_COMPARED = 10_000  # comparing thumbnails takes quadratic time, so larger datasets go by names and bytes alone
THUMBNAIL_SIDE = 12
MIN_CORRELATION = 0.985
# A group with more images than this, and more than this share of a class or of the dataset, is not one photo.
# It is one scene, such as a fixed camera's.
MAX_COPIES, MAX_GROUP_SHARE = 50, 0.2

_EDIT = (
    r"(?:aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped|lr|ud)?|mirror(?:ed)?|rot(?:ated?)?|blur(?:red)?|nois[ey]"
    r"|bright(?:ness|er)?|dark(?:er)?|contrast|crop(?:ped)?|resized?|scaled?|shear(?:ed)?|zoom(?:ed)?|copy|orig(?:inal)?)"
)
_EDIT_WORD = re.compile(rf"[-_. ]+{_EDIT}(?![a-z])")
_EDIT_PREFIX = re.compile(r"^aug(?:mented)?[-_]?\d*[-_](?=.)")
_ENDS_IN_ID = re.compile(r"\d[^-_. ]*$")
_ROBOFLOW = re.compile(r"(.+?)(?:[_.](?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+")
_AUGMENTOR = re.compile(r"(?:.*?_original_)?(.+)\.(?:jpe?g|png|bmp)_[0-9a-f-]{36}")

Thumbnails = Mapping[Sample, np.ndarray]
Keys = Mapping[Sample, Hashable]


def source_name(image: Path) -> str:
    """Return the file's stem without what Roboflow or Augmentor adds to the name of the original."""
    stem = image.stem.casefold()
    match = _ROBOFLOW.fullmatch(stem) or _AUGMENTOR.fullmatch(stem)
    return match[1] if match else stem


def unedited_name(name: str, names: Container[str] = ()) -> str:
    """Cut a source name at a word such as "flipped" or "rot90", unless the photo's id may follow, as in black_rot_12.

    The cut is safe if it leaves one of the other `names`, if an id comes just before it, or if no digit follows.
    """
    name = _EDIT_PREFIX.sub("", name)
    for match in _EDIT_WORD.finditer(name):
        head, tail = name[: match.start()], name[match.start() :]
        if head in names or _ENDS_IN_ID.search(head) or not any(map(str.isdigit, tail)):
            return head
    return name


def content_digests(samples: Sequence[Sample]) -> list[bytes]:
    """Hash each image's bytes. An unreadable file, which decoding reports, is known by its path instead."""
    files = iter(scan("sha256", [sample.image for sample in samples if sample.pixels is None], _file_digest, size=32))
    digests = (next(files) if s.pixels is None else hashlib.sha256(s.pixels.tobytes()).digest() for s in samples)
    return [digest or hashlib.sha256(bytes(s.image)).digest() for s, digest in zip(samples, digests, strict=True)]


def _file_digest(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def identities(splits: Mapping[str, Sequence[Sample]]) -> Keys:
    """Give each sample a key that it shares with the other copies of its image.

    Copies have the same bytes, or they lie in different splits, are named after one photo and look alike.
    """
    samples = list(dict.fromkeys(sample for split in splits.values() for sample in split))
    if len(splits) < 2 or samples[0].pixels is not None:
        return _content_keys(samples)
    names, namesakes = _name_keys(samples)[-1], defaultdict[Hashable, dict[Sample, str]](dict)
    for split, own in splits.items():
        for sample in own:
            namesakes[names[sample]][sample] = split
    # Splits often number their files alike, so train/1.jpg and val/1.jpg are not worth decoding.
    suspects = [
        group
        for group in namesakes.values()
        if len(set(group.values())) > 1 and len({s.image.name for s in group}) > 1 and len(group) <= MAX_COMPARED
    ]
    thumbnails = make_thumbnails([sample for group in suspects for sample in group])
    looks = [_look_keys({sample: thumbnails[sample] for sample in group}) for group in suspects]
    return _join(samples, [_content_keys(samples), *looks])


def copy_groups(samples: Sequence[Sample], thumbnails: Thumbnails) -> list[list[Sample]]:
    """Group the samples by the photo that they come from, judging by their bytes, their names and their thumbnails."""
    if samples[0].pixels is not None:
        return [[sample] for sample in samples]
    sizes, links = Counter(label for sample in samples for label in (sample.label, "all")), []
    for keys in (_content_keys(samples), *_name_keys(samples), _look_keys(thumbnails)):
        counts = Counter((label, key) for sample, key in keys.items() for label in (sample.label, "all"))
        scenes = {key for (label, key), n in counts.items() if n > max(MAX_COPIES, MAX_GROUP_SHARE * sizes[label])}
        links.append({sample: key for sample, key in keys.items() if key not in scenes})
    groups = defaultdict(list)
    for sample, root in _join(samples, links).items():
        groups[root].append(sample)
    return list(groups.values())


def _join(samples: Sequence[Sample], links: Iterable[Keys]) -> Keys:
    """Give the same key to all samples that any of `links` connects, by union-find."""
    parents = {sample: sample for sample in samples}

    def root(sample: Sample) -> Sample:
        while parents[sample] is not sample:
            parents[sample] = parents[parents[sample]]
            sample = parents[sample]
        return sample

    for keys in links:
        first: dict[Hashable, Sample] = {}
        for sample, key in keys.items():
            parents[root(sample)] = root(first.setdefault(key, sample))
    return {sample: root(sample) for sample in samples}


def _content_keys(samples: Sequence[Sample]) -> Keys:
    """Give files with the same bytes the same key. Only files of equal size are read."""
    sizes = {sample: _file_size(sample) for sample in samples}
    counts = Counter(sizes.values())
    suspects = [sample for sample, size in sizes.items() if size and counts[size] > 1]
    digests = dict(zip(suspects, content_digests(suspects), strict=True))
    return {sample: digests.get(sample) or sample.image for sample in sizes}


def _name_keys(samples: Sequence[Sample]) -> tuple[Keys, Keys]:
    """Return keys by source name, and looser ones by unedited name. Names are compared within a class."""
    names = {sample: source_name(sample.image) for sample in samples}
    every = set(names.values())
    unedited = {sample: (sample.label, unedited_name(name, every)) for sample, name in names.items()}
    return {sample: (sample.label, name) for sample, name in names.items()}, unedited


def _file_size(sample: Sample) -> int:
    try:
        return sample.image.stat().st_size if sample.pixels is None else 0
    except OSError:
        return 0


def _look_keys(thumbnails: Thumbnails) -> Keys:
    """Give resized, recompressed, brightened, mirrored or rotated copies the same key."""
    flat, numbers = np.array(list(thumbnails.values())), np.arange(len(thumbnails))
    squares = flat.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    views = [np.rot90(view, turns, (1, 2)) for view in (squares, squares[:, ::-1]) for turns in range(4)]
    for start in range(0, len(flat), 256):
        block = slice(start, start + 256)
        is_alike = np.any([view[block].reshape(-1, flat.shape[1]) @ flat.T > MIN_CORRELATION for view in views], 0)
        for row in is_alike[is_alike.sum(axis=1) > 1]:
            numbers[np.isin(numbers, numbers[row])] = numbers[row].min()
    return dict(zip(thumbnails, numbers.tolist(), strict=True))


def make_thumbnails(samples: Sequence[Sample]) -> Thumbnails:
    with ThreadPoolExecutor() as pool:
        return dict(zip(samples, pool.map(_thumbnail, samples), strict=True))


def _thumbnail(sample: Sample) -> np.ndarray:
    """Return a grey thumbnail with mean 0 and length 1, so that the dot product of two is their correlation."""
    try:
        pixels = read_for_display(sample.image, 4 * THUMBNAIL_SIDE)
    except DarknetError:  # the loader reports it
        pixels = np.zeros((1, 1), np.uint8)
    grey = np.asarray(Image.fromarray(pixels).convert("F").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))
    centred = grey.ravel() - grey.mean()
    return centred / max(np.linalg.norm(centred), 1)


def report_duplicates(
    splits: Mapping[str, Sequence[Sample]], keys: Keys, effect: str, diagnostics: Diagnostics
) -> None:
    """Warn of each image that is in two splits, or twice in one that is scored."""
    first: dict[Hashable, tuple[str, Path]] = {}
    for split, samples in splits.items():
        for sample, times in Counter(samples).items():
            if times > 1 and split != "train":  # In training, repeating an image gives it more weight.
                diagnostics.warn(f"the {split} split lists this image more than once; it is scored once", sample.image)
            other_split, other = first.setdefault(keys[sample], (split, sample.image))
            if other_split != split:
                message = f"this {split} image is also in the {other_split} split, {effect}"
                diagnostics.warn(message, sample.image, "" if other == sample.image else f"the same as {other}")
