import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from darknetpy import DarknetError
from darknetpy.inference.predict import class_scores
from darknetpy.layers.net import ResizeMode
from tests.layers.heads.bare import model_of, write_tree
from tests.layers.heads.fixed import colour_classifier, constant_detector

PICTURE = np.full((100, 200, 3), (255, 51, 0), np.uint8)
BOX = (0.4, 0.6, 0.5, 0.25)
# The IoU is 0.5, and the distance term is 0.0319 ** beta_nms.
NEIGHBOURS = [(0.4, 0.5, 0.3, 0.3, 1, 0.9, 0), (0.5, 0.5, 0.3, 0.3, 1, 0.8, 0)]


def test_a_box_in_two_classes(tmp_path, device):
    net = constant_detector(tmp_path, [(*BOX, 0.8, 0.5, 1)], names=["cat", "dog"], device=device)
    box = pytest.approx([30, 47.5, 100, 25])
    assert json.loads(json.dumps([found.as_json() for found in net.detect(PICTURE)])) == [
        {"class_id": 1, "name": "dog", "score": pytest.approx(0.8), "box": box},
        {"class_id": 0, "name": "cat", "score": pytest.approx(0.4), "box": box},
    ]
    assert [len(net.detect(PICTURE, thresh)) for thresh in (0.5, 0.9)] == [1, 0]


def test_every_kind_of_source_gives_the_same(tmp_path):
    net = colour_classifier(tmp_path)
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    for source in (Image.fromarray(PICTURE), tmp_path / "a.png", str(tmp_path / "a.png")):
        assert net.classify(source) == net.classify(PICTURE)


def test_a_letterbox_is_undone(tmp_path):
    (found,) = constant_detector(tmp_path, [(*BOX, 1, 1, 0)], net={"letter_box": 1}).detect(PICTURE)
    assert found.name == "0"
    assert_allclose(found.box, [30, 45, 100, 50], rtol=1e-6)


@pytest.mark.parametrize(
    ("head", "nms", "left"),
    [
        ({}, 0.45, 1),
        ({}, 0.55, 2),
        ({}, 0, 2),
        ({"nms_kind": "cornersnms"}, 0.45, 1),
        ({"nms_kind": "greedynms", "beta_nms": 1}, 0.45, 2),
        ({"nms_kind": "diounms"}, 0.45, 2),
        ({"nms_kind": "diounms", "beta_nms": 1}, 0.45, 1),
    ],
)
def test_each_kind_of_suppression(tmp_path, head, nms, left):
    assert len(constant_detector(tmp_path, NEIGHBOURS, head).detect(PICTURE, nms=nms)) == left


def test_a_box_that_overflows_is_left_out(tmp_path):
    net = constant_detector(tmp_path, [(0.5, 0.5, 1e50, 1, 1, 1, 0), (*BOX, 1, 0, 1)])
    assert [found.class_id for found in net.detect(PICTURE)] == [1]


def test_classify(tmp_path, device):
    found = colour_classifier(tmp_path, names=["red", "green", "blue"], device=device).classify(PICTURE, top=2)
    assert [(guess.class_id, guess.name) for guess in found] == [(0, "red"), (1, "green")]
    assert_allclose([guess.score for guess in found], np.exp([5, 1]) / np.exp([5, 1, 0]).sum(), rtol=1e-4)


def test_a_class_in_a_tree_scores_the_product_along_its_path(tmp_path):
    net = colour_classifier(tmp_path, np.zeros((9, 3)), {"tree": write_tree(tmp_path)})
    scores = {guess.class_id: guess.score for guess in net.classify(PICTURE, top=20)}
    assert_allclose([1 / scores[node] for node in range(9)], [2, 2, 6, 6, 6, 4, 4, 12, 12], rtol=1e-5)
    ((leaves,),) = class_scores(net, [PICTURE], leaves_only=True)
    assert (leaves[:3].sum(), leaves.sum()) == (0, pytest.approx(1))


@pytest.mark.parametrize(
    ("name", "keys", "alexeyab", "pjreddie"),
    [
        ("yolo", {"classes": 1}, ResizeMode.STRETCH, ResizeMode.LETTERBOX),
        ("detection", {"side": 1, "coords": 4}, ResizeMode.STRETCH, ResizeMode.STRETCH),
        ("softmax", {}, ResizeMode.CROP, ResizeMode.LETTERBOX),
    ],
)
def test_each_fork_fits_pictures_its_own_way(name, keys, alexeyab, pjreddie):
    assert [model_of(name, keys, (6, 1, 1), fork).resize_mode for fork in ("alexeyab", "pjreddie")] == [
        alexeyab,
        pjreddie,
    ]


def test_misuse(tmp_path):
    detector, classifier = constant_detector(tmp_path, NEIGHBOURS), colour_classifier(tmp_path)
    broken = colour_classifier(tmp_path, np.full((3, 3), 3e38))
    for call, message in [
        (lambda: detector.detect(PICTURE, thresh=25), "thresh must be a number from 0 to 1, not 25"),
        (lambda: detector.detect(PICTURE, nms=np.nan), "nms must be"),
        (lambda: detector.classify(PICTURE), "use detect"),
        (lambda: classifier.detect(PICTURE), "use classify"),
        (lambda: classifier.classify(PICTURE, top=0), "top must be"),
        (lambda: broken.classify(PICTURE), "not finite"),
    ]:
        with pytest.raises(DarknetError, match=message):
            call()
