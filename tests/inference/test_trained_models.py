"""Other people's trained models give what OpenCV 4.14 and C Darknet get from them."""

import gzip

import cv2
import numpy as np
import pytest

import darknetpy
from darknetpy.inference.predict import class_scores
from darknetpy.layers.heads.yolo import Yolo

# The picture, how many detections OpenCV gives, and the best of them as (name, score, box).
DETECTORS = {
    "yolo-fastest-1.1": (
        "dog",
        7,
        [
            ("car", 0.90, [454, 76, 231, 104]),
            ("dog", 0.65, [123, 221, 242, 295]),
            ("cat", 0.57, None),
            ("bicycle", 0.53, None),
        ],
    ),
    "mobilenetv2-yolov3-nano-voc": (
        "dog",
        3,
        [("dog", 0.99, [122, 202, 193, 361]), ("car", 0.98, [479, 87, 212, 83]), ("car", 0.66, None)],
    ),
    "yoloface-500k-v2": ("scream", 1, [("Face", 0.51, [161, 233, 42, 80])]),
    "yoloface-50k": ("scream", 4, [("Face", 0.60, [146, 202, 73, 82])]),
    "yolo-lite-voc": (
        "dog",
        3,
        [
            ("bicycle", 0.97, [164, 138, 430, 314]),
            ("dog", 0.79, [126, 186, 298, 352]),
            ("car", 0.65, [433, 82, 124, 71]),
        ],
    ),
}


def load(real, name, weights="*.weights", names="*.names"):
    cfg, weights, names = (
        next((real / "darknet-models" / name).glob(pattern)) for pattern in ("*.cfg", weights, names)
    )
    return darknetpy.load(cfg, weights, names=names)


def assert_best(found, expected, scale, score_error, pixels):
    assert [detection.name for detection in found[:2]][: len(expected)] == [name for name, _, _ in expected[:2]]
    for name, score, box in expected:
        assert any(
            detection.name == name
            and detection.score == pytest.approx(score, abs=score_error)
            and (box is None or np.multiply(detection.box, scale) == pytest.approx(box, abs=pixels))
            for detection in found
        ), (name, found)


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors(real, name, monkeypatch):
    picture, count, expected = DETECTORS[name]
    net, path = load(real, name), real / "darknet-models" / "images" / f"{picture}.jpg"
    assert_best(net.detect(path), expected, 1, score_error=0.05, pixels=6)

    # OpenCV scales pictures otherwise than Darknet. On its pixels, the figures agree to their last digit.
    pixels, (_, height, width) = cv2.imread(str(path))[..., ::-1], net.model.input_shape
    monkeypatch.setattr(Yolo, "distance_power", None)  # nor does it read `nms_kind`
    found = net.detect(cv2.resize(pixels, (width, height)))
    assert_best(found, expected, [pixels.shape[1] / width, pixels.shape[0] / height] * 2, score_error=0.006, pixels=1)
    cutoff = 0.5 if name == "yolo-lite-voc" else 0.25  # OpenCV takes a [region]'s `thresh` as a least score
    assert sum(detection.score > cutoff for detection in found) == count


def test_mnist_lenet(real):
    digits, labels = (
        np.frombuffer(gzip.decompress((real / "mnist" / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    net = load(real, "mnist-lenet", names="*.names.list")
    scores = np.concatenate(list(class_scores(net, list(digits.reshape(-1, 28, 28)[:1000]))))
    assert np.sum(scores.argmax(axis=1) == labels[:1000]) == 945


def test_cifar_small(real):
    net, folder = load(real, "cifar-small", "*.backup", "*.labels"), real / "datasets" / "cifar10-sample"
    assert darknetpy.evaluate(net, folder, "all").top1 == 0.76
    in_top2 = [path.parent.name in [guess.name for guess in net.classify(path, 2)] for path in folder.glob("*/*.jpg")]
    assert np.mean(in_top2) == 0.89
