"""metrics.csv: one row for each update, with the scores of those that were validated."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from darknetpy.errors import DarknetError, place
from darknetpy.formats.files import read_text, replacing

SCORE_TITLES = {"map50": "mAP@0.5", "map50_95": "mAP@0.5:0.95", "top1": "top-1", "top5": "top-5"}
COLUMNS = ("update", "images", "seconds", "learning_rate", "loss")
LIMIT_MB = 1024


class Row(NamedTuple):
    update: int
    images: int
    seconds: float
    learning_rate: float
    loss: float
    scores: tuple[float, ...] = ()


class History:
    def __init__(self, path: Path, is_detector: bool) -> None:
        self.path = path
        self.score_names = ("map50", "map50_95") if is_detector else ("top1", "top5")
        self.rows: list[Row] = []
        self._settled = 0  # rows that are in the file and will not change
        self._settled_bytes = 0

    def score_last(self, scores: Sequence[float]) -> None:
        self.rows[-1] = self.rows[-1]._replace(scores=tuple(scores))

    def describe(self, scores: Sequence[float]) -> str:
        pairs = zip(self.score_names, scores, strict=True)
        return ", ".join(f"{SCORE_TITLES[name]} {score:.3f}" for name, score in pairs)

    def write(self) -> None:
        """Add the new rows. The last is written again next time, since it may still get its scores."""
        if not self._settled_bytes:
            with replacing(self.path) as file:
                self._settled_bytes = file.write(_line([*COLUMNS, *self.score_names]))
        try:
            with self.path.open("r+b") as file:
                file.seek(self._settled_bytes)
                self._settled_bytes += file.write(b"".join(map(self._format, self.rows[self._settled : -1])))
                file.writelines(map(self._format, self.rows[-1:]))
                file.truncate()
        except OSError as error:
            raise DarknetError(f"{self.path}: cannot write: {error.strerror}; free some space, then resume") from None
        self._settled = max(len(self.rows) - 1, 0)

    def read(self, last_update: int) -> None:
        """Take over an earlier process's rows, as far as its checkpoint."""
        if not self.path.exists():
            return
        # A process killed while writing leaves half a line after the last line end.
        lines = read_text(self.path, "metrics", LIMIT_MB).split("\n")[1:-1]
        for number, cells in enumerate(csv.reader(lines), start=2):
            try:
                update, images, seconds, rate, loss, *scores = cells
                found = tuple(map(float, scores)) if any(scores) else ()
                row = Row(int(update), int(images), float(seconds), float(rate), float(loss), found)
            except ValueError:
                raise DarknetError(
                    f"{place(self.path, number)}: this is not a row that training wrote; move the file away to resume"
                ) from None
            if row.update <= last_update:
                self.rows.append(row)

    def _format(self, row: Row) -> bytes:
        scores = [f"{score:.6f}" for score in row.scores] or [""] * len(self.score_names)
        numbers = f"{row.seconds:.2f}", f"{row.learning_rate:.6g}", f"{row.loss:.6g}"
        return _line([row.update, row.images, *numbers, *scores])


def _line(cells: Iterable[object]) -> bytes:
    return (",".join(map(str, cells)) + "\n").encode()
