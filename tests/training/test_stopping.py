"""Whatever stops a run, the steps that it trained are saved."""

import os
import shutil
import signal

import pytest
from click.testing import CliRunner

import darknetpy
from darknetpy import DarknetError
from darknetpy.cli import main
from darknetpy.training.launch import Launcher
from tests.training.tiny import last_net, metrics, write_cfg


@pytest.fixture
def handle():
    """Sets a signal's handler for the length of the test."""
    previous = {}
    yield lambda number, handler: previous.setdefault(number, signal.signal(number, handler))
    for number, handler in previous.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_run_and_sets_the_exit_status(tmp_path, boxes, run, after_update, handle, number):
    handle(number, lambda *_: pytest.fail("training did not take the signal"))
    after_update(3, lambda trainer: signal.raise_signal(number))
    result = CliRunner().invoke(main, ["train", str(write_cfg(tmp_path)), str(boxes), "--out", str(run)])
    assert (result.exit_code, last_net(run).seen) == (128 + number, 12)
    assert "--resume" in result.stderr


@pytest.mark.parametrize("step", [3, 6])
def test_in_python_the_programs_own_handler_gets_sigterm_after_the_save(train, run, after_update, handle, step):
    saved = []
    handle(signal.SIGTERM, lambda *_: saved.append(last_net(run).seen))
    after_update(step, lambda trainer: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        train()
    assert saved == [4 * step]


def test_under_nohup_sighup_does_not_stop_the_run(train, after_update, handle):
    handle(signal.SIGHUP, signal.SIG_IGN)
    after_update(3, lambda trainer: signal.raise_signal(signal.SIGHUP))
    assert train().updates == 6


@pytest.mark.parametrize("lost", ["valid", "."])
def test_images_that_vanish_cost_no_step_and_the_run_resumes_to_the_same_end(tmp_path, boxes, run, after_update, lost):
    data, cfg = shutil.copytree(boxes, tmp_path / "data"), write_cfg(tmp_path)
    unbroken = darknetpy.train(cfg, data, out=tmp_path / "unbroken", epochs=2).path
    after_update(4, lambda trainer: shutil.rmtree(data / lost))
    # The loader may still be reading the fifth step's images.
    with pytest.raises(DarknetError, match=r"(?s)\.png: .*Step [456] is saved.*Put the file back.*then resume"):
        darknetpy.train(cfg, data, out=run, epochs=2)
    net = last_net(run)
    variances = [param for param in net.model.graph.params() if not param.trainable][1]
    assert net.seen in (16, 20, 24) and net.store.read(variances).min() > 0
    shutil.copytree(boxes, data, dirs_exist_ok=True)
    Launcher().resume(run)
    assert (run / "last.weights").read_bytes() == (unbroken / "last.weights").read_bytes()


def test_the_message_for_a_vanished_image_says_how_to_go_on_without_it(tmp_path, boxes, run, after_update):
    data = shutil.copytree(boxes, tmp_path / "data")
    after_update(4, lambda trainer: (data / "valid/30.png").unlink())
    with pytest.raises(DarknetError, match=r"delete the data_checksum line of .*run\.json to go on without it"):
        darknetpy.train(write_cfg(tmp_path), data, out=run, epochs=2)
    lines = (run / "run.json").read_text().splitlines()
    (run / "run.json").write_text("\n".join(line for line in lines if "data_checksum" not in line))
    Launcher().resume(run)
    assert len(metrics(run)) == 12


@pytest.mark.parametrize("error", [BrokenPipeError, MemoryError, RuntimeError])
def test_any_other_failure_saves_the_run_too(tmp_path, boxes, run, monkeypatch, error):
    def report(progress):
        if progress.update == 3:
            raise error

    monkeypatch.setattr("darknetpy.training.loop.SECONDS_BETWEEN_TICKS", 0)
    with pytest.raises(error):
        darknetpy.train(write_cfg(tmp_path), boxes, out=run, progress=report)
    assert (last_net(run).seen, len(metrics(run))) == (12, 3)


def test_a_run_folder_that_is_deleted_during_the_run_is_written_again(train, run, after_update):
    after_update(8, lambda trainer: shutil.rmtree(run))
    train(epochs=2)
    assert darknetpy.load(run).names == ("red", "green", "blue")
    assert (darknetpy.load(run).seen, len(metrics(run)), (run / "splits.npz").exists()) == (48, 12, True)


@pytest.mark.draws_charts
def test_a_chart_that_cannot_be_drawn_does_not_end_the_run(train, monkeypatch, caplog):
    monkeypatch.setattr("darknetpy.training.run.charts.draw_chart", lambda *_: os.stat("no such font"))  # noqa: PTH116
    assert train().updates == 6
    assert "cannot draw chart.png" in caplog.text


def test_a_run_that_has_not_trained_is_not_taken_for_a_model(train, run, tmp_path, after_update):
    after_update(1, lambda trainer: shutil.copytree(run, tmp_path / "killed"))
    train()
    with pytest.raises(DarknetError, match=r"has not trained yet.*--resume"):
        darknetpy.load(tmp_path / "killed")


@pytest.mark.parametrize("as_cfg", [True, False])
def test_a_run_folder_is_trained_further_from_its_best_weights(train, tmp_path, boxes, run, as_cfg):
    train()
    (run / "last.weights").unlink()
    cfg, weights = (run, None) if as_cfg else (run / "model.cfg", run)
    second = darknetpy.train(cfg, boxes, weights=weights, out=tmp_path / "second", overrides={"net.learning_rate": 0})
    assert (second.path / "last.weights").read_bytes() == (run / "best.weights").read_bytes()
