"""The losses that a back end may compute itself. The heads' NumPy code defines them, and computes all others."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class BoxLoss(IntEnum):
    MSE = 0
    IOU = 1
    GIOU = 2
    DIOU = 3
    CIOU = 4


class YoloSettings(NamedTuple):
    """The settings of a [yolo] head's loss. Most are the cfg keys of the same name."""

    anchors: np.ndarray  # (width, height) of each of the head's anchors, in image fractions
    class_weights: np.ndarray
    box_loss: BoxLoss
    new_coords: bool
    objectness_smooth: bool
    ignore_needs_class: bool
    sums_box_grads: bool
    averages_box_grads: bool
    reports_iou: bool  # whether the box cost is 1 - IoU, instead of the squared gradient
    ignore_thresh: float
    min_class_to_ignore: float
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    delta_normalizer: float
    max_delta: float
    label_smooth_eps: float


class YoloTruth(NamedTuple):
    """A mini-batch's boxes, and the predictions that they are assigned to. Both are sorted by image."""

    image: np.ndarray
    class_id: np.ndarray
    box: np.ndarray
    predictions: tuple[np.ndarray, ...]  # image, row, column and anchor
    truth_index: np.ndarray
