"""run.json: what --resume needs besides the cfg, the weights and the optimizer state."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write
from darknetpy.formats.files import read_text

VERSION = 3  # Version 2 has no parent. Version 1 has no splits.npz either, and splits its dataset by other rules.
EDITABLE = ("data", "data_checksum")


@dataclass
class RunRecord:
    data: str
    seed: int
    data_checksum: str = ""  # if empty, resuming accepts the dataset as it is
    device: str = "cpu"
    threads: int | None = None
    minutes: float = 0.0  # 0 if the run has no time limit
    recipe: dict[str, Any] = field(default_factory=dict)  # the schedule before it was stretched to the time limit
    kept: list[str] = field(default_factory=list)  # the pinned keys of [net], which are never adapted
    by_epochs: bool = False  # validate after each epoch
    from_random: bool = False  # whether the run started without pretrained weights
    parent: str = ""  # the run folder or the weights file that it continues; a backbone is none
    start_scores: list[float] = field(default_factory=list)  # of the parent's weights, on this run's validation images
    update: int = 0
    seconds: float = 0.0
    validation_images: int = 0  # how many a timed run validates on; 0 until it has decided
    best_scores: list[float] = field(default_factory=list)
    best_update: int = 0
    finished: bool = False
    sha256: dict[str, str] = field(default_factory=dict)  # of the checkpoint's files, by name
    version: int = VERSION  # a resumed run keeps the version that it began with


def write_record(path: Path, record: RunRecord) -> None:
    values = {"version": record.version, **asdict(record)}
    with atomic_write(path) as file:
        file.write(json.dumps({**values, "checksum": _checksum(values)}, indent=2).encode() + b"\n")


def read_record(path: Path, remedy: str) -> RunRecord:
    try:
        saved = json.loads(read_text(path, "run", limit_mb=1))
        if saved["version"] not in range(1, VERSION + 1):
            raise DarknetError("a later version of darknetpy wrote this; upgrade to open the run", path)
        if saved.pop("checksum") == _checksum(saved) and all(isinstance(saved.get(key, ""), str) for key in EDITABLE):
            return RunRecord(**saved)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise DarknetError(f"the file is damaged or was edited (only data and data_checksum may be); {remedy}", path)


def _checksum(values: dict[str, Any]) -> str:
    covered = {key: value for key, value in values.items() if key not in (*EDITABLE, "version")}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()
