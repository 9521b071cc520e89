"""`darknetpy compare`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.evaluation.resampling import DetectorResults
from darknetpy.evaluation.scoring import open_for_scoring
from darknetpy.evaluation.tally import tally_samples


def compared(cli, *arguments):
    result = cli("compare", *arguments, "--json", "-")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_scores_are_those_of_test_and_an_export_is_no_different(cli, detector):
    cli("convert", detector / "run", "--to", "onnx", "--nms", "--out", "exported")
    found, score = (
        compared(cli, detector / "run", "exported/model.onnx", detector / "data"),
        darknetpy.evaluate(darknetpy.load(detector / "run"), detector / "data"),
    )
    for row in found["models"]:
        assert list(row["scores"].values()) == pytest.approx([score.map50, score.map50_95], abs=1e-3)
        assert row["milliseconds"] > 0 and row["megabytes"] > 0
    assert [row["scores"][0]["mAP@0.5"] for row in found["classes"]] == [row.ap50 for row in score.classes]
    assert found["images"] == 9 and not any(each["is_clear"] for each in found["differences"])


def test_a_trained_model_clearly_beats_an_untrained_one(cli, detector):
    darknetpy.load(detector / "run/model.cfg", "none").save("random.weights")
    for kept in ("train", "valid"):
        shutil.copytree(detector / "data" / kept, "data", dirs_exist_ok=True)
    shutil.copy(detector / "data/colours.names", "data")
    shutil.copy(detector / "run/best.weights", "good.weights")
    cfg = shutil.copy(detector / "run/model.cfg", ".")
    result = cli("compare", cfg, "random.weights", cfg, "good.weights", "data", "--json", "c.json")
    assert "good.weights leads random.weights by" in result.stdout and "more than the noise" in result.stdout
    assert all(row["is_clear"] for row in json.loads(Path("c.json").read_text())["classes"])
    assert cli("compare", cfg, "good.weights", cfg, "good.weights", "data", "--json", "c.json").exit_code == 0


def test_an_old_run_is_compared_on_its_classes_and_on_images_that_neither_trained_on(cli, detector):
    data = Path(shutil.copytree(detector / "data", "data"))
    (data / "colours.names").write_text("new\nRed\ngreen\nblue\n")
    for label in data.glob("*/*.txt"):
        label.write_text(f"{int(label.read_text()[0]) + 1}{label.read_text()[1:]}0 0.1 0.1 0.1 0.1\n")
    for number in (24, 25):  # The new run trains on two images that the old one was validated on.
        for file in list(data.glob(f"valid/{number}.*")):
            file.rename(data / "train" / file.name)
    darknetpy.train(detector / "tiny.cfg", data, out="new", max_batches=2)
    found = compared(cli, detector / "run", "new", data, "--split", "all")
    assert found["images"] == 7 and [row["name"] for row in found["classes"]] == ["Red", "green", "blue"]
    assert found["models"][0]["scores"]["mAP@0.5"] > 0.9
    result = cli("compare", detector / "run", "new", data, "--split", "train")
    assert result.exit_code == 1 and "no image that none of the models trained on" in result.stderr


def test_a_resample_scores_as_its_images_would(detector):
    net = darknetpy.load(detector / "run")
    samples = open_for_scoring(net, detector / "data", "all")[2]
    repeats = np.random.default_rng(0).integers(0, 3, len(samples))
    expected = tally_samples(
        net, [each for each, count in zip(samples, repeats, strict=True) for _ in range(count)]
    ).score()
    found = DetectorResults(net, samples, {0: 0, 1: 1, 2: 2}, bool).scores(repeats)
    assert found[:, 0] == pytest.approx([expected.map50, expected.map50_95]) and expected.map50_95 < 1


def test_classifiers_from_python(classifier):
    run, data = classifier / "run", classifier / "data"
    found = darknetpy.compare([darknetpy.load(run), (run, run / "last.weights")], data)
    assert found.models[0].scores == {"top-1": darknetpy.evaluate(darknetpy.load(run), data).top1}
    assert [row.examples for row in found.classes] == [3, 3, 3]


def test_bad_input(cli, detector, classifier):
    data, run = Path(shutil.copytree(detector / "data", "data")), detector / "run"
    (data / "colours.names").write_text("cat\ndog\nbird\n")
    for arguments, status, message in (
        ((run, run, data), 1, "no class in common: the dataset has 'cat', 'dog', 'bird'"),
        ((run, classifier / "run", data), 1, "compare models of one kind"),
        ((run, data), 2, "two or more models"),
        ((run, "absent", data), 1, "absent"),
    ):
        result = cli("compare", *arguments)
        assert result.exit_code == status and message in result.stderr
