"""Exported files give the same numbers in OpenCV 5. Only .ci/check-opencv5 collects these tests."""

import cv2
import pytest

import darknetpy
from darknetpy.converters.onnx.exporting import export
from darknetpy.converters.onnx.verify import own_outputs
from tests.converters.onnx.cases import HEAD_NETS, LAYER_NETS, assert_same, real_models
from tests.nets import inputs_for, network_of


def check(net, folder, x):
    assert cv2.__version__.startswith("5.")
    export(net, folder)
    peer = cv2.dnn.readNetFromONNX(str(folder / "model.onnx"))
    for batch in (x, x[:1]):
        peer.setInput(batch)
        assert_same(peer.forward(["boxes", "scores"] if net.model.is_detector else ["output"]), own_outputs(net, batch))


@pytest.mark.parametrize("layers", LAYER_NETS + HEAD_NETS, ids=lambda layers: layers[-1])
def test_layer_or_head(layers, tmp_path, tree):
    net = network_of(*layers)
    check(net, tmp_path, inputs_for(net.model, 3) * 3)


@pytest.mark.parametrize("name", ["yolov1-tiny", "yolov2-tiny", "yolov3-tiny", "yolov4-tiny", "resnet18-detector"])
def test_bundled_detector(name, tmp_path):
    net = darknetpy.load(name, "none", precision="float32")
    check(net, tmp_path, inputs_for(net.model))


def test_every_real_darknet_model(real, tmp_path):
    for net, x in real_models(real):
        check(net, tmp_path, x)
