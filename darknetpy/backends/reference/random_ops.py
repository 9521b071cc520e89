"""Rules for the operations that generate random numbers from each image's seed."""

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.ops import Crop, Dropout


def _fmix32(bits: np.ndarray) -> np.ndarray:
    """Apply MurmurHash3's 32-bit finalizer."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _random_bits(call: Call, salt: int, count: int) -> np.ndarray:
    """Return `count` random uint32 values for each image."""
    keys = _fmix32(call.seeds[: len(call.inputs[0])].astype(np.uint32) + np.uint32(salt))
    return _fmix32(np.arange(count, dtype=np.uint32) + keys[:, None])


@rule(Dropout)
def dropout(op: Dropout, call: Call) -> Result:
    x = call.inputs[0]
    images, channels, height, width = x.shape
    kept = _random_bits(call, op.salt, x[0].size) >= int(op.probability * 2**32)
    gain = kept.reshape(images, height, width, channels).transpose(0, 3, 1, 2) / x.dtype.type(1 - op.probability)
    return x * gain, lambda dy: [dy * gain]


@rule(Crop)
def crop(op: Crop, call: Call) -> Result:
    x = call.inputs[0]
    margin_y, margin_x = x.shape[2] - op.height, x.shape[3] - op.width
    if call.training:
        choices = _random_bits(call, op.salt, 3) % np.array([margin_y + 1, margin_x + 1, 1 + op.flip])
    else:
        choices = np.tile([margin_y // 2, margin_x // 2, 0], (len(x), 1))
    windows = [
        (image[..., ::-1] if mirror else image)[:, top : top + op.height, left : left + op.width]
        for image, (top, left, mirror) in zip(x, choices, strict=True)
    ]
    return np.stack(windows), lambda dy: [None]
