"""Sets as labelling tools export them, and labels that have lost their pictures."""

import io
import json

import pytest
from PIL import ExifTags, Image

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.drawing import save_image
from darknetpy.data.images import image_size, read_image
from tests.data.datasets.test_coco import coco
from tests.data.datasets.test_voc import annotation, thing
from tests.data.files import BOX, IMAGE, pair, rows, stems, warnings, write

XML = annotation(thing(corners=(3, 1.5, 5, 4.5)), size=(8, 6))
ROW = [0, 0.5, 0.5, 0.25, 0.5]


def turned(kind):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (8, 6)).save(buffer, kind, exif=exif)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "index",
    [
        {"obj.data": "train = data/Train.txt\nValidation = data/Val.txt\nnames = data/obj.names", "obj.names": "cat"},
        {"data.yaml": "path: .\nTrain: Train.txt\nValidation: Val.txt\nnames:\n  0: cat"},
    ],
)
def test_cvat_starts_each_path_with_a_folder_that_is_not_there(tmp_path, caplog, index):
    files = {"Train.txt": "data/all/a.jpg", "Val.txt": "data/all/b.jpg", **pair("all/a"), **pair("all/b")}
    dataset = open_dataset(write(tmp_path, files | index))
    assert (stems(dataset.split("train")), stems(dataset.split("valid")), warnings(caplog)) == (["a"], ["b"], [])


@pytest.mark.parametrize("keypoints", [".1 .1 .9 .9", ".1 .1 2 .9 .9 0", ".1 .1 2"])
def test_keypoints_are_no_polygon(tmp_path, keypoints):
    files = {"data.yaml": "names: [cat]\nkpt_shape: [2, 3]", **pair("val/a", f"{BOX.strip()} {keypoints}")}
    write(tmp_path, files)
    assert rows(open_dataset(tmp_path)) == rows(open_dataset(tmp_path / "val")) == [ROW]


@pytest.mark.parametrize(("suffix", "label"), [("txt", BOX), ("xml", XML)])
def test_labels_without_a_picture_of_their_own_are_counted(tmp_path, caplog, suffix, label):
    files = {f"labels/{stem}.{suffix}": label for stem in ("a", "gone", "phone", "unlisted")}
    files |= {f"images/{name}": IMAGE for name in ("a.jpg", "a.png", "unlisted.jpg")}
    files |= {"x.data": "train = x.list\nnames = labels/classes.txt", "x.list": "images/a.jpg\nimages/a.png"}
    open_dataset(write(tmp_path, files | {"labels/classes.txt": "cat", "images/phone.HEIC": "?"}))
    _, lost, shared, _ = warnings(caplog)
    assert "a.jpg, a.png: two images share this label file" in shared
    assert (
        f"gone.{suffix}: there is no image for this label file, so its boxes are left out" in lost
        and "2 in all" in lost
    )


def test_pictures_of_other_formats_are_counted_unless_they_were_converted(tmp_path, caplog):
    files = {"cat/a.jpg": IMAGE, "cat/a.heic": "?", "dog/a.HEIC": "?", "dog/b.jxl": "?"}
    open_dataset(write(tmp_path, files), classification=True)
    (warning,) = warnings(caplog)
    assert "a.HEIC: an image of this format is not read" in warning and "2 in all" in warning


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_the_size_from_a_header_is_upright(tmp_path, kind):
    path = write(tmp_path, {"a.jpg": turned(kind)}) / "a.jpg"
    assert image_size(path) == read_image(path).shape[1::-1] == (6, 8)


def test_voc_boxes_in_fractions_are_read_as_fractions(tmp_path, caplog):
    write(tmp_path, {"a.jpg": IMAGE, "a.xml": annotation(thing(corners=(0, 0, 0.5, 1)), size=(8, 6))})
    assert rows(open_dataset(tmp_path)) == [[0, 0.25, 0.5, 0.5, 1]]
    assert "a.xml:2: this format has pixels" in warnings(caplog)[0]


def test_a_namesake_in_another_folder_never_takes_an_images_boxes(tmp_path, caplog):
    voc = {"JPEGImages/a.jpg": IMAGE, "Annotations/a.xml": XML, "ImageSets/Main/train.txt": "a", "masks/a.png": IMAGE}
    assert rows(open_dataset(write(tmp_path / "voc", voc))) == [ROW]
    files = {"all.json": json.dumps(coco("day1/a.jpg", "day1/b.jpg")), "day1/a.jpg": IMAGE, "day2/b.jpg": IMAGE}
    assert stems(open_dataset(write(tmp_path / "coco", files)).split("all")) == ["a"]
    assert "'day1/b.jpg': there is no image of this name" in "".join(warnings(caplog))


def test_a_drawn_copy_is_no_background_image(tmp_path, caplog):
    save_image(Image.new("RGB", (8, 6)), tmp_path / "out/drawn.jpg")
    assert stems(open_dataset(write(tmp_path, {"x.names": "cat", **pair("a")})).split("all")) == ["a"]
    write(tmp_path, {"train.txt": "a.jpg\nout/drawn.jpg"})
    assert stems(open_dataset(tmp_path).split("all")) == ["a"]
    assert "drawn.jpg: this image was drawn by darknetpy" in warnings(caplog)[0]
