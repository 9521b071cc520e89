"""Whole runs: what they write, and how they stop and go on."""

import logging
import re
import shutil
import time

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy import DarknetError, clock
from darknetpy.network.network import Network
from darknetpy.training import validation
from darknetpy.training.launch import Launcher
from darknetpy.training.optim.schedule import learning_rate
from darknetpy.training.trainer import Trainer
from darknetpy.training.validation import Validator
from tests.training.tiny import NET, contents, last_net, metrics, write_cfg

RUN_FILES = "best.weights chart.png last.weights metrics.csv model.cfg model.names run.json solver.npz splits.npz"


@pytest.fixture
def slow_updates(monkeypatch):
    """A clock that moves only in training: a second for an update, and 0.1 for an image in validation."""
    now, learn, score = [0.0], Trainer.learn, validation.tally_samples

    def taking(seconds, result):
        now[0] += seconds
        return result

    monkeypatch.setattr(time, "perf_counter", lambda: taking(1e-4, now[0]))
    monkeypatch.setattr(Trainer, "learn", lambda *arguments: taking(1, learn(*arguments)))
    monkeypatch.setattr(validation, "tally_samples", lambda net, images: taking(len(images) / 10, score(net, images)))
    return now


@pytest.mark.draws_charts
def test_a_run_writes_its_folder_and_chart_and_leaves_the_users_files_alone(tmp_path, boxes, run):
    cfg = write_cfg(tmp_path)
    before = contents(boxes), cfg.read_bytes()
    result = darknetpy.train(cfg, boxes, out=run)
    assert sorted(file.name for file in run.iterdir()) == RUN_FILES.split()
    assert (contents(boxes), cfg.read_bytes()) == before
    assert (result.path, result.updates) == (run, 6)
    assert [(row["update"], row["images"]) for row in metrics(run)] == [(str(n), str(4 * n)) for n in range(1, 7)]
    assert darknetpy.load(result).names == ("red", "green", "blue")
    assert Image.open(run / "chart.png").size == (800, 800)


@pytest.mark.parametrize(("head", "updates"), [("yolo", 250), ("softmax", 25)])
def test_a_short_run_learns_and_its_score_is_that_of_its_best_weights(tmp_path, boxes, folders, run, head, updates):
    data = folders if head == "softmax" else boxes
    cfg = write_cfg(tmp_path, head, NET + "policy=sgdr\nmax_crop=32\n")
    result = darknetpy.train(cfg, data, out=run, max_batches=updates, overrides={"net.batch": 8})
    assert result.best_score > 0.8
    score = darknetpy.evaluate(darknetpy.load(run), data)
    assert (score.top1 if head == "softmax" else score.map50) == pytest.approx(result.best_score)


@pytest.mark.parametrize("head", ["region", "detection"])
def test_the_older_heads_train_with_the_same_call(tmp_path, boxes, run, head):
    darknetpy.train(write_cfg(tmp_path, head), boxes, out=run, max_batches=40)
    losses = [float(row["loss"]) for row in metrics(run)]
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 2


def test_random_changes_the_input_size_while_training(train, monkeypatch):
    sizes, accumulate = set(), Network.accumulate_gradients
    monkeypatch.setattr(
        Network,
        "accumulate_gradients",
        lambda net, x, *others: (sizes.add(x.shape[2:]), accumulate(net, x, *others))[1],
    )
    train(max_batches=40, overrides={"yolo.random": 1, "net.resize_step": 8})
    assert max(sizes) == (56, 56)
    assert len(sizes) > 1


def test_default_folders_are_numbered_and_a_named_one_is_never_overwritten(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [str(train(out=None, max_batches=1).path) for _ in range(2)] == ["weights/tiny", "weights/tiny-2"]
    before = contents(tmp_path / "weights")
    with pytest.raises(DarknetError, match="never overwrites"):
        train(out="weights/tiny")
    assert contents(tmp_path / "weights") == before


def test_an_output_folder_that_cannot_be_made_stops_the_run_before_step_one(train, tmp_path, after_update):
    after_update(1, lambda trainer: pytest.fail("it trained"))
    with pytest.raises(DarknetError, match="cannot create the run folder"):
        train(out=tmp_path / "tiny.cfg" / "run")


def test_undecodable_images_are_left_out_of_both_splits(tmp_path, boxes, run, caplog):
    data = shutil.copytree(boxes, tmp_path / "data")
    for image in ("train/0.png", "valid/30.png"):
        (data / image).write_bytes(b"")
    with caplog.at_level(logging.INFO):
        darknetpy.train(write_cfg(tmp_path), data, out=run)
    assert all(text in caplog.text for text in ("0.png", "30.png", "on 23 images", "validating on 8"))


def test_a_run_with_a_class_tree_carries_the_tree_along(tmp_path, folders, run):
    (tree := tmp_path / "colours.tree").write_text("blue -1\ngreen -1\nred -1\n")
    cfg = write_cfg(tmp_path, "softmax")
    darknetpy.train(cfg, folders, out=run, overrides={"3.filters": 3, "softmax.tree": tree.name})
    tree.unlink()
    assert darknetpy.load(run).model.layers[-1].hierarchy


def test_the_seed_decides_the_weights(train, tmp_path):
    weights = [train(out=tmp_path / str(n), seed=seed).path / "last.weights" for n, seed in enumerate((1, 1, 2))]
    assert weights[0].read_bytes() == weights[1].read_bytes() != weights[2].read_bytes()


def test_fine_tuning_starts_at_step_zero_from_the_given_weights(train, tmp_path):
    first = train().path
    second = train(out=tmp_path / "second", weights=first / "last.weights", overrides={"net.learning_rate": 0}).path
    assert [row["update"] for row in metrics(second)] == list("123456")
    assert (second / "last.weights").read_bytes() == (first / "last.weights").read_bytes()


def test_freezing_random_weights_gets_a_warning(train, caplog):
    train(max_batches=1, overrides={"1.stopbackward": 800})
    assert "give --weights, or --set 1.stopbackward=0" in caplog.text


def test_an_empty_weights_file_is_never_a_fresh_start(train, tmp_path, run):
    (tmp_path / "empty.weights").touch()
    with pytest.raises(DarknetError, match=r"empty\.weights"):
        train(weights=tmp_path / "empty.weights")
    assert not run.exists()


def test_a_rate_far_too_high_stops_the_run_and_leaves_nothing(train, run):
    with pytest.raises(DarknetError, match=r"NaN or infinite at step \d.*--set net.learning_rate=1e\+29"):
        train(overrides={"net.adam": 0, "net.learning_rate": 1e30})
    assert not run.exists()


@pytest.mark.parametrize("step", [3, 4, 6])
def test_weights_that_turn_nan_never_replace_the_last_checkpoint(train, run, after_update, step):
    def spoil(trainer):
        param = trainer.net.model.params[-2][0]
        trainer.net.store.write(param, np.full(param.shape, np.nan, np.float32))

    after_update(step, spoil)
    with pytest.raises(DarknetError, match="NaN or infinite"):
        train(overrides={"net.snapshot": 2})
    assert 4 * ((step - 1) // 2 * 2) <= last_net(run).seen < 4 * step
    assert last_net(run).store.is_finite()
    assert darknetpy.load(run).store.is_finite()


def test_a_timed_run_fills_its_time_and_saves_the_schedule_that_it_ran(tmp_path, boxes, run, slow_updates):
    schedule = "max_batches=1000\nburn_in=100\npolicy=steps\nsteps=500,900\nscales=.1,.1"
    result = darknetpy.train(write_cfg(tmp_path, net=NET.replace("max_batches=6", schedule)), boxes, out=run, minutes=2)
    assert 114 < slow_updates[0] < 120
    options, rows = darknetpy.load(run).model.options, metrics(run)
    assert options.max_batches == result.updates == len(rows)
    assert [n / len(rows) for n in (options.burn_in, *options.steps)] == pytest.approx([0.1, 0.5, 0.9], abs=0.03)
    after_warm_up = rows[options.burn_in - 1 :]
    saved = [learning_rate(options, int(row["update"])) for row in after_warm_up]
    assert [float(row["learning_rate"]) for row in after_warm_up] == pytest.approx(saved)
    assert 3 <= sum(bool(row["map50"]) for row in rows) <= 0.05 * 120 / 0.9


def test_a_resumed_timed_run_uses_the_time_that_is_left(stopped, slow_updates):
    run = stopped(30, minutes=1, overrides={"net.policy": "sgdr"})
    slow_updates[0] += 1000
    Launcher().resume(run)
    assert 1054 < slow_updates[0] < 1060
    assert float(metrics(run)[-1]["learning_rate"]) < 1e-4


def test_a_run_says_early_how_long_it_will_take_and_saves_each_minute(train, run, slow_updates, after_update, caplog):
    seen_early = []
    after_update(5, lambda trainer: seen_early.append(caplog.text))
    after_update(70, lambda trainer: seen_early.append(last_net(run).seen // 4))
    with caplog.at_level(logging.INFO):
        train(max_batches=100)
    stated = float(re.search(r"The 100 steps will take about (\S+) min", seen_early[0])[1])
    assert 50 < seen_early[1] < 70
    assert slow_updates[0] == pytest.approx(60 * stated, rel=0.05)


def test_a_pause_such_as_a_download_is_not_taken_from_the_time_limit(train, tmp_path, slow_updates, after_update):
    def download(trainer):
        with clock.paused():
            slow_updates[0] += 100

    unpaused = train(out=tmp_path / "unpaused", minutes=0.5).updates
    after_update(3, download)
    assert train(minutes=0.5).updates == unpaused > 20


@pytest.mark.parametrize(("least_saving", "uses_all"), [(1.5, False), (3, True)])
def test_a_costly_validation_keeps_to_one_subset(
    least_saving, uses_all, tmp_path, boxes, run, slow_updates, monkeypatch
):
    """Scoring all 72 images would take 3% of the run, which is twice a subset's share."""
    monkeypatch.setattr(validation, "MIN_SUBSET_SAVING", least_saving)
    data = shutil.copytree(boxes, tmp_path / "data")
    for number in range(63):
        pixels = np.random.default_rng(number).integers(90, 130, (32, 40, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(data / "valid" / f"empty{number}.png")
        (data / "valid" / f"empty{number}.txt").touch()
    monkeypatch.setattr(validation, "MIN_IMAGES", 8)
    monkeypatch.setattr(validation, "MAX_BATCH", 4)
    counts = []
    monkeypatch.setattr(
        Validator, "scores", lambda self, real=Validator.scores: counts.append(self.images) or real(self)
    )
    result = darknetpy.train(write_cfg(tmp_path), data, out=run, minutes=4)
    assert sum(bool(row["map50"]) for row in metrics(run)) >= 3 - uses_all
    assert slow_updates[0] < 240 and slow_updates[0] - result.updates < (0.1 if uses_all else 0.065) * 240
    assert len(set(counts)) == 1 and counts[0] > 8 and (counts[0] == 72) == uses_all
    assert f"{result.best_score:.6f}" in [row["map50"] for row in metrics(run)]
