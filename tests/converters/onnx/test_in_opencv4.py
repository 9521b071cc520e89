"""The default detector's export gives the same numbers in OpenCV 4, which many programs still use."""

import cv2

import darknetpy
from darknetpy.converters.onnx.exporting import export
from darknetpy.converters.onnx.verify import own_outputs
from tests.converters.onnx.cases import assert_same
from tests.nets import inputs_for


def test_the_default_detector_with_its_overview(tmp_path):
    net = darknetpy.load("resnet18-detector", "none", precision="float32")
    export(net, tmp_path)
    peer, x = cv2.dnn.readNetFromONNX(str(tmp_path / "model.onnx")), inputs_for(net.model)[:1]
    peer.setInput(x)
    assert_same(peer.forward(["boxes", "scores"]), own_outputs(net, x))
