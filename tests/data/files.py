"""Tiny data sets on disk."""

import io

import numpy as np
from PIL import Image

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.errors import UnlabelledError

BOX = "0 0.5 0.5 0.25 0.5\n"


def png(colour=(200, 100, 50), size=(8, 6)):
    buffer = io.BytesIO()
    Image.new("RGB", size, colour).save(buffer, "PNG")
    return buffer.getvalue()


IMAGE = png()


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def pair(stem, label=BOX):
    return {f"{stem}.jpg": IMAGE, f"{stem}.txt": label}


def stems(samples):
    return [sample.image.stem for sample in samples]


def rows(dataset, split="all"):
    return np.concatenate([sample.boxes for sample in dataset.split(split)]).astype(float).round(5).tolist()


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def guarded(shape):
    """A float32 array between guard values, and a check that they are still there."""
    whole = np.full(np.prod(shape) + 128, -7, np.float32)
    return whole[64:-64].reshape(shape), lambda: (whole[:64] == -7).all() and (whole[-64:] == -7).all()


def has_labels(path):
    """Whether `test` would score a detector on this path."""
    try:
        return bool(open_dataset(path))
    except UnlabelledError:
        return False
