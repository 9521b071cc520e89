"""Names and writes the output files of `detect`. None replaces a user's file, or the output of another input."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import partial
from importlib.util import find_spec
from itertools import count
from math import ceil, floor
from pathlib import Path

import numpy as np
from PIL import Image

from darknetpy.data.drawing import jpeg_of, save_image
from darknetpy.data.images import picture_for_display
from darknetpy.data.output_tag import CROP_MARK, LIVE_TAG, claim, numbered_paths, tag_for
from darknetpy.data.video import writing_video
from darknetpy.errors import DarknetError, warn
from darknetpy.formats.atomic import Place, atomic_write
from darknetpy.inference.draw import draw
from darknetpy.inference.results import Result

_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)  # Windows reserves these.
MAX_STEM_BYTES = 200  # a whole file name may have 255

Record = Callable[[Callable[[], Image.Image], float], None]  # takes a function that draws a frame, and the frame's time


def safe_name(text: str) -> str:
    """Return a name that is allowed on every system, and that is neither hidden nor leads out of its folder."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$', "_", _shortened(text))
    return f"_{name}" if not name or _DEVICE_NAME.match(name) else name


def class_file_names(names: Sequence[str]) -> list[str]:
    """Return a safe name for each class. Those that would be the same, in any letter case, are numbered."""
    chosen, taken = list(map(safe_name, names)), set[str]()
    wanted = {name.casefold() for name in chosen}
    for class_id in sorted(range(len(names)), key=lambda each: chosen[each] != names[each]):
        if (name := chosen[class_id]).casefold() in taken:
            numbered = (f"{name}-{number}" for number in count(2))
            chosen[class_id] = next(each for each in numbered if not {each.casefold()} & (taken | wanted))
        taken.add(chosen[class_id].casefold())
    return chosen


def _shortened(text: str) -> str:
    encoded = os.fsencode(text)
    return text if len(encoded) <= MAX_STEM_BYTES else encoded[:MAX_STEM_BYTES].decode(errors="ignore")


def _live_stem(name: object) -> str:
    return f"{safe_name(str(name).split('://')[-1])}-{datetime.now():%Y%m%d-%H%M%S}"


def _tag(source: object, folder: Path, *part: object) -> str:
    """An input is known by its path from the output folder, which stays the same when both are moved together."""
    if not isinstance(source, Path):
        return LIVE_TAG
    origin = os.path.realpath(source) if source.is_file() else str(source)  # A pipe has a new real name each time.
    with suppress(ValueError):  # On Windows, no path leads to another drive.
        origin = os.path.relpath(origin, os.path.realpath(folder))
    return tag_for(origin, *part)


@dataclass(frozen=True, kw_only=True)
class Drawn(Result):
    jpeg: bytes
    tag: str


class CopyWriter(ExitStack):
    """Saves each image and video with its predictions drawn on it. No copy takes the name of one of the `inputs`."""

    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        super().__init__()
        real = os.path.realpath  # if an input is a symbolic link, both the link and its target count
        originals = (path for file in inputs for path in (Path(real(file)), Path(real(file.parent), file.name)))
        real_folder = Path(real(folder))
        self._taken = {path.name.casefold() for path in originals if path.parent == real_folder}
        self._folder, self._ending, self._stem = folder, "-predicted" if self._taken else "", ""
        self._last_number: dict[str, int] = {}
        self._record: Record | None = None
        self._encode = self.enter_context(_in_background())
        self._video = self.enter_context(ExitStack())
        self.last: Path | None = None

    def write(self, result: Result) -> None:
        source = result.source
        if not result.frame:
            self._video.close()
            self._stem = _shortened(source.stem) + self._ending if isinstance(source, Path) else _live_stem(source)
            self._record = None
            if result.rate and find_spec("av"):  # Without the video extra, an animation is saved frame by frame.
                self._encode(lambda: None)  # The copy before gets its name first.
                path, tag = self._folder / f"{self._stem}.mp4", _tag(source, self._folder)
                self._record = self._video.enter_context(recording(path, result.rate, tag, partial(self._place, tag)))
        if self._record:
            self._record(partial(draw, result.image, result.predictions, result.counts), result.seconds)
        else:
            self._encode(partial(self._save, result, self._folder / f"{self._stem}{_frame(result)}.jpg"))

    def drawn(self, result: Result) -> "Drawn":
        """Do the part of `write` that another process can do."""
        if isinstance(result, Drawn):
            return result
        tag = _tag(result.source, self._folder, result.frame)
        return Drawn(**vars(result), jpeg=jpeg_of(draw(result.image, result.predictions, result.counts), tag), tag=tag)

    def _save(self, result: Result, path: Path) -> None:
        drawn = self.drawn(result)
        with atomic_write(path, partial(self._place, drawn.tag)) as file:
            file.write(drawn.jpeg)

    def _place(self, tag: str, wanted: Path) -> Path:
        first = self._last_number.get(wanted.name, 1)
        number, self.last = next(
            (number, path)
            for number, path in enumerate(numbered_paths(wanted, first), first)
            if path.name.casefold() not in self._taken and claim(path, tag)
        )
        if number > 1:
            self._last_number[wanted.name] = number
        self._taken.add(self.last.name.casefold())
        return self.last


@contextmanager
def _in_background() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yield a function that starts a job in another thread. It first waits for the job before, and raises its error."""
    pending: Future[None] | None = None

    def finish() -> None:
        nonlocal pending
        job, pending = pending, None
        if job:
            job.result()

    def start(job: Callable[[], None]) -> None:
        nonlocal pending
        finish()
        pending = pool.submit(job)

    with ThreadPoolExecutor(1, "darknetpy-encoder") as pool:
        try:
            yield start
        except BaseException:
            try:
                finish()
            except DarknetError as error:  # It must neither be lost nor hide the other.
                warn(error.message, error.where)
            raise
        finish()


@contextmanager
def recording(path: Path, rate: Fraction, tag: str, place: Place | None = None) -> Iterator[Record]:
    """Yield a function that draws and encodes a frame in the background."""
    with writing_video(path, rate, tag, place) as writer, _in_background() as start:
        yield lambda drawn, seconds: start(lambda: writer.add(np.asarray(drawn()), seconds))


class CropWriter:
    """Saves each detection as an image, in a folder for its class. Such folders are a classifier's dataset."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.folder, self._class_folders, self._stem = folder, class_file_names(names), ""
        self._uses: Counter[str] = Counter()  # of each stem, since different folders may hold the same name

    def write(self, result: Result) -> None:
        if not result.frame:
            source = result.source
            stem = safe_name(source.stem) if isinstance(source, Path) else _live_stem(source)
            self._uses[stem.casefold()] += 1
            self._stem = stem if (uses := self._uses[stem.casefold()]) == 1 else f"{stem}({uses})"
        if not result.detections:
            return
        picture = picture_for_display(result.image)
        for number, found in enumerate(result.detections, 1):
            left, top, right, bottom = found.corners
            crop = picture.crop(
                (floor(left), floor(top), min(ceil(right), picture.width), min(ceil(bottom), picture.height))
            )
            folder = self.folder / (self._class_folders[found.class_id] if self._class_folders else found.name)
            tag = _tag(result.source, self.folder, result.frame, number) + CROP_MARK
            save_image(crop, folder / f"{self._stem}{_frame(result)}-{number}.jpg", tag, partial(_first_claimed, tag))


def _first_claimed(tag: str, wanted: Path) -> Path:
    return next(path for path in numbered_paths(wanted) if claim(path, tag))


def _frame(result: Result) -> str:
    return "" if result.frame is None else f"-frame{result.frame}"
