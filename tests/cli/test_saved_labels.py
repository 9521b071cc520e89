"""`detect --save-labels` never changes what a dataset already says."""

from pathlib import Path

import pytest
import yaml

from darknetpy.data.datasets.dataset import open_dataset
from tests.data.files import write
from tests.training.tiny import contents

BOX = "0 0.5 0.5 0.2 0.2\n"
VOC = "<annotation>{}</annotation>".format(
    "".join(
        f"<object><name>{name}</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
        for name in ("red", "green", "blue")
    )
)


@pytest.fixture
def photos(detector):
    return {name: (detector / f"data/valid/{24 + i}.png").read_bytes() for i, name in enumerate(("red", "green"))}


@pytest.fixture
def label(cli, detector):
    def run(source, out, *flags):
        return cli("detect", detector / "run", source, "--save-labels", "--out", out, "--max-detections", 1, *flags)

    return run


def classes_by_image(folder):
    dataset = open_dataset(folder)
    return {each.image.name: [dataset.names[int(i)] for i in each.boxes[:, 0]] for each in dataset.split("all")}


@pytest.mark.parametrize(
    "files",
    [
        {"labels/old.txt": BOX, "data.yaml": "train: images\nnames: [blue, green, red]"},
        {"labels/old.txt": BOX, "labels/classes.txt": "Blue\ngreen\nred"},
        {"images/old.txt": BOX, "obj.names": "blue\npink\ngreen\nred"},
        {"Annotations/old.xml": VOC},
    ],
    ids=["yaml", "labelImg", "side by side", "VOC"],
)
def test_the_datasets_classes_decide_the_numbers(label, photos, files):
    write(Path("set"), files | {"images/old.png": photos["green"], "images/new.png": photos["red"]})
    before = classes_by_image("set")
    assert label("set/images", "set").exit_code == 0
    assert classes_by_image("set") == before | {"new.png": ["red"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": "red\npink"}, "'green' is not among this dataset's classes; keep only the shared ones"),
        ({}, "no file names the classes"),
        ({"classes.txt": "red\ngreen\nblue", "more/NEW.jpg": b"a background image"}, "would be taken for those of"),
    ],
)
def test_labels_that_would_mislead_are_refused_before_anything_is_written(label, photos, files, message):
    write(Path("set"), files | {"old.png": photos["green"], "old.txt": BOX})
    write(Path("new"), {"new.png": photos["red"]})
    before, result = contents(Path("set")), label("new", "set")
    assert (result.exit_code, contents(Path("set"))) == (1, before) and message in result.stderr


def test_the_shared_classes_can_be_saved(label, photos):
    write(Path("set"), {"classes.txt": "pink\nred", "old.png": photos["green"], "old.txt": BOX, "a.png": photos["red"]})
    assert label("set", "set", "--classes", "red").exit_code == 0
    assert classes_by_image("set") == {"old.png": ["pink"], "a.png": ["red"]}


def test_an_image_that_shares_a_stem_gains_no_label(label, photos):
    write(Path("set"), {"images/a.png": photos["red"], "images/a.jpg": photos["green"]})
    assert label("set/images/a.png", "set").exit_code == 0
    assert classes_by_image("set") == {"a.jpg": [], "a.png": ["red"]}


def test_every_input_has_its_own_copy_and_label_however_often_it_is_given(label, photos):
    write(Path("monday"), {"a.jpg": photos["green"], "a.png": photos["red"], "x/images/b.png": photos["red"]})
    write(Path("tuesday"), {"a.png": photos["green"] + b"another file"})
    for day in ("monday", "tuesday") * 2:
        assert label(day, "batch").exit_code == 0
    expected = {"a.jpg": ["green"], "a-2.png": ["red"], "a-3.png": ["green"], "b.png": ["red"]}
    assert classes_by_image("batch") == expected and Path("batch/labels/x/b.txt").is_file()
    fields = yaml.safe_load(Path("batch/data.yaml").read_text())
    assert Path("batch", fields["train"]).is_dir() and Path("batch", fields["val"]).is_dir()
