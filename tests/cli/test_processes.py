"""What shows only in a process of its own: imports and signals."""

import shlex
import signal
import subprocess
import sys
import time

import darknetpy
from darknetpy.cli import detect, main
from darknetpy.layers.net import DEFAULT_NMS
from darknetpy.layers.options import Dialect
from tests.training.tiny import metrics

PATIENCE = 300  # seconds; kernels may have to be compiled


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "darknetpy", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("|")[-1].strip().split(".")[0] for line in lines}


def test_help_imports_no_heavy_library():
    imported = imported_by("--help")
    assert "click" in imported
    assert not imported & {"numpy", "numba", "rich", "matplotlib", "PIL"}


def test_detect_imports_neither_matplotlib_nor_with_cached_kernels_numba(detector):
    for _ in range(2):
        imported = imported_by("detect", detector / "run", detector / "data/train/1.png", "--json", "-")
    assert "numpy" in imported
    assert not imported & {"matplotlib", "numba"}


def test_values_that_help_repeats_to_stay_quick_are_the_librarys():
    choices = {param.name: set(getattr(param.type, "choices", ())) for param in main.commands["train"].params}
    assert choices["dialect"] == set(Dialect)
    assert any(f"or {DEFAULT_NMS}]" in (getattr(param, "help", "") or "") for param in detect.detect.params)


def test_every_export_resolves():
    assert [getattr(darknetpy, name).__name__ for name in darknetpy.__all__] == darknetpy.__all__


def start(words, folder):
    return subprocess.Popen([sys.executable, "-m", *map(str, words)], cwd=folder, stderr=subprocess.PIPE, text=True)


def stop_after(process, run, rows, how):
    """Send the signal once the run has saved more than `rows` updates."""
    deadline = time.monotonic() + PATIENCE
    try:
        while not ((run / "run.json").exists() and len(metrics(run)) > rows):
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        process.send_signal(how)
        return process.communicate(timeout=PATIENCE)[1]
    finally:
        process.kill()


def test_ctrl_c_prints_a_command_that_resumes_and_a_kill_leaves_a_whole_checkpoint(detector, tmp_path):
    run = tmp_path / "my run's folder"
    flags = ["--out", run.name, "--max-batches", 10**6, "--set", "net.snapshot=1", "--threads", 1]
    first = start(["darknetpy", "train", detector / "tiny.cfg", detector / "data", *flags], tmp_path)
    said = stop_after(first, run, 29, signal.SIGINT)
    step = len(metrics(run))
    assert first.returncode == 130
    assert f"Stopped at step {step} " in said
    assert darknetpy.load(run / "model.cfg", run / "last.weights").seen == 4 * step

    second = start(shlex.split(said.splitlines()[-1]), tmp_path)
    assert f"at step {step}\n" in stop_after(second, run, step + 5, signal.SIGKILL)
    assert darknetpy.load(run / "model.cfg", run / "last.weights").seen > 4 * step

    third = start(shlex.split(said.splitlines()[-1]), tmp_path)
    stop_after(third, run, len(metrics(run)) + 5, signal.SIGINT)
    assert third.returncode == 130
