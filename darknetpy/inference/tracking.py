"""Runs a detector on the frames of videos, gives its detections ids, and counts them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from numbers import Real

from darknetpy.data.images import ImageSize
from darknetpy.errors import DarknetError
from darknetpy.inference.counting import Counts, Line, Zone
from darknetpy.inference.predict import Detection, class_name, class_thresholds
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.tracker import Tracker
from darknetpy.network.inputs import Input

WEAK_SHARE = 0.4  # A detection with this share of the threshold is not reported, but it keeps a track going.


class Tracking:
    """Over several videos, the ids go on and the counts add up."""

    def __init__(self, predictor: Predictor, lines: Iterable[object], zones: Iterable[object]) -> None:
        net = predictor.net
        if not net.model.is_detector:
            raise DarknetError("a classifier finds no objects to track or count; use a detector", net.model.cfg.path)
        self._places: list[Line | Zone] = [Line(*each) for each in enumerate(lines, 1)]
        self._places += [Zone(*each) for each in enumerate(zones, 1)]
        self._names = [class_name(net, class_id) for class_id in range(net.model.classes)]
        self._thresholds = class_thresholds(net, predictor.thresh).astype("float32").tolist()
        self._predictor = replace(predictor, thresh=WEAK_SHARE * min(self._thresholds), max_detections=None)
        self._max_detections, self._ids = predictor.max_detections, count(1)
        self.start_video()

    @classmethod
    def if_wanted(
        cls, predictor: Predictor, track: bool, lines: Sequence[object] | None, zones: Sequence[object] | None
    ) -> "Tracking | None":
        lines, zones = (() if each is None else each for each in (lines, zones))
        if isinstance(lines, str) or isinstance(zones, str) or any(isinstance(each, Real) for each in (*lines, *zones)):
            raise DarknetError("count_lines and count_zones are lists, even of one; put another [] around it")
        return cls(predictor, lines, zones) if track or len(lines) or len(zones) else None

    def start_video(self) -> None:
        self._tracker = Tracker(self._ids)

    def follow(
        self, frame: Input, size: ImageSize, seconds: float, source: object
    ) -> tuple[list[Detection], list[Counts]]:
        """Return what `detect` would, with ids, and the counts up to this frame."""
        for place in self._places:
            place.check_fits(size, source)
        found = self._predictor.detect(frame)
        is_confident = [each.score > self._thresholds[each.class_id] for each in found]
        owners = self._tracker.update(found, is_confident, seconds, size)
        seen = [track for track in owners if track]
        for place in self._places:
            place.update(seen, (track for track in self._tracker.tracks if track.frames_unseen))
        rows = zip(found, owners, is_confident, strict=True)
        shown = [replace(each, track_id=track.id) for each, track, is_shown in rows if track and is_shown]
        return shown[: self._max_detections], [place.counts(self._names) for place in self._places]


def refuse_still_image(source: object) -> DarknetError:
    message = (
        "tracking and counting need motion, and this is a still image; give the name of a video, a camera or a stream"
    )
    return DarknetError(message, None if source is None else str(source))
