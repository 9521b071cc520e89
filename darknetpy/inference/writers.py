"""Names and writes the output files of `detect`. A user's file is never replaced."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from darknetpy.data.datasets.files import absolute
from darknetpy.data.output_tag import is_replaceable
from darknetpy.data.video import is_video_name
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.names import read_names, write_names
from darknetpy.inference.predict import Detection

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


class LabelWriter:
    """Writes Darknet labels, mirroring the images' subfolders. It keeps existing files, which may have been edited."""

    def __init__(self, folder: Path, given: Sequence[Path], names: Sequence[str]) -> None:
        self.folder, self.written, self.existing = folder, 0, 0
        self.name_clashes: list[Path] = []  # such as a.png after a.jpg
        self._suffixes: dict[str, str] = {}  # by label file, the suffix of its image
        self._root = Path(os.path.commonpath([absolute(path if path.is_dir() else path.parent) for path in given]))
        self._names, self._names_file = names, folder / "classes.names"
        if names and self._names_file.exists() and read_names(self._names_file) != tuple(names):
            raise DarknetError("the labels here are of other classes; choose another --out", self._names_file)

    def write(self, image: Path, size: tuple[int, int], found: Iterable[Detection]) -> None:
        path = self.folder / absolute(image).relative_to(self._root).with_suffix(".txt")
        if self._suffixes.setdefault(str(path), sys.intern(image.suffix)) != image.suffix:
            self.name_clashes.append(image)
            return
        if os.path.lexists(path):
            self.existing += 1
            return
        if self._names and not os.path.lexists(self._names_file):
            write_names(self._names_file, self._names)
        with atomic_write(path) as file:
            file.write("".join(_line(detection, *size) for detection in found).encode())
        self.written += 1


def _line(detection: Detection, width: int, height: int) -> str:
    """Return the detection's line in a label file, or "" if its box is outside the image."""
    x, y, w, h = detection.box
    left, top, right, bottom = max(x / width, 0), max(y / height, 0), min((x + w) / width, 1), min((y + h) / height, 1)
    values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return f"{detection.class_id} {' '.join(f'{value:.6f}' for value in values)}\n" if min(values[2:]) > 1e-5 else ""
