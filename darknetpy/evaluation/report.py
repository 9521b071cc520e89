"""report.html: a model's scores, charts, doubtful labels and worst images, in one file that loads nothing else."""

import base64
import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from darknetpy.data.images import picture_for_display
from darknetpy.data.output_tag import OUTPUT_TAG, free_output_path
from darknetpy.diagnostics import printable
from darknetpy.errors import UnreadableError
from darknetpy.evaluation.detectors import DetectorScore
from darknetpy.evaluation.label_mistakes import LabelMistake
from darknetpy.evaluation.mistakes import ImageMistakes, Mistake
from darknetpy.evaluation.scoring import Score
from darknetpy.evaluation.tables import class_table, headline, size_table
from darknetpy.formats.atomic import atomic_write

REPORT = "report.html"
MAX_BYTES = 9_000_000  # Images are left out from here on.
THUMBNAIL_SIDE, THUMBNAIL_BYTES = 560, 40_000
CLOSE_UP_SIDE, MIN_CLOSE_UP_SIDE = 320, 64
CLOSE_UP_CONTEXT = 2.5  # A close-up is this many times as large as its boxes.
MAX_ROWS = 2000  # of the table of classes
MAX_TEXT_LENGTH = 200
MAX_BOXES = 400  # drawn on one image
HERE = Path(__file__).parent


class _Card(NamedTuple):
    mistakes: Sequence[Mistake]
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
    parts = vars(templates.get_template("report.parts.jinja").module)
    close_ups, cards = list[str](), list[_Card]()
    room = MAX_BYTES - len(page(cards=[], close_ups=[]).encode())
    for each in score.likely_label_mistakes:  # These come first in using up the room.
        with suppress(UnreadableError):  # It has changed since it was scored.
            html = parts["close_up"](each, len(close_ups) + 1, *_close_up(each))
            if (size := len(html.encode())) <= room:
                close_ups.append(html)
                room -= size
    for image in score.worst_images:
        with suppress(UnreadableError):
            html = parts["figure"](image, len(cards), *_thumbnail(image))
            if (size := len(html.encode())) <= room:
                cards.append(_Card(image.mistakes, html))
                room -= size
    with atomic_write(path := free_output_path(folder / REPORT)) as file:
        file.write(page(cards=cards, close_ups=close_ups).encode())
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
    return _jpeg(picture, side), picture.height / picture.width


def _close_up(doubted: LabelMistake) -> tuple[bytes, float, list[tuple[str, int, list[float]]]]:
    """Also return the boxes to draw, each with its role and class, in fractions of the close-up."""
    sample, mistake = doubted.sample, doubted.mistake
    if mistake.box is None:
        return *_thumbnail(ImageMistakes(sample, [mistake])), []
    picture, labels = picture_for_display(sample.source), sample.boxes[:, 1:].astype(float)
    shown, size = np.array([mistake.box, *([] if doubted.row is None else [labels[doubted.row]])]), picture.size
    low, high = (
        (shown[:, :2] - shown[:, 2:] / 2).min(axis=0) * size,
        (shown[:, :2] + shown[:, 2:] / 2).max(axis=0) * size,
    )
    sides = np.minimum(round(max(CLOSE_UP_CONTEXT * max(high - low), MIN_CLOSE_UP_SIDE)), size)
    corner = np.clip((low + high - sides) // 2, 0, size - sides)
    picture = picture.crop((*corner, *corner + sides))
    boxes = np.vstack([labels, mistake.box]) * np.tile(size, 2)
    boxes = (boxes - np.r_[corner, 0, 0]) / np.tile(sides, 2)
    near = np.flatnonzero((abs(boxes[:-1, :2] - 0.5) < 0.5 + boxes[:-1, 2:] / 2).all(axis=1))[:MAX_BOXES].tolist()
    drawn = [("other", int(sample.boxes[row, 0]), boxes[row].tolist()) for row in near if row != doubted.row]
    drawn += [] if doubted.row is None else [("labelled", mistake.true or 0, boxes[doubted.row].tolist())]
    drawn += [("suggested", mistake.predicted or 0, boxes[-1].tolist())]
    return _jpeg(picture, CLOSE_UP_SIDE), picture.height / picture.width, drawn


def _jpeg(picture: Image.Image, side: int) -> bytes:
    while True:
        picture.thumbnail((side, side))
        picture.save(file := io.BytesIO(), "JPEG", quality=70, comment=b"")
        if file.tell() <= THUMBNAIL_BYTES:
            return file.getvalue()
        side = side * 3 // 4
