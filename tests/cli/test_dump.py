import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from benchmarks.scipy_convolution import write_case
from darknetpy.formats.dump import Writer
from tests.layers.test_gradients import NETS
from tests.nets import INPUT, cfg_text, inputs_for, network_of
from tests.test_conformance import ROOT, error, heads_share, read_floats, read_json, read_targets

MODEL = ("net.cfg", "net.weights")
CONV = "conv filters=4 size=3 pad=1 activation=leaky"
CLASSIFIER = (
    CONV + " batch_normalize=1",
    "maxpool size=2 stride=2",
    "dropout",
    "connected output=3",
    "softmax",
    "cost",
)
DETECTOR = ("conv filters=7 stride=2 activation=linear", "yolo classes=2 anchors=2,3")
PICTURES = "width=8 height=8 channels=3"


def write_model(*layers, net=INPUT, batch=2):
    network = network_of(*layers, net=net)
    Path("net.cfg").write_text(cfg_text(*layers, net=net))
    network.save("net.weights")
    x = inputs_for(network.model, batch)
    x.tofile("x.f32")
    return network, x


def dumped(cli, *words, out="d"):
    result = cli("dump", *words, "--out", out)
    assert result.exit_code == 0, result.output
    tensors = json.loads(Path(out, "manifest.json").read_text())["tensors"]
    assert {path.name for path in Path(out).iterdir()} == {"manifest.json", *(each["file"] for each in tensors)}
    return {each["file"]: read_floats(Path(out, each["file"])).reshape(each["shape"]) for each in tensors}


def test_each_layers_output_is_that_of_the_net_cut_there(cli, device):
    layers = (CONV, CONV, "shortcut from=0", "route layers=0,2", "maxpool size=2 stride=2", "dropout", "softmax")
    _, x = write_model(*layers, batch=3)
    tensors = dumped(cli, *MODEL, "x.f32", "--device", device)
    assert list(tensors) == ["input.f32", *(f"00{index}.f32" for index in range(7))]
    assert np.array_equal(tensors["input.f32"], x)
    for index in range(7):
        assert error(tensors[f"00{index}.f32"], network_of(*layers[: index + 1]).forward(x)) < 1e-5
    manifest = json.loads(Path("d/manifest.json").read_text())
    assert (manifest["version"], manifest["training"], manifest["loss"]) == (1, False, None)
    assert manifest["tensors"][5] == {"file": "004.f32", "shape": [3, 8, 2, 3], "layer": 4, "section": "maxpool"}


def test_a_picture_and_its_dump_serve_as_input(cli):
    write_model("conv filters=2", net=PICTURES)
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("a.PNG")
    assert error(dumped(cli, *MODEL, "a.PNG")["input.f32"], pixels.transpose(2, 0, 1) / 255) < 1e-6
    for source, out in (("d", "from-folder"), ("d/input.f32", "from-file")):
        dumped(cli, *MODEL, source, out=out)
        assert cli("diff", "d", out, "--rtol", 0).exit_code == 0


def test_a_run_folder_is_a_model(cli, detector):
    tensors = dumped(cli, detector / "run", detector / "data/train/1.png")
    assert error(list(tensors.values())[-1], darknetpy.load(detector / "run").forward(tensors["input.f32"])) < 1e-5


def test_gradients_from_a_given_one(cli, device):
    net, x = write_model("connected output=5 activation=linear", "activation activation=tanh", "empty")
    dy = np.random.default_rng(0).normal(size=(2, 5)).astype(np.float32)
    dy.tofile("dy.f32")
    tensors = dumped(cli, *MODEL, "x.f32", "--gradient", "dy.f32", "--device", device)
    dz = dy * (1 - net.forward(x).reshape(2, 5) ** 2)
    expected = {
        "002.gradient.f32": dy,
        "001.gradient.f32": dy,
        "000.gradient.f32": dz,
        "000.biases.gradient.f32": dz.sum(0),
        "000.weights.gradient.f32": dz.T @ x.reshape(2, -1),
        "input.gradient.f32": dz @ net.store.read(net.model.params[0][1]),
    }
    assert list(tensors)[4:] == list(expected)
    assert max(error(tensors[name], values) for name, values in expected.items()) < 1e-5


@pytest.mark.parametrize(
    "layers", [CLASSIFIER, (CONV + " stopbackward=1", CONV, "connected output=3 loss_weight=0.1", "softmax")]
)
def test_gradients_from_labels_are_those_of_training(cli, device, layers):
    net, x = write_model(*layers)
    tensors = dumped(cli, *MODEL, "x.f32", "--label", 2, "--label", 0, "--device", device)
    loss = net.accumulate_gradients(x, [2, 0], np.random.default_rng(0)) / 2
    assert json.loads(Path("d/manifest.json").read_text())["loss"] == pytest.approx(loss, rel=1e-5)
    for param in net.model.graph.params():
        name = f"00{param.layer}.{param.name}.gradient.f32"
        assert (name in tensors) == param.trainable
        assert not param.trainable or error(tensors[name], net.store.read(param, "gradients")) < 1e-4


def test_a_detectors_gradients_are_minus_darknets_deltas(cli, device):
    folder, labels = ROOT / "train/two_heads", []
    for image, rows in enumerate(read_targets(folder)):
        Path(f"{image}.txt").write_text("".join(" ".join(map(str, row)) + "\r\n" for row in rows))
        labels += ["--label", f"{image}.txt"]
    tensors = dumped(cli, *(folder / name for name in (*MODEL, "input.f32")), *labels, "--device", device)
    for head in read_json(folder, "case")["heads"]:
        assert error(tensors[f"{head['layer'] - 1:03}.gradient.f32"], -heads_share(folder, "head_delta", head)) < 1e-3


def test_labels_follow_a_letterboxed_picture(cli):
    write_model(*DETECTOR, net=f"{PICTURES} letter_box=1")
    Image.new("RGB", (40, 20), "red").save("wide.png")
    Path("picture.txt").write_text("1 0.3 0.1 0.2 0.2")
    Path("input.txt").write_text("1 0.3 0.3 0.2 0.1")
    dumped(cli, *MODEL, "wide.png", "--label", "picture.txt")
    dumped(cli, *MODEL, "d", "--label", "input.txt", out="e")
    assert cli("diff", "d", "e").exit_code == 0


@pytest.mark.parametrize("layers", [*NETS, ["dropout"], [CONV, "crop crop_width=3 crop_height=3"]], ids=lambda x: x[-1])
def test_the_back_ends_dump_alike(cli, layers):
    net, x = write_model(*layers, batch=6)
    np.random.default_rng(0).normal(size=net.forward(x).shape).astype("<f4").tofile("dy.f32")
    for device in ("cpu", "reference"):
        dumped(cli, *MODEL, "x.f32", "--gradient", "dy.f32", "--device", device, out=device)
    result = cli("diff", "cpu", "reference", "--atol", 1e-4)
    assert result.exit_code == 0, result.output


def test_convolution_agrees_with_scipy(cli, tmp_path):
    write_case(tmp_path, batch=2, channels=32, side=14)
    dumped(cli, *MODEL, "input.f32")
    result = cli("diff", "d/000.f32", "scipy.f32", "--rtol", 1e-4)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "0 of 12,544 values differ")


@pytest.mark.parametrize(
    ("layers", "words", "status", "message"),
    [
        (CLASSIFIER, ["gone.f32"], 1, "gone.f32: there is no file here"),
        (CLASSIFIER, ["short.f32"], 1, "95 float32 values are not a whole number of 6x4x4 inputs"),
        (CLASSIFIER, ["x.npy"], 1, "this .npy file has a header"),
        (CLASSIFIER, ["."], 1, "holds no manifest.json"),
        (CLASSIFIER, ["other"], 1, "this dump has an input of shape (2, 4, 6, 4)"),
        (CLASSIFIER, ["x.f32", "x.f32"], 2, "Give one INPUT"),
        (CLASSIFIER, ["x.f32", "--label", 1], 1, "a batch of 2, not 1; give --label"),
        (CLASSIFIER, ["x.f32", "--label", 1, "--label", 3], 1, "--label '3' is not a class"),
        (CLASSIFIER, ["x.f32", "--label", 1, "--label", "cat"], 1, "give a number in 0..2"),
        (CLASSIFIER, ["x.f32", "--gradient", "short.f32"], 1, "the last layer gives 2 x 1x1x3 = 6"),
        (CLASSIFIER, ["x.f32", "--gradient", "x.f32", "--label", 1], 2, "not both"),
        ([CONV], ["x.f32", "--label", 1, "--label", 1], 1, "no layer has a loss"),
        (DETECTOR, ["x.f32", "--label", "a.txt", "--label", "a.txt"], 1, "a.txt:2: the net has no such class"),
        (DETECTOR, ["x.f32", "--label", 1, "--label", 1], 1, "1: cannot read the label file"),
    ],
)
def test_bad_input_writes_nothing(cli, layers, words, status, message):
    _, x = write_model(*layers)
    x.ravel()[:95].tofile("short.f32")
    np.save("x.npy", x)
    Path("a.txt").write_text("1 .5 .5 .1 .1\n2 .5 .5 .1 .1\n")
    Path("other").mkdir()
    Path("other/manifest.json").write_text('{"version": 1, "tensors": [{"file": "input.f32", "shape": [2, 4, 6, 4]}]}')
    result = cli("dump", *MODEL, *words, "--out", "d")
    assert (result.exit_code, message in result.stderr, Path("d").exists()) == (status, True, False), result.output


@pytest.mark.parametrize("out", ["d", ".", "x.f32", "x.f32/below"])
def test_nothing_is_overwritten(cli, out):
    write_model(CONV)
    Path("d").mkdir()
    dumped(cli, *MODEL, "x.f32")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    assert cli("dump", *MODEL, "x.f32", "--out", out).exit_code == 1
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_a_full_disk_leaves_nothing_behind(cli, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    write_model(CONV)
    monkeypatch.setattr(Writer, "finish", fail)
    result = cli("dump", *MODEL, "x.f32", "--out", "d")
    assert (result.exit_code, Path("d").exists()) == (1, False)
    assert "d: cannot write: No space left" in result.stderr
