"""Turning on class-agnostic NMS for a run, unless its labels give one object several classes."""

from collections.abc import Sequence

import numpy as np

from darknetpy.boxes import box_iou
from darknetpy.data.datasets.sample import Sample
from darknetpy.training.recipe.box_stats import MAX_IMAGES, spread
from darknetpy.training.recipe.editor import CfgEditor

SAME_OBJECT_IOU = 0.7  # different objects, such as a rider and a bicycle, seldom overlap this much
NOTABLE_SHARE = 0.05  # of a class's boxes
MIN_SHARED_BOXES = 3  # fewer may be slips of labelling
MAX_BOXES = 100  # of each image; a denser one is sampled evenly


def adapt_agnostic_nms(editor: CfgEditor, samples: Sequence[Sample]) -> None:
    if not (model := editor.model).is_detector or model.classes == 1:
        return
    if classes_share_boxes(samples, model.classes):
        if model.options.agnostic_nms:
            editor.set("agnostic_nms", 0, "the labels put several classes on one box")
    elif not editor.get("agnostic_nms"):
        editor.set("agnostic_nms", SAME_OBJECT_IOU, "detect gives an object only its best class")


def classes_share_boxes(samples: Sequence[Sample], classes: int) -> bool:
    """Return whether some class's boxes often coincide with those of another class."""
    total, shared = np.zeros((2, classes), np.int64)
    for sample in spread(samples, MAX_IMAGES):
        boxes = sample.boxes
        some = boxes[np.array(spread(range(len(boxes)), MAX_BOXES), np.intp)]
        is_same_object = box_iou(some[:, None, 1:], boxes[:, 1:]) > SAME_OBJECT_IOU
        class_ids = some[:, 0].astype(np.intp)
        np.add.at(total, class_ids, 1)
        np.add.at(shared, class_ids, (is_same_object & (some[:, :1] != boxes[:, 0])).any(axis=1))
    enough = np.maximum(NOTABLE_SHARE * total, np.clip(total, 1, MIN_SHARED_BOXES))
    return bool((shared >= enough).any())
