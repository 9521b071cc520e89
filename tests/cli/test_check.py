import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknetpy.diagnostics import collecting
from darknetpy.errors import warn
from tests.data.files import BOX, png, write
from tests.training.tiny import BACKBONE, HEADS, NET, contents

VOC = "<annotation>\n<object>\n<name>café</name>\n<bndbox><xmin>3</xmin><ymin>1.5</ymin><xmax>5</xmax><ymax>4.5</ymax></bndbox>\n</object>\n</annotation>\n"  # noqa: E501
COCO = {
    "images": [{"id": i, "file_name": f"{name}.png"} for i, name in enumerate("ab")],
    "annotations": [{"image_id": i, "category_id": 1, "bbox": [3, 1.5, 2, 3]} for i in range(2)],
    "categories": [{"id": 1, "name": "café"}],
}
PICTURES = {"net.cfg": NET + BACKBONE + HEADS["yolo"], "set/a.png": png((0, 0, 0)), "set/b.png": png((255, 255, 255))}
LISTS = {"set/train.txt": "a.png\n", "set/valid.txt": "b.png\n", "set/a.txt": BOX, "set/b.txt": BOX}
SETS = {
    "darknet": LISTS
    | {"set/x.data": "classes = 1\ntrain = train.txt\nvalid = valid.txt\nnames = x.names\n", "set/x.names": "café\n"},
    "yaml": LISTS | {"set/data.yaml": "train: train.txt\nval: valid.txt\nnames:\n  0: café\n"},
    "voc": {
        "set/a.xml": VOC,
        "set/b.xml": VOC,
        "set/ImageSets/Main/train.txt": "a\n",
        "set/ImageSets/Main/val.txt": "b\n",
    },
    "coco": {"set/all.json": json.dumps(COCO, indent=1, ensure_ascii=False)},
}
TEXT_FILES = [("darknet", name) for name in ("net.cfg", "set/x.data", "set/x.names", "set/train.txt", "set/a.txt")]
TEXT_FILES += [
    ("yaml", "set/data.yaml"),
    ("voc", "set/a.xml"),
    ("voc", "set/ImageSets/Main/val.txt"),
    ("coco", "set/all.json"),
]
BAD_BATCH = ("--set", "net.batch=-1")
UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no last line end": str.rstrip,
    "spaces": lambda text: text.replace("\n", "  \n"),
    "blank lines": lambda text: text + "\n \n\n",
}
UNREADABLE = {
    "utf-16": (lambda text: text.encode("utf-16"), "UTF-8"),
    "utf-16 without a mark": (lambda text: text.encode("utf-16-le"), "UTF-8"),
    "latin-1": (lambda text: f"{text}é".encode("latin-1"), "UTF-8"),
    "a web page": (lambda text: "\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "HTML page"),
}


@pytest.fixture
def check(cli):
    def run(files, *flags):
        write(Path(), PICTURES | files)
        result = cli("check", "net.cfg", "set", "--json", "-", *flags)
        report = json.loads(result.stdout)
        assert result.exit_code == any(problem["severity"] == "error" for problem in report["problems"])
        return report

    return run


def places(report):
    return sorted((p["severity"], Path(p["file"]).name, p["line"]) for p in report["problems"])


@pytest.mark.parametrize(("kind", "name"), TEXT_FILES)
def test_each_text_file_however_it_is_saved(check, kind, name):
    files = PICTURES | SETS[kind]
    clean = check(files)
    assert (clean["images"], clean["boxes"], clean["classes"][0]["name"], clean["problems"]) == (2, 2, "café", [])
    for way, change in UNTIDY.items():
        assert check(files | {name: change(files[name])}) == clean, way
    for way, (change, cause) in UNREADABLE.items():
        problems = (report := check(files | {name: change(files[name])}))["problems"]
        if name.endswith(".xml") and way.startswith("utf-16"):
            assert report == clean, way
            continue
        (problem,) = (problem for problem in problems if problem["severity"] == "error")
        assert (Path(problem["file"]).name, cause in problem["message"]) == (Path(name).name, True), way


def test_a_problem_keeps_its_location_whatever_its_message_looks_like(check):
    odd = {"set/take 2: c.png": png(), "set/take 2: c.txt": BOX + "x y\n"}
    assert ("error", "take 2: c.txt", 2) in places(check(SETS["darknet"] | odd | {"set/valid.txt": "take 2: c.png\n"}))
    assert ("error", "net.cfg", 2) in places(check(SETS["darknet"] | {"net.cfg": "[net]\nbatch=1\n"}, *BAD_BATCH))


def test_every_problem_is_listed_and_the_rest_is_still_counted(check):
    lines = [BOX, "0 64 48 30 20\n" * 5, "1 .5 .5 .1 .1\n", "0 .5 .5 0 .1\n", "0 .9 .5 .4 .2\n", BOX]
    more = {"set/c.png": b"", "set/c.txt": "", "set/d.png": png(), "set/train.txt": "a.png\nc.png\nd.png\ngone.png\n"}
    report = check(SETS["darknet"] | more | {"set/a.txt": "".join(lines), "net.cfg": PICTURES["net.cfg"] + "jiter=1\n"})
    errors = [("error", "a.txt", line) for line in range(2, 8)]
    files = [("c.png", None), ("d.png", None), ("net.cfg", 40), ("set", None), ("train.txt", 4)]
    warned = [("warning", *place) for place in [("a.txt", 8), ("a.txt", 9), ("a.txt", 10), *files]]
    assert [place for place in places(report) if place[1] not in ("set", "x.data")] == [
        place for place in errors + warned if place[1] != "set"
    ]
    assert (report["images"], report["boxes"], report["dropped_boxes"], report["background_images"]) == (
        3,
        5,
        1,
        1,
    )  # as in training
    assert report["classes"] == [{"class_id": 0, "name": "café", "boxes": 5, "splits": {"train": 4, "valid": 1}}]


def test_train_gives_the_same_warnings_before_its_first_step(cli, check):
    crowd = "".join(f"0 {0.5 + i / 1000} .5 .01 .01\n" for i in range(5))
    files = {"set/b.png": PICTURES["set/a.png"], "set/a.txt": crowd, "set/x.names": "a\nb\n", "set/data.yaml": ""}
    report = check(LISTS | files, "--set", "yolo.max=3")
    trained = cli("train", "net.cfg", "set", "--max-batches", 1, "--set", "yolo.max=3").stderr
    expected = [
        "a.png: this valid image is also in",
        "too few images to hold any out",
        "'b': the training split has no example",
        "leaves out 2 in each epoch; --set yolo.max=5",
        "100% of the boxes are under 2",
        "80% of the boxes share a cell",
    ]
    for problem, words in zip(report["problems"], expected, strict=True):
        assert words in problem["message"]
        assert trained.index(problem["message"]) < trained.index("Training for")


def test_the_sheet_shows_the_boxes_and_joins_no_later_run(cli, check):
    clean, before = check(SETS["darknet"]), contents(Path("set"))
    result = cli("check", "net.cfg", "set")
    assert "No problems found" in result.stdout and contents(Path("set")) == before
    sheet = np.asarray(Image.open("predictions/label-sheet.jpg"), int)
    is_drawn = np.ptp(sheet[4 + 150], axis=1) > 60  # the middle row of two 400x300 pictures
    assert set(np.flatnonzero(is_drawn) % 404 // 10) == {(4 + 150) // 10, (4 + 250) // 10}
    shutil.move("predictions", "set")
    assert check({}) == clean


@pytest.mark.parametrize(
    ("name", "images", "counts", "backgrounds"),
    [
        ("bccd", 364, [361, 4155, 372], 0),
        ("yolo-mark", 10, [28, 7], 0),
        ("roboflow-bin", 64, [51], 13),
        ("fruit-nuts-coco", 18, [71, 41, 53], 0),
        ("cifar10-sample", 200, [], 0),
    ],
)
def test_real_sets_are_counted_and_train_as_they_lie(cli, real, name, images, counts, backgrounds):
    data = real / "datasets" / name
    write(Path(), {"net.cfg": NET + BACKBONE + HEADS["yolo" if counts else "softmax"]})
    report = json.loads(cli("check", "net.cfg", data, "--json", "-").stdout)
    assert (report["images"], report["boxes"], report["background_images"]) == (images, sum(counts), backgrounds)
    assert [row["boxes"] for row in report["classes"] if "boxes" in row] == counts
    assert cli("train", "net.cfg", data, "--max-batches", 1).exit_code == 0


@pytest.mark.parametrize("layout", ["darknet", "yaml"])
def test_a_list_whose_images_are_all_gone(check, layout):
    report = check(SETS[layout] | {"set/train.txt": "/old/c.png\n", "set/valid.txt": "/old/d.png\n"})
    assert places(report) == [("error", "train.txt", 1)]


def test_an_image_that_is_scored_twice_is_pointed_out(check):
    report = check(SETS["darknet"] | {"set/train.txt": "a.png\n" * 2, "set/valid.txt": "b.png\n" * 2})
    assert places(report) == [("warning", "b.png", None)]


def test_training_images_that_are_all_in_no_class(cli):
    files = {"set/train/a.png": png(), "set/test/cat/b.png": png(), "set/test/dog/c.png": png()}
    write(Path(), files | {"net.cfg": NET + BACKBONE + HEADS["softmax"]})
    assert "a.png: this image is in no class's folder" in cli("check", "net.cfg", "set").stderr


def test_a_check_finds_warnings_in_a_program_that_has_silenced_the_log(caplog):
    caplog.set_level("ERROR", "darknetpy")
    with collecting() as problems:
        warn("found")
    assert [problem.message for problem in problems] == ["found"]


def test_a_check_takes_no_warning_of_another_thread(caplog):
    with collecting() as problems, ThreadPoolExecutor(1) as pool:
        pool.submit(warn, "another thread's").result()
        warn("this thread's")
    assert ([problem.message for problem in problems], caplog.messages) == (["this thread's"], ["another thread's"])
