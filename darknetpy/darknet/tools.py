"""`detector calc_anchors` and `partial`, which prepare a training run."""

from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from darknetpy.boxes import size_iou
from darknetpy.darknet.output import make_way, show, write_text
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.errors import DarknetError, log
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.weights import open_weights, write_weights
from darknetpy.network.model import build_model
from darknetpy.network.model_files import find_cfg
from darknetpy.network.weights import match
from darknetpy.training.recipe.anchors import cluster_anchors

MAX_GRID_SIDE = 32  # YOLOv2's anchors are in grid cells, so a width up to this gives fractions.
_FINE_SIDE = 100_000  # Anchors are clustered in whole pixels of an image this large.


def calc_anchors(data: Path, count: int, width: int, height: int) -> None:
    dataset = open_dataset(data)
    samples = dataset.split("train")
    boxes = np.concatenate([sample.boxes for sample in samples])
    if len(boxes) < count:
        raise DarknetError(f"{len(boxes)} boxes are too few for {count} anchors; lower -num_of_clusters", data)
    anchors = cluster_anchors(boxes[:, 3:] * _FINE_SIDE, count) / _FINE_SIDE
    iou = np.max([size_iou(boxes[:, 3:], anchor) for anchor in anchors], axis=0).mean()
    number = "{:.4f}" if width <= MAX_GRID_SIDE else "{:3.0f}"
    text = ", ".join(f"{number},{number}".format(*anchor) for anchor in anchors * (width, height))
    counts = np.bincount(boxes[:, 0].astype(np.intp), minlength=len(dataset.names))
    counters = "counters_per_class = " + ", ".join(map(str, counts))
    write_text(Path("counters_per_class.txt"), counters, r"counters_per_class = [\d, ]+\Z")
    write_text(Path("anchors.txt"), text, r"[\d., ]+\Z")
    show(f"\n num_of_clusters = {count}, width = {width}, height = {height} ")
    show(f" read labels from {len(samples)} images \n\n{counters}\n\n avg IoU = {100 * iou:.2f} % ")
    show(f"\nSaving anchors to the file: anchors.txt \nanchors = {text}")


def write_backbone(cfg: Path, weights: Path, out: Path, layers: int) -> None:
    """Write the weights of the first `layers` layers, as a backbone that has seen no images."""
    file = open_weights(weights)
    held = match(build_model(read_cfg(find_cfg(cfg))), file, partial=True).layers
    if layers > len(held):
        raise DarknetError(f"the file holds {len(held)} layers, not {layers}; ask for fewer", weights)
    values = file.read(0, sum(prod(stored.shape) for arrays in held[:layers] for stored in arrays))
    header = replace(file.header, seen=0)
    is_written = out.is_file() and out.stat().st_size == header.size + values.nbytes
    if not (is_written and out.read_bytes()[header.size :] == values.tobytes() and not open_weights(out).header.seen):
        write_weights(make_way(out), header, [values])
    log.info(f"Saved the first {layers} layers in {out}")
