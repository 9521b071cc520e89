"""Every label format gives the same box, alone or mixed with others."""

import copy
import json
import random
import re

import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.errors import DarknetError
from tests.data.datasets.test_coco import coco
from tests.data.datasets.test_voc import annotation, thing
from tests.data.files import IMAGE, has_labels, rows, stems, warnings, write

ROW = [1, 0.5, 0.5, 0.25, 0.5]
NAMES = {"classes.txt": "cat\ndog"}
TEXT = "1 0.5 0.5 0.25 0.5\n"
VOC = annotation(thing("dog", (3, 1.5, 5, 4.5)), size=(8, 6))
CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,8,6,dog,3,1.5,5,4.5\n"
CREATEML = [{"image": "a.jpg", "annotations": [{"label": "dog", "coordinates": dict(x=4, y=3, width=2, height=3)}]}]


def labelme(kind="rectangle", points=((5, 4.5), (3, 1.5))):
    shape = {"label": "dog", "points": [list(point) for point in points], "shape_type": kind}
    return {"shapes": [shape], "imageWidth": 8, "imageHeight": 6}


def cvat(shape='<box label="dog" xtl="3" ytl="1.5" xbr="5" ybr="4.5"/>'):
    labels = "<meta><job><labels><label><name>cat</name></label><label><name>dog</name></label></labels></job></meta>"
    return f'<annotations>{labels}\n<image name="a.jpg" width="8" height="6">{shape}</image></annotations>'


FORMATS = {
    "text": {"a.txt": TEXT},
    "confidence": {"a.txt": "1 0.5 0.5 0.25 0.5 0.31"},
    "voc": {"a.xml": VOC},
    "labelme": {"a.json": json.dumps(labelme())},
    "labelme polygon": {"a.json": json.dumps(labelme("polygon", [(3, 2), (4, 1.5), (5, 4.5)]))},
    "open images": {"Label/a.txt": "dog 3.0 1.5 5.0 4.5\r\n"},
    "labelimg createml": {"a.json": json.dumps(CREATEML)},
    "createml": {"_annotations.createml.json": json.dumps(CREATEML)},
    "coco": {"all.json": json.dumps(coco("a.jpg"))},
    "csv": {"_annotations.csv": CSV},
    "csv with semicolons": {"boxes.csv": CSV.replace(",", ";").replace("xmin", "X_Min")},
    "csv with a title": {"boxes.csv": "sep=,\nOur boxes,,\n,,\n" + CSV},
    "cvat": {"annotations.xml": cvat()},
    "cvat turned": {"annotations.xml": cvat('<box label="dog" xtl="2.5" ytl="2" xbr="5.5" ybr="4" rotation="90"/>')},
    "cvat ellipse": {"annotations.xml": cvat('<ellipse label="dog" cx="4" cy="3" rx="1" ry="1.5"/>')},
    "cvat polygon": {"annotations.xml": cvat('<polygon label="dog" points="3,2;4,1.5;5,4.5"/>')},
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_read_alone_and_among_text_labels(tmp_path, name):
    write(tmp_path, NAMES | FORMATS[name] | {"a.jpg": IMAGE})
    assert has_labels(tmp_path) and rows(open_dataset(tmp_path)) == [ROW]
    write(tmp_path, {"b.jpg": IMAGE, "b.txt": TEXT})
    assert rows(open_dataset(tmp_path)) == [ROW] * 2
    write(tmp_path, {"x.data": "train = x.list\nnames = classes.txt", "x.list": "a.jpg\nb.jpg"})
    assert rows(open_dataset(tmp_path / "x.data")) == [ROW] * 2


@pytest.mark.parametrize("name", ["voc", "labelme", "coco", "csv"])
@pytest.mark.parametrize("other", ["0 0.5 0.5 0.25 0.5", "1 0.4 0.5 0.25 0.5", ""])
def test_two_labels_of_one_image_must_agree(tmp_path, caplog, name, other):
    write(tmp_path, NAMES | FORMATS[name] | {"a.jpg": IMAGE, "a.txt": "1 0.501 0.5 0.25 0.5"})
    assert len(rows(open_dataset(tmp_path))) == 1 and not warnings(caplog)
    with pytest.raises(DarknetError, match=r"a\.txt: .*: these two files give one image different boxes"):
        open_dataset(write(tmp_path, {"a.txt": other}))


def test_a_data_file_chooses_the_text_labels(tmp_path, caplog):
    files = {"a.jpg": IMAGE, "a.xml": VOC, "a.txt": "0 .5 .5 1 1", "x.data": "train = x.list", "x.list": "a.jpg"}
    assert rows(open_dataset(write(tmp_path, NAMES | files))) == [[0, 0.5, 0.5, 1, 1]]
    assert "a.xml: these two files give one image different boxes" in caplog.text


def test_numbers_among_names_need_a_names_file(tmp_path):
    with pytest.raises(
        DarknetError, match=r"b\.txt: this file numbers its classes and .*a\.xml names them; add a classes"
    ):
        open_dataset(write(tmp_path, {"a.jpg": IMAGE, "a.xml": VOC, "b.jpg": IMAGE, "b.txt": TEXT}))


def test_labelme_circles_and_points(tmp_path, caplog):
    content = labelme("circle", [(4, 3), (4.9, 4.2)])
    content["shapes"] += labelme("point", [(1, 1)])["shapes"]
    dataset = open_dataset(write(tmp_path, {"a.jpg": IMAGE, "a.json": json.dumps(content)}))
    assert rows(dataset) == [[0, 0.5, 0.5, 0.375, 0.5]]
    assert "a.json:shapes[1]: 'dog': a point or a line has no box" in caplog.text


def test_open_images_names_have_spaces_and_its_numbers_are_corners(tmp_path):
    assert open_dataset(write(tmp_path, {"a.jpg": IMAGE, "Label/a.txt": "Human face 1 1 4 4"})).names == ("Human face",)
    with pytest.raises(DarknetError, match=r"a\.txt:1: .*left top right bottom"):
        open_dataset(write(tmp_path, {"Label/a.txt": "dog 4 3 2 3"}))


@pytest.mark.parametrize(
    ("encoding", "name"), [("UTF-16", "猫"), ("ISO-8859-1", "café"), ("windows-1251", "кот"), ("GB2312", "猫")]
)
def test_xml_is_in_the_encoding_that_it_declares(tmp_path, encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + VOC.replace("dog", name)
    assert open_dataset(write(tmp_path, {"a.jpg": IMAGE, "a.xml": xml.encode(encoding)})).names == (name,)
    with pytest.raises(DarknetError, match=r"a\.xml:1: the XML is not in the encoding"):
        open_dataset(write(tmp_path, {"a.xml": xml.replace(encoding, "none")}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_annotations.txt", "a.jpg 3,1,5,4,1"),
        ("via.json", '{"a.jpg1": {"filename": "a.jpg", "regions": []}}'),
        ("boxes.csv", "file,XMin,XMax,YMin,YMax\na.jpg,.1,.2,.1,.2"),
        ("ann/a.jpg.json", '{"objects": [{"points": {}}]}'),
    ],
)
def test_an_image_whose_boxes_are_not_read_is_no_background_and_has_no_class(tmp_path, caplog, name, text):
    message = f"{name.replace('/', '.')}: this file holds boxes in a form that is not read"
    write(tmp_path, NAMES | {"day1/a.jpg": IMAGE, name: text})
    for classification in (None, False):
        with pytest.raises(DarknetError, match=message):
            open_dataset(tmp_path, classification=classification)
    assert stems(open_dataset(write(tmp_path, {"b.jpg": IMAGE, "b.txt": TEXT})).split("all")) == ["b"]
    assert re.search(message, caplog.text) and "a.jpg: this image is left out" in caplog.text


def test_other_json_is_no_label(tmp_path, caplog):
    found = json.dumps([{"image_id": "a.jpg", "bbox": [1, 1, 2, 2], "score": 0.5}])
    files = {"a.jpg": IMAGE, "a.json": '{"camera": 1}', "found.json": found, "b.jpg": IMAGE, "b.txt": TEXT}
    assert sorted(stems(open_dataset(write(tmp_path, NAMES | files)).split("all"))) == ["a", "b"]
    (warning,) = warnings(caplog)
    assert "taken as background" in warning


def test_a_readme_on_boxes_is_no_label(tmp_path, caplog):
    readme = "These were applied to the bounding boxes of each of 64 images:\n* Rotation of -15 to 15 degrees"
    open_dataset(write(tmp_path, NAMES | {"a.jpg": IMAGE, "a.txt": TEXT, "README.roboflow.txt": readme}))
    assert not warnings(caplog)


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "cat\ncafe\u0301"},
        {"labelmap.txt": "background:0, 0, 0::\r\ncat :1,2,3::\r\ncafe\u0301:::"},
        {"data.yaml": 'names: ["cat\\0", cafe\u0301]'},
        {"x.data": 'classes = "2"\ntrain = "x.list"\nnames = "n"', "x.list": "a.jpg", "n": "cat\ncaf\u00e9"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_untidy_names_read_as_clean_ones(tmp_path, files):
    assert open_dataset(write(tmp_path, files | {"a.jpg": IMAGE, "a.txt": TEXT})).names == ("cat", "caf\u00e9")


def test_a_damaged_label_map_is_not_read_as_plain_names(tmp_path):
    files = {"labelmap.txt": "# label:color_rgb:parts:actions\ncat:1,2,3::\ndog:4;5;6::", "a.jpg": IMAGE, "a.txt": TEXT}
    with pytest.raises(DarknetError, match=r"labelmap\.txt:3: .*name:red,green,blue"):
        open_dataset(write(tmp_path, files))


def damaged_json(rng, content):
    holder = content = copy.deepcopy(content)
    while True:
        key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
        if not isinstance(holder[key], dict | list) or rng.random() < 0.2:
            holder[key] = rng.choice([None, True, -1, 0, 1e308, 10**400, "", "7", [], {}, [[]]])
            return json.dumps(content)
        holder = holder[key]


@pytest.mark.parametrize("name", ["labelme", "createml", "open images", "csv", "cvat turned"])
def test_a_damaged_file_gives_usable_boxes_or_an_error(tmp_path, name):
    rng, outcomes, ((file, text),) = random.Random(0), set(), FORMATS[name].items()
    for _ in range(60):
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", '"', ",", "9", "-", "e999", " ", "\n", "\0"]) + text[at + 1 :]
        damaged = damaged_json(rng, json.loads(text)) if file.endswith("json") else damaged
        try:
            boxes = rows(open_dataset(write(tmp_path, {"a.jpg": IMAGE, file: damaged})))
        except DarknetError:
            outcomes.add("error")
        else:
            outcomes.add("read")
            assert all(0 <= value <= 1 for box in boxes for value in box[1:])
    assert outcomes == {"error", "read"}
