"""What `test` writes beside its table."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from darknetpy.data.datasets.dataset import open_dataset
from tests.data.files import write


def as_coco(data, path):
    """The set's labels, moved a little so that scores are middling, with a crowd now and then."""
    rng, dataset, images, boxes = np.random.default_rng(0), open_dataset(data), [], []
    for number, sample in enumerate(dataset.split("all")):
        images.append({"id": 100 - number, "file_name": sample.image.name, "width": 40, "height": 32})
        for class_id, x, y, w, h in sample.boxes.tolist():
            bbox = np.add(
                [40 * (x - w / 2), 32 * (y - h / 2), 40 * w, 32 * h], rng.uniform([0, 0, -5, -5], [2, 2, -2, -2])
            )
            entry = {"image_id": 100 - number, "category_id": 5 * int(class_id) + 1, "bbox": bbox.tolist(), "area": 1}
            boxes.append(entry | {"id": len(boxes) + 1, "iscrowd": int(number % 7 == 0)})
    categories = [{"id": 5 * class_id + 1, "name": name} for class_id, name in enumerate(dataset.names)]
    write(path.parent, {sample.image.name: sample.image.read_bytes() for sample in dataset.split("all")})
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))


def assert_pycocotools_agrees(ours, truth_file, results_file):
    truth = COCO(truth_file)
    judge = COCOeval(truth, truth.loadRes(results_file), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert 0 < ours["map50_95"] < ours["map50"] < 1
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(judge.stats[:2], abs=1e-6)


def test_pycocotools_gives_our_scores_from_our_results_file(cli, detector):
    as_coco(detector / "data", Path("set/val.json"))
    flags = ["--split", "all", "--json", "-", "--coco-json", "results.json"]
    ours = json.loads(cli("test", detector / "run", "set", *flags).stdout)
    assert_pycocotools_agrees(ours, "set/val.json", "results.json")
    assert cli("test", detector / "run", "set", "--json", "set/val.json").exit_code == 2


def test_pycocotools_gives_our_scores_on_bccd(cli, real):
    bccd, model = real / "datasets/bccd", real / "darknet-models/yolo-fastest-1.1/yolo-fastest-1.1"
    start = [f"{model}.cfg", bccd, "--weights", f"{model}.weights", "--set", "net.width=160", "--set", "net.height=128"]
    cli("train", *start, "--recipe", "fast", "--max-batches", 80, "--out", "run")
    ours = json.loads(cli("test", "run", bccd, "--split", "test", "--json", "-", "--coco-json", "results.json").stdout)
    stems, names, boxes = (bccd / "ImageSets/Main/test.txt").read_text().split(), ["Platelets", "RBC", "WBC"], []
    for stem in stems:
        for found in ElementTree.parse(bccd / f"Annotations/{stem}.xml").iter("object"):
            left, top, right, bottom = (int(found.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax"))
            entry = {"image_id": stem, "category_id": names.index(found.findtext("name")), "area": 1, "iscrowd": 0}
            boxes.append(entry | {"id": len(boxes) + 1, "bbox": [left, top, right - left, bottom - top]})
    truth = {"images": [{"id": stem} for stem in stems], "categories": [{"id": 0}, {"id": 1}, {"id": 2}]}
    Path("truth.json").write_text(json.dumps(truth | {"annotations": boxes}))
    assert_pycocotools_agrees(ours, "truth.json", "results.json")


def test_charts_are_drawn_whatever_the_names(cli, detector, recwarn):
    Path("odd.names").write_text("$\\nonsense{$\n_猫\n=1+1\n")
    shutil.copytree(detector / "data/valid", "valid")
    result = cli("test", detector / "run", "valid", "--names", "odd.names", "--rule", "voc07")
    assert (result.exit_code, len(recwarn)) == (0, 0)
    assert "by the voc07 rule" in result.stdout
    for name in ("precision-recall.png", "confusion.png"):
        assert np.asarray(Image.open(Path("predictions", name))).std() > 10


def test_a_classifier_gets_its_matrix_and_json_alone_draws_nothing(cli, classifier):
    cli("test", classifier / "run", classifier / "data", "--json", "-")
    assert not list(Path().iterdir())
    cli("test", classifier / "run", classifier / "data", "--out", "charts")
    assert {path.name for path in Path("charts").iterdir()} == {"confusion.png", "report.html"}


@pytest.mark.parametrize(("test_split", "scored"), [("labelled", "test"), ("unlabelled", "valid"), (None, "valid")])
def test_test_prefers_a_labelled_test_split_and_says_which_it_scored(cli, detector, test_split, scored):
    shutil.copytree(detector / "data", "data")
    if test_split:
        Path("data/test").mkdir()
        Image.open("data/valid/24.png").transpose(Image.Transpose.ROTATE_180).save("data/test/new.png")
    if test_split == "labelled":
        Path("data/test/new.txt").write_text("0 0.5 0.5 0.2 0.2")
    result = cli("test", detector / "run", "data", "--json", "s.json", "--out", "out")
    score = json.loads(Path("s.json").read_text())
    assert (score["split"], score["images"]) == (scored, 1 if scored == "test" else 9)
    assert all(f"the {scored} split" in text for text in (result.stderr, Path("out/report.html").read_text()))
