"""Running `convert` as a user does, on small nets with random weights."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from click.testing import CliRunner

import darknetpy
from darknetpy.cli import main
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.network import Network
from tests.nets import cfg_text, randomize

NET = "width=32 height=32 channels=3"
CONV = "conv filters=4 size=3 pad=1 batch_normalize=1 activation=leaky"
DOWN = f"{CONV} stride=2"
FEEDER = "conv filters=14 activation=linear"
YOLO = "yolo classes=2 num=4 anchors=4,5,8,6,12,16,24,20"
REGION = "region classes=2 num=2 anchors=1,1.5,3,2 softmax=1"
DETECTORS = {
    "yolov1": (
        DOWN,
        DOWN,
        "dropout",
        "connected output=48 activation=linear",
        "detection classes=2 side=2 num=2 coords=4",
    ),
    "yolov2": (DOWN, DOWN, FEEDER, REGION),
    "yolov3": (
        DOWN,
        DOWN,
        FEEDER,
        f"{YOLO} mask=2,3",
        "route layers=-3",
        "upsample",
        "route layers=-1,0",
        FEEDER,
        f"{YOLO} mask=0,1",
    ),
    "yolov4": (DOWN, DOWN, FEEDER, f"{YOLO} mask=1,3 scale_x_y=1.05 iou_loss=ciou nms_kind=greedynms"),
}


def run(*words):
    return CliRunner().invoke(main, ["convert", *map(str, words)], catch_exceptions=False)


def write_model(*layers, net=NET, dialect=None, text=None):
    """Writes net.cfg and net.weights here."""
    Path("net.cfg").write_text(text or cfg_text(*layers, net=net))
    source = darknetpy.load("net.cfg", dialect=dialect, device="reference")
    randomize(source.model, source.store)
    source.seen = 640
    source.save("net.weights")
    return source


class Converted(NamedTuple):
    net: Network
    printed: str
    folder: Path

    @property
    def sections(self):
        return read_cfg(self.folder / "model.cfg").sections

    @property
    def kinds(self):
        return [layer.kind for layer in self.net.model.layers]


def converted(*flags, model=("net.cfg", "net.weights"), out="out"):
    """The result as it loads with no flag."""
    done = run(*model, *flags, "--out", out, "--device", "reference")
    assert done.exit_code == 0, done.output
    weights = Path(out, "model.weights")
    net = darknetpy.load(Path(out, "model.cfg"), weights if weights.exists() else None, device="reference")
    return Converted(net, done.stdout, Path(out))


def refusal(*flags, model=("net.cfg", "net.weights"), status=1):
    before = sorted(Path().rglob("*"))
    done = run(*model, *flags, "--out", "refused/deep", "--device", "reference")
    assert done.exit_code == status, done.output
    assert sorted(Path().rglob("*")) == before
    return done.stderr


def picture(model, seed=3):
    return np.random.default_rng(seed).random((2 * model.options.time_steps, *model.input_shape), np.float32)


def assert_same_output(first, second):
    x = picture(first.model)
    expected = first.forward(x).ravel()
    assert np.ptp(expected) > 1e-3
    np.testing.assert_allclose(second.forward(x).ravel(), expected, atol=2e-5 * abs(expected).max())
