"""Runs a predictor over images, videos and live sources, and saves copies with the predictions drawn on them.

Decoding, inference and encoding of a video each have a thread, and all three release the GIL.
"""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from darknetpy.data.drawing import save_image
from darknetpy.data.images import ImageSource, decode, image_size
from darknetpy.data.live import Live, open_live
from darknetpy.data.video import is_video_name, open_video, writing_video
from darknetpy.errors import UnreadableError
from darknetpy.inference.draw import draw
from darknetpy.inference.predict import Detection, Prediction
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.sources import files_in, source_of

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

    @property
    def detections(self) -> list[Detection]:
        return [item for item in self.predictions if isinstance(item, Detection)]

    def as_json(self) -> dict[str, Any]:
        moment = {} if self.frame is None else {"frame": self.frame, "seconds": self.seconds}
        size, found = {"width": self.width, "height": self.height}, [item.as_json() for item in self.predictions]
        return {"image": None if self.source is None else str(self.source), **moment, **size, "detections": found}


def stream(predictor: Predictor, sources: Iterable[Source]) -> Generator[Result, None, None]:
    for given in sources:
        if not isinstance(given, str | int | os.PathLike):
            found = predictor.predict(given)
            yield Result(None, given, *(image_size(given) if isinstance(given, bytes) else decode(given)[1]), found)
        elif isinstance(source := source_of(given), Live):
            yield from results_of(predictor, source)
        else:
            for file in files_in(source):
                yield from results_of(predictor, file)


def results_of(
    predictor: Predictor, source: Path | Live, target: Path | None = None, stop: threading.Event | None = None
) -> Iterator[Result]:
    """Yield the results of one source, and save its copy as `target`. Setting `stop` ends a video early but whole."""
    stop = stop or threading.Event()
    if isinstance(source, Path) and not is_video_name(source.name):
        image, size = (source, image_size(source)) if source.is_file() else decode(source)  # A pipe is read only once.
        found = predictor.predict(image)
        if target:
            save_image(draw(image, found), target)
        yield Result(source, image, *size, found)
        return
    with ExitStack() as stack:
        video = stack.enter_context(open_video(source) if isinstance(source, Path) else open_live(source, stop))
        frames, recorder = stack.enter_context(video.reading_ahead()), None
        for number, (pixels, seconds) in enumerate(frames):
            height, width, _ = pixels.shape
            result = Result(video.path, pixels, width, height, predictor.predict(pixels), number, seconds, video.length)
            if target:
                recorder = recorder or stack.enter_context(_recording(target, video.rate))
                recorder(result)
            yield result
            if stop.is_set():
                return


def all_results(
    predictor: Predictor, sources: Iterable[tuple[Path | Live, Path | None]], stop: threading.Event
) -> Generator[Result | UnreadableError, None, None]:
    """Take each source with its target. For an unreadable one, yield its error and go on."""
    for source, target in sources:
        try:
            yield from results_of(predictor, source, target, stop)
        except UnreadableError as error:
            yield error
        if stop.is_set():
            return


@contextmanager
def _recording(path: Path, rate: Fraction) -> Iterator[Callable[[Result], None]]:
    """Yield a function that draws and encodes a result in the background. It waits for the result before."""
    pending: Future[None] | None = None

    def record(result: Result) -> None:
        nonlocal pending
        if pending:
            pending.result()
        pending = pool.submit(lambda: writer.add(np.asarray(draw(result.image, result.predictions)), result.seconds))

    with writing_video(path, rate) as writer, ThreadPoolExecutor(1, "darknetpy-encoder") as pool:
        yield record
        if pending:
            pending.result()
