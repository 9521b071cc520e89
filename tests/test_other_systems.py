"""What Windows and macOS do differently, simulated."""

import ctypes
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import darknetpy
from darknetpy.formats import atomic
from darknetpy.system import allowed_cores, command_line
from tests.training.tiny import metrics, write_cfg, write_squares


@pytest.fixture
def train(tmp_path):
    data = write_squares(tmp_path / "data", classifier=False)
    return lambda **options: darknetpy.train(write_cfg(tmp_path), data, out=tmp_path / "run", **options)


def hold_open(monkeypatch, names, is_held):
    """Refuse to replace or to rewrite the run's files of these names, while `is_held()`."""
    replace, opened = Path.replace, Path.open

    def refuse(path):
        if path.parent.name == "run" and path.name in names and is_held():
            raise PermissionError(13, "Access is denied")
        return path

    monkeypatch.setattr(Path, "replace", lambda self, target: replace(self, refuse(target)))
    monkeypatch.setattr(
        Path, "open", lambda self, mode="r", **how: opened(refuse(self) if "+" in mode else self, mode, **how)
    )


def test_a_save_waits_for_weights_that_are_open(train, monkeypatch):
    refusals = [False, True, True]
    monkeypatch.setattr(atomic, "SECONDS_TO_WAIT", 30)
    hold_open(monkeypatch, ["last.weights"], refusals.pop)
    run = train(epochs=1)
    assert not refusals and darknetpy.load(run, run.path / "last.weights").seen == 24


def test_an_open_chart_or_log_does_not_end_the_run_and_catches_up(train, monkeypatch, caplog):
    steps = [0]
    monkeypatch.setattr("darknetpy.training.loop.SECONDS_BETWEEN_TICKS", 0)
    hold_open(monkeypatch, ["chart.png", "metrics.csv"], lambda: steps[-1] < 5)
    run = train(overrides={"net.snapshot": 1}, progress=lambda progress: steps.append(progress.update))
    assert [row["update"] for row in metrics(run.path)] == list("123456") and (run.path / "chart.png").exists()
    assert "metrics.csv: this file cannot be updated" in caplog.text


def test_a_timed_run_does_not_need_a_fine_monotonic_clock(train, monkeypatch):
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() // 0.0156 * 0.0156)
    assert train(minutes=0.04).updates > 0


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\runs\a-1", r"C:\runs\a-1"),
        ("my run & co's", '"my run & co\'s"'),
        ("a b\\", '"a b\\\\"'),
        ("%PATH%", '""^%"PATH"^%""'),
    ],
)
def test_commands_are_quoted_for_cmd(monkeypatch, word, quoted):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line("train", word) == f"darknetpy train {quoted}"


@pytest.mark.parametrize(("known", "cores"), [({b"hw.perflevel0.logicalcpu": 6}, 6), ({}, 10)])
def test_a_mac_uses_its_performance_cores(monkeypatch, known, cores):
    def sysctlbyname(name, value, *_):
        value[0] = known.get(name, value[0])

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os, "cpu_count", lambda: 10)
        patch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(sysctlbyname=sysctlbyname))
        assert len(allowed_cores()) == cores
