"""The manual's links lead somewhere, and its tutorial runs."""

import re
import shlex
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from darknetpy.cli import main
from darknetpy.data.video import writing_video

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TINY_LIMIT = "--max-batches 1 --set net.width=32 --set net.height=32"


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data/valid", "my-photos")  # The reader supplies these.
    shutil.copy(ROOT / "data/shapes.names", "my-photos/classes.txt")
    shutil.copytree(ROOT / "data/train", "new-photos", ignore=shutil.ignore_patterns("*.txt", "*[1-9].jpg"))
    with writing_video(Path("video.mp4"), Fraction(25)) as video:
        for frame in range(4):
            video.add(np.full((480, 640, 3), 60 * frame, np.uint8), frame / 25)
    output = ""
    for language, code in CODE_BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")):
        if language == "python":
            exec(code, {})
        elif language == "sh":
            if "train my-photos" in code:
                code += "--weights none"  # the tests make no download for it
            elif "--out my-detector-2" in code:  # the reader corrects the labels, and adds them to the others
                for label in Path("batch2/labels").glob("0*.txt"):
                    shutil.copy(ROOT / "data/train" / label.name, label)
                Path("batch2/data.yaml").unlink()
                shutil.move("batch2", "my-photos")
            _, *arguments = shlex.split(re.sub(r"--minutes \d+", TINY_LIMIT, code))
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{code}{result.output}"
            output += result.output

    images = len(list(Path("new-photos").iterdir())) + len(list(Path("my-photos").glob("*.jpg")))
    assert f"of {images} images are held out" in output and "In mAP@0.5, " in output
    assert Path("counts.csv").read_text().startswith("line,class,direction,count")
    for file in ("label-sheet.jpg", "report.html", "0000.jpg", "video.mp4"):
        assert Path("predictions", file).is_file()
    assert Path("my-detector/chart.png").is_file() and Path("exported/model.onnx").is_file()
