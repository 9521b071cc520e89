"""Runs a predictor over images, videos and live sources. The next image or frame is decoded in the background."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from darknetpy.data.animations import Animation, has_frames
from darknetpy.data.connections import Live
from darknetpy.data.image_files import has_deep_colour, open_image
from darknetpy.data.images import ImageReader, ImageSource, decode, image_size, picture_for_display, read_for_display
from darknetpy.data.live import open_live
from darknetpy.data.read_ahead import reading_ahead
from darknetpy.data.video import DamagedError, Video, is_video_name, open_video
from darknetpy.errors import UnreadableError, warn
from darknetpy.extras import needing
from darknetpy.inference.counting import COLUMNS, Counts
from darknetpy.inference.predict import Detection, Prediction
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.sources import files_in, source_of
from darknetpy.inference.tracking import Tracking, refuse_still_image
from darknetpy.network.inputs import Input, Prepared

if TYPE_CHECKING:
    import supervision

Source = ImageSource | int


@dataclass(frozen=True)
class Result:
    """The predictions for one image, or for one frame of a video."""

    source: Path | str | None  # a file, the name of a live source, or None for an image in memory
    image: ImageSource = field(repr=False)  # what `draw` takes; for a frame, its RGB pixels
    width: int
    height: int
    predictions: Sequence[Prediction]
    frame: int | None = None
    seconds: float = 0.0
    frames: int = 0  # the video's length, or 0 if it is unknown
    rate: Fraction | None = None  # the video's frames per second; a TIFF's pages have none
    counts: Sequence[Counts] = ()  # of each line and zone, up to this frame

    @property
    def detections(self) -> list[Detection]:
        return [item for item in self.predictions if isinstance(item, Detection)]

    def as_json(self) -> dict[str, Any]:
        moment = {} if self.frame is None else {"frame": self.frame, "seconds": self.seconds}
        size, found = {"width": self.width, "height": self.height}, [item.as_json() for item in self.predictions]
        entry = {"image": None if self.source is None else str(self.source), **moment, **size, "detections": found}
        rows = [dict(zip(COLUMNS, row, strict=True)) for place in self.counts for row in place.rows]
        return entry | ({"counts": rows} if self.counts else {})

    def to_supervision(self) -> "supervision.Detections":
        """Return the detections for the annotators, zones and datasets of the supervision library."""
        with needing("supervision", "to_supervision"):
            import supervision
        if not (found := self.detections):
            empty = supervision.Detections.empty()
            empty.tracker_id, empty["class_name"] = np.zeros(0, int), np.zeros(0, str)
            return empty
        return supervision.Detections(
            xyxy=np.array([each.corners for each in found], np.float32),
            confidence=np.array([each.score for each in found], np.float32),
            class_id=np.array([each.class_id for each in found]),
            tracker_id=np.array([each.track_id for each in found]) if found[0].track_id else None,
            data={"class_name": np.array([each.name for each in found])},
        )


def stream(predictor: Predictor, sources: Iterable[Source], tracking: Tracking | None) -> Generator[Result, None, None]:
    """An iterator is not read ahead, since it may wait for a camera, or write each image to the same file."""
    is_known = isinstance(sources, list | tuple) and all(isinstance(each, str | os.PathLike) for each in sources)
    for group in [sources] if is_known else ([each] for each in sources):
        if is_known or isinstance(given := next(iter(group)), str | int | os.PathLike):
            results = results_of(predictor, _expanded(group, bool(tracking)), tracking=tracking)
        elif isinstance(given, bytes) and has_frames(given):
            results = _catching(_frames(predictor, Animation(None, given), tracking))
        elif tracking:
            raise refuse_still_image(None)
        else:
            found = predictor.predict(given)
            yield Result(None, given, *(image_size(given) if isinstance(given, bytes) else decode(given)[1]), found)
            continue
        with closing(results):
            for result in results:
                if isinstance(result, DamagedError):
                    warn(result.message, result.where)
                elif isinstance(result, UnreadableError):
                    raise result
                else:
                    yield result


def _expanded(names: Iterable[Any], prefers_videos: bool) -> Iterator[Path | Live]:
    for source in map(source_of, names):
        yield from [source] if isinstance(source, Live) else files_in(source, prefers_videos)


def results_of(
    predictor: Predictor,
    sources: Iterable[Path | Live],
    should_stop: Callable[[], bool] = bool,
    draws: bool = False,
    tracking: Tracking | None = None,
) -> Generator[Result | UnreadableError, None, None]:
    """For an unreadable source, yield its error and go on. If the caller `draws`, each `image` is already decoded."""

    def result_of(still: Still, name: Path | str | None) -> Result:
        if tracking:
            raise refuse_still_image(name)
        return still.result(predictor, name)

    def read_in_turn(source: Path | Live) -> Iterator[Result]:
        if isinstance(source, Path) and not is_video_name(source.name) and not os.path.isfile(source):  # noqa: PTH113
            image, _ = decode(source)  # A pipe is read only once.
            yield result_of(_read_still(image, predictor.reader, draws), source)
            return
        with open_frames(source, should_stop) as video:
            if isinstance(video, Animation) and not has_frames(video.source):
                yield result_of(_read_still(video.source, predictor.reader, draws), video.path)
            else:
                yield from _frames(predictor, video, tracking, should_stop)

    with reading_ahead((source, read_if_still(source, predictor.reader, draws)) for source in sources) as ahead:
        for source, still in ahead:
            if isinstance(still, UnreadableError):
                yield still
            elif still and isinstance(source, Path):
                yield result_of(still, source)
            else:
                yield from _catching(read_in_turn(source))
            if should_stop():
                return


def open_frames(
    source: Path | Live, should_stop: Callable[[], bool] = bool, reconnects: bool = True
) -> AbstractContextManager[Video]:
    if isinstance(source, Live):
        return open_live(source, should_stop, reconnects)
    is_animation = not is_video_name(source.name) and os.path.isfile(source) and has_frames(source)  # noqa: PTH113
    return nullcontext(Animation(source, source)) if is_animation else open_video(source)


def _catching(results: Iterator[Result]) -> Generator[Result | UnreadableError, None, None]:
    try:
        yield from results
    except UnreadableError as error:
        yield error


def _frames(
    predictor: Predictor, video: Video, tracking: Tracking | None, should_stop: Callable[[], bool] = bool
) -> Iterator[Result]:
    rate = None if isinstance(video, Animation) and video.has_pages else video.rate
    if tracking:
        tracking.start_video()
    with video.reading_ahead() as frames:
        for number, (pixels, seconds) in enumerate(frames):
            (height, width, _), frame = pixels.shape, cast(Input, pixels)
            if isinstance(video, Animation):  # Its frames may have any depth, or be transparent, as an image may.
                frame, pixels = Prepared(predictor.reader.convert(pixels), (width, height)), read_for_display(pixels)
            found, counts = (
                tracking.follow(frame, (width, height), seconds, video.path)
                if tracking
                else (predictor.predict(frame), ())
            )
            yield Result(video.path, pixels, width, height, found, number, seconds, video.length, rate, counts)
            if should_stop():
                return


class Still(NamedTuple):
    prepared: Prepared
    image: ImageSource

    def result(self, predictor: Predictor, name: Path | str | None) -> Result:
        return Result(name, self.image, *self.prepared.size, predictor.predict(self.prepared))


def read_if_still(source: Path | Live, reader: ImageReader, draws: bool) -> Still | UnreadableError | None:
    # A pipe is left for its turn, since it may never be written to.
    if isinstance(source, Live) or is_video_name(source.name) or not os.path.isfile(source) or has_frames(source):  # noqa: PTH113
        return None
    try:
        return _read_still(source, reader, draws)
    except UnreadableError as error:
        return error


def _read_still(source: ImageSource, reader: ImageReader, draws: bool) -> Still:
    """One decoding serves the net and the drawing, unless the net reads the file at a lower size or depth."""
    image, size = decode(source, reader.min_side, with_deep_colour=bool(reader.pixel_range))
    prepared = Prepared(reader.converted_image(image), size)
    if not draws:
        return Still(prepared, source)
    is_whole = isinstance(image, np.ndarray) or image.size == size
    if is_whole and not reader.pixel_range and isinstance(source, Path | bytes):
        with open_image(source) as header:
            is_whole = not has_deep_colour(header)
    return Still(prepared, picture_for_display(image if is_whole else source))
