"""report.html: a model's scores, charts and worst images, in one file that loads nothing else."""

import base64
import hashlib
import html
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from darknetpy.data.images import read_for_display
from darknetpy.data.output_tag import OUTPUT_TAG, free_output_path
from darknetpy.diagnostics import printable
from darknetpy.errors import UnreadableError
from darknetpy.evaluation.detectors import DetectorScore
from darknetpy.evaluation.mistakes import MISSED, ImageMistakes, Mistake
from darknetpy.evaluation.scoring import Score
from darknetpy.evaluation.tables import class_table, headline
from darknetpy.formats.atomic import atomic_write

REPORT = "report.html"
MAX_BYTES = 9_000_000  # Images are left out from here on.
THUMBNAIL_SIDE, THUMBNAIL_BYTES = 560, 40_000
MAX_ROWS = 2000  # of the table of classes
MAX_TEXT_LENGTH = 200
MAX_BOXES = 400  # drawn on one image
SUSPECT = "suspect"
KIND_TITLES = {
    "missed": "missed",
    "wrong_class": "wrong class",
    "duplicate": "duplicate",
    "badly_placed": "badly placed",
    "background": "background",
    SUSPECT: "likely labelling mistake",
}
HERE = Path(__file__).parent


def write_report(score: Score, charts: Sequence[Path], title: str, folder: Path) -> Path:
    style, script = ((HERE / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    names = [row.name for row in score.classes]
    top = [
        f'<!DOCTYPE html><!-- {OUTPUT_TAG} --><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f'<meta name="viewport" content="width=device-width"><title>{_text(title)}</title><style>{style}</style>',
        f'<h1>{_text(title)}</h1><p class="headline">{_text(headline(score))}</p>',
        _scores(score),
        '<div class="charts">',
        *(f'<img alt="{_text(path.stem)}" src="{_data_url("png", path.read_bytes())}">' for path in charts),
        "</div>",
    ]
    cards = _cards(score, names, MAX_BYTES - sum(len(part.encode()) for part in top))
    page = [*top, _suspects(score.suspect_images, cards, names), _gallery(score, cards, names)]
    with atomic_write(path := free_output_path(folder / REPORT)) as file:
        file.write("\n".join([*page, f"<script>{script}</script></html>\n"]).encode())
    return path


def _text(value: object) -> str:
    """Escape a value for an element or an attribute. All that comes from the user's files goes through here."""
    text = printable(str(value))
    return html.escape(text if len(text) <= MAX_TEXT_LENGTH else f"...{text[-MAX_TEXT_LENGTH:]}")


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{''.join(f'<th>{cell}</th>' for cell in header)}</tr></thead>{body}</table>"


def _scores(score: Score) -> str:
    header, rows = class_table(score)
    parts = [f'<div class="scroll">{_table(header, (list(map(_text, row)) for row in rows[:MAX_ROWS]))}</div>']
    if len(rows) > MAX_ROWS:
        parts.append(f"<p>These are the first {MAX_ROWS} classes; the JSON has all.</p>")
    if isinstance(score, DetectorScore):
        best = f" The best F1 is {score.best.f1:.3f}, at {score.best.thresh:.3f}." if score.best else ""
        parts.append(f"<p>Counts are at a score threshold of {score.thresh:g} and an IoU of 0.5.{best}</p>")
        parts.append(_table([KIND_TITLES[kind] for kind in score.mistakes], [list(map(str, score.mistakes.values()))]))
    return "".join(parts)


def _cards(score: Score, names: Sequence[str], room: int) -> dict[Path, tuple[ImageMistakes, str]]:
    """Return each image's part of the page, worst first. The suspects' come first in using up the room."""
    cards: dict[Path, tuple[ImageMistakes, str]] = {}
    for image in (*score.suspect_images, *score.worst_images):
        with suppress(UnreadableError):  # It has changed since it was scored.
            if image.sample.image not in cards and len((card := _card(image, names, len(cards))).encode()) <= room:
                cards[image.sample.image], room = (image, card), room - len(card.encode())
    return cards


def _suspects(
    images: Sequence[ImageMistakes], cards: Mapping[Path, tuple[ImageMistakes, str]], names: Sequence[str]
) -> str:
    rows, numbers = [], {path: number for number, path in enumerate(cards)}
    for image in (image for image in images if image.sample.image in cards):
        suspects = [mistake for mistake in image.mistakes if mistake.is_suspect]
        link = f'<a href="#card{numbers[image.sample.image]}">{_text(image.sample.image)}</a>'
        rows.append([link, _caption(suspects[0], names) + (f" and {len(suspects) - 1} more" if suspects[1:] else "")])
    about = "<p>The model is confident here, and the labels disagree. Check whether the labels are right.</p>"
    found = f'{about}<div class="scroll">{_table(["image", "predicted"], rows)}</div>' if rows else "<p>None.</p>"
    return f"<h2>Likely labelling mistakes</h2>{found}"


def _gallery(score: Score, cards: Mapping[Path, tuple[ImageMistakes, str]], names: Sequence[str]) -> str:
    if not cards:
        return "<h2>Worst images</h2><p>There are no mistakes to show.</p>"
    mistakes = [mistake for image, _ in cards.values() for mistake in image.mistakes]
    classes = sorted({class_id for mistake in mistakes for class_id in mistake.classes})
    kinds = {kind for mistake in mistakes for kind in _kinds(mistake)}
    options: dict[str, list[tuple[object, str]]] = {
        "class": [(class_id, names[class_id]) for class_id in classes[:MAX_ROWS]],
        "kind": [(kind, title) for kind, title in KIND_TITLES.items() if kind in kinds],
    }
    filters = [
        f'<label>{name.title()} <select id="{name}"><option value="">all</option>'
        + "".join(f'<option value="{value}">{_text(text)}</option>' for value, text in choices)
        + "</select></label>"
        for name, choices in options.items()
    ]
    is_detector = isinstance(score, DetectorScore)
    legend = [f'<span class="key {kind}">{KIND_TITLES.get(kind, kind)}</span>' for kind in ("right", *KIND_TITLES)[:-1]]
    worst_first = sorted(cards.values(), key=lambda card: -len(card[0].mistakes))
    return "".join(
        [
            f"<h2>{'Worst images' if is_detector else 'Misclassified images'}</h2>",
            f"<p>{score.images_with_mistakes} of the {score.images} images have mistakes; {len(cards)} are here.</p>",
            f'<div class="filters">{"".join(filters + legend * is_detector)}<output id="count"></output></div>',
            f'<div class="{"pairs" if is_detector else "singles"}">{"".join(card for _, card in worst_first)}</div>',
        ]
    )


def _kinds(mistake: Mistake) -> list[str]:
    return [mistake.kind, *([SUSPECT] if mistake.is_suspect else [])]


def _marks(mistake: Mistake) -> str:
    """Return the attributes by which the page's script filters."""
    return f'data-kinds="{" ".join(_kinds(mistake))}" data-classes="{" ".join(map(str, mistake.classes))}"'


def _caption(mistake: Mistake, names: Sequence[str]) -> str:
    if mistake.predicted is None:
        return _text(names[mistake.true or 0])
    other = f", labelled {_text(names[mistake.true])}" if mistake.true not in (None, mistake.predicted) else ""
    return f"{_text(names[mistake.predicted])} {mistake.score:.0%}{other}"


def _thumbnail(image: ImageMistakes) -> tuple[str, tuple[int, int]]:
    picture = Image.fromarray(read_for_display(image.sample.source, THUMBNAIL_SIDE))
    side = THUMBNAIL_SIDE if image.sample.label is None else THUMBNAIL_SIDE // 2
    while True:
        picture.thumbnail((side, side))
        picture.save(file := io.BytesIO(), "JPEG", quality=70, comment=b"")
        if file.tell() <= THUMBNAIL_BYTES:
            return _data_url("jpeg", file.getvalue()), picture.size
        side = side * 3 // 4


def _card(image: ImageMistakes, names: Sequence[str], number: int) -> str:
    (url, (width, height)), sample = _thumbnail(image), image.sample
    start = f'<figure id="card{number}"><figcaption>{_text(sample.image)}</figcaption>'
    if image.correct is None:
        (mistake,) = image.mistakes
        return f'{start}<img alt="" src="{url}"><p {_marks(mistake)}>{_caption(mistake, names)}</p></figure>'
    width, height = THUMBNAIL_SIDE, round(THUMBNAIL_SIDE * height / width)

    def box(where: Sequence[float], caption: str, mistake: Mistake | None = None) -> str:
        w, h = where[2] * width, where[3] * height
        x, y = where[0] * width - w / 2, where[1] * height - h / 2
        kind, marks = (mistake.kind, _marks(mistake)) if mistake else ("right", "")
        text = f'<text x="{x + 2:.0f}" y="{max(y - 3, 10):.0f}">{caption}</text>' if mistake else ""
        outline = f'<rect x="{x:.1f}" y="{y:.1f}" width="{w:.1f}" height="{h:.1f}"/>'
        return f'<g class="{kind}" {marks}><title>{KIND_TITLES.get(kind, kind)}: {caption}</title>{outline}{text}</g>'

    mistakes, right = image.mistakes[:MAX_BOXES], (each[:MAX_BOXES].tolist() for each in image.correct[1:])
    truth = [box(row[1:], _text(names[int(row[0])])) for row in sample.boxes[:MAX_BOXES].tolist()]
    found = [box(where, f"{_text(names[class_id])} {score:.0%}") for class_id, score, where in zip(*right, strict=True)]
    for mistake in mistakes:
        (truth if mistake.kind == MISSED else found).append(box(mistake.box or (), _caption(mistake, names), mistake))
    picture = f'<image id="image{number}" width="{width}" height="{height}" href="{url}"/>'
    sides = ("Labels", picture, truth), ("Predictions", f'<use href="#image{number}"/>', found)
    panels = (
        f'<div><h3>{heading}</h3><svg viewBox="0 0 {width} {height}">{background}{"".join(boxes)}</svg></div>'
        for heading, background, boxes in sides
    )
    return f"{start}{''.join(panels)}</figure>"
