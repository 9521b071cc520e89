from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.converters.conversion import Request, plan
from tests.converters.darknet.converting import (
    CONV,
    DETECTORS,
    DOWN,
    NET,
    YOLO,
    converted,
    picture,
    refusal,
    write_model,
)
from tests.nets import values_of

HEADS = {"yolov1": "detection", "yolov2": "region", "yolov3": "yolo", "yolov4": "yolo"}
PAIRS = list(permutations(HEADS, 2))


def boxes(net, head=0):
    """By image, row, column, anchor and class."""
    layer, output = list(net.model.detector_heads.values())[head], net.run_heads(picture(net.model))[head]
    return layer.decode(output, net.model.input_shape[1:], -1).box.reshape(-1, len(layer.own_anchors), 2, 4)


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_every_pair_keeps_the_backbone_and_trains(old, new):
    source = write_model(*DETECTORS[old], net=f"{NET} batch=2 adam=1 learning_rate=0.003")
    result = converted("--to", new)
    assert {head.kind for head in result.net.model.detector_heads.values()} == {HEADS[new]}
    for layer in (0, 1):
        np.testing.assert_equal(values_of(result.net, layer), values_of(source, layer))
    assert ("Must be retrained" in result.printed) == ((old, new) != ("yolov3", "yolov4"))
    trainer, x = darknetpy.Trainer(result.net), picture(source.model)
    losses = [trainer.step(x, [[(0, 0.4, 0.6, 0.3, 0.2)], [(1, 0.5, 0.3, 0.6, 0.5)]]) for _ in range(12)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_the_bundled_nets_convert_to_nets_of_a_usable_size(old, new):
    model = plan(Request(f"{old}-tiny", Path("none"), target=new)).draft.model
    model.check_trainable()
    assert model.layers[-1].kind == HEADS[new]
    assert sum(param.size for param in model.graph.params()) < 70e6


def test_v3_to_v4_keeps_the_detections(real):
    folder = real / "darknet-models" / "yoloface-50k"
    files, scream = (folder / "yoloface-50k.cfg", folder / "yoloface-50k.weights"), folder.parent / "images/scream.jpg"
    converted("--to", "yolov3", model=files, out="v3")
    result = converted("--to", "yolov4", model=["v3"])
    assert result.sections[-1].get("iou_loss") == "ciou"
    expected = darknetpy.load("v3/model.cfg", "v3/model.weights", device="reference").detect(scream)
    assert expected
    assert result.net.detect(scream) == expected


def test_anchors_change_units_on_each_axis():
    source = write_model(*DETECTORS["yolov2"][:2], f"{CONV} stride_x=2", *DETECTORS["yolov2"][2:])
    result = converted("--to", "yolov3")
    assert result.net.model.layers[-1].anchors == (8, 6, 24, 8)
    np.testing.assert_allclose(boxes(result.net), boxes(source), rtol=1e-5)


def test_the_one_head_of_v2_takes_every_anchor_and_keeps_its_own_boxes():
    source = write_model(*DETECTORS["yolov3"])
    result = converted("--to", "yolov2")
    assert result.kinds == ["convolutional"] * 3 + ["region"]
    assert result.net.model.layers[-1].anchors == (1, 1.25, 2, 1.5, 3, 4, 6, 5)
    np.testing.assert_allclose(boxes(result.net)[:, 2:], boxes(source), rtol=1e-5)
    assert result.net.seen == 0


def test_the_coarse_head_may_come_last():
    fine, coarse = (("conv filters=14 activation=linear", f"{YOLO} mask={mask}") for mask in ("0,1", "2,3"))
    source = write_model(DOWN, *fine, "route layers=0", DOWN, *coarse)
    np.testing.assert_allclose(boxes(converted("--to", "yolov2").net)[:, 2:], boxes(source, 1), rtol=1e-5)


def test_new_coords_keeps_its_scores_in_v3():
    source = write_model(DOWN, "conv filters=14 activation=logistic", f"{YOLO} mask=0,1 new_coords=1 scale_x_y=2")
    result, x = converted("--to", "yolov3"), picture(source.model)
    assert {line.key for line in result.sections[-1].entries()} == {"classes", "num", "anchors", "mask"}
    np.testing.assert_allclose(result.net.forward(x)[:, 4:7], source.forward(x)[:, 4:7], atol=1e-6)


def test_a_gaussian_head_keeps_its_boxes():
    source = write_model(DOWN, "conv filters=22 activation=linear", f"Gaussian_{YOLO} mask=0,1")
    np.testing.assert_allclose(boxes(converted("--to", "yolov4").net), boxes(source), rtol=1e-5)


def test_v4_leaves_pjreddies_dialect():
    source = write_model(*DETECTORS["yolov3"], dialect="pjreddie")
    result = converted("--to", "yolov4", "--dialect", "pjreddie")
    assert (result.net.model.options.dialect, result.net.model.options.letter_box) == ("alexeyab", True)
    np.testing.assert_allclose(boxes(result.net), boxes(source), rtol=1e-4)


def test_a_classifier_has_no_version():
    write_model(CONV, "softmax")
    assert "no detection head" in refusal("--to", "yolov3")
