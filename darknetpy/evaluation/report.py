"""report.html: a model's scores, charts and worst images, in one file that loads nothing else."""

import base64
import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2

from darknetpy.data.images import picture_for_display
from darknetpy.data.output_tag import OUTPUT_TAG, free_output_path
from darknetpy.diagnostics import printable
from darknetpy.errors import UnreadableError
from darknetpy.evaluation.detectors import DetectorScore
from darknetpy.evaluation.mistakes import ImageMistakes, Mistake
from darknetpy.evaluation.scoring import Score
from darknetpy.evaluation.tables import class_table, headline, size_table
from darknetpy.formats.atomic import atomic_write

REPORT = "report.html"
MAX_BYTES = 9_000_000  # Images are left out from here on.
THUMBNAIL_SIDE, THUMBNAIL_BYTES = 560, 40_000
MAX_ROWS = 2000  # of the table of classes
MAX_TEXT_LENGTH = 200
MAX_BOXES = 400  # drawn on one image
HERE = Path(__file__).parent


class _Card(NamedTuple):
    number: int
    mistakes: Sequence[Mistake]
    mistake_count: int
    html: str


def write_report(score: Score, charts: Sequence[Path], title: str, folder: Path) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        autoescape=True,
        finalize=_shortened,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    templates.filters["flatten"] = lambda lists: [item for items in lists for item in items]
    templates.globals.update(
        names=[row.name for row in score.classes], max_rows=MAX_ROWS, max_boxes=MAX_BOXES, width=THUMBNAIL_SIDE, zip=zip
    )
    script = (HERE / "report.js").read_text(encoding="utf-8")
    page = partial(
        templates.get_template("report.html.jinja").render,
        tag=OUTPUT_TAG,
        title=title,
        score=score,
        is_detector=isinstance(score, DetectorScore),
        headline=headline(score),
        classes=class_table(score),
        sizes=size_table(score) if isinstance(score, DetectorScore) else None,
        charts=charts,
        script=script,
        script_digest=hashlib.sha256(script.encode()).digest(),
    )
    figure = vars(templates.get_template("report.parts.jinja").module)["figure"]
    cards: dict[Path, _Card] = {}
    room = MAX_BYTES - len(page(cards={}).encode())
    for image in (*score.suspect_images, *score.worst_images):  # The suspects come first in using up the room.
        if image.sample.image not in cards:
            with suppress(UnreadableError):  # It has changed since it was scored.
                html = figure(image, len(cards), *_thumbnail(image))
                if (size := len(html.encode())) <= room:
                    cards[image.sample.image] = _Card(len(cards), image.mistakes, len(image.mistakes), html)
                    room -= size
    with atomic_write(path := free_output_path(folder / REPORT)) as file:
        file.write(page(cards=cards).encode())
    return path


def _shortened(value: object) -> object:
    """Every value in a template passes through here, before it is escaped. What is HTML already stays whole."""
    if hasattr(value, "__html__"):
        return value
    text = printable(str(value))
    return text if len(text) <= MAX_TEXT_LENGTH else f"...{text[-MAX_TEXT_LENGTH:]}"


def _thumbnail(image: ImageMistakes) -> tuple[bytes, float]:
    """Return a JPEG, and its height as a share of its width."""
    picture = picture_for_display(image.sample.source, THUMBNAIL_SIDE)
    side = THUMBNAIL_SIDE if image.sample.label is None else THUMBNAIL_SIDE // 2
    while True:
        picture.thumbnail((side, side))
        picture.save(file := io.BytesIO(), "JPEG", quality=70, comment=b"")
        if file.tell() <= THUMBNAIL_BYTES:
            return file.getvalue(), picture.height / picture.width
        side = side * 3 // 4
