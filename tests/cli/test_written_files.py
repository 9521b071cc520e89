"""What we write replaces only our own files, and is whole or reported."""

import io
import json
import os
import resource
import shutil
import sys
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknetpy.cli import main
from darknetpy.data.output_tag import is_our_output
from darknetpy.data.video import writing_video
from darknetpy.formats.atomic import WriteError

RESULT = {"image_id": 1, "category_id": 1, "bbox": [1.0, 2.0, 3.0, 4.0], "score": 0.5}
OTHERS_JSON = [
    {"type": "instances", "images": [], "annotations": []},
    {"images": [{"id": 1}], "boxes": []},
    {"version": "5.2", "shapes": [], "imagePath": "a.png"},
    {"map50": 0.4, "notes": "of last week"},
    [{"image": "a.jpg", "annotations": []}],
    [{"image": "a.jpg", "width": 4, "height": 4, "detections": [{"label": "cat"}]}],
    [RESULT, RESULT],
]


def write_clip(path, frames=6, side=96):
    with writing_video(Path(path), Fraction(10)) as writer:
        for number, frame in enumerate(np.random.default_rng(0).integers(0, 256, (frames, side, side, 3), np.uint8)):
            writer.add(frame, number / 10)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("option", ["--json", "--coco-json"])
def test_json_of_another_program_is_kept(cli, detector, option):
    texts = [json.dumps(value, indent=indent) + "\n" for value in OTHERS_JSON for indent in (None, 2)]
    for text in [*texts, (detector / "run/run.json").read_text()]:
        Path("theirs.json").write_text(text)
        result = cli("test", detector / "run", detector / "data", option, "theirs.json")
        assert (result.exit_code, Path("theirs.json").read_text()) == (2, text)


def test_every_command_replaces_the_json_of_every_other(cli, detector, classifier):
    write_clip("clip.mp4")
    run, data = detector / "run", detector / "data"
    for words in (
        ["info", run, "--json"],
        ["check", run / "model.cfg", data, "--json"],
        ["test", run, data, "--json"],
        ["test", run, data, "--json", "-", "--coco-json"],
        ["test", classifier / "run", classifier / "data", "--json"],
        ["detect", run, data / "valid", "--json"],
        ["detect", run, data / "valid", "--thresh", 1, "--json"],
        ["detect", classifier / "run", data / "valid", "--json"],
        ["detect", run, "clip.mp4", "--json"],
        ["info", run, "--json"],
    ):
        before = files()
        assert cli(*words, "out.json").exit_code == 0
        assert files() != before
    assert cli("test", run, data, "--json", "a.json", "--coco-json", "./a.json").exit_code == 2


def test_charts_are_tagged_and_replace_only_our_own(cli, detector):
    Path("predictions").mkdir()
    for name in ("confusion.png", "label-sheet.jpg", "rate.png"):
        Image.new("RGB", (4, 4)).save(Path("predictions", name))
    theirs = files()
    assert "predictions/confusion-2.png" in cli("test", detector / "run", detector / "data").stderr
    assert cli("info", "lenet5", "--plot", "predictions/rate.png").exit_code == 2
    for _ in range(2):
        assert "label-sheet-2.jpg" in cli("check", detector / "tiny.cfg", detector / "data").stderr
        assert cli("info", "lenet5", "--plot", "ours.png").exit_code == 0
    assert theirs.items() <= files().items()
    ours = {path.name for path in files() if is_our_output(path)}
    assert ours == {"confusion-2.png", "precision-recall.png", "f1.png", "report.html", "label-sheet-2.jpg", "ours.png"}
    assert is_our_output(detector / "run/chart.png")


@pytest.mark.parametrize("command", ["detect", "test", "check"])
def test_a_file_as_the_output_folder_is_refused_before_the_work(cli, detector, command):
    Path("notes").write_text("mine")
    result = cli(command, detector / "run", detector / "data", "--out", "notes")
    assert (result.exit_code, result.stdout) == (2, "") and "'notes' is a file" in result.stderr


def test_a_file_in_place_of_an_outputs_folder_is_named(cli, detector):
    write_clip("clip.mp4")
    Path("notes").write_text("mine")
    result = cli("detect", detector / "run", "clip.mp4", "--count-line", "9,0,9,20", "--counts", "notes/counts.csv")
    assert result.exit_code == 1 and "notes is a file, not a folder" in result.stderr


def test_an_image_with_the_longest_name_gets_its_label(cli, detector):
    image = Path("a" * 251 + ".png")
    image.write_bytes((detector / "data/valid/24.png").read_bytes())
    assert cli("detect", detector / "run", image, "--save-labels").exit_code == 0
    assert Path("predictions/labels", image.with_suffix(".txt")).read_text()


@contextmanager
def files_cut_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "command",
    [
        "detect RUN IMAGE --out out",
        "detect RUN clip.mp4 --out out",
        "detect RUN IMAGE --json out/a.json",
        "check RUN DATA --out out",
        "info lenet5 --plot out/a.png",
        "dump RUN IMAGE --out out",
        "convert RUN --fold-batchnorm --out out",
    ],
)
def test_a_write_that_is_cut_short_is_an_error_and_leaves_nothing(cli, detector, command, capfd):
    write_clip("clip.mp4")
    places = {"RUN": detector / "run", "DATA": detector / "data", "IMAGE": detector / "data/valid/24.png"}
    words, before = [places.get(word, word) for word in command.split()], files()
    assert cli(*words).exit_code == 0
    largest = max(path.stat().st_size for path in Path("out").iterdir())
    for size in (largest - 1, largest // 3):
        for path in Path("out").glob("*"):
            path.unlink()
        with files_cut_at(size):
            result = cli(*words)
        assert result.exit_code == 1 and "cannot write: File too large" in result.stderr
        assert "Traceback" not in result.stderr + capfd.readouterr().err
        assert files() == before


def test_a_video_that_fails_before_its_last_frame_is_reported(cli, capfd):
    with files_cut_at(1000), pytest.raises(WriteError, match="File too large"):
        write_clip("clip.mp4", frames=80, side=256)
    assert (files(), capfd.readouterr().err) == ({}, "")


def test_sample_leaves_no_half_dataset(cli):
    with files_cut_at(1000):
        result = cli("sample", "shapes")
    assert result.exit_code == 1 and "shapes: cannot write" in result.stderr
    assert not list(Path("shapes").iterdir())


@pytest.fixture
def run_with(cli, monkeypatch):
    """Runs a command on the given streams. Returns the exit status and what reached the streams not given."""

    def run(*words, encoding="utf-8", **given):
        streams = {name: io.TextIOWrapper(io.BytesIO(), encoding) for name in ("stdout", "stderr")}
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as end:
            for name, stream in (streams | given).items():
                patch.setattr(sys, name, stream)
            main(list(map(str, words)))
        return end.value.code, *(stream.buffer.getvalue().decode(encoding) for stream in streams.values())

    return run


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_letters_outside_the_encoding_are_escaped(run_with, detector, encoding):
    Path("cats.names").write_text("猫\n猫b\n猫c\n", encoding="utf-8")
    shutil.copytree(detector / "data/valid", "valid")
    words = ["detect", detector / "run", "valid", "--names", "cats.names"]
    status, out, err = run_with(*words, "--out", "犬", encoding=encoding)
    assert status == 0 and r"\u732b" in out and r"\u72ac" in err
    entries = json.loads(run_with(*words, "--json", "-", encoding=encoding)[1])
    assert entries[0]["detections"][0]["name"].startswith("猫")
    status, out, _ = run_with("test", *words[1:], "--json", "scores.json", encoding=encoding)
    assert status == 0 and r"\u732bb" in out
    assert len({len(line) for line in out.splitlines()[:5]}) == 1


@pytest.mark.parametrize("words", [["info", "lenet5"], ["info", "lenet5", "--json", "-"], ["--help"]])
def test_a_full_or_closed_standard_output_is_an_error(run_with, words):
    unbuffered = io.TextIOWrapper(io.FileIO("out", "w"), write_through=True)  # as under `python -u`
    size = len(run_with(*words)[1].encode())
    for stream in (None, unbuffered):
        with files_cut_at(size - 1):
            status, _, err = run_with(*words, stdout=stream)
        assert status == 1 and err.startswith("Error: cannot write to standard output")
    unbuffered.close()


def test_a_reader_that_leaves_ends_the_output_quietly_and_lost_notes_end_nothing(run_with, detector):
    words = ["detect", detector / "run", detector / "data/valid", "--json"]
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert run_with(*words, "a.json", stdout=pipe) == (1, "", "")
        for stream in (pipe, None):
            status, out, _ = run_with(*words, "-", stderr=stream)
            assert (status, len(json.loads(out))) == (0, 9)
