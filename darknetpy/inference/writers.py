"""Names and writes the output files of `detect`. A user's file is never replaced."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count
from math import ceil, floor
from pathlib import Path

from PIL import Image

from darknetpy.data.drawing import save_image
from darknetpy.data.images import read_for_display
from darknetpy.data.output_tag import free_output_path, is_replaceable
from darknetpy.data.video import is_video_name
from darknetpy.inference.results import Result

CROPS = "crops"
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)  # Windows reserves these.
MAX_STEM_BYTES = 200  # a whole file name may have 255


def drawn_names(files: Sequence[Path], out: Path) -> Iterator[str]:
    """Yield a unique name for each file's annotated copy. It is never the name of an input or of a user's file."""
    folder = Path(os.path.realpath(out))
    real = os.path.realpath  # if an input is a symbolic link, both the link and its target count
    originals = (path for file in files for path in (Path(real(file)), Path(real(file.parent), file.name)))
    taken = {path.name.casefold() for path in originals if path.parent == folder}
    ending = "-predicted" if taken else ""
    last_number: dict[str, int] = {}
    for file in files:
        stem = os.fsdecode(os.fsencode(file.stem)[:MAX_STEM_BYTES]) + ending
        suffix = ".mp4" if is_video_name(file.name) else ".jpg"
        for number in count(last_number.get(stem + suffix, 1)):
            name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
            if name.casefold() not in taken and is_replaceable(out / name):
                break
        if number > 1:
            last_number[stem + suffix] = number
        taken.add(name.casefold())
        yield name


def safe_name(text: str) -> str:
    """Return a name that is allowed on every system, and that is neither hidden nor leads out of its folder."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$', "_", os.fsdecode(os.fsencode(text)[:MAX_STEM_BYTES]))
    return f"_{name}" if not name or _DEVICE_NAME.match(name) else name


class CropWriter:
    """Saves each detection as an image, in a folder for its class. Such folders are a classifier's dataset."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._stem = folder, ""
        self._uses: Counter[str] = Counter()  # of each stem, since different folders may hold the same name

    def write(self, result: Result) -> None:
        if not result.frame:
            source = result.source
            stem = safe_name(source.stem) if isinstance(source, Path) else live_stem(str(source))
            self._uses[stem.casefold()] += 1
            self._stem = stem if (uses := self._uses[stem.casefold()]) == 1 else f"{stem}({uses})"
        if not result.detections:
            return
        picture = Image.fromarray(read_for_display(result.image))
        frame = "" if result.frame is None else f"-frame{result.frame}"
        for number, found in enumerate(result.detections, 1):
            left, top, right, bottom = found.corners
            crop = picture.crop(
                (floor(left), floor(top), min(ceil(right), picture.width), min(ceil(bottom), picture.height))
            )
            save_image(
                crop, free_output_path(self.folder / safe_name(found.name) / f"{self._stem}{frame}-{number}.jpg")
            )


def live_stem(name: str) -> str:
    """What a camera saw cannot be seen again, so the names of its files have the time, and replace no others."""
    return f"{safe_name(name.split('://')[-1])}-{datetime.now():%Y%m%d-%H%M%S}"
