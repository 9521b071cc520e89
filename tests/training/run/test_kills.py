"""A run that is killed, at any moment, resumes to the same weights."""

import io
import os
import shutil
import subprocess
import sys
import time

import pytest

import darknetpy
from darknetpy import DarknetError
from darknetpy.formats.run_record import read_record
from darknetpy.training.launch import Launcher
from darknetpy.training.run.folder import RunFolder
from tests.training.tiny import BACKBONE, HEADS, NET, metrics

PATIENCE = 300  # seconds; kernels may have to be compiled
RUN_FILES = [
    "best.weights",
    "last.weights",
    "metrics.csv",
    "model.cfg",
    "model.names",
    "run.json",
    "solver.npz",
    "splits.npz",
]
FILE_OPERATIONS = [(io, "open"), *((os, name) for name in ("mkdir", "rename", "replace", "unlink", "rmdir", "fsync"))]


@pytest.fixture
def cfg(tmp_path):
    path = tmp_path / "chance.cfg"
    net = NET + "ema_alpha=0.9\nhue=0.1\nresize_step=8\n"
    path.write_text(f"{net}{BACKBONE}[dropout]\nprobability=0.3\n{HEADS['yolo']}random=1\n")
    return path


def states_of(root, action):
    """Every state that a kill could leave `root` in: its files before each file operation of `action`.

    An exception would not do as the crash, since it runs the cleanup that a kill skips.
    """
    states, is_looking = [], []

    def watching(operation):
        def watched(*arguments, **keywords):
            if not is_looking:
                is_looking.append(True)
                state = {p.relative_to(root): p.read_bytes() if p.is_file() else None for p in sorted(root.rglob("*"))}
                states.extend([] if state in states[-1:] else [state])
                is_looking.clear()
            return operation(*arguments, **keywords)

        return watched

    with pytest.MonkeyPatch.context() as patch:
        for module, name in FILE_OPERATIONS:
            patch.setattr(module, name, watching(getattr(module, name)))
        action()
    return states


def restore(state, root):
    shutil.rmtree(root)
    root.mkdir()
    for name, content in state.items():
        (root / name).mkdir() if content is None else (root / name).write_bytes(content)


def without_seconds(run):
    return [(row["update"], row["loss"]) for row in metrics(run)]


@pytest.mark.parametrize("out_exists", [False, True])
def test_a_crash_at_each_file_operation_is_resumed_to_the_same_end(cfg, boxes, tmp_path, monkeypatch, out_exists):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only a power cut would show it
    root, run = tmp_path / "runs", tmp_path / "runs" / "run"
    (run if out_exists else root).mkdir(parents=True)
    start = darknetpy.train(cfg, boxes, out=tmp_path / "first").path / "last.weights"

    def train():
        updates = 1 if out_exists else 2
        darknetpy.train(cfg, boxes, out=run, weights=start, max_batches=updates, overrides={"net.snapshot": 1})

    states = states_of(root, train)
    weights, rows = (run / "last.weights").read_bytes(), without_seconds(run)
    assert len(states) > 40
    for state in states:
        restore(state, root)
        if RunFolder(run).holds_run if out_exists else run.exists():
            Launcher().resume(run)
        else:
            train()
        assert (run / "last.weights").read_bytes() == weights, list(state)
        assert without_seconds(run) == rows
        assert sorted(path.name for path in root.rglob("*")) == sorted([*RUN_FILES, "run"])
        assert darknetpy.load(run).seen == 4 * read_record(run / "run.json", "").best_update


def test_a_crash_while_recovering_and_half_a_row_of_metrics_do_no_harm(cfg, boxes, tmp_path):
    (root := tmp_path / "runs").mkdir()
    run = root / "run"
    states = states_of(root, lambda: darknetpy.train(cfg, boxes, out=run, max_batches=2, overrides={"net.snapshot": 1}))
    weights, rows = (run / "last.weights").read_bytes(), without_seconds(run)
    restore([state for state in states if any(path.match(".saved/metrics*") for path in state)][-1], root)
    (run / "metrics.csv").write_bytes((run / "metrics.csv").read_bytes()[:-7])
    recovering = states_of(root, lambda: Launcher().resume(run))
    assert len(recovering) > 5
    for state in recovering:
        restore(state, root)
        Launcher().resume(run)
        assert ((run / "last.weights").read_bytes(), without_seconds(run)) == (weights, rows)


def test_sigkill_in_start_up_and_in_training_frees_the_lock_and_changes_nothing(cfg, boxes, tmp_path):
    def kill_when(is_time, *words):
        command = [sys.executable, "-m", "darknetpy", "train", *map(str, words)]
        deadline = time.monotonic() + PATIENCE
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                while not is_time():
                    assert process.poll() is None, process.stderr.read()
                    assert time.monotonic() < deadline
                    time.sleep(0.001)
            finally:
                process.kill()

    def is_training():
        if len(metrics(run)) < 20:
            return False
        with pytest.raises(DarknetError, match="another process is training"):
            Launcher().resume(run)
        return True

    run, settings = tmp_path / "run", {"max_batches": 200, "seed": 3, "overrides": {"net.snapshot": 5}}
    unbroken = darknetpy.train(cfg, boxes, out=tmp_path / "unbroken", **settings).path
    kill_when(run.exists, cfg, boxes, "--out", run, "--max-batches", 200, "--seed", 3, "--set", "net.snapshot=5")
    kill_when(is_training, "--resume", run)
    assert not read_record(run / "run.json", "").finished
    Launcher().resume(run)
    assert (run / "last.weights").read_bytes() == (unbroken / "last.weights").read_bytes()
    assert without_seconds(run) == without_seconds(unbroken)
