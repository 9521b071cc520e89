"""splits.npz: which images a run trained on and validated on, so that later scores can leave the former out."""

import hashlib
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.duplicates import content_digest
from darknetpy.data.datasets.files import absolute
from darknetpy.data.datasets.sample import Sample
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write


@dataclass(frozen=True)
class SplitRecord:
    """Each array has a row for each image: 64-bit hashes of its bytes and of its location.

    The first still identifies an image that was renamed or moved, and the second one that was saved again.
    """

    train: np.ndarray
    valid: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, earlier: "SplitRecord | None" = None) -> Self:
        """`earlier` is the record of the weights that the run starts from, whose training images they have seen."""
        train, valid = (_hashes(dataset.split(split)) for split in ("train", "valid"))
        return cls(np.unique(np.concatenate([train, earlier.train]), axis=0) if earlier else train, valid)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
                return cls(saved["train"].reshape(-1, 2), saved["valid"].reshape(-1, 2))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise DarknetError(
                "the record of the run's training images is missing or damaged; put a copy back", path
            ) from None

    def write(self, path: Path) -> None:
        with atomic_write(path) as file:
            np.savez(file, train=self.train, valid=self.valid)

    def among(self, samples: Sequence[Sample], split: str) -> set[Sample]:
        """Return the samples that were in the run's "train" or "valid" split."""
        contents, locations = _hashes(samples).T
        own, other = (self.train, self.valid) if split == "train" else (self.valid, self.train)
        # The bytes decide. The location counts only where they are in both splits or in neither.
        votes, other_votes = (
            2 * np.isin(contents, rows[:, 0]) + np.isin(locations, rows[:, 1]) for rows in (own, other)
        )
        return {samples[index] for index in np.flatnonzero((votes > 0) & (votes >= other_votes)).tolist()}


def data_checksum(dataset: Dataset) -> str:
    """Each split's count, then a digest of its images and labels in order. Paths are left out, so the data may move."""
    parts = []
    for split in ("train", "valid"):
        digest, samples = hashlib.sha256(), dataset.split(split)
        for sample in samples:
            digest.update(sample.boxes.tobytes() if sample.label is None else b"%d" % sample.label)
            with suppress(OSError):  # the loader reports it
                digest.update(sample.image.read_bytes() if sample.pixels is None else sample.pixels.tobytes())
        parts.append(f"{len(samples)}:{digest.hexdigest()[:16]}")
    return " ".join(parts)


def _hashes(samples: Iterable[Sample]) -> np.ndarray:
    digests = (content_digest(sample)[:8] + _location_digest(sample.image)[:8] for sample in samples)
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def _location_digest(image: Path) -> bytes:
    return hashlib.sha256(bytes(absolute(image.parent / image.stem))).digest()
