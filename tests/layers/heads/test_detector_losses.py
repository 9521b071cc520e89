import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknetpy import DarknetError
from darknetpy.boxes import box_iou
from darknetpy.layers.heads.assign import best_matches
from darknetpy.layers.heads.targets import ground_truth_of
from tests.layers.heads import loops
from tests.layers.heads.bare import (
    DETECTORS,
    TREE,
    loss_of,
    model_of,
    output_of,
    pick,
    random_masked_case,
    random_region_case,
    random_truths,
)


def assert_same(loss, cost, delta):
    assert_allclose(-loss[1], delta, rtol=1e-4, atol=1e-5 * abs(delta).max())
    assert loss[0] == pytest.approx(cost, rel=1e-4)


def plain_case(name, **more):
    keys, shape = DETECTORS[name]
    rng = np.random.default_rng(0)
    return model_of(name, keys | more, shape), rng.normal(0, 0.6, (3, *shape)), random_truths(rng, 3)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", ["yolo", "Gaussian_yolo"])
def test_masked_heads_equal_the_loops(name, seed):
    rng = np.random.default_rng(seed)
    (keys, x), truths = random_masked_case(rng, name), random_truths(rng, 3)
    pjreddie = name == "yolo" and seed % 4 == 0
    model = model_of(name, keys, x.shape[1:], "pjreddie" if pjreddie else None)
    assert_same(loss_of(model, x, truths), *loops.masked_loss(model.layers[0], output_of(model, x), truths, pjreddie))


@pytest.mark.parametrize("seed", range(40))
def test_region_equals_the_loops(seed, tmp_path):
    rng = np.random.default_rng(seed)
    (keys, x), truths = random_region_case(rng, tmp_path), random_truths(rng, len(TREE))
    seen, pjreddie = rng.choice([12799, 12800]), seed % 3 == 0
    model = model_of("region", keys, x.shape[1:], "pjreddie" if pjreddie else None)
    images = zip(output_of(model, x), truths, strict=True)
    delta = np.stack([loops.region_delta(model.layers[0], y, rows.astype(float), seen, pjreddie) for y, rows in images])
    assert_same(loss_of(model, x, truths, seen), (delta**2).sum(), delta)


@pytest.mark.parametrize("seed", range(20))
def test_detection_equals_the_loops(seed):
    rng = np.random.default_rng(seed)
    keys = pick(rng, softmax=[0, 1], sqrt=[0, 1], rescore=[0, 1], forced=[0, 0, 1])
    model, x, _ = plain_case("detection", **keys, coord_scale=5, object_scale=2, noobject_scale=0.5, class_scale=1.5)
    x, truths = rng.normal(0.2, 0.4, x.shape), random_truths(rng, 3)
    images = zip(output_of(model, x), truths, strict=True)
    delta = np.stack([loops.detection_delta(model.layers[0], y.ravel(), rows.astype(float)) for y, rows in images])
    assert_same(loss_of(model, x, truths), (delta**2).sum(), delta.reshape(x.shape))


def test_detection_picks_random_boxes_only_at_first():
    model, x, truths = plain_case("detection", random=1)
    early, late = ([loss_of(model, x, truths, seen, seed)[0] for seed in (0, 1)] for seen in (63999, 64000))
    assert early[0] != early[1]
    assert late[0] == late[1] == loss_of(plain_case("detection")[0], x, truths)[0]
    assert model.layers[0].multiscale == 0


@pytest.mark.parametrize("floor", [0, 0.05, 0.3, 0.5, 0.7, 0.9])
def test_the_search_by_centres_misses_no_match(floor, monkeypatch):
    monkeypatch.setattr("darknetpy.layers.heads.assign._PAIRS_AT_ONCE", 50)
    rng = np.random.default_rng(1)
    rows = random_truths(rng, 3)
    truth = ground_truth_of(rows, 3)
    boxes = truth.box[rng.integers(len(truth.box), size=(3, 20, 20, 3))].astype(float)
    spread = rng.choice([0.02, 0.2, 1], (3, 20, 20, 3, 1))
    boxes[..., :2] += rng.normal(0, spread / 2, (3, 20, 20, 3, 2)) * boxes[..., 2:]
    boxes[..., 2:] *= np.exp(rng.normal(0, spread, (3, 20, 20, 3, 2)))
    iou = box_iou(boxes[..., None, :], truth.box) * (truth.image == np.arange(3).reshape(3, 1, 1, 1, 1))
    matches, found = best_matches(np.moveaxis(boxes, -1, 0), truth, floor)
    assert len(found) > 100
    assert np.array_equal(matches.predictions, np.nonzero(iou.max(axis=-1) > floor))
    assert np.array_equal(matches.truth_index, iou.argmax(axis=-1)[matches.predictions])
    assert_allclose(found, iou.max(axis=-1)[matches.predictions])


def test_delta_normalizer_scales_the_gradient_only():
    plain, scaled = (loss_of(*plain_case("yolo", delta_normalizer=factor)) for factor in (1, 3))
    assert scaled[0] == plain[0]
    assert_allclose(scaled[1], 3 * plain[1])


def test_without_details_the_cost_is_the_sum_of_squares():
    cost, gradient = loss_of(*plain_case("yolo", iou_loss="ciou", show_details=0))
    assert cost == pytest.approx((gradient**2).sum())


@pytest.mark.parametrize("name", ["yolo", "Gaussian_yolo", "region"])
def test_a_map_renumbers_the_labels(name, tmp_path):
    (tmp_path / "ids.map").write_text("2\n0\n1\n")
    model, x, truths = plain_case(name)
    renumbered = [np.column_stack([(rows[:, 0] + 2) % 3, rows[:, 1:]]) for rows in truths]
    mapped = plain_case(name, map=tmp_path / "ids.map")[0]
    assert_allclose(loss_of(mapped, x, truths)[1], loss_of(model, x, renumbered)[1])


@pytest.mark.parametrize("name", DETECTORS)
def test_a_box_without_area_is_no_box(name):
    model, x, _ = plain_case(name)
    flat = [[[0, 0.5, 0.5, 0, 0.2]], [[1, 0.5, 0.5, 0.2, 0]], []]
    assert np.array_equal(loss_of(model, x, flat)[1], loss_of(model, x, [[], [], []])[1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DETECTORS)
def test_divergence_shows_in_the_cost_and_nowhere_else(name):
    model, x, truths = plain_case(name)
    assert np.isnan(loss_of(model, x * np.nan, truths)[0])
    assert loss_of(model, (x * 1e4).astype(np.float32), truths)[1].dtype == np.float32


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ([[3, 0.5, 0.5, 0.2, 0.2]], r"target 1: there is no class 3; .* 0\.\.2"),
        ([[-1, 0.5, 0.5, 0.2, 0.2]], "no class -1"),
        ([[0.5, 0.5, 0.2, 0.2, 1]], "no class 0.5"),
        ([[0, 64, 48, 30, 20]], "64 48 30 20 is not in the image.*fractions"),
        ([[0, 0.5, 0.5, np.nan, 0.2]], "not in the image"),
        ([[0.5, 0.5, 0.2, 0.2]], r"rows of \(class, x, y, w, h\)"),
        (2, r"rows of \(class, x, y, w, h\)"),
        ("cat", "not an array of numbers"),
    ],
)
def test_bad_targets(name, truth, message):
    model, x, _ = plain_case(name)
    with pytest.raises(DarknetError, match=message):
        loss_of(model, x, [[], truth, []])
