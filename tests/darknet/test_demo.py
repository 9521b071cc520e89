"""`detector demo`, on a file and on a stream that is served on the loopback interface."""

import json
import signal
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from darknetpy.darknet import demo
from darknetpy.data.video import writing_video
from darknetpy.errors import UnreadableError
from darknetpy.formats.addresses import without_secrets
from tests.darknet.conftest import run
from tests.streams import camera

DEMO = "detector demo data/obj.data net.cfg backup/net_final.weights"


def picture():
    return Image.open("data/obj/valid/25.png").resize((160, 128))


def frames_in(path):
    with av.open(path) as container:
        return len(list(container.decode(video=0)))


@pytest.fixture
def video(project):
    with writing_video(Path("test.mp4"), Fraction(10)) as writer:
        for number in range(6):
            writer.add(np.asarray(picture()), number / 10)


@pytest.mark.parametrize("name", ["res.avi", "res.mp4", "res.mkv", "res.mov"])
def test_a_video_file(video, name):
    for _ in range(2):
        output = run(DEMO, "-ext_output", "test.mp4", "-out_filename", name, "-json_file_output", "r.json").stdout
    assert output.count("Objects:\n\ngreen: ") == output.count("AVG_FPS:") == 6 and "% \t(left_x: " in output
    assert frames_in(name) == 6 and not list(Path().glob("*earlier*"))
    assert [each["frame_id"] for each in json.loads(Path("r.json").read_text())] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (UnreadableError("broke off"), 1)])
def test_an_early_end_leaves_whole_files(video, monkeypatch, error, status):
    calls, shown_objects = [], demo.shown_objects

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise error
        return shown_objects(*arguments)

    monkeypatch.setattr(demo, "shown_objects", failing)
    run(DEMO, "test.mp4", "-out_filename", "res.avi", "-json_file_output", "r.json", "-prefix", "f", status=status)
    assert frames_in("res.avi") == len(json.loads(Path("r.json").read_text())) == len(list(Path().glob("f_*"))) == 2


def test_a_stream_drops_frames_and_hides_its_password(project, monkeypatch):
    shown_objects = demo.shown_objects
    monkeypatch.setattr(demo, "shown_objects", lambda *arguments: time.sleep(0.1) or shown_objects(*arguments))
    with camera(picture(), 200) as address:
        result, refused = run(DEMO, f"{address}/video?key=secret"), run(DEMO, f"{address}/other", status=1)
    assert 0 < result.stdout.count("green: ") < 100
    assert "401" in refused.stderr and "secret" not in result.output + refused.output


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://me:secret@cam/1",
        "rtsp://me:se/cret@cam",
        "rtsp://me:s@secret/x@cam",
        "http://cam/?pw=a@secret",
        "rtmp://a/secret",
    ],
)
def test_addresses_are_shown_without_secrets(address):
    assert "cret" not in without_secrets(address) and "me:" not in without_secrets(address)


@pytest.mark.parametrize(
    "line",
    [
        f"{DEMO} srt://cam?passphrase=secret",
        f"{DEMO} -c rtsp://me:secret@cam",
        f"{DEMO} -src=rtsp://me:secret@cam",
        "detector demo data/obj.data net.cfg rtsp://me:secret@cam",
        "detect data/obj.data net.cfg x.weights rtsp://me:secret@cam",
        "detect net.cfg rtsp://me:secret@cam a.jpg",
        "detect rtsp://me:secret@cam net.cfg a.jpg",
        "test net.cfg backup/net_final.weights rtsp://me:secret@cam",
    ],
)
def test_an_address_in_the_wrong_place_is_refused_without_its_password(project, line):
    assert "secret" not in run(line, status=2).output


def test_sigterm_leaves_whole_files(video, monkeypatch):
    monkeypatch.setattr(demo, "show", lambda text: "FPS" in text and signal.raise_signal(signal.SIGTERM))
    run(DEMO, "test.mp4", "-out_filename", "res.avi", "-json_file_output", "r.json", status=143)
    assert frames_in("res.avi") == len(json.loads(Path("r.json").read_text())) == 1


def test_a_camera_that_is_not_there(project):
    assert "camera 63: cannot open" in run(DEMO, "-c", 63, status=1).stderr
