"""Validating a mini-batch's training targets, and converting them to the arrays that the losses use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from darknetpy.errors import DarknetError

# One target per image: a class id, rows of (class, x, y, w, h), or an array with a value for each output.
Targets = Sequence[Any] | np.ndarray


class GroundTruth(NamedTuple):
    """All the ground-truth boxes of a mini-batch, sorted by image and then in the order that they were given."""

    image: np.ndarray
    class_id: np.ndarray
    box: np.ndarray


def ground_truth_of(targets: Targets, classes: int) -> GroundTruth:
    """Validate and concatenate the images' boxes. Boxes with no area are dropped."""
    per_image = [_rows(target, image) for image, target in enumerate(targets)]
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
    has_area = (box[:, 2:] > 0).all(axis=1)
    return GroundTruth(image[has_area], ids[has_area].astype(np.intp), box[has_area])


def dense_targets(targets: Targets, output: np.ndarray) -> np.ndarray:
    """Return one row per image, in the CHW order of `output`. A class id becomes a one-hot row."""
    size = output[0].size
    expected = np.zeros((len(output), size), output.dtype)
    if size > 1 and all(type(target) is int and 0 <= target < size for target in targets):  # a fast path for class ids
        expected[np.arange(len(output)), targets] = 1
        return expected
    for image, target in enumerate(targets):
        values = as_numbers(target, image, output.dtype)
        if values.size == size:
            expected[image] = values.ravel()
        elif values.size == 1:
            check_ids(values.ravel(), np.array([image]), size)
            expected[image, int(values.item())] = 1
        else:
            raise DarknetError(f"target {image}: found {values.size} values; give a class id, or all {size} outputs")
    return expected


def _rows(target: Any, image: int) -> np.ndarray:
    rows = as_numbers(target, image, np.dtype(np.float32))
    if rows.size and (rows.ndim not in (1, 2) or rows.shape[-1] != 5):
        raise DarknetError(f"target {image}: found shape {rows.shape}; a detector needs rows of (class, x, y, w, h)")
    return rows.reshape(-1, 5)


def as_numbers(target: Any, image: int, dtype: np.dtype) -> np.ndarray:
    try:
        return np.asarray(target, dtype)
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
