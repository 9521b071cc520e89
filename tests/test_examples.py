"""The programs in examples/ run."""

import io
import json
import runpy
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.data.video import writing_video

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(monkeypatch, folder, name, *arguments):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name))


@contextmanager
def web_service(script, run):
    with subprocess.Popen([sys.executable, script, run, "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.kill()


def post(port, body, length=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/", body, {} if length is None else {"Content-Length": length})
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_web_service(detector):
    Image.new("1", (6000, 6000)).save(huge := io.BytesIO(), "PNG")
    with web_service(EXAMPLES / "web_service.py", detector / "run") as port:
        status, found = post(port, (detector / "data/valid/25.png").read_bytes())
        assert (status, found[0]["name"], len(found[0]["corners"])) == (200, "green", 4)
        for body, refusal, reason in ((b"not an image", 400, "cannot decode"), (huge.getvalue(), 413, "pixels")):
            status, reply = post(port, body)
            assert status == refusal and reason in reply["error"]
        assert [post(port, b"", length)[0] for length in ("-1", "x", "30000000", "9" * 5000)] == [411, 411, 413, 413]


def test_web_service_drops_a_slow_client_and_serves_the_next(detector, tmp_path):
    text = (EXAMPLES / "web_service.py").read_text()
    (script := tmp_path / "hasty.py").write_text(text.replace("SECONDS = 10", "SECONDS = 1").replace("S = 8", "S = 1"))
    with web_service(script, detector / "run") as port, ExitStack() as stack:
        slow, waiting = (stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(2))
        slow.sendall(b"POST / HTTP/1.0\r\nContent-Length: 1000\r\n\r\n")
        waiting.sendall(b"POST / HTTP/1.0\r\n\r\n")
        with pytest.raises(ConnectionError):
            for _ in range(500):
                slow.sendall(b"x")
                time.sleep(0.05)
        assert b" 411 " in waiting.recv(100)


def test_camera_loop(detector, tmp_path, monkeypatch):
    with writing_video(tmp_path / "clip.mp4", Fraction(10)) as writer:
        for frame, image in enumerate((24, 25, 25, 24, 25)):  # red and green squares
            pixels = np.asarray(Image.open(detector / f"data/valid/{image}.png").resize((160, 128)))
            writer.add(pixels, frame / 10)
    run_example(monkeypatch, tmp_path, "camera_loop.py", detector / "run", "clip.mp4", "green")
    assert sorted(path.stem[-1] for path in tmp_path.glob("sighting-*.jpg")) == ["1", "4"]


def test_fine_tune(detector, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(darknetpy, "train", partial(darknetpy.train, weights="none"), raising=False)  # no download
    run_example(monkeypatch, tmp_path, "fine_tune.py", detector / "data", 0.02)
    assert "step 1 of" in capsys.readouterr().out
    assert (tmp_path / "weights/resnet18-detector/exported/model.onnx").exists()
