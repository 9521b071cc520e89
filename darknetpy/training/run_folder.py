"""The folder that a run writes, and run.json, which holds what --resume needs beside the cfg and the weights."""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from itertools import count, product
from pathlib import Path
from typing import Any, get_origin

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg
from darknetpy.formats.files import read_text, replacing
from darknetpy.layers.heads.hierarchy import find_file
from darknetpy.network.model import Model

VERSION = 1
DEFAULT_PARENT = Path("weights")


@dataclass
class RunRecord:
    data: str
    seed: int
    minutes: float = 0.0  # 0 if the run has no time limit
    recipe: dict[str, Any] = field(default_factory=dict)  # the schedule's keys, before they were fitted to the time
    kept: list[str] = field(default_factory=list)  # keys of [net] that the user set, and that are never fitted
    by_epochs: bool = False  # validate after each epoch
    seconds: float = 0.0
    validation_images: int = 0  # 0 until the run has chosen
    best_scores: list[float] = field(default_factory=list)
    best_update: int = 0
    finished: bool = False


class RunFolder:
    def __init__(self, path: Path, is_new: bool = False) -> None:
        self.path = path
        self.is_new = is_new
        self.cfg = path / "model.cfg"
        self.names = path / "model.names"
        self.best = path / "best.weights"
        self.last = path / "last.weights"
        self.solver = path / "solver.npz"
        self.record = path / "run.json"
        self.metrics = path / "metrics.csv"
        self.chart = path / "chart.png"
        self.files = (self.cfg, self.names, self.best, self.last, self.solver, self.record, self.metrics, self.chart)

    def check_unused(self) -> None:
        if taken := [file.name for file in self.files if os.path.lexists(file)]:
            resume = ", or go on with --resume" if self.solver.name in taken else ""
            raise DarknetError(
                f"{self.path}: the folder already holds {taken[0]}, and a run never overwrites another; "
                f"choose a new --out{resume}"
            )

    def discard(self) -> None:
        """Remove what a run wrote before it failed, so that the same command can be tried again."""
        for file in self.files:
            file.unlink(missing_ok=True)
        if self.is_new and not any(self.path.iterdir()):
            self.path.rmdir()

    def write_cfg(self, cfg: Cfg) -> None:
        with replacing(self.cfg) as file:
            file.write(cfg.text().encode())

    def copy_class_files(self, model: Model) -> None:
        """A cfg finds its `tree` and `map` files beside itself, so the run's cfg needs its own."""
        for source, key in product(model.tracer.sources, ("tree", "map")):
            original = find_file(source, key, name) if (name := source.section.get(key)) else None
            if original and not (self.path / original.name).exists():
                with replacing(self.path / original.name) as file:
                    file.write(original.read_bytes())

    def write_record(self, record: RunRecord) -> None:
        with replacing(self.record) as file:
            file.write(json.dumps({"version": VERSION, **asdict(record)}, indent=2).encode() + b"\n")

    def read_record(self) -> RunRecord:
        if not os.path.lexists(self.record):
            raise DarknetError(f"{self.path}: there is no {self.record.name} here; give a folder that `train` wrote")
        try:
            saved = json.loads(read_text(self.record, "run", limit_mb=1))
            if saved.pop("version") != VERSION:
                raise DarknetError(f"{self.record}: another version of darknetpy wrote this; resume with that one")
            record = RunRecord(**saved)
            for item in fields(record):
                kind: Any = (int, float) if item.type is float else get_origin(item.type) or item.type
                if not isinstance(getattr(record, item.name), kind):
                    raise TypeError(item.name)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise DarknetError(f"{self.record}: the file is damaged; {self.restart_hint}") from None
        return record

    @property
    def restart_hint(self) -> str:
        return f"start a new run from {self.cfg} with --weights {self.last}"


def create_folder(out: Path | None, cfg_name: str) -> RunFolder:
    """`out`, or else the first free one of weights/NAME, weights/NAME-2 and so on."""
    try:
        if out is not None:
            is_new = not out.exists()
            out.mkdir(parents=True, exist_ok=True)
            return RunFolder(out, is_new)
        DEFAULT_PARENT.mkdir(exist_ok=True)
        paths = (DEFAULT_PARENT / (cfg_name if n == 1 else f"{cfg_name}-{n}") for n in count(1))
        return RunFolder(next(filter(_claim, paths)), is_new=True)
    except OSError as error:
        where = out or DEFAULT_PARENT
        raise DarknetError(f"{where}: cannot create the run folder: {error.strerror}; choose another --out") from None


def _claim(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
