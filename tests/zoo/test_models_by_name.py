"""Pretrained detectors by name, in the commands and in Python. Random weights stand in for the published ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.cli.options import split_model
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.names import read_names
from darknetpy.formats.weights import Header
from darknetpy.network.model import build_model
from darknetpy.network.model_files import BUNDLED
from darknetpy.zoo.architecture import bundled_model, differing_layers
from darknetpy.zoo.catalog import COCO_NAMES, DETECTORS
from tests.training.tiny import write_squares

SMALL = (BUNDLED / "yolov4-tiny.cfg").read_text().replace("=416", "=32")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "published.weights"
    net = darknetpy.load("yolov4-tiny", "none", device="reference", seed=7)
    for head in net.model.heads:  # the first head's first anchor sees dogs everywhere, and the others see nothing
        biases = np.full(255, -10, np.float32)
        biases[:4], biases[[4, 5 + 16]] = 0, 10 if head == net.model.heads[0] else -10
        net.store.write(net.model.params[head - 1][0], biases)
    net.save(path)
    return path.read_bytes()


@pytest.fixture
def published(server, weights):
    server.publish(weights)
    return server


@pytest.mark.parametrize("stock", ["alexeyab/yolov4-tiny", "alexeyab/yolov3-tiny", "pjreddie/yolov3-tiny"])
def test_the_bundled_cfgs_decode_as_the_stock_ones_do(real, stock):
    ours, theirs = bundled_model(Path(stock).name), build_model(read_cfg(real / "stock-cfgs" / f"{stock}.cfg"))
    assert differing_layers(ours, theirs) == [] and ours.input_shape == theirs.input_shape
    for index in theirs.heads:
        for key in ("classes", "anchors", "mask", "scale_x_y", "new_coords", "nms_kind", "beta_nms"):
            assert getattr(ours.layers[index], key) == getattr(theirs.layers[index], key)


def test_the_names_are_darknets(real):
    assert read_names(real / "darknet-models" / "yolo-fastest-1.1" / "coco.names") == COCO_NAMES


@pytest.mark.parametrize("name", DETECTORS)
def test_the_published_size_is_what_the_bundled_cfg_needs(name):
    assert DETECTORS[name].size == Header().size + 4 * sum(param.size for param in bundled_model(name).graph.params())


def test_detect_downloads_once_and_names_the_classes(cli, published):
    def cached():
        return {line.split()[0] for line in cli("models").stdout.splitlines() if line.split()[-1:] == ["yes"]}

    Image.new("RGB", (40, 30), "red").save("dog.jpg")
    assert cached() == set()
    first, second = (cli("detect", "yolov4-tiny", "dog.jpg", "--json", "-") for _ in range(2))
    assert "MB 25/25  yolov4-tiny.weights" in first.stderr and "Downloading" not in second.stderr
    found = json.loads(first.stdout)[0]["detections"]
    assert {item["name"] for item in found} == {"dog"}
    assert (len(published.requests), cached()) == (1, {"yolov4-tiny"})


def test_models_lists_sizes_and_licences(cli, server):
    lines = [" ".join(line.split()) for line in cli("models").stdout.splitlines()]
    assert "yolov3-tiny Detector of COCO's 80 classes 35 MB Public domain no" in lines
    assert "resnet18 ImageNet backbone, for training 47 MB Apache-2.0 no" in lines
    assert not server.requests


@pytest.mark.parametrize("model", [["yolov4-tiny"], [BUNDLED / "yolov4-tiny.cfg", "pretrained"]])
def test_load_takes_a_name_for_the_published_model(published, weights, tmp_path, model):
    for random in (["yolov4-tiny", "none"], [BUNDLED / "yolov4-tiny.cfg"]):
        assert darknetpy.load(*random, device="reference").names == () and not published.requests
    net = darknetpy.load(*model, device="reference")
    net.save(tmp_path / "saved.weights")
    assert (tmp_path / "saved.weights").read_bytes() == weights and tuple(net.names) == COCO_NAMES


def test_info_and_darknets_commands_take_the_keywords(cli, published):
    Image.new("RGB", (40, 30), "red").save("a.jpg")
    assert cli("info", "yolov4-tiny").stdout == cli("info", "yolov4-tiny", "none").stdout and not published.requests
    assert "holds the whole net" in cli("info", "yolov4-tiny", "pretrained").stdout
    Path("mine.cfg").write_text(SMALL)
    assert "\ndog: " in cli("detect", "mine.cfg", "pretrained", "a.jpg", "-dont_show").stdout


def test_convert_takes_a_name_for_the_published_model(cli, published, weights):
    words = "--layers", 1, "--device", "reference", "--out"
    assert cli("convert", "yolov4-tiny", "none", *words, "bare").exit_code == 0
    assert not published.requests and not Path("bare/model.weights").exists()
    assert cli("convert", "yolov4-tiny", *words, "full").exit_code == 0
    assert Path("full/model.weights").read_bytes()[20:1000] == weights[20:1000]
    assert "random" not in cli("convert", "yolov4-tiny", "--to", "onnx", *words, "a").output
    assert "random" in cli("convert", "yolov4-tiny", "none", "--to", "onnx", *words, "b").output


def test_train_takes_a_name_for_the_published_model(cli, published):
    (write_squares(Path("data"), classifier=False) / "colours.names").write_text("red\ndog\nblue")
    words = "train", "yolov4-tiny", "data", "--max-batches", 1, "--set", "net.width=32", "--set", "net.height=32"
    assert cli(*words, "--weights", "none", "--out", "random").exit_code == 0 and not published.requests
    assert "1 of 3 classes are in" in cli(*words, "--out", "published").stderr


def test_a_job_that_needs_no_weights_goes_on_without_a_download(cli, server):
    server.status = 404
    write_squares(Path("data"), classifier=False)
    words = "train", "yolov4-tiny", "data", "--max-batches", 1, "--set", "net.width=32", "--set", "net.height=32"
    trained = cli(*words, "--out", "implied")
    assert trained.exit_code == 0 and "the run starts from random weights" in trained.stderr
    assert cli(*words, "--weights", "pretrained", "--out", "asked").exit_code == 1
    assert cli("convert", "yolov4-tiny", "--layers", 1, "--out", "bare").exit_code == 0
    assert Path("bare/model.cfg").exists() and not Path("bare/model.weights").exists()


def test_a_copy_of_the_cfg_trains_from_them_and_keeps_shared_classes(cli, published):
    Path("mine.cfg").write_text(SMALL)
    (write_squares(Path("data"), classifier=False) / "colours.names").write_text("red\ndog\nblue")
    result = cli("train", "mine.cfg", "data", "--weights", "pretrained", "--max-batches", 1, "--set", "net.batch=2")
    assert result.exit_code == 0
    assert "1 of 3 classes are in" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mask=1,2,3", "mask=0,1,2", r"mine.cfg:\d+: yolov4-tiny's pretrained weights need mask=1,2,3"),
        ("anchors=10,", "anchors=11,", "need anchors=10,"),
        ("activation=leaky", "activation=mish", "no pretrained weights fit this net"),
    ],
)
def test_a_cfg_that_would_give_wrong_boxes_is_refused_before_any_download(server, tmp_path, old, new, message):
    (tmp_path / "mine.cfg").write_text(SMALL.replace(old, new))
    with pytest.raises(DarknetError, match=message):
        darknetpy.load(tmp_path / "mine.cfg", "pretrained")
    assert not server.requests


@pytest.mark.parametrize(
    ("words", "model"),
    [
        ("yolov4-tiny data.yaml", "yolov4-tiny"),
        ("yolov4-tiny a.JPG b.jpg", "yolov4-tiny"),
        ("yolov4-tiny a.mp4 b.jpg", "yolov4-tiny"),
        ("yolov4-tiny photos b.jpg", "yolov4-tiny"),
        ("yolov4-tiny pretrained b.jpg", "yolov4-tiny pretrained"),
        ("yolov4-tiny mine.weights b.jpg", "yolov4-tiny mine.weights"),
        ("yolov4-tiny mine.bin b.jpg", "yolov4-tiny mine.bin"),
        ("yolov3-tiny b.jpg", "yolov3-tiny"),
    ],
)
def test_where_the_model_ends_among_the_arguments(tmp_path, monkeypatch, words, model):
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "yolov3-tiny"):
        Path(folder).mkdir()
    Path("yolov3-tiny/model.cfg").touch()  # the user's own run, which wins over the name
    found, paths = split_model(words.split(), "IMAGE")
    assert found == model.split() and paths == [Path(word) for word in words.split() if word not in found]
