import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.holdout import with_validation_split
from darknetpy.errors import DarknetError
from tests.data.files import IMAGE, write


def classes(dataset, split="all"):
    return {sample.image.stem: dataset.names[sample.label] for sample in dataset.split(split)}


def folders(root, paths, **options):
    return open_dataset(write(root, dict.fromkeys(paths, IMAGE)), classification=True, **options)


def listed(root, paths, labels, more=""):
    files = {
        "x.data": f"train = a.list\nlabels = l.list\n{more}",
        "a.list": "\n".join(paths),
        "l.list": "\n".join(labels),
    }
    return open_dataset(write(root, files | dict.fromkeys(paths, IMAGE)) / "x.data", classification=True)


def test_one_folder_per_class_holds_out_some_of_each(tmp_path):
    dataset = folders(tmp_path, [f"{name}/{name}-{number}.png" for name in ("10", "2", "cat") for number in range(5)])
    assert dataset.names == ("2", "10", "cat")
    assert all(stem.startswith(f"{name}-") for stem, name in classes(dataset).items())
    assert sorted(classes(with_validation_split(dataset), "valid").values()) == ["10", "2", "cat"]


def test_class_folders_inside_split_folders(tmp_path):
    dataset = folders(tmp_path, ["train/cat/a.jpg", "train/dog/more/b.jpg", "val/dog/c.jpg"])
    assert (classes(dataset, "train"), classes(dataset, "valid")) == ({"a": "cat", "b": "dog"}, {"c": "dog"})


def test_train_can_be_a_class(tmp_path):
    assert classes(folders(tmp_path, ["bus/a.jpg", "train/b.jpg"])) == {"a": "bus", "b": "train"}


def test_folders_follow_the_models_order(tmp_path):
    dataset = folders(tmp_path, ["cafe\u0301/a.jpg", "dog/b.jpg"], names=["dog", "ant", "Caf\u00e9"])
    assert [sample.label for sample in dataset.split("all")] == [2, 0]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a.jpg"], "neither boxes nor classes"),
        (["test/a.jpg"], r"a\.jpg: this image is in no class's folder"),
        (["train_images/a.jpg", "test_images/b.jpg"], "in no class's folder"),
        (["Training Set/a.jpg", "Test Set/b.jpg"], "in no class's folder"),
    ],
)
def test_images_without_class_folders(tmp_path, paths, message):
    with pytest.raises(DarknetError, match=message):
        folders(tmp_path, paths)


@pytest.mark.parametrize(("stray", "home"), [("a.jpg", ""), ("test/a.jpg", "train/")])
def test_an_image_in_no_class_folder_is_left_out_with_a_warning(tmp_path, caplog, stray, home):
    assert classes(folders(tmp_path, [stray, f"{home}cat/b.jpg", f"{home}dog/c.jpg"])) == {"b": "cat", "c": "dog"}
    assert "a.jpg: this image is in no class's folder, and is left out" in caplog.text


def test_labels_are_matched_in_the_path(tmp_path):
    paths = ["1_cat.png", "dog/education.png", "dog/cat.2.png", "truck/3.png", "4firetruck.png", "dog5.png"]
    dataset = listed(tmp_path / "cat", paths, ["cat", "dog", "truck", "firetruck"])
    assert [dataset.names[sample.label] for sample in sorted(dataset.split("all"), key=lambda s: s.image.name)] == [
        *("cat", "truck", "firetruck", "dog", "dog", "dog")
    ]


def test_a_list_of_one_class(tmp_path):
    assert classes(listed(tmp_path, ["dog/1.png", "dog/2.png"], ["cat", "dog"])) == {"1": "dog", "2": "dog"}


def test_names_are_shown_and_labels_are_matched(tmp_path):
    write(tmp_path, {"n.list": "zero\none"})
    dataset = listed(tmp_path, ["t_01_c0.png", "t_10_c1.png"], ["c0", "c1"], "names = n.list")
    assert classes(dataset) == {"t_01_c0": "zero", "t_10_c1": "one"}


@pytest.mark.parametrize(
    ("path", "message"),
    [("bird.png", r"bird\.png: no label of .*l\.list"), ("cat_dog.png", "'cat' and 'dog': several labels")],
)
def test_a_path_needs_exactly_one_label(tmp_path, path, message):
    with pytest.raises(DarknetError, match=message):
        listed(tmp_path / "cat", ["dog.png", path], ["cat", "dog"])


@pytest.mark.parametrize(
    "pattern",
    [
        "train/{} train_aug/{} val/{}",
        "train/{} val/{} test/{} test_hard/{}",
        "train/site1/{} train/site2/{} val/{}",
        "batch1/{} batch2/{}",
        "north/train/{} south/train/{} north/val/{}",
        "{}/clip1 {}/clip2",
        "{}/train {}/val",
        "train/{}/indoor train/{}/outdoor val/{}",
    ],
)
def test_the_classes_are_found_among_other_levels_of_folders(tmp_path, pattern):
    dataset = folders(tmp_path, [f"{each.format(c)}/{c}.png" for each in pattern.split() for c in ("cat", "dog")])
    assert dataset.names == ("cat", "dog")
    assert all(dataset.names[sample.label] == sample.image.stem for sample in dataset.split("all"))


def test_a_models_names_say_which_level_holds_the_classes(tmp_path):
    paths = [f"{name}/{place}/{name}.png" for name in ("cat", "dog") for place in ("indoor", "outdoor")]
    assert classes(folders(tmp_path, paths, names=["cat", "dog"])) == {"cat": "cat", "dog": "dog"}


PETS = dict.fromkeys([f"{name}/{name}{number}.jpg" for name in ("cat", "dog") for number in range(2)], IMAGE)


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": "file,label\ncat/cat0.jpg,cat", "test.csv": "file,label\ndog/dog1.jpg,dog"},
        {"splits.json": '{"train": ["cat0.jpg"], "test": ["dog1.jpg"]}'},
        {"train_test_split.txt": "1 0\n2 1\n3 0\n4 1\n"},
        {"train.txt": "cat/cat0.jpg 0\n", "val.txt": "dog/dog1.jpg 1\n"},
        {"trainlist01.txt": "cat/cat0.jpg 0\n", "testlist01.txt": "dog/dog1.jpg\n"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_file_of_splits_is_never_passed_over_in_silence(tmp_path, files, caplog):
    caplog.set_level("INFO", "darknetpy")
    assert open_dataset(write(tmp_path, PETS | files), classification=None).names == ("cat", "dog")
    assert all(name in caplog.text for name in files) and "this file is not read" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        PETS | {"test.csv": "loss,1", "test_predictions.csv": "cat0.jpg,dog"},
        {f"train/{name}": IMAGE for name in PETS} | {"train.csv": "cat0.jpg,cat"},
    ],
)
def test_other_files_that_are_named_after_a_split_do_no_harm(tmp_path, files):
    assert len(open_dataset(write(tmp_path, files), classification=True).split("train")) == 4


def test_a_list_with_a_label_column_is_told_to_drop_it(tmp_path):
    write(tmp_path, PETS | {"x.data": "train = a.list", "a.list": "cat/cat0.jpg 0"})
    with pytest.raises(DarknetError, match=r"a\.list:1: .*write only the path"):
        open_dataset(tmp_path, classification=True)
