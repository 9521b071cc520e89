"""A CSV file with a row for each box, in pixels, as TensorFlow's tutorials and Roboflow write it."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from darknetpy.diagnostics import Diagnostics, quote
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.files import read_text
from darknetpy.formats.labels.ground_truth import LabelTable, ListedImage, PixelBox, class_name
from darknetpy.formats.labels.parsing import TABLE_LIMIT_MB, numbers, stated_size

_COLUMNS = ("filename", "class", "xmin", "ymin", "xmax", "ymax")
_SIDES = ("bboxwidth", "bboxheight")  # makesense.ai gives these in place of xmax and ymax
_ALIASES = {
    **dict.fromkeys(("image", "imagename"), "filename"),
    **dict.fromkeys(("label", "labelname"), "class"),
    **{"imagewidth": "width", "imageheight": "height", "bboxx": "xmin", "bboxy": "ymin"},
}
_MAX_TITLE_ROWS = 10


def read_box_csv(path: Path, diagnostics: Diagnostics) -> LabelTable | None:
    """Read a CSV file of boxes. Return None if no header names the columns."""
    text = read_text(path, "CSV", TABLE_LIMIT_MB)
    # Where Excel separates cells by semicolons, it writes decimal commas, so the data rows cannot tell which it is.
    start = next((line for line in text[:4096].splitlines() if re.search("(?i)x.?min|bbox.?x", line)), "")
    delimiter = max(",;\t", key=start.count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    images: dict[str, ListedImage] = {}
    try:
        filled = (row for row in rows if "".join(row).strip())
        if not (header := next(filter(None, map(_header, islice(filled, _MAX_TITLE_ROWS + 1))), None)):
            return None
        for row in filled:
            cells = dict(zip(header, map(str.strip, row), strict=False))
            file_name, name, *texts = (cells.get(column, "") for column in _columns(header))
            corners = numbers([text.replace(",", ".") for text in texts] if delimiter == ";" else texts)
            if corners and "xmax" not in header:
                corners = (*corners[:2], corners[0] + corners[2], corners[1] + corners[3])
            size = stated_size(cells.get("width"), cells.get("height"))
            image = images.setdefault(file_name, ListedImage(file_name, size, rows.line_num, []))
            if file_name and name and corners and not "".join(row[len(header) :]).strip():
                image.boxes.append(PixelBox(class_name(name), corners, rows.line_num))
            elif name or any(texts) or not file_name:  # A file name alone is a background image.
                message = "a row needs a filename, a class and four plain numbers, with decimal points; correct it"
                diagnostics.reject(message, Location(path, rows.line_num), quote(",".join(row)))
    except csv.Error as error:
        raise DarknetError(f"bad CSV: {error}; correct it", Location(path, rows.line_num)) from None
    return LabelTable(path, list(images.values()))


def _columns(header: list[str]) -> tuple[str, ...]:
    return _COLUMNS if "xmax" in header else (*_COLUMNS[:4], *_SIDES)


def _header(row: list[str]) -> list[str] | None:
    keys = [_ALIASES.get(key := re.sub("[^a-z]", "", cell.lower()), key) for cell in row]
    return keys if all(keys.count(column) == 1 for column in _columns(keys)) else None
