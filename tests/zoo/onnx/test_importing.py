"""An ONNX file is a model: it gives ONNX Runtime's numbers, and its makers' boxes."""

import hashlib
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.converters.onnx.verify import own_outputs, run_file
from darknetpy.data.transforms.resize import padded_size
from darknetpy.zoo import catalog
from tests.converters.onnx.cases import HEAD_NETS
from tests.nets import network_of
from tests.zoo.onnx import graphs

X = np.random.default_rng(1).random((2, 3, graphs.SIDE, graphs.SIDE), np.float32)
exactly = partial(darknetpy.load, precision="float32")


def close(found, expected, limit=1e-4):
    assert found.shape == expected.shape and abs(found - expected).max() <= limit * abs(expected).max()


def exported_and_loaded(net, folder):
    (folder / "a.cfg").write_text(net.model.cfg.text())
    net.save(folder / "a.weights")
    (file,) = darknetpy.convert(folder / "a.cfg", folder / "a.weights", to="onnx", out=folder / "out")
    return exactly(file)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    "keys", [{}, {"bins": 1}, {"areas": 1}, {"areas": 4}, {"classes": 64}, {"bins": 1, "classes": 4}], ids=str
)
def test_an_anchor_free_detector(tmp_path, keys, device):
    (expected,) = run_file(path := graphs.anchor_free(tmp_path / "a.onnx", **keys), X)
    boxes, scores = own_outputs(exactly(path, device=device), X)
    close(boxes * graphs.SIDE, expected.mT[..., :4])
    close(scores, expected.mT[..., 4:])


def test_float16_is_read_as_float32(tmp_path):
    (expected,) = run_file(path := graphs.anchor_free(tmp_path / "a.onnx", areas=1), X)
    close(own_outputs(exactly(graphs.edited(path, graphs.to_float16)), X)[1], expected.mT[..., 4:], 5e-3)


def test_yolov5s_anchors_are_found_and_it_goes_on_to_alexeyab(cli, tmp_path):
    (expected,) = run_file(path := graphs.anchored(tmp_path / "a.onnx"), X)
    levels = (level.reshape(2, 3, -1, 8).swapaxes(1, 2).reshape(2, -1, 8) for level in np.split(expected, [192], 1))
    expected = np.concatenate(list(levels), 1)
    assert cli("convert", path, "--to", "alexeyab", "--out", "fork").exit_code == 0
    assert "anchors=4,6,9,7,12,15,20,18,24,40,50,44" in Path("fork/model.cfg").read_text()
    boxes, scores = own_outputs(exactly("fork"), X)
    close(boxes * graphs.SIDE, expected[..., :4])
    close(scores, expected[..., 5:] * expected[..., 4:5])


def test_anchors_are_found_though_most_sizes_saturate(tmp_path):
    head = exactly(graphs.anchored(tmp_path / "a.onnx", gain=30)).model.layers[-1]
    assert head.anchors == pytest.approx(graphs.ANCHORS.ravel(), rel=1e-3)


def test_nms_in_the_graph_becomes_the_nets(tmp_path):
    (expected,) = run_file(path := graphs.anchor_free(tmp_path / "a.onnx"), X)
    net = exactly(graphs.edited(path, graphs.with_nms))
    close(own_outputs(net, X)[1], expected.mT[..., 4:])
    assert net.model.options.nms == 0.55


def test_a_classifier_gets_a_softmax(tmp_path):
    powers = np.exp(run_file(path := graphs.classifier(tmp_path / "a.onnx"), X)[0])
    close(exactly(path).forward(X), powers / powers.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "head",
    [*HEAD_NETS[:5], *HEAD_NETS[7:12], *HEAD_NETS[-2:], ["connected output=5 activation=linear", "softmax"]],
    ids=lambda h: h[-1],
)
def test_our_own_export(tmp_path, head):
    body = [
        "conv filters=14 size=3 pad=1 batch_normalize=1 activation=mish",
        "attention heads=2 key_size=2",
        "max size=2",
    ]
    head = [layer.replace("boxes_from=0", "boxes_from=-2") for layer in head]
    head[1:1] = ["route layers=-2"] * ("boxes_from" in head[-1])
    head[-1] = head[-1].replace("from=-2", "from=-3")
    keys = "width=64 height=64 channels=3 letter_box=1 thresh=0.4 thresh_offsets=0,-0.1 input_scale=2 input_shift=-1"
    net = network_of(*body, "conv filters=6 size=3 stride=8 pad=1 activation=leaky", *head, net=keys)
    again = exported_and_loaded(net, tmp_path)
    assert again.model.resize_mode == net.model.resize_mode
    assert again.model.options.thresh == (0.4 if net.model.is_detector else 0.25)
    assert again.model.options.thresh_offsets == (0, -0.1) * net.model.is_detector
    for found, expected in zip(own_outputs(again, X), own_outputs(net, X), strict=True):
        close(found, expected)


@pytest.mark.parametrize(
    "layers",
    [
        ["max size=3 stride=2 padding=2"],
        ["max size=2 stride=1"],
        ["local filters=3 size=3 stride=2 pad=1 activation=leaky"],
        ["conv filters=4 stride=2", "route layers=0", "reorg stride=2", "route layers=-1,1"],
        ["conv filters=4 stride=2", "route layers=0", "reorg3d stride=2", "route layers=-1,1"],
        ["conv filters=12 stride=2", "shortcut from=0 activation=leaky"],
        ["conv filters=12", "shortcut from=0", "conv filters=5", "shortcut from=-2"],
    ],
    ids=str,
)
def test_our_export_of_a_layer(tmp_path, layers):
    layers = "conv filters=8 size=3 stride=4 pad=1 activation=leaky", *layers, "connected output=5", "softmax"
    net = network_of(*layers, net="width=64 height=64 channels=3 input_padding=8 input_scale=2 input_shift=-1")
    close(exported_and_loaded(net, tmp_path).forward(X), net.forward(X))


def test_our_export_keeps_its_kind_of_nms(tmp_path):
    layers = "conv filters=6 activation=linear", "yolo classes=1 num=1 anchors=3,3 nms_kind=greedynms"
    again = exported_and_loaded(network_of(*layers, net="width=8 height=8 channels=3"), tmp_path)
    assert again.model.layers[-1].distance_power == 0.6


def test_the_commands_take_the_file(cli):
    path = graphs.anchor_free(
        Path("Best.ONNX"), areas=1, names="{0: 'cat', 1: \"dog's\", 2: 'a\\n[net]'}", license="MIT #\n[x]"
    )
    Image.new("RGB", (90, 40), "red").save("a.jpg")
    found = json.loads(cli("detect", path, "a.jpg", "--size", 96, "--json", "-").stdout)[0]["detections"]
    assert found and {each["name"] for each in found} <= {"cat", "dog's", "a [net]"}
    assert json.loads(cli("info", path, "--json", "-").stdout)["input"] == [3, 64, 64]
    assert cli("bench", path, "--train", "--seconds", 0.01).exit_code == 0
    assert "Verified: the outputs in ONNX Runtime" in cli("convert", path, "--to", "darknetpy", "--out", "out").stdout
    converted = darknetpy.load("out", size=96)
    assert [each.as_json() for each in converted.detect("a.jpg")] == found
    assert converted.model.options.licence == "MIT x"
    assert "change its 72x72 input to 64x64 or 80x80" in cli("detect", path, "a.jpg", "--size", 72).stderr


def test_a_changed_file_is_imported_again(tmp_path):
    assert darknetpy.load(graphs.anchor_free(tmp_path / "a.onnx")).model.classes == 3
    assert darknetpy.load(graphs.anchor_free(tmp_path / "a.onnx", classes=5)).model.classes == 5


@pytest.mark.parametrize(
    ("image", "padded"),
    [((768, 576), (640, 480)), ((1080, 1920), (384, 640)), ((5000, 3), (640, 32)), ((9, 9), (640, 640))],
)
def test_an_image_is_padded_only_to_the_next_stride(image, padded):
    assert padded_size(image, (640, 640), 32) == padded


# The figures are those of Ultralytics, and for YOLOX of ONNX Runtime on an image that OpenCV resized.
@pytest.mark.parametrize(
    ("name", "score", "corners"),
    [("yolo11n", 0.923, (131.4, 218.5, 311.2, 541.4)), ("yolox_nano", 0.855, None), ("yolov8n", 0.92, None)],
)
def test_a_trained_file_finds_the_dog(real, name, score, corners):
    found = darknetpy.load(real / f"modern-models/{name}.onnx").detect(real / "darknet-models/images/dog.jpg")
    (dog,) = (each for each in found if each.name == "dog")
    assert dog.score == pytest.approx(score, abs=0.006) and "bicycle" in {each.name for each in found}
    assert not corners or dog.corners == pytest.approx(corners, abs=0.3)


def test_a_published_onnx_model_is_taken_by_name(cli, server, monkeypatch):

    server.body = graphs.anchor_free(Path("served")).read_bytes()
    keys = {"url": server.url, "size": len(server.body), "checksums": (hashlib.sha256(server.body).hexdigest(),)}
    monkeypatch.setitem(catalog.ONNX_DETECTORS, "yolox_s", replace(catalog.ONNX_DETECTORS["yolox_s"], **keys))
    Image.new("RGB", (40, 40)).save("a.jpg")
    assert cli("detect", "yolox_s", "a.jpg").exit_code == 0 and "yolox_nano" in cli("models").stdout
    assert darknetpy.load("yolox_s").model.options.licence == "Apache-2.0" and len(server.requests) == 1


def test_what_an_import_assumes_is_said_at_every_use(tmp_path, caplog):
    caplog.set_level("INFO")
    path = graphs.classifier(tmp_path / "a.onnx")
    darknetpy.load(path), darknetpy.load(path)
    assert caplog.text.count("RGB from 0 to 1") == 2


def test_the_tiles_of_an_end_to_end_model_are_merged(tmp_path):
    text = "conv filters=5 size=8 stride=8 activation=linear", "anchor_free classes=1"
    net = network_of(*text, net="width=64 height=64 channels=3 nms=0")
    biases, weights = net.model.params[0]
    net.store.write(weights, np.zeros(weights.shape))
    net.store.write(biases, np.array([-1, -1, -1, -1, 5]))  # Every cell has a small box of its own.
    assert len(net.detect(np.zeros((64, 112, 3), np.uint8), tile=True)) == 8 * 14
