"""Runs a net on images, and turns its outputs into detections or class predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from darknetpy.data.animations import warn_of_frames
from darknetpy.data.images import ImageSize
from darknetpy.data.transforms.resize import FEW_VALUES, boxes_to_image, padded_size, to_floats
from darknetpy.errors import DarknetError
from darknetpy.inference.nms import best_classes, class_agnostic_nms, non_max_suppression
from darknetpy.layers.heads.base import Candidates
from darknetpy.layers.heads.hierarchy import path_probabilities
from darknetpy.layers.heads.softmax import Softmax
from darknetpy.layers.net import ResizeMode
from darknetpy.network.inputs import Input, prepare, preprocess
from darknetpy.network.model import Model
from darknetpy.network.network import Network

PIXELS_PER_BATCH = 1 << 18  # a net with a small input runs several images at once
MAX_BATCH = 64


@dataclass(frozen=True)
class Prediction:
    """A predicted class, with a score from 0 to 1. If the net has no class names, `name` is the id as text."""

    class_id: int
    name: str
    score: float

    def as_json(self) -> dict[str, Any]:
        return {"class_id": self.class_id, "name": self.name, "score": self.score}


@dataclass(frozen=True)
class Detection(Prediction):
    """`box` is (left, top, width, height) in pixels of the upright image. It lies inside the image."""

    box: tuple[float, float, float, float]
    track_id: int | None = None  # With tracking, an object keeps this number from frame to frame.

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """The box as (left, top, right, bottom)."""
        left, top, width, height = self.box
        return left, top, left + width, top + height

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "box": list(self.box)} | ({"track_id": self.track_id} if self.track_id else {})


def detect(net: Network, image: Input, thresh: float | None = None, nms: float | None = None) -> list[Detection]:
    ((found, size),) = find_objects(net, [image], thresh, nms_of(net, nms))
    return as_detections(net, found, size)


def threshold_of(net: Network, given: float | None) -> float:
    """Return the score threshold that the user gave, or else the model's own."""
    return net.model.options.thresh if given is None else checked_fraction("thresh", given)


def class_thresholds(net: Network, given: float | None) -> np.ndarray:
    """Return each class's minimum score. A threshold that the user gave holds for all of them."""
    return net.model.class_thresholds if given is None else np.full(net.model.classes, threshold_of(net, given), float)


def nms_of(net: Network, given: float | None) -> float:
    return net.model.options.nms if given is None else checked_fraction("nms", given)


def checked_fraction(name: str, value: float) -> float:
    if not (isinstance(value, Real) and 0 <= value <= 1):
        raise DarknetError(f"{name} must be a number from 0 to 1, not {value!r}")
    return value


def pixel_boxes(boxes: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """Convert fractional (x, y, w, h) to pixel (left, top, width, height), clipped to the image but at least 1x1."""
    centres, halves = boxes[:, :2] * size, boxes[:, 2:] * size / 2
    low, high = np.clip(centres - halves, 0, np.subtract(size, 1)), centres + halves
    return np.concatenate([low, np.clip(high - low, 1, size - low)], axis=1)


def clipped(found: Candidates, size: ImageSize) -> Candidates:
    """Clip the boxes as `pixel_boxes` does, but keep them as fractional (x, y, w, h)."""
    corners, sides = np.hsplit(pixel_boxes(found.box, size), 2)
    return found._replace(box=np.hstack([(corners + sides / 2) / size, sides / size]))


def as_detections(net: Network, found: Candidates, size: ImageSize) -> list[Detection]:
    boxes = pixel_boxes(found.box, size)
    return [
        Detection(class_id, class_name(net, class_id), score, tuple(box))
        for class_id, score, box in zip(found.class_id.tolist(), found.score.tolist(), boxes.tolist(), strict=True)
    ]


def classify(net: Network, image: Input, top: int = 5) -> list[Prediction]:
    if not isinstance(top, Integral) or top < 1:
        raise DarknetError(f"top must be a whole number of 1 or more, not {top!r}")
    warn_of_frames(image)
    ((scores,),) = class_scores(net, [image])
    if not np.isfinite(scores).all():
        raise DarknetError("the net's output is not finite; load trained weights", net.model.cfg.path)
    best = np.argsort(-scores, kind="stable")[:top].tolist()
    return [Prediction(class_id, class_name(net, class_id), float(scores[class_id])) for class_id in best]


def class_name(net: Network, class_id: int) -> str:
    return net.names[class_id] if net.names else str(class_id)


def find_objects(
    net: Network, images: Sequence[Input], thresh: float | None, nms: float
) -> Iterator[tuple[Candidates, ImageSize]]:
    """Yield each image's detections after NMS, best first and in fractional coordinates, with the image's size."""
    thresholds = class_thresholds(net, thresh)
    for found, size in find_candidates(net, images, float(thresholds.min())):
        found = apply_nms(net.model, found, nms)  # first, so that no box takes a class that is only its second best
        found = found.take(found.score > thresholds.astype(found.score.dtype)[found.class_id])
        yield clipped(found, size), size  # Darknet also clips after NMS


def find_candidates(
    net: Network, images: Sequence[Input], thresh: float, limit: int | None = None
) -> Iterator[tuple[Candidates, ImageSize]]:
    """Yield each image's boxes before NMS, with the image's size. Each head gives at most its best `limit`."""
    model = net.model
    if not model.is_detector:
        raise DarknetError("this net has no detection head; use classify, or load a detector", model.cfg.path)
    fitting = model.resize_mode, model.letter_box_style
    is_padded_less = model.options.pad_to and model.resize_mode is ResizeMode.LETTERBOX
    for x, sizes in (_least_padded if is_padded_less else _batches)(model, images):
        height, width = x.shape[2:]
        for size, found in zip(sizes, net.candidates(x, thresh, limit), strict=False):
            found = found.take(np.isfinite(found.box).all(axis=1) & np.isfinite(found.score))
            found = found._replace(box=boxes_to_image(found.box, size, (width, height), *fitting))
            centres, sides = found.box[:, :2], found.box[:, 2:]
            yield found.take(((sides > 0) & (abs(centres - 0.5) < 0.5 + sides / 2)).all(axis=1)), size


def apply_nms(model: Model, found: Candidates, nms: float, max_per_class: int | None = None) -> Candidates:
    """Apply the NMS of `detect`. As in Darknet, a threshold of 0 turns it off."""
    if not (nms and (iou_limit := model.options.agnostic_nms)):
        return per_class_nms(model, found, nms, max_per_class)
    return class_agnostic_nms(per_class_nms(model, best_classes(found), nms, max_per_class), max(iou_limit, nms))


def per_class_nms(model: Model, found: Candidates, nms: float, max_per_class: int | None) -> Candidates:
    """Apply the kind of NMS that the model's last head asks for, within each class."""
    *_, last = model.detector_heads.values()
    return non_max_suppression(found, nms or np.inf, last.distance_power, max_per_class)


def class_scores(net: Network, images: Sequence[Input], leaves_only: bool = False) -> Iterator[np.ndarray]:
    """Yield batches of class scores, a row per image. In a class tree, a score is the product along its path."""
    model = net.model
    if model.is_detector:
        raise DarknetError("this net is a detector; use detect, or load a classifier", model.cfg.path)
    tree = next((layer.hierarchy for layer in reversed(model.layers) if isinstance(layer, Softmax)), None)
    for x, sizes in _batches(model, images):
        scores = net.forward(x).reshape(len(x), -1)[: len(sizes)]
        if tree and len(tree.parents) == scores.shape[1]:
            scores = path_probabilities(tree, scores) * (tree.is_leaf if leaves_only else 1)
        yield scores


def _batches(model: Model, images: Sequence[Input]) -> Iterator[tuple[np.ndarray, list[ImageSize]]]:
    """Yield input batches in one reused buffer. The last is padded with old rows, to avoid compiling a second size."""
    shape = model.input_shape
    batch = max(min(PIXELS_PER_BATCH // (shape.h * shape.w), MAX_BATCH, len(images)), 1)
    x = np.empty((batch, *shape), np.float32)
    is_small = shape.size <= FEW_VALUES and shape.c in (1, 3)
    ready = ((shape.h, shape.w, shape.c), np.dtype(np.uint8)) if is_small else None
    for start in range(0, len(images), batch):
        sources = images[start : start + batch]
        if all(isinstance(each, np.ndarray) and (each.shape, each.dtype) == ready for each in sources):
            to_floats(np.array(sources), x[: len(sources)])  # converting thumbnails one by one is slower than the net
            yield x, [(shape.w, shape.h)] * len(sources)
        else:
            yield x, [preprocess(model, source, row) for row, source in zip(x, sources, strict=False)]


def _least_padded(model: Model, images: Sequence[Input]) -> Iterator[tuple[np.ndarray, list[ImageSize]]]:
    channels, height, width = model.input_shape
    for image in images:
        prepared = prepare(model, image)
        sides = padded_size(prepared.size, (width, height), model.options.pad_to)[::-1]
        x = np.empty((1, channels, *sides), np.float32)
        yield x, [preprocess(model, prepared, x[0])]
