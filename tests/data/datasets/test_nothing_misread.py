"""Every file is used or reported, and no label is taken for what it is not."""

import io
import json
import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.holdout import with_validation_split
from darknetpy.data.drawing import save_image
from darknetpy.data.output_tag import CROP_MARK, tag_for
from darknetpy.errors import DarknetError
from tests.data.datasets.test_coco import coco
from tests.data.datasets.test_holdout import for_training, photo
from tests.data.datasets.test_voc import annotation, thing
from tests.data.files import BOX, IMAGE, pair, png, rows, stems, warnings, write

ROW = [0, 0.5, 0.5, 0.25, 0.5]
NAMES = {"classes.txt": "cat"}


def classes_of(dataset):
    return {each.image.stem: [dataset.names[int(i)] for i in each.boxes[:, 0]] for each in dataset.split("all")}


def stored(orientation):
    """Return a 40x20 file with a white box at (4, 2, 12, 10), and that box in fractions of the upright image."""
    image, exif, file = Image.new("L", (40, 20)), Image.Exif(), io.BytesIO()
    image.paste(255, (4, 2, 12, 10))
    exif[0x112] = orientation
    image.save(file, "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(file))
    low, high = np.reshape(upright.getbbox(), (2, 2)) / upright.size
    return file.getvalue(), [0, *(low + high) / 2, *high - low]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_the_stored_pixels_are_turned_with_the_image(tmp_path, orientation):
    (image, expected), label = stored(orientation), annotation(thing(corners=(4, 2, 12, 10)), size=(40, 20))
    write(tmp_path, {"a.png": image, "a.xml": label, "b.png": stored(6)[0], "b.xml": label})  # b shows the tool's habit
    assert rows(open_dataset(tmp_path))[0] == pytest.approx(expected)


def test_boxes_on_the_upright_image_stay_and_those_that_cannot_tell_are_pointed_out(tmp_path, caplog):
    image, expected = stored(6)
    write(tmp_path, NAMES | {"a.png": image, "a.xml": annotation(thing(corners=(10, 4, 18, 12)), size=(20, 40))})
    assert rows(open_dataset(tmp_path)) == [pytest.approx(expected)] and not warnings(caplog)
    assert rows(open_dataset(write(tmp_path, {"b.png": image, "b.txt": BOX})))[1] == ROW
    assert "b.txt: EXIF turns this image" in caplog.text


def test_labels_for_a_turned_copy_are_not_used(tmp_path, caplog):
    write(tmp_path, NAMES | pair("a") | {"b.jpg": IMAGE, "b.xml": annotation(thing(corners=(1, 1, 3, 7)), size=(6, 8))})
    assert stems(open_dataset(tmp_path).split("all")) == ["a"] and "b.jpg: " in warnings(caplog)[0]


@pytest.mark.parametrize(("folder", "kept"), [("", 2), ("todo/", 2), ("Negatives/", 5), ("test/", 5)])
def test_images_that_mostly_lack_labels_are_not_background(tmp_path, caplog, folder, kept):
    home = "train/" * (folder == "test/")
    write(tmp_path, NAMES | pair(f"{home}a") | pair(f"{home}b") | {f"{folder}{i}.jpg": IMAGE for i in range(3)})
    assert len(open_dataset(tmp_path).split("all")) == kept
    assert ("those are left out" in caplog.text) == (kept == 2)


@pytest.mark.parametrize(
    "names",
    [
        lambda name: {"data.yaml": f"train: ../train/images\nval: ../valid/images\nnames: [{name}]"},
        lambda name: {"classes.txt": name},
        lambda name: {"train/labels/classes.txt": name},
    ],
    ids=["yaml", "top", "labelImg"],
)
def test_two_downloads_are_joined_by_name(tmp_path, names):
    for name in ("bolt", "nut"):
        write(tmp_path / name, names(name) | {f"train/images/{name}.jpg": IMAGE, f"train/labels/{name}.txt": BOX})
    assert classes_of(open_dataset(tmp_path)) == {"bolt": ["bolt"], "nut": ["nut"]}


def test_a_batch_with_the_classes_in_another_order_keeps_its_own_numbers(tmp_path):
    write(tmp_path, {"classes.txt": "cat\ndog", "more/classes.txt": "dog\ncat"} | pair("a") | pair("more/b"))
    assert classes_of(open_dataset(tmp_path)) == {"a": ["cat"], "b": ["dog"]}


def test_labels_between_two_downloads_need_names_of_their_own(tmp_path):
    write(tmp_path, {"x/classes.txt": "cat", "y/classes.txt": "dog"} | pair("x/a") | pair("y/b") | pair("z/c"))
    with pytest.raises(DarknetError, match=r"z: .* list different classes; copy these labels' own list here"):
        open_dataset(tmp_path)


def test_a_project_is_found_among_darknets_own_files(tmp_path):
    own = {"data/obj.data": "train = data/train.txt\nvalid = data/gone.txt\nnames = data/obj.names"}
    own |= {"data/train.txt": "data/img/a.jpg", "data/obj.names": "bolt"} | pair("data/img/a")
    stock = {"cfg/coco.data": "train = /elsewhere/train.txt", "cfg/9k.names": "thing", "data/dog.jpg": IMAGE}
    dataset = open_dataset(write(tmp_path, own | stock), classification=None)
    assert classes_of(dataset) == {"a": ["bolt"]} and with_validation_split(dataset).split("valid")


@pytest.mark.parametrize(
    "files",
    [
        {"labels/my%20photo.txt": BOX},
        {"labels/0f61a2fb-my photo.txt": BOX},
        {"labels/0f61a2fb__images%5Cmy%20photo.txt": BOX},
        {"labels/my photo.txt": BOX, "train.txt": "images/my%20photo.jpg"},
        {"all.json": json.dumps(coco("/data/local-files/?d=images%2Fmy%20photo.jpg", category_id=3))},
        {"boxes.csv": "filename;class;xmin;ymin;xmax;ymax\nmy photo.jpg;cat;3,0;1,5;5,0;4,5"},
        {"boxes.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,3,1.5,2,3,my photo.jpg"},
    ],
    ids=["percent", "Label Studio", "both", "list", "table", "decimal commas", "makesense"],
)
def test_files_as_tools_write_them(tmp_path, caplog, files):
    dataset = open_dataset(write(tmp_path, NAMES | files | {"images/my photo.jpg": IMAGE}), classification=None)
    assert (rows(dataset), warnings(caplog)) == ([ROW], [])


def test_an_avif_image_is_read(tmp_path):
    Image.new("RGB", (8, 6)).save(tmp_path / "a.avif")
    (sample,) = open_dataset(write(tmp_path, NAMES | {"a.txt": BOX})).split("all")
    assert (sample.size, len(sample.boxes)) == ((8, 6), 1)


@pytest.mark.parametrize(
    "labels",
    [
        {"all.json": json.dumps(coco("face.jpg", "face_mask.jpg"))},
        {"ann/face.txt": BOX, "ann/face_mask.txt": BOX},
    ],
    ids=["table", "folder"],
)
def test_a_labelled_photo_is_no_mask(tmp_path, labels):
    write(tmp_path, labels | dict.fromkeys(["img/face.jpg", "img/face_mask.jpg", "img/face_gt.png"], IMAGE))
    assert stems(open_dataset(tmp_path).split("all")) == ["face", "face_mask"]


def test_our_crops_are_photos_once_they_are_sorted_and_our_drawings_are_reported(tmp_path, caplog):
    caplog.set_level(logging.INFO, "darknetpy")
    write(tmp_path, {"cat/own.jpg": IMAGE})
    for name in ("cat/crop.jpg", "dog/sorted.jpg", "predictions/crops/ant/new.jpg"):
        save_image(Image.new("RGB", (8, 6)), tmp_path / name, tag_for(name) + CROP_MARK)
    save_image(Image.new("RGB", (8, 6)), tmp_path / "predictions/drawn.jpg")
    assert stems(open_dataset(tmp_path, classification=None).split("all")) == ["crop", "own", "sorted"]
    assert "drawn.jpg: this image is left out, because darknetpy drew it (2 in all)" in caplog.text


def test_a_drawing_takes_no_label_from_the_photo_of_its_name(tmp_path):
    save_image(Image.new("RGB", (8, 6)), tmp_path / "out/a.jpg")
    (sample,) = open_dataset(write(tmp_path, {"photos/a.jpg": IMAGE, "all.json": json.dumps(coco("a.jpg"))})).split(
        "all"
    )
    assert sample.image == tmp_path / "photos/a.jpg"


def test_a_stray_word_does_not_make_class_folders_a_detectors_dataset(tmp_path):
    files = {"cat/a.jpg": IMAGE, "dog/b.jpg": IMAGE, "notes.json": '{"todo": "draw each bbox"}'}
    assert open_dataset(write(tmp_path, files), classification=None).names == ("cat", "dog")


def save_clips(root: Path, clips, frames):
    for clip in range(clips):
        (folder := root / "ab"[clip % 2]).mkdir(exist_ok=True)
        for number in range(frames):
            (image := photo(clip)).putpixel((number % 48, number // 48), (255, 255, 255))
            image.save(folder / f"{clip}-{number}.png")
    return root


@pytest.mark.parametrize("most_compared", [10_000, 10])
def test_whole_clips_are_held_out(tmp_path, monkeypatch, caplog, most_compared):
    monkeypatch.setattr("darknetpy.data.datasets.copies.MAX_COMPARED", most_compared)
    dataset = for_training(save_clips(tmp_path, 6, 55))
    train, valid = ({stem[0] for stem in stems(dataset.split(split))} for split in ("train", "valid"))
    assert (len(train), len(valid), train & valid, warnings(caplog)) == (4, 2, set(), [])


def test_a_hold_out_from_the_only_clip_of_a_class_says_so(tmp_path, caplog):
    assert len(for_training(save_clips(tmp_path, 2, 55)).split("valid")) == 22
    assert "22 held-out images look just like training images" in caplog.text


def test_no_class_of_a_detector_loses_over_half_its_images(tmp_path):
    for number in range(20):
        photo(number).save(tmp_path / f"{number}.png")
        (tmp_path / f"{number}.txt").write_text(f"{min(number, 10)} 0.5 0.5 0.25 0.25")
    valid = with_validation_split(open_dataset(tmp_path)).split("valid")
    assert [sample.boxes[0, 0] for sample in valid] == [10] * 4


def test_scoring_opens_no_training_image(tmp_path):
    write(tmp_path, NAMES | pair("train/a") | pair("val/b") | {"val/b.jpg": png((1, 2, 3))})
    dataset = open_dataset(tmp_path, needs_training=False)
    assert (list(dataset.splits), dataset.unopened) == (["valid"], {tmp_path / "train/a.jpg"})
