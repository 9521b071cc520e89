"""Finding images that are copies of one another. Copies on both sides of a split make its scores too high."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.probe import THUMBNAIL_SIDE
from darknetpy.diagnostics import Diagnostics

MAX_COMPARED = 10_000  # comparing all thumbnails takes quadratic time, so more are compared only with their neighbours
MIN_CORRELATION = 0.985
# A group with more images than this, and more than this share of a class or of the dataset, is not one photo.
# It is one scene, such as a clip or a fixed camera's view.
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

Keys = Mapping[Sample, Hashable]
Groups = list[list[Sample]]


def source_name(image: Path) -> str:
    """Return the file's stem without what Roboflow or Augmentor adds to the name of the original."""
    stem = image.stem.casefold()
    match = "." in stem and (_ROBOFLOW.fullmatch(stem) or _AUGMENTOR.fullmatch(stem))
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


def same_images(splits: Mapping[str, Sequence[Sample]]) -> Keys:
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
    # Splits often number their files alike, so train/1.jpg and val/1.jpg are not named after one photo.
    suspects = (group for group in namesakes.values() if len(group) > 1 and len(set(group.values())) > 1)
    looks = [_look_keys(list(group)) for group in suspects if len({sample.image.name for sample in group}) > 1]
    return _join(samples, [_content_keys(samples), *looks])


def related_groups(samples: Sequence[Sample]) -> tuple[Groups, Groups]:
    """Group the samples by scene, and by photo. To hold images out, any one sign of `same_images` is enough."""
    if samples[0].pixels is not None:
        return ([[sample] for sample in samples],) * 2
    sizes = Counter(label for sample in samples for label in (sample.label, "all"))

    def without_scenes(keys: Keys) -> Keys:
        counts = Counter((label, key) for sample, key in keys.items() for label in (sample.label, "all"))
        large = {key for (label, key), n in counts.items() if n > MAX_COPIES and n > MAX_GROUP_SHARE * sizes[label]}
        return {sample: key for sample, key in keys.items() if key not in large} if large else keys

    contents = [_content_keys(samples), _look_keys(samples)]
    small = list(map(without_scenes, contents))
    by_photo = _join(samples, [*small, *map(without_scenes, _name_keys(samples))])
    photos = _grouped(by_photo)
    return photos if small == contents else _grouped(_join(samples, [by_photo, *contents])), photos


def thumbnails_of(samples: Iterable[Sample]) -> np.ndarray:
    """Return a row for each sample. The dot product of two is their correlation."""
    joined = b"".join(sample.facts.thumbnail for sample in samples)
    return np.frombuffer(joined, "<f2").reshape(-1, THUMBNAIL_SIDE**2).astype(np.float32)


def _grouped(keys: Keys) -> Groups:
    groups = defaultdict(list)
    for sample, key in keys.items():
        groups[key].append(sample)
    return list(groups.values())


def _join(samples: Sequence[Sample], links: Iterable[Keys]) -> Keys:
    """Give the same key to all samples that any of `links` connects, by union-find."""
    parents: dict[Sample, Sample] = {}

    def root(sample: Sample) -> Sample:
        while parent := parents.get(sample):
            parents[sample] = parents.get(parent, parent)
            sample = parents[sample]
        return sample

    for keys in links:
        first: dict[Hashable, Sample] = {}
        for sample, key in keys.items():
            if (other := first.setdefault(key, sample)) is not sample and root(sample) is not root(other):
                parents[root(sample)] = root(other)
    return {sample: root(sample) for sample in samples}


def _content_keys(samples: Sequence[Sample]) -> Keys:
    """Two broken files are not the same image, and IDX files repeat images on purpose."""
    return {s: s if s.facts.error or s.pixels is not None else s.facts.digest for s in samples}


def _name_keys(samples: Sequence[Sample]) -> tuple[Keys, Keys]:
    """Return keys by source name, and looser ones by unedited name. Names are compared within a class."""
    names = {sample: source_name(sample.image) for sample in samples}
    every = set(names.values())
    unedited = {sample: (sample.label, unedited_name(name, every)) for sample, name in names.items()}
    return {sample: (sample.label, name) for sample, name in names.items()}, unedited


def _look_keys(samples: Sequence[Sample]) -> Keys:
    """Give resized, recompressed, brightened, mirrored or rotated copies the same key, and so a clip's frames."""
    flat, numbers = thumbnails_of(samples), np.arange(len(samples))
    if len(samples) > MAX_COMPARED:
        numbers[1:] = np.cumsum(np.einsum("ij,ij->i", flat[1:], flat[:-1]) <= MIN_CORRELATION)
        return dict(zip(samples, numbers.tolist(), strict=True))
    squares = flat.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    views = [np.rot90(view, turns, (1, 2)) for view in (squares, squares[:, ::-1]) for turns in range(4)]
    for start in range(0, len(flat), 256):
        block = slice(start, start + 256)
        is_alike = np.any([view[block].reshape(-1, flat.shape[1]) @ flat.T > MIN_CORRELATION for view in views], 0)
        for row in is_alike[is_alike.sum(axis=1) > 1]:
            numbers[np.isin(numbers, numbers[row])] = numbers[row].min()
    return dict(zip(samples, numbers.tolist(), strict=True))


def report_copies(splits: Mapping[str, Sequence[Sample]], keys: Keys, effect: str) -> None:
    """Warn of each image that is there twice. `effect` says what becomes of one that is in two splits."""
    first, diagnostics = dict[Hashable, tuple[str, Sample]](), Diagnostics()
    for split, samples in splits.items():
        for sample, times in Counter(samples).items():
            if times > 1 and split != "train":  # In a training list, repeating an image gives it more weight.
                diagnostics.warn(f"the {split} split lists this image more than once; it is scored once", sample.image)
            other_split, other = first.setdefault(keys[sample], (split, sample))
            same = "" if other is sample else f"the same as {other.image}"
            if other_split != split:
                diagnostics.warn(f"this {split} image is also in the {other_split} split, {effect}", sample.image, same)
            elif other is not sample and other.facts.digest == sample.facts.digest:
                diagnostics.warn(f"this {split} image is there twice, and counts twice; remove one", sample.image, same)
    diagnostics.report()
