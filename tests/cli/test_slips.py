"""Slips that people make at the command line."""

import json
import shutil
from pathlib import Path

import pytest

import darknetpy
from darknetpy.data.datasets.dataset import open_dataset


@pytest.fixture
def data(cli, detector):
    return Path(shutil.copytree(detector / "data", "data"))


@pytest.mark.parametrize("target", ["data/valid/24.png", "data/colours.names", "tiny.cfg", "data", ""])
def test_json_never_replaces_another_kind_of_file(cli, detector, data, target):
    shutil.copy(detector / "tiny.cfg", "tiny.cfg")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    result = cli("detect", detector / "run", "--json", target, "data/valid/25.png")
    assert result.exit_code == 2 and "is not a JSON file" in result.stderr
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_json_replaces_its_own_earlier_output(cli, detector, data):
    assert cli("info", detector / "run", "--json", "out").exit_code == 0
    for image in ("data/valid/24.png", "data/valid/25.png"):
        assert cli("detect", detector / "run", image, "--json", "out").exit_code == 0
        assert json.loads(Path("out").read_text())[0]["image"] == image


def test_output_written_inside_a_data_set_does_not_join_it(cli, classifier):
    shutil.copytree(classifier / "data/train", ".", dirs_exist_ok=True)

    def found():
        dataset = open_dataset(".", classification=True)
        return dataset.names, [(sample.image, sample.label) for sample in dataset.split("all")]

    before = found()
    assert cli("train", classifier / "tiny.cfg", ".", "--max-batches", 1).exit_code == 0
    for _ in range(2):
        assert "Drew 24 images" in cli("detect", "weights/tiny", ".").stderr
    assert found() == before


def test_a_folder_that_is_a_split_is_scored_whole(cli, detector, data):
    whole = cli("test", detector / "run", data).stdout
    assert "on 9 images" in whole
    assert cli("test", detector / "run", data / "valid").stdout == whole
    assert darknetpy.evaluate(darknetpy.load(detector / "run"), data / "valid").images == 9
    shutil.rmtree(data / "train")
    (data / "valid").rename(data / "test")
    assert cli("test", detector / "run", data).stdout == whole
    assert "add a folder or a list named train" in cli("train", detector / "tiny.cfg", data).stderr


def test_a_run_folder_may_be_followed_by_weights(cli, detector):
    run = detector / "run"
    result = cli("test", run, run / "last.weights", detector / "data")
    assert result.exit_code == 0
    assert result.stdout == cli("test", run / "model.cfg", run / "last.weights", detector / "data").stdout


def test_arguments_of_the_wrong_kind_are_named(cli, detector, data):
    run, cfg = detector / "run", detector / "tiny.cfg"
    Path("data.yaml").write_text("train: data/train\n")
    Path("a.data").write_text("train = data/train\n")
    assert "give its cfg first" in cli("test", run / "best.weights", run / "model.cfg", data).stderr
    assert f"Starting from {run / 'best.weights'}" in cli("train", cfg, data, "--weights", run).stderr
    assert "this YAML lists no classes" in cli("train", cfg, "data.yaml").stderr
    assert "a.data:1: train = 'data/train': this is a folder" in cli("train", cfg, "a.data").stderr
    with pytest.raises(darknetpy.DarknetError, match=r"pass darknetpy\.load"):
        darknetpy.evaluate(run, data)


def test_a_bad_value_from_set_is_blamed_on_the_flag(cli, detector):
    flags = ["--set", "net.width=64", "--set", "0.activation=laeky"]
    result = cli("train", detector / "tiny.cfg", detector / "data", *flags)
    assert result.stderr.rstrip().endswith("leaky (with --set 0.activation=laeky)")


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_split_without_boxes_gets_a_warning(cli, detector, data, split):
    for label in (data / split).glob("*.txt"):
        label.write_text("")
    stderr = cli("train", detector / "tiny.cfg", data, "--max-batches", 1).stderr
    assert f"the {split} split has no boxes" in stderr and stderr.count("has no boxes") == 1


def test_too_few_names_points_at_the_names_file(cli, detector, data):
    (data / "colours.names").write_text("red\ngreen\n")
    assert "colours.names" in cli("train", detector / "tiny.cfg", data).stderr


def test_numbered_classes_come_with_a_hint(cli, detector):
    run, image = detector / "run", detector / "data/valid/24.png"
    shutil.copy(run / "model.cfg", "bare.cfg")
    shutil.copy(run / "best.weights", "bare.weights")
    assert "--names FILE" in cli("detect", "bare.cfg", "bare.weights", image).stderr
    assert "--names FILE" not in cli("detect", run, image).stderr


def test_a_labelled_picture_is_not_said_to_lack_labels(cli, detector):
    assert "not a labelled dataset" in cli("test", detector / "run", detector / "data/valid/24.png").stderr


def test_json_is_written_through_a_link(cli, detector):
    Path("real.json").touch()
    Path("link").symlink_to("real.json")
    assert cli("info", detector / "run", "--json", "link").exit_code == 0
    assert Path("link").is_symlink() and json.loads(Path("real.json").read_text())["classes"] == 3


def test_a_splits_images_folder_is_scored_whole_under_its_own_name(cli, detector, data):
    shutil.copytree(data / "valid", data / "test/images")
    for flags in ([], ["--split", "test"]):
        assert "on 9 images" in cli("test", detector / "run", data / "test/images", *flags).stdout


def test_a_path_that_the_system_refuses_is_an_error(cli, detector):
    run, name = detector / "run", "x" * 300
    for words in (["info", name], ["test", run, name], ["detect", run, name], ["train", run, name]):
        result = cli(*words)
        assert result.exit_code == 1 and f"Error: {name}: " in result.stderr
