"""Comparing raw float32 files, alone or as two dumps, a piece at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.formats.dump import FLOAT, Entry, check_whole, count_values, read_manifest

PIECE = 1 << 16  # values


class Tolerance(NamedTuple):
    """a and b agree if |a - b| <= absolute + relative * scale.

    The scale is the larger of |a| and |b| and, unless `per_value`, at least the tensor's largest magnitude: rounding
    errors follow the size of a sum's terms, not of its result. Of the two files' largest, the smaller counts, so
    that one wild value cannot hide the other errors.
    """

    relative: float
    absolute: float = 0.0
    per_value: bool = False


class Gap(NamedTuple):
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
    first_not_finite: Gap | None = None
    absolute: Gap | None = None  # the largest among finite pairs; None if all are equal
    relative: Gap | None = None

    @property
    def differs(self) -> bool:
        return bool(self.mismatch or self.differing)

    def where(self, gap: Gap) -> list[int]:
        return [int(index) for index in np.unravel_index(gap.position, self.entry.shape)]


def compare_files(a: Path, b: Path, tolerance: Tolerance) -> Comparison:
    counts = count_values(a), count_values(b)
    entry = _listed(a, counts[0]) or _listed(b, counts[0]) or Entry(a.name, counts[:1])
    if counts[0] != counts[1]:
        return Comparison(entry, f"the sizes differ: {counts[0]:,} and {counts[1]:,} values")
    return _compare(entry, a, b, tolerance)


def compare_dumps(a: Path, b: Path, tolerance: Tolerance) -> list[Comparison]:
    """In the order in which the tensors were computed."""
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


def _listed(path: Path, count: int) -> Entry | None:
    """A file's shape, if it lies in a dump."""
    with suppress(DarknetError):
        entry = read_manifest(path.parent).get(path.name)
        if entry and prod(entry.shape) == count:
            return entry
    return None


def _pieces(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        while (piece := np.fromfile(file, FLOAT, PIECE)).size:
            yield piece


def _largest(path: Path) -> float:
    return max(float(np.abs(piece).max(initial=0, where=np.isfinite(piece))) for piece in _pieces(path))


@np.errstate(invalid="ignore")
def _compare(entry: Entry, a: Path, b: Path, tolerance: Tolerance) -> Comparison:
    result = Comparison(entry)
    floor = 0.0 if tolerance.per_value else min(_largest(a), _largest(b))
    for number, pieces in enumerate(zip(_pieces(a), _pieces(b), strict=False)):
        x, y = (piece.astype(np.float64) for piece in pieces)
        finite = np.isfinite(x) & np.isfinite(y)
        broken = ~finite & (x != y)
        gaps = np.where(finite, np.abs(x - y), 0)
        scales = np.where(gaps > 0, np.maximum(np.maximum(np.abs(x), np.abs(y)), floor), 1)
        result.not_finite += int(broken.sum())
        result.differing += int((broken | (gaps > tolerance.absolute + tolerance.relative * scales)).sum())
        result.first_not_finite = _larger(result.first_not_finite, broken, number * PIECE, x, y)
        result.absolute = _larger(result.absolute, gaps, number * PIECE, x, y)
        result.relative = _larger(result.relative, gaps / scales, number * PIECE, x, y)
    return result


def _larger(best: Gap | None, sizes: np.ndarray, start: int, x: np.ndarray, y: np.ndarray) -> Gap | None:
    at = int(sizes.argmax())
    if sizes[at] > (best.size if best else 0):
        return Gap(float(sizes[at]), start + at, float(x[at]), float(y[at]))
    return best
