"""Counts the tracked objects that cross a line, or that are in a zone. An object is where its box's centre is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import dist
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from darknetpy.data.images import ImageSize
from darknetpy.errors import DarknetError
from darknetpy.inference.tracker import Track

Point = tuple[float, float]

MARGIN = 0.25  # An object is clear of a line if its centre is this share of its own size away.
MIN_LENGTH = 2  # pixels; anything shorter was meant as fractions of the frame
MAX_CORNERS = 1000
COLUMNS = "line", "class", "direction", "count"  # of a `Count`, in JSON and CSV


class Count(NamedTuple):
    line: str  # such as "1" or "zone 1"
    name: str  # of the class
    direction: str
    count: int  # type: ignore[assignment]  # It hides the tuple's method.


@dataclass(frozen=True)
class Counts:
    """The counts of one line or zone so far."""

    title: str
    points: Sequence[Point]
    rows: Sequence[Count]


class _Place:
    directions: tuple[str, str]

    def __init__(self, title: str, points: list[Point]) -> None:
        self.title, self.points = title, points
        self._counts = Counter[tuple[int, str]]()  # by class and direction

    def check_fits(self, size: ImageSize, source: object) -> None:
        for x, y in self.points:
            if not (0 <= x <= size[0] and 0 <= y <= size[1]):
                cause = f"the point {x:g},{y:g} of a line or zone is outside the {size[0]}x{size[1]} frame"
                raise DarknetError(f"{cause}; give x from 0 to {size[0]} and y from 0 to {size[1]}", str(source))

    def counts(self, names: Sequence[str]) -> Counts:
        classes = sorted({class_id for class_id, _ in +self._counts})
        rows = [Count(self.title, names[i], way, self._counts[i, way]) for i in classes for way in self.directions]
        return Counts(self.title, self.points, rows)


@dataclass(slots=True)
class _Passage:
    """Where a track was last, as its distance from the line and its position along it, which is 0 to 1 on it."""

    across: float
    along: float
    side: bool  # the one that it was last clear of the line on, or that it began on
    was_clear: bool = False
    went_through: bool = False  # whether it last changed sides between the line's ends, and not around them
    counted_as: tuple[int, str] | None = None  # its class and direction, while it is still on the line


class Line(_Place):
    """An object counts as soon as it crosses. If it turns back before it is clear of the line, that is undone."""

    def __init__(self, number: int, coordinates: object) -> None:
        points = _points(coordinates, "a counting line is X1,Y1,X2,Y2 in pixels, such as 384,0,384,576", 2, 2)
        super().__init__(str(number), points)
        (x1, y1), (x2, y2), self._length = *points, dist(*points)
        self._unit = (x2 - x1) / self._length, (y2 - y1) / self._length
        is_steep = abs(y2 - y1) >= abs(x2 - x1)
        self.directions = ("left", "right") if is_steep else ("up", "down")
        sign = 1 if (y2 > y1 if is_steep else x2 < x1) else -1
        self._normal = sign * self._unit[1], -sign * self._unit[0]  # towards the second direction
        self._passages = WeakKeyDictionary[Track, _Passage]()

    def update(self, seen: Iterable[Track], lost: Iterable[Track]) -> None:
        (x1, y1), (ux, uy), (nx, ny) = self.points[0], self._unit, self._normal
        for track in seen:
            dx, dy = track.centre[0] - x1, track.centre[1] - y1
            across, along = dx * nx + dy * ny, (dx * ux + dy * uy) / self._length
            last = self._passages.setdefault(track, _Passage(across, along, across > 0))
            if (across > 0) != (last.across > 0):
                last.went_through = 0 <= last.along + (along - last.along) * last.across / (last.across - across) <= 1
            last.across, last.along = across, along
            is_clear = abs(across) > MARGIN * (track.width * abs(nx) + track.height * abs(ny))
            if not track.is_confirmed:
                last.was_clear |= is_clear
                continue
            if (across > 0) != last.side and (last.was_clear or is_clear) and last.went_through and not last.counted_as:
                last.counted_as = track.class_id, self.directions[across > 0]
                self._counts[last.counted_as] += 1
            if is_clear:
                if last.counted_as and ((across > 0) == last.side or not last.went_through):
                    self._counts[last.counted_as] -= 1
                last.side, last.was_clear, last.counted_as = across > 0, True, None


class Zone(_Place):
    """An object has `entered` once, however often it comes back. While it is hidden, it stays where it was last."""

    directions = "inside", "entered"

    def __init__(self, number: int, coordinates: object) -> None:
        remedy = "a counting zone is X1,Y1,X2,Y2,X3,Y3 and so on, with three or more corners in pixels"
        super().__init__(f"zone {number}", _points(coordinates, remedy, 3, MAX_CORNERS))
        self._starts, self._ends = np.array(self.points), np.roll(self.points, 1, axis=0)
        if np.linalg.matrix_rank(self._starts - self._ends) < 2:
            raise DarknetError(f"the corners of {self.title} lie on one line; give a polygon, or count at a line")
        self._inside, self._entered = WeakSet[Track](), WeakSet[Track]()

    def update(self, seen: Iterable[Track], lost: Iterable[Track]) -> None:
        confirmed = [track for track in seen if track.is_confirmed]
        inside = [track for track, is_in in zip(confirmed, self._contains(confirmed), strict=True) if is_in]
        self._counts.update((track.class_id, "entered") for track in inside if track not in self._entered)
        self._entered.update(inside)
        self._inside = WeakSet([*inside, *(track for track in lost if track in self._inside)])
        for key in [key for key in self._counts if key[1] == "inside"]:
            self._counts[key] = 0
        self._counts.update((track.class_id, "inside") for track in self._inside)

    def _contains(self, tracks: Sequence[Track]) -> list[bool]:
        """A ray from a point inside crosses an odd number of edges."""
        x, y = np.array([track.centre for track in tracks]).reshape(-1, 2).T[..., None]
        (x1, y1), (x2, y2) = self._starts.T, self._ends.T
        is_ahead = ((x - x1) * (y2 - y1) < (x2 - x1) * (y - y1)) == (y2 > y1)
        return list((((y1 > y) != (y2 > y)) & is_ahead).sum(axis=1) % 2 == 1)


def _points(coordinates: object, remedy: str, least: int, most: int) -> list[Point]:
    """Take numbers, pairs of them, or text with commas."""
    try:
        values = np.array(coordinates.split(",") if isinstance(coordinates, str) else coordinates, float).reshape(-1, 2)
    except (ValueError, TypeError):
        values = np.zeros((0, 2))
    if not (least <= len(values) <= most and np.isfinite(values).all()):
        raise DarknetError(f"cannot read {str(coordinates)[:80]!r}; {remedy}")
    if np.ptp(values, axis=0).max() < MIN_LENGTH:
        raise DarknetError(f"the points {str(coordinates)[:80]!r} are under {MIN_LENGTH} pixels apart; {remedy}")
    return [(x, y) for x, y in values.tolist()]
