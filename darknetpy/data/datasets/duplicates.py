"""Finding images that are copies of one another. Copies on both sides of a split make its scores too high."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from darknetpy.data.datasets.sample import Sample
from darknetpy.data.images import read_for_display
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError

MAX_COMPARED = 10_000  # comparing thumbnails takes quadratic time, so larger datasets go by names and bytes alone
THUMBNAIL_SIDE = 12
MIN_CORRELATION = 0.985
# A group that is larger than both of these shows one scene, such as a fixed camera's, and not one photo.
MAX_COPIES, MAX_GROUP_SHARE = 50, 0.2

_EDIT = (
    r"(?:aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped|lr|ud)?|mirror(?:ed)?|rot(?:ated?)?|blur(?:red)?|nois[ey]"
    r"|bright(?:ness|er)?|dark(?:er)?|contrast|crop(?:ped)?|resized?|scaled?|shear(?:ed)?|zoom(?:ed)?|copy|orig(?:inal)?)"
)
_COPY_MARKS = re.compile(
    r"(?:[_.](?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+$"  # Roboflow
    r"|\.(?:jpe?g|png|bmp)_[0-9a-f-]{36}$"  # Augmentor
    rf"|[-_. ]+{_EDIT}(?![a-z]).*"
    r"|^aug(?:mented)?[-_]?\d*[-_](?=.)"
)


def source_name(image: Path) -> str:
    """Return the file's stem without the marks that augmentation tools add to the name of the original."""
    return _COPY_MARKS.sub("", image.stem.casefold())


def content_digest(sample: Sample) -> bytes:
    """Hash the image's bytes. An unreadable file, which decoding reports, is known by its path instead."""
    if sample.pixels is not None:
        return hashlib.sha256(sample.pixels.tobytes()).digest()
    try:
        with sample.image.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return hashlib.sha256(bytes(sample.image)).digest()


def identities(samples: Sequence[Sample]) -> dict[Sample, Hashable]:
    """Give each sample a key that files with the same bytes share. Only files of equal size are read."""
    sizes = {sample: _file_size(sample) for sample in samples}
    counts = Counter(sizes.values())
    return {s: content_digest(s) if size and counts[size] > 1 else s.image for s, size in sizes.items()}


def _file_size(sample: Sample) -> int:
    try:
        return sample.image.stat().st_size if sample.pixels is None else 0
    except OSError:
        return 0


def copy_groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Group the samples by the photo that they come from, judging by their bytes, their names and their looks."""
    parents = list(range(len(samples)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    if all(sample.pixels is None for sample in samples):
        names = [(sample.label, source_name(sample.image)) for sample in samples]
        looks = _lookalikes(samples) if len(samples) <= MAX_COMPARED else []
        sizes = Counter(sample.label for sample in samples)
        for keys in (list(identities(samples).values()), names, looks):
            counts, first = Counter(zip([s.label for s in samples], keys, strict=False)), dict[Hashable, int]()
            scenes = {key for (label, key), n in counts.items() if n > max(MAX_COPIES, MAX_GROUP_SHARE * sizes[label])}
            for index, key in enumerate(keys):
                if key not in scenes:
                    parents[root(index)] = root(first.setdefault(key, index))
    groups: dict[int, list[Sample]] = {}
    for index, sample in enumerate(samples):
        groups.setdefault(root(index), []).append(sample)
    return list(groups.values())


def _lookalikes(samples: Sequence[Sample]) -> list[int]:
    """Number the samples so that resized, recompressed, brightened, mirrored or turned copies share a number."""
    with ThreadPoolExecutor() as pool:
        thumbnails = np.array(list(pool.map(_thumbnail, samples)))
    flat, numbers = thumbnails.reshape(len(samples), -1), np.arange(len(samples))
    turned = [np.rot90(view, turns, (1, 2)) for view in (thumbnails, thumbnails[:, ::-1]) for turns in range(4)]
    for start in range(0, len(samples), 256):
        block = slice(start, start + 256)
        is_alike = np.any([view[block].reshape(-1, flat.shape[1]) @ flat.T > MIN_CORRELATION for view in turned], 0)
        for row in is_alike[is_alike.sum(axis=1) > 1]:
            numbers[np.isin(numbers, numbers[row])] = numbers[row].min()
    return list(numbers.tolist())


def _thumbnail(sample: Sample) -> np.ndarray:
    """Return a grey thumbnail with mean 0 and length 1, so that the dot product of two is their correlation."""
    try:
        pixels = read_for_display(sample.image, 4 * THUMBNAIL_SIDE)
    except DarknetError:  # the loader reports it
        pixels = np.zeros((1, 1), np.uint8)
    grey = np.asarray(Image.fromarray(pixels).convert("F").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))
    centred = grey - grey.mean()
    return centred / max(np.linalg.norm(centred), 1)


def report_duplicates(splits: Mapping[str, Sequence[Sample]], faults: Diagnostics) -> None:
    """Warn of each image that is in two splits, or twice in one that is scored."""
    keys = identities([sample for samples in splits.values() for sample in samples])
    first: dict[Hashable, tuple[str, Path]] = {}
    for split, samples in splits.items():
        for sample, times in Counter(samples).items():
            if times > 1 and split != "train":  # there, it is a way to weigh an image
                faults.warn(f"the {split} split lists this image more than once, and it is scored once", sample.image)
            other_split, other = first.setdefault(keys[sample], (split, sample.image))
            if other_split != split:
                fault = f"this {split} image is also in the {other_split} split, and training uses it in one only"
                faults.warn(fault, sample.image, "" if other == sample.image else f"the same as {other}")
