"""The anchor-free head: decoding, assignment against a plain loop, and the loss against finite differences."""

import math

import numpy as np
import pytest

from darknetpy.boxes import box_iou
from darknetpy.layers.heads import anchor_free
from darknetpy.layers.heads.anchor_free import assign, pyramid_loss
from darknetpy.layers.heads.base import LossContext
from darknetpy.layers.heads.targets import ground_truth_of
from tests.layers.heads.bare import model_of
from tests.nets import model_of as net_of

CLASSES, ROWS, COLUMNS = 3, 7, 9


def head_of(**keys):
    return model_of("anchor_free", {"classes": CLASSES, **keys}, (4 + CLASSES, ROWS, COLUMNS)).layers[-1]


def activated(x, boxes=4):
    return np.concatenate([x[..., :boxes], 1 / (1 + np.exp(-x[..., boxes:]))], axis=-1)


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


@pytest.mark.parametrize("shift", [0, -200, 200])
def test_distributions_start_near_two_cells_however_large_their_logits(shift):
    keys = {"classes": CLASSES, "box_code": "distribution", "bins": 12}
    head = model_of("anchor_free", keys, (48 + CLASSES, 1, 1)).layers[-1]
    cell = head.init_biases() + np.float32(shift)
    cell[48:] = 0, 1, 0
    assert head.decode(cell.reshape(1, -1, 1, 1), (8, 8), 0.5).box.tolist() == [
        pytest.approx([0.5, 0.5, 3.8, 3.8], abs=0.02)
    ]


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
    (found,) = assign([head_of(top_k=4)], [activated(x)], truth)
    qualities = {tuple(key): q for *key, q in zip(*found[:4], found.quality, strict=True) if q}
    assert qualities == pytest.approx(assigned_by_loops(activated(x), truth, 4), rel=1e-3)


def coded_head(code, boxes, objectness=0):
    head = f"anchor_free classes={CLASSES} boxes_from=0 box_code={code} objectness={objectness}"
    return net_of(f"conv filters={boxes + objectness}", f"conv filters={CLASSES}", head).layers[-1]


@pytest.mark.parametrize(
    ("code", "boxes", "objectness"), [("log", 4, 0), ("distance", 4, 0), ("distribution", 12, 0), ("centre", 4, 1)]
)
def test_the_gradient_is_the_derivative_of_the_loss(code, boxes, objectness):
    head, targets = coded_head(code, boxes, objectness), case(boxes)[1]
    x = np.random.default_rng(0).normal(0, 0.8, (3, 4, 5, boxes + objectness + CLASSES))
    x[..., :4] = abs(x[..., :4]) if code == "distance" else x[..., :4]
    (positives,) = assign([head], [activated(x, boxes)], ground_truth_of(targets, CLASSES))
    _, grad = head.assigned_loss(activated(x, boxes), positives, 0.7)
    numeric = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[index] = 1e-6
        above, below = (head.assigned_loss(activated(x + s, boxes), positives, 0.7)[0] for s in (step, -step))
        numeric[index] = (above - below) / 2e-6
    assert np.count_nonzero(grad[..., :4]) > 20
    np.testing.assert_allclose(grad, numeric, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("objectness", [0, 1])
@pytest.mark.parametrize("scores", [1, 7 * CLASSES])
def test_the_loss_is_the_same_in_blocks_of_any_size(scores, objectness, monkeypatch):
    head, targets = coded_head("log", 4, objectness), case(0)[1]
    output = activated(np.random.default_rng(0).normal(0, 0.8, (3, 4, 5, 4 + objectness + CLASSES)))
    expected_cost, expected = pyramid_loss([head], [output.transpose(0, 3, 1, 2)], targets)
    monkeypatch.setattr(anchor_free, "BLOCK_SCORES", scores)
    cost, gradients = pyramid_loss([head], [output.transpose(0, 3, 1, 2)], targets)
    assert cost == pytest.approx(expected_cost, rel=1e-12)
    np.testing.assert_array_equal(gradients, expected)


def test_a_distribution_gives_its_mean():
    cells = np.zeros((1, 1, 2, 16 + CLASSES), np.float32)
    cells[0, 0, 1] = *np.log(np.add([0, 1, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0], 1e-9)), 0.9, 0, 0.8
    found = coded_head("distribution", 16).decode(cells.transpose(0, 3, 1, 2), (8, 16), 0.25)
    np.testing.assert_allclose(found.box, [[2.25 / 2, 0.5, 3.5 / 2, 1]] * 2, rtol=1e-5)


def test_each_object_goes_to_the_level_that_fits_it():
    """Every cell predicts a box of three cells, which on each level is the size of one object."""
    heads, targets = [head_of(top_k=4)] * 2, [np.array([[0, 0.2, 0.2, 3 / 32, 3 / 32], [1, 0.7, 0.7, 3 / 8, 3 / 8]])]
    levels = [np.full((1, side, side, 4 + CLASSES), np.log(1.5)) for side in (32, 8)]
    fine, coarse = assign(heads, levels, ground_truth_of(targets, CLASSES))
    assert (fine.class_id.tolist(), coarse.class_id.tolist()) == ([0] * 4, [1] * 4)
    _, gradients = pyramid_loss(heads, [cells.transpose(0, 3, 1, 2) for cells in levels], targets)
    assert [np.count_nonzero(gradient[:, :4].any(axis=1)) for gradient in gradients] == [4, 4]


def test_a_batch_without_objects_only_lowers_scores():
    output = activated(case(0)[0]).transpose(0, 3, 1, 2).astype(np.float32)
    cost, grad = head_of().loss(output, [[]] * 3, LossContext(3, (56, 72), np.random.default_rng(0)))
    assert cost > 0 and not grad[:, :4].any() and (grad[:, 4:] > 0).all()


@pytest.mark.parametrize("targets", [case(0)[1], [[]] * 3])
def test_divergence_shows_in_the_cost(targets):
    output = np.full((3, 4 + CLASSES, ROWS, COLUMNS), np.nan, np.float32)
    assert math.isnan(head_of().loss(output, targets, LossContext(3, (56, 72), np.random.default_rng(0)))[0])
