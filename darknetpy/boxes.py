"""How much boxes overlap. A box is (centre x, centre y, width, height) on the last axis; arguments broadcast."""

from enum import StrEnum, auto

import numpy as np

DIOU_POWER = 0.6  # Darknet's DIoU raises the distance term to this power; its CIoU does not


class IouKind(StrEnum):
    IOU = auto()
    GIOU = auto()
    DIOU = auto()
    CIOU = auto()


class _Pair:
    """The terms that every measure is made of. Those with a last axis of 2 hold x, then y."""

    def __init__(self, a: np.ndarray, b: np.ndarray) -> None:
        self.a, self.b = a, b
        self.a_low, self.a_high = _edges(a)
        self.b_low, self.b_high = _edges(b)
        self.shared = np.minimum(self.a_high, self.b_high) - np.maximum(self.a_low, self.b_low)  # negative when apart
        self.areas = _area(a[..., 2:]) + _area(b[..., 2:])

    def intersection(self) -> np.ndarray:
        return _area(np.maximum(self.shared, 0))

    def hull(self) -> np.ndarray:
        return np.maximum(self.a_high, self.b_high) - np.minimum(self.a_low, self.b_low)

    def offset(self) -> np.ndarray:
        return self.b[..., :2] - self.a[..., :2]

    def aspect_gap(self) -> np.ndarray:
        return np.arctan2(self.b[..., 2], self.b[..., 3]) - np.arctan2(self.a[..., 2], self.a[..., 3])


def box_iou(a: np.ndarray, b: np.ndarray, kind: IouKind = IouKind.IOU) -> np.ndarray:
    pair = _Pair(a, b)
    intersection = pair.intersection()
    union = pair.areas - intersection
    iou = _ratio(intersection, union)
    if kind is IouKind.IOU:
        return iou
    if kind is IouKind.GIOU:
        hull = _area(pair.hull())
        return iou - _ratio(hull - union, hull)
    distance = _ratio(_squared_length(pair.offset()), _squared_length(pair.hull()))
    if kind is IouKind.DIOU:
        return iou - distance**DIOU_POWER
    mismatch, weight = _aspect_terms(pair.aspect_gap(), iou)
    return iou - distance - weight * mismatch


def size_iou(a: np.ndarray, b: np.ndarray, kind: IouKind = IouKind.IOU) -> np.ndarray:
    """The overlap of (width, height) pairs that are laid on one centre."""
    a, b = (np.concatenate([np.zeros_like(sizes), sizes], axis=-1) for sizes in (a, b))
    return box_iou(a, b, kind)


def darknet_iou_gradient(box: np.ndarray, truth: np.ndarray, kind: IouKind) -> np.ndarray:
    """The direction in which Darknet moves each of M boxes toward its truth.

    This is not the derivative of `box_iou`, and published rates are tuned to it: the size terms are twice too large,
    DIoU's size terms have the other sign, and for plain IoU two negative extents count as an intersection.
    """
    pair = _Pair(box, truth)
    intersection = _area(pair.shared)[:, None]
    union = pair.areas[:, None] - intersection

    # Slopes are per edge, moved outward: axis 0 is (low edge, high edge).
    inside = np.stack([pair.a_low > pair.b_low, pair.a_high < pair.b_high])
    outside = np.stack([pair.a_low < pair.b_low, pair.a_high > pair.b_high]).astype(box.dtype)
    d_intersection = inside * pair.shared[:, ::-1]
    d_union = box[:, :1:-1] - d_intersection
    counts = union > 0
    if kind is not IouKind.IOU:
        counts &= (pair.shared > 0).all(axis=1, keepdims=True)
    slope = np.where(counts, _ratio(union * d_intersection - intersection * d_union, union**2), 0)
    hull = pair.hull()
    if kind is IouKind.GIOU:
        hull_area = _area(hull)[:, None]
        slope += _ratio(hull_area * d_union - union * outside * hull[:, ::-1], hull_area**2)

    centre, size = slope[1] - slope[0], slope[1] + slope[0]
    if kind in (IouKind.DIOU, IouKind.CIOU):
        diagonal = _squared_length(hull)[:, None]
        stretch = hull * _squared_length(pair.offset())[:, None] / diagonal**2
        centre += 2 * pair.offset() / diagonal - 2 * stretch * (outside[1] - outside[0])
        size += stretch * (outside[1] + outside[0])
    if kind is IouKind.CIOU:
        gap = pair.aspect_gap()
        _, weight = _aspect_terms(gap, _ratio(intersection, union)[:, 0])
        turn = 8 / np.pi**2 * weight * gap
        size += np.stack([turn * box[:, 3], -turn * box[:, 2]], axis=1)
    return np.concatenate([centre, size], axis=1)


def _edges(box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = box[..., 2:] / 2
    return box[..., :2] - half, box[..., :2] + half


def _area(sides: np.ndarray) -> np.ndarray:
    return sides[..., 0] * sides[..., 1]


def _squared_length(sides: np.ndarray) -> np.ndarray:
    return sides[..., 0] ** 2 + sides[..., 1] ** 2


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom == 0, np.inf, bottom)


def _aspect_terms(gap: np.ndarray, iou: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """CIoU's measure of unlike aspects, and its weight."""
    mismatch = 4 / np.pi**2 * gap**2
    return mismatch, mismatch / (1 - iou + mismatch + 1e-6)
