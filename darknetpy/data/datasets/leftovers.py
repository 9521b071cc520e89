"""The files of a dataset that look like labels or splits, and that no reader has used. Each is reported."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.data.datasets.files import fold_name, read_start
from darknetpy.data.datasets.label_files import expected_label_paths, looks_like_labels
from darknetpy.data.datasets.names_files import is_names_file
from darknetpy.data.datasets.paths import ImageIndex
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, UnlabelledError, log

_SUFFIXES = ".txt .list .lst .labels .xml .json .jsonl .ndjson .csv .tsv .odgt .manifest .tfrecord .record"
MAX_CHARACTERS = 1 << 24  # how much of a file is searched
_BOXES = re.compile(
    r"x_?min|\bxtl\b|\bb?box(?:2d|es)\b|bbox|bounding.?box|\"(?:regions|points|rectanglelabels|box_?2d)\"|<box "
    r"|\.(?:jpe?g|png|bmp)\"?(?:[ ,;\t]+[-.\d]+){4}",
    re.I,
)
_PREDICTIONS = re.compile(r'"(?:score|confidence|detections|worst_images|problems)"\s*:\s*[\[\d]')
_WORD = re.compile(r"[^\s,;\"'<>=/\\]+")
_UNREAD_BOXES = "this file holds boxes in a form that is not read; export them as YOLO, Pascal VOC or COCO labels"
_UNREAD_LIST = (
    "this file is not read; if it gives splits, write them as train.txt, val.txt and test.txt with only an image's "
    "path on each line, and if it gives classes, sort the images into one folder for each class"
)


class Leftover(NamedTuple):
    file: Path
    images: set[Path]  # those that it names, or is named after
    has_boxes: bool
    is_label_file: bool  # for one image, in a format that we read


def examine(files: Sequence[Path], images: Sequence[Path]) -> Iterator[Leftover]:
    """Yield the files that hold one image's labels or name some of the images. A model's results are neither."""
    files = [file for file in files if file.suffix.lower() in _SUFFIXES.split() and not is_names_file(file)]
    index, by_word = ImageIndex(images), defaultdict(list)
    for image in images if files else ():
        name = fold_name(image.name)
        stem = name.rpartition(".")[0]  # A short one, such as 12, would match any number.
        for word in (*_WORD.findall(name)[-1:], *[stem] * (len(stem) > 7)):
            by_word[word].append(image)
    for file in files:
        text, namesakes = read_start(file, MAX_CHARACTERS), set(index.named(file.stem))
        named = {image for word in by_word.keys() & set(_WORD.findall(fold_name(text))) for image in by_word[word]}
        has_boxes = bool(_BOXES.search(text))
        if looks_like_labels(file) and not (named and file.suffix.lower() == ".txt"):
            yield from [Leftover(file, namesakes, True, True)] * bool(text.strip())
        elif _PREDICTIONS.search(text[:4096]):
            continue
        elif named or (namesakes and has_boxes) or "split" in file.stem.lower() or file.suffix.endswith("record"):
            yield Leftover(file, named | namesakes, has_boxes, False)


def report(leftovers: Sequence[Leftover], has_splits: bool, diagnostics: Diagnostics) -> None:
    """A list of images hardly matters to a dataset that already has its splits, so a note is enough there."""
    if spare := [each for each in leftovers if has_splits and not each.has_boxes]:
        log.info(f"{spare[0].file}: this file is not read, as the splits are known without it ({len(spare)} in all)")
    for leftover in leftovers:
        if leftover.has_boxes or not has_splits:
            diagnostics.warn(_reason(leftover), leftover.file)


def _reason(leftover: Leftover) -> str:
    if not leftover.is_label_file:
        return _UNREAD_BOXES if leftover.has_boxes else _UNREAD_LIST
    if leftover.images:
        return "this label file is not read; to use it for a detector, put it beside the image of its name"
    return "there is no image for this label file, so its boxes are left out; add the image, or give both one name"


def check_no_boxes_are_missed(source: Path, images: Sequence[Path], files: Sequence[Path], *, are_needed: bool) -> None:
    """Call this if no image has labels. Raise an error if boxes `are_needed`, or if most images seem to have some."""
    with_boxes = [leftover for leftover in examine(files, images) if leftover.has_boxes]
    named = set[Path]().union(*(leftover.images for leftover in with_boxes))
    if with_boxes and (are_needed or 2 * max(len(named), len(with_boxes)) > len(images)):
        other = "" if are_needed else ". To train a classifier on the folders, give resnet18-classifier before them"
        raise DarknetError(f"{_reason(with_boxes[0])} ({len(with_boxes)} in all){other}", with_boxes[0].file)
    if are_needed:
        raise (UnlabelledError if source.is_dir() else DarknetError)(
            f"none of the {len(images)} images has a label file; tried {expected_label_paths(images[0])} "
            "as well as XML and JSON. A detector needs a line `class x y w h` for each object",
            source,
        )
