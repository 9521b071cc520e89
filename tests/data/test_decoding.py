"""Damaged videos, frame times, and image files with several frames."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.data.video import DamagedError, open_video
from tests.clips import cell, write_cell_model, write_clip

CONTAINERS = [".mp4", ".mkv", ".webm", ".avi", ".ts", ".mpg", ".flv", ".wmv", ".mxf"]


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return darknetpy.load(*write_cell_model(), threads=1)


def read(path):
    """Return the frames' times, and the report of any damage."""
    times = []
    with open_video(path) as video:
        try:
            times.extend(frame.seconds for frame in video.frames())
        except DamagedError as error:
            return times, str(error)
    return times, None


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_reading_goes_on_past_damage_and_reports_it(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    whole = write_clip(path, options={"movflags": "faststart"} if suffix == ".mp4" else None)
    assert read(path) == (pytest.approx(np.arange(50) / 25, abs=0.041 * (suffix == ".mpg") + 1e-6), None)
    middle, length = len(whole) // 2, len(whole) // 10
    path.write_bytes(whole[:middle] + bytes(length) + whole[middle + length :])
    times, report = read(path)
    assert 30 <= len(times) < 50 and np.diff(times).min() > 0.01 and f"{len(times)} frames could be read" in report
    path.write_bytes(whole[: middle + 7])
    assert "cut short" in read(path)[1]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".flv", ".mxf", ".y4m"])
def test_a_cut_that_spoils_no_frame_is_reported(tmp_path, suffix):
    whole = write_clip(path := tmp_path / f"a{suffix}", options={"movflags": "faststart"} if suffix == ".mp4" else None)
    with av.open(path) as container:
        path.write_bytes(whole[: [packet.pos for packet in container.demux()][20] + (suffix == ".y4m")])
    assert "cut short" in read(path)[1]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts", ".flv", ".wmv"])
def test_a_pause_is_kept_and_is_no_damage(tmp_path, suffix):
    write_clip(path := tmp_path / f"a{suffix}", ticks := [*range(20), *range(40, 60)], bf="0")
    assert read(path) == (pytest.approx(np.divide(ticks, 25)), None)


@pytest.mark.parametrize("second", [range(30), range(9000, 9030)])
def test_time_runs_on_over_a_joint(tmp_path, second):
    path = tmp_path / "a.ts"
    path.write_bytes(write_clip(path, range(30)) + write_clip(path, second))
    assert read(path)[0] == pytest.approx(np.arange(60) / 25)


def test_repeated_times_do_not_lengthen_a_video(tmp_path):
    write_clip(tmp_path / "even.mkv", bf="0")
    with av.open(tmp_path / "even.mkv") as even, av.open(path := tmp_path / "a.mkv", "w") as uneven:
        stream = uneven.add_stream_from_template(even.streams.video[0])
        for number, packet in enumerate(each for each in even.demux() if each.size):
            packet.pts = packet.dts = 40 * (number - (number % 10 == 3))
            packet.stream = stream
            uneven.mux(packet)
    assert read(path)[0] == pytest.approx(np.arange(50) / 25)


def test_b_frames_in_avi_get_the_times_of_display(tmp_path):
    write_clip(path := tmp_path / "a.avi", **{"bf": "3", "x264-params": "b-adapt=0:scenecut=0"})
    assert read(path) == (pytest.approx(np.arange(50) / 25), None)


def test_damage_is_reported_only_for_the_video_that_has_it(tmp_path):
    whole = write_clip(good := tmp_path / "good.mkv")
    (bad := tmp_path / "bad.mkv").write_bytes(whole[: len(whole) // 2])
    with ThreadPoolExecutor(4) as pool:
        assert [bool(report) for _, report in pool.map(read, [good, bad] * 8)] == [False, True] * 8
    assert av.logging.get_level() == av.logging.PANIC


def test_stream_warns_of_damage_and_goes_on(net, caplog):
    Path("bad.mkv").write_bytes(write_clip("good.mkv")[:-9000])
    sources = [result.source.name for result in net.stream(["bad.mkv", "good.mkv"])]
    assert sources.count("good.mkv") == 50 > sources.count("bad.mkv") > 0 and "bad.mkv: the video is" in caplog.text


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".tif"])
def test_every_frame_of_an_image_file_is_read(net, suffix, caplog):
    first, *rest = (Image.fromarray(cell(column)) for column in range(3))
    first.save(path := Path(f"a{suffix}"), save_all=True, append_images=rest, duration=[200, 300, 200], lossless=True)
    for source in (path, path.read_bytes()):
        results = list(net.stream(source))
        assert [(each.frame, round(each.detections[0].box[0])) for each in results] == [(0, 0), (1, 8), (2, 16)]
        assert [each.seconds for each in results] == ([0, 0.1, 0.2] if suffix == ".tif" else [0, 0.2, 0.5])
    assert not caplog.text and net.detect(path) and "only the first" in caplog.text


@pytest.mark.parametrize("kind", ["GIF", "PNG", "TIFF"])
def test_a_cut_animation_gives_its_first_frames(net, kind, caplog):
    first, *rest = (Image.fromarray(cell(column, noise=90)) for column in range(4))
    first.save(file := io.BytesIO(), kind, save_all=True, append_images=rest)
    assert len(list(net.stream(file.getvalue()[: file.tell() * 5 // 8]))) == 2 and "frame 2 is damaged" in caplog.text


def test_a_photo_with_a_preview_is_one_image(net):
    Image.fromarray(cell(0)).save("a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(cell(1))])
    assert [result.frame for result in net.stream("a.jpg")] == [None]


FORKING = """
import os, sys, darknetpy
for number, result in enumerate(darknetpy.load("m.cfg", "m.weights", threads=1).stream(sys.argv[1:])):
    if number % 4 == 1:
        if not (child := os.fork()):
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
print(number + 1)
"""


def test_a_process_forks_during_a_stream(net):
    write_clip("a.mp4", range(6), slices="2")
    Image.fromarray(cell(0)).save("a.png")
    command = [sys.executable, "-c", FORKING, "a.mp4", *["a.png"] * 6]
    assert subprocess.run(command, capture_output=True, timeout=120).stdout == b"12\n"
