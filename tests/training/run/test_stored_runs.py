"""Run folders as earlier versions wrote them. They must open whole for ever, so never write these files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.training.launch import Launcher
from tests.training.tiny import metrics

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_a_stored_run_loads_and_resumes_to_the_same_end(version, boxes, tmp_path):
    """The run was stopped after 3 of its 6 updates. `finished.weights` is where it went on to."""
    run = shutil.copytree(STORED / version, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    del record["data_checksum"]  # another Pillow may pack the same pictures into other bytes
    (run / "run.json").write_text(json.dumps(record | {"data": str(boxes)}))
    assert darknetpy.load(run).names == ("red", "green", "blue")

    Launcher().resume(run)

    assert [int(row["update"]) for row in metrics(run)] == [1, 2, 3, 4, 5, 6]
    resumed, expected = (np.fromfile(run / name, "<f4", offset=20) for name in ("last.weights", "finished.weights"))
    assert np.median(np.abs(resumed - expected)) < 1e-4
