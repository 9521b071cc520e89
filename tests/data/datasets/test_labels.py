import random
from pathlib import Path

import numpy as np
import pytest

from darknetpy.data.datasets.class_names import ids_by_name, model_ids
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.errors import DarknetError
from tests.data.files import BOX, IMAGE, pair, rows, warnings, write


@pytest.fixture
def labelled(tmp_path):
    def open_with(label, more=None, **options):
        files = {"obj.names": "cat\ndog\n", **pair("train/a", label), **pair("valid/b", ""), **(more or {})}
        return open_dataset(write(tmp_path, files), **options)

    return open_with


def test_class_id_equal_to_the_count_suggests_ids_from_one(labelled):
    with pytest.raises(DarknetError, match=r"a\.txt:2: class 2: .*range 0\.\.1.*start at 1"):
        labelled("1 .5 .5 .1 .1\n2 .5 .5 .1 .1\n")


def test_ids_from_one_are_not_suggested_when_zero_is_used(labelled):
    with pytest.raises(DarknetError, match=r"a\.txt:2: class 2: .*range 0\.\.1") as error:
        labelled(BOX + "2 .5 .5 .1 .1\n")
    assert "start at 1" not in str(error.value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 64 48 30 20", "values look like pixels; divide by the image width and height"),
        ("0 10 10 50 10 30 40", "look like pixels"),
        ("0,0.5,0.5,0.2,0.2", "commas; write `class x y w h`"),
        ("0, 0.5, 0.5, 0.2, 0.2", "commas"),
        ("0 0,5 0,5 0,2 0,2", "commas"),
        ("0 .5 .5 .2", "5 columns"),
        ("0 .5 .5 .2 .2 17", "must be a confidence"),
        ("0 .1 .1 .2 .2 .3 .3 .4", "5 columns"),
        ("cat .5 .5 .2 .2", "numbers only"),
        ("0 nan .5 .2 .2", "numbers only"),
        ("-1 .5 .5 .2 .2", "whole number"),
        ("0.5 .5 .5 .2 .2", "whole number"),
        ("0 .5 .5 -.2 .2", "negative"),
    ],
)
def test_a_bad_line_is_an_error_with_its_place_and_text(labelled, line, cause):
    with pytest.raises(DarknetError) as error:
        labelled(f"{BOX}\n{line}\n")
    assert f"a.txt:3: '{line}'" in str(error.value)
    assert cause in str(error.value)


def test_a_repeated_fault_is_reported_once_with_a_count(labelled):
    with pytest.raises(DarknetError, match=r"a\.txt:1: .*50 in all; also .*a\.txt:2, .*a\.txt:3, \.\.\.\)$") as error:
        labelled("0 64 48 30 20\n" * 50)
    assert str(error.value).count("pixels") == 1


def test_unreadable_label_files_are_counted(labelled):
    more = {name: content for stem in "cdef" for name, content in pair(f"train/{stem}", BOX.encode("utf-16")).items()}
    with pytest.raises(DarknetError, match=r"^4 label file.*\n.*c\.txt: this is UTF-16") as error:
        labelled(BOX, more)
    assert "f.txt" not in str(error.value)


def test_centres_on_the_edge_are_clipped_into_the_image(labelled):
    dataset = labelled("0 0 1.0 .2 .4\n1 1 0 .00001 .2\n")
    assert rows(dataset)[0] == [0, 0.05, 0.9, 0.1, 0.2]
    assert (dataset.split("train")[0].boxes[:, 1:3] * 13).astype(int).tolist() == [[0, 11], [12, 0]]


def test_empty_boxes_are_dropped_with_one_warning(labelled, caplog):
    dataset = labelled(f"{BOX}1 .5 .5 0 .2\n1 .5 .5 .2 0\n1 1.3 .5 .2 .2\n")
    assert rows(dataset) == [[0, 0.5, 0.5, 0.25, 0.5]]
    (warning,) = warnings(caplog)
    assert "a.txt:2" in warning and "3 in all" in warning


def test_polygons_become_their_enclosing_boxes(labelled, caplog):
    dataset = labelled("1 .1 .2 .5 .2 .3 .8\n0 0 0 .4 0 .4 .2 0 .2\n")
    assert rows(dataset) == [[1, 0.3, 0.5, 0.4, 0.6], [0, 0.2, 0.1, 0.4, 0.2]]
    (warning,) = warnings(caplog)
    assert "polygon" in warning


def test_an_empty_label_file_is_a_background_image(labelled, caplog):
    (sample,) = labelled(BOX).split("valid")
    assert sample.boxes.shape == (0, 5)
    assert not warnings(caplog)


def test_a_missing_label_file_is_background_with_a_warning(labelled, caplog):
    dataset = labelled(BOX, {"train/c.jpg": IMAGE, "train/d.jpg": IMAGE})
    assert [len(sample.boxes) for sample in dataset.split("train")] == [1, 0, 0]
    (warning,) = warnings(caplog)
    assert "c.txt" in warning and "2 in all" in warning


def test_no_labels_at_all_is_an_error(tmp_path):
    with pytest.raises(DarknetError, match=r"none of the 1 images has a label file; tried .*a\.txt"):
        open_dataset(write(tmp_path, {"a.jpg": IMAGE, "obj.names": "cat"}))


def test_untidy_labels_read_as_clean_ones(labelled):
    assert rows(labelled("\ufeff\r\n 1.0\t5e-1  .5 +0.25 0.50 \r\n\r\n")) == [[1, 0.5, 0.5, 0.25, 0.5]]


def test_classes_follow_the_models_order(labelled):
    dataset = labelled(BOX, names=["bird", "Dog", "Cat"])
    assert dataset.names == ("bird", "Dog", "Cat")
    assert rows(dataset)[0][0] == 2


@pytest.mark.parametrize("names", [["chat", "chien"], ["dog", "kitten"], ["cat", "bus"], ["1", "0"]])
def test_other_names_of_the_same_count_are_never_matched_by_number(labelled, names):
    with pytest.raises(DarknetError, match=r"is not among the model's names.*--names FILE"):
        labelled(BOX, names=names)


def test_classes_that_are_only_numbered_match_by_number(labelled, caplog):
    assert rows(labelled("1 .5 .5 .2 .2", names=["0", "1"]))[0][0] == 1
    assert model_ids(("0", "1"), ("cat", "dog"), Path(), numbered=True) == [0, 1]
    assert not warnings(caplog)
    with pytest.raises(DarknetError, match="'0' is not among"):
        model_ids(("0", "1"), ("1", "many"), Path(), numbered=True)


def test_darknets_and_cocos_spellings_name_the_same_classes():
    darknet = ("motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor", "traffic_light")
    coco = ("traffic light", "tv", "dining table", "potted plant", "couch", "airplane", "motorcycle")
    assert model_ids(darknet, coco, Path(), numbered=True) == [6, 5, 4, 3, 2, 1, 0]
    assert ids_by_name(("A-", "1-2", "-1"), ("A", "12", "1")) == [None] * 3


def test_a_model_of_other_classes_is_refused(labelled):
    with pytest.raises(DarknetError, match=r"'dog' is not among the model's names.*2 classes and the model 1"):
        labelled(BOX, names=["cat"])


def test_without_a_names_file_classes_are_numbers_or_the_models(tmp_path, caplog):
    write(tmp_path, pair("a", "2 .5 .5 .1 .1") | pair("b"))
    assert open_dataset(tmp_path).names == ("0", "1", "2")
    assert "no .names file" in warnings(caplog)[0]
    assert open_dataset(tmp_path, names="xyzw").names == ("x", "y", "z", "w")
    with pytest.raises(DarknetError, match=r"range 0\.\.1"):
        open_dataset(tmp_path, names="xy")


def test_a_huge_id_does_not_invent_as_many_names(tmp_path):
    with pytest.raises(DarknetError, match=r"a\.txt:1: class 4000000000"):
        open_dataset(write(tmp_path, pair("a", "4000000000 .5 .5 .1 .1")))


def test_any_label_text_gives_usable_boxes_or_an_error(labelled):
    rng = random.Random(0)
    words = ["0", "1", ".5", ".25", "1.0", "1e-9", "-.1", "1.4"] * 8 + ["2", "inf", "x", ",", "\n", "1e999", "\0"]
    accepted = 0
    for _ in range(300):
        try:
            dataset = labelled(" ".join([rng.choice("01"), *rng.choices(words, k=rng.choice((4, 4, 5, 6)))]))
        except DarknetError as error:
            assert "a.txt:" in str(error)
            continue
        boxes = dataset.split("train")[0].boxes
        accepted += len(boxes)
        assert (boxes[:, 3:] > 0).all() and (boxes[:, 1:3] < 1).all()
        assert (np.abs(boxes[:, 1:3] - 0.5) + boxes[:, 3:] / 2 <= 0.5 + 1e-6).all()
    assert accepted > 30
