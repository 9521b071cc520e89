"""Time darknetpy on a cfg or an ONNX file: ours.py MODEL forward|train [mixed]. Prints milliseconds per image."""

import sys
from pathlib import Path

import numpy as np
from timing import TRAINING_BATCH, inference_ms, report, training_ms

from darknetpy import Trainer, load
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.network import Network
from darknetpy.zoo.catalog import is_onnx

BOXES_PER_IMAGE = 7  # the mean in COCO


def sgd_net(cfg_path: Path, batch: int = TRAINING_BATCH, **options: str) -> Network:
    """Build the net with the same optimizer and batch size as the PyTorch benchmark."""
    cfg = read_cfg(cfg_path)
    for key, value in {"batch": batch, "subdivisions": 1, "adam": 0, "learning_rate": 1e-5}.items():
        cfg.sections[0].set(key, str(value))
    cfg.sections[0].remove("precision")
    return Network(build_model(cfg, quiet=True), **options)


def random_targets(rng: np.random.Generator, classes: int, images: int = TRAINING_BATCH) -> list[np.ndarray]:
    low, high = (0, 0.2, 0.2, 0.05, 0.05), (classes, 0.8, 0.8, 0.4, 0.4)
    rows = rng.uniform(low, high, (images, BOXES_PER_IMAGE, 5)).astype(np.float32)
    rows[..., 0] //= 1
    return list(rows)


def measure(net: Network, mode: str) -> float:
    rng = np.random.default_rng(0)
    if mode == "train":
        crop, (channels, height, width) = net.model.options.train_crop, net.model.input_shape
        x = rng.random((TRAINING_BATCH, channels, crop or height, crop or width), np.float32)
        trainer, targets = Trainer(net), random_targets(rng, net.model.classes)
        return training_ms(lambda: trainer.step(x, targets))
    x = rng.random((1, *net.model.input_shape), np.float32)
    assert np.isfinite(net.forward(x)).all()
    return inference_ms(lambda: net.forward(x))


if __name__ == "__main__":
    cfg, mode, *precision = sys.argv[1:]
    options = {"precision": precision[0] if precision else "float32"}
    report(mode, measure(load(cfg, **options) if is_onnx(cfg) else sgd_net(Path(cfg), **options), mode))
