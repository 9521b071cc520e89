"""What `detect` reads besides image files, and its filters, crops and predicted datasets."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import yaml
from PIL import Image

from darknetpy.data.datasets.dataset import open_dataset
from tests.cli.test_detect_outputs import write_video
from tests.streams import camera


def results(cli, detector, *arguments):
    return [
        json.loads(line)
        for line in cli("detect", detector / "run", *arguments, "--json-lines", "-").stdout.splitlines()
    ]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stream_is_followed_over_a_restart_until_a_signal(detector, tmp_path, number):
    picture = Image.open(detector / "data/valid/25.png").resize((160, 128))
    with camera(picture, 10_000, 0.01) as address:
        flags = "--json-lines", "-", "--json", tmp_path / "all.json", "--out", tmp_path, "--save-crops"
        command = [sys.executable, "-m", "darknetpy", "detect", detector / "run", f"{address}/video?key=secret", *flags]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        first = process.stdout.readline()
    with process, camera(picture.resize((80, 64)), 10_000, 0.01, int(address.rpartition(":")[2])):
        lines = [first]
        while json.loads(lines[-1])["width"] != 80:
            lines.append(process.stdout.readline())
        process.send_signal(number)
        lines, log = lines + process.stdout.readlines(), process.stderr.read()
    assert process.returncode == 128 + number and "connected again" in log
    assert json.loads(lines[-1])["detections"][0]["name"] == "green"
    assert json.loads((tmp_path / "all.json").read_text()) == list(map(json.loads, lines))
    (recording,) = tmp_path.glob("127.0.0.1_*.mp4")
    with av.open(recording) as container:
        assert len(list(container.decode(video=0))) == len(lines)
    assert "secret" not in "".join([*lines, log, *map(str, tmp_path.rglob("*"))])


def test_a_live_source_that_cannot_be_opened(cli, detector):
    assert "camera 63: cannot open" in cli("detect", detector / "run", 63).stderr
    with camera(Image.new("RGB", (8, 8)), 0) as address:
        refused, empty = (cli("detect", detector / "run", f"{address}/{path}") for path in ("other", "video"))
    unknown = cli("detect", detector / "run", "srt://cam?passphrase=secret")
    assert "401" in refused.stderr and "rtsp://" in unknown.stderr
    assert all(result.exit_code == 1 and "secret" not in result.output for result in (refused, empty, unknown))


def test_show_without_a_display(cli, detector, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    result = cli("detect", detector / "run", detector / "data/valid/25.png", "--show")
    assert result.exit_code == 1 and "--show" in result.stderr


def test_a_list_of_paths_and_a_folder_of_videos(cli, detector):
    Path("clips").mkdir()
    write_video("clips/a.mp4")
    write_video("clips/b.MOV")
    shutil.copy(detector / "data/valid/25.png", "a photo.png")
    Path("list.TXT").write_bytes(b"\xef\xbb\xbf a photo.png\r\n\r\nclips\\a.mp4\r\n")
    assert {Path(each["image"]).name for each in results(cli, detector, "clips")} == {"a.mp4", "b.MOV"}
    assert [Path(each["image"]).name for each in results(cli, detector, "list.TXT")][:2] == ["a photo.png", "a.mp4"]
    Path("list.TXT").write_text("a photo.png\nlost.png\n")
    result = cli("detect", detector / "run", "list.TXT")
    assert result.exit_code == 1 and "green" in result.stdout and "lost.png" in result.stderr


def test_classes_and_max_detections(cli, detector):
    flags = detector / "data/valid/25.png", "--thresh", 0, "--nms", 0
    (every,), (some,) = (
        results(cli, detector, *flags),
        results(cli, detector, *flags, "--classes", "RED, 2", "--max-detections", 3),
    )
    assert some["detections"] == [each for each in every["detections"] if each["name"] != "green"][:3] != []
    assert "such as 'green'" in cli("detect", detector / "run", *flags, "--classes", "gren").stderr


def test_crops_stay_in_their_folder_and_replace_none_of_each_other(cli, detector):
    Path("classes").write_text("red\n../gr/een\nblue\n")
    for folder in "ab":
        Path(folder).mkdir()
        shutil.copy(detector / "data/valid/25.png", folder)
    found = results(cli, detector, "a", "b", "--save-crops", "--names", "classes", "--max-detections", 1)
    crops = sorted(Path("predictions").rglob("*.jpg"))
    assert [crop.parts[1:] for crop in crops] == [("crops", "_._gr_een", name) for name in ("25(2)-1.jpg", "25-1.jpg")]
    pixels = np.asarray(Image.open(crops[0]))
    np.testing.assert_allclose(pixels.shape[1::-1], found[0]["detections"][0]["box"][2:], atol=2)
    assert pixels.mean(axis=(0, 1)).argmax() == 1


def test_saved_labels_are_a_dataset_that_is_kept_out_of_others_until_it_is_checked(cli, detector):
    shutil.copytree(detector / "data/valid", "new", ignore=shutil.ignore_patterns("*.txt"))
    shutil.copytree(detector / "data", "data")
    for image in Path("new").iterdir():
        Image.open(image).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(image)
    for _ in range(2):
        cli("detect", detector / "run", "new", "--save-labels", "--out", "data/train/more")
    more = Path("data/train/more")
    assert yaml.safe_load((more / "data.yaml").read_text()) == {
        "train": "images",
        "val": "images",
        "names": dict(enumerate(["red", "green", "blue"])),
    }
    assert (more / "labels/classes.txt").read_text() == "red\ngreen\nblue\n"
    report = json.loads(cli("check", detector / "tiny.cfg", more, "--json", "-").stdout)
    assert all("validation split has no example" in problem["message"] for problem in report["problems"])
    assert report["images"] == 9 and report["boxes"] >= 8
    assert cli("train", detector / "tiny.cfg", more).exit_code == 0
    assert len(open_dataset("data").split("train")) == 24
    (more / "data.yaml").unlink()
    training = open_dataset("data").split("train")
    assert len(training) == 33 and sum(len(sample.boxes) for sample in training) == 24 + report["boxes"]


def test_saving_labels_into_a_users_folder_does_not_make_it_another_dataset(cli, detector):
    shutil.copytree(detector / "data", "data")
    assert (
        "were not copied"
        in cli("detect", detector / "run", "data/valid/25.png", "--save-labels", "--out", "data").stderr
    )
    assert not Path("data/data.yaml").exists() and not Path("data/images").exists()
