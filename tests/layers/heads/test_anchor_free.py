"""The anchor-free head: decoding, assignment against a plain loop, and the loss against finite differences."""

import math

import numpy as np
import pytest

from darknetpy.boxes import box_iou
from darknetpy.layers.heads.base import LossContext
from darknetpy.layers.heads.targets import ground_truth_of
from tests.layers.heads.bare import model_of

CLASSES, ROWS, COLUMNS = 3, 7, 9


def head_of(**keys):
    return model_of("anchor_free", {"classes": CLASSES, **keys}, (4 + CLASSES, ROWS, COLUMNS)).layers[-1]


def activated(x):
    return np.concatenate([x[..., :4], 1 / (1 + np.exp(-x[..., 4:]))], axis=-1)


def case(seed):
    """NHWC inputs of the head, and boxes from a fraction of a cell to most of the image. One image has none."""
    rng = np.random.default_rng(seed)
    targets = [
        np.column_stack([rng.integers(CLASSES, size=n), rng.random((n, 2)), np.exp(rng.uniform(-4, 0, (n, 2)))])
        for n in (5, 0, 2)
    ]
    return rng.normal(0, 0.8, (3, ROWS, COLUMNS, 4 + CLASSES)), targets


def test_a_cell_gives_the_distances_to_its_edges():
    cells = np.zeros((1, ROWS, COLUMNS, 4 + CLASSES), np.float32)
    cells[0, 2, 5] = *np.log([1.5, 0.5, 2.5, 1.5]), 0.1, 0.2, 0.9
    found = head_of().decode(cells.transpose(0, 3, 1, 2), (56, 72), 0.25)
    assert (found.class_id.tolist(), found.score.tolist()) == ([2], [pytest.approx(0.9)])
    np.testing.assert_allclose(found.box, [[6 / COLUMNS, 3 / ROWS, 4 / COLUMNS, 2 / ROWS]], rtol=1e-6)


def assigned_by_loops(cells, truth, top_k):
    wanted = {}
    for number, (image, class_id, box) in enumerate(zip(*truth, strict=True)):
        box, candidates = box.astype(float) * (COLUMNS, ROWS, COLUMNS, ROWS), []
        for row, column in np.ndindex(ROWS, COLUMNS):
            dx, dy = (np.array([column, row]) + 0.5 - box[:2]) / np.maximum(box[2:] / 2, 0.75)
            if abs(dx) < 1 and abs(dy) < 1:
                left, top, right, bottom = np.exp(cells[image, row, column, :4])
                own = [column + 0.5 + (right - left) / 2, row + 0.5 + (bottom - top) / 2, left + right, top + bottom]
                iou = float(box_iou(np.array(own), box))
                metric = cells[image, row, column, 4 + class_id] ** 0.5 * iou**6 * math.exp(-(dx**2) - dy**2)
                candidates.append((metric, iou, (image, row, column)))
        assert candidates, "every object has a candidate, however small it is"
        for metric, iou, cell in sorted(candidates, key=lambda each: -each[0])[:top_k]:
            if cell not in wanted or iou > wanted[cell][0]:
                wanted[cell] = iou, metric, number
    result = {}
    for cell, (_, metric, number) in wanted.items():
        ious, metrics, _ = zip(*(each for each in wanted.values() if each[2] == number), strict=True)
        if quality := metric and (metric / max(metrics)) ** 0.3 * max(ious):
            result[(*cell, truth.class_id[number])] = quality
    return result


@pytest.mark.parametrize("seed", range(6))
def test_each_object_takes_its_best_cells(seed):
    x, targets = case(seed)
    truth = ground_truth_of(targets, CLASSES)
    found = head_of(top_k=4).assign(activated(x), truth)
    qualities = {tuple(key): q for *key, q in zip(*found[:4], found.quality, strict=True) if q}
    assert qualities == pytest.approx(assigned_by_loops(activated(x), truth, 4), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_the_derivative_of_the_loss(seed):
    (x, targets), head = case(seed), head_of()
    positives = head.assign(activated(x), ground_truth_of(targets, CLASSES))
    _, grad = head.assigned_loss(activated(x), positives)
    numeric = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[index] = 1e-6
        above, below = (head.assigned_loss(activated(x + s), positives)[0] for s in (step, -step))
        numeric[index] = (above - below) / 2e-6
    assert np.count_nonzero(grad[..., :4]) > 40
    np.testing.assert_allclose(grad, numeric, rtol=1e-4, atol=1e-6)


def test_a_batch_without_objects_only_lowers_scores():
    output = activated(case(0)[0]).transpose(0, 3, 1, 2).astype(np.float32)
    cost, grad = head_of().loss(output, [[]] * 3, LossContext(3, (56, 72), np.random.default_rng(0)))
    assert cost > 0 and not grad[:, :4].any() and (grad[:, 4:] > 0).all()


@pytest.mark.parametrize("targets", [case(0)[1], [[]] * 3])
def test_divergence_shows_in_the_cost(targets):
    output = np.full((3, 4 + CLASSES, ROWS, COLUMNS), np.nan, np.float32)
    assert math.isnan(head_of().loss(output, targets, LossContext(3, (56, 72), np.random.default_rng(0)))[0])
