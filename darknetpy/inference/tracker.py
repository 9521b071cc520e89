"""Follows objects from frame to frame, with a Kalman filter for each, as SORT and ByteTrack do.

The filters count in seconds, and a match is judged by its likelihood and not by its overlap. So an object keeps its id
when dropped frames make it jump by more than its own size.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.data.images import ImageSize
from darknetpy.inference.predict import Detection

# Lengths are in sides of the object's own box, so that these suit near and far objects alike.
CENTRE_VARIANCE, LOG_SIDE_VARIANCE = 0.15**2, 0.2**2  # of a detected box
FIRST_SPEED_VARIANCE, SPEED_VARIANCE_PER_SECOND = 3.0**2, 1.0
SIDE_GAIN = 0.4
# A cost is twice a negative log likelihood. It is Student's, since a partly hidden object's box has outliers.
FREEDOM, MAX_COST = 4, 18
SCORE_BONUS, OTHER_CLASS_COST, TENTATIVE_COST = 8, 6, 10
MAX_DISTANCE = (FREEDOM * np.expm1(MAX_COST / (FREEDOM + 4))) ** 0.5  # in standard deviations
MAX_SECONDS_LOST = 2.0
MIN_SIGHTINGS, MAX_TENTATIVE_MISSES = 3, 2  # A track is tentative until then, and ends after more misses in a row.
DOUBLE_IOU, DOUBLE_IOU_ACROSS_CLASSES = 0.4, 0.7  # above which a new track may be a second box on a known object


@dataclass(eq=False, slots=True, weakref_slot=True)
class Track:
    """Both axes have the same variances, in box sides. The centre, the sides and the velocity are in pixels."""

    id: int
    x: float
    y: float
    width: float
    height: float
    seen_at: float
    centre: tuple[float, float]  # as it was last seen; the filter overshoots when an object stops
    x_speed: float = 0
    y_speed: float = 0
    variance: float = CENTRE_VARIANCE
    covariance: float = 0
    speed_variance: float = FIRST_SPEED_VARIANCE
    sightings: int = 1
    frames_unseen: int = 0  # counting the present one
    votes: Counter[int] = field(default_factory=Counter)  # by class

    @property
    def is_confirmed(self) -> bool:
        return self.sightings >= MIN_SIGHTINGS

    @property
    def class_id(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)

    def advance(self, seconds: float) -> None:
        self.x, self.y = self.x + seconds * self.x_speed, self.y + seconds * self.y_speed
        self.frames_unseen += 1
        noise = SPEED_VARIANCE_PER_SECOND * seconds
        self.variance += seconds * (2 * self.covariance + seconds * (self.speed_variance + noise / 3))
        self.covariance += seconds * (self.speed_variance + noise / 2)
        self.speed_variance += noise

    def correct(self, x: float, y: float, width: float, height: float) -> None:
        total, dx, dy = self.variance + CENTRE_VARIANCE, x - self.x, y - self.y
        gain, speed_gain = self.variance / total, self.covariance / total
        self.x, self.y = self.x + gain * dx, self.y + gain * dy
        self.x_speed, self.y_speed = self.x_speed + speed_gain * dx, self.y_speed + speed_gain * dy
        self.speed_variance -= speed_gain * self.covariance
        self.variance, self.covariance = (1 - gain) * self.variance, (1 - gain) * self.covariance
        self.width += SIDE_GAIN * (width - self.width)
        self.height += SIDE_GAIN * (height - self.height)


class _Pairs(NamedTuple):
    """Tracks and detections that lie near each other, by their indices."""

    track: np.ndarray
    detection: np.ndarray
    cost: np.ndarray
    is_double: np.ndarray


class Tracker:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids, self._seconds = ids, 0.0
        self.tracks: list[Track] = []

    def update(
        self, found: Sequence[Detection], is_confident: Sequence[bool], seconds: float, size: ImageSize
    ) -> list[Track | None]:
        """Return the track of each detection. One that is not confident can only continue the last frame's tracks."""
        for track in self.tracks:
            track.advance(seconds - self._seconds)
        self.tracks = [track for track in self.tracks if self._is_alive(track, seconds, size)]
        boxes = np.array([each.box for each in found], float).reshape(-1, 4)
        boxes[:, :2] += boxes[:, 2:] / 2
        owners, doubles = self._match(found, boxes, is_confident)
        for index, (owner, (x, y, width, height)) in enumerate(zip(owners, boxes.tolist(), strict=True)):
            if owner:
                owner.correct(x, y, width, height)
                owner.seen_at, owner.centre, owner.frames_unseen = seconds, (x, y), 0
                owner.sightings += owner.is_confirmed or index not in doubles
            elif is_confident[index]:
                owners[index] = owner = Track(next(self._ids), x, y, width, height, seconds, (x, y))
                self.tracks.append(owner)
            if owner:
                owner.votes[found[index].class_id] += 1
        self._seconds = seconds
        return owners

    def _is_alive(self, track: Track, seconds: float, size: ImageSize) -> bool:
        """A lost object that was leaving the frame must not pass its id to the next one that enters there."""
        is_inside = 0 < track.x < size[0] and 0 < track.y < size[1]
        may_return = track.is_confirmed or track.frames_unseen <= 1 + MAX_TENTATIVE_MISSES
        return track.frames_unseen == 1 or (may_return and is_inside and seconds - track.seen_at <= MAX_SECONDS_LOST)

    def _match(
        self, found: Sequence[Detection], boxes: np.ndarray, is_confident: Sequence[bool]
    ) -> tuple[list[Track | None], set[int]]:
        """Take the cheapest pairs first. Also return the detections that lie on a confirmed track with another one."""
        owners: list[Track | None] = [None] * len(found)
        if not (found and self.tracks):
            return owners, set()
        pairs, taken = self._pairs(found, boxes, is_confident), set[int]()
        allowed = np.argsort(pairs.cost, kind="stable")[: np.isfinite(pairs.cost).sum()]
        for track, detection in zip(pairs.track[allowed].tolist(), pairs.detection[allowed].tolist(), strict=True):
            if not (owners[detection] or track in taken):
                owners[detection] = self.tracks[track]
                taken.add(track)
        close = zip(pairs.track[pairs.is_double].tolist(), pairs.detection[pairs.is_double].tolist(), strict=True)
        return owners, {detection for track, detection in close if track in taken}

    def _pairs(self, found: Sequence[Detection], boxes: np.ndarray, is_confident: Sequence[bool]) -> _Pairs:
        rows = [
            (t.x, t.y, t.width, t.height, t.variance, t.class_id, t.is_confirmed, t.frames_unseen == 1)
            for t in self.tracks
        ]
        states = np.array(rows)
        reach = MAX_DISTANCE * states[:, 2] * np.sqrt(states[:, 4] + CENTRE_VARIANCE)
        tracks, detections = _within(boxes[:, 0], states[:, 0] - reach, states[:, 0] + reach)
        expected, seen = states[tracks, :4], boxes[detections]
        variance, class_id, is_confirmed, was_seen = states[tracks, 4:].T
        score, seen_class = np.array([(each.score, each.class_id) for each in found])[detections].T
        spread, is_other = variance + CENTRE_VARIANCE, class_id != seen_class
        squared = (((seen[:, :2] - expected[:, :2]) / expected[:, 2:]) ** 2).sum(axis=1) / spread
        squared += (np.log(seen[:, 2:] / expected[:, 2:]) ** 2).sum(axis=1) / LOG_SIDE_VARIANCE
        cost = (FREEDOM + 4) * np.log1p(squared / FREEDOM) + 2 * np.log(spread / CENTRE_VARIANCE)
        cost += OTHER_CLASS_COST * is_other
        is_allowed = (cost < MAX_COST) & (np.array(is_confident)[detections] | (was_seen > 0))
        cost = np.where(is_allowed, cost - SCORE_BONUS * score + TENTATIVE_COST * (1 - is_confirmed), np.inf)
        limit = np.where(is_other, DOUBLE_IOU_ACROSS_CLASSES, DOUBLE_IOU)
        return _Pairs(tracks, detections, cost, (is_confirmed > 0) & (box_iou(expected, seen) > limit))


def _within(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each interval and value that lies in it. A crowd has too many pairs to compare them all."""
    order = np.argsort(values)
    first, end = values[order].searchsorted([lows, highs])
    intervals = np.repeat(np.arange(len(lows)), end - first)
    return intervals, order[np.arange(len(intervals)) + (end - np.cumsum(end - first))[intervals]]
