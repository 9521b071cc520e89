"""Crops keep inference's scale, their boxes lie on their objects, and rare classes are drawn more often."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.loader import Loader
from darknetpy.data.transforms.config import AugmentationConfig


def crops_of(folder, classes, count=200, crop=48, **settings):
    """Each 240x160 image has one red 40x20 object, which the 120x120 input shows at 20x10."""
    rng = np.random.default_rng(0)
    for number, class_id in enumerate(classes):
        left, top = 2 * rng.integers(100), 2 * rng.integers(70)
        pixels = np.zeros((160, 240, 3), np.uint8)
        pixels[top : top + 20, left : left + 40, 0] = 255
        Image.fromarray(pixels).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"{class_id} {(left + 20) / 240} {(top + 10) / 160} {1 / 6} {1 / 8}")
    config = AugmentationConfig(train_crop=48, letter_box=True, **settings)
    samples = open_dataset(folder).split("train")
    with Loader(
        samples, config, shape=(3, 120, 120), batch=1, classes=2, seed=0, size_at=lambda _: (crop, crop)
    ) as loader:
        return [(batch.x[0].copy(), batch.targets[0]) for batch in islice(loader, count)]


@pytest.mark.parametrize("settings", [{}, {"flip": True, "resize": 1.5, "jitter": 0.2}])
def test_boxes_lie_on_their_objects(tmp_path, settings):
    for x, boxes in crops_of(tmp_path, [0] * 8, **settings):
        rows, columns = np.nonzero(x[0] - x[1] > 0.5)
        if not len(boxes):
            assert len(rows) < 0.3 * 20 * 10 * (1.5 * 1.2) ** 2
            continue
        centre, half = boxes[0, 1:3] * 48, boxes[0, 3:] * 24
        drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose([*(centre - half), *(centre + half)], drawn, atol=1.01)


def test_most_crops_show_a_whole_object_at_the_scale_of_inference_and_some_show_none(tmp_path):
    boxes = [boxes for _, boxes in crops_of(tmp_path, [0] * 8)]
    assert sum(len(own) and np.allclose(own[0, 3:] * 48, (20, 10), atol=0.01) for own in boxes) > 140
    assert sum(not len(own) for own in boxes) > 10


def test_an_object_keeps_its_label_only_if_enough_of_it_is_shown(tmp_path):
    crops = crops_of(tmp_path, [0] * 8, 400, object_crops=0, min_visible=0.65)
    shares = [own[0, 3] * own[0, 4] * 48**2 / 200 for _, own in crops if len(own)]
    assert 0.65 <= min(shares) < 0.8 and len(shares) < 200


def test_with_an_overview_an_object_larger_than_the_crop_is_shown_whole(tmp_path):
    def whole(**settings):
        crops = crops_of(tmp_path, [0] * 8, crop=16, **settings)
        return sum(len(own) and own[0, 3] / own[0, 4] == pytest.approx(2, abs=0.01) for _, own in crops)

    assert whole() < 10 and whole(overview=3) > 140


def test_a_rare_class_is_drawn_more_than_its_share_but_less_than_a_common_one(tmp_path):
    counts = Counter(int(boxes[0, 0]) for _, boxes in crops_of(tmp_path, [0] * 19 + [1], 400) if len(boxes))
    assert 0.15 < counts[1] / counts.total() < 0.4
