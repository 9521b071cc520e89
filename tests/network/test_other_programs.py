"""Weights that we train give the same detections in OpenCV 4 and in Debian's darknet."""

import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

import darknetpy

SIDE, BATCH, THRESH = 64, 8, 0.22  # OpenCV drops scores under 0.2
NAMES = ("red", "green")


def convolution(filters, size=3, stride=1, last=""):
    rest = f"activation={last}" if last else "batch_normalize=1\nactivation=leaky"
    return f"[convolutional]\nfilters={filters}\nsize={size}\nstride={stride}\npad=1\n{rest}\n"


def two_scales(keys="", activation="linear"):
    coarse, fine = (
        convolution(14, 1, last=activation)
        + f"[yolo]\nclasses=2\nnum=4\nmask={mask}\nanchors=14,14,16,26,28,18,28,28\n{keys}"
        for mask in ("2,3", "0,1")
    )
    return f"{coarse}[route]\nlayers=-3\n[upsample]\nstride=2\n[route]\nlayers=-1,3\n{fine}"


BACKBONE = (convolution(8) + "[maxpool]\nsize=2\nstride=2\n") + "".join(convolution(16, stride=2) for _ in range(3))
HEADS = {
    "v1": "[connected]\noutput=48\nactivation=linear\n[detection]\nclasses=2\ncoords=4\nside=2\nnum=2\nsqrt=1\n",
    "v2": convolution(14, 1, last="linear")
    + "[region]\nclasses=2\ncoords=4\nnum=2\nanchors=1,1,1.8,1.8\nsoftmax=1\nobject_scale=5\nthresh=0.2\n",
    "v3": two_scales(),
    "v4": two_scales("scale_x_y=1.1\niou_loss=ciou\niou_normalizer=0.07\n"),
    "v7": two_scales("scale_x_y=2\nnew_coords=1\nobj_normalizer=4\n", "logistic"),
}


def scene(rng, height=SIDE, width=SIDE):
    """Two coloured boxes on noise."""
    pixels, rows = rng.integers(80, size=(height, width, 3), dtype=np.uint8), []
    for class_id in (0, 1):
        w, h = rng.integers(14, 30, 2)
        left, top = rng.integers(width - w), rng.integers(height - h)
        pixels[top : top + h, left : left + w, class_id] = 255
        rows.append([class_id, (left + w / 2) / width, (top + h / 2) / height, w / width, h / height])
    return pixels, rows


def trained(folder, version, options="", dialect=None):
    """The net as it loads from the files that it was saved to."""
    size = f"[net]\nwidth={SIDE}\nheight={SIDE}\nchannels=3\nbatch={BATCH}\nadam=1\nlearning_rate=0.01\n"
    cfg, weights = folder / "net.cfg", folder / "net.weights"
    cfg.write_text(size + options + BACKBONE + HEADS[version])
    net, rng = darknetpy.load(cfg, dialect=dialect, threads=1), np.random.default_rng(0)
    trainer = darknetpy.Trainer(net)
    for _ in range(150):
        pictures, truths = zip(*(scene(rng) for _ in range(BATCH)), strict=True)
        x = np.transpose(pictures, (0, 3, 1, 2)) / np.float32(255)
        trainer.step(x, truths)
    net.estimate_statistics([x])
    net.save(weights)
    return darknetpy.load(cfg, weights, dialect=dialect, threads=1)


def ours(net, pictures, nms=0.45):
    """Rows of (picture, class, score, left, top, right, bottom)."""
    return [
        [index, found.class_id, found.score, *found.box[:2], *np.add(found.box[:2], found.box[2:])]
        for index, pixels in enumerate(pictures)
        for found in net.detect(pixels, THRESH, nms)
    ]


def assert_same(got, expected):
    """Each detection that is clear of the threshold has a twin on the other side."""
    got, expected = np.reshape(got, (-1, 7)), np.reshape(expected, (-1, 7))
    assert len(expected) >= 4
    close = (abs(got[:, None] - expected) <= [0, 0, 0.002, 0.1, 0.1, 0.1, 0.1]).all(axis=2)
    assert close.any(axis=1)[got[:, 2] > THRESH + 0.002].all()
    assert close.any(axis=0)[expected[:, 2] > THRESH + 0.002].all()


@pytest.mark.parametrize("version", ["v2", "v3", "v4", "v7"])
def test_opencv(version, tmp_path):
    net, pictures = trained(tmp_path, version), [scene(np.random.default_rng(seed))[0] for seed in range(8)]
    judge, expected = cv2.dnn.readNetFromDarknet(str(tmp_path / "net.cfg"), str(tmp_path / "net.weights")), []
    for index, pixels in enumerate(pictures):
        judge.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255))
        rows = np.concatenate(judge.forward(judge.getUnconnectedOutLayersNames()))
        corners, sides = SIDE * (rows[:, :2] - rows[:, 2:4] / 2), SIDE * rows[:, 2:4]
        for class_id, scores in enumerate(rows[:, 5:].T):
            for best in cv2.dnn.NMSBoxes(np.hstack([corners, sides]).tolist(), scores, THRESH, 0.45):
                box = np.r_[corners[best], corners[best] + sides[best]].clip(0, SIDE)
                expected.append([index, class_id, scores[best], *box])
    assert_same(ours(net, pictures, 0.4 if version == "v2" else 0.45), expected)  # its [region] suppresses by itself


@pytest.fixture
def darknet():
    if not (program := shutil.which("darknet")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Debian's darknet is not installed")
    return program


@pytest.mark.parametrize(("version", "dialect"), [("v1", None), ("v2", None), ("v3", None), ("v3", "pjreddie")])
def test_debians_darknet(darknet, version, dialect, tmp_path):
    net = trained(tmp_path, version, "" if dialect else "letter_box=1\n", dialect)
    # It does not undo the letterbox for [detection], and at some heights a rounding slip blackens its last row.
    height, width = (SIDE, SIDE) if version == "v1" else (51, 75)
    pictures = [scene(np.random.default_rng(seed), height, width)[0] for seed in range(8)]
    for index, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    (tmp_path / "valid.txt").write_text("".join(f"{index}.png\n" for index in range(len(pictures))))
    (tmp_path / "net.names").write_text("".join(f"{name}\n" for name in NAMES))
    (tmp_path / "net.data").write_text("valid=valid.txt\nnames=net.names\nresults=.\n")
    command = [darknet, "detector", "valid", "net.data", "net.cfg", "net.weights", "-out", "found-"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)

    expected = [
        [index, class_id, score, *np.subtract(corners, 1)]  # it counts pixels from 1
        for class_id, name in enumerate(NAMES)
        for index, score, *corners in np.loadtxt(tmp_path / f"found-{name}.txt", ndmin=2)
        if score > THRESH
    ]
    got = np.reshape(ours(net, pictures), (-1, 7))
    got[:, 3:5], got[:, 5:] = got[:, 3:5].clip(min=0), got[:, 5:].clip(max=(width - 1, height - 1))
    assert_same(got, expected)
