"""A remembered dataset equals a freshly read one, and any change that matters is noticed."""

import errno
import json
import os
import shutil
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknetpy.data.datasets import dataset as module
from darknetpy.data.datasets import memo
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.discover import is_classification
from darknetpy.diagnostics import collecting


@pytest.fixture
def reads(tmp_path, monkeypatch, caplog):
    """The datasets that were really read."""
    monkeypatch.setattr(memo, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(memo, "SLOW_SECONDS", 0)
    monkeypatch.setattr(memo, "SETTLED_SECONDS", -60)
    found, discover = [], module.discover
    monkeypatch.setattr(module, "discover", lambda *given: found.append(given[0]) or discover(*given))
    caplog.set_level("INFO", "darknetpy")
    return found


def write_images(folder, count=3, labelled=True):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.new("RGB", (20, 10), (number, 0, 0)).save(folder / f"{number}.png")
        if labelled and number:
            (folder / f"{number}.txt").write_text(f"0 0.9 0.5 0.{number + 2} 0.2\n1 0.5 0.5 0 0.1\n")
    return sorted(folder.glob("*.png"))


def plain(dataset):
    def fields(sample):
        return [(v.tolist(), v.dtype, v.shape) if isinstance(v, np.ndarray) else v for v in astuple(sample)]

    splits = {split: [*map(fields, samples)] for split, samples in dataset.splits.items()}
    missing = {split: (str(error), error.path, error.line) for split, error in dataset.missing.items()}
    shared = len({sample for samples in dataset.splits.values() for sample in samples})
    return vars(dataset) | {"splits": splits, "missing": missing, "shared": shared}


def in_folders(home):
    write_images(home / "train"), write_images(home / "valid")
    return home


def in_lists(home):
    names = [f"obj/{image.name}" for image in write_images(home / "obj")]
    (home / "all.txt").write_text("\n".join([*names, names[0]]))
    (home / "obj.data").write_text("classes=2\ntrain=all.txt\nvalid=all.txt\ntest=gone.txt\n")
    return home / "obj.data"


def in_coco(home):
    images = [{"id": f"i{n}", "file_name": f"{n}.png", "width": 20, "height": 10} for n in range(3)]
    boxes = [{"id": n, "image_id": f"i{n}", "category_id": 7, "bbox": [1, 2, 3, 4], "iscrowd": n} for n in range(2)]
    write_images(home, labelled=False)
    table = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "cat"}]}
    (home / "labels.json").write_text(json.dumps(table))
    return home


def in_classes(home):
    write_images(home / "cat", labelled=False), write_images(home / "dog", labelled=False)
    return home


@pytest.mark.parametrize("write", [in_folders, in_lists, in_coco, in_classes])
def test_the_second_read_gives_the_same_dataset_and_messages(tmp_path, reads, caplog, write):
    path, results = write(tmp_path / "set"), []
    for _ in range(2):
        caplog.clear()
        results.append((plain(open_dataset(path, classification=is_classification(path))), caplog.record_tuples))
    assert results[0] == results[1] and len(reads) == 1
    assert results[1][0]["is_classification"] == (write is in_classes)


@pytest.mark.parametrize(
    "change",
    [
        lambda home: (home / "train/1.txt").write_text("1 0.5 0.5 0.1 0.1\n"),
        lambda home: (home / "train/0.txt").write_text("1 0.5 0.5 0.1 0.1\n"),
        lambda home: (home / "train/1.txt").unlink(),
        lambda home: (home / "valid").rename(home / "test"),
        lambda home: (home / "classes.txt").write_text("cat\ndog\n"),
    ],
)
def test_a_change_inside_is_noticed(tmp_path, reads, change):
    before = plain(open_dataset(home := in_folders(tmp_path / "set")))
    change(home)
    assert plain(open_dataset(home)) != before


def test_a_run_inside_the_dataset_is_no_change_but_other_names_are(tmp_path, reads):
    open_dataset(home := in_folders(tmp_path / "set"))
    (run := home / "weights/run").mkdir(parents=True)
    (run / "run.json").touch(), (run / "model.cfg").touch()
    assert open_dataset(home).names == ("0", "1") and len(reads) == 1
    assert open_dataset(home, names=["a", "b"]).names == ("a", "b")


def test_an_image_outside_is_noticed_when_it_appears_and_when_its_label_changes(tmp_path, reads):
    path, outside = in_lists(tmp_path / "set"), tmp_path / "drive/more"
    path.with_name("all.txt").write_text(f"obj/1.png\n{outside}/9.png\n")
    assert [len(open_dataset(path).split("train")) for _ in range(2)] == [1, 1] and len(reads) == 1
    outside.mkdir(parents=True)
    shutil.copy(path.parent / "obj/1.png", outside / "9.png")
    assert len(open_dataset(path).split("train")[1].boxes) == 0
    (outside / "9.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    assert len(open_dataset(path).split("train")[1].boxes) == 1


def test_names_above_a_split_folder_are_noticed(tmp_path, reads):
    open_dataset(part := in_folders(tmp_path / "set") / "train")
    (part.parent / "classes.txt").write_text("cat\ndog\n")
    assert open_dataset(part).names == ("cat", "dog")


def test_check_and_fresh_files_are_always_read(tmp_path, reads, monkeypatch):
    open_dataset(home := in_folders(tmp_path / "set"))
    with collecting() as problems:
        open_dataset(home)
    assert len(reads) == 2 and any(problem.line for problem in problems)
    monkeypatch.setattr(memo, "SETTLED_SECONDS", 3600)
    open_dataset(fresh := in_folders(tmp_path / "fresh")), open_dataset(fresh)
    assert len(reads) == 4


def in_yaml(home):
    (in_folders(home) / "data.yaml").write_text("names: [cat, dog]\ntrain: train\nval: images/valid\n")
    return home


def test_a_read_that_failed_once_is_not_remembered(tmp_path, reads, monkeypatch):
    home, scandir, failures = in_yaml(tmp_path / "set"), os.scandir, [OSError(errno.EIO, "Input/output error")]

    def unreliable(folder):
        if Path(folder).name == "valid" and failures:
            raise failures.pop()
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", unreliable)
    assert ["valid" in open_dataset(home / "data.yaml").splits for _ in range(2)] == [False, True]


def test_an_empty_folder_is_noticed_when_it_goes(tmp_path, reads):
    (empty := in_yaml(tmp_path / "set") / "images/valid").mkdir(parents=True)
    assert "valid" not in open_dataset(tmp_path / "set/data.yaml").splits
    empty.rmdir()
    assert "valid" in open_dataset(tmp_path / "set/data.yaml").splits


def test_names_in_a_run_folder_are_noticed(tmp_path, reads):
    path = in_lists(tmp_path / "set")
    path.write_text("train=all.txt\nnames=run/model.names\n")
    (run := path.with_name("run")).mkdir()
    (run / "run.json").touch(), (run / "model.cfg").touch()
    for names in (("cat", "dog"), ("dog", "cat")):
        (run / "model.names").write_text("\n".join(names))
        assert open_dataset(path).names == names
