"""`detect --save-labels`: the detections as a dataset, in the layout of Ultralytics, for people to correct."""

import filecmp
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from darknetpy.data.datasets.files import LABELS, PREDICTED_YAML, absolute, is_predicted_dataset
from darknetpy.data.output_tag import OUTPUT_TAG, is_our_output
from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.names import read_names, write_names
from darknetpy.inference.predict import Detection
from darknetpy.inference.writers import CROPS

IMAGES = "images"
LABELIMG_NAMES = "classes.txt"  # labelImg looks for this beside each label file


class LabelWriter:
    """Mirrors the subfolders of `folders`. It replaces no file, since someone may have corrected it.

    In a folder that has the user's own files, it writes only labels. A data.yaml would change what that folder means.
    """

    def __init__(self, out: Path, folders: Iterable[Path], names: Sequence[str], classes: int) -> None:
        self.out, self.folder, self.written, self.existing = out, out / LABELS, 0, 0
        self.name_clashes: list[Path] = []  # such as a.png after a.jpg
        self.is_dataset = is_predicted_dataset(out) or all(map(_is_ours, out.glob("[!.]*")))
        self._suffixes: dict[str, str] = {}  # by label file, the suffix of its image
        self._root = Path(os.path.commonpath([_on_one_tree(folder) for folder in folders]))
        self._names, self._names_file = tuple(names or map(str, range(classes))), self.folder / "classes.names"
        if self._names_file.exists() and read_names(self._names_file) != self._names:
            raise DarknetError("the labels here are of other classes; choose another --out", self._names_file)

    def write(self, image: Path, size: tuple[int, int], found: Iterable[Detection]) -> None:
        relative = _on_one_tree(image).relative_to(self._root)
        path, copy = self.folder / relative.with_suffix(".txt"), self.out / IMAGES / relative
        if self._suffixes.setdefault(str(path), sys.intern(image.suffix)) != image.suffix:
            self.name_clashes.append(image)
            return
        self._write_names(path.parent)
        has_copy = self.is_dataset and os.path.lexists(copy)
        if has_copy and not filecmp.cmp(image, copy, shallow=False):
            self.name_clashes.append(image)
        elif os.path.lexists(path):
            self.existing += 1
        else:
            # The label comes first, because an image without one would be learned as background.
            _write(path, "".join(_line(detection, *size) for detection in found).encode())
            if self.is_dataset and not has_copy:
                _write(copy, image.read_bytes())
            self.written += 1

    def _write_names(self, folder: Path) -> None:
        for path in (self._names_file, folder / LABELIMG_NAMES):
            if not os.path.lexists(path):
                write_names(path, self._names)
        if self.is_dataset and not os.path.lexists(path := self.out / PREDICTED_YAML):
            fields = {"train": IMAGES, "names": dict(enumerate(self._names))}
            text = yaml.safe_dump(fields, allow_unicode=True, sort_keys=False)
            _write(path, f"# {OUTPUT_TAG}: a model predicted these labels.\n{text}".encode(errors="replace"))


def _on_one_tree(path: Path) -> Path:
    """Make Windows' drives folders of one root, so that any two paths have a common folder."""
    drive, *rest = absolute(path).parts
    return Path(os.sep, re.sub(r"\W+", "", drive), *rest)


def _is_ours(path: Path) -> bool:
    return path.name == CROPS or is_our_output(path) or (path.name == LABELS and (path / "classes.names").exists())


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def _line(detection: Detection, width: int, height: int) -> str:
    """Return the detection's line in a label file, or "" if its box is outside the image."""
    x, y, w, h = detection.box
    left, top, right, bottom = max(x / width, 0), max(y / height, 0), min((x + w) / width, 1), min((y + h) / height, 1)
    values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return f"{detection.class_id} {' '.join(f'{value:.6f}' for value in values)}\n" if min(values[2:]) > 1e-5 else ""
