import logging
import re
import shutil

import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.holdout import scored_samples, with_validation_split
from darknetpy.errors import DarknetError
from tests.data.files import BOX, IMAGE, has_labels, pair, rows, stems, warnings, write

ROW = [0, 0.5, 0.5, 0.25, 0.5]
LISTED = {
    "data/obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n",
    "data/obj.names": "cat\nhot dog\n",
    "data/train.txt": "data/img/a.jpg\ndata/img/b.jpg\n",
    "data/valid.txt": "data/img/c.jpg\n",
    **pair("data/img/a"),
    **pair("data/img/b"),
    **pair("data/img/c"),
}


def assert_is_the_listed_set(dataset):
    assert dataset.names == ("cat", "hot dog")
    assert (stems(dataset.split("train")), stems(dataset.split("val"))) == (["a", "b"], ["c"])
    assert rows(dataset) == [ROW] * 3


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace("\n", "  \n") + "\n \n",
        lambda text: text.replace("/", "\\"),
        lambda text: text.replace("data/", ""),
    ],
    ids=["clean", "crlf", "bom", "spaces", "backslashes", "from its own folder"],
)
def test_data_file_and_lists_as_users_save_them(tmp_path, caplog, change):
    write(tmp_path, {name: change(text) if isinstance(text, str) else text for name, text in LISTED.items()})
    assert_is_the_listed_set(open_dataset(tmp_path / "data/obj.data"))
    assert not warnings(caplog)


def test_paths_start_from_the_working_folder(tmp_path, monkeypatch):
    write(tmp_path / "darknet", LISTED)
    write(tmp_path, {"elsewhere/obj.data": LISTED["data/obj.data"]})
    monkeypatch.chdir(tmp_path / "darknet")
    assert_is_the_listed_set(open_dataset("../elsewhere/obj.data"))


def test_inner_spaces_in_paths_are_kept(tmp_path):
    for name, text in LISTED.items():
        content = text.replace("data/", "My Drive/") if isinstance(text, str) else text
        write(tmp_path, {name.replace("data/", "My Drive/"): content})
    assert_is_the_listed_set(open_dataset(tmp_path / "My Drive/obj.data"))


def test_a_folder_uses_its_data_file_or_else_its_lists(tmp_path):
    write(tmp_path, LISTED)
    assert_is_the_listed_set(open_dataset(tmp_path / "data"))
    write(tmp_path, {"data/other.data": ""})
    with pytest.raises(DarknetError, match=r"both obj\.data and other\.data"):
        open_dataset(tmp_path / "data")
    for file in tmp_path.glob("data/*.data"):
        file.unlink()
    assert_is_the_listed_set(open_dataset(tmp_path / "data"))


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/train/a.jpg", "labels/train/a.txt"),
        ("images/train/a.jpg", "images/train/a.txt"),
        ("train/images/a.jpg", "train/labels/a.txt"),
        ("my_images/images/a.jpg", "my_images/labels/a.txt"),
        ("images/x/images/images.jpg", "images/x/labels/images.txt"),
        ("JPEGImages/a.jpg", "labels/a.txt"),
        ("strawberry/a.b.jpeg", "strawberry/a.b.txt"),
        ("A.JPG", "A.txt"),
        ("A.PNG", "A.TXT"),
    ],
)
def test_labels_are_found(tmp_path, image, label):
    assert rows(open_dataset(write(tmp_path, {image: IMAGE, label: BOX}))) == [ROW]


def test_a_label_beside_the_image_comes_first(tmp_path):
    assert rows(open_dataset(write(tmp_path, pair("images/a") | {"labels/a.txt": ""}))) == [ROW]


def test_split_folders_and_what_lies_outside_them(tmp_path, caplog):
    files = pair("Train/a") | pair("val2017/b") | pair("test/c") | pair("spare/d") | {"classes.txt": "cat"}
    dataset = open_dataset(write(tmp_path, files | {"Train/._a.jpg": "", ".cache/e.jpg": ""}))
    assert {name: stems(split) for name, split in dataset.splits.items()} == {
        "train": ["a"],
        "valid": ["b"],
        "test": ["c"],
    }
    (warning,) = warnings(caplog)
    assert "d.jpg: this image is in no split" in warning
    assert open_dataset(tmp_path / "test").names == ("cat",)
    with pytest.raises(DarknetError, match="no split 'tset'; it has train, valid, test and all"):
        dataset.split("tset")


def test_linked_folders_are_followed_but_not_round_a_loop(tmp_path):
    write(tmp_path, {"store/a.jpg": IMAGE, "set/labels/a.txt": BOX})
    (tmp_path / "set/images").symlink_to(tmp_path / "store")
    (tmp_path / "set/again").symlink_to(tmp_path / "set")
    if not (tmp_path / "set/again").is_symlink():
        pytest.skip("wine makes no links")
    assert rows(open_dataset(tmp_path / "set")) == [ROW]


def test_empty_folder_and_empty_list(tmp_path):
    with pytest.raises(DarknetError, match=re.escape(f"{tmp_path}: no images found")):
        open_dataset(tmp_path)
    write(tmp_path, {"obj.data": "train = train.txt", "train.txt": "\n"})
    with pytest.raises(DarknetError, match=r"train\.txt: no images found"):
        open_dataset(tmp_path / "obj.data")


def test_listed_images_that_are_gone(tmp_path, caplog):
    write(tmp_path, LISTED | {"data/train.txt": "data/img/a.jpg\ngone.jpg\n" + "x" * 5000})
    assert stems(open_dataset(tmp_path / "data").split("train")) == ["a"]
    warning, unlisted = warnings(caplog)
    assert "b.jpg: this image is in no split" in unlisted
    assert "train.txt:2: 'gone.jpg': left out" in warning and "2 in all" in warning
    write(tmp_path, {"data/train.txt": "gone.jpg"})
    with pytest.raises(DarknetError, match=r"train\.txt:1: 'gone\.jpg': there is no such file"):
        open_dataset(tmp_path / "data").split("train")


@pytest.mark.parametrize(("gone", "line", "kept"), [("train", 2, "valid"), ("valid", 3, "train")])
def test_a_missing_list_spoils_only_its_own_split(tmp_path, gone, line, kept):
    (write(tmp_path, LISTED) / f"data/{gone}.txt").unlink()
    dataset = open_dataset(tmp_path / "data")
    assert dataset.split(kept)
    for split in (gone, *["all"] * (gone == "train")):
        with pytest.raises(DarknetError, match=rf"obj\.data:{line}: {gone} = 'data/{gone}\.txt': there is no such"):
            dataset.split(split)


def test_fewer_names_than_classes_names_both_files(tmp_path):
    with pytest.raises(DarknetError, match=r"obj\.names: this file has 1 name.*obj\.data says classes = 2"):
        open_dataset(write(tmp_path, LISTED | {"data/obj.names": "cat"}) / "data")


def test_names_files_that_disagree(tmp_path):
    write(tmp_path, pair("train/a") | {"a.names": "cat", "b.names": "dog"})
    with pytest.raises(DarknetError, match=r"a\.names: this file and .*b\.names list different classes"):
        open_dataset(tmp_path)


def test_held_out_split_is_announced_and_the_same_wherever_the_set_lies(tmp_path, caplog):
    caplog.set_level(logging.INFO, "darknetpy")
    for number in range(20):
        write(tmp_path / "one", pair(f"{number}"))
    dataset = with_validation_split(open_dataset(tmp_path / "one"))
    train, valid = stems(dataset.split("train")), stems(dataset.split("valid"))
    assert len(valid) == 4 and sorted(map(int, train + valid)) == list(range(20))
    assert "4 of 20 images are held out" in caplog.text
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    write(tmp_path / "two", {"train.txt": "".join(f"{number}.jpg\n" for number in [*range(19, -1, -1), *range(20)])})
    moved = with_validation_split(open_dataset(tmp_path / "two"))
    assert sorted(stems(moved.split("valid"))) == sorted(valid)
    assert set(stems(moved.split("train"))) == set(train)


def test_validation_on_training_images_is_pointed_out(tmp_path, caplog):
    scored_samples(open_dataset(write(tmp_path, LISTED | {"data/valid.txt": "data/img/a.jpg"}) / "data"), None, None)
    assert "1 of the 1 scored images are also in the training split" in warnings(caplog)[-1]


def test_labelled_data_is_told_from_plain_images(tmp_path):
    write(tmp_path, LISTED | {"plain/a.jpg": IMAGE, "plain/notes.txt": ""})
    names = ["data", "data/obj.data", "data/img", "data/img/a.jpg", "plain"]
    assert [has_labels(tmp_path / name) for name in names] == [True, True, True, False, False]
