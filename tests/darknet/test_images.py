"""`detector test` and `detect`, and how a command line is read."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darknetpy
from darknetpy.data.output_tag import is_our_output
from tests.darknet.conftest import run

MODEL = "net.cfg backup/net_final.weights"
TEST, IMAGE = f"detector test data/obj.data {MODEL}", "data/obj/valid/25.png"
BOX_LINE = re.compile(r"^(.+): (\d+)%\t\(left_x: (.{4})   top_y: (.{4})   width: (.{4})   height: (.{4})\)$", re.M)


def label_of(image):
    return np.loadtxt(Path(image).with_suffix(".txt"))


def test_ext_output_and_the_picture(project):
    output = run(TEST, "-ext_output", IMAGE, "-dont_show", "-thresh", 0.5).stdout
    assert re.match(rf" Detection layer: 4 - type = 28 \n{IMAGE}: Predicted in [\d.]+ milli-seconds\.\n", output)
    ((name, score, *box),) = BOX_LINE.findall(output)
    (found,) = darknetpy.load(*MODEL.split()).detect(IMAGE, 0.5)
    assert (name, int(score)) == ("green", round(100 * found.score))
    np.testing.assert_allclose(list(map(int, box)), found.box, atol=0.51)
    assert Image.open("predictions.jpg").size == (40, 32)


@pytest.mark.parametrize(
    "saved_as", [str.encode, lambda text: f"\n {text}\n".replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_paths_on_standard_input_and_json(project, saved_as):
    paths = Path("data/valid.txt").read_text()
    output = run(TEST, "-out", "result.json", "-thresh", 0.5, input=saved_as(paths)).stdout
    assert output.count("Enter Image Path: ") == 10
    entries = json.loads(Path("result.json").read_text())
    assert [(each["frame_id"], each["filename"]) for each in entries] == list(enumerate(paths.split(), 1))
    for entry in entries:
        best, label = entry["objects"][0], label_of(entry["filename"])
        assert best["class_id"] == label[0]
        np.testing.assert_allclose(list(best["relative_coordinates"].values()), label[1:], atol=0.08)


def test_an_unreadable_image_fails_the_command_but_not_the_others(project):
    result = run(TEST, "-out", "result.json", input=f"lost.jpg\n{IMAGE}\n", status=1)
    assert "lost.jpg" in result.stderr and len(json.loads(Path("result.json").read_text())) == 1


def test_class_names_stay_text_and_dont_show_hides_a_class(project):
    Path("data/obj.names").write_text('dont_show red\n"gr\\een"\x1b[2J\nblue\n')
    output = run(TEST, "-out", "result.json", input=Path("data/valid.txt").read_text()).stdout
    names = {found["name"] for each in json.loads(Path("result.json").read_text()) for found in each["objects"]}
    assert names == {'"gr\\een"\x1b[2J', "blue"} and "\x1b" not in output and "red:" not in output


def test_save_labels_never_replaces_a_label(project):
    new, old = Path(IMAGE).with_suffix(".txt"), Path("data/obj/valid/26.txt")
    truth, text = label_of(IMAGE), old.read_text()
    new.unlink()
    result = run(TEST, "-save_labels", "-thresh", 0.5, input=f"{IMAGE}\n{old.with_suffix('.png')}\n")
    np.testing.assert_allclose(label_of(IMAGE), truth, atol=0.08)
    assert old.read_text() == text and "1 label file(s) already exist" in result.stderr


def test_a_users_file_in_the_way_is_kept_and_earlier_results_are_replaced(project):
    Path("predictions.jpg").write_text("a photo")
    Path("result.json").write_text('{"my": "notes"}')
    for _ in range(2):
        run(TEST, IMAGE, "-out", "result.json")
    kept = {file.name: file.read_text() for file in Path().glob("*earlier*")}
    assert kept == {"predictions-earlier.jpg": "a photo", "result-earlier.json": '{"my": "notes"}'}
    assert is_our_output(Path("predictions.jpg"))
    assert "is an input" in run(TEST, IMAGE, "-out", "./net.cfg", status=2).stderr


def test_letter_box_is_the_cfgs_key(project):
    plain, flagged = (BOX_LINE.findall(run(TEST, IMAGE, "-ext_output", *flag).stdout) for flag in ([], ["-letter_box"]))
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("[net]", "[net]\nletter_box=1"))
    assert plain != flagged == BOX_LINE.findall(run(TEST, IMAGE, "-ext_output").stdout)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        (f"detect {MODEL} {IMAGE} -thresh 0.3", {}),
        (f"-i 0 detect {MODEL} {IMAGE}", {}),
        (f"detect {MODEL} {IMAGE}", {"program": "darknet"}),
        (f"detect {MODEL}", {"input": IMAGE}),
    ],
)
def test_darknets_detect(project, line, options):
    Path("cfg").mkdir()
    Path("cfg/coco.data").write_text("classes=3\nnames=data/obj.names\n")
    assert re.search(r"^green: \d+%$", run(line, **options).stdout, re.M)
    assert Path("predictions.jpg").exists() and not Path("predictions").exists()


def test_a_detect_that_could_be_either_draws_in_both_places(project):
    assert run(f"detect {MODEL} {IMAGE} --thresh 0.3").stdout.startswith(f"{IMAGE}: 1 ")
    assert not Path("predictions.jpg").exists()
    assert run(f"detect {MODEL} {IMAGE}").stdout.startswith(f"{IMAGE}: 1 ")
    assert Path("predictions.jpg").read_bytes() == Path("predictions/25.jpg").read_bytes()


def test_flags_for_windows_and_servers_get_one_note(project):
    result = run(TEST, "-mjpeg_port", 8090, "-show_imgs", "-json_port", 8070, f"{IMAGE}\r")
    assert "green" in result.stdout
    assert result.stderr.count("\n") == 1 and "-mjpeg_port, -show_imgs, -json_port" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TEST} -tresh 0.3", "-thresh"),
        (f"{TEST} -thresh 25", "from 0 to 1"),
        (f"{TEST} -thresh nan", "from 0 to 1"),
        (f"{TEST} -thresh", "requires an argument"),
        (f"{TEST} -gpus all", "such as 0,1"),
        (f"{TEST} a.jpg b.jpg", "DATA CFG WEIGHTS [IMAGE]"),
        (f"detector test {MODEL} a.jpg", ".data file first"),
        (f"detector recall data/obj.data {MODEL}", "not supported"),
        ("detector", "operation is missing"),
        ("detector calc_anchors data/obj.data", "-width and -height"),
        ("train obj.data x.cfg", "darknetpy train x.cfg obj.data\n"),
        ("train obj.data x.cfg x.conv.29 -map", "darknetpy detector train obj.data x.cfg x.conv.29 -map"),
        ("test obj.data x.cfg x.weights a;b.jpg", "darknetpy detect x.cfg x.weights 'a;b.jpg'"),
        ("test obj.data x.cfg x.weights", "darknetpy test x.cfg x.weights obj.data"),
    ],
)
def test_bad_usage(line, message):
    assert message in run(line, status=2).stderr
