"""What an exported file says of itself, and what is refused."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import map_coordinates

import darknetpy
from darknetpy import DarknetError
from darknetpy.cli import main
from darknetpy.converters.onnx import exporting
from darknetpy.converters.onnx.exporting import export
from darknetpy.converters.onnx.rules import RULES
from darknetpy.converters.onnx.verify import run_file
from darknetpy.graph.ops import Bias
from tests.nets import network_of

PICTURES = "width=8 height=8 channels=3"
DETECTOR = ("conv filters=7 stride=2 activation=linear", "yolo classes=2 anchors=2,3")


def read_metadata(folder):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(folder / "model.onnx").metadata_props}


def signature(folder):
    graph = onnx.load(folder / "model.onnx").graph
    return [
        (each.name, *(side.dim_param or side.dim_value for side in each.type.tensor_type.shape.dim))
        for each in (*graph.input, *graph.output)
    ]


def prepared(picture, facts, height, width):
    """As docs/onnx.md says, without darknetpy. Also gives the size to which the picture was scaled."""
    assert (facts["channel_order"], facts["interpolation"]) == ("RGB", "bilinear_align_corners")
    rows, columns, _ = picture.shape
    h, w = height, width
    if facts["resize"] == "letterbox":
        h, w = min(height, rows * width // columns), min(width, columns * height // rows)
    if facts["resize"] == "crop":
        h, w = (side * width // min(rows, columns) for side in (rows, columns))
    points = np.meshgrid(np.linspace(0, rows - 1, h), np.linspace(0, columns - 1, w), indexing="ij")
    scaled = np.stack(
        [map_coordinates(plane, points, order=1) for plane in picture.transpose(2, 0, 1) * facts["scale"]]
    )
    top, left = abs(height - h) // 2, abs(width - w) // 2
    if facts["resize"] == "letterbox":
        x = np.full((3, height, width), facts["letterbox_fill"])
        x[:, top : top + h, left : left + w] = scaled
    else:
        x = scaled[:, top : top + height, left : left + width]
    return x[None].astype(np.float32), (w, h)


def overlap(a, b, facts):
    lows, highs = np.array([a[:2], b[:2]]), np.array([a[:2] + a[2:], b[:2] + b[2:]])
    shared = np.maximum(highs.min(0) - lows.max(0), 0).prod()
    iou = shared / (a[2:].prod() + b[2:].prod() - shared)
    if facts["nms"] == "iou_per_class":
        return iou
    distance = np.square(np.subtract(*(lows + highs) / 2)).sum() / np.square(highs.max(0) - lows.min(0)).sum()
    return iou - distance ** facts["nms_distance_power"]


def detect_with_file(folder, picture):
    facts, (_, _, _, height, width) = read_metadata(folder), signature(folder)[0]
    x, inner = prepared(picture, facts, height, width)
    (boxes,), (scores,) = run_file(folder / "model.onnx", x)
    assert facts["box_format"] == "cxcywh_fraction"
    growth = np.divide((width, height), inner)
    centres, sides = (boxes[:, :2] - 0.5) * growth + 0.5, boxes[:, 2:] * growth
    boxes, kept = np.concatenate([centres - sides / 2, sides], axis=1), []
    for slot, class_id in sorted(np.argwhere(scores > facts["score_threshold"]), key=lambda at: -scores[tuple(at)]):
        name, box = facts["names"][class_id], boxes[slot]
        if all(other != name or overlap(box, rival, facts) <= facts["nms_threshold"] for other, _, rival in kept):
            kept.append((name, scores[slot, class_id], box))
    size = np.array(picture.shape[1::-1])
    corners = [(name, score, *(np.array([box[:2], box[:2] + box[2:]]).clip(0, 1) * size)) for name, score, box in kept]
    inside = [each for each in corners if (each[3] > each[2]).all()]
    return [(name, score, np.r_[np.minimum(a, size - 1), np.maximum(b - a, 1)]) for name, score, a, b in inside]


def assert_detects_alike(net, folder, picture):
    export(net, folder)
    found, expected = detect_with_file(folder, picture), net.detect(picture)
    assert len(found) == len(expected) > 1
    for (name, score, box), detection in zip(found, expected, strict=True):
        assert (name, score) == (detection.name, pytest.approx(detection.score, abs=1e-3))
        assert box == pytest.approx(detection.box, abs=0.1)


@pytest.mark.parametrize("letter_box", [0, 1])
@pytest.mark.parametrize("keys", ["nms_kind=default", "nms_kind=greedynms", "nms_kind=diounms beta_nms=1.5"])
@pytest.mark.parametrize("size", [(23, 40), (41, 27)])
def test_the_metadata_is_enough_to_repeat_detect(tmp_path, letter_box, keys, size):
    layers = "conv filters=7 size=3 pad=1 stride=2 activation=linear", f"yolo classes=2 anchors=7,6 {keys}"
    net = network_of(*layers, net=f"width=16 height=12 channels=3 letter_box={letter_box}")
    net.names = ("gâteau", 'a "b", c')
    assert_detects_alike(net, tmp_path, np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    assert read_metadata(tmp_path)["resize"] == ("stretch", "letterbox")[letter_box]


@pytest.mark.parametrize(("dialect", "resize"), [("alexeyab", "stretch"), ("pjreddie", "letterbox")])
def test_a_real_detector_finds_the_same_boxes(real, tmp_path, dialect, resize):
    models = real / "darknet-models"
    cfg, weights, names = (next((models / "yolo-lite-voc").glob(f"*.{end}")) for end in ("cfg", "weights", "names"))
    net = darknetpy.load(cfg, weights, names=names, dialect=dialect)
    assert_detects_alike(net, tmp_path, np.asarray(Image.open(models / "images/dog.jpg")))
    assert read_metadata(tmp_path)["resize"] == resize
    words = ["detect", cfg, weights, models / "images/dog.jpg", "--names", names, "--dialect", dialect, "--json", "-"]
    (printed,) = json.loads(CliRunner().invoke(main, list(map(str, words))).stdout)
    assert printed["detections"] == [found.as_json() for found in net.detect(models / "images/dog.jpg")]


@pytest.mark.parametrize("size", [(23, 40), (41, 27)])
def test_the_metadata_is_enough_to_repeat_classify(tmp_path, size):
    net = network_of("connected output=4 activation=linear", "softmax", net=PICTURES)
    export(net, tmp_path)
    picture = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    ((scores,),) = run_file(tmp_path / "model.onnx", prepared(picture, read_metadata(tmp_path), 8, 8)[0])
    assert {each.class_id: each.score for each in net.classify(picture)} == pytest.approx(dict(enumerate(scores)), 1e-3)


@pytest.mark.parametrize(
    ("layers", "outputs"),
    [
        (DETECTOR, [("boxes", "batch", 16, 4), ("scores", "batch", 16, 2)]),
        (["connected output=4", "softmax"], [("output", "batch", 4)]),
        (["conv filters=2"], [("output", "batch", 2, 8, 8)]),
    ],
)
def test_inputs_and_outputs(tmp_path, layers, outputs):
    report = export(network_of(*layers, net=PICTURES), tmp_path)
    assert signature(tmp_path) == [("input", "batch", 3, 8, 8), *outputs]
    assert report.verification.difference < 1e-5
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("last", [DETECTOR[1], "logistic", "activation activation=logistic"])
def test_a_net_that_sees_nothing_in_noise_is_verified(tmp_path, last):
    net = network_of(DETECTOR[0], last)
    net.store.write(net.model.params[0][0], np.array([-13] * 5 + [0 if "yolo" in last else -13] * 2, np.float32))
    assert export(net, tmp_path).verification.difference < 1e-4


def refusal(net, folder):
    with pytest.raises(DarknetError) as caught:
        export(net, folder)
    assert not list(folder.iterdir())
    return str(caught.value)


@pytest.mark.parametrize("layer", ["rnn", "gru", "lstm", "crnn pad=1"])
def test_a_recurrent_layer_is_refused_by_its_line(tmp_path, layer):
    message = refusal(network_of("conv filters=2", layer), tmp_path)
    assert message.startswith(f"net.cfg:7: layer 1 [{layer.split()[0]}] cannot go to ONNX: a recurrent layer")


def test_a_missing_tree_is_refused(tmp_path):
    assert "'gone' was not found" in refusal(network_of("softmax tree=gone"), tmp_path)


def test_weights_too_large_for_a_file_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "MAX_ONNX_MB", 1)
    message = refusal(network_of("conv filters=4", "connected output=6000"), tmp_path)
    assert "layer 1 [connected] cannot go to ONNX: the weights take 2 MB" in message


@pytest.mark.parametrize("layers", [DETECTOR, DETECTOR[:1]])
def test_a_wrong_file_fails_verification(tmp_path, monkeypatch, layers):
    monkeypatch.setitem(RULES, Bias, lambda op, call: call.x)
    assert "in ONNX Runtime (largest relative difference" in refusal(network_of(*layers), tmp_path)


def test_a_failed_verification_names_a_binary_layer(tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, Bias, lambda op, call: call.x)
    assert "layer 1 [convolutional] cannot go to ONNX: xnor=1" in refusal(network_of("conv", "conv xnor=1"), tmp_path)


@pytest.mark.parametrize("layers", [DETECTOR, DETECTOR[:1]])
def test_weights_that_are_not_numbers_are_refused(tmp_path, layers):
    net = network_of(*layers)
    net.store.write(net.model.params[0][0], np.full(7, np.nan, np.float32))
    assert "not finite" in refusal(net, tmp_path)


@pytest.mark.parametrize("missing", ["onnx", "onnxruntime"])
def test_a_missing_extra_is_named(missing):
    code = f"import sys; sys.modules[{missing!r}] = None; import darknetpy.converters.onnx.exporting"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"DarknetError: exporting to ONNX needs the onnx extra, and {missing} is missing" in errors
