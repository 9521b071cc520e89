"""What a mini-batch should give, checked and laid out for the losses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from darknetpy.errors import DarknetError

# Per image: a class id, rows of (class, x, y, w, h), or an array with a target for each output.
Targets = Sequence[Any] | np.ndarray


class GroundTruth(NamedTuple):
    """All the boxes of a mini-batch, image by image, in the listed order."""

    image: np.ndarray
    class_id: np.ndarray
    box: np.ndarray


def ground_truth_of(truths: Targets, classes: int) -> GroundTruth:
    """Boxes without area are left out."""
    per_image = [_rows(truth, image) for image, truth in enumerate(truths)]
    rows = np.concatenate(per_image)
    image = np.repeat(np.arange(len(per_image)), [len(part) for part in per_image])
    ids, box = rows[:, 0], rows[:, 1:]
    check_ids(ids, image, classes)
    valid = (np.isfinite(box) & (box >= 0)).all(axis=1) & (box[:, :2] <= 1).all(axis=1)
    if not valid.all():
        first = valid.argmin()
        raise DarknetError(
            f"target {image[first]}: the box {' '.join(f'{value:g}' for value in box[first])} is not in the image;"
            " give its centre x, centre y, width and height as fractions of the image"
        )
    kept = (box[:, 2:] > 0).all(axis=1)
    return GroundTruth(image[kept], ids[kept].astype(np.intp), box[kept])


def dense_targets(truths: Targets, output: np.ndarray) -> np.ndarray:
    """A row per image, in the CHW order of `output`. A class id becomes a one-hot row."""
    size = output[0].size
    targets = np.zeros((len(output), size), output.dtype)
    if size > 1 and all(type(truth) is int and 0 <= truth < size for truth in truths):  # small nets feel the loop below
        targets[np.arange(len(output)), truths] = 1
        return targets
    for image, truth in enumerate(truths):
        values = numbers(truth, image, output.dtype)
        if values.size == size:
            targets[image] = values.ravel()
        elif values.size == 1:
            check_ids(values.ravel(), np.array([image]), size)
            targets[image, int(values.item())] = 1
        else:
            raise DarknetError(f"target {image}: found {values.size} values; give a class id, or all {size} outputs")
    return targets


def _rows(truth: Any, image: int) -> np.ndarray:
    rows = numbers(truth, image, np.dtype(np.float32))
    if rows.size and (rows.ndim not in (1, 2) or rows.shape[-1] != 5):
        raise DarknetError(f"target {image}: found shape {rows.shape}; a detector needs rows of (class, x, y, w, h)")
    return rows.reshape(-1, 5)


def numbers(truth: Any, image: int, dtype: np.dtype) -> np.ndarray:
    try:
        return np.asarray(truth, dtype)
    except (TypeError, ValueError):
        raise DarknetError(
            f"target {image}: this is not an array of numbers; give a class id, or rows of (class, x, y, w, h)"
        ) from None


def check_ids(ids: np.ndarray, image: np.ndarray, classes: int) -> None:
    valid = (ids >= 0) & (ids < classes) & (ids == np.floor(ids))
    if not valid.all():
        first = valid.argmin()
        raise DarknetError(
            f"target {image[first]}: there is no class {ids[first]:g}; use whole numbers in 0..{classes - 1}"
        )
