"""The Python functions that an application uses."""

import shutil
import threading
from itertools import count, islice

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy import DarknetError
from tests.cli.test_detect_outputs import write_video
from tests.streams import camera


@pytest.fixture
def trained(detector):
    return detector


@pytest.fixture
def net(trained):
    return darknetpy.load(trained / "run")


@pytest.fixture
def image(trained):
    return trained / "data/valid/25.png"


def test_bytes_corners_and_filters(net, image):
    found = net.detect(image)
    assert (
        net.detect(image.read_bytes()) == found == net.detect(image, classes="green") != net.detect(image, classes=[0])
    )
    left, top, right, bottom = found[0].corners
    assert (left, top, right - left, bottom - top) == pytest.approx(found[0].box)
    assert len(net.detect(image, 0, 0, max_detections=2)) == 2
    with pytest.raises(DarknetError, match="cannot decode") as error:
        net.detect(image.read_bytes()[:60])
    assert error.value.path is None


def test_tiles_find_a_small_object(net, image):
    large = Image.new("RGB", (400, 32), (110, 110, 110))
    large.paste(Image.open(image), (360, 0))
    best, (near,) = net.detect(large, tile=40)[0], net.detect(image, max_detections=1)
    assert best.name == "green" and best.box[0] == pytest.approx(360 + near.box[0], abs=3)


@pytest.mark.parametrize(
    "options", [{"classes": ["pink"]}, {"classes": 3}, {"max_detections": 0}, {"tile": 5}, {"nms": 2}]
)
def test_bad_options_are_errors_before_the_first_result(net, image, options):
    with pytest.raises(DarknetError):
        net.stream(image, **options)


def test_stream_is_lazy_and_takes_every_kind_of_source(net, image, tmp_path):
    write_video(tmp_path / "a.mp4")
    sources = [image, str(image), image.read_bytes(), Image.open(image), np.asarray(Image.open(image))]
    results = list(islice(net.stream(sources[i % 5] for i in count()), 5))
    assert all((each.width, each.height, each.detections) == (40, 32, net.detect(image)) for each in results)
    assert [each.source for each in results] == [image, image, None, None, None]
    assert len(list(net.stream(image.parent))) == 9 and len(list(net.stream(sources[-1]))) == 1
    assert [(each.frame, each.seconds) for each in net.stream(tmp_path / "a.mp4")][:2] == [(0, 0), (1, 0.1)]


def test_leaving_the_loop_closes_a_stream(net, image):
    with camera(Image.open(image), 10_000, 0.01) as address:
        for result in net.stream(f"{address}/video"):
            if result.frame == 2:
                break
        assert "darknetpy-video" not in [thread.name for thread in threading.enumerate()]
    assert "secret" not in repr(result) and darknetpy.draw(result.image, result.detections).size == (40, 32)


def test_draw_leaves_its_input_alone(net, image, classifier):
    pixels = np.array(Image.open(image))
    for found in (net.detect(image), darknetpy.load(classifier / "run").classify(image)):
        assert (np.asarray(darknetpy.draw(pixels, found)) != pixels).any()
    assert (pixels == np.asarray(Image.open(image))).all() and (np.asarray(darknetpy.draw(image, [])) == pixels).all()


def test_a_run_reports_its_progress_and_resumes(trained, tmp_path):
    def stop(progress):
        assert progress.updates == 40 and progress.loss > 0
        raise KeyboardInterrupt

    arguments = trained / "tiny.cfg", trained / "data"
    whole = darknetpy.train(*arguments, out=tmp_path / "whole", max_batches=40)
    with pytest.raises(KeyboardInterrupt):
        darknetpy.train(*arguments, out=tmp_path / "part", max_batches=40, progress=stop)
    for _ in range(2):
        assert darknetpy.train(resume=tmp_path / "part").updates == 40
    assert (tmp_path / "part/last.weights").read_bytes() == (whole.path / "last.weights").read_bytes()
    with pytest.raises(DarknetError, match="from the run folder"):
        darknetpy.train(resume=tmp_path / "part", minutes=1)


def test_check(trained, tmp_path):
    data = shutil.copytree(trained / "data", tmp_path / "data")
    assert darknetpy.check(data).ok
    (data / "train/3.txt").write_text("0 1 2\n")
    findings = darknetpy.check(trained / "tiny.cfg", data)
    assert not findings.ok and (findings.problems[0].path.name, findings.problems[0].line) == ("3.txt", 1)


def test_convert(trained, tmp_path):
    files = darknetpy.convert(trained / "run", size=(64, 32), out=tmp_path / "wide")
    assert tmp_path / "wide/model.cfg" in files and darknetpy.load(tmp_path / "wide").model.input_shape == (3, 32, 64)
    for options in ({}, {"to": "tflite"}, {"size": 64}, {"classes": 0}):
        with pytest.raises(DarknetError):
            darknetpy.convert(trained / "run", out=tmp_path / "other", **options)
