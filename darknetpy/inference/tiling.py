"""Tiled inference, for small objects in a large image.

The net runs on overlapping tiles, and on the whole image for objects too large for a tile. A box that reaches a seam (a
tile edge inside the image) may be a fragment. Fragments are matched across tiles and merged, and NMS follows.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from darknetpy.inference.predict import apply_nms, find_objects
from darknetpy.layers.heads.base import Candidates
from darknetpy.layers.net import DEFAULT_NMS
from darknetpy.network.network import Network

OVERLAP = 0.25  # the minimum overlap between tiles, as a fraction of a tile's side
NEAR_EDGE = 0.02  # a box within this fraction of a tile's side from a seam may continue beyond it
MATCH_IOU = 0.5  # measured within the overlap of two tiles
MOSTLY_INSIDE = 0.7  # a merged box is dropped if an intact box of its class covers more than this fraction of it


class View(NamedTuple):
    """One tile and its detections. Boxes here are (left, top, right, bottom), in pixels of the whole image."""

    tile: np.ndarray
    inner: np.ndarray  # the tile without a margin along its seams
    found: Candidates


def find_in_tiles(
    net: Network, pixels: np.ndarray, thresh: float | None, nms: float, size: tuple[int, int]
) -> Candidates:
    """Return one image's detections, in the format of `find_objects`. `size` is a tile's width and height."""
    extent = np.array(pixels.shape[1::-1])
    ((overall, _),) = find_objects(net, [pixels], thresh, nms)
    tiles = tile_corners(extent, np.array(size))
    if len(tiles) == 1:
        return overall
    crops = [pixels[top:bottom, left:right] for left, top, right, bottom in tiles]
    results = zip(tiles, find_objects(net, crops, thresh, nms), strict=True)
    views = [view_of(tile, found, extent) for tile, (found, _) in results]
    is_large = (overall.box[:, 2:] * extent > OVERLAP * np.array(size)).any(axis=1)  # tiles find the rest better
    found = join_seams(views, view_of(np.r_[0, 0, extent], overall.take(is_large), extent))
    low, high = found.box[:, :2] / extent, found.box[:, 2:] / extent
    # An end-to-end model needs no NMS in one view, but the views overlap.
    limit = nms or (0 if net.model.options.nms else DEFAULT_NMS)
    return apply_nms(net.model, found._replace(box=np.hstack([(low + high) / 2, high - low])), limit)


def tile_corners(extent: np.ndarray, size: np.ndarray) -> np.ndarray:
    size = np.minimum(size, extent)
    counts = np.ceil((extent - size) / (size * (1 - OVERLAP))).astype(int) + 1
    lefts, tops = (np.linspace(0, slack, count).round() for slack, count in zip(extent - size, counts, strict=True))
    return np.array([(left, top, left + size[0], top + size[1]) for top, left in product(tops, lefts)], np.intp)


def view_of(tile: np.ndarray, found: Candidates, extent: np.ndarray) -> View:
    size = tile[2:] - tile[:2]
    centres, halves = found.box[:, :2] * size + tile[:2], found.box[:, 2:] * size / 2
    is_seam = np.r_[tile[:2] > 0, tile[2:] < extent]
    inner = np.where(is_seam, tile + NEAR_EDGE * np.r_[size, -size], [-np.inf, -np.inf, np.inf, np.inf])
    return View(tile, inner, found._replace(box=np.hstack([centres - halves, centres + halves])))


def join_seams(views: list[View], overall: View) -> Candidates:
    """Keep the uncut boxes, and replace each group of fragments with its bounding box unless an uncut box covers it."""
    found = Candidates.joined(view.found for view in (*views, overall))
    is_whole = [_within(view.found.box, view.inner) for view in (*views, overall)]
    is_cut = ~np.concatenate(is_whole)
    groups = _groups(views, is_cut)
    intact, inners, joined = found.take(~is_cut), np.array([view.inner for view in views]), []
    # A box that covers most of another contains its centre, and so does the box's view.
    tiles, starts = (
        np.array([view.tile for view in (*views, overall)]),
        np.cumsum([0, *map(np.count_nonzero, is_whole)]),
    )
    for members in groups:
        box = np.r_[found.box[members, :2].min(axis=0), found.box[members, 2:].max(axis=0)]
        around = np.flatnonzero(_within(np.tile((box[:2] + box[2:]) / 2, 2), tiles))
        near = np.concatenate([np.arange(starts[view], starts[view + 1]) for view in around])
        same_class = intact.box[near[intact.class_id[near] == found.class_id[members[0]]]]
        is_part = (_area(_intersect(same_class, box)) > MOSTLY_INSIDE * _area(box)).any()
        is_unconfirmed = len(members) == 1 and _within(box, inners).any()  # a tile that contains it found nothing
        if is_cut[members].all() and not (is_part or is_unconfirmed):
            best = max(members, key=lambda member: found.score[member])
            joined.append(found.take(np.array([best]))._replace(box=box[None]))
    return Candidates.joined([intact, *joined])


def _groups(views: list[View], is_cut: np.ndarray) -> list[list[int]]:
    """Group each cut box with all the boxes that it matches across seams, directly or indirectly."""
    starts = np.cumsum([0, *(len(view.found.box) for view in views)])
    group_of = {index: [index] for index in np.flatnonzero(is_cut).tolist()}
    for a, b in _overlapping_pairs(views):
        for first, second in _matches(views[a], views[b]) + starts[[a, b]]:
            if is_cut[first] or is_cut[second]:
                kept, other = (group_of.setdefault(index, [index]) for index in (int(first), int(second)))
                if kept is not other:
                    kept += other
                    group_of.update(dict.fromkeys(other, kept))
    return [members for index, members in group_of.items() if index == members[0]]


def _overlapping_pairs(views: list[View]) -> list[tuple[int, int]]:
    active = np.array([index for index, view in enumerate(views) if len(view.found.box)], np.intp)
    tiles = np.array([view.tile for view in views])[active]
    return [
        (a, b)
        for a, tile in zip(active, tiles, strict=True)
        for b in active[_area(_intersect(tiles, tile)) > 0]
        if a < b
    ]


def _matches(a: View, b: View) -> np.ndarray:
    """Return index pairs of same-class boxes that are each other's best match within the overlap of two tiles."""
    shared = _intersect(a.tile, b.tile)
    boxes_a, boxes_b = _intersect(a.found.box, shared)[:, None], _intersect(b.found.box, shared)
    common = _area(_intersect(boxes_a, boxes_b))
    iou = (
        common
        / np.maximum(_area(boxes_a) + _area(boxes_b) - common, 1e-9)
        * (a.found.class_id[:, None] == b.found.class_id)
    )
    first, second = np.arange(len(iou)), iou.argmax(axis=1)
    return np.stack([first, second], axis=1)[(iou[first, second] > MATCH_IOU) & (iou.argmax(axis=0)[second] == first)]


def _intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], axis=-1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def _within(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.asarray(((boxes[..., :2] >= bounds[..., :2]) & (boxes[..., 2:] <= bounds[..., 2:])).all(axis=-1))
