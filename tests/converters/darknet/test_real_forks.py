"""Stock cfgs and trained models, with Debian's darknet as the judge of pjreddie's fork."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from benchmarks.fork_conversions import round_trip
from darknetpy.layers.options import Dialect
from tests.converters.darknet.converting import CONV, FEEDER, YOLO, converted, run, write_model
from tests.network.test_other_programs import THRESH, darknet  # noqa: F401

STOCK = {  # what pjreddie, alexeyab and hank-ai lack
    "pjreddie/yolov3-tiny": (None, None, None),
    "pjreddie/resnet18": (None, None, None),
    "pjreddie/yolov2-tiny-voc": (None, None, None),
    "alexeyab/cifar": (None, None, "[crop]"),
    "hank-ai/yolov4-tiny": ("[route] groups", None, None),
}
DETECTORS = {
    "yolo-fastest-1.1": "dog.jpg",
    "yolo-lite-voc": "dog.jpg",
    "yoloface-50k": "scream.jpg",
}


@pytest.mark.parametrize("name", STOCK)
def test_stock_cfgs_go_there_and_back(real, darknet, name):  # noqa: F811
    for fork, lacking in zip((Dialect.PJREDDIE, Dialect.ALEXEYAB, Dialect.HANK_AI), STOCK[name], strict=True):
        verdict = round_trip(real / "stock-cfgs" / f"{name}.cfg", fork, Path(), darknet)
        assert verdict == (f"refused: {fork} has no {lacking}" if lacking else "converted")


def detections_in(program, net, thresh):
    """Rows of (class, score, left, top, right, bottom) for 0.png, from the model in out/."""
    shutil.copyfile("0.png", "spare.png")
    Path("valid.txt").write_text("0.png\n" + "spare.png\n" * 3)  # it crashes on fewer than 4
    Path("net.names").write_text("".join(f"{number}\n" for number in range(net.model.classes)))
    Path("net.data").write_text("valid=valid.txt\nnames=net.names\nresults=.\n")
    command = [program, "detector", "valid", "net.data", "out/model.cfg", "out/model.weights", "-out", "found-"]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    rows = (
        [class_id, float(score), *(float(corner) - 1 for corner in corners)]
        for class_id in range(net.model.classes)
        for image, score, *corners in map(str.split, Path(f"found-{class_id}.txt").read_text().splitlines())
        if image == "0"
    )
    return np.array(sorted((row for row in rows if row[1] > thresh), key=lambda row: -row[1]))


def assert_detects_alike(program, source, thresh):
    _, height, width = source.model.input_shape
    found = source.detect("0.png", thresh)
    expected = np.array([[d.class_id, d.score, *d.box[:2], *np.add(d.box[:2], d.box[2:])] for d in found])
    expected[:, 2:4], expected[:, 4:] = expected[:, 2:4].clip(min=0), expected[:, 4:].clip(max=(width - 1, height - 1))
    got = detections_in(program, source, thresh)
    np.testing.assert_allclose(got[:, :2], expected[:, :2], atol=2e-4)
    np.testing.assert_allclose(got[:, 2:], expected[:, 2:], atol=0.02)


@pytest.mark.parametrize("name", DETECTORS)
def test_trained_detectors_find_the_same_in_pjreddies_program(real, darknet, name):  # noqa: F811
    (cfg,), (weights,) = ((real / "darknet-models" / name).glob(pattern) for pattern in ("*.cfg", "*.weights"))
    assert run(cfg, weights, "--to", "pjreddie", "--out", "out").exit_code == 0
    # The report lists the two things that differ: other shapes of picture, and nms_kind.
    Path("source.cfg").write_text(cfg.read_text().replace("greedynms", "default"))
    source = darknetpy.load("source.cfg", weights)
    Image.open(real / "darknet-models/images" / DETECTORS[name]).resize(source.model.input_shape[:0:-1]).save("0.png")
    assert_detects_alike(darknet, source, THRESH)


def test_rewritten_layers_mean_the_same_in_pjreddies_program(darknet):  # noqa: F811
    layers = CONV, CONV, f"{CONV} share_index=1", "shortcut from=0,1", "scale", "conv filters=4 stride=4"
    net = "width=16 height=16 channels=3 input_padding=2 input_scale=2 input_shift=-1"
    source = write_model(*layers, "pooling size=2 stride=2", FEEDER, f"{YOLO} mask=0,1", net=net)
    converted("--to", "pjreddie")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)).save("0.png")
    assert_detects_alike(darknet, source, 0.1)


@pytest.mark.parametrize(("name", "weights"), [("mnist-lenet", "*.weights"), ("cifar-small", "*.backup")])
def test_trained_classifiers_agree_with_pjreddies_program(real, darknet, name, weights):  # noqa: F811
    files = [next((real / "darknet-models" / name).glob(pattern)) for pattern in ("*.cfg", weights)]
    converted("--to", "pjreddie", model=files)
    Image.open(real / "darknet-models/images/dog.jpg").resize((28, 28)).save("0.png")
    Path("net.names").write_text("".join(f"{number}\n" for number in range(10)))
    Path("net.data").write_text("names=net.names\ntop=3\n")
    command = [darknet, "classifier", "predict", "net.data", "out/model.cfg", "out/model.weights", "0.png"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    got = [[float(word) for word in line.split("%:")] for line in printed.splitlines() if "%:" in line]
    expected = [[100 * found.score, found.class_id] for found in darknetpy.load(*files).classify("0.png", 3)]
    np.testing.assert_allclose(got, expected, atol=0.011)
