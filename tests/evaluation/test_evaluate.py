import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknetpy import DarknetError, evaluate, load
from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation.classifiers import ClassifierTally
from tests.layers.heads.fixed import colour_classifier, constant_detector

SLOTS = [(0.4, 0.6, 0.5, 0.25, 1, 0.9, 0), (0.7, 0.2, 0.2, 0.2, 1, 0, 0.1)]
BOTH = "0 0.4 0.6 0.5 0.25\n1 0.7 0.2 0.2 0.125\n"  # the second has an IoU of 0.625 with its guess


def picture(path, colour="grey"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (60, 40), colour).save(path)


def boxes(tmp_path, names="cat\ndog\n", **splits):
    root = tmp_path / "set"
    for split, labels in ({"train": [BOTH], "valid": [BOTH] * 3} | splits).items():
        for index, text in enumerate(labels):
            picture(root / split / f"{index}.png")
            (root / split / f"{index}.txt").write_text(text)
    (root / "classes.names").write_text(names)
    return root


def test_a_detector(tmp_path, monkeypatch):
    monkeypatch.setattr("darknetpy.inference.predict.MAX_BATCH", 2)
    score = evaluate(constant_detector(tmp_path, SLOTS), boxes(tmp_path))
    assert (score.map50, score.map50_95, score.images) == (1, pytest.approx(0.65), 3)
    dog = {"class_id": 1, "name": "dog", "boxes": 3, "ap50": 1, "ap50_95": 0.3, "precision": None, "recall": 0}
    row = json.loads(json.dumps(score.as_json()))["classes"][1]
    assert row.pop("best") == pytest.approx({"thresh": 0.0505, "precision": 1, "recall": 1, "f1": 1})
    assert row == pytest.approx(dog | {"tp": 0, "fp": 0, "fn": 3})


def test_detections_on_a_background_image_are_false(tmp_path):
    assert evaluate(constant_detector(tmp_path, SLOTS), boxes(tmp_path, test=["", BOTH]), "test").map50 == 0.5


def test_a_split_without_boxes_is_no_silent_zero(tmp_path, caplog):
    assert evaluate(constant_detector(tmp_path, SLOTS), boxes(tmp_path, valid=[""])).map50 == 0
    assert "have no boxes, so mAP is 0" in caplog.text


def test_an_unreadable_picture_is_an_error(tmp_path):
    root = boxes(tmp_path)
    (root / "valid" / "1.png").write_bytes(b"")
    with pytest.raises(DarknetError, match=r"1\.png"):
        evaluate(constant_detector(tmp_path, SLOTS), root)


def test_data_that_does_not_suit_the_net(tmp_path):
    root = boxes(tmp_path, "cat\ndog\nbird\n")
    with pytest.raises(DarknetError, match=r"has 3 classes, but .*net.cfg has 2"):
        evaluate(constant_detector(tmp_path, SLOTS), root)


def voc_with_one_dog(root):
    picture(root / "1.png")
    box = "<bndbox><xmin>9</xmin><ymin>19</ymin><xmax>39</xmax><ymax>29</ymax></bndbox>"
    small = "<bndbox><xmin>36</xmin><ymin>4</ymin><xmax>48</xmax><ymax>12</ymax></bndbox>"
    objects = f"<object><name>dog</name>{box}</object><object><name>cat</name>{small}</object>"
    (root / "1.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


def test_a_class_order_that_is_only_a_guess_is_an_error(tmp_path):
    with pytest.raises(DarknetError, match=r"name their classes but do not number them.*--names"):
        evaluate(constant_detector(tmp_path, SLOTS), voc_with_one_dog(tmp_path / "set"))


@pytest.mark.parametrize("file", ["obj.names", "Classes.txt", "m.labels"])
def test_the_names_beside_the_weights_give_the_order(tmp_path, file):
    constant_detector(tmp_path, SLOTS).save(tmp_path / "m.weights")
    (tmp_path / file).write_text("dog\ncat\n")
    (tmp_path / "other.names").write_text("a\nb\nc\n")
    net = load(tmp_path / "net.cfg", tmp_path / "m.weights")
    assert net.detect(np.zeros((40, 60, 3), np.uint8))[0].name == "dog"
    assert evaluate(net, voc_with_one_dog(tmp_path / "set")).map50 == 1


def test_a_classifier(tmp_path, monkeypatch):
    monkeypatch.setattr("darknetpy.inference.predict.MAX_BATCH", 3)
    for index, (label, colour) in enumerate([("red", "red"), ("red", "blue"), ("red", "red"), ("blue", "blue")]):
        picture(tmp_path / "set" / label / f"{index}.png", colour)
    score = evaluate(colour_classifier(tmp_path, names=["red", "green", "blue"]), tmp_path / "set", "all")
    assert (score.top1, score.top5, score.confusion) == (0.75, 1, [[2, 0, 1], [0, 0, 0], [0, 0, 1]])
    assert [row["top1"] for row in json.loads(json.dumps(score.as_json()))["classes"]] == [2 / 3, None, 1]


@pytest.mark.parametrize("scores", [-np.arange(2000), np.ones(2000), np.full(2000, np.nan)])
def test_ties_earn_nothing_and_many_classes_get_no_matrix(scores):
    tally = ClassifierTally([str(class_id) for class_id in range(2000)])
    tally.add(np.tile(scores, (4, 1)), [Sample(Path(), label=label) for label in (0, 4, 5, 1999)])
    score = tally.score()
    assert (score.top1, score.top5, score.confusion) == (0.25, 0.5, None)
