"""`detector demo`, on a file and on a stream that is served on the loopback interface."""

import io
import json
import threading
import time
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from darknetpy.darknet import demo
from darknetpy.data.live import without_secrets
from darknetpy.data.video import writing_video
from darknetpy.errors import UnreadableError
from tests.darknet.conftest import run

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


@contextmanager
def camera(frames):
    """Serve motion JPEG, as a phone's webcam app does."""
    picture().save(jpeg := io.BytesIO(), "JPEG")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if "video" in self.path else 401)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            for _ in range(frames if "video" in self.path else 0):
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg.getvalue())
                self.wfile.write(head + jpeg.getvalue() + b"\r\n")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://admin:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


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
    with camera(200) as address:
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


def test_a_camera_that_is_not_there(project):
    assert "camera 63: cannot open" in run(DEMO, "-c", 63, status=1).stderr
