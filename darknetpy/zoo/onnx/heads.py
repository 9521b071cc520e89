"""Recognises a detector's tail by what it computes, since exporters write the same decoding in many ways.

Each way of reading the prediction layers is tried against the tail's tensors from one run in ONNX Runtime.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, permutations, product
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from darknetpy.backends.reference.activations import sigmoid, softmax
from darknetpy.errors import DarknetError
from darknetpy.layers.heads.box_codes import BOX_CODES, EDGES
from darknetpy.layers.heads.gaussian_yolo import DEVIATIONS, MEANS, POINTS
from darknetpy.layers.heads.yolo_v1 import YoloV1
from darknetpy.zoo.onnx.outline import Outline
from darknetpy.zoo.onnx.source import Source

MAX_ANCHORS = 16  # of one level


class Level(NamedTuple):
    """One head section. `layers` are the outline's ends that feed it: any for the boxes, and then the classes'."""

    kind: str
    layers: list[str]
    keys: dict[str, Any]


class _Tables(NamedTuple):
    """The rows that belong to one level, from each tensor of the tail that has a row for every prediction."""

    rows: list[np.ndarray]
    size: np.ndarray  # the input's width and height

    def has_boxes(self, boxes: np.ndarray) -> bool:
        """`boxes` are centres and sides as fractions. A tail may also have them in pixels, or as corners."""
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        return self.starts_with(*(form * unit for form in (boxes, corners) for unit in (1, np.tile(self.size, 2))))

    def starts_with(self, *forms: np.ndarray) -> bool:
        return any(_is_close(rows[:, :EDGES], form) for rows in self.rows for form in forms)

    def has_scores(self, classes: np.ndarray, objectness: np.ndarray | float) -> bool:
        count = classes.shape[1]
        return any(_is_close(rows[:, -count:], form) for rows in self.rows for form in (classes, classes * objectness))


def find_levels(source: Source, outline: Outline, run: Mapping[str, np.ndarray], size: Sequence[int]) -> list[Level]:
    def area(name: str) -> int:
        return int(np.prod(run[name].shape[2:]))

    # Our exports end in the final boxes and scores, which tell apart more kinds of head than the steps before them.
    is_final = source.is_ours and {"boxes", "scores"} <= run.keys()
    tensors = [run[name] for name in (("boxes", "scores") if is_final else outline.tail_outputs)]
    finest_first = [list(names) for _, names in groupby(sorted(outline.ends, key=area, reverse=True), area)]
    for groups in (finest_first, finest_first[::-1]):
        cells = np.cumsum([0, *(area(names[0]) for names in groups)])
        for anchors in range(1, MAX_ANCHORS + 1 if len(groups) == len(outline.ends) else 2):
            tables, levels = list(_tables(tensors, anchors * cells[-1])), list[Level]()
            for names, first, end in zip(groups, anchors * cells, anchors * cells[1:], strict=False):
                own = _Tables([table[first:end] for table in tables], np.array(size))
                maps = {name: _channels_last(run[name][0]) for name in names}
                with np.errstate(all="ignore"):
                    found = tables and (_anchor_free(maps, own) or _anchored(maps, own, anchors))
                levels += [found] if found else []
            if len(levels) == len(groups) > 0:
                return _with_shared_anchors(levels)
    if len(outline.ends) == 1 and (level := _yolo_v1(outline.ends[0], run[outline.ends[0]][0], tensors)):
        return [level]
    if not outline.tail:
        raise DarknetError("this is neither a classifier nor a YOLO with its decoding of boxes", source.path)
    message = "from here on, the graph is no YOLO's decoding of boxes; masks, keypoints and rotated boxes are not read"
    raise source.error(outline.tail[0], message)


def _channels_last(output: np.ndarray) -> np.ndarray:
    columns = output.shape[-1] if output.ndim > 1 else 1
    return output.reshape(len(output), -1, columns).transpose(1, 2, 0).astype(np.float64)


def _tables(tensors: Sequence[np.ndarray], count: int) -> Iterator[np.ndarray]:
    for tensor in (tensor for tensor in tensors if getattr(tensor, "ndim", 0) == 3 and tensor.dtype == np.float32):
        yield from (table for table in (tensor[0], tensor[0].T) if len(table) == count)


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = 1e-6 + 2e-3 * np.median(abs(expected))  # The tail's constants may have been rounded to float16.
    return found.shape == expected.shape and bool(np.mean(np.isclose(found, expected, 2e-3, tolerance)) > 0.99)


def _grid(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's column and row, and the counts of both."""
    return np.indices(maps.shape[:2])[::-1].reshape(2, -1).T, np.array(maps.shape[1::-1])


def _anchor_free(maps: Mapping[str, np.ndarray], tables: _Tables) -> Level | None:
    for names in permutations(maps) if len(maps) <= 3 else ():
        cells, counts = _grid(maps[names[0]])
        layers = [maps[name].reshape(len(cells), -1) for name in names]
        raw, *objectness, classes = layers if layers[1:] else np.hsplit(layers[0], [EDGES])
        if not objectness and raw.shape[1] % EDGES == 1:
            raw, *objectness = np.hsplit(raw, [-1])
        channels, has_objectness = raw.shape[1], [each.shape[1] for each in objectness] == [1]
        if channels % EDGES or (objectness and not has_objectness) or not classes.size:
            continue
        if not tables.has_scores(sigmoid(classes), sigmoid(objectness[0]) if objectness else 1):
            continue
        for name in ["distribution"] if channels > EDGES else ["distance", "log", "centre"]:
            before, after = np.hsplit(BOX_CODES[name].distances(raw), 2)
            boxes = np.hstack([cells + 0.5 + (after - before) / 2, before + after]) / np.tile(counts, 2)
            # YOLOX leaves the decoding to its caller.
            if tables.has_boxes(boxes) or (name == "centre" and objectness and tables.starts_with(raw)):
                keys = {"classes": classes.shape[1], "box_code": name} | ({"objectness": 1} if objectness else {})
                return Level("anchor_free", list(names), keys)
    return None


def _anchored(maps: Mapping[str, np.ndarray], tables: _Tables, anchors: int) -> Level | None:
    (name, output), *others = maps.items()
    (cells, counts), entries = _grid(output), output.shape[2] // anchors
    if others or output.shape[2] % anchors or entries <= EDGES + 1:
        return None
    # Our exports list the anchors of each cell, and YOLOv5's the cells of each anchor.
    by_anchor = [rows.reshape(anchors, len(cells), -1).swapaxes(0, 1).reshape(rows.shape) for rows in tables.rows]
    tables = tables._replace(rows=tables.rows + by_anchor)
    for kind, keys, raw, classes, objectness in _readings(output.reshape(-1, entries)):
        for rows in tables.rows if classes.size and tables.has_scores(classes, objectness) else ():
            if rows.shape[1] < EDGES:
                continue
            is_in_pixels, point = np.median(rows[:, :2]) > 2, POINTS[keys.get("yolo_point", "center")]
            boxes = rows[:, :EDGES] / np.tile(tables.size if is_in_pixels else np.ones(2), 2)
            boxes, raw = (each.reshape(len(cells), anchors, EDGES) for each in (boxes, raw))
            if fit := _fit(boxes, raw, cells, counts, point):
                sides, scale, is_squared = fit
                keys |= {"classes": classes.shape[1]} | ({"scale_x_y": scale} if scale != 1 else {})
                keys |= {"new_coords": 1} if is_squared else {}
                units = counts if kind == "region" else tables.size
                return Level(kind, [name], keys | {"anchors": [float(f"{side:.6g}") for side in (sides * units).flat]})
    return None


def _readings(raw: np.ndarray) -> Iterator[tuple[str, dict[str, Any], np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each kind of head with anchors: its keys, and the raw boxes, classes and objectness that it would read."""
    gates, box, classes = sigmoid(raw), raw[:, :EDGES], raw[:, EDGES + 1 :]
    objectness = gates[:, EDGES, None]
    yield "yolo", {}, box, sigmoid(classes), objectness
    yield "region", {"softmax": 1}, box, softmax(classes, axis=1), objectness
    yield "region", {}, box, classes, objectness
    for point in POINTS if raw.shape[1] > 2 * EDGES else ():
        certainty = gates[:, 2 * EDGES, None] * (1 - gates[:, DEVIATIONS].mean(axis=1, keepdims=True))
        yield "Gaussian_yolo", {"yolo_point": point}, raw[:, MEANS], gates[:, 2 * EDGES + 1 :], certainty


def _fit(
    boxes: np.ndarray, raw: np.ndarray, cells: np.ndarray, counts: np.ndarray, point: float
) -> tuple[np.ndarray, float, bool] | None:
    """Return the anchors, `scale_x_y` and `new_coords` that turn these raw values into these boxes, if any do."""
    offsets = (boxes[..., :2] + point * boxes[..., 2:]) * counts - cells[:, None] - 0.5
    swing = sigmoid(raw[..., :2]) - 0.5
    scale = round(float(np.nan_to_num((offsets * swing).sum() / (swing * swing).sum())), 2)
    if scale > 0 and np.allclose(offsets, scale * swing, atol=1e-2):
        # Where a logistic saturates, a size says nothing of its anchor.
        clearest = abs(raw[..., 2:]).argmin(axis=0)[None]
        for is_squared, growth in ((False, np.exp(raw[..., 2:])), (True, (2 * sigmoid(raw[..., 2:])) ** 2)):
            (sides,) = np.take_along_axis(boxes[..., 2:] / growth, clearest, axis=0)
            if (sides > 0).all() and _is_close(boxes[..., 2:], growth * sides):
                return sides, scale, is_squared
    return None


def _yolo_v1(name: str, output: np.ndarray, tensors: Sequence[np.ndarray]) -> Level | None:
    """Its one vector holds the classes of every cell, then the confidences, then the boxes."""
    for boxes in (each[0] for each in tensors if getattr(each, "ndim", 0) == 3 and each.shape[2] == EDGES):
        for side in (side for side in range(1, isqrt(len(boxes)) + 1) if not len(boxes) % side**2):
            classes, rest = divmod(output.size - 5 * len(boxes), side**2)
            for sqrt, has_softmax in product((0, 1), repeat=2) if classes > 0 and not rest else ():
                keys: dict[str, Any] = {"classes": classes, "side": side, "num": len(boxes) // side**2, "coords": EDGES}
                keys |= {"sqrt": sqrt, "softmax": has_softmax}
                vector = output.astype(np.float64).reshape(1, -1)
                if has_softmax:
                    logits = vector[0, : side**2 * classes].reshape(-1, classes)
                    logits[...] = softmax(logits, axis=1)
                found = YoloV1(**keys).decode(vector, (1, 1), -np.inf)
                own = _Tables([*_tables(tensors, len(boxes))], np.ones(2))
                if _is_close(boxes, found.box[::classes]) and own.has_scores(found.score.reshape(-1, classes), 1):
                    return Level("detection", [name], keys)
    return None


def _with_shared_anchors(levels: list[Level]) -> list[Level]:
    """Each [yolo] lists all anchors, and its mask picks its own."""
    for level in (level for level in levels if level.kind == "region"):
        level.keys["num"] = len(level.keys["anchors"]) // 2
    masked = [level for level in levels if level.kind in ("yolo", "Gaussian_yolo")]
    every, first = [side for level in masked for side in level.keys["anchors"]], 0
    for level in masked:
        mask = list(range(first, first := first + len(level.keys["anchors"]) // 2))
        level.keys.update(anchors=every, mask=mask, num=len(every) // 2)
    return levels
