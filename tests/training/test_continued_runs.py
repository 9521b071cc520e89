"""A run that starts from a whole net's weights: its classes, its best weights and its record."""

import json
import logging
import shutil

import numpy as np
import pytest

import darknetpy
from darknetpy.training.validation import Validator
from tests.training.tiny import BACKBONE, COLOURS, HEADS, NET, PREDICT, last_net

ENDINGS = HEADS | {
    "anchor_free": f"{PREDICT}7\n[anchor_free]\nclasses=3\n",
    "after dropout": HEADS["yolo"].replace("[yolo]", "[dropout]\nprobability=0\n[yolo]"),
    "after batch norm": f"{PREDICT}10\n[batchnorm]\n[avgpool]\n[softmax]\n",
}


def renumbered(data, target, names):
    """Copy the dataset, with its classes numbered as in `names`."""
    shutil.copytree(data, target)
    for file in target.rglob("*.txt"):
        number, rest = file.read_text().split(" ", 1)
        file.write_text(f"{names.index(list(COLOURS)[int(number)])} {rest}")
    (target / "colours.names").write_text("\n".join(names))
    return target


def scores_by_name(net, image):
    found = net.detect(image, thresh=0, nms=0) if net.model.is_detector else net.classify(image)
    return {name: sorted(each.score for each in found if each.name == name) for name in COLOURS}


@pytest.mark.parametrize(
    ("head", "names"),
    [(head, ["blue", "red", "green"]) for head in ENDINGS]
    + [(head, ["pink", "blue", "green", "red"]) for head in ("yolo", "detection", "anchor_free")],
)
def test_every_head_keeps_its_classes_by_name(head, names, tmp_path, boxes, folders, caplog):
    (cfg := tmp_path / "net.cfg").write_text(NET + BACKBONE + ENDINGS[head])
    is_classifier = "[softmax]" in ENDINGS[head]
    first = darknetpy.train(cfg, folders if is_classifier else boxes, out=tmp_path / "first").path
    if is_classifier:  # Class folders are sorted, so the earlier run is the one that is renumbered.
        (first / "model.names").write_text("\n".join(names))
    (first / "other.names").write_text("a\nb\nc\n")
    data = folders if is_classifier else renumbered(boxes, tmp_path / "data", names)
    with caplog.at_level(logging.INFO, "darknetpy"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Validator, "scores", lambda validator: [1 - validator.net.seen, 0])  # The start stays best.
        second = darknetpy.train(first, data, out=tmp_path / "second", max_batches=1)
    before, after = (scores_by_name(darknetpy.load(run), boxes / "valid/24.png") for run in (first, second))
    for name in COLOURS:
        assert before[name] and after[name] == pytest.approx(before[name], abs=1e-5)
    assert f"3 of {len(names)} classes are in 'model.names' and start from their weights" in caplog.text
    assert ("start anew: 'pink'" in caplog.text) == ("anew" in caplog.text) == ("pink" in names)


def test_the_counts_of_classes_follow_their_new_order(train, tmp_path, boxes):
    first = train(overrides={"yolo.counters_per_class": "1,2,3"})
    data = renumbered(boxes, tmp_path / "data", ["blue", "green", "red"])
    (data / "train/0.txt").write_text("")  # a red one
    second = darknetpy.train(first, data, out=tmp_path / "second", max_batches=1)
    assert "counters_per_class=8,8,7" in (second.path / "model.cfg").read_text()


def test_a_run_that_only_gets_worse_keeps_the_weights_that_it_began_with(train, tmp_path, boxes, caplog):
    first = train(max_batches=150)
    with caplog.at_level(logging.INFO, "darknetpy"):
        ruinous = {"net.learning_rate": 1}
        second = darknetpy.train(first, boxes, out=tmp_path / "second", max_batches=3, overrides=ruinous)
    assert darknetpy.evaluate(last_net(second.path), boxes).map50 < first.best_score
    assert darknetpy.evaluate(darknetpy.load(second), boxes).map50 == second.best_score == first.best_score > 0.2
    old, new = (np.fromfile(run.path / "best.weights", "<f4", offset=20) for run in (first, second))
    assert np.array_equal(old, new) and "the best so far" not in caplog.text
    record = json.loads((second.path / "run.json").read_text())
    assert (record["parent"], record["start_scores"][0]) == (str(first.path), first.best_score)
    assert json.loads((first.path / "run.json").read_text())["parent"] == ""


def test_no_margin_lets_final_weights_win_that_are_worse_than_the_start(train, tmp_path, boxes, monkeypatch):
    first = train(overrides={"net.batch": 8})
    monkeypatch.setattr(Validator, "sampling_noise", 0.1)
    monkeypatch.setattr(Validator, "scores", lambda validator: [{0: 0.68, 24: 0.7, 48: 0.65}[validator.net.seen], 0])
    assert darknetpy.train(first, boxes, out=tmp_path / "second", epochs=2).best_score == 0.7


@pytest.mark.draws_charts
def test_the_chart_names_the_scores_that_the_run_reports(train, monkeypatch):
    legends = []
    monkeypatch.setattr(Validator, "scores", lambda validator: {24: [0.7, 0.2], 48: [0.6, 0.5]}[validator.net.seen])
    monkeypatch.setattr(
        "darknetpy.training.run.charts.save_chart",
        lambda figure, path: legends.append(figure.axes[1].get_legend_handles_labels()[1]),
    )
    assert train(epochs=2).best_score == 0.7
    assert legends[-1] == ["mAP@0.5 (best weights: 0.700)", "mAP@0.5:0.95 (best weights: 0.200)"]
