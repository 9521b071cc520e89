"""Bad prototxts and caffemodels get a message that names the place and the layer."""

import re
from random import Random

import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.converters.caffe import interpreter
from darknetpy.converters.caffe.importing import import_model
from darknetpy.formats.caffe.schema import NetParameter, array_to_blob
from tests.converters.caffe.caffe_nets import layer, source, write_net

INPUT = source(2, 3, 8, 8)
NET = (
    INPUT
    + layer("Convolution", "conv", "data", "num_output: 4 kernel_size: 3 group: 1 stride: 1 pad: 1 dilation: 1")
    + layer("Pooling", "pool", "conv", "kernel_size: 3 stride: 2 pad: 1")
    + layer("LRN", "norm", "pool", "local_size: 3")
    + layer("Reshape", "fold", "norm", "shape { dim: 0 dim: 4 dim: -1 } axis: 0")
    + layer("InnerProduct", "ip", "fold", "num_output: 5 axis: 1")
)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (layer("Mystery", "x"), "has the unknown type 'Mystery'"),
        (layer("Mystery", "x", settings="depth: 2"), "has the unknown type 'Mystery'"),
        (layer("ReLU", "x", settings="slope: 2"), 'no field named "slope"'),
        (layer("ReLU", "x", "nowhere"), "no earlier layer gives its bottom 'nowhere'"),
        (layer("ReLU", "x", "data data"), "cannot take 2"),
        (layer("Pooling", "x", settings="pool: STOCHASTIC kernel_size: 2"), "use MAX or AVE"),
        (layer("Pooling", "x", settings="kernel_h: 2"), r"kernel_size is \[2, 0\]"),
        (layer("Convolution", "x", settings="num_output: 4 group: 2 kernel_size: 1"), "group 2 must divide"),
        (layer("Convolution", "x", settings="num_output: 4 kernel_size: 9"), "does not fit"),
        (layer("Reshape", "x", settings="shape { dim: 1 dim: -1 }"), "mixes the images"),
        (layer("Softmax", "x", settings="axis: 4"), "names axis 4"),
        (layer("LRN", "x", settings="local_size: 2"), "odd size"),
        (layer("Dropout", "x", settings="dropout_ratio: 1"), "at most"),
    ],
)
def test_a_bad_layer(tmp_path, bad, message):
    (tmp_path / "net.prototxt").write_text(f"{INPUT}# layer {{\n{bad}")
    with pytest.raises(DarknetError, match=rf"net.prototxt:3: layer 'x'.*{message}") as caught:
        import_model(tmp_path / "net.prototxt", None, tmp_path)
    assert (caught.value.path, caught.value.line) == (tmp_path / "net.prototxt", 3)
    assert not re.search(r"layer \d+ \[", caught.value.message)  # the cfg's own layer number would mean nothing


@pytest.mark.parametrize(
    ("blobs", "message"),
    [
        ([], "lacks its weights"),
        ([np.ones((5, 100))], "lacks its blob 1"),
        ([np.ones((100, 5)), np.ones(5)], r"must be \(5, 100\), but is \(100, 5\)"),
        ([np.ones(5)] * 3, "has 2 blobs, but"),
        ([np.ones((5, 100)), np.full(5, np.nan)], "NaN"),
    ],
)
def test_mismatched_weights(tmp_path, blobs, message):
    prototxt, caffemodel, _ = write_net(tmp_path, NET)
    model = NetParameter.FromString(caffemodel.read_bytes())
    del model.layer[-1]
    model.layer.add(name="ip", blobs=map(array_to_blob, blobs))
    caffemodel.write_bytes(model.SerializeToString())
    with pytest.raises(DarknetError, match=rf"net.prototxt:6: layer 'ip'.*{message}"):
        import_model(prototxt, caffemodel, tmp_path)


def test_a_file_cut_anywhere_names_the_layer(tmp_path):
    prototxt, caffemodel, _ = write_net(tmp_path, NET)
    whole = caffemodel.read_bytes()
    for length in range(20, len(whole), 97):
        caffemodel.write_bytes(whole[:length])
        name = "ip" if length > whole.rindex(b"\x02ip") else "conv"
        with pytest.raises(DarknetError, match=f"cut off in layer '{name}'"):
            import_model(prototxt, caffemodel, tmp_path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("lenet-v1/lenet_iter_10000.caffemodel", "cut off in layer 'ip1'"),
        ("cifar10-quick-h5/cifar10_quick_iter_5000.caffemodel.h5", "cut off or damaged"),
    ],
)
def test_a_real_file_cut_short(real, tmp_path, model, message):
    (tmp_path / "cut").write_bytes((real / "caffe" / model).read_bytes()[:300_000])
    with pytest.raises(DarknetError, match=message):
        import_model(real / "caffe/lenet-v1/lenet.prototxt", tmp_path / "cut", tmp_path)


def test_verification_can_fail(tmp_path, monkeypatch):
    monkeypatch.setitem(interpreter.FORWARD, "LRN", lambda layer, blobs, x: x)
    with pytest.raises(DarknetError, match="the conversion changed the outputs"):
        import_model(*write_net(tmp_path, NET)[:2], tmp_path)


def test_damaged_files_convert_or_are_refused(tmp_path):
    prototxt, caffemodel, _ = write_net(tmp_path, NET)
    rng, weights, words, refused = Random(0), caffemodel.read_bytes(), re.findall(r"\S+\s+", NET), 0
    numbers = [index for index, word in enumerate(words) if re.fullmatch(r"-?\d+ ", word)]
    for trial in range(300):
        text, data = list(words), bytearray(weights)
        if trial % 3 == 0:
            text[rng.randrange(len(text))] = rng.choice(["", *words])
        elif trial % 3 == 1:
            text[rng.choice(numbers)] = rng.choice(["0 ", "-1 ", "2 ", "7 ", "2000000000 "])
        else:
            data[rng.randrange(40)] = rng.randrange(256)
        prototxt.write_text("".join(text))
        caffemodel.write_bytes(data)
        try:
            assert import_model(prototxt, caffemodel, tmp_path).verification.difference < 1e-3
        except DarknetError as error:
            refused += 1
            assert "conversion changed" not in str(error)
    assert 150 < refused < 300
