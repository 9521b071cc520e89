"""Stopping a run and going on: the same end, or a message that names what stands in the way."""

import json
import logging
import os
import shutil
import signal
from dataclasses import replace

import pytest

import darknetpy
from darknetpy import DarknetError
from darknetpy.formats.run_record import read_record, write_record
from darknetpy.training.launch import Launcher
from darknetpy.training.run.folder import locked
from darknetpy.training.trainer import Trainer
from darknetpy.training.validation import Validator
from tests.training.tiny import contents, last_net, metrics, write_cfg


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def assert_refused(run, message):
    before = contents(run)
    with pytest.raises(DarknetError, match=message):
        Launcher().resume(run)
    assert contents(run) == before


@pytest.mark.parametrize(
    "keys",
    [
        {"net.adam": 0, "net.learning_rate": 0.001, "net.policy": "random"},
        {"net.ema_alpha": 0.9, "net.mosaic": 1, "net.hue": 0.1, "net.gaussian_noise": 5},
        {"net.average_from": 20},
        {"yolo.random": 1, "net.resize_step": 8, "0.stopbackward": 35},
        {"net.adam": 0, "net.solver": "adadelta", "net.clip_gradients": 1, "net.iter_size": 2, "1.dontsave": 1},
    ],
)
def test_a_resumed_run_ends_like_an_unbroken_one(train, stopped, tmp_path, keys):
    settings = {"max_batches": 50, "seed": 5, "overrides": {"net.subdivisions": 2, **keys}}
    unbroken = train(out=tmp_path / "unbroken", **settings).path
    run = stopped(30, **settings)
    assert len(metrics(run)) == 30
    Launcher().resume(run)
    assert (run / "last.weights").read_bytes() == (unbroken / "last.weights").read_bytes()
    assert [row["loss"] for row in metrics(run)] == [row["loss"] for row in metrics(unbroken)]


def test_each_update_and_each_seed_has_draws_of_its_own(train, tmp_path, monkeypatch):
    draws, learn = [], Trainer.learn
    monkeypatch.setattr(Trainer, "learn", lambda self, x: (draws.extend(self.rng.random(50)), learn(self, x))[1])
    for seed in (0, 1):
        train(out=tmp_path / str(seed), seed=seed)
    assert len(set(draws)) == 2 * 6 * 50


def test_a_resumed_run_keeps_its_device(train, stopped, tmp_path):
    unbroken = train(out=tmp_path / "unbroken", device="reference").path
    Launcher().resume(run := stopped(3, device="reference"))
    assert (run / "last.weights").read_bytes() == (unbroken / "last.weights").read_bytes()


@pytest.mark.parametrize(("best", "is_replaced"), [([2.0, 2.0], False), ([-1.0, -1.0], True)])
def test_resuming_replaces_the_best_weights_only_with_better_ones(stopped, best, is_replaced):
    run = stopped(3)
    write_record(run / "run.json", replace(read_record(run / "run.json", ""), best_scores=best))
    before = (run / "best.weights").read_bytes()
    Launcher().resume(run)
    assert ((run / "best.weights").read_bytes() != before) == is_replaced


@pytest.mark.parametrize("update", [6, 7, 12])
def test_every_epoch_is_validated_once_wherever_ctrl_c_falls(stopped, monkeypatch, update):
    run, calls, scores = stopped(update, epochs=2), [], Validator.scores
    done = sum(bool(row["map50"]) for row in metrics(run))
    monkeypatch.setattr(Validator, "scores", lambda self: (calls.append(1), scores(self))[1])
    Launcher().resume(run)
    assert [row["update"] for row in metrics(run) if row["map50"]] == ["6", "12"]
    assert (len(metrics(run)), done + len(calls)) == (12, 2)


def test_resuming_a_finished_run_says_so_and_writes_nothing(train, run, caplog):
    train()
    before = contents(run)
    with caplog.at_level(logging.INFO):
        Launcher().resume(run)
    assert "already finished" in caplog.text
    assert contents(run) == before


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("last.weights", lambda data: b""),
        ("last.weights", flip_a_bit),
        ("best.weights", flip_a_bit),
        ("solver.npz", flip_a_bit),
        ("solver.npz", lambda data: data[: len(data) // 2]),
        ("run.json", lambda data: data[:20]),
        ("run.json", lambda data: data.replace(b'"version": 3', b'"version": 4')),
        ("run.json", lambda data: data.replace(b'"seed": 0', b'"seed": 1')),
        ("model.cfg", lambda data: data.replace(b"batch=4", b"batch=2")),
        ("model.cfg", lambda data: data.replace(b"adam=1", b"adam=0")),
        ("metrics.csv", lambda data: data + b"a,b\n"),
    ],
)
def test_a_damaged_run_is_an_error_that_names_the_file(stopped, name, damage):
    run = stopped(7, epochs=2)
    (run / name).write_bytes(damage((run / name).read_bytes()))
    assert_refused(run, rf"{name}(:\d+)?: ")


def test_an_edited_rate_and_missing_best_weights_get_warnings_and_the_run_goes_on(stopped, caplog):
    run = stopped(7, epochs=2)
    edit(run / "model.cfg", "learning_rate=0.01", "learning_rate=0.002")
    (run / "best.weights").unlink()
    Launcher().resume(run)
    assert "model.cfg: the file has changed" in caplog.text
    assert "best score starts anew" in caplog.text
    assert [row["learning_rate"] for row in metrics(run)[6:8]] == ["0.01", "0.002"]
    assert (run / "best.weights").read_bytes() == (run / "last.weights").read_bytes()


def test_metrics_that_a_spreadsheet_saved_or_that_vanish_in_a_run_are_written_again(stopped, after_update):
    run = stopped(3, overrides={"net.snapshot": 1})
    file = run / "metrics.csv"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n").rstrip())
    after_update(5, lambda trainer: file.unlink())
    Launcher().resume(run)
    assert [row["update"] for row in metrics(run)] == list("123456")


@pytest.fixture
def own_data(tmp_path, boxes, run, after_update):
    data = shutil.copytree(boxes, tmp_path / "data")
    after_update(3, lambda trainer: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        darknetpy.train(write_cfg(tmp_path), data, out=run)
    return data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: edit(data / "train/0.txt", "0.375 0.375", "0.3 0.375"), "training split.*a label differs"),
        (lambda data: shutil.copy(data / "train/1.png", data / "train/0.png"), "training split.*an image"),
        (lambda data: (data / "valid/30.png").unlink(), "validation split.*had 9 images and has 8"),
    ],
)
def test_changed_data_stops_a_resume_until_the_user_accepts_it(own_data, run, change, message):
    change(own_data)
    assert_refused(run, message)
    lines = (run / "run.json").read_text().splitlines()
    (run / "run.json").write_text("\n".join(line for line in lines if "data_checksum" not in line))
    Launcher().resume(run)
    assert len(metrics(run)) == 6


def test_data_may_move(own_data, run, tmp_path):
    moved = own_data.rename(tmp_path / "elsewhere")
    assert_refused(run, r"data is gone; put its new path in .*run\.json")
    edit(run / "run.json", json.dumps(str(own_data)), json.dumps(str(moved)))
    Launcher().resume(run)
    assert len(metrics(run)) == 6


def test_a_folder_in_use_is_refused_to_a_resume_and_to_a_new_run(stopped, train, tmp_path):
    run = stopped(3)
    with locked(run):
        assert_refused(run, "another process is training")
        with pytest.raises(DarknetError, match="another process is training"):
            train()
    with locked(tmp_path), pytest.raises(DarknetError, match="another process is training"):
        train(out=tmp_path)


def test_a_lock_file_that_cannot_be_opened_is_an_error_and_a_stale_one_is_removed(stopped):
    (lock := stopped(3) / ".lock").mkdir()
    assert_refused(lock.parent, "cannot lock the run folder")
    lock.rmdir()
    lock.touch()
    Launcher().resume(lock.parent)
    assert not lock.exists()


def test_a_disk_that_fills_at_any_point_of_a_save_leaves_a_run_that_resumes(stopped, tmp_path, monkeypatch):
    start, fsync = stopped(4, epochs=1, overrides={"net.snapshot": 1}), os.fsync
    room = [1000]

    def filling(descriptor):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    Launcher().resume(unbroken := shutil.copytree(start, tmp_path / "unbroken"))
    for writes in range(1000 - room[0]):
        run, room[0] = shutil.copytree(start, tmp_path / str(writes)), writes
        with pytest.raises(DarknetError, match=r"cannot save step [56] .*No space left.*then resume"):
            Launcher().resume(run)
        assert last_net(run).seen == 4 * read_record(run / "run.json", "").update
        assert not (run / ".saving").exists()
        room[0] = 1000
        Launcher().resume(run)
        assert (run / "last.weights").read_bytes() == (unbroken / "last.weights").read_bytes()
        assert [row["update"] for row in metrics(run)] == list("123456")


def test_a_failed_start_leaves_a_users_folder_as_it_was(train, tmp_path):
    (out := tmp_path / "mine").mkdir()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(DarknetError, match="NaN or infinite"):
        train(out=out, epochs=1, overrides={"net.adam": 0, "net.learning_rate": 1e30})
    assert [file.name for file in out.iterdir()] == ["notes.txt"]
