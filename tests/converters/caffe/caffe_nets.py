"""Small Caffe nets for tests: written as text, given random weights, and run in OpenCV."""

import cv2
import numpy as np

import darknetpy
from darknetpy.converters.caffe.arrays import Arrays
from darknetpy.converters.caffe.importing import import_model
from darknetpy.converters.caffe.inputs import stated_dims
from darknetpy.converters.caffe.translation import KNOWN_TYPES, Translation
from darknetpy.converters.caffe.wiring import wire
from darknetpy.formats.caffe.net import read_net
from darknetpy.formats.caffe.schema import NetParameter, array_to_blob

SETTINGS = {"InnerProduct": "inner_product", "BatchNorm": "batch_norm", "SoftmaxWithLoss": "loss"}


def source(*dims, name="data"):
    return f'input: "{name}" input_shape {{ {listed("dim", dims)} }}\n'


def listed(key, values):
    return " ".join(f"{key}: {value}" for value in values)


def layer(kind, name, bottoms="data", settings="", more="", top=None):
    wiring = listed("bottom", (f'"{bottom}"' for bottom in bottoms.split()))
    settings = f"{SETTINGS.get(kind, kind.lower())}_param {{ {settings} }}" if settings else ""
    return f'layer {{ name: "{name}" type: "{kind}" {wiring} top: "{top or name}" {settings} {more} }}\n'


def translated(folder, text, dims=None):
    (folder / "net.prototxt").write_text(text)
    wiring = wire(read_net(folder / "net.prototxt", KNOWN_TYPES), KNOWN_TYPES)
    translation = Translation(wiring, dims or stated_dims(wiring), Arrays(None, {}))
    translation.run()
    return translation


def write_net(folder, text, dims=None):
    """The paths of the prototxt and the caffemodel, and the blobs by layer name."""
    blobs = {layer.name: arrays for layer, arrays in translated(folder, text, dims).arrays.taken.items()}
    model = NetParameter()
    for name, arrays in blobs.items():
        model.layer.add(name=name, blobs=map(array_to_blob, arrays))
    (folder / "net.caffemodel").write_bytes(model.SerializeToString())
    return folder / "net.prototxt", folder / "net.caffemodel", blobs


def imported(prototxt, caffemodel, folder, device="cpu", **flags):
    report = import_model(prototxt, caffemodel, folder / "out", **flags)
    return darknetpy.load(folder / "out/model.cfg", folder / "out/model.weights", device=device), report


def in_opencv(prototxt, caffemodel, x):
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(caffemodel))
    net.enableFusion(False)
    net.setInput(np.ascontiguousarray(x, np.float32))
    return net.forward()


def assert_close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found.ravel(), expected.ravel(), rtol=0, atol=tolerance * np.abs(expected).max())


def noise(*dims):
    return np.random.default_rng(1).standard_normal(dims, np.float32)
