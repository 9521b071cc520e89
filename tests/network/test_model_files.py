"""What a run folder beside the weights adds to a cfg, and what does not count as a run folder."""

import shutil
from pathlib import Path

import pytest

import darknetpy
from darknetpy.network.model_files import find_run_folder

STORED = Path(__file__).parent.parent / "training/run/stored"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "version-1", tmp_path / "run")


@pytest.mark.parametrize("text", [b'{"experiment": 3}', b'{"version": 7, "data": "a", "seed": 1}', b"[]", b"\xff\x00"])
def test_another_programs_record_makes_no_run(run, text):
    (run / "run.json").write_bytes(text)
    net = darknetpy.load(run / "model.cfg", run / "last.weights", device="reference")
    assert net.run_folder is None and not net.model.options.antialias


def test_a_run_needs_our_cfg(run):
    assert find_run_folder(run / "last.weights") == run
    (run / "model.cfg").unlink()
    (run / "splits.npz").write_bytes(b"another program's")
    assert find_run_folder(run / "last.weights") is None


def test_a_run_whose_record_is_cut_short_is_still_a_run(run):
    (run / "run.json").write_text((run / "run.json").read_text()[:400])
    assert find_run_folder(run / "last.weights") == run
