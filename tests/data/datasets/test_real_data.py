from collections import Counter

import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.sample import readable_samples
from darknetpy.errors import DarknetError
from darknetpy.formats.datafile import read_data_file
from darknetpy.formats.names import read_names
from tests.data.files import rows, warnings


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def test_bccd(real, caplog):
    dataset = open_dataset(real / "datasets/bccd")
    assert sizes(dataset) == {"train": 205, "valid": 87, "test": 72}
    assert Counter(dataset.names[int(row[0])] for row in rows(dataset)) == {"RBC": 4153, "WBC": 372, "Platelets": 361}
    (warning,) = warnings(caplog)
    assert all(part in warning for part in ("2 in all", "BloodImage_00338", "BloodImage_00343"))


@pytest.mark.parametrize("path", ["", "data", "data/obj.data"])
def test_yolo_mark(real, path):
    dataset = open_dataset(real / "datasets/yolo-mark" / path)
    assert (dataset.names, len(readable_samples(dataset.split("all"))), len(rows(dataset))) == (("air", "bird"), 10, 35)


def test_roboflow(real):
    dataset = open_dataset(real / "datasets/roboflow-bin")
    assert sizes(dataset) == {"train": 48, "valid": 8, "test": 8}
    assert (len(dataset.names), len(rows(dataset))) == (1, 51)
    assert sum(len(sample.boxes) == 0 for sample in dataset.split("all")) == 13


def test_cifar(real):
    names = read_names(real / "darknet-models/cifar-small/cifar.labels")
    dataset = open_dataset(real / "datasets/cifar10-sample", classification=True)
    assert dataset.names == names
    assert Counter(sample.label for sample in dataset.split("all")) == dict.fromkeys(range(10), 20)


@pytest.mark.parametrize(
    ("file", "classes", "train"),
    [
        ("MrZander--YoloMarkNet/obj.data", 2, "data/train.txt"),
        ("LucasEmerencio--darknet_mosquito/obj.data", 1, "data/train.txt"),
        ("Dileepvk98--yolov4-things/obj.data", 1, "../train.txt"),
        ("Gerald-Barnert--Darknet-Duckietown/obj.data", 2, "train.txt"),
        ("gmayday1997--darknet.CG/mnist.dataset", 10, "/mnist.train.list"),
    ],
)
def test_users_data_files_are_read_and_their_absent_lists_named(real, caplog, file, classes, train):
    data = read_data_file(real / "user-files" / file)
    assert data.classes == classes and data.paths["train"].text.endswith(train)
    assert not warnings(caplog)
    with pytest.raises(DarknetError, match=rf"{file.replace('/', '.')}:2: train = '.*{train}': there is no such file"):
        open_dataset(real / "user-files" / file)


@pytest.mark.parametrize(
    ("file", "first"),
    [
        ("MrZander--YoloMarkNet/obj.names", ("Class1", "Class2")),
        ("LucasEmerencio--darknet_mosquito/obj.names", ("mosquito",)),
        ("Caiya-Zhang--yolov4_GarbageClassification/obj.names", ("Perishable: leaves", "Perishable: leftover food")),
        ("stephanecharette--DarkPlate/DarkPlate.names", ("plate", "1")),
    ],
)
def test_users_names_files(real, file, first):
    assert read_names(real / "user-files" / file)[:2] == first
