"""Other people's Caffe models, against their published figures, Caffe's stored outputs and OpenCV."""

import numpy as np
import pytest

import darknetpy
from tests.converters.caffe.caffe_nets import assert_close, imported, in_opencv, noise

CIFAR = {"mean": (125.3, 123.0, 113.9)}
LAYERS = (
    "batch_norm concat convolution dropout inner_product lrn_channels lrn_spatial pooling_ave pooling_max relu softmax"
)


def files(real, folder, prototxt):
    folder = real / "caffe" / folder
    return folder / f"{prototxt}.prototxt", next(folder.glob(f"{prototxt if 'det' in prototxt else '*'}.caffemodel*"))


@pytest.mark.parametrize(
    ("folder", "prototxt", "flags", "data", "top1"),
    [
        ("lenet-v1", "lenet", {}, "mnist", 0.9905),
        ("lenet-v1", "lenet_train_test", {}, "mnist", 0.9905),
        ("cifar10-quick-v1", "cifar10_quick", CIFAR, "datasets/cifar10-sample", 0.695),
        ("cifar10-quick-h5", "cifar10_quick_train_test", CIFAR, "datasets/cifar10-sample", 0.745),
    ],
)
def test_published_accuracy(real, tmp_path, folder, prototxt, flags, data, top1):
    net, _ = imported(*files(real, folder, prototxt), tmp_path, **flags)
    if flags:  # CIFAR-10 numbers its classes in alphabetical order
        net.names = tuple(sorted(path.name for path in (real / data).iterdir() if path.is_dir()))
    scores = darknetpy.evaluate(net, real / data)
    assert scores.top1 == pytest.approx(top1)


@pytest.mark.parametrize(
    ("folder", "prototxt", "dims"),
    [
        ("lenet-v1", "lenet", (2, 1, 28, 28)),
        ("cifar10-quick-v1", "cifar10_quick", (2, 3, 32, 32)),
        ("mtcnn", "det1", (1, 3, 12, 12)),
        ("mtcnn", "det1", (1, 3, 37, 50)),
        ("mtcnn", "det2", (3, 3, 24, 24)),
        ("mtcnn", "det3", (2, 3, 48, 48)),
    ],
)
def test_outputs_match_opencv(real, tmp_path, folder, prototxt, dims):
    paths = files(real, folder, prototxt)
    assert_close(imported(*paths, tmp_path)[0].forward(noise(*dims)), in_opencv(*paths, noise(*dims)))


def test_yoloface_becomes_plain_darknet_and_matches_its_original(real, tmp_path):
    net, _ = imported(*files(real, "yoloface-500k-v2", "yoloface-500k-v2"), tmp_path)
    kinds = {"convolutional", "shortcut", "route", "maxpool", "avgpool", "scale_channels", "upsample"}
    assert {layer.kind for layer in net.model.layers} == kinds
    folder = real / "darknet-models/yoloface-500k-v2"
    original = darknetpy.load(next(folder.glob("*.cfg")), next(folder.glob("*.weights")))
    x = np.random.default_rng(0).random((1, 3, 288, 352), np.float32)
    sizes = np.arange(18) % 6 // 2 == 1  # the channels that [yolo] leaves raw
    assert_close(net.forward(x)[:, sizes], original.forward(x)[:, sizes], 5e-3)


@pytest.mark.parametrize("name", LAYERS.split())
def test_caffes_stored_outputs(real, tmp_path, name, device):
    stem = real / f"opencv-layers/caffe/layer_{name}"
    caffemodel = stem.with_suffix(".caffemodel")
    net, _ = imported(stem.with_suffix(".prototxt"), caffemodel if caffemodel.exists() else None, tmp_path, device)
    found, expected = net.forward(np.load(stem.parent / "blob.npy")), np.load(stem.with_suffix(".npy"))
    assert found.shape[-1] == expected.shape[-1]
    assert_close(found, expected, 1e-5)
