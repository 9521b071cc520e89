"""run.json: what --resume needs beside the cfg, the weights and the solver state."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import read_text

VERSION = 2  # version 1 has no splits.npz, and splits its dataset by other rules
EDITABLE = ("data", "data_checksum")


@dataclass
class RunRecord:
    data: str
    seed: int
    data_checksum: str = ""  # if empty, the data is taken as it is
    device: str = "cpu"
    threads: int | None = None
    minutes: float = 0.0  # 0 if the run has no time limit
    recipe: dict[str, Any] = field(default_factory=dict)  # the schedule's keys, before they were fitted to the time
    kept: list[str] = field(default_factory=list)  # keys of [net] that are never fitted
    by_epochs: bool = False  # validate after each epoch
    update: int = 0
    seconds: float = 0.0
    validation_images: int = 0  # 0 until the run has chosen
    best_scores: list[float] = field(default_factory=list)
    best_update: int = 0
    finished: bool = False
    sha256: dict[str, str] = field(default_factory=dict)  # of the checkpoint's files, by name
    version: int = VERSION  # a resumed run keeps the version that it began with


def write_record(path: Path, record: RunRecord) -> None:
    values = {"version": record.version, **asdict(record)}
    with atomic_write(path) as file:
        file.write(json.dumps({**values, "checksum": _seal(values)}, indent=2).encode() + b"\n")


def read_record(path: Path, remedy: str) -> RunRecord:
    try:
        saved = json.loads(read_text(path, "run", limit_mb=1))
        if saved["version"] not in (1, VERSION):
            raise DarknetError("a later version of darknetpy wrote this; upgrade to open the run", path)
        if saved.pop("checksum") == _seal(saved) and all(isinstance(saved.get(key, ""), str) for key in EDITABLE):
            return RunRecord(**saved)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise DarknetError(f"the file is damaged, or edited beyond its data lines; {remedy}", path)


def _seal(values: dict[str, Any]) -> str:
    sealed = {key: value for key, value in values.items() if key not in (*EDITABLE, "version")}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()
