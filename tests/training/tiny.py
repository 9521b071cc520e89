"""Nets and data sets small enough to train within a test."""

import csv

import numpy as np
from PIL import Image

import darknetpy
from darknetpy.training.recipe.adapt import Machine
from darknetpy.training.recipe.prepare import prepare
from darknetpy.training.request import TrainRequest

NET = """[net]
width=32
height=32
channels=3
batch=4
max_batches=6
adam=1
learning_rate=0.01
"""
BACKBONE = "".join(
    f"[convolutional]\nfilters={filters}\nsize=3\nstride=2\npad=1\nbatch_normalize=1\nactivation=leaky\n"
    for filters in (8, 16, 16)
)
PREDICT = "[convolutional]\nsize=1\nactivation=linear\nfilters="
HEADS = {
    "yolo": f"{PREDICT}85\n[yolo]\nclasses=80\nnum=1\nmask=0\nanchors=12,12\njitter=0.1\n",
    "region": f"{PREDICT}25\n[region]\nclasses=20\nnum=1\nanchors=1.5,1.5\nsoftmax=1\n",
    "detection": "[connected]\noutput=1470\nactivation=linear\n[detection]\nclasses=20\nside=7\nnum=2\ncoords=4\n",
    "softmax": f"{PREDICT}10\n[avgpool]\n[softmax]\n",
}
COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}


def write_cfg(folder, head="yolo", net=NET):
    path = folder / "tiny.cfg"
    path.write_text(net + BACKBONE + HEADS[head])
    return path


def write_squares(root, *, classifier):
    """Each 40x32 picture has one coloured square; there are 24 to train on and 9 to validate."""
    rng = np.random.default_rng(0)
    for number in range(33):
        name, colour = list(COLOURS.items())[number % 3]
        left, top = rng.integers(2, 23), rng.integers(2, 17)
        pixels = rng.integers(90, 130, (32, 40, 3), dtype=np.uint8)
        pixels[top : top + 12, left : left + 15] = colour
        folder = root / ("train" if number < 24 else "valid") / (name if classifier else "")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        if not classifier:
            (folder / f"{number}.txt").write_text(f"{number % 3} {(left + 7.5) / 40} {(top + 6) / 32} 0.375 0.375\n")
    if not classifier:
        (root / "colours.names").write_text("\n".join(COLOURS))
    return root


def last_net(run):
    return darknetpy.load(run / "model.cfg", run / "last.weights", precision="float32")


def metrics(run):
    with (run / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def prepared(cfg, data, overrides=None, *, recipe="cfg", cores=2, memory=1 << 40, ranks=1, bfloat16=False, **request):
    machine = Machine(cores, memory, ranks, bfloat16)
    return prepare(TrainRequest(data, cfg, overrides=overrides or {}, recipe=recipe, **request), machine)
