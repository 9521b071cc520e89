"""What a run says at its end."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from darknetpy.cli import main
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.probe import Facts
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.run_record import RunRecord
from darknetpy.network.model import build_model
from darknetpy.training.advice import FinishedRun, advice
from darknetpy.training.launch import Launcher
from tests.training.tiny import write_cfg


@pytest.fixture
def causes(tmp_path):
    """Return the advice on a poor run with no visible cause, after the given changes to it."""
    model = build_model(read_cfg(write_cfg(tmp_path)), quiet=True)

    def advise(side=0.8, pixels=100, rare=60, class_scores=(0.4, 0.4), scores=(0.39, 0.4), name="fish", **changes):
        image, facts = tmp_path / "a.png", Facts(width=pixels, height=pixels)
        samples = [Sample(image, np.array([(i, 0.5, 0.5, side, side)]), facts=facts) for i in [0] * 60 + [1] * rare]
        dataset = Dataset(Path("data"), (name, "ray\n"), False, {"train": samples, "valid": samples})
        record = RunRecord("/my data", 0, minutes=3, update=1000, best_update=1000, best_scores=[scores[-1]])
        record = replace(record, **changes)
        by_step = {record.update // 2: scores[:1], record.update: scores[1:]}
        *found, last = advice(FinishedRun(Path("-r"), model, dataset, record, by_step, dict(enumerate(class_scores))))
        assert last.endswith(f"darknetpy detect ./-r {image}")
        return found

    return advise


@pytest.mark.parametrize(
    ("changes", "words", "command"),
    [
        ({"from_random": True}, "random weights, which take long", "'/my data' --minutes 3"),
        ({"name": "Car"}, "know 1 of these 2 classes", "yolox_tiny '/my data' --minutes 3"),
        ({"scores": (0.2, 0.4)}, "from 0.200 at step 500 to 0.400", "./-r '/my data' --minutes 9"),
        ({"update": 15, "best_update": 15, "minutes": 0}, "only 0.5 times", "./-r '/my data' --max-batches 45"),
        ({"side": 0.2}, "100% of the objects", "./-r '/my data' --minutes 9 --set net.width=64 --set net.height=64"),
        ({"rare": 5, "class_scores": (0.7, 0.1)}, "examples: 'ray\\n' has 5.", "./-r '/my data' --minutes 3"),
    ],
)
def test_each_cause_is_named_alone_with_its_command(causes, changes, words, command):
    (paragraph,) = causes(**changes)
    assert words in paragraph
    assert paragraph.endswith(f":\n  darknetpy train {command}")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"from_random": True, "scores": (0.2, 0.9), "side": 0.2, "rare": 5, "class_scores": (1, 0.7)},  # a good run
        {"scores": (0.2, 0.4), "best_update": 900},  # the score has peaked
        {"side": 0.2, "pixels": 32},  # a larger input would show no more
        {"name": "Car", "parent": "yolo11n.onnx"},
        {"rare": 5},  # the rare class does as well as the other
        {"from_random": True, "rare": 5000, "update": 10_000},
    ],
)
def test_no_advice_is_given_that_the_numbers_do_not_support(causes, changes):
    assert causes(**changes) == []


def test_a_resumed_run_knows_how_it_started_and_its_commands_work(stopped, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = stopped(3)
    with caplog.at_level(logging.INFO):
        Launcher().resume(run)
    assert "started from random weights, which take long" in caplog.text
    commands = [shlex.split(line)[1:] for line in caplog.text.splitlines() if line.startswith("  darknetpy")]
    assert commands[-1][:2] == ["detect", str(run)]
    results = [CliRunner().invoke(main, command) for command in commands[-2:]]
    assert [result.exit_code for result in results] == [0, 0]
    assert "Finished" in results[0].output and "random weights" not in results[0].output
