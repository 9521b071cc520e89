"""Tiny nets whose answers are known."""

import numpy as np

import darknetpy
from tests.layers.heads.bare import section


def net_with(folder, layers, arrays, net=(), **options):
    size = {"width": 32, "height": 32, "channels": 3, **dict(net)}
    (folder / "net.cfg").write_text(section("net", size) + layers)
    values = np.concatenate([np.ravel(array) for array in arrays]).astype("<f4")
    (folder / "net.weights").write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.tobytes())
    return darknetpy.load(folder / "net.cfg", folder / "net.weights", **options)


def constant_detector(folder, slots, head=(), **options):
    """Whatever the picture, it gives these rows of (x, y, w, h, objectness, class 0, class 1)."""
    outputs = np.array(slots, float)
    outputs[:, 2:4] **= 0.5  # a side is 4t² anchors, and an anchor is a quarter of the input
    keys = {"classes": 2, "num": len(slots), "anchors": (8, 8) * len(slots), "new_coords": 1, **dict(head)}
    layers = f"[avgpool]\n[convolutional]\nfilters={outputs.size}\nactivation=relu\n" + section("yolo", keys)
    return net_with(folder, layers, [outputs, np.zeros((outputs.size, 3))], **options)


def colour_classifier(folder, weights=None, softmax=(), **options):
    """By default its classes are red, green and blue."""
    weights = 5 * np.eye(3) if weights is None else weights
    layers = (
        f"[avgpool]\n[connected]\noutput={len(weights)}\nactivation=linear\n{section('softmax', dict(softmax))}[cost]\n"
    )
    return net_with(folder, layers, [np.zeros(len(weights)), weights], **options)
