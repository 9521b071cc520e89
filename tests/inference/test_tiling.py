"""Seams, with a perfect detector: each tile reports exactly the parts of the objects that it sees."""

import numpy as np
import pytest

from darknetpy.inference.tiling import join_seams, tile_corners, view_of
from darknetpy.layers.heads.base import Candidates

WHOLE, TILE = np.array([1000, 700]), np.array([200, 160])


def seen_from(tile, objects):
    low, high = np.maximum(objects[:, :2], tile[:2]), np.minimum(objects[:, 2:], tile[2:])
    boxes = np.hstack([(low + high) / 2 - tile[:2], high - low])[(high - low > 2).all(axis=1)] / np.tile(
        tile[2:] - tile[:2], 2
    )
    zeros = np.zeros(len(boxes), int)
    return view_of(tile, Candidates(zeros, zeros, np.full(len(boxes), 0.9), boxes), WHOLE)


def apart(rng, count, largest):
    objects = np.zeros((0, 4))
    while len(objects) < count:
        size = rng.integers(8, largest, 2)
        low = rng.integers(0, WHOLE - size)
        if not ((objects[:, :2] < low + size) & (objects[:, 2:] > low)).all(axis=1).any():
            objects = np.vstack([objects, np.r_[low, low + size]])
    return objects


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("count", "largest"), [(150, 30), (40, 120), (5, 400)])
def test_each_object_comes_out_whole_and_no_piece_does(seed, count, largest):
    objects = apart(np.random.default_rng(seed), count, largest)
    views = [seen_from(tile, objects) for tile in tile_corners(WHOLE, TILE)]
    found = join_seams(views, seen_from(np.r_[0, 0, WHOLE], objects[:0]))
    assert {tuple(box) for box in found.box.round()} == {tuple(box) for box in objects}


@pytest.mark.parametrize("whole", [(1000, 700), (201, 100), (200, 160), (5, 3000)])
def test_tiles_cover_the_picture_and_overlap_by_a_quarter(whole):
    tiles = tile_corners(np.array(whole), TILE)
    assert (*tiles[0, :2], *tiles[-1, 2:]) == (0, 0, *whole)
    for axis in (0, 1):
        assert np.diff(np.unique(tiles[:, axis])).max(initial=0) <= 0.75 * TILE[axis]
