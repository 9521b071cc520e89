import json

import numpy as np
import pytest
from PIL import Image

from darknetpy.cli.detect_outputs import Outputs, predict_and_report
from darknetpy.inference.predict import as_detections, find_objects, pixel_boxes
from darknetpy.inference.predictor import Predictor
from darknetpy.inference.tiling import find_in_tiles
from tests.layers.heads.fixed import constant_detector

IMAGE = np.zeros((100, 200, 3), np.uint8)


def test_users_and_scores_get_the_same_clipped_box(tmp_path):
    net = constant_detector(tmp_path, [(0.1, 0.9, 0.4, 0.4, 1, 1, 0)])
    ((scored, _),) = find_objects(net, [IMAGE], 0.25, 0.45)
    assert net.detect(IMAGE)[0].box == pytest.approx((0, 70, 60, 30))
    assert scored.box[0] == pytest.approx((0.15, 0.85, 0.3, 0.3))


def test_json_and_saved_labels_are_clipped(tmp_path):
    net, image = constant_detector(tmp_path, [(0.1, 0.9, 0.4, 0.4, 1, 1, 0)]), tmp_path / "a.png"
    Image.fromarray(IMAGE).save(image)
    predict_and_report(
        Predictor(net), [image], Outputs(tmp_path / "out", json=str(tmp_path / "found.json"), labels=True)
    )
    (result,) = json.loads((tmp_path / "found.json").read_text())
    assert result["detections"][0]["box"] == pytest.approx((0, 70, 60, 30))
    assert np.loadtxt(tmp_path / "out/labels/a.txt") == pytest.approx((0, 0.15, 0.85, 0.3, 0.3))


def test_a_box_on_the_letterbox_alone_is_dropped(tmp_path):
    slots = [(0.5, 0.1, 0.2, 0.2, 1, 1, 0), (0.5, 0.25, 0.2, 0.2, 1, 0, 1)]
    (found,) = constant_detector(tmp_path, slots, net={"letter_box": 1}).detect(IMAGE)
    assert (found.class_id, found.box) == (1, pytest.approx((80, 0, 40, 20), abs=1e-4))


def test_tiles_stay_inside_the_image(tmp_path):
    net = constant_detector(tmp_path, [(0.1, 0.1, 0.4, 0.4, 1, 1, 0)])
    boxes = [found.box for found in as_detections(net, find_in_tiles(net, IMAGE, 0.25, 0.45, (50, 50)), (200, 100))]
    assert min(boxes) == pytest.approx((0, 0, 15, 15), abs=1e-4)


def test_every_box_gives_a_crop():
    rng = np.random.default_rng(0)
    boxes = pixel_boxes(np.hstack([rng.uniform(0, 1, (2000, 2)), rng.uniform(0, 1, (2000, 2)) ** 6]), (200, 100))
    assert boxes.min() >= 0 and (boxes[:, :2] + boxes[:, 2:] <= (200, 100)).all()
    assert all(IMAGE[top : top + height, left : left + width].size for left, top, width, height in boxes.astype(int))
