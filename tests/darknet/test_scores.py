"""`detector map`, `valid` and `calc_anchors`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.boxes import box_iou
from darknetpy.darknet.scores import match
from darknetpy.data.datasets.sample import Sample
from darknetpy.layers.heads.base import Candidates
from tests.darknet.conftest import run

FILES = "data/obj.data net.cfg backup/net_final.weights"


def add_setting(line):
    with Path("data/obj.data").open("a") as file:
        file.write(f"{line}\n")


@pytest.mark.parametrize("seed", range(20))
def test_matching_equals_a_plain_count(seed):
    rng = np.random.default_rng(seed)
    truth, found = (
        np.column_stack([rng.integers(2, size=count), rng.uniform(0.3, 0.6, (count, 4))]) for count in (seed % 7, 30)
    )
    difficult, limit, scores = rng.random(len(truth)) < 0.2, rng.uniform(0.2, 0.7), np.linspace(0.9, 0.1, 30)
    expected, taken = [], set()
    for row in found:
        ious = [box_iou(row[1:], box[1:]) * (row[0] == box[0]) for box in truth]
        iou, best = max([(iou, i) for i, iou in enumerate(ious) if iou > limit and not difficult[i]], default=(0, None))
        if iou or max(ious, default=0) <= limit:
            expected.append(0 if best in taken else iou)
        taken.add(best)
    candidates = Candidates(np.zeros(30, int), found[:, 0].astype(int), scores, found[:, 1:])
    np.testing.assert_allclose(match(candidates, Sample(Path(), truth, difficult), limit)["iou"], expected, rtol=1e-5)


@pytest.mark.parametrize(("points", "rule"), [(0, "voc"), (11, "voc07")])
def test_map_agrees_with_our_own_scores(project, points, rule):
    Path("data/obj/valid/25.txt").write_text("2 0.2 0.2 0.3 0.3\n")  # One label is wrong, so no score is 1.
    output = run(f"detector map {FILES} -points {points} -thresh 0.5").stdout
    ours = darknetpy.evaluate(darknetpy.load(*FILES.split()[1:]), "data/obj.data", rule=rule)
    assert ours.map50 < 0.95 and f"(mAP@0.50) = {ours.map50:f}, or {100 * ours.map50:.2f} % \n" in output
    assert re.search(r"^class_id = 1, name = green, ap = [\d.]+%   \t \(TP = 2, FP = 1\) $", output, re.M)
    assert "precision = 0.89, recall = 0.89, F1-score = 0.89 \n" in output
    assert re.search(r"for conf_thresh = 0\.50, TP = 8, FP = 1, FN = 1, average IoU = [678]\d\.\d\d % ", output)


def test_map_at_a_strict_iou(project):
    assert "(mAP@1.00) = 0.000000" in run(f"detector map {FILES} -iou_thresh 1").stdout


def test_valid_writes_voc_and_coco_results_without_labels(project):
    _, x, y, _, _ = np.loadtxt("data/obj/valid/25.txt") * (1, 40, 32, 40, 32)
    for label in Path("data/obj").rglob("*.txt"):
        label.unlink()
    Path("data/obj.names").write_text("red\n../green\nblue\n")
    run(f"detector valid {FILES}")
    rows = np.loadtxt("results/comp4_det_test__._green.txt")
    _, score, *corners = rows[rows[:, 0] == 25][0]
    np.testing.assert_allclose(corners, np.array([x - 7.5, y - 6, x + 7.5, y + 6]) + 1, atol=3)
    add_setting("eval = coco")
    run(f"detector valid {FILES} -out mine")
    best = next(each for each in json.loads(Path("results/mine.json").read_text()) if each["image_id"] == 25)
    assert (best["category_id"], best["score"]) == (2, score)
    np.testing.assert_allclose(
        best["bbox"], [*np.subtract(corners[:2], 1), *np.subtract(corners[2:], corners[:2])], 1e-4
    )


def test_valid_refuses_other_benchmarks(project):
    add_setting("eval = kitti")
    assert "obj.data:6: " in run(f"detector valid {FILES}", status=1).stderr


@pytest.mark.parametrize(("side", "anchors"), [(320, " 32, 64, 120,120"), (10, "1.0000,2.0000, 3.7500,3.7500")])
def test_calc_anchors(project, side, anchors):
    for number in range(12):
        Path(f"data/obj/train/{number}.txt").write_text("0 0.5 0.5 0.1 0.2\n")
    output = run(f"detector calc_anchors data/obj.data -num_of_clusters 2 -width {side} -height {side}").stdout
    assert output.endswith(f"anchors = {anchors}\n") and "avg IoU = 100.00 %" in output
    assert Path("anchors.txt").read_text() == anchors
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 16, 4, 4"
