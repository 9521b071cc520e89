import copy
import json
import random

import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.holdout import scored_samples
from darknetpy.errors import DarknetError
from tests.data.files import IMAGE, has_labels, rows, stems, warnings, write

CATEGORIES = [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}]
ROW = [1, 0.5, 0.5, 0.25, 0.5]


def coco(*file_names, categories=CATEGORIES, **annotation):
    """Each 8x6 image holds one dog."""
    box = {"category_id": 7, "bbox": [3, 1.5, 2, 3], "iscrowd": 0, "segmentation": [[1, 2, 3]], **annotation}
    return {
        "images": [{"id": i, "file_name": name, "width": 8, "height": 6} for i, name in enumerate(file_names)],
        "annotations": [{"id": i, "image_id": i, **box} for i in range(len(file_names))],
        "categories": categories,
    }


def saved(root, files, *images):
    return write(root, {name: json.dumps(value) for name, value in files.items()} | dict.fromkeys(images, IMAGE))


@pytest.mark.parametrize(
    ("files", "images"),
    [
        (
            {
                "annotations/instances_train2017.json": coco("a.jpg"),
                "annotations/instances_val2017.json": coco("b.jpg"),
                "annotations/person_keypoints_val2017.json": coco("b.jpg", bbox=[0, 0, 1, 1]),
            },
            ["train2017/a.jpg", "val2017/b.jpg"],
        ),
        (
            {"train/_annotations.coco.json": coco("a.jpg"), "valid/_annotations.coco.json": coco("b.jpg")},
            ["train/a.jpg", "valid/b.jpg"],
        ),
        (
            {"trainval.json": coco("C:\\set\\a.jpg", "images/b.jpg"), "val.json": coco("b.jpg"), "notes.json": [1]},
            ["images/a.jpg", "images/b.jpg"],
        ),
    ],
    ids=["coco", "roboflow", "trainval"],
)
def test_layouts(tmp_path, caplog, files, images):
    dataset = open_dataset(saved(tmp_path, files, *images))
    assert (dataset.names, rows(dataset)) == (("cat", "dog"), [ROW] * 2)
    assert (stems(dataset.split("train")), stems(dataset.split("valid"))) == (["a"], ["b"])
    assert has_labels(tmp_path) and not warnings(caplog)


def test_images_of_one_name_go_by_folder_or_are_an_error(tmp_path):
    files = {"train.json": coco("1.jpg"), "val.json": coco("1.jpg", category_id=3)}
    dataset = open_dataset(saved(tmp_path / "a", files, "train/1.jpg", "val/1.jpg"))
    assert [(s.image.parent.name, s.boxes[0, 0]) for s in dataset.split("all")] == [("train", 1), ("val", 0)]
    with pytest.raises(DarknetError, match=r"images\[0\]: .*several images have this name"):
        open_dataset(saved(tmp_path / "b", {"all.json": coco("1.jpg")}, "x/1.jpg", "y/1.jpg"))


def test_a_file_named_as_validation_is_scored_whole(tmp_path):
    saved(tmp_path, {"annotations/val.json": coco("a.jpg", "b.jpg", "c.jpg")}, "i/a.jpg", "i/b.jpg", "i/c.jpg")
    for source in (tmp_path, tmp_path / "annotations/val.json"):
        assert len(scored_samples(open_dataset(source), None, None)[1]) == 3


def test_roboflows_own_category_is_no_class_but_an_unused_one_is(tmp_path):
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}]
    categories += [{**category, "supercategory": "pets"} for category in CATEGORIES]
    assert open_dataset(saved(tmp_path, {"a.json": coco("1.jpg", categories=categories)}, "1.jpg")).names == (
        "cat",
        "dog",
    )


def test_crowds_are_kept_apart_and_ids_follow_the_model(tmp_path):
    saved(tmp_path, {"a.json": coco("1.jpg", iscrowd=1, image_id="0", category_id=7.0)}, "1.jpg")
    (sample,) = open_dataset(tmp_path, names=["Dog", "bird", "cat"]).split("all")
    assert (len(sample.boxes), sample.crowds.tolist()) == (0, [[0, *ROW[1:]]])
    assert sample.coco == (0, {0: 7, 2: 3}, (8, 6))


def test_a_missing_size_is_read_from_the_image_and_a_missing_image_is_counted(tmp_path, caplog):
    content = coco("1.jpg", "gone.jpg")
    del content["images"][0]["width"]
    assert rows(open_dataset(saved(tmp_path, {"a.json": content}, "1.jpg"))) == [ROW]
    assert "images[1]: 'gone.jpg': there is no image of this name" in caplog.text
    assert "1 box(es) are left out" in caplog.text


def test_boxes_in_fractions_are_read_as_fractions(tmp_path, caplog):
    dataset = open_dataset(saved(tmp_path, {"a.json": coco("1.jpg", bbox=[0.1, 0.1, 0.5, 0.5])}, "1.jpg"))
    assert rows(dataset) == [[1, 0.35, 0.35, 0.5, 0.5]] and "boxes are fractions" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(coco("1.jpg", image_id=5)), r"a.json:annotations\[0\]: '5': no entry of images"),
        (json.dumps(coco("1.jpg", category_id=0)), "'0': no entry of categories"),
        (json.dumps(coco("1.jpg", bbox=[1, 2, -3, 4])), "bbox must be four numbers"),
        (json.dumps(coco("1.jpg", bbox=[1, 2, float("nan"), 4])), "bbox must be four numbers"),
        (json.dumps(coco("1.jpg", categories=CATEGORIES * 2)), r"categories\[2\]: '7': an earlier entry"),
        (json.dumps(coco("2.jpg")), "no image of this name"),
        ('{\n"images": [,]}', "a.json:2: bad JSON"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(DarknetError, match=message):
        open_dataset(write(tmp_path, {"a.json": text, "1.jpg": IMAGE}))


def test_any_value_anywhere_gives_usable_boxes_or_an_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(400):
        content = copy.deepcopy(coco("1.jpg", "2.jpg"))
        part = rng.choice(list(content))
        holder = rng.choice([content, content[part], content[part][0], content["annotations"][0]["bbox"]])
        key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
        holder[key] = rng.choice([None, True, -1, 0, 1e308, 1e-320, 10**400, "", "/", "7", "\0", [], {}, [[]], 2.5])
        try:
            boxes = rows(open_dataset(saved(tmp_path, {"a.json": content}, "1.jpg", "2.jpg")))
        except DarknetError:
            outcomes.add("error")
        else:
            outcomes.add("read")
            assert all(0 <= value <= 1 for box in boxes for value in box[1:])
    assert outcomes == {"error", "read"}
