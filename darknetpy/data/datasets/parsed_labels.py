"""Parses label files of every format into one compact form, which is cached for as long as a file is unchanged."""

import json
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from darknetpy.data.datasets.files import read_start
from darknetpy.data.scan import scan
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, Location, Where
from darknetpy.formats.files import MEGABYTE, read_text
from darknetpy.formats.labels.box_csv import read_box_csv
from darknetpy.formats.labels.coco import read_coco
from darknetpy.formats.labels.createml import read_createml
from darknetpy.formats.labels.cvat import read_cvat
from darknetpy.formats.labels.darknet import parse_labels
from darknetpy.formats.labels.ground_truth import LIMIT_MB, Id, LabelTable
from darknetpy.formats.labels.labelme import read_labelme
from darknetpy.formats.labels.open_images import read_open_images
from darknetpy.formats.labels.parsing import read_json
from darknetpy.formats.labels.voc import read_annotation

# A box's class, centre, size and line, and whether it is difficult and whether a crowd.
ROW = struct.Struct("<8d")
LARGE_TABLE_BYTES = 4 * MEGABYTE


class Header(NamedTuple):
    """What a label file says besides its boxes."""

    # The classes of the rows, which are then in pixels. Darknet's rows have class ids and fractions instead.
    names: Sequence[str] | None = None
    images: Sequence[Sequence[Any]] = ()  # each one's file name, size, line, id and number of rows
    list_name: str = ""  # In JSON, a row's line is its index in this list.
    declared: Sequence[str] = ()  # the classes, if the file gives them an order
    categories: Sequence[tuple[Id, str]] = ()  # COCO's
    remarks: Sequence[tuple[bool, str, int | str | None, str]] = ()  # is it an error, the message, its line, its detail


class Labels(NamedTuple):
    """The ground truth of one image, as a file gives it."""

    file: Path
    header: Header
    rows: bytes
    size: tuple[float, float] | None = None  # the width and height that the file states
    file_name: str = ""  # The rest is a label table's.
    line: int | str | None = None
    id: Id | None = None

    def where(self, line: float) -> Location:
        return Location(self.file, f"{self.header.list_name}[{line:.0f}]" if self.header.list_name else int(line))


def parse_label_files(files: Sequence[Path], keypoints: bool) -> dict[Path, Labels | DarknetError]:
    """Parse files that each label one image."""
    errors: dict[Path, DarknetError] = {}
    examine = partial(_examine, partial(_read_label_file, keypoints=keypoints), errors)
    answers = scan(f"labels 1, keypoints {keypoints}", files, examine)
    return {
        file: errors[file] if answer is None else _unpack(file, answer)[0]
        for file, answer in zip(files, answers, strict=True)
    }


def parse_table(file: Path) -> tuple[Header, list[Labels]] | None:
    """Parse a file that labels many images. Return None for a file of another kind."""
    errors: dict[Path, DarknetError] = {}
    is_large = file.is_file() and file.stat().st_size > LARGE_TABLE_BYTES
    (answer,) = scan("table 1", [file], partial(_examine, _read_table, errors), are_large=is_large)
    if answer is None:
        raise errors[file]
    return (_header(answer.partition(b"\n")[0]), _unpack(file, answer)) if answer else None


def report_remarks(file: Path, header: Header, diagnostics: Diagnostics) -> None:
    for is_error, message, line, found in header.remarks:
        (diagnostics.reject if is_error else diagnostics.warn)(message, Location(file, line), found)


class _Remarks(Diagnostics):
    """Keeps a reader's errors and warnings with its result, since they matter only if the file is used."""

    def __init__(self) -> None:
        self.remarks: list[tuple[bool, str, int | str | None, str]] = []

    def _add(self, message: str, where: Where, found: str, is_error: bool) -> None:
        self.remarks.append((is_error, message, where.line if isinstance(where, Location) else None, found))


def _examine(read: Any, errors: dict[Path, DarknetError], file: Path) -> bytes | None:
    """Return a line of JSON for the header, and then the rows."""
    diagnostics = _Remarks()
    try:
        found = read(file, diagnostics)
    except DarknetError as error:
        errors[file] = DarknetError(error.message, error.where)  # the traceback would keep the whole file alive
        return None
    if found is None:
        return b""
    header, rows = _pack_table(found) if isinstance(found, LabelTable) else (Header(), [(*box, 0, 0) for box in found])
    text = (
        json.dumps(header._replace(remarks=diagnostics.remarks))
        if header.names is not None or diagnostics.remarks
        else ""
    )
    return b"".join([text.encode(), b"\n", *(ROW.pack(*row) for row in rows)])


def _pack_table(table: LabelTable) -> tuple[Header, list[tuple[float, ...]]]:
    ids: dict[str, int] = {}
    rows, list_name = [], ""
    for name, (left, top, right, bottom), line, *flags in (box for image in table.images for box in image.boxes):
        if isinstance(line, str):
            list_name, line = line.removesuffix("]").split("[")
        # A box that was dragged backwards is the same box.
        box = (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top)
        rows.append((ids.setdefault(name, len(ids)), *box, int(line), *flags))
    images = [(image.file_name, image.size, image.line, image.id, len(image.boxes)) for image in table.images]
    return Header(list(ids), images, list_name, table.names, list((table.categories or {}).items())), rows


def _unpack(file: Path, answer: bytes) -> list[Labels]:
    text, _, rows = answer.partition(b"\n")
    if (header := _header(text)).names is None:
        return [Labels(file, header, rows)]
    found, end = [], 0
    for file_name, size, line, image_id, count in header.images:
        start, end = end, end + count * ROW.size
        found.append(Labels(file, header, rows[start:end], size and (size[0], size[1]), file_name, line, image_id))
    return found


@lru_cache(maxsize=1)
def _header(text: bytes) -> Header:
    return Header(*json.loads(text)) if text else Header()


def _read_label_file(file: Path, diagnostics: Diagnostics, keypoints: bool) -> object:
    if (suffix := file.suffix.lower()) == ".xml":
        return read_annotation(file, diagnostics)
    if suffix == ".txt":
        text = read_text(file, "label", LIMIT_MB)
        return read_open_images(file, text, diagnostics) or parse_labels(file, text, diagnostics, keypoints=keypoints)
    root = read_json(file)
    if (table := read_createml(file, root, diagnostics)) and len(table.images) == 1:  # as labelImg saves it
        return table
    if table := read_labelme(file, root, diagnostics):
        return table
    raise DarknetError("this is neither LabelMe's nor Create ML's JSON for one image; export it as either", file)


def _read_table(file: Path, diagnostics: Diagnostics) -> LabelTable | None:
    if (suffix := file.suffix.lower()) == ".json":
        root = read_json(file)
        return read_coco(file, root, diagnostics) or read_createml(file, root, diagnostics)
    start = read_start(file, 4096).replace("\0", "").lower()
    if suffix == ".xml" and "<annotations" in start:
        return read_cvat(file, diagnostics)
    return read_box_csv(file, diagnostics) if suffix == ".csv" and ("max" in start or "bbox" in start) else None
