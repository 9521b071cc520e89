"""The programs in examples/ run."""

import json
import runpy
import subprocess
import sys
from fractions import Fraction
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from PIL import Image

import darknetpy
from darknetpy.data.video import writing_video
from tests.cli.conftest import detector  # noqa: F401

EXAMPLES = Path(__file__).parent.parent / "examples"


def run_example(monkeypatch, folder, name, *arguments):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name))


def test_web_service(detector):  # noqa: F811
    command = [sys.executable, EXAMPLES / "web_service.py", detector / "run", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection, replies = HTTPConnection(server.stdout.readline().strip().split("//")[1]), []
            for body in ((detector / "data/valid/25.png").read_bytes(), b"not an image"):
                connection.request("POST", "/", body)
                response = connection.getresponse()
                replies.append((response.status, json.load(response)))
        finally:
            server.kill()
    (status, found), (refusal, reason) = replies
    assert (status, found[0]["name"], len(found[0]["corners"])) == (200, "green", 4)
    assert refusal == 400 and "cannot decode" in reason["error"]


def test_camera_loop(detector, tmp_path, monkeypatch):  # noqa: F811
    with writing_video(tmp_path / "clip.mp4", Fraction(10)) as writer:
        for frame, image in enumerate((24, 25, 25, 24, 25)):  # red and green squares
            pixels = np.asarray(Image.open(detector / f"data/valid/{image}.png").resize((160, 128)))
            writer.add(pixels, frame / 10)
    run_example(monkeypatch, tmp_path, "camera_loop.py", detector / "run", "clip.mp4", "green")
    assert sorted(path.stem[-1] for path in tmp_path.glob("sighting-*.jpg")) == ["1", "4"]


def test_fine_tune(detector, tmp_path, monkeypatch, capsys):  # noqa: F811
    monkeypatch.setattr(darknetpy, "train", partial(darknetpy.train, weights="none"), raising=False)  # no download
    run_example(monkeypatch, tmp_path, "fine_tune.py", detector / "data", 0.02)
    assert "step 1 of" in capsys.readouterr().out
    assert (tmp_path / "weights/resnet18-detector/exported/model.onnx").exists()
