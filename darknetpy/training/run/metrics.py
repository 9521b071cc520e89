"""metrics.csv: one row for each step, with the validation scores where there are any."""

import csv
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError, Location
from darknetpy.formats.atomic import atomic_write, tail_of
from darknetpy.formats.files import read_text

SCORE_TITLES = {"map50": "mAP@0.5", "map50_95": "mAP@0.5:0.95", "top1": "top-1", "top5": "top-5"}
COLUMNS = ("update", "images", "seconds", "learning_rate", "loss")
ROW = b"%d,%d,%.2f,%.6g,%.6g,"
WIDTH = len(COLUMNS)
LIMIT_MB = 1024


class MetricsLog:
    def __init__(self, is_detector: bool) -> None:
        self.score_names = ("map50", "map50_95") if is_detector else ("top1", "top5")
        self.titles = [SCORE_TITLES[name] for name in self.score_names]
        self.scores: dict[int, Sequence[float]] = {}  # by step
        self._cells = array("d")  # the table, flattened row by row
        self._settled = 0  # rows that are in the file and will not change
        self._settled_bytes = 0
        self._file_bytes = 0

    def __len__(self) -> int:
        return len(self._cells) // WIDTH

    def add(self, update: int, images: int, seconds: float, rate: float, loss: float) -> None:
        self._cells.extend((update, images, seconds, rate, loss))

    def column(self, name: str, last: int = 0) -> np.ndarray:
        """Return a whole column, or only its `last` rows."""
        return np.array(self._cells[-last * WIDTH :][COLUMNS.index(name) :: WIDTH])

    def describe(self, scores: Sequence[float]) -> str:
        return ", ".join(f"{title} {score:.3f}" for title, score in zip(self.titles, scores, strict=True))

    def stage(self, path: Path, staged: Path) -> None:
        """Stage the rows that `path` lacks. The last row is rewritten next time, since it may still get scores."""
        last = max(len(self) - 1, 0)
        if self._file_bytes and path.exists() and path.stat().st_size == self._file_bytes:
            staged, settled = tail_of(staged, self._settled_bytes), self._lines(self._settled, last)
        else:
            header = ",".join([*COLUMNS, *self.score_names]).encode() + b"\n"
            self._settled_bytes, settled = 0, header + self._lines(0, last)
        with atomic_write(staged) as file:
            self._settled_bytes += file.write(settled)
            self._file_bytes = self._settled_bytes + file.write(self._lines(last, len(self)))
        self._settled = last

    def read(self, path: Path, last_update: int) -> None:
        """Load the rows that an earlier process wrote, up to the step of its checkpoint."""
        if not path.exists():
            return
        rows = csv.reader(read_text(path, "metrics", LIMIT_MB).split("\n")[1:])
        try:
            for update, images, seconds, rate, loss, first, second in filter(any, rows):
                if (number := int(update)) <= last_update:
                    self.add(number, int(images), float(seconds), float(rate), float(loss))
                    if first:
                        self.scores[number] = float(first), float(second)
        except (ValueError, OverflowError, csv.Error):
            where = Location(path, rows.line_num + 1)
            raise DarknetError("this is not a row that training wrote; move the file away to resume", where) from None

    def _lines(self, start: int, stop: int) -> bytes:
        scores = {update: b"%.6f,%.6f\n" % tuple(pair) for update, pair in self.scores.items()}
        cells = iter(self._cells[start * WIDTH : stop * WIDTH])
        rows = zip(*[cells] * WIDTH, strict=True)
        return b"".join(ROW % row + scores.get(int(row[0]), b",\n") for row in rows)
