from pathlib import Path

import numpy as np
import pytest

import darknetpy
from tests.converters.darknet.converting import (
    CONV,
    DETECTORS,
    NET,
    assert_same_output,
    converted,
    picture,
    refusal,
    write_model,
)
from tests.nets import values_of

LINEAR = "conv filters=4 activation=linear"


@pytest.mark.parametrize("version", ["yolov2", "yolov3"])
def test_other_classes_keep_boxes_and_objectness(version):
    source = write_model(*DETECTORS[version])
    result, x = converted("--classes", 5), picture(source.model)
    assert (result.net.model.classes, result.net.seen) == (5, 0)
    for old, new in zip(source.run_heads(x), result.net.run_heads(x), strict=True):
        np.testing.assert_allclose(new.reshape(2, 2, 10, -1)[:, :, :5], old.reshape(2, 2, 7, -1)[:, :, :5], atol=1e-6)


def test_other_classes_keep_the_last_two_blocks_of_v1():
    source = write_model(*DETECTORS["yolov1"])
    x = picture(source.model)
    np.testing.assert_allclose(converted("--classes", 1).net.forward(x)[:, 4:], source.forward(x)[:, 8:], atol=1e-5)


@pytest.mark.parametrize("ending", [("conn output=7 batch_normalize=1",), ("conv filters=7", "avgpool")])
def test_other_classes_for_a_classifier(ending):
    source = write_model(CONV, *ending, "softmax")
    result = converted("--classes", 3)
    np.testing.assert_allclose(result.net.forward(picture(source.model)), np.full((2, 3), 1 / 3), atol=0.1)
    np.testing.assert_equal(values_of(result.net, 0), values_of(source, 0))


def test_a_half_made_edit_of_classes_is_finished():
    source = write_model(*DETECTORS["yolov3"])
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("classes=2", "classes=3"))
    result = converted("--classes", 3)
    np.testing.assert_equal(values_of(result.net, 2)["biases"][8:13], values_of(source, 2)["biases"][7:12])


def test_classes_that_cannot_be_set():
    write_model(CONV, "softmax")
    assert "one output for each class" in refusal("--classes", 3)
    write_model("conv filters=2048", *DETECTORS["yolov2"][2:])
    assert "fewer classes" in refusal("--classes", 1 << 20)


def test_another_size_keeps_the_weights_and_anchors():
    source = write_model(*DETECTORS["yolov3"])
    result = converted("--size", "64x16")
    assert result.net.model.input_shape == (3, 16, 64)
    assert result.net.model.layers[3].anchors == source.model.layers[3].anchors
    assert Path("out/model.weights").read_bytes() == Path("net.weights").read_bytes()
    assert "total stride is 4" in refusal("--size", "34x34")


def test_another_size_restarts_what_is_tied_to_the_old_one():
    source = write_model("crop crop_width=16 crop_height=16", *DETECTORS["yolov1"])
    result = converted("--size", "64x64")
    assert result.net.model.shapes[0] == (3, 32, 32)
    assert "Must be retrained: layer 4" in result.printed
    np.testing.assert_equal(values_of(result.net, 2), values_of(source, 2))


def test_layers_gives_darknets_partial_file():
    write_model(*DETECTORS["yolov3"])
    assert len(converted("--layers", 2).kinds) == 2
    whole, part = Path("net.weights").read_bytes(), Path("out/model.weights").read_bytes()
    assert part == whole[:12] + bytes(8) + whole[20 : 20 + 4 * (16 + 108 + 16 + 144)]
    darknetpy.load("net.cfg", device="reference").load_weights("out/model.weights", partial=True)
    assert "has 9 layers" in refusal("--layers", 10)


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie"])
@pytest.mark.parametrize(
    ("layers", "left"),
    [
        ([CONV, f"{CONV} groups=2", "deconv filters=3 size=2 batch_normalize=1", "conn output=3 batch_normalize=1"], 0),
        ([CONV, CONV, f"{CONV} share_index=1", "conv filters=4 size=3 share_index=1"], 0),
        ([CONV, CONV, f"{CONV} weights_from=1"], 0),
        ([f"{CONV} xnor=1", "lstm output=3 batch_normalize=1"], 0),
        ([f"{LINEAR} batch_normalize=1", "batchnorm", CONV, "route layers=1,2"], 0),
        ([CONV, "batchnorm", LINEAR, "batchnorm", "route layers=-1,-2"], 2),
    ],
)
def test_folding_keeps_the_output(layers, left, dialect):
    source = write_model(*layers, net=f"{NET} dialect={dialect}")
    result = converted("--fold-batchnorm")
    assert sum(param.name.endswith("variance") for param in result.net.model.graph.params()) == left
    assert_same_output(source, result.net)


def test_a_backbone_converts_with_the_layers_that_it_holds():
    write_model(*DETECTORS["yolov3"])
    backbone = converted("--layers", 2).net
    files = "net.cfg", "out/model.weights"
    assert_same_output(backbone, converted("--layers", 2, "--to", "pjreddie", model=files, out="other").net)
    assert "backbone of 2 layers" in refusal("--layers", 3, model=files)


def test_an_edit_adds_no_key_that_stops_hank_ai():
    write_model(*DETECTORS["yolov3"])
    assert converted("--classes", 3, "--dialect", "hank-ai").sections[0].get("dialect") is None
