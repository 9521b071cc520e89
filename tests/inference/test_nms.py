import numpy as np
import pytest

from darknetpy.inference.nms import Grid, keep_greedily, non_max_suppression
from darknetpy.layers.heads.base import Candidates
from tests.layers.heads.loops import measure


def crowd(count):
    rng = np.random.default_rng(count)
    boxes = rng.uniform([0.3, 0.3, 0.1, 0.1], [0.7, 0.7, 0.5, 0.5], (count, 4)).astype(np.float32)
    return Candidates(np.zeros(count, int), rng.integers(3, size=count), rng.random(count), boxes)


def survivors(found, limit, power, most):
    kept = []
    for index in np.argsort(-found.score):
        rivals = [found.box[other] for other in kept if found.class_id[other] == found.class_id[index]]
        closeness = [measure(rival, found.box[index], "diou" if power else "iou", power or 1) for rival in rivals]
        if len(rivals) != most and max(closeness, default=0) <= limit:
            kept.append(index)
    return kept


@pytest.mark.parametrize("count", [0, 1, 7, 101])
@pytest.mark.parametrize("most", [None, 5])
@pytest.mark.parametrize(("limit", "power"), [(0.45, None), (0.1, None), (0.45, 0.6), (0.2, 0.3)])
def test_suppression_equals_the_loop(count, most, limit, power):
    found = crowd(count)
    expected = found.take(np.array(survivors(found, limit, power, most), int))
    assert all(map(np.array_equal, non_max_suppression(found, limit, power, most), expected))


@pytest.mark.parametrize("limit", [0, 0.05, 0.2, 0.45, 0.8])
def test_the_grid_misses_no_rival_in_a_dense_image(limit, monkeypatch):
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(-0.1, 1.1, (20_000, 2)), np.exp(rng.normal(-4, 0.7, (20_000, 2)))])
    found = Candidates(np.zeros(20_000, int), rng.integers(2, size=20_000), rng.random(20_000), boxes)
    with_grid = non_max_suppression(found, limit, None)
    monkeypatch.setattr("darknetpy.inference.nms.BOXES_PER_CELL", 10**9)
    assert len(with_grid.score) < 20_000 and all(
        map(np.array_equal, with_grid, non_max_suppression(found, limit, None))
    )


def test_boxes_without_area_suppress_nothing():
    boxes = np.array([[0.5, 0.5, 0, 0], [0.5, 0.5, 0, 0], [0.5, 0.5, -0.2, -0.2], [0.5, 0.5, 0.2, 0.2]])
    found = Candidates(np.zeros(4, int), np.zeros(4, int), np.array([0.9, 0.8, 0.7, 0.6]), boxes)
    assert len(non_max_suppression(found, 0.45, 0.6).score) == 4


@pytest.mark.parametrize("count", [0, 1, 13])
def test_the_kernel_stays_inside_its_buffers(count):
    boxes, classes = np.full((count + 2, 4), 0.5, np.float32), np.zeros(count + 2, np.int32)
    boxes[1:-1, 0] = 0.5 + np.arange(count)  # a guard box that was read would suppress the first
    kept = np.full(count + 2, -7, np.int32)
    latest, earlier = np.array([-7, -1, -1, -1, -1, -7], np.int32), np.full(count + 2, -7, np.int32)
    grid = Grid(2, 1.0, latest[1:-1], earlier[1:-1])
    keep_greedily.run(1, boxes[1:-1], classes[1:-1], kept[1:-1], count, count + 2, 0.45, 0.6, grid)
    assert latest[0] == latest[-1] == earlier[0] == earlier[-1] == -7
    assert kept.tolist() == [-7, *range(count), -7]
