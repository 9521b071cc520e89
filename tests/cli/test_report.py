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
    (data / "valid/24.txt").write_text("1" + (data / "valid/24.txt").read_text()[1:])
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
    assert [Path(each["image"]).stem for each in score["likely_label_mistakes"]] == [MARKUP]
    marked = {(each["data-kinds"], each["data-classes"]) for each in page.all("g") if "data-kinds" in each}
    assert marked == {("missed", "1"), ("wrong_class", "0 1"), ("background suspect", "1")}
    assert f"{MARKUP}.png" in page.text and f"labelled {MARKUP}" in page.text and len(page.all("figure")) == 2
    page.check_is_self_contained()


def test_a_classifiers_report_shows_the_misclassified_images(cli, classifier):
    data = Path(shutil.copytree(classifier / "data", "data"))
    (data / "valid/green/25.png").rename(data / "valid/red/25.png")
    cli("test", classifier / "run", data)
    page = Page("predictions/report.html")
    assert len(page.all("figure")) == 1 and "25.png" in page.text and "labelled red" in page.text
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
