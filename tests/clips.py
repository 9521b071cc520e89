"""Small videos, and a detector that finds each white cell of an 8x8 grid."""

import struct
from pathlib import Path

import av
import numpy as np

CODECS = {".webm": "libvpx", ".wmv": "wmv2", ".mpg": "mpeg2video", ".mxf": "mpeg2video", ".y4m": "rawvideo"}


def cell(column, noise=0):
    pixels = np.random.default_rng(column).integers(0, noise + 1, (64, 64, 3), np.uint8)
    pixels[8:16, column % 8 * 8 : column % 8 * 8 + 8] = 255
    return pixels


def write_cell_model(classes=1):
    """Write m.cfg and m.weights. Each white cell is an object of every class."""
    Path("m.cfg").write_text(
        f"[net]\nwidth=64\nheight=64\nchannels=3\n[convolutional]\nfilters={5 + classes}\nsize=8\nstride=8\n"
        f"activation=linear\n[yolo]\nclasses={classes}\nnum=1\nanchors=8,8\n"
    )
    biases, weights = np.r_[0, 0, 0, 0, -20, [20] * classes], np.zeros((5 + classes, 192))
    weights[4] = 30 / 192
    Path("m.weights").write_bytes(
        struct.pack("<3iq", 0, 2, 5, 0) + np.r_[biases, weights.ravel()].astype("f").tobytes()
    )
    return "m.cfg", "m.weights"


def write_clip(path, ticks=range(50), options=None, **settings):
    """The frames are at `ticks` twenty-fifths of a second. Return the file's content."""
    with av.open(str(path), "w", container_options=options) as container:
        codec, settings = CODECS.get(Path(path).suffix, "libx264"), {"g": "10", "qmax": "32", **settings}
        stream = container.add_stream(codec, 25, settings, width=64, height=64)
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(cell(tick, noise=90), format="rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path).read_bytes()


def playable_frames(path):
    count = 0
    with av.open(str(path)) as container:
        try:
            for _ in container.decode(video=0):
                count += 1
        except av.InvalidDataError:
            pass
    return count
