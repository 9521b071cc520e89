"""`detect --save-labels`: the detections as a dataset, in the layout of Ultralytics, for people to correct."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from darknetpy.data.datasets.class_names import Names, ids_by_name
from darknetpy.data.datasets.contents import Contents, contents_of
from darknetpy.data.datasets.files import LABELS, PREDICTED_YAML, absolute, fold_name, is_predicted_dataset
from darknetpy.data.output_tag import CROPS, OUTPUT_TAG, is_our_output, numbered_paths
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, log, warn
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.names import write_names
from darknetpy.inference.predict import Detection
from darknetpy.inference.predictor import Predictor

IMAGES = "images"
NAMES = "classes.names"
LABELIMG_NAMES = "classes.txt"  # labelImg looks for this beside each label file


class LabelWriter:
    """Labels `files`, and mirrors the subfolders of `folders`. It replaces no file, as someone may have corrected it.

    In a folder that has the user's own files, it writes only labels. A data.yaml would change what that folder means.
    """

    def __init__(self, out: Path, files: Sequence[Path], folders: Iterable[Path], predictor: Predictor) -> None:
        self._out, self._written, self._kept = out, 0, 0
        self._is_ours = is_predicted_dataset(out) or all(map(_is_our_file, out.glob("[!.]*")))
        self._root = Path(os.path.commonpath([_on_one_tree(folder) for folder in folders]))
        self._found = contents_of(out)
        self._names, self._ids = _numbering(predictor, self._found, out)
        # By folded path without the suffix, since a.jpg and A.png would share a label file on some systems.
        self._stems = Counter(map(_stem_key, self._found.images.union(map(absolute, files))))
        self._copies = {_stem_key(image): image for image in self._found.images}
        if not self._is_ours:
            self._refuse_namesakes(files)

    def write(self, image: Path, size: tuple[int, int], found: Iterable[Detection]) -> None:
        home = self._place_for_copy(image) if self._is_ours and not self._has(image) else absolute(image)
        label = self._label_of(home)
        if home in self._found.labelled or os.path.lexists(label):
            self._kept += 1
        else:
            self._write_names(label.parent)
            # The label comes first, because an image without one would be learned as background.
            _write(label, "".join(_line(self._ids[each.class_id], each, *size) for each in found).encode())
            self._written += 1
        if not os.path.lexists(home):
            _write(home, image.read_bytes())

    def report(self) -> None:
        out = self._out
        rest = f". With {out / IMAGES} they are the dataset {out}" if self._is_ours else ""
        log.info(f"Wrote {self._written} label file(s) in {out / LABELS}{rest}")
        if not self._is_ours:
            log.info(f"{out} has other files, so the images were not copied; a new --out gets a whole dataset")
        if self._kept:
            warn(f"{self._kept} label file(s) already exist, and are left as they are", out)

    def _has(self, image: Path) -> bool:
        return absolute(image) in self._found.images

    def _refuse_namesakes(self, files: Sequence[Path]) -> None:
        """A label file is paired with an image by name, so one from elsewhere could label the wrong image."""
        by_stem = {fold_name(image.stem): image for image in self._found.images}
        for file in files:
            if not self._has(file) and (other := by_stem.get(fold_name(file.stem))):
                cause = f"its labels would be taken for those of {other}"
                raise DarknetError(f"{cause}; rename it and move it into {self._out}, or choose a new --out", file)

    def _place_for_copy(self, image: Path) -> Path:
        """Return where the image's copy is or will be. Another image of the same name moves it on to NAME-2."""
        for place in numbered_paths(absolute(self._out) / IMAGES / self._relative(image)):
            if other := self._copies.get(key := _stem_key(place)):
                if filecmp.cmp(image, other, shallow=False):
                    return other
            elif not os.path.lexists(self._label_of(place)):
                self._copies[key] = place
                return place
        raise AssertionError("there is always another number")

    def _relative(self, image: Path) -> Path:
        """Leave out folders called images, since readers would look for the labels beside the last of them."""
        return Path(*(name for name in _on_one_tree(image).relative_to(self._root).parts if name.lower() != IMAGES))

    def _label_of(self, image: Path) -> Path:
        out, name = absolute(self._out), image.name if self._stems[_stem_key(image)] > 1 else image.stem
        if not image.is_relative_to(out):
            return out / LABELS / self._relative(image).with_name(f"{name}.txt")
        folders = list(image.relative_to(out).parts[:-1])
        at = max((index for index, folder in enumerate(folders) if folder.lower() == IMAGES), default=-1)
        return out.joinpath(*folders[: max(at, 0)], LABELS, *folders[at + 1 :], f"{name}.txt")

    def _write_names(self, folder: Path) -> None:
        wanted = [folder / LABELIMG_NAMES] + [self._out / LABELS / NAMES] * (self._is_ours or not self._found.names)
        for path in wanted:
            if not os.path.lexists(path):
                write_names(path, self._names)
        if self._is_ours and not os.path.lexists(path := self._out / PREDICTED_YAML):
            fields = {"train": IMAGES, "val": IMAGES, "names": dict(enumerate(self._names))}  # Ultralytics needs both.
            text = yaml.safe_dump(fields, allow_unicode=True, sort_keys=False)
            _write(path, f"# {OUTPUT_TAG}: a model predicted these labels.\n{text}".encode(errors="replace"))


def _numbering(predictor: Predictor, found: Contents, out: Path) -> tuple[Names, Sequence[int | None]]:
    """Return the dataset's class names, and its number for each of the model's classes."""
    net = predictor.net
    own = net.names or tuple(map(str, range(net.model.classes)))
    if not found.names:
        if found.labelled:
            raise DarknetError(
                "no file names the classes of these labels; add a classes.txt, or choose a new --out", out
            )
        return own, range(len(own))
    ids = ids_by_name(own, found.names)
    wanted = range(len(own)) if predictor.class_ids is None else sorted(predictor.class_ids)
    if lacking := [own[class_id] for class_id in wanted if ids[class_id] is None]:
        shared = ",".join(name for name, number in zip(own, ids, strict=True) if number is not None)
        remedy = f"keep only the shared ones with --classes {quote(shared)}" if shared else "give --names FILE"
        cause = f"the model's class {quote(lacking[0])} is not among this dataset's classes"
        raise DarknetError(f"{cause}; {remedy}, or choose a new --out", out)
    return found.names, ids


def _stem_key(image: Path) -> str:
    return fold_name(str(image.with_suffix("")))


def _on_one_tree(path: Path) -> Path:
    """Make Windows' drives folders of one root, so that any two paths have a common folder."""
    drive, *rest = absolute(path).parts
    return Path(os.sep, re.sub(r"\W+", "", drive), *rest)


def _is_our_file(path: Path) -> bool:
    return path.name == CROPS or is_our_output(path) or (path.name == LABELS and (path / NAMES).exists())


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def _line(class_id: int | None, detection: Detection, width: int, height: int) -> str:
    """Return the detection's line in a label file, or "" if its box is outside the image."""
    x, y, w, h = detection.box
    left, top, right, bottom = max(x / width, 0), max(y / height, 0), min((x + w) / width, 1), min((y + h) / height, 1)
    values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return f"{class_id} {' '.join(f'{value:.6f}' for value in values)}\n" if min(values[2:]) > 1e-5 else ""
