from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.data.drawing import Box, draw_boxes, draw_captions
from darknetpy.data.images import read_image
from darknetpy.data.synthetic import draw_samples
from darknetpy.errors import DarknetError
from tests.data.files import rows, warnings, write

DATA = Path(__file__).parents[2] / "data"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_data_folder_is_what_sample_draws(tmp_path, caplog):
    count = draw_samples(tmp_path)
    ours, drawn = open_dataset(DATA), open_dataset(tmp_path)
    assert contents(DATA).keys() == contents(tmp_path).keys()
    assert (ours.names, rows(ours), len(ours.split("all"))) == (drawn.names, rows(drawn), count)
    for one, other in zip(ours.split("valid"), drawn.split("valid"), strict=True):
        assert np.abs(read_image(one.image).astype(int) - read_image(other.image)).mean() < 1  # JPEG encoders differ
    assert sum(map(len, contents(DATA).values())) < 3_000_000
    assert "valid" in ours.splits and not warnings(caplog)


def test_generated_boxes_are_tight_and_apart(tmp_path):
    draw_samples(tmp_path, images=30, seed=5)
    for sample in open_dataset(tmp_path).split("all"):
        bright = read_image(sample.image).max(axis=2) > 170
        assert 1 <= len(sample.boxes) <= 4
        for _, x, y, w, h in sample.boxes * len(bright):
            box = np.array([y - h / 2, x - w / 2, y + h / 2, x + w / 2])
            top, left, bottom, right = (box + np.array([-3, -3, 3, 3])).round().clip(0).astype(int)
            lit = np.argwhere(bright[top:bottom, left:right]) + np.array([top, left])
            np.testing.assert_allclose([*lit.min(axis=0), *lit.max(axis=0) + 1], box, atol=3.1)
            bright[top:bottom, left:right] = False
        assert bright.sum() < 20


def test_a_seed_fixes_the_set(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        draw_samples(tmp_path / name, images=3, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


@pytest.mark.parametrize(
    ("target", "cause"), [("", "not an empty"), ("mine", "not an empty"), ("mine/x", "cannot write")]
)
def test_sample_leaves_a_users_files_alone(tmp_path, target, cause):
    write(tmp_path, {"mine": "text"})
    with pytest.raises(DarknetError, match=cause):
        draw_samples(tmp_path / target)
    assert contents(tmp_path) == {Path("mine"): b"text"}


def detection(box, name="cat"):
    return Box(1, name, box, " 50%")


def test_a_box_is_drawn_where_it_is():
    drawn = np.asarray(draw_boxes(Image.new("RGB", (200, 100)), [detection((40, 30, 100, 50))])).any(axis=2)
    assert np.flatnonzero(drawn[60]).tolist() == [40, 41, 139, 140]
    assert np.flatnonzero(drawn[:, 130]).tolist() == [30, 31, 79, 80]
    assert drawn[20:30, 40:60].mean() > 0.8


@pytest.mark.parametrize("box", [(-50, -50, 1e30, 1e30), (500, 500, 0, 0), (-np.inf, 0, np.inf, 5), (np.nan,) * 4])
def test_wild_boxes_and_names_are_still_drawn(box):
    assert np.asarray(draw_boxes(Image.new("RGB", (20, 20)), [detection(box, "猫\n\0" * 999)])).any()


@pytest.mark.parametrize("side", [6, 20, 60, 200])
def test_a_caption_is_sized_to_its_box_and_hides_no_outline(side):
    image, neighbour = Image.new("RGB", (1000, 1000)), Box(0, "", (400, 390, 5, 5))
    drawn = np.asarray(draw_boxes(image.copy(), [neighbour, detection((400, 400, side, side), "jellyfish")]))
    columns = np.flatnonzero(drawn.any(axis=(0, 2)))
    assert columns.max() - columns.min() <= 1.5 * side + 1 and drawn[396:400].any() == (side > 6)
    assert (drawn[390, 400:405] == np.asarray(draw_boxes(image.copy(), [neighbour]))[390, 400:405]).all()


def test_a_drawn_copy_has_no_profile_of_its_source(tmp_path):
    Image.new("CMYK", (20, 20)).save(tmp_path / "print.jpg", icc_profile=b"for ink")
    assert darknetpy.draw(tmp_path / "print.jpg", []).info == {}


def test_captions_are_stacked_in_the_corner():
    drawn = np.asarray(draw_captions(Image.new("RGB", (200, 100)), ["cat 90%", "dog 5%"])).any(axis=2)
    assert drawn[:26, 0].all() and not drawn[28:].any() and not drawn[:, 100:].any()


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("kind", [lambda image: image, np.array])
def test_draw_leaves_the_callers_image_alone(mode, kind):
    image = kind(Image.new(mode, (200, 100)))
    drawn = darknetpy.draw(image, [darknetpy.Detection(1, "cat", 0.5, (40, 30, 100, 50))])
    assert drawn.mode == "RGB" and len(drawn.getcolors(1000)) > 1 and not np.asarray(image).any()
