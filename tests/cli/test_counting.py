"""`detect --track` and its counts, from the command line and from Python."""

import csv
import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import darknetpy
from tests.clips import cell, write_cell_model, write_clip

LINE, ZONE = ("--count-line", "32,0,32,64"), ("--count-zone", "0,0,24,0,24,64,0,64")


@pytest.fixture
def model(cli):
    write_clip("clip.mp4", range(8))  # A white cell moves from the left edge to the right.
    Path("m.names").write_text("=cell, white\n")
    return write_cell_model()


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_tracking_adds_ids_to_the_same_detections(cli, model):
    plain, tracked = (
        json.loads(cli("detect", *model, "clip.mp4", "--json", "-", *more).stdout) for more in ([], ["--track"])
    )
    assert [each.pop("track_id") for frame in tracked for each in frame["detections"]] == [1] * 8
    assert tracked == plain


def test_counts_are_printed_written_drawn_and_added_up_over_videos(cli, model):
    result = cli("detect", *model, "clip.mp4", "clip.mp4", *LINE, *ZONE, "--counts", "c.csv")
    assert rows_of("c.csv") == [
        ["line", "class", "direction", "count"],
        ["1", "'=cell, white", "left", "0"],
        ["1", "'=cell, white", "right", "2"],
        ["zone 1", "'=cell, white", "inside", "0"],
        ["zone 1", "'=cell, white", "entered", "2"],
    ]
    assert "#2 =cell" in result.stdout and result.stdout.split()[-2:] == ["entered", "2"]
    with av.open("predictions/clip.mp4") as drawn:
        assert next(drawn.decode()).to_ndarray(format="gray")[50:60, 32].mean() > 180


def test_a_folders_thumbnail_is_skipped_and_a_later_error_keeps_the_counts(cli, model):
    Image.fromarray(cell(0)).save("thumbnail.jpg")
    for sources, status in (((".",), 0), (("clip.mp4", "thumbnail.jpg"), 1)):
        result = cli("detect", *model, *sources, *LINE)
        assert result.exit_code == status and result.stdout.split()[-2:] == ["right", "1"]


def test_python_gives_what_the_command_does(cli, model):
    entries = json.loads(cli("detect", *model, "clip.mp4", *LINE, "--json", "-").stdout)
    results = list(darknetpy.load(*model).stream("clip.mp4", count_lines=[(32, 0, 32, 64)]))
    assert [result.as_json() for result in results] == entries
    assert entries[-1]["counts"][1] == {"line": "1", "class": "=cell, white", "direction": "right", "count": 1}


def test_the_id_is_drawn_even_on_a_tiny_box():
    image = Image.new("RGB", (99, 99))
    drawn = [
        darknetpy.draw(image, [darknetpy.Detection(0, "a", 0.5, (50, 50, 3, 3), i)]).tobytes()
        for i in (None, 1001, 1002)
    ]
    assert len(set(drawn)) == 3


def test_supervision_takes_the_results(model):
    import supervision

    net = darknetpy.load(*model)
    (result, *_), zone = (
        net.stream("clip.mp4", track=True),
        supervision.LineZone(supervision.Point(32, 0), supervision.Point(32, 64)),
    )
    found = result.to_supervision()
    assert np.allclose(found.xyxy, [result.detections[0].corners]) and found.tracker_id.tolist() == [1]
    assert found["class_name"].tolist() == ["=cell, white"] and not zone.trigger(found)[0].any()
    assert next(net.stream(cell(0))).to_supervision().tracker_id is None
    assert len(next(net.stream(np.zeros((9, 9, 3), np.uint8))).to_supervision()) == 0


def test_earlier_counts_and_other_files_are_never_lost(cli, model):
    for line in (LINE[1], "0,40,64,40"):
        cli("detect", *model, "clip.mp4", "--count-line", line, "--counts", "c.csv")
    assert len(rows_of("c-earlier.csv")) == 3 and len(rows_of("c.csv")) == 1
    result = cli("detect", *model, "clip.mp4", *LINE, "--counts", "m.names")
    assert result.exit_code == 1 and "not a file of counts" in result.stderr
    assert Path("m.names").read_text() == "=cell, white\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            ("clip.mp4", "--count-line", "32,0,32,65"),
            1,
            "clip.mp4: the point 32,65 of a line or zone is outside the 64x64",
        ),
        (("still.png", "--track"), 1, "still.png: tracking and counting need motion"),
        (("clip.mp4", "--counts", "c.csv"), 2, "add --count-line"),
        (("clip.mp4", *LINE, "--counts", "c.csv", "--json", "c.csv"), 2, "the same place"),
    ],
)
def test_bad_input(cli, model, arguments, status, message):
    Image.fromarray(cell(0)).save("still.png")
    result = cli("detect", *model, *arguments)
    assert result.exit_code == status and message in result.stderr and not Path("c.csv").exists()


def test_a_classifier_or_an_array_cannot_be_tracked(classifier, model):
    with pytest.raises(darknetpy.DarknetError, match="use a detector"):
        darknetpy.load(classifier / "run").stream("clip.mp4", track=True)
    with pytest.raises(darknetpy.DarknetError, match="still image"):
        next(darknetpy.load(*model).stream(cell(0), track=True))
