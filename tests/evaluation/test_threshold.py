"""The choice of a detector's default threshold."""

import numpy as np
import pytest

from darknetpy.evaluation.threshold import choose_offset, choose_threshold


def choose(hits, misses, objects):
    scores = np.array([*hits, *misses], np.float32)
    return choose_threshold(np.arange(len(scores)) < len(hits), scores, objects)


@pytest.mark.parametrize("seed", range(20))
def test_its_f1_is_near_the_best_and_it_draws_few_more_boxes_than_there_are_objects(seed):
    rng = np.random.default_rng(seed)
    objects, scale = rng.integers(30, 400), rng.uniform(0.15, 1)
    hits, misses = scale * rng.beta(3, 3, int(0.8 * objects)), scale * rng.beta(1, 9, 4 * objects)

    def f1(thresh):
        return 2 * (hits > thresh).sum() / ((hits > thresh).sum() + (misses > thresh).sum() + objects)

    thresh = choose(hits, misses, objects)
    assert f1(thresh) > max(map(f1, hits - 1e-9)) - 0.03
    assert (hits > thresh).sum() + (misses > thresh).sum() <= 1.2 * objects


def test_a_clean_gap_is_split_in_its_middle():
    assert choose([0.9] * 5, [0.1] * 5, 5) == pytest.approx(0.5, abs=0.03)


def test_a_narrow_spike_loses_to_a_broad_peak_that_is_almost_as_high():
    assert 0.3 < choose([0.9] * 60 + [0.05], [0.04] * 100 + [0.2], 100) < 0.8


def test_a_model_that_learned_nothing_keeps_the_usual_threshold():
    assert choose([], [], 10) == choose([], [0.9], 0) == choose([0.02], [0.03] * 100, 100) == 0.25


def test_a_model_that_learned_nothing_does_not_flood_the_image():
    assert 0.3 <= choose([], [0.3] * 1000, 10) < 0.35


@pytest.mark.parametrize(
    ("objects", "shared", "offset"), [(20, 0.6, -0.42), (20, 0.2, 0), (20, 0.05, 0.13), (9, 0.6, 0)]
)
def test_a_class_gets_an_offset_only_where_it_clearly_gains(objects, shared, offset):
    scores = np.repeat(np.float32([0.3, 0.1]), objects)
    assert choose_offset(scores > 0.2, scores, objects, shared) == pytest.approx(offset, rel=0.2)
    assert choose_offset(scores > 0.2, scores, objects, shared, noise=1) == 0
