from dataclasses import astuple

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from darknetpy.evaluation.detectors import DetectorTally
from darknetpy.layers.heads.base import Candidates

NAMES = ["a", "b", "never seen", "never found"]


def candidates(rows):
    """From rows of (class, score, x, y, w, h)."""
    rows = np.reshape(rows, (-1, 6))
    rows = rows[np.argsort(-rows[:, 1], kind="stable")]
    return Candidates(np.zeros(len(rows), int), rows[:, 0].astype(int), rows[:, 1].astype(np.float32), rows[:, 2:])


def random_image(rng):
    """Packed truths, some difficult, crowds, and loose guesses whose scores often tie. Any may be absent."""
    count = rng.integers(8)
    boxes = rng.uniform([0.4, 0.4, 0.2, 0.2], [0.6, 0.6, 0.4, 0.4], (count, 4))
    truths = np.column_stack([rng.choice([0, 1, 3], count), boxes]).astype(np.float32)
    guesses = [
        [class_id if class_id < 3 else 2, rng.integers(1, 20) / 20, *box + rng.normal(0, rng.choice([0.003, 0.03]), 4)]
        for class_id, *box in truths.repeat(rng.integers(4, size=count), axis=0)
    ]
    guesses += [[0, rng.random(), 0.5, 0.5, 0.3, 0.3]] * (rng.random() < 0.7)
    crowds = np.array([[class_id, *rng.uniform(0.4, 0.6, 4)] for class_id in range(rng.integers(3))], np.float32)
    return candidates(guesses), truths, rng.random(count) < 0.2, crowds.reshape(-1, 5)


def annotation(image, class_id, box, side):
    x, y, w, h = (float(value) * side for value in box)
    return {"image_id": image, "category_id": int(class_id), "bbox": [x - w / 2, y - h / 2, w, h], "iscrowd": 0}


def coco_precisions(images, side=1, area=0):
    """By IoU level, recall level and class. COCO ignores a truth whose area is out of range."""
    truth, boxes, guesses = COCO(), [], []
    for image, (found, truths, difficult, crowds) in enumerate(images):
        for row, hard in zip(truths, difficult, strict=True):
            pixels = -1 if hard else row[3] * row[4] * side**2
            boxes.append(annotation(image, row[0], row[1:], side) | {"id": len(boxes) + 1, "area": pixels})
        for row in crowds:
            boxes.append(annotation(image, row[0], row[1:], side) | {"id": len(boxes) + 1, "area": 1, "iscrowd": 1})
        guesses += [annotation(image, c, box, side) | {"score": score} for _, c, score, box in zip(*found, strict=True)]
    categories = [{"id": class_id} for class_id in range(len(NAMES))]
    truth.dataset = {"images": [{"id": i} for i in range(len(images))], "annotations": boxes, "categories": categories}
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(guesses), "bbox")
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][..., area, -1]


def score_of(images, rule="coco"):
    tally = DetectorTally(NAMES, rule)
    for image in images:
        tally.add(*image)
    return tally.score()


@pytest.mark.parametrize("seed", range(10))
def test_equal_to_pycocotools(seed):
    rng = np.random.default_rng(seed)
    images = [random_image(rng) for _ in range(30)]
    score, expected = score_of(images), coco_precisions(images)
    assert 0 < score.map50_95 < score.map50 < 1
    assert score.map50 == pytest.approx(expected[0][expected[0] >= 0].mean(), abs=1e-9)
    assert score.map50_95 == pytest.approx(expected[expected >= 0].mean(), abs=1e-9)
    assert [row.ap50_95 for row in score.classes] == pytest.approx([*expected.mean((0, 1))[:2], None, 0])


@pytest.mark.parametrize(("seed", "side"), [(0, 110), (1, 110), (2, 320), (3, 320)])
def test_the_scores_by_size_equal_pycocotools(seed, side):
    rng, tally = np.random.default_rng(seed), DetectorTally(NAMES)
    images = [random_image(rng) for _ in range(30)]
    for image in images:
        tally.add(*image, size=(side, side))
    sizes = tally.score().sizes
    assert list(sizes) == ["small", "medium", "large"] and sum(row.boxes > 10 for row in sizes.values()) == 2
    for area, row in enumerate(sizes.values(), 1):
        expected = coco_precisions(images, side, area)
        means = [part[part >= 0].mean() if (part >= 0).any() else None for part in (expected[0], expected)]
        assert [row.map50, row.map50_95] == pytest.approx(means, abs=1e-9)


def test_a_worked_example():
    left, right, hard = (0.2, 0.2, 0.2, 0.2), (0.8, 0.2, 0.2, 0.2), (0.5, 0.8, 0.2, 0.2)
    truths = np.array([(0, *left), (0, *right), (0, *hard)], np.float32)
    found = candidates([(0, 0.9, *hard), (0, 0.8, *left), (0, 0.6, *left), (0, 0.1, *right)])
    background = candidates([(0, 0.7, *left), (1, 0.7, *left)]), np.zeros((0, 5), np.float32), np.zeros(0, bool)
    images = [(found, truths, np.array([False, False, True])), background]
    first, second, *_ = score_of(images).classes
    assert score_of(images, "voc").map50 == pytest.approx((1 + 2 / 4) / 2)
    assert score_of(images, "voc07").map50 == pytest.approx((6 * 1 + 5 * 2 / 4) / 11)
    assert astuple(first.best) == pytest.approx((0.75, 1, 1 / 2, 2 / 3))
    assert (first.boxes, first.precision, first.recall) == (2, 1 / 3, 1 / 2)
    assert first.ap50 == pytest.approx((51 * 1 + 50 * 2 / 4) / 101)
    assert (second.ap50, second.precision, second.recall) == (None, 0, None)


def test_voc_gives_a_detection_no_second_choice():
    truths = np.array([(0, 0.5, 0.5, 0.4, 0.4), (0, 0.55, 0.5, 0.4, 0.4)], np.float32)
    images = [(candidates([(0, 0.9, 0.5, 0.5, 0.4, 0.4), (0, 0.8, 0.51, 0.5, 0.4, 0.4)]), truths, np.zeros(2, bool))]
    assert (score_of(images).map50, score_of(images, "voc").map50) == (1, 0.5)


def test_a_threshold_never_parts_equal_scores():
    box, elsewhere = (0.2, 0.2, 0.2, 0.2), (0.8, 0.8, 0.2, 0.2)
    found = candidates([(0, 0.5, *box), (0, 0.5, *elsewhere), (0, 0.3, *elsewhere)])
    best = score_of([(found, np.array([(0, *box)], np.float32), np.zeros(1, bool))]).classes[0].best
    assert astuple(best) == pytest.approx((0.4, 1 / 2, 1, 2 / 3))


def test_the_confusion_matrix():
    places = [(x, 0.5, 0.1, 0.1) for x in (0.1, 0.3, 0.5, 0.7, 0.9)]
    truths = np.array([(0, *place) for place in places[:4]], np.float32)
    guesses = [(1, 0.9, *places[0]), (0, 0.5, *places[0]), (1, 0.9, *places[1]), (0, 0.1, *places[2])]
    image = candidates([*guesses, (0, 0.9, *places[3]), (2, 0.9, *places[4])]), truths, np.arange(4) == 3
    assert score_of([image]).confusion == [[1, 2, 0, 0, 1], *[[0] * 5] * 3, [0, 0, 1, 0, 0]]
