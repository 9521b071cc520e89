"""Exports with `--nms`, `--layout yolov8` and `--int8`."""

import ast
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import darknetpy
from darknetpy import DarknetError
from darknetpy.converters.onnx.exporting import export
from darknetpy.converters.onnx.verify import own_outputs, run_file
from darknetpy.converters.onnx_form import OnnxForm
from darknetpy.inference.predict import detect
from darknetpy.network.inputs import preprocess
from tests.nets import network_of

CONV = "conv filters=8 size=4 stride=4"
YOLO = CONV, "conv filters=16 activation=linear", "yolo classes=3 num=2 anchors=9,12,14,8"
FREE = CONV, "conv filters=7 activation=linear", "anchor_free classes=3"
NET = "width=32 height=24 channels=3 thresh=0.2"
SIZES = (24, 32), (37, 53), (61, 19), (1, 1), (5, 200)


def picture(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def assert_detects_alike(path, net, image, pixels=1e-2, score=1e-4):
    boxes, scores, classes = onnxruntime.InferenceSession(path).run(None, {"image": image})
    expected = detect(net, image)
    assert len(scores) == len(expected) and (np.diff(scores) <= 0).all()
    for each in expected:
        is_same = (abs(boxes - each.corners).max(axis=1) < pixels) & (abs(scores - each.score) < score)
        assert (is_same & (classes == each.class_id)).any()
    return len(expected)


@pytest.mark.parametrize(
    ("layers", "keys"),
    [
        (YOLO, ""),
        ((*YOLO[:2], f"{YOLO[2]} nms_kind=greedynms"), "nms=0.2"),
        (YOLO, "letter_box=1 nms=0"),
        (YOLO, "letter_box=1 letter_box_style=centre pad_to=4 agnostic_nms=0.3 nms=0.2"),
        (FREE, "letter_box=1 letter_box_style=corner thresh_offsets=0.3,0,-0.1"),
        (FREE, "letter_box=1 overview=2 overview_from=4 resize_step=4 agnostic_nms=0.7"),
    ],
)
def test_nms_gives_the_detections_of_detect(tmp_path, layers, keys):
    net = network_of(*layers, net=f"{NET} {keys}")
    export(net, tmp_path, OnnxForm(nms=True))
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert sum(assert_detects_alike(tmp_path / "model.onnx", net, picture(*size)) for size in SIZES[:3]) > 20


@pytest.mark.parametrize(
    "keys", ["channels=3 antialias=1", "channels=1 letter_box=1", "channels=3 letter_box=1 antialias=1"]
)
def test_nms_prepares_images_as_detect_does(tmp_path, keys):
    net = network_of(*YOLO, net=f"width=32 height=24 {keys}")
    export(net, tmp_path, OnnxForm(nms=True))
    graph = onnx.load(tmp_path / "model.onnx")
    graph.graph.output.add(name="net/input")
    session, expected = onnxruntime.InferenceSession(graph.SerializeToString()), np.empty(net.model.input_shape, "f")
    for size in (*SIZES, (205, 317), (151, 99)):  # Pillow splits ties by rounding errors, and these have none.
        preprocess(net.model, picture(*size), expected)
        assert abs(session.run(["net/input"], {"image": picture(*size)})[0][0] - expected).max() < 1.1 / 255


@pytest.mark.parametrize("kind", ["", "nms_kind=diounms"])
def test_nms_with_nothing_found(tmp_path, kind):
    net = network_of(*YOLO[:2], f"{YOLO[2]} {kind}", net=NET.replace("0.2", "1 agnostic_nms=0.5"))
    export(net, tmp_path, OnnxForm(nms=True))
    assert assert_detects_alike(tmp_path / "model.onnx", net, picture(9, 9)) == 0


def test_an_imported_model_with_attention_is_padded_as_little_as_in_detect(tmp_path, real):
    source, image = real / "modern-models/yolo11n.onnx", np.asarray(Image.open(real / "darknet-models/images/dog.jpg"))
    (path,) = darknetpy.convert(source, out=tmp_path, to="onnx", size=(224, 224), nms=True)
    net = darknetpy.load(source, size=224, precision="float32")
    assert assert_detects_alike(path, net, image) >= 2
    again = darknetpy.load(path, precision="float32").detect(image)
    assert np.allclose([each.box for each in again], [each.box for each in net.detect(image)], atol=0.01)


def test_the_yolov8_layout(tmp_path):
    net = network_of(*YOLO, net=NET)
    net.names = "a", "it's", "\u732b"
    export(net, tmp_path, OnnxForm(layout="yolov8"))
    x = np.random.default_rng(0).random((1, 3, 24, 32), np.float32)
    (boxes, scores), (found,) = own_outputs(net, x), run_file(tmp_path / "model.onnx", x)
    assert np.allclose(found.mT, np.concatenate([boxes * (32, 24, 32, 24), scores], axis=2), atol=1e-4)
    graph = onnx.load(tmp_path / "model.onnx")
    metadata = {each.key: each.value for each in graph.metadata_props}
    assert ast.literal_eval(metadata["names"]) == dict(enumerate(net.names))
    assert [metadata[key] for key in ("task", "imgsz", "stride")] == ["detect", "[24, 32]", "8"]
    assert [side.dim_value for side in graph.graph.output[0].type.tensor_type.shape.dim] == [1, 7, 96]
    assert darknetpy.load(tmp_path / "model.onnx").names == net.names


@pytest.mark.parametrize("form", [(), ("--nms",), ("--layout", "yolov8")])
def test_int8_keeps_the_score_and_compare_agrees(cli, detector, form):
    result = cli("convert", detector / "run", "--to", "onnx", "--int8", detector / "data", *form, "--out", "out")
    graph = onnx.load("out/model.onnx").graph
    assert any(each.data_type == onnx.TensorProto.UINT8 and len(each.dims) == 4 for each in graph.initializer)
    rows = json.loads(cli("compare", detector / "run", "out/model.onnx", detector / "data", "--json", "-").stdout)
    before, after = (row["scores"] for row in rows["models"])
    assert after["mAP@0.5"] >= before["mAP@0.5"] - 0.01 > 0.9
    assert f"int8: mAP@0.5 {after['mAP@0.5']:.3f}, mAP@0.5:0.95 {after['mAP@0.5:0.95']:.3f}" in result.stdout
    assert f"float32: mAP@0.5 {before['mAP@0.5']:.3f}" in result.stdout


def test_int8_of_a_classifier(cli, classifier):
    result = cli("convert", classifier / "run", "--to", "onnx", "--int8", classifier / "data", "--out", "out")
    assert "int8: top-1 1.000" in result.stdout


def test_refusals(cli, detector, classifier):
    for arguments, status, message in (
        ((detector / "run", "--to", "alexeyab", "--nms"), 2, "add --to onnx"),
        ((detector / "run", "--to", "onnx", "--nms", "--layout", "yolov8"), 2, "either --nms or --layout"),
        ((classifier / "run", "--to", "onnx", "--nms"), 1, "a classifier finds no boxes"),
        ((detector / "run", "--to", "onnx", "--int8", "absent"), 1, "absent"),
    ):
        result = cli("convert", *arguments, "--out", "out")
        assert result.exit_code == status and message in result.stderr and not Path("out").exists()
    with pytest.raises(DarknetError, match="layout must be yolov8"):
        darknetpy.convert(detector / "run", out="out", to="onnx", layout="yolov5")
