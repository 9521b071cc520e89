"""The kinds of mistake, against a plain count."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from darknetpy.data.datasets.sample import Sample
from darknetpy.evaluation import mistakes
from darknetpy.evaluation.detectors import DetectorTally
from darknetpy.layers.heads.base import Candidates

NAMES = ("a", "b", "c")


def iou(a, b):
    sides = [
        min(a[i] + a[i + 2] / 2, b[i] + b[i + 2] / 2) - max(a[i] - a[i + 2] / 2, b[i] - b[i + 2] / 2) for i in (0, 1)
    ]
    shared = max(sides[0], 0) * max(sides[1], 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def random_image(rng):
    count = rng.integers(6)
    truth = np.column_stack(
        [rng.integers(3, size=count), rng.uniform(0.2, 0.8, (count, 2)), rng.uniform(0.1, 0.3, (count, 2))]
    )
    near = np.repeat(truth, rng.integers(4, size=count), axis=0)
    near[:, 1:] += rng.normal(0, 0.025, (len(near), 4)).clip(-0.09)
    near[:, 0] = np.where(rng.random(len(near)) < 0.3, rng.integers(3, size=len(near)), near[:, 0])
    rows = rng.permutation(np.vstack([near, [[rng.integers(3), *rng.uniform(0.05, 0.5, 4)]]]))
    return truth, rows, np.sort(rng.random(len(rows)))[::-1]


def plain_count(truth, rows, scores, thresh):
    """Count by kind and class. The confusions are pairs of classes."""
    counts, free = Counter(), list(range(len(truth)))
    for class_id, *box in rows[scores > thresh]:
        ious = [iou(box, each[1:]) for each in truth]
        own = [i for i, each in enumerate(truth) if each[0] == class_id]
        if hits := [i for i in own if i in free and ious[i] >= 0.5]:
            free.remove(max(hits, key=ious.__getitem__))
            counts["tp", class_id] += 1
            continue
        counts["fp", class_id] += 1
        if max(ious, default=0) < 0.5:
            counts["badly_placed" if any(ious[i] >= 0.1 for i in own) else "background"] += 1
        elif (best := int(np.argmax(ious))) in own:
            counts["duplicate"] += 1
        else:
            counts.update(["wrong_class", (truth[best][0], class_id)])
    counts.update(key for i in free for key in ("missed", ("fn", truth[i][0])))
    return counts


def scored(images, thresh=0.25):
    tally = DetectorTally(NAMES, thresh=thresh)
    for number, (truth, rows, scores) in enumerate(images):
        sample = Sample(Path(str(number)), truth, np.zeros(len(truth), bool))
        found = Candidates(np.zeros(len(rows), int), rows[:, 0].astype(int), scores, rows[:, 1:])
        tally.add(found, truth, sample.difficult, sample=sample, size=(100, 100))
    return tally.score()


@pytest.mark.parametrize("seed", range(10))
def test_counts_equal_a_plain_count(seed):
    rng, thresh = np.random.default_rng(seed), 0.1 + seed / 20
    images = [random_image(rng) for _ in range(60)]
    score, expected = scored(images, thresh), sum((plain_count(*image, thresh) for image in images), Counter())
    assert score.mistakes == {kind: expected[kind] for kind in mistakes.KINDS} and all(score.mistakes.values())
    for row in score.classes:
        assert [row.tp, row.fp, row.fn] == [expected[count, row.class_id] for count in ("tp", "fp", "fn")]
        for other in {0, 1, 2} - {row.class_id}:
            assert score.confusion[row.class_id][other] == expected[row.class_id, other]
    listed = Counter(each["kind"] for image in score.as_json()["worst_images"] for each in image["mistakes"])
    assert listed == score.mistakes


def test_the_best_threshold_has_the_highest_f1():
    images = [random_image(np.random.default_rng(seed)) for seed in range(40)]

    def f1(thresh):
        tp, fp, fn = np.sum([(row.tp, row.fp, row.fn) for row in scored(images, thresh).classes], axis=0)
        return 2 * tp / (2 * tp + fp + fn)

    score = scored(images)
    assert score.best.f1 == pytest.approx(f1(score.best.thresh)) and score.best.f1 >= max(score.f1_curve)
    assert score.f1_curve[29] == pytest.approx(f1(0.3))


def test_a_rare_kind_is_among_the_worst_images_and_confident_strays_are_suspects(monkeypatch):
    monkeypatch.setattr(mistakes, "MAX_WORST_IMAGES", 3)
    nothing, box = np.zeros((0, 5)), np.array([[1, 0.5, 0.5, 0.2, 0.2]])
    missed = [(np.repeat(box, count, axis=0), nothing, np.zeros(0)) for count in (3, 5, 4, 2)]
    report = scored([*missed, (nothing, box, np.array([0.4])), (nothing, box, np.array([0.8]))]).as_json()
    assert [image["image"] for image in report["worst_images"]] == ["1", "2", "5"]
    assert [(each["image"], each["score"]) for each in report["likely_label_mistakes"]] == [("5", 0.8), ("4", 0.4)]


def doubted(labels, *detections):
    """Each detection is a score and a row."""
    scores, *columns = np.array(detections).T
    found = scored([(np.array(labels).reshape(-1, 5), np.column_stack(columns), scores)]).as_json()
    return [(each["kind"], each["label_box"], each["correction"]) for each in found["likely_label_mistakes"]]


LABEL = [0, 0.5, 0.5, 0.2, 0.2]


def test_each_kind_of_wrong_label_gets_its_correction():
    assert doubted([], [0.9, *LABEL]) == [("background", None, "Add a label of a at 0.5000 0.5000 0.2000 0.2000")]
    assert doubted(LABEL, [0.9, 1, *LABEL[1:]]) == [("wrong_class", LABEL[1:], "Change the class from a to b")]
    moved = "Move this a to 0.5800 0.5000 0.2000 0.2000"
    assert doubted(LABEL, [0.9, 0, 0.58, 0.5, 0.2, 0.2]) == [("badly_placed", LABEL[1:], moved)]


@pytest.mark.parametrize(
    "detections",
    [
        [[0.9, *LABEL]],
        [[0.9, 0, 0.5, 0.5, 0.16, 0.15]],  # only tighter
        [[0.9, *LABEL], [0.8, 1, *LABEL[1:]]],  # a second guess
        [[0.9, 1, *LABEL[1:]], [0.8, *LABEL]],  # The model cannot decide.
        [[0.2, 0, 0.1, 0.1, 0.1, 0.1]],  # below the threshold
    ],
)
def test_a_label_is_not_doubted_without_good_reason(detections):
    assert doubted(LABEL, *detections) == []


def test_a_neighbours_label_is_not_moved_to_an_unlabelled_object():
    assert [kind for kind, *_ in doubted(LABEL, [0.9, *LABEL], [0.8, 0, 0.64, 0.5, 0.2, 0.2])] == ["background"]
