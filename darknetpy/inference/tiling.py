"""Small objects in a large picture: the net runs on overlapping tiles, and what the seams cut is joined again."""

from itertools import product
from typing import NamedTuple

import numpy as np

from darknetpy.inference.nms import non_max_suppression
from darknetpy.inference.predict import find_objects
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.network import Network

OVERLAP = 0.25  # of a tile's side, at least
NEAR_EDGE = 0.02  # of a tile's side; a box that comes this near a seam may go on beyond it
SAME_OBJECT = 0.5  # IoU within what two tiles both see
MOSTLY_INSIDE = 0.7


class View(NamedTuple):
    """What one tile shows. Here a box is (left, top, right, bottom), in pixels of the whole picture."""

    tile: np.ndarray
    inner: np.ndarray  # the tile without a margin along its seams
    found: Candidates


def find_in_tiles(net: Network, pixels: np.ndarray, thresh: float, nms: float, size: tuple[int, int]) -> Candidates:
    """As `find_objects` does for one picture. `size` is a tile's width and height."""
    whole = np.array(pixels.shape[1::-1])
    ((overall, _),) = find_objects(net, [pixels], thresh, nms)
    tiles = tile_corners(whole, np.array(size))
    if len(tiles) == 1:
        return overall
    crops = [pixels[top:bottom, left:right] for left, top, right, bottom in tiles]
    results = zip(tiles, find_objects(net, crops, thresh, nms), strict=True)
    large = overall.take(
        (overall.box[:, 2:] * whole > OVERLAP * np.array(size)).any(axis=1)
    )  # tiles see the rest better
    found = join_seams(
        [view_of(tile, found, whole) for tile, (found, _) in results], view_of(np.r_[0, 0, whole], large, whole)
    )
    *_, last = net.model.detector_heads.values()
    low, high = found.box[:, :2] / whole, found.box[:, 2:] / whole
    return non_max_suppression(
        found._replace(box=np.hstack([(low + high) / 2, high - low])), nms or np.inf, last.distance_power
    )


def tile_corners(whole: np.ndarray, size: np.ndarray) -> np.ndarray:
    size = np.minimum(size, whole)
    counts = np.ceil((whole - size) / (size * (1 - OVERLAP))).astype(int) + 1
    lefts, tops = (np.linspace(0, room, count).round() for room, count in zip(whole - size, counts, strict=True))
    return np.array([(left, top, left + size[0], top + size[1]) for top, left in product(tops, lefts)], np.intp)


def view_of(tile: np.ndarray, found: Candidates, whole: np.ndarray) -> View:
    size = tile[2:] - tile[:2]
    centres, halves = found.box[:, :2] * size + tile[:2], found.box[:, 2:] * size / 2
    is_seam = np.r_[tile[:2] > 0, tile[2:] < whole]
    inner = np.where(is_seam, tile + NEAR_EDGE * np.r_[size, -size], [-np.inf, -np.inf, np.inf, np.inf])
    return View(tile, inner, found._replace(box=np.hstack([centres - halves, centres + halves])))


def join_seams(views: list[View], overall: View) -> Candidates:
    """An object that some view shows whole needs no pieces; any other is the hull of its pieces."""
    found = Candidates(*map(np.concatenate, zip(*(view.found for view in (*views, overall)), strict=True)))
    is_cut = np.concatenate([~_within(view.found.box, view.inner) for view in (*views, overall)])
    groups = _groups(views, is_cut)
    intact, inners, joined = found.take(~is_cut), np.array([view.inner for view in views]), []
    for members in groups:
        box = np.r_[found.box[members, :2].min(axis=0), found.box[members, 2:].max(axis=0)]
        rivals = intact.box[intact.class_id == found.class_id[members[0]]]
        is_part = (_area(_meet(rivals, box)) > MOSTLY_INSIDE * _area(box)).any()
        is_unconfirmed = len(members) == 1 and _within(box, inners).any()  # a tile with a full view saw nothing
        if is_cut[members].all() and not (is_part or is_unconfirmed):
            best = max(members, key=lambda member: found.score[member])
            joined.append(found.take(np.array([best]))._replace(box=box[None]))
    return Candidates(*map(np.concatenate, zip(intact, *joined, strict=True)))


def _groups(views: list[View], is_cut: np.ndarray) -> list[list[int]]:
    """Each cut box, with all that it is linked to across seams."""
    starts = np.cumsum([0, *(len(view.found.box) for view in views)])
    group_of = {index: [index] for index in np.flatnonzero(is_cut).tolist()}
    for a, b in _neighbours(views):
        for first, second in _links(views[a], views[b]) + starts[[a, b]]:
            if is_cut[first] or is_cut[second]:
                kept, other = (group_of.setdefault(index, [index]) for index in (int(first), int(second)))
                if kept is not other:
                    kept += other
                    group_of.update(dict.fromkeys(other, kept))
    return [members for index, members in group_of.items() if index == members[0]]


def _neighbours(views: list[View]) -> list[tuple[int, int]]:
    busy = np.array([index for index, view in enumerate(views) if len(view.found.box)], np.intp)
    tiles = np.array([view.tile for view in views])[busy]
    return [(a, b) for a, tile in zip(busy, tiles, strict=True) for b in busy[_area(_meet(tiles, tile)) > 0] if a < b]


def _links(a: View, b: View) -> np.ndarray:
    """Rows of two indices: boxes of one class that are each other's best match where both tiles see."""
    shared = _meet(a.tile, b.tile)
    ours, theirs = _meet(a.found.box, shared)[:, None], _meet(b.found.box, shared)
    both = _area(_meet(ours, theirs))
    iou = both / np.maximum(_area(ours) + _area(theirs) - both, 1e-9) * (a.found.class_id[:, None] == b.found.class_id)
    first, second = np.arange(len(iou)), iou.argmax(axis=1)
    return np.stack([first, second], axis=1)[(iou[first, second] > SAME_OBJECT) & (iou.argmax(axis=0)[second] == first)]


def _meet(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], axis=-1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def _within(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.asarray(((boxes[..., :2] >= bounds[..., :2]) & (boxes[..., 2:] <= bounds[..., 2:])).all(axis=-1))
