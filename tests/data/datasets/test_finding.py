"""The user's own files are found, and only those."""

import json

import pytest
from PIL import Image

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.drawing import save_image
from darknetpy.errors import DarknetError
from darknetpy.inference.sources import files_in
from tests.data.datasets.test_coco import coco
from tests.data.datasets.test_voc import annotation, thing
from tests.data.files import BOX, IMAGE, pair, rows, stems, warnings, write

NAMES = {"obj.names": "cat"}
XML = annotation(thing(corners=(3, 1.5, 5, 4.5)), size=(8, 6))
ROW = [0, 0.5, 0.5, 0.25, 0.5]
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def splits(path, classification=False):
    return {
        split: "".join(stems(own)) for split, own in open_dataset(path, classification=classification).splits.items()
    }


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("Images/a.jpg", "Labels/a.txt"),
        ("Train/IMAGES/a.jpg", "Train/LABELS/A.TXT"),
        ("img/a.jpg", "ann/a.txt"),
        ("photos/a.jpg", "done/a.txt"),
        ("images/train/a.jpg", "labels/a.txt"),
        ("images/a.jpg", "annotations/xmls/a.xml"),
        ("a.jpg", "a.jpg.txt"),
        (f"{DECOMPOSED}.jpg", f"{COMPOSED}.txt"),
    ],
)
def test_label_folders_of_any_name(tmp_path, caplog, image, label):
    dataset = open_dataset(write(tmp_path, NAMES | {image: IMAGE, label: XML if "xml" in label else BOX}))
    assert (rows(dataset), warnings(caplog)) == ([ROW], [])


def test_a_label_is_never_given_to_a_namesake(tmp_path):
    files = {"train_images/1.jpg": IMAGE, "val_images/1.jpg": IMAGE, "val_labels/1.txt": BOX}
    dataset = open_dataset(write(tmp_path / "a", NAMES | files))
    assert [len(dataset.split(name)[0].boxes) for name in ("train", "valid")] == [0, 1]
    with pytest.raises(DarknetError, match=r"1\.txt: .* fits several images"):
        open_dataset(write(tmp_path / "b", {"x/1.jpg": IMAGE, "y/1.jpg": IMAGE, "ann/1.txt": BOX}))


@pytest.mark.parametrize("prefix", ["/content/My Drive/darknet/", "C:\\Users\\me\\set\\", "D:/set/", "build/x64/"])
def test_paths_of_another_machine(tmp_path, caplog, prefix):
    files = NAMES | pair("obj/one/a") | pair("obj/two/b")
    files |= {"train.txt": f"{prefix}obj/one/a.jpg", "val.txt": f"{prefix}OBJ/two/b.JPG"}
    write(tmp_path, files)
    assert splits(tmp_path) == {"train": "a", "valid": "b"}
    data = f"train = {prefix}train.txt\nvalid = {prefix}val.txt\nnames = {prefix}obj.names"
    write(tmp_path, {"x.data": data, "x.yaml": f"names: [cat]\ntrain: {prefix}obj/one\nval: {prefix}val.txt"})
    assert splits(tmp_path / "x.data") == splits(tmp_path / "x.yaml") == {"train": "a", "valid": "b"}
    assert not warnings(caplog)


@pytest.mark.parametrize("home", ["other/data", "other", "mine/export"])
@pytest.mark.parametrize("source", ["x.data", "x.yaml", ""])
def test_the_named_datasets_own_files_win(tmp_path, monkeypatch, home, source):
    listed = "data/obj/a.jpg\ndata/obj/b.jpg"
    write(tmp_path / "mine/data", pair("obj/a") | pair("obj/b") | {"train.txt": listed, "obj.names": "dog"})
    described = {
        "x.data": "train = data/train.txt\nnames = data/obj.names",
        "x.yaml": "path: data\ntrain: train.txt\nnames: [cat]",
    }
    root = write(tmp_path / home, NAMES | pair("obj/a") | {"train.txt": listed})
    write(root, {name: text for name, text in described.items() if name == source})
    monkeypatch.chdir(tmp_path / "mine")
    dataset = open_dataset(root / source)
    assert (dataset.names, [sample.image for sample in dataset.split("all")]) == (("cat",), [root / "obj/a.jpg"])


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": f"{COMPOSED}/{COMPOSED}.jpg", f"{DECOMPOSED}/{COMPOSED}.txt": BOX},
        {"ImageSets/Main/train.txt": COMPOSED, f"Annotations/{COMPOSED}.xml": XML},
        {"all.json": json.dumps(coco(f"{COMPOSED}/{COMPOSED}.jpg", category_id=3))},
    ],
    ids=["list", "voc", "coco"],
)
def test_decomposed_file_names(tmp_path, files):
    assert rows(open_dataset(write(tmp_path, files | {f"{DECOMPOSED}/{DECOMPOSED}.jpg": IMAGE}))) == [ROW]


@pytest.mark.parametrize("names", [{}, {"labels.txt": f"{COMPOSED}\ndog"}])
def test_class_folders_spelled_in_two_ways(tmp_path, names):
    images = [f"train/{DECOMPOSED}/a.jpg", "train/dog/b.jpg", f"val/{COMPOSED}/c.jpg"]
    dataset = open_dataset(write(tmp_path, names | dict.fromkeys(images, IMAGE)), classification=True)
    assert (dataset.names, [sample.label for sample in dataset.split("all")]) == ((COMPOSED, "dog"), [0, 1, 0])


@pytest.mark.parametrize(
    "copy",
    [
        "SegmentationClass/a.png",
        "masks/a.jpg",
        "x/gt/a.png",
        "JPEGImages/thumbs/a.jpg",
        "JPEGImages/a_mask.png",
        "__MACOSX/b.jpg",
    ],
)
def test_masks_and_thumbnails_are_no_images(tmp_path, caplog, copy):
    files = {"JPEGImages/a.jpg": IMAGE, "Annotations/a.xml": XML, copy: IMAGE}
    assert (splits(write(tmp_path, files)), warnings(caplog)) == ({"train": "a"}, [])


def test_a_labelled_image_is_no_mask_and_a_plain_folder_has_none(tmp_path):
    files = {"images/a.jpg": IMAGE, "labels/a.txt": BOX, "with_mask/images/a.jpg": IMAGE, "with_mask/labels/a.txt": BOX}
    assert rows(open_dataset(write(tmp_path / "set", NAMES | files))) == [ROW] * 2
    assert len(files_in(write(tmp_path / "plain", {"face.jpg": IMAGE, "face_mask.jpg": IMAGE}))) == 2


def test_mask_may_be_a_class(tmp_path):
    write(tmp_path, dict.fromkeys(["images/mask/1.png", "images/thumbs/1.png", "images/other/1.png"], IMAGE))
    assert open_dataset(tmp_path, classification=True).names == ("mask", "other", "thumbs")


def test_our_output_is_no_class_and_no_ground_truth(tmp_path):
    write(tmp_path, {"cat/a.jpg": IMAGE, "cat/a.txt": BOX, "dog/b.jpg": IMAGE})
    write(tmp_path, {"results/labels/b.txt": BOX, "results/labels/classes.names": "ant"})
    save_image(Image.new("RGB", (8, 6)), tmp_path / "results/b.jpg")
    assert open_dataset(tmp_path, classification=True).names == ("cat", "dog")
    assert (rows(dataset := open_dataset(tmp_path)), dataset.names) == ([ROW], ("0",))


def test_a_classifier_names_the_table_that_it_does_not_read(tmp_path):
    with pytest.raises(DarknetError, match=r"classes are not read from .*_classes\.csv"):
        open_dataset(write(tmp_path, {"images/a.jpg": IMAGE, "_classes.csv": "a.jpg,1"}), classification=True)


@pytest.mark.parametrize(
    "files",
    [
        {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncat:::\n"},
        {"label_map.pbtxt": "item {\n id: 2\n name: 'cat'\n}\nitem { name: \"dog\" display_name: 'x' id: 1 }"},
        {"_classes.txt": "dog\ncat"},
        {"more/_darknet.labels": "dog\ncat"},
        {"more/set.yaml": "names: [dog, cat]"},
        {"classes.txt": "dog\ncat", "x.data": "train = x.list", "x.list": "a.jpg"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_names_files_of_other_tools(tmp_path, files):
    assert open_dataset(write(tmp_path, files | {"a.jpg": IMAGE, "a.xml": XML})).names == ("dog", "cat")


def test_a_names_file_that_is_not_used_is_named(tmp_path, caplog):
    assert open_dataset(write(tmp_path, NAMES | pair("x/a") | {"x/classes.txt": "dog"})).names == ("cat",)
    assert "classes.txt: these classes differ from those of" in caplog.text


@pytest.mark.parametrize(
    ("folders", "files"),
    [
        (("x", "x"), {"splits/train.txt": "x/a.jpg", "splits/val.txt": "x/b.jpg"}),
        (("x", "x"), {"train_list.txt": "a", "val_list.txt": "b", "train_log.txt": "loss 3"}),
        (("x", "x"), {"trainval.txt": "x/a.jpg\nx/b.jpg", "val.txt": "x/b.jpg"}),
        (("x", "x"), {"ImageSets/Main/default.txt": "a", "ImageSets/Main/Validation.txt": "b"}),
        (("x", "valid"), {"train.txt": "x/a.jpg"}),
        (("Training Set", "val_images"), {}),
        (("train", "eval"), {}),
        (("set/x", "set/y"), {"set/data.yaml": "train: x\nval: y"}),
    ],
)
def test_splits_under_other_names(tmp_path, caplog, folders, files):
    write(tmp_path, NAMES | pair(f"{folders[0]}/a") | pair(f"{folders[1]}/b") | files)
    assert (splits(tmp_path), warnings(caplog)) == ({"train": "a", "valid": "b"}, [])


def test_one_label_table_keeps_the_splits_of_folders(tmp_path):
    files = {"all.json": json.dumps(coco("a.jpg", "b.jpg")), "train/a.jpg": IMAGE, "val/b.jpg": IMAGE}
    assert stems(open_dataset(write(tmp_path, files)).split("valid")) == ["b"]


def test_a_split_word_by_chance_makes_no_split(tmp_path):
    write(tmp_path, pair("test_tube/a") | pair("train_station/b"))
    assert splits(tmp_path, classification=True) == {"train": "ab"}
    assert splits(write(tmp_path, pair("park/c"))) == {"train": "cab"}


def test_lists_of_several_folds_are_refused(tmp_path):
    with pytest.raises(DarknetError, match=r"fold1.train\.txt: this list and .*fold2.train\.txt both list"):
        open_dataset(write(tmp_path, pair("train/a") | {f"fold{i}/train.txt": "train/a.jpg" for i in (1, 2)}))
