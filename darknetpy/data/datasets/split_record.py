"""splits.npz: which images a run trained on and validated on, so that later scores can leave the former out."""

import hashlib
import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from darknetpy.data.datasets.copies import MAX_COMPARED, MIN_CORRELATION, source_name, thumbnails_of
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.probe import THUMBNAIL_SIDE
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.run_record import VERSION

_THUMBNAIL = np.dtype([("name", "<u8"), ("pixels", "<f2", THUMBNAIL_SIDE**2)])


@dataclass(frozen=True)
class SplitRecord:
    """`train` and `valid` have a row for each image, with 64-bit hashes of its bytes and of its location.

    The first hash identifies an image that was renamed or moved, and the second one that was saved again in place.
    `thumbnails` identify a training image that was converted into another folder. They are kept only for a dataset
    of up to MAX_COMPARED images.
    """

    train: np.ndarray
    valid: np.ndarray
    thumbnails: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, earlier: "SplitRecord | None" = None) -> Self:
        """Record a dataset's splits. If training starts from a run's weights, that run's record is `earlier`."""
        train, valid = (_hashes(dataset.split(split)) for split in ("train", "valid"))
        few = dataset.split("train") if len(train) <= MAX_COMPARED and not dataset.is_idx else ()
        thumbnails = np.array(list(zip(map(_name_hash, few), thumbnails_of(few), strict=True)), _THUMBNAIL)
        if earlier:
            train = np.unique(np.concatenate([train, earlier.train]), axis=0)
            thumbnails = np.unique(np.concatenate([thumbnails, earlier.thumbnails]))
        return cls(train, valid, thumbnails)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
                train, valid = (saved[split].reshape(-1, 2) for split in ("train", "valid"))
                return cls(train, valid, saved["thumbnails"].astype(_THUMBNAIL, casting="no").ravel())
        except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
            message = "the record of the run's training images is missing or damaged; restore it from a copy"
            raise DarknetError(f"{message} (`test --split all` works without it)", path) from None

    def joined(self, other: "SplitRecord") -> "SplitRecord":
        """Return the record of two runs together."""
        pairs = (self.train, other.train), (self.valid, other.valid), (self.thumbnails, other.thumbnails)
        return SplitRecord(*map(np.concatenate, pairs))

    def write(self, path: Path) -> None:
        with atomic_write(path) as file:
            np.savez(file, train=self.train, valid=self.valid, thumbnails=self.thumbnails)

    def among(self, samples: Sequence[Sample], split: str) -> set[Sample]:
        """Return the samples that were in the run's "train" or "valid" split."""
        contents, locations = _hashes(samples).T
        own, other = (self.train, self.valid) if split == "train" else (self.valid, self.train)
        # The bytes decide. The location counts only where they are in both splits or in neither.
        votes, other_votes = (
            2 * np.isin(contents, rows[:, 0]) + np.isin(locations, rows[:, 1]) for rows in (own, other)
        )
        found = set(compress(samples, (votes > 0) & (votes >= other_votes)))
        return found | self._converted(compress(samples, votes + other_votes == 0)) if split == "train" else found

    def unchanged(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return the samples whose bytes are those of an image of the run, in either split."""
        return list(compress(samples, np.isin(_hashes(samples)[:, 0], np.r_[self.train[:, 0], self.valid[:, 0]])))

    def _converted(self, samples: Iterable[Sample]) -> set[Sample]:
        """Return the samples that are named after the training image that they look most like.

        Looking alike is not enough, because new frames from a fixed camera do that too, often under the same names.
        """
        names, pixels = self.thumbnails["name"], self.thumbnails["pixels"].astype(np.float32)
        pixels /= np.linalg.norm(pixels, axis=1, keepdims=True).clip(1e-6)
        known, found = set(names.tolist()), set()
        namesakes = [sample for sample in samples if known and _name_hash(sample) in known]
        for sample, thumbnail in zip(namesakes, thumbnails_of(namesakes), strict=True):
            correlations = pixels @ thumbnail
            if correlations[names == _name_hash(sample)].max() >= max(correlations.max() - 1e-6, MIN_CORRELATION):
                found.add(sample)
        return found


def data_checksum(dataset: Dataset, version: int = VERSION) -> str:
    """Return each split's size and a digest of its images and labels. Paths are left out, so the dataset may move.

    A version 1 run folder's checksum covers the images' bytes, and a later one's their digests, which are cached.
    """
    parts = []
    for split in ("train", "valid"):
        digest, samples = hashlib.sha256(), dataset.split(split)
        contents = map(_content, samples) if version == 1 else (sample.digest for sample in samples)
        for sample, content in zip(samples, contents, strict=True):
            digest.update(sample.boxes.tobytes() if sample.label is None else b"%d" % sample.label)
            digest.update(content)
        parts.append(f"{len(samples)}:{digest.hexdigest()[:16]}")
    return " ".join(parts)


def _content(sample: Sample) -> bytes:
    with suppress(OSError):  # the loader reports it
        return sample.image.read_bytes() if sample.pixels is None else sample.pixels.tobytes()
    return b""


def _hashes(samples: Sequence[Sample]) -> np.ndarray:
    digests = (sample.digest[:8] + _location_digest(sample.image)[:8] for sample in samples)
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def _location_digest(image: Path) -> bytes:
    without_suffix = os.path.splitext(os.path.abspath(image))[0]  # noqa: PTH100, PTH122 (pathlib takes five times as long)
    return hashlib.sha256(os.fsencode(without_suffix)).digest()


def _name_hash(sample: Sample) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(source_name(sample.image))).digest()[:8])
