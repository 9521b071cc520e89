"""Turning the rows of label files into fractions of the upright image, for all images at once."""

from collections.abc import Sequence

import numpy as np

from darknetpy.data.datasets.parsed_labels import ROW, Labels
from darknetpy.data.image_files import TRANSPOSED
from darknetpy.data.probe import Facts
from darknetpy.diagnostics import Diagnostics
from darknetpy.formats.labels.ground_truth import MAX_FRACTION

CLASS, BOX, LINE, DIFFICULT, CROWD = 0, slice(1, 5), 5, 6, 7  # the columns of a row
_WHOLE = 1.05  # fractions may overshoot the edge a little
_ASPECT_TOLERANCE = 1.05  # a resized copy keeps its aspect to within this factor
# The EXIF orientations that reverse each axis of the upright image, once any swap of the axes is done.
_REVERSED = (2, 3, 6, 7), (3, 4, 7, 8)

Size = tuple[float, float]


def rows_of(labels: Sequence[Labels]) -> tuple[np.ndarray, np.ndarray]:
    """Return all rows in one array, and the index in `labels` of each."""
    rows = np.frombuffer(bytearray().join(each.rows for each in labels)).reshape(-1, ROW.size // 8)
    return rows, np.repeat(np.arange(len(labels)), [len(each.rows) // ROW.size for each in labels])


def is_for_a_turned_copy(labels: Labels, facts: Facts) -> bool:
    """Tell whether the labels state the image's size with its sides swapped, and no EXIF says which way it turned."""
    is_swapped = labels.size == (facts.height, facts.width) and facts.orientation not in TRANSPOSED
    return is_swapped and bool(labels.rows) and not _is_like((facts.height, facts.width), (facts.width, facts.height))


def scale_to_fractions(
    rows: np.ndarray, owner: np.ndarray, labels: Sequence[Labels], facts: Sequence[Facts], diagnostics: Diagnostics
) -> None:
    """Change the result of `rows_of` in place."""
    far = np.zeros((len(labels), 2))
    np.maximum.at(far, owner, rows[:, 1:3] + rows[:, 3:5] / 2)
    units, on_stored = np.ones((len(labels), 2)), {}
    for index, (each, its, corner) in enumerate(zip(labels, facts, far.tolist(), strict=True)):
        if each.rows and its.orientation > 1:
            on_stored[index] = _is_on_stored_pixels(each, its, corner)
        if each.rows and each.header.names is not None:
            is_swapped = bool(on_stored.get(index)) and its.orientation in TRANSPOSED
            size = (its.height, its.width) if is_swapped else (its.width, its.height)
            units[index] = _unit(each, size, max(corner), diagnostics)
    rows[:, BOX] /= np.tile(units, 2)[owner]
    # One tool has usually labelled all the images, so those that show its habit decide for those that cannot.
    evidence, orientations = set(on_stored.values()) - {None}, np.ones(len(labels), np.uint8)
    for index, answer in on_stored.items():
        if answer is None and (len(evidence) != 1 or labels[index].header.names is None):
            message = (
                "EXIF turns this image, and its boxes are taken as drawn on it upright, which some tools do not do; "
                "see in the label sheet of `darknetpy check` that they lie on their objects"
            )
            diagnostics.warn(message, labels[index].file)
        elif answer or (answer is None and True in evidence):
            diagnostics.warn(
                "these boxes were drawn without the image's EXIF rotation, and are turned with it", labels[index].file
            )
            orientations[index] = facts[index].orientation
    if on_stored:
        _turn(rows[:, BOX], orientations[owner])


def _is_on_stored_pixels(labels: Labels, facts: Facts, corner: list[float]) -> bool | None:
    """Tell whether the labelling tool ignored the EXIF orientation. Return None if the labels do not show it."""
    if labels.header.names is None or facts.orientation not in TRANSPOSED:
        return None
    sizes = (facts.width, facts.height), (facts.height, facts.width)
    if labels.size:
        upright, stored = (_is_like(labels.size, size) for size in sizes)
    else:
        upright, stored = (corner[0] <= width + 1 and corner[1] <= height + 1 for width, height in sizes)
    return None if upright == stored else stored


def _unit(labels: Labels, size: Size, farthest: float, diagnostics: Diagnostics) -> Size:
    """Return what to divide a format's pixels by."""
    unit, where = labels.size or size, labels.where(ROW.unpack_from(labels.rows)[LINE])
    if min(unit) > MAX_FRACTION and 0 < farthest <= _WHOLE:
        diagnostics.warn("this format has pixels, but this image's boxes are fractions, and are read as such", where)
        return 1, 1
    if min(size) and not _is_like(unit, size):
        message = (
            "the labels state a size of another shape than the upright image's; see that the boxes lie on their objects"
        )
        diagnostics.warn(message, where, f"{unit[0]:g}x{unit[1]:g}, but the image is {size[0]}x{size[1]}")
    return unit if min(unit) else (1, 1)  # An image that cannot be read is left out later.


def _is_like(size: Size, other: Size) -> bool:
    ours, theirs = size[0] * other[1], size[1] * other[0]
    return max(ours, theirs) <= _ASPECT_TOLERANCE * min(ours, theirs)


def _turn(boxes: np.ndarray, orientations: np.ndarray) -> None:
    swapped = np.isin(orientations, TRANSPOSED)
    boxes[swapped] = boxes[swapped][:, [1, 0, 3, 2]]
    for axis, reversing in enumerate(_REVERSED):
        boxes[:, axis] = np.where(np.isin(orientations, reversing), 1 - boxes[:, axis], boxes[:, axis])
