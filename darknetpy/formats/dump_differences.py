"""Compares two raw float32 files, or two dumps, in chunks so that memory use stays small."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.dump import FLOAT, Entry, check_whole, count_values, read_manifest

CHUNK = 1 << 16  # values


class Tolerance(NamedTuple):
    """Values a and b agree if |a - b| <= absolute + relative * scale.

    With `per_value`, the scale is max(|a|, |b|). Otherwise it is at least the tensor's largest magnitude, because the
    rounding error of a sum depends on the size of its terms, not of its result. Each file has its own largest
    magnitude, and the smaller is used, so that one huge value cannot hide other errors.
    """

    relative: float
    absolute: float = 0.0
    per_value: bool = False


class Difference(NamedTuple):
    size: float
    position: int
    a: float
    b: float


@dataclass
class Comparison:
    entry: Entry
    mismatch: str = ""  # why the values could not be compared
    differing: int = 0
    not_finite: int = 0  # of those, the pairs with a NaN or an unmatched infinity
    first_not_finite: Difference | None = None
    absolute: Difference | None = None  # the largest among finite pairs; None if all are equal
    relative: Difference | None = None

    @property
    def differs(self) -> bool:
        return bool(self.mismatch or self.differing)

    def where(self, difference: Difference) -> list[int]:
        return [int(index) for index in np.unravel_index(difference.position, self.entry.shape)]


def compare_files(a: Path, b: Path, tolerance: Tolerance) -> Comparison:
    counts = count_values(a), count_values(b)
    entry = _manifest_entry(a, counts[0]) or _manifest_entry(b, counts[0]) or Entry(a.name, counts[:1])
    if counts[0] != counts[1]:
        return Comparison(entry, f"the sizes differ: {counts[0]:,} and {counts[1]:,} values")
    return _compare(entry, a, b, tolerance)


def compare_dumps(a: Path, b: Path, tolerance: Tolerance) -> list[Comparison]:
    """Compare each tensor, in the order in which they were computed."""
    in_a, in_b = read_manifest(a), read_manifest(b)
    results = []
    for file, entry in (in_a | in_b).items():
        if file not in in_a or file not in in_b:
            results.append(Comparison(entry, f"only in {a if file in in_a else b}"))
        elif in_a[file].shape != in_b[file].shape:
            results.append(Comparison(in_a[file], f"the shapes differ: {in_a[file].shape} and {in_b[file].shape}"))
        else:
            check_whole(a, entry)
            check_whole(b, entry)
            results.append(_compare(in_a[file] if entry.layer is None else entry, a / file, b / file, tolerance))
    return results


def _manifest_entry(path: Path, count: int) -> Entry | None:
    """Return the file's entry, and so its shape, if it is part of a dump."""
    with suppress(DarknetError):
        entry = read_manifest(path.parent).get(path.name)
        if entry and prod(entry.shape) == count:
            return entry
    return None


def _chunks(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        while (chunk := np.fromfile(file, FLOAT, CHUNK)).size:
            yield chunk


def _max_magnitude(path: Path) -> float:
    return max(float(np.abs(chunk).max(initial=0, where=np.isfinite(chunk))) for chunk in _chunks(path))


@np.errstate(invalid="ignore")
def _compare(entry: Entry, a: Path, b: Path, tolerance: Tolerance) -> Comparison:
    result = Comparison(entry)
    floor = 0.0 if tolerance.per_value else min(_max_magnitude(a), _max_magnitude(b))
    for number, chunks in enumerate(zip(_chunks(a), _chunks(b), strict=False)):
        x, y = (chunk.astype(np.float64) for chunk in chunks)
        finite = np.isfinite(x) & np.isfinite(y)
        non_finite = ~finite & (x != y)
        differences = np.where(finite, np.abs(x - y), 0)
        scales = np.where(differences > 0, np.maximum(np.maximum(np.abs(x), np.abs(y)), floor), 1)
        result.not_finite += int(non_finite.sum())
        result.differing += int((non_finite | (differences > tolerance.absolute + tolerance.relative * scales)).sum())
        result.first_not_finite = _larger(result.first_not_finite, non_finite, number * CHUNK, x, y)
        result.absolute = _larger(result.absolute, differences, number * CHUNK, x, y)
        result.relative = _larger(result.relative, differences / scales, number * CHUNK, x, y)
    return result


def _larger(best: Difference | None, sizes: np.ndarray, start: int, x: np.ndarray, y: np.ndarray) -> Difference | None:
    at = int(sizes.argmax())
    if sizes[at] > (best.size if best else 0):
        return Difference(float(sizes[at]), start + at, float(x[at]), float(y[at]))
    return best
