"""Nets that are nothing but a head, and seeded random cases for them."""

import numpy as np

from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.formats.cfg import parse_cfg
from darknetpy.layers.heads.base import LossContext
from darknetpy.network.model import build_model

INPUT_SIZE = (48, 80)  # height, width
TREE = (-1, -1, 0, 0, 0, 1, 1, 2, 2)
YOLO = {"classes": 3, "num": 2, "anchors": (14, 9, 38, 30)}
DETECTORS = {
    "yolo": (YOLO, (16, 3, 5)),
    "Gaussian_yolo": (YOLO, (24, 3, 5)),
    "region": (YOLO | {"anchors": (1, 1, 2, 2)}, (16, 3, 5)),
    "detection": ({"classes": 3, "num": 2, "side": 3, "coords": 4}, (117, 1, 1)),
}


def section(name, keys):
    values = {key: ",".join(map(str, value)) if isinstance(value, tuple) else value for key, value in keys.items()}
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in values.items())


def model_of(name, keys, shape, dialect=None, path="net.cfg"):
    net = section("net", dict(zip(("channels", "height", "width"), shape, strict=True)))
    return build_model(parse_cfg(net + section(name, keys), path), dialect)


def output_of(model, x):
    """In channels-last memory, as the cpu back end gives it."""
    trace = model.trace(len(x))
    program = ReferenceStore(trace.graph, x.dtype).compile(trace.graph)
    program.forward(x)
    return program.output(trace.outputs[-1]).transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


def loss_of(model, x, truths, seen=10**6, seed=0):
    context = LossContext(seen, INPUT_SIZE, np.random.default_rng(seed))
    return model.layers[-1].loss(output_of(model, x), truths, context)


def write_tree(folder, parents=TREE):
    path = folder / "classes.tree"
    path.write_text("".join(f"node{node} {parent}\n" for node, parent in enumerate(parents)))
    return path


def random_truths(rng, classes, edges=True):
    """Three images: one empty, the others with shared cells, repeated boxes and centres on the border."""
    truths = [np.zeros((0, 5), np.float32)]
    for _ in range(2):
        rows = np.column_stack(
            [rng.integers(classes, size=9), rng.uniform(0.02, 0.98, (9, 2)), rng.uniform(0.1, 0.7, (9, 2))]
        )
        rows[3] = rows[0]
        rows[4, 1:] = rows[1, 1:]
        rows[5, 1:] = rows[1, 1:] * rng.uniform(0.97, 1, 4)
        if edges:
            rows[6, 1:3], rows[7, 1:3] = (0, 1), (1, 0)
        truths.append(rows.astype(np.float32))
    return [truths[index] for index in rng.permutation(3)]


def pick(rng, **choices):
    """One value for each key; None leaves the key out."""
    chosen = {key: values[rng.integers(len(values))] for key, values in choices.items()}
    return {key: value for key, value in chosen.items() if value is not None}


def random_masked_case(rng, name):
    """The keys and an input for a [yolo] or [Gaussian_yolo] of three classes."""
    keys = {"classes": 3, "num": 4, "anchors": (14, 9, 22, 20, 38, 14, 44, 30)} | pick(
        rng,
        mask=[None, (1, 2), (3, 0, 2)],
        scale_x_y=[None, 1.1, 2],
        ignore_thresh=[0.2, 0.5, 0.7],
        truth_thresh=[None, None, 0.4],
        iou_thresh=[None, 0.213, 0.4],
        iou_thresh_kind=["iou", "giou", "diou", "ciou"],
        iou_loss=["mse", "iou", "giou", "diou", "ciou"],
        iou_normalizer=[None, 0.07],
        obj_normalizer=[None, 0.4],
        cls_normalizer=[None, 0.5],
        max_delta=[None, 2],
        objectness_smooth=[0, 1],
        label_smooth_eps=[None, 0.1],
        counters_per_class=[None, (30, 0, 20)],
    )
    if name == "yolo":
        keys |= pick(rng, new_coords=[0, 1], focal_loss=[0, 0, 1])
    else:
        keys |= pick(rng, uc_normalizer=[None, 0.3], yolo_point=["center", "left_top", "right_bottom"])
    entries = 8 if name == "yolo" else 12
    x = rng.normal(0, 0.6, (3, len(keys.get("mask", range(4))), entries, 3, 5))
    x[:, :, -3:] -= 1.2  # so that some slots believe in no class
    return keys, (1 / (1 + np.exp(-x)) if keys.get("new_coords") else x).reshape(3, -1, 3, 5)


def random_region_case(rng, folder):
    keys = {"classes": len(TREE), "num": 3, "anchors": (0.8, 0.6, 1.4, 1.5, 2.9, 1.1)} | pick(
        rng,
        softmax=[0, 1],
        tree=[None, None, write_tree(folder)],
        bias_match=[0, 1],
        rescore=[0, 1],
        thresh=[0.2, 0.6],
        classfix=[0, 0, -1, 1, 2],
        coord_scale=[1, 2],
        object_scale=[1, 5],
        noobject_scale=[1, 0.5],
        class_scale=[1, 1.5],
    )
    keys["focal_loss"] = keys["softmax"] * rng.integers(2)
    return keys, rng.normal(0, 0.6, (3, 3 * (5 + len(TREE)), 3, 5))
