"""Videos, tiles and saved labels."""

import json
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.data.datasets.dataset import open_dataset
from tests.data.files import BOX, IMAGE, write
from tests.training.tiny import contents

LEFTS = [4, 8, 12, 16, 20]
SECONDS = [0, 0.1, 0.2, 0.5, 0.6]


def red_square(left, size=(33, 41)):
    pixels = np.random.default_rng(0).integers(90, 130, (*size, 3), dtype=np.uint8)
    pixels[10:22, left : left + 15] = 230, 20, 20
    return pixels


def write_video(path):
    """Lossless, with odd sides and uneven timing."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", 10, width=41, height=33, pix_fmt="rgb24")
        for left, seconds in zip(LEFTS, SECONDS, strict=True):
            frame = av.VideoFrame.from_ndarray(red_square(left), format="rgb24")
            frame.pts, frame.time_base = round(10 * seconds), Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_each_frame_gives_what_it_would_as_a_picture(cli, detector):
    write_video("clip.MOV")
    result = cli("detect", detector / "run", "clip.MOV", "--json", "-", "--out", "out")
    frames, net = json.loads(result.stdout), darknetpy.load(detector / "run")
    assert {entry["frame"]: entry["seconds"] for entry in frames} == pytest.approx(dict(enumerate(SECONDS)))
    assert [entry["detections"] for entry in frames] == [
        [d.as_json() for d in net.detect(red_square(x))] for x in LEFTS
    ]
    assert all(entry["detections"][0]["name"] == "red" for entry in frames) and "frame 5/5" in result.stderr
    with av.open("out/clip.mp4") as drawn:
        assert [(f.width, f.height, round(f.time, 3)) for f in drawn.decode()] == [(42, 34, time) for time in SECONDS]


def test_a_video_from_a_phone_is_turned_upright(cli, detector):
    write_video("clip.mov")
    level, turned = (np.array(m, ">i4").tobytes() for m in ([65536, 0, 0, 0, 65536], [0, 65536, 0, -65536, 0]))
    before, _, after = Path("clip.mov").read_bytes().rpartition(level)  # the track's matrix, a quarter turn clockwise
    Path("clip.mov").write_bytes(before + turned + after)
    first = json.loads(cli("detect", detector / "run", "clip.mov", "--json", "-", "--thresh", 0.01).stdout)[0]
    expected = darknetpy.load(detector / "run").detect(np.rot90(red_square(LEFTS[0]), -1), 0.01)
    assert (first["width"], first["detections"]) == (33, [found.as_json() for found in expected])


@pytest.mark.parametrize("content", [b"", b"not a video" * 99, b"ffconcat version 1.0\nfile clip.mov\n"], ids=len)
def test_a_bad_video_is_named_and_the_rest_is_done(cli, detector, content):
    write_video("clip.mov")
    Path("bad.mp4").write_bytes(content)
    result = cli("detect", detector / "run", "bad.mp4", "clip.mov", "--out", ".")
    assert (result.exit_code, "bad.mp4: cannot decode" in result.stderr) == (1, True)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.mp4", "clip-predicted.mp4", "clip.mov"]


def test_a_video_needs_the_extra(cli, detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in cli("detect", detector / "run", "clip.mp4").stderr


def test_tiles_find_what_is_too_small_for_one_look(cli, detector):
    pixels = np.random.default_rng(0).integers(90, 130, (200, 240, 3), dtype=np.uint8)
    corners = [(10, 10), (95, 64), (152, 110), (50, 163)]
    for left, top in corners:
        pixels[top : top + 12, left : left + 15] = 230, 20, 20
    Image.fromarray(pixels).save("large.png")

    def found(*flags):
        (entry,) = json.loads(cli("detect", detector / "run", "large.png", "--json", "-", *flags).stdout)
        # This small net guesses a whole square from a sliver at a tile's edge, with a low score.
        best = [each["box"] for each in entry["detections"] if each["name"] == "red"][: len(corners)]
        return sorted(best, key=lambda box: box[1])

    assert len(found()) < len(corners)
    assert np.array(found("--tile-size", 36)) == pytest.approx(np.array([[*c, 15, 12] for c in corners]), abs=4)


def test_saved_labels_are_a_data_set_and_are_never_replaced(cli, detector):
    shutil.copytree(detector / "data", "new/images", ignore=shutil.ignore_patterns("*.txt", "*.names"))
    flags = ["detect", detector / "run", "new/images", "--save-labels", "--out", "new", "--json", "-"]
    entries = json.loads(cli(*flags).stdout)
    dataset = open_dataset("new")
    samples = {sample.image.name: sample for sample in dataset.split("all")}
    assert (dataset.names, len(samples)) == (("red", "green", "blue"), 33)
    for entry in entries:
        for detection, (class_id, x, y, w, h) in zip(
            entry["detections"], samples[Path(entry["image"]).name].boxes, strict=True
        ):
            left, top, width, height = detection["box"]
            corners = np.clip([left, top, left + width, top + height], 0, [40, 32] * 2) / ([40, 32] * 2)
            assert [class_id, x - w / 2, y - h / 2, x + w / 2, y + h / 2] == pytest.approx(
                [detection["class_id"], *corners], abs=1e-5
            )
    before = contents(Path("new/labels"))
    assert "33 label file(s) already exist" in cli(*flags, "--thresh", 0.99).stderr
    assert contents(Path("new/labels")) == before


def test_a_classifier_has_no_tiles_or_labels(cli, classifier):
    for flag in ("--tile", "--save-labels"):
        assert "a classifier finds no boxes" in cli("detect", classifier / "run", classifier / "data", flag).stderr


def test_drawings_replace_earlier_drawings_and_no_other_file(cli, detector):
    write_video("clip.mov")
    Image.fromarray(red_square(4)).save("a.png")
    out = write(Path("out"), {"a.jpg": "a photograph", "clip.mp4": "a film"})
    for _ in range(2):
        cli("detect", detector / "run", "a.png", "clip.mov", "--out", out)
    assert sorted(path.name for path in out.iterdir()) == ["a-2.jpg", "a.jpg", "clip-2.mp4", "clip.mp4"]
    assert ((out / "a.jpg").read_text(), (out / "clip.mp4").read_text()) == ("a photograph", "a film")


def test_pictures_of_one_stem_cannot_share_coco_ids(cli, detector):
    write(Path("set"), {"a.jpg": IMAGE, "a.png": IMAGE, "a.txt": BOX})
    result = cli("test", detector / "run", "set", "--split", "all", "--coco-json", "found.json", "--json", "-")
    assert "the same image_id as" in result.stderr
