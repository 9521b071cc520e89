"""Scores and COCO results of a detector that is right by construction."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import darknetpy
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.evaluation.tally import tally_samples

SIDE = 48  # each pixel is a cell of the grid
UNUSED_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
COCO_IDS = [number for number in range(1, 91) if number not in UNUSED_IDS]
COCO_NAMES = (
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign, "
    "parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella, "
    "handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, "
    "surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, "
    "broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, "
    "mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, "
    "teddy bear, hair drier, toothbrush"
)
DARKNET_SPELLING = {
    3: "motorbike",
    4: "aeroplane",
    57: "sofa",
    58: "pottedplant",
    60: "diningtable",
    62: "tvmonitor",
}


def write_model(classes, gain=1):
    """A pixel of value 3 * (n + 1) is an object of class n. With no gain, the net sees every class everywhere."""
    Path("m.cfg").write_text(
        f"[net]\nwidth={SIDE}\nheight={SIDE}\nchannels=1\n"
        f"[convolutional]\nfilters={classes + 2}\nsize=1\nactivation=relu\n"
        f"[convolutional]\nfilters={classes + 5}\nsize=1\nactivation=linear\n"
        f"[yolo]\nclasses={classes}\nnum=1\nanchors=1,1\n"
    )
    ramps = [-np.arange(classes + 2), np.full(classes + 2, 255 / 3)]
    weights, biases = np.zeros((classes + 5, classes + 2)), np.r_[np.zeros(4), np.full(classes + 1, -10)]
    weights[4, :2] = 20, -20
    for class_id in range(classes):
        weights[5 + class_id, class_id : class_id + 3] = 20, -40, 20
    values = np.concatenate([*ramps, gain * biases, gain * weights.ravel()]).astype("<f4")
    Path("m.weights").write_bytes(struct.pack("<3iq", 0, 2, 5, 0) + values.tobytes())


def write_image(stem, classes, labelled_as=None):
    """The objects fill the image row by row."""
    path = Path(f"set/valid/{stem}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.zeros(SIDE * SIDE, np.uint8)
    pixels[: len(classes)] = 3 * (np.array(classes) + 1)
    Image.fromarray(pixels.reshape(SIDE, SIDE)).save(path)
    rows = [
        f"{class_id} {(cell % SIDE + 0.5) / SIDE} {(cell // SIDE + 0.5) / SIDE} {1 / SIDE} {1 / SIDE}\n"
        for cell, class_id in enumerate(labelled_as or classes)
    ]
    path.with_suffix(".txt").write_text("".join(rows))


def write_names(names):
    Path("set/set.names").write_text("\n".join(names))


@pytest.mark.parametrize("rule", ["coco", "voc", "voc07"])
def test_a_perfect_detector_scores_1_however_many_objects_an_image_has(cli, rule):
    write_model(4)
    for stem, classes in enumerate([[0] * 2000, [1] * 3, [0] * 101, [0, 1, 2, 3] * 256]):
        write_image(stem, classes)
    write_names("abcd")
    score = json.loads(cli("test", "m.cfg", "m.weights", "set", "--rule", rule, "--json", "-").stdout)
    assert (score["map50"], score["map50_95"], score["images"]) == (1, 1, 4)
    assert [(row["precision"], row["recall"]) for row in score["classes"]] == [(1, 1)] * 4
    assert score["confusion"] == np.diag([2357, 259, 256, 256, 0]).tolist()


def test_many_objects_of_the_wrong_class_are_all_confusions(cli):
    write_model(2)
    write_image("a", [1] * 300, labelled_as=[0] * 300)
    write_names("ab")
    assert darknetpy.evaluate(darknetpy.load("m.cfg", "m.weights"), "set").confusion[0] == [0, 300, 0]


def test_cocos_limit_holds_until_a_class_passes_it_and_then_grows_with_the_objects(cli):
    write_model(20, gain=0)
    write_image("ordinary", [0, 1] * 100)
    write_image("dense", [0] * 500)
    tally = tally_samples(darknetpy.load("m.cfg", "m.weights"), open_dataset("set").split("all"))
    assert [len(outcomes) for outcomes in tally.outcomes] == [20 * 100, 20 * 100 + 2 * 500]


def coco_results(cli):
    assert cli("test", "m.cfg", "m.weights", "set", "--json", "-", "--coco-json", "results.json").exit_code == 0
    return json.loads(Path("results.json").read_text())


@pytest.mark.parametrize(("prefix", "spelling"), [("", {}), ("COCO_val2014_", DARKNET_SPELLING), ("", None)])
def test_pycocotools_scores_the_results_on_coco_in_darknets_layout(cli, prefix, spelling):
    write_model(80)
    write_image(f"{prefix}000000000139", list(range(40)))
    write_image(f"{prefix}000000581781", list(range(40, 80)))
    if spelling is not None:
        write_names(spelling.get(class_id, name) for class_id, name in enumerate(COCO_NAMES.split(", ")))
    objects = [
        {"id": n + 1, "image_id": (139, 581781)[n // 40], "category_id": category, "bbox": [n % 40, 0, 1, 1]}
        for n, category in enumerate(COCO_IDS)
    ]
    official = COCO()
    official.dataset = {
        "images": [{"id": 139}, {"id": 581781}],
        "categories": [{"id": category} for category in COCO_IDS],
        "annotations": [entry | {"area": 1, "iscrowd": 0} for entry in objects],
    }
    official.createIndex()
    judge = COCOeval(official, official.loadRes(coco_results(cli)), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert judge.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("stem", "last_name", "image_id"), [("street_7", "toothbrush", "street_7"), ("000000000007", "comb", 7)]
)
def test_other_datasets_keep_their_stems_and_class_numbers(cli, stem, last_name, image_id):
    write_model(80)
    write_image(stem, [79])
    write_names([*COCO_NAMES.split(", ")[:79], last_name])
    assert [(entry["image_id"], entry["category_id"]) for entry in coco_results(cli)] == [(image_id, 79)]
