"""Which images a run trains on, validates on and is later scored on."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy import DarknetError
from darknetpy.converters.conversion import Request, convert
from darknetpy.data.datasets.copies import report_copies, same_images, source_name, unedited_name
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.datasets.holdout import as_version_1, with_validation_split, without_leaks
from darknetpy.data.datasets.split_record import data_checksum
from darknetpy.diagnostics import collecting
from darknetpy.evaluation.scoring import open_for_scoring
from darknetpy.formats.run_record import RunRecord, write_record

CFG = "[net]\nwidth=8\nheight=8\nchannels=3\nbatch=4\nmax_batches=1\n[connected]\noutput=2\n[softmax]\n"


def photo(number):
    coarse = np.random.default_rng(number).integers(30, 200, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((48, 48), Image.Resampling.BICUBIC)


def save(root, numbers, name="{}.png", image=photo):
    for number in numbers:
        (folder := root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image(number).save(folder / name.format(number))
    return root


def for_training(root):
    dataset = open_dataset(root, classification=True)
    return with_validation_split(without_leaks(dataset, same_images(dataset.splits)))


def stems(samples):
    return {sample.image.stem for sample in samples}


def scored(run, data, split=None):
    return stems(open_for_scoring(darknetpy.load(run), data, split)[2])


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr("darknetpy.training.run.checkpoint.Checkpoints._draw", lambda self, path: None)
    (cfg := tmp_path / "net.cfg").write_text(CFG)
    return lambda data, cfg=cfg, out="run": darknetpy.train(cfg, data, out=tmp_path / out).path


@pytest.mark.parametrize(
    "name",
    [
        "IMG_7_jpg.rf.0a1b2c3d.jpg",
        "img_7_JPEG.rf.ffee.png",
        "img_7_aug2.jpg",
        "img_7_flipped.jpg",
        "img_7-rot90_blur.jpg",
        "img_7 - Copy (2).jpg",
        "aug_3_img_7.jpg",
        "cats_original_img_7.png_123e4567-e89b-12d3-a456-426614174000.png",
    ],
)
def test_the_marks_of_augmentation_tools_are_not_part_of_a_source_name(name):
    assert unedited_name(source_name(Path(name))) == "img_7"


@pytest.mark.parametrize("stem", ["carrot_1", "big_rotor_1", "august_1", "cat (2)", "black_rot_001", "v2_cell_crop_7"])
def test_other_names_stay_whole(stem):
    assert unedited_name(source_name(Path(f"{stem}.jpg"))) == stem


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("{}_png.rf.ab12.png", lambda number: photo(number + 1000)),
        ("x{}.png", photo),
        ("x{}.jpg", lambda number: photo(number).resize((64, 40)).point(lambda level: level + 30)),
        ("x{}.png", lambda number: photo(number).transpose(Image.Transpose.TRANSPOSE)),
    ],
    ids=["name", "bytes", "resized and brightened", "turned"],
)
def test_copies_of_one_photo_stay_on_one_side(tmp_path, name, image):
    dataset = for_training(save(save(tmp_path, range(40)), range(40), name, image))
    train, valid = ({stem.strip("x").split("_")[0] for stem in stems(dataset.split(s))} for s in ("train", "valid"))
    assert (len(train), len(valid), train & valid) == (32, 8, set())


def test_a_large_group_of_copies_does_not_swell_the_hold_out(tmp_path):
    save(tmp_path, range(40))
    for number in range(8):
        save(tmp_path, range(0, 40, 5), f"{{}}_aug{number}.png")
    assert len(for_training(tmp_path).split("valid")) == 20


def test_many_images_of_one_scene_are_not_taken_for_copies(tmp_path):
    def scene(number):
        image = photo(0)
        image.putpixel((number % 48, number // 48), (255, 255, 255))
        return image

    assert len(for_training(save(save(tmp_path, range(90), image=scene), range(90, 100))).split("valid")) == 20


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"valid": range(16, 24)}, (16, 8)),
        ({"valid": range(20)}, (16, 4)),
        ({"valid": range(30, 34), "test": range(30, 34)}, (16, 4)),
        ({"valid": range(30, 36), "test": [18, 19, 30, 31]}, (18, 4)),
        ({"valid": range(20), "test": range(20)}, (16, 4)),
    ],
)
def test_no_image_is_in_two_splits_and_a_test_image_never_validates(tmp_path, declared, expected):
    for split, numbers in ({"train": range(20)} | declared).items():
        save(tmp_path / split, numbers)
    dataset = for_training(tmp_path)
    train, valid = stems(dataset.split("train")), stems(dataset.split("valid"))
    assert ((len(train), len(valid)), train & valid) == (expected, set())
    assert not valid & {"30", "31"} or "test" not in declared


def test_a_run_remembers_its_held_out_images_through_renaming_saving_and_adding(tmp_path, train):
    run = train(data := save(tmp_path / "data", range(30)))
    held = scored(run, data)
    assert held == stems(for_training(data).split("valid")) and len(held) == 6
    assert len(scored(run, data, "train")) == 24 and len(scored(run, data, "all")) == 30
    assert scored(run, save(tmp_path / "renamed", range(30), "new{}.png")) == {f"new{stem}" for stem in held}
    shutil.rmtree(data)
    assert scored(run, save(data, range(32), "{}.jpg")) == held | {"30", "31"}


def test_a_converted_run_is_not_scored_on_its_training_images_either(tmp_path, train):
    run = train(data := save(tmp_path / "data", range(20)))
    convert(Request(run, target="alexeyab"), tmp_path / "converted")
    assert scored(tmp_path / "converted", data) == scored(run, data) != scored(run, data, "all")


def test_images_moved_from_training_into_a_new_validation_split_are_not_scored(tmp_path, train):
    run = train(data := save(tmp_path / "data", range(30)))
    save(tmp_path / "split" / "valid", range(20))
    assert scored(run, tmp_path / "split") == {stem for stem in scored(run, data) if int(stem) < 20}


def test_unseen_images_are_scored_whole_even_under_the_names_of_training_images(tmp_path, train):
    run = train(save(tmp_path / "data", range(30)))
    unseen = save(tmp_path / "unseen", range(30), image=lambda number: photo(number + 500))
    assert darknetpy.evaluate(darknetpy.load(run), unseen).images == 30
    assert darknetpy.evaluate(darknetpy.load(tmp_path / "net.cfg", names=["a", "b"]), unseen).images == 30


def test_training_further_never_validates_on_what_the_first_run_trained_on(tmp_path, train):
    first = train(data := save(tmp_path / "data", range(30)))
    held = scored(first, data)
    second = train(renamed := save(tmp_path / "renamed", range(40), "n{}.png"), first, "second")
    again = {stem[1:] for stem in scored(second, renamed)}
    assert len(again) == 8 and held <= again and all(int(stem) >= 30 for stem in again - held)


def test_a_version_1_run_is_scored_on_what_it_held_out(tmp_path, train):
    run = train(data := save(tmp_path / "data", range(30)))
    dataset = as_version_1(open_dataset(data, classification=True))
    (run / "splits.npz").unlink()
    with pytest.raises(DarknetError, match=r"splits\.npz: .*missing or damaged"):
        scored(run, data)
    assert len(scored(run, data, "all")) == 30
    write_record(run / "run.json", RunRecord(str(data), 0, data_checksum(dataset, 1), version=1))
    assert json.loads((run / "run.json").read_text())["version"] == 1
    assert (
        scored(run, data.rename(tmp_path / "moved"))
        == stems(dataset.split("valid"))
        == {"4", "8", "9", "10", "13", "29"}
    )
    assert len(scored(run, save(tmp_path / "unseen", range(100, 130)))) == 30


def held_out_by_class(root):
    dataset = for_training(root)
    return Counter(dataset.names[sample.label] for sample in dataset.split("valid"))


@pytest.mark.parametrize("frames", [20, 60])
def test_each_class_of_look_alike_frames_gives_its_share(tmp_path, frames):
    for pose in range(6):
        (tmp_path / f"pose{pose}").mkdir()
        for number in range(frames):
            image = photo(pose)
            image.putpixel((number % 48, number // 48), (255, 255, 255))
            image.save(tmp_path / f"pose{pose}" / f"{number}.png")
    photo(99).save(tmp_path / "pose0" / "odd.png")
    assert held_out_by_class(tmp_path) == {f"pose{pose}": frames // 5 for pose in range(6)}


def test_a_class_of_two_large_groups_gives_the_smaller_one(tmp_path):
    for number, copies in ((0, 6), (2, 4), (1, 5), (3, 5)):
        for copy in range(copies):
            save(tmp_path, [number], f"{{}}_aug{copy}.png")
    assert held_out_by_class(tmp_path) == {"a": 4, "b": 5}


@pytest.mark.parametrize("name", ["leaf_rot_{}_jpg.rf.c%d.png", "leaf_rot_{}_aug%d.png"])
def test_copies_stay_together_when_an_edit_word_comes_before_the_id(tmp_path, name):
    for copy in range(3):
        save(tmp_path, range(40), name % copy, lambda number, copy=copy: photo(number + 100 * copy))
    dataset = for_training(tmp_path)
    train, valid = ({stem.split("_")[2] for stem in stems(dataset.split(s))} for s in ("train", "valid"))
    assert (len(train), len(valid), train & valid) == (32, 8, set())


def test_new_images_with_an_edit_word_in_their_names_are_scored(tmp_path, train):
    run = train(data := save(tmp_path / "data", range(20), "cell_crop_{}.png"))
    assert len(scored(run, data)) == 4
    assert len(scored(run, save(data, range(20, 30), "cell_crop_{}.png"))) == 14


def test_copies_of_a_validation_image_are_not_trained_on(tmp_path):
    save(tmp_path / "train", range(20), "{}_jpg.rf.aa.jpg")
    save(tmp_path / "valid", range(4), "{}_jpg.rf.bb.png")
    save(tmp_path / "valid", range(4, 8), "{}_jpg.rf.cc.png", lambda number: photo(number + 100))
    assert stems(for_training(tmp_path).split("train")) == {f"{number}_jpg.rf.aa" for number in range(4, 20)}
    dataset = open_dataset(tmp_path, classification=True)
    with collecting() as problems:
        report_copies(dataset.splits, same_images(dataset.splits), "and is used once")
    assert ["also in the train split" in problem.message for problem in problems] == [True] * 4


@pytest.mark.parametrize("name", ["{}.bmp", "{}.jpg", "{}_png.rf.ab.jpg"])
def test_training_images_are_recognised_after_conversion_into_another_folder(tmp_path, train, name):
    run = train(data := save(tmp_path / "data", range(30)))
    converted = scored(run, save(tmp_path / "converted", range(30), name))
    assert {stem.split("_")[0] for stem in converted} == scored(run, data)


def test_a_note_says_when_training_images_may_be_scored(tmp_path, train, caplog):
    run = train(data := save(tmp_path / "data", range(20)))
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("*.npz", "*.json"))
    with caplog.at_level("INFO", "darknetpy"):
        assert len(scored(run, data)) == 4 and "training images included" not in caplog.text
        assert len(scored(copy, data)) == 20 and caplog.text.count("training images included") == 1


@pytest.mark.parametrize("kept_bytes", [0, 200])
def test_only_an_image_that_was_already_broken_in_training_is_left_out_of_a_score(tmp_path, train, caplog, kept_bytes):
    data = save(tmp_path / "data", range(20))
    first, second, *_ = (sample.image for sample in for_training(data).split("valid"))
    first.write_bytes(first.read_bytes()[:kept_bytes])
    net = darknetpy.load(train(data))
    caplog.clear()
    assert darknetpy.evaluate(net, data).images == 3 and first.name in caplog.text
    second.write_bytes(b"broken later")
    with pytest.raises(DarknetError, match=second.name):
        darknetpy.evaluate(net, data)
