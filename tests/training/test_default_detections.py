"""What `detect` draws with no options: a run's stored threshold, and one box for one object."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import darknetpy
from darknetpy.cli import main
from darknetpy.converters.onnx.metadata import describe
from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.detectors import DetectorTally
from darknetpy.inference.predict import apply_nms
from darknetpy.layers.heads.base import Candidates
from darknetpy.training.launch import Launcher
from darknetpy.training.recipe.agnostic_nms import classes_share_boxes
from darknetpy.training.validation import Validator
from tests.training.tiny import NET, write_cfg

RIDER, BICYCLE = (0.5, 0.45, 0.2, 0.5), (0.5, 0.55, 0.25, 0.4)  # their IoU is 0.54


@pytest.fixture(scope="module")
def trained(tmp_path_factory, boxes):
    """A run that is still unsure of its classes."""
    folder = tmp_path_factory.mktemp("trained")
    cfg = write_cfg(folder, net=NET + "policy=sgdr\n")
    return darknetpy.train(cfg, boxes, out=folder / "run", max_batches=80, overrides={"net.batch": 8}).path


def without_our_keys(run, folder):
    lines = (run / "model.cfg").read_text().splitlines()
    (folder / "other.cfg").write_text("\n".join(x for x in lines if not x.startswith(("thresh", "agnostic_nms"))))
    return folder / "other.cfg"


def f1_of(score):
    matrix = np.array(score.confusion)
    return 2 * np.trace(matrix) / (matrix[:-1].sum() + matrix[:, :-1].sum())


def test_detect_and_test_use_a_threshold_as_good_as_any(trained, boxes):
    net = darknetpy.load(trained)
    score, images = darknetpy.evaluate(net, boxes), sorted((boxes / "valid").glob("*.png"))
    assert score.thresh == net.model.options.thresh != 0.25
    others = [darknetpy.evaluate(net, boxes, thresh=thresh) for thresh in (0.05, 0.1, 0.2, 0.3, 0.4, 0.6)]
    assert f1_of(score) > max(map(f1_of, others)) - 0.03 > 0.3
    assert {other.map50 for other in others} == {score.map50}
    drawn = sum(len(net.detect(image)) for image in images)
    assert drawn == np.array(score.confusion)[:, :-1].sum() <= 1.2 * len(images)
    assert sum(len(net.detect(image, thresh=0.01)) for image in images) > drawn


def test_the_commands_use_it_unless_given_another(trained, boxes):
    def output(*arguments):
        return json.loads(CliRunner().invoke(main, [*map(str, arguments), "--json", "-"]).stdout)

    thresh = darknetpy.load(trained).model.options.thresh
    assert [output("test", trained, boxes, *more)["thresh"] for more in ((), ("--thresh", 0.5))] == [thresh, 0.5]
    default, same, low = (
        output("detect", trained, boxes / "valid", *more) for more in ((), ("--thresh", thresh), ("--thresh", 0.01))
    )
    assert default == same != low


def test_other_models_keep_darknets_behaviour_and_map_ignores_both_keys(trained, boxes, tmp_path):
    ours = darknetpy.load(trained)
    other = darknetpy.load(
        without_our_keys(trained, tmp_path), shutil.copy(trained / "best.weights", tmp_path), names=ours.names
    )
    image = boxes / "valid" / "30.png"
    for net, repeats_boxes in ((ours, False), (other, True)):
        found = [item.box for item in net.detect(image, thresh=0.001)]
        assert (len(set(found)) < len(found)) == repeats_boxes
    scores = [darknetpy.evaluate(net, boxes) for net in (ours, other)]
    assert (scores[1].map50, scores[1].map50_95, scores[1].thresh) == (scores[0].map50, scores[0].map50_95, 0.25)
    assert "agnostic_nms_threshold" not in describe(other)


def test_the_keys_follow_the_weights_to_the_users_cfg_and_to_onnx(trained, tmp_path):
    thresh = darknetpy.load(trained).model.options.thresh
    metadata = describe(darknetpy.load(without_our_keys(trained, tmp_path), trained / "best.weights"))
    assert (float(metadata["score_threshold"]), float(metadata["agnostic_nms_threshold"])) == (thresh, 0.7)


def test_conversion_to_a_fork_drops_the_keys_and_says_so(trained, tmp_path):
    result = CliRunner().invoke(main, ["convert", str(trained), "--to", "alexeyab", "--out", str(tmp_path / "c")])
    assert "give this value with -thresh" in result.output and "agnostic_nms=0.7 removed" in result.output
    options = darknetpy.load(tmp_path / "c").model.options
    assert (options.thresh, options.agnostic_nms) == (0.25, 0)


def test_the_threshold_stays_with_the_best_weights_across_a_resume(stopped, monkeypatch, caplog):
    thresholds, scores = iter([0.11, 0.22, 0.33]), iter([0.5, 0.4, 0.3])
    monkeypatch.setattr(Validator, "measure_cost", lambda self: None)
    monkeypatch.setattr(DetectorTally, "best_threshold", lambda self: next(thresholds))
    monkeypatch.setattr(Validator, "scores", lambda self, real=Validator.scores: [next(scores), real(self)[1]])
    Launcher().resume(run := stopped(8, epochs=3))
    assert darknetpy.load(run).model.options.thresh == 0.11
    assert next(thresholds, None) is None and "has changed" not in caplog.text


def test_a_class_with_an_offset_has_its_own_threshold_unless_one_is_given(train, boxes, monkeypatch):
    monkeypatch.setattr(DetectorTally, "best_threshold", lambda self: 0.9)
    monkeypatch.setattr(DetectorTally, "threshold_offsets", lambda self, shared, noise: [0, -0.89, 0])
    net = darknetpy.load(train(overrides={"net.agnostic_nms": 0}))
    images, score = sorted((boxes / "valid").glob("*.png")), darknetpy.evaluate(net, boxes)
    found = [each for image in images for each in net.detect(image)]
    assert found == [each for image in images for each in net.detect(image, thresh=0.01, classes=1)] != []
    assert [row.tp + row.fp for row in score.classes] == [0, len(found), 0] == np.sum(score.confusion, 0)[:3].tolist()
    assert score.describe_thresholds() == "0.9 (0.01 for green)"
    assert not net.detect(images[0], thresh=0.9) and not darknetpy.evaluate(net, boxes, thresh=0.9).class_thresholds


def test_offsets_give_no_box_its_second_class_and_stay_with_their_threshold(trained, boxes, tmp_path):
    run = Path(shutil.copytree(trained, tmp_path / "run"))
    text = without_our_keys(run, tmp_path).read_text()
    (run / "model.cfg").write_text(text.replace("[net]", "[net]\nthresh=0.9\nthresh_offsets=0,-1\nagnostic_nms=0.7"))
    net, images = darknetpy.load(run), sorted((boxes / "valid").glob("*.png"))
    assert net.model.class_thresholds.tolist() == [0.9, 0.01, 0.9]
    counted = sum(row.tp + row.fp for row in darknetpy.evaluate(net, boxes).classes)
    assert counted == sum(len(net.detect(image)) for image in images) > 0
    for keys, wanted in {"": [0.9, 0.01, 0.9], "thresh=0.3": [0.3] * 3}.items():
        (tmp_path / "own.cfg").write_text(text.replace("[net]", f"[net]\n{keys}"))
        assert darknetpy.load(tmp_path / "own.cfg", run / "best.weights").model.class_thresholds.tolist() == wanted


def test_keys_that_the_user_sets_are_kept(train):
    options = darknetpy.load(train(overrides={"net.thresh": 0.77, "net.agnostic_nms": 0})).model.options
    assert (options.thresh, options.agnostic_nms) == (0.77, 0)


def test_nms_gives_an_object_one_box_and_spares_a_rider_on_a_bicycle(trained):
    model = darknetpy.load(trained).model
    rows = [
        (0, 0.9, RIDER),
        (2, 0.5, RIDER),  # the same box under another class
        (1, 0.8, BICYCLE),
        (2, 0.7, np.add(BICYCLE, 0.005)),  # nearly the same box
        (0, 0.6, (0.5, 0.3, 0.2, 0.5)),  # NMS removes it, and its second class must not take its place
        (2, 0.4, (0.5, 0.3, 0.2, 0.5)),
    ]
    found = Candidates(np.zeros(len(rows), int), *map(np.array, zip(*rows, strict=True)))
    assert apply_nms(model, found, 0.45).score.tolist() == [0.9, 0.8]
    assert len(apply_nms(model, found, 0).score) == len(rows)
    assert len(apply_nms(model, found.take(slice(0)), 0.45).score) == 0


@pytest.mark.parametrize(
    ("second", "images", "expected"), [(RIDER, 50, True), (RIDER, 2, False), (BICYCLE, 100, False)]
)
def test_labels_that_stack_classes_are_told_from_slips_and_from_overlapping_objects(second, images, expected):
    def sample(box):
        return Sample(Path(), np.array([(0, *RIDER), (1, *box)], np.float32))

    samples = [sample(second)] * images + [sample((0.1, 0.1, 0.1, 0.1))] * (100 - images) + [Sample(Path())]
    assert classes_share_boxes(samples, 3) == expected


def test_a_run_on_stacked_labels_keeps_every_class_of_a_box(trained, boxes, tmp_path):
    data = shutil.copytree(boxes, tmp_path / "data")
    for label in data.glob("train/*.txt"):
        label.write_text(f"0{label.read_text()[1:]}1{label.read_text()[1:]}")
    run = darknetpy.train(trained, data, out=tmp_path / "run", max_batches=1)
    assert darknetpy.load(run).model.options.agnostic_nms == 0
