import random

import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.errors import DarknetError
from tests.data.files import IMAGE, rows, stems, warnings, write


def thing(name="cat", corners=(10, 20, 30, 60), more=""):
    box = "".join(
        f"<{key}>{value}</{key}>" for key, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    )
    return f"<object><name>{name}</name>{more}<bndbox>{box}</bndbox></object>\n"


def annotation(*things, size=(100, 200)):
    return (
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>\n{''.join(things)}</annotation>"
    )


@pytest.fixture
def annotated(tmp_path):
    def open_with(xml, more=None, **options):
        files = {"JPEGImages/a.jpg": IMAGE, "Annotations/a.xml": xml, **(more or {})}
        return open_dataset(write(tmp_path, files), **options)

    return open_with


def test_boxes_names_and_difficult_flags(annotated):
    head = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    dataset = annotated(annotation(thing(" R&amp;D ", more=head), thing("Ant", ("120.0", 100, 50, 0))))
    assert dataset.names == ("Ant", "R&D")
    assert rows(dataset) == [[1, 0.2, 0.2, 0.2, 0.2], [0, 0.75, 0.25, 0.5, 0.5]]
    assert dataset.split("all")[0].difficult.tolist() == [True, False]


def test_a_size_of_zero_is_taken_from_the_image(annotated):
    assert rows(annotated(annotation(thing(corners=(0, 0, 4, 3)), size=(0, 0)))) == [[0, 0.25, 0.25, 0.5, 0.5]]


def test_a_names_file_or_the_model_gives_the_order(annotated):
    xml = annotation(thing("cat"))
    assert rows(annotated(xml, names=["ant", "bee", "cat"]))[0][0] == 2
    with pytest.raises(DarknetError, match="'cat' is not among the model's names"):
        annotated(xml, names=["dog"])
    assert rows(annotated(xml, {"voc.names": "dog\nCat"}))[0][0] == 1
    with pytest.raises(DarknetError, match=r"a\.xml:2: 'cat': this class is not in .*voc\.names"):
        annotated(xml, {"voc.names": "dog"})


def test_names_that_differ_only_in_case_are_pointed_out(annotated, caplog):
    assert annotated(annotation(thing("cat"), thing("Cat"), size=(80, 60))).names == ("Cat", "cat")
    assert "'Cat' and 'cat': these are taken as two classes" in warnings(caplog)[0]


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "cat_train": "a -1"}, ("a", "b", "c")),
        ({"trainval": "a \r\nb\r\n\r\n", "val": "b.jpg", "test": "c"}, ("a", "b", "c")),
    ],
)
def test_image_sets(tmp_path, lists, expected):
    for stem in "abc":
        write(tmp_path / "VOC2007", {f"JPEGImages/{stem}.jpg": IMAGE, f"Annotations/{stem}.xml": annotation(thing())})
    write(tmp_path / "VOC2007", {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    write(tmp_path / "VOC2007", {"SegmentationClass/a.png": IMAGE})
    dataset = open_dataset(tmp_path)
    assert tuple("".join(stems(dataset.split(name))) for name in ("train", "valid", "test")) == expected
    assert len(rows(dataset)) == 3


def test_an_id_without_an_image(annotated):
    with pytest.raises(DarknetError, match=r"train\.txt:2: 'b': there is no image with this id"):
        annotated(annotation(thing()), {"ImageSets/Main/train.txt": "a\nb"})


@pytest.mark.parametrize("doctype", ['[<!ENTITY e "cat">]', '[<!ENTITY e SYSTEM "name.txt">]', 'SYSTEM "voc.dtd"'])
def test_entities_are_never_expanded(annotated, doctype):
    with pytest.raises(DarknetError, match=r"a\.xml:\d: XML entities are never expanded"):
        annotated(f"<!DOCTYPE annotation {doctype}>\n" + annotation(thing("&e;")), {"Annotations/name.txt": "cat"})


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("", r"a\.xml:1: bad XML"),
        (annotation(thing())[:-5], r"a\.xml:3: bad XML"),
        ("<svg/>", "not Pascal VOC XML"),
        (annotation(thing(), thing("")), r"a\.xml:3: this object has no class"),
        (annotation(thing(corners=(1, "2,5", 3, 4))), r"a\.xml:2: <ymin> is '2,5'"),
    ],
)
def test_bad_annotations(annotated, xml, message):
    with pytest.raises(DarknetError, match=message):
        annotated(xml)


def test_damaged_xml_gives_boxes_or_an_error(annotated):
    rng, xml, outcomes = random.Random(0), annotation(thing(), thing("dog")), set()
    for _ in range(200):
        at = rng.randrange(len(xml))
        try:
            boxes = rows(annotated(xml[:at] + rng.choice(["", "<", "&", "9", "-", "e9", "\0"]) + xml[at + 1 :]))
        except DarknetError as error:
            outcomes.add("error")
            assert "a.xml" in str(error)
        else:
            outcomes.add("read")
            assert all(0 < value <= 1 for box in boxes for value in box[1:])
    assert outcomes == {"error", "read"}
