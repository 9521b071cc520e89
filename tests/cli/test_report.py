"""report.html."""

import base64
import hashlib
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from PIL import Image

from darknetpy.evaluation import report

MARKUP = '<script>alert("&")<!--'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.source = Path(path).read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]

    def check_is_self_contained(self):
        links = [value for _, own in self.tags for key, value in own.items() if key in ("src", "href")]
        assert links and all(link.startswith(("data:image/", "#")) for link in links)
        assert len(self.all("script")) == 1 and not self.all("link")
        script = re.search("<script>(.*)</script>", self.source, re.DOTALL)[1]
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        assert self.all("meta")[1]["content"].endswith(f"script-src 'sha256-{digest}'")


def mislabelled(detector):
    """One label has the wrong class, and one is missing."""
    data = Path(shutil.copytree(detector / "data", "data"))
    (data / "valid/24.txt").write_text("\n\n1" + (data / "valid/24.txt").read_text()[1:])
    (data / "valid/25.txt").write_text("")
    return data


def test_a_detectors_report_shows_the_same_mistakes_as_its_json(cli, detector):
    data = mislabelled(detector)
    (data / "valid/25.png").rename(data / f"valid/{MARKUP}.png")
    (data / "valid/25.txt").rename(data / f"valid/{MARKUP}.txt")
    (data / "colours.names").write_text(f"red\n{MARKUP}\nblue\n")
    flags = "--names", data / "colours.names", "--thresh", 0.5, "--json", "-", "--out", "out"
    score, page = json.loads(cli("test", detector / "run", data, *flags).stdout), Page("out/report.html")
    assert score["mistakes"] == {"missed": 1, "wrong_class": 1, "duplicate": 0, "badly_placed": 0, "background": 1}
    doubted = {(Path(each["label_file"]).stem, each["line"], each["kind"]) for each in score["likely_label_mistakes"]}
    assert doubted == {(MARKUP, None, "background"), ("24", 3, "wrong_class")}
    assert f"Change the class from {MARKUP} to red" in page.text and "24.txt:3" in page.text
    assert page.source.index("Likely labelling") < page.source.index("Worst images")
    marked = {(each["data-kinds"], each["data-classes"]) for each in page.all("g") if "data-kinds" in each}
    assert marked == {("missed", "1"), ("wrong_class", "0 1"), ("background", "1")}
    assert f"{MARKUP}.png" in page.text and f"labelled {MARKUP}" in page.text and len(page.all("figure")) == 4
    page.check_is_self_contained()


def test_a_correction_is_in_the_units_of_the_label_file(cli, detector):
    Path("data").mkdir()
    shutil.copy(detector / "data/valid/24.png", "data")
    _, x, y, *_ = map(float, (detector / "data/valid/24.txt").read_text().split())
    left, top = round(40 * x - 7.5), round(32 * y - 6)
    annotations = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [left, top + 5, 15, 12]}]
    images, categories = [{"id": 1, "file_name": "24.png", "width": 40, "height": 32}], [{"id": 1, "name": "red"}]
    Path("data/a.json").write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    (found,) = json.loads(cli("test", detector / "run", "data", "--json", "-").stdout)["likely_label_mistakes"]
    assert (Path(found["label_file"]).name, found["line"], found["kind"]) == (
        "a.json",
        "annotations[0]",
        "badly_placed",
    )
    corners = list(map(int, re.findall(r"\d+", found["correction"])))
    assert np.allclose(corners, [left, top, 15, 12], atol=2)


def test_no_label_is_suggested_for_a_class_that_the_dataset_does_not_label(cli, detector):
    data = Path(shutil.copytree(detector / "data", "data"))
    for number in (26, 29, 32):  # all the blue squares
        (data / f"valid/{number}.txt").write_text("")
    score = json.loads(cli("test", detector / "run", data, "--json", "-").stdout)
    assert score["mistakes"]["background"] >= 3 and score["likely_label_mistakes"] == []


def test_a_classifiers_report_shows_the_misclassified_images(cli, classifier):
    data = Path(shutil.copytree(classifier / "data", "data"))
    (data / "valid/green/25.png").rename(data / "valid/red/25.png")
    cli("test", classifier / "run", data)
    page = Page("predictions/report.html")
    assert len(page.all("img")) == 2 and "25.png" in page.text and "labelled red" in page.text
    page.check_is_self_contained()


def test_images_are_left_out_to_keep_the_size(cli, detector, monkeypatch):
    monkeypatch.setattr(report, "MAX_BYTES", 400_000)
    Path("noise").mkdir()
    for number in range(20):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (500, 500, 3), np.uint8)).save(
            f"noise/{number}.jpg"
        )
        Path(f"noise/{number}.txt").write_text("0 0.5 0.5 0.01 0.01\n")
    cli("test", detector / "run", "noise", "--split", "all")
    assert Path("predictions/report.html").stat().st_size < 410_000
    assert 0 < len(Page("predictions/report.html").all("figure")) < 20


def test_a_users_report_is_not_replaced(cli, detector):
    Path("report.html").write_text("mine")
    for _ in range(2):
        cli("test", detector / "run", detector / "data", "--out", ".")
    assert Path("report.html").read_text() == "mine" and len(list(Path().glob("*.html"))) == 2
