"""Recordings and results outlive whatever ends a command, and no output replaces that of another input."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import av
import PIL
import pytest
from PIL import Image

import darknetpy
from darknetpy.data import image_files
from darknetpy.data.output_tag import LIVE_TAG, is_our_output
from darknetpy.data.video import writing_video
from darknetpy.formats.atomic import WriteError
from darknetpy.inference import writers
from tests.cli.test_written_files import files_cut_at, run_with  # noqa: F401
from tests.clips import cell, playable_frames, write_cell_model, write_clip
from tests.streams import camera


@pytest.fixture
def model(cli):
    Path("m.names").write_text("a\n")
    Path("m.data").write_text("names = m.names\nvalid = valid.txt\n")
    return write_cell_model()


def put(path, column=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(cell(column)).save(path)
    return path


def record(path, frames, after=lambda: None):
    with writing_video(path, Fraction(25), LIVE_TAG) as writer:
        for number in range(frames):
            writer.add(cell(number, noise=90), number / 25)
        after()


def load(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.avi", "a.webm"])
def test_a_recording_plays_whenever_it_is_cut_off(cli, name):
    path, killed = Path(name), Path("killed").with_suffix(Path(name).suffix)
    record(path, 100, lambda: shutil.copy(path, killed))
    assert playable_frames(killed) >= 70 and is_our_output(killed) and is_our_output(path)
    whole = path.stat().st_size
    for size, least in ((whole - 1, 100), (whole - 400, 75), (whole * 2 // 3, 50)):
        path.unlink()
        with files_cut_at(size), pytest.raises(WriteError):
            record(path, 100)
        assert playable_frames(path) >= least and is_our_output(path)
    with pytest.raises(ZeroDivisionError):
        record(path, 7, lambda: 1 / 0)
    assert playable_frames(path) == 7 and not list(Path().glob(".*"))


@pytest.mark.parametrize("frames", [1, 26, 60])
def test_a_finished_mp4_states_its_frames_and_keeps_their_times(cli, frames):
    with writing_video(Path("a.mp4"), Fraction(25)) as writer:
        for number in range(frames):
            writer.add(cell(0), number / 25)
    with av.open("a.mp4") as container:
        assert container.streams.video[0].frames == frames
        assert [round(25 * frame.time) for frame in container.decode()] == list(range(frames))


def test_a_killed_command_leaves_its_recording_and_its_json(model):
    with camera(Image.fromarray(cell(1, noise=90)), 10_000, 0.02) as address:
        words = "detect", *model, f"{address}/video", "--out", "out", "--json", "r.json", "--threads", "1"
        with subprocess.Popen([sys.executable, "-m", "darknetpy", *words], stdout=subprocess.PIPE) as process:
            seen = 0
            while not list(Path().glob("out/*.mp4")):
                assert process.stdout.readline()
                seen += 1
            process.kill()
    (recording,) = Path("out").iterdir()
    assert playable_frames(recording) and is_our_output(recording) and len(load("r.json")) >= seen


@pytest.mark.parametrize("source", ["a.png", "a.mp4"])
def test_a_closed_terminal_removes_no_file(model, run_with, source):  # noqa: F811
    put("a.png"), write_clip("a.mp4", range(5))
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert run_with("detect", *model, source, "--out", "out", "--json", "r.json", stdout=pipe)[0] == 1
        assert run_with("detector", "test", "m.data", *model, "a.png", "-out", "d.json", stdout=pipe)[0] == 1
    (copy,) = Path("out").iterdir()
    assert len(load("r.json")) == len(load("d.json")) == playable_frames(copy) == 1


def test_json_keeps_its_whole_entries_on_a_full_disk(cli, model):
    write_clip("a.mp4")
    with files_cut_at(3000):
        assert cli("detect", *model, "a.mp4", "--json", "r.json").exit_code == 1
        assert cli("detect", *model, "a.mp4", "--json-lines", "r.jsonl").exit_code == 1
        assert cli("detector", "demo", "m.data", *model, "a.mp4", "-json_file_output", "d.json").exit_code == 1
    lines = list(map(json.loads, Path("r.jsonl").read_text().splitlines()))
    assert min(map(len, (load("r.json"), load("d.json"), lines))) > 5


@pytest.mark.parametrize(("cut", "kept"), [(0, "ab"), (1, "ab"), (30, "a"), (-20, "")])
def test_a_log_is_continued(cli, model, cut, kept):
    log = Path("log.jsonl")
    cli("detect", *model, put("a.png"), put("b.png"), "--json-lines", log)
    log.write_bytes(log.read_bytes()[: -cut or None])
    cli("detect", *model, put("c.png"), "--json-lines", log)
    assert [json.loads(line)["image"][0] for line in log.read_text().splitlines()] == [*kept, "c"]
    cli("detect", *model, "a.png", "--json", log)
    assert "c.png" in Path("log-earlier.jsonl").read_text()


def test_a_restarted_demo_keeps_what_the_camera_saw(cli, model):
    with camera(Image.fromarray(cell(1, noise=90)), 5) as address:
        for _ in range(2):
            outputs = "-out_filename", "r.avi", "-json_file_output", "r.json", "-prefix", "f"
            assert cli("detector", "demo", "m.data", *model, f"{address}/video", *outputs).exit_code == 0
    assert {path.name for path in Path().glob("*-earlier.*")} >= {
        "r-earlier.avi",
        "r-earlier.json",
        "f_00000001-earlier.jpg",
    }


def test_a_damaged_video_keeps_its_copy(cli, model):
    Path("bad.mkv").write_bytes(write_clip("a.mkv")[:-9000])
    result = cli("detect", *model, "bad.mkv")
    assert result.exit_code == 1 and "bad.mkv: the video is damaged" in result.stderr
    assert 0 < playable_frames("predictions/bad.mp4") == result.stdout.count(", frame ")


def test_inputs_with_like_names_keep_their_own_files_over_several_commands(cli, model):
    names = ["a.png", "a.jpg", "A.bmp", "a-1.png", "a-2.png", "a(2).png", *(f"x{'é' * 110}{end}.png" for end in "12")]
    for folder in ("one", "two", "one"):
        for column, name in enumerate(names):
            put(f"{folder}/{name}", column)
        assert cli("detect", *model, folder, "--save-crops").exit_code == 0
    for pattern in ("*.jpg", "crops/a/*.jpg"):
        assert len({path.name.encode() for path in Path("predictions").glob(pattern)}) == 2 * len(names)


def test_a_moved_project_replaces_its_own_copies_and_those_of_an_older_version(cli, model):
    put("one/a.png"), Path("one/out").mkdir()
    Image.new("RGB", (4, 4)).save("one/out/a.jpg", comment="Drawn by darknetpy")
    cli("detect", *model, "one/a.png", "--out", "one/out")
    Path("one").rename("two")
    cli("detect", *model, "two/a.png", "--out", "two/out")
    assert [(path.name, Image.open(path).width) for path in Path("two/out").iterdir()] == [("a.jpg", 64)]


def test_cameras_that_start_in_one_second_have_their_own_files(cli, monkeypatch):
    monkeypatch.setattr(writers, "_live_stem", lambda name: "camera-now")
    found = [darknetpy.Detection(0, "a", 1, (0, 8, 8, 8))]
    result = darknetpy.Result("http://camera", cell(0), 64, 64, found, 0, rate=Fraction(25))
    with writers.CopyWriter(Path("out"), []) as first, writers.CopyWriter(Path("out"), []) as second:
        for copies in (first, second):
            copies.write(result)
            writers.CropWriter(Path("crops"), ["a"]).write(result)
    assert list(map(playable_frames, Path("out").iterdir())) == [1, 1] and len(list(Path("crops/a").iterdir())) == 2


def test_classes_and_images_with_like_names_stay_apart(cli, model):
    write_cell_model(classes=4)
    Path("m.names").write_text("a/b\na_b\nA_B\na_b-2\n")
    Path("valid.txt").write_text(f"{put('one/1.png')}\n{put('two/1.png')}\n")
    cli("detect", *model, "one", "--save-crops")
    cli("detector", "valid", "m.data", *model)
    expected = {"a_b", "a_b-2", "A_B-3", "a_b-4"}
    assert {path.name for path in Path("predictions/crops").iterdir()} == expected
    results = {path.stem.removeprefix("comp4_det_test_"): path.read_text() for path in Path("results").iterdir()}
    assert results.keys() == expected and len({line.split()[0] for line in results["a_b"].splitlines()}) == 2
    Path("m.data").write_text(Path("m.data").read_text() + "eval = coco\n")
    assert "is also that of" in cli("detector", "valid", "m.data", *model).stderr


def test_an_animation_is_drawn_as_a_video_and_pages_as_images(cli, model):
    first, *rest = (Image.fromarray(cell(column)) for column in range(3))
    for name in ("a.gif", "b.tif"):
        first.save(name, save_all=True, append_images=rest)
    cli("detect", *model, "a.gif", "b.tif")
    assert sorted(path.name for path in Path("predictions").iterdir()) == ["a.mp4", *(f"b-frame{n}.jpg" for n in "012")]
    assert playable_frames("predictions/a.mp4") == cli("detector", "demo", "m.data", *model, "a.gif").stdout.count(
        "a: "
    )
    assert "only the first" in cli("detector", "test", "m.data", *model, "a.gif").stderr


def test_q_quits_while_the_connection_is_lost(cli, model, monkeypatch):
    window = MagicMock(winfo_screenwidth=lambda: 99, winfo_screenheight=lambda: 99)
    is_destroyed, closed_in_time = threading.Event(), []
    window.destroy = is_destroyed.set
    monkeypatch.setitem(sys.modules, "tkinter", MagicMock(Tk=lambda: window))
    monkeypatch.setattr(PIL, "ImageTk", MagicMock(), raising=False)
    monkeypatch.setattr("darknetpy.data.live.SECONDS_BETWEEN_ATTEMPTS", 0.01)

    def reconnect(video, ended):
        """Q is pressed only once the last frame has been shown."""
        while not video._newest.empty():
            time.sleep(0.01)
        time.sleep(0.2)
        window.update.side_effect = lambda: window.bind.call_args.args[1](SimpleNamespace(keysym="q"))
        is_destroyed.wait(30)
        closed_in_time.append(video._is_closed)

    monkeypatch.setattr("darknetpy.data.live.LiveVideo._reconnect", reconnect)
    with camera(Image.fromarray(cell(1, noise=90)), 3) as address:
        assert cli("detect", *model, f"{address}/video", "--show").exit_code == 0
    assert is_destroyed.is_set() and all(closed_in_time)


def test_an_image_is_decoded_once_and_the_next_is_read_meanwhile(cli, model, monkeypatch):
    load_upright, threads = image_files.load_upright, []

    def noting(*arguments):
        threads.append(threading.current_thread())
        return load_upright(*arguments)

    put("in/a.png"), put("in/b.jpg")
    monkeypatch.setattr(image_files, "load_upright", noting)
    assert cli("detect", *model, "in", "--save-crops").exit_code == 0
    assert len(threads) == 2 and threading.current_thread() not in threads


@pytest.mark.parametrize("name", ["large.jpg", "large.png"])
def test_an_image_that_is_read_ahead_gives_what_detect_does(cli, model, name):
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("[net]", "[net]\nantialias=1"))
    Image.fromarray(cell(3)).resize((901, 603)).save(name)
    net = darknetpy.load(*model)
    (result,), (entry,) = net.stream(name), json.loads(cli("detect", *model, name, "--json", "-", "--out", "o").stdout)
    assert result.detections == net.detect(name) != [] and result.as_json() == entry and result.image == Path(name)
    assert Image.open("o/large.jpg").size == (result.width, result.height) == (901, 603)


def test_a_copy_that_fails_in_the_background_is_reported_also_after_ctrl_c(caplog):
    def fail():
        raise darknetpy.DarknetError("the disk is full")

    with pytest.raises(darknetpy.DarknetError, match="the disk is full"), writers._in_background() as start:
        start(fail)
    with pytest.raises(KeyboardInterrupt), writers._in_background() as start:
        start(fail)
        raise KeyboardInterrupt
    assert caplog.text.count("the disk is full") == 1
