import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from tests.training.tiny import contents, metrics


def test_sample_train_and_test_work_from_nothing(cli):
    small = ["--set", "net.width=32", "--set", "net.height=32"]
    assert cli("sample", "d").exit_code == 0
    trained = cli("train", "yolov4-tiny", "d", "--weights", "none", "--max-batches", 2, *small)
    assert (trained.exit_code, trained.stdout) == (0, "")
    assert "classes=3, was 80" in trained.stderr
    assert "step 2/2  loss" in trained.stderr
    tested = cli("test", "weights/yolov4-tiny", "d", "--json", "-")
    assert json.loads(tested.stdout)["map50"] == pytest.approx(
        float(metrics(Path("weights/yolov4-tiny"))[-1]["map50"]), abs=1e-6
    )


def test_train_takes_the_reference_device_a_dialect_and_epochs(cli, detector):
    flags = ["--device", "reference", "--dialect", "pjreddie", "--threads", 1, "--epochs", 0.5, "--seed", 3]
    assert cli("train", detector / "tiny.cfg", detector / "data", "--out", "run", *flags).exit_code == 0
    options = darknetpy.load("run").model.options
    assert (options.max_batches, options.dialect) == (3, "pjreddie")


def test_a_detectors_table_has_a_row_for_each_class(cli, detector):
    result = cli("test", detector / "run", detector / "data", "--json", "scores.json")
    scores = json.loads(Path("scores.json").read_text())
    assert scores["map50"] > 0.8
    assert f"mAP@0.5 {scores['map50']:.3f}" in result.stdout
    assert [line.split()[:2] for line in result.stdout.splitlines()[2:5]] == [
        ["red", "3"],
        ["green", "3"],
        ["blue", "3"],
    ]


def test_split_chooses_the_images(cli, detector):
    model = detector / "run" / "model.cfg", detector / "run" / "last.weights"
    assert json.loads(cli("test", *model, detector / "data", "--split", "train", "--json", "-").stdout)["images"] == 24
    assert "no split 'test'" in cli("test", *model, detector / "data", "--split", "test").stderr


def test_a_classifiers_table_holds_the_confusion_matrix(cli, classifier):
    lines = cli("test", classifier / "run", classifier / "data").stdout.splitlines()
    assert lines[3].split() == ["1", "green", "3", "1.000", "0", "3", "0"]
    assert lines[-1] == "top-1 1.000, top-5 1.000 on 9 images"


def test_detect_writes_json_alone_and_finds_the_square(cli, detector):
    image = detector / "data" / "train" / "1.png"
    (entry,) = json.loads(cli("detect", detector / "run", image, "--json", "-").stdout)
    assert (entry["image"], entry["width"], entry["height"]) == (str(image), 40, 32)
    assert entry["detections"] == [found.as_json() for found in darknetpy.load(detector / "run").detect(image)]
    best = entry["detections"][0]
    _, x, y, _, _ = map(float, image.with_suffix(".txt").read_text().split())
    assert best["name"] == "green"
    assert best["box"] == pytest.approx([40 * x - 7.5, 32 * y - 6, 15, 12], abs=4)
    assert not list(Path().iterdir())


def test_thresh_and_nms_change_the_count(cli, detector):
    def count(*flags):
        result = cli("detect", detector / "run", detector / "data/train/1.png", "--json", "-", *flags)
        return len(json.loads(result.stdout)[0]["detections"])

    assert 0 == count("--thresh", 1) < count("--thresh", 0, "--nms", 0.01) < count("--thresh", 0, "--nms", 0)


def test_detect_gives_a_classifiers_best_classes(cli, classifier):
    result = cli("detect", classifier / "run", classifier / "data/valid/red/24.png")
    assert result.stdout.split(": ")[1].startswith("red ")
    assert Path("predictions/24.jpg").exists()


@pytest.mark.parametrize("kind", ["detector", "classifier"])
def test_test_predicts_and_draws_on_plain_pictures(cli, kind, request):
    root = request.getfixturevalue(kind)
    Path("plain").mkdir()
    shutil.copy(next(root.rglob("1.png")), "plain")
    assert "1.png: green" in cli("test", root / "run", "plain").stdout
    drawn, original = (np.asarray(Image.open(path), int) for path in ("predictions/1.jpg", "plain/1.png"))
    assert abs(drawn - original).max() > 100


def test_drawings_replace_neither_originals_nor_each_other(cli, detector):
    for path in ("a/x.jpg", "a/x.png", "b/X.jpg", "a/x-predicted.jpg"):
        Path(path).parent.mkdir(exist_ok=True)
        Image.new("RGB", (20, 20)).save(path)
    before = contents(Path())
    assert cli("detect", detector / "run", "a", "b", "--out", "a").exit_code == 0
    after = contents(Path())
    assert len(after) == 8
    assert before.items() <= after.items()


def test_detect_finishes_the_rest_after_an_unreadable_picture(cli, detector):
    Path("broken.jpg").touch()
    result = cli("detect", detector / "run", "broken.jpg", detector / "data/train/1.png", "--json", "-")
    assert (result.exit_code, len(json.loads(result.stdout))) == (1, 1)
    assert "broken.jpg" in result.stderr


def test_names_reach_the_terminal_as_text(cli, detector):
    data = shutil.copytree(detector / "data", Path("data"))
    (data / "colours.names").write_text("[bold]a[/]\n:smile:\n[/x]\n")
    table = cli("test", detector / "run", data, "--names", data / "colours.names").stdout
    assert all(name in table for name in ("[bold]a[/]", ":smile:", "[/x]"))
    picture = shutil.copy(data / "train/1.png", "\x1b[2J.png")
    assert cli("detect", detector / "run", picture).stdout.startswith("\\x1b[2J.png: green")


def test_info_counts_what_a_weights_file_holds(cli, detector):
    run = detector / "run"
    summary = json.loads(cli("info", run / "model.cfg", run / "last.weights", "--json", "-").stdout)
    assert summary["weights_bytes"] == (run / "last.weights").stat().st_size - 20
    assert summary["weights"]["seen"] == 400 * 8
    assert summary["layers"][0]["flops"] == 2 * 27 * 8 * 16 * 16
    assert "3 classes instead of 80" in cli("info", detector / "tiny.cfg", run / "last.weights").stderr


def test_info_allocates_no_net(cli, monkeypatch):
    monkeypatch.setattr("darknetpy.network.network.create_store", None)
    lines = [line.split() for line in cli("info", "yolov1").stdout.splitlines()]
    assert next(line for line in lines if "local" in line)[4:6] == ["7x7x256", f"{49 * 256 * (9 * 1024 + 1):,}"]


@pytest.mark.parametrize(
    "words",
    [
        "train",
        "train yolov1-tiny",
        "train yolov1-tiny d --minutes 1 --epochs 1",
        "train yolov1-tiny d --minutes nan",
        "train yolov1-tiny d --max-batches 0",
        "train yolov1-tiny d --set batch=4",
        "train --resume run --minutes 1",
        "train yolov1-tiny d --resume run",
        "detect yolov1-tiny dog.jpg",
        "detect . dog.jpg --thresh 2",
        "test .",
        "info yolov1-tiny --dialect caffe",
    ],
)
def test_bad_usage_exits_with_2(cli, words):
    assert cli(*words.split()).exit_code == 2


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("train missing.cfg d", "missing.cfg"),
        ("train yolov1-tiny missing", "missing"),
        ("train --resume missing", "missing"),
        ("detect yolov4-tiny missing.weights dog.jpg", "missing.weights"),
        ("test . d", "model.cfg"),
        ("info missing", "missing"),
    ],
)
def test_bad_input_exits_with_1_and_writes_nothing(cli, words, named):
    result = cli(*words.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert named in result.stderr
    assert not list(Path().iterdir())
