"""`detect` on many images, in worker processes."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknetpy.errors import warn
from darknetpy.inference import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 255, (40, 30 + number, 3), np.uint8)).save(folder / f"{number // 2}.png")
    return tmp_path / "photos"


def test_workers_give_the_same_files_in_the_same_order(cli, detector, photos, monkeypatch):
    def read(file, *arguments, original=workers.read_if_still):
        if file.name == "7.png":
            warn(f"in process {os.getpid()}.", file)
        return original(file, *arguments)

    (photos / "a/3.png").write_text("damaged")
    Image.new("RGB", (9, 9)).save(photos / "a/5.tif", save_all=True, append_images=[Image.new("RGB", (9, 9), "red")])
    monkeypatch.setattr(workers, "read_if_still", read)
    found = {}
    for out, least in (("forked", 2), ("inline", 99)):
        monkeypatch.setattr(workers, "MIN_IMAGES", least)
        options = "--out", out, "--json", f"{out}.json", "--thresh", 0.01, "--threads", 2
        done = cli("detect", detector / "run", photos, *options)
        assert done.exit_code == 1 and "1 of 25 images could not be read" in done.stderr
        assert done.stderr.count("in process") == 2 * (out == "forked") and f" {os.getpid()}." not in done.stderr
        copies = {path.name: path.read_bytes() for path in Path(out).iterdir()}
        found[out] = done.stdout, json.loads(Path(f"{out}.json").read_text()), copies
    assert found["forked"] == found["inline"] and len(copies) == 25


def test_a_killed_worker_is_reported(cli, detector, photos, monkeypatch):
    monkeypatch.setattr(workers, "read_if_still", lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
    done = cli("detect", detector / "run", photos, "--threads", 2)
    assert done.exit_code == 1 and "a worker process was killed" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL] if sys.platform == "linux" else [])
def test_no_worker_outlives_the_command(detector, photos, tmp_path, number):
    (tmp_path / "many.txt").write_text(f"{photos / 'a/0.png'}\n" * 50_000)
    command = [
        sys.executable,
        "-m",
        "darknetpy",
        "detect",
        detector / "run",
        "many.txt",
        "--threads=2",
        "--json-lines=-",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it.
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, preexec_fn=heed, **pipes) as process:
        assert all(process.stdout.readline() for _ in range(5))
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        _, errors = process.communicate(timeout=30)  # The pipes close when the last process has ended.
    assert b"Traceback" not in errors and process.returncode
