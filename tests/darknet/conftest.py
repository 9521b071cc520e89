import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from darknetpy.cli import main
from tests.training.tiny import BACKBONE, COLOURS, PREDICT, write_squares

NET = "[net]\nwidth=32\nheight=32\nchannels=3\nbatch=8\nadam=1\nlearning_rate=0.01\nmax_crop=32\nmax_batches={}\n"
YOLO = f"{PREDICT}8\n[yolo]\nclasses=3\nnum=1\nmask=0\nanchors=12,12\njitter=0.1\n"
SOFTMAX = f"{PREDICT}3\n[avgpool]\n[softmax]\n"


def run(line, *words, input=None, program="darknetpy", status=0):
    """Run a command line. An exception that a user would see as a traceback fails the test."""
    arguments = [*line.split(" "), *map(str, words)]
    result = CliRunner().invoke(main, arguments, input, catch_exceptions=False, prog_name=program)
    assert result.exit_code == status, result.output
    return result


def set_length(steps, head=YOLO):
    Path("net.cfg").write_text(NET.format(steps) + BACKBONE + head)


def _trained_project(root, kind, steps):
    """Lay out a folder as Darknet's README says, and train in it."""
    write_squares(root / "data" / "obj", classifier=kind == "classifier")
    for split in ("train", "valid"):
        images = sorted((root / "data" / "obj" / split).rglob("*.png"))
        (root / "data" / f"{split}.txt").write_text("".join(f"{image.relative_to(root)}\n" for image in images))
    (root / "data" / "obj.names").write_text("\n".join(COLOURS))
    names = "names" if kind == "detector" else "labels"
    lines = "classes = 3", "train = data/train.txt", "valid = data/valid.txt", f"{names} = data/obj.names"
    (root / "data" / "obj.data").write_text("\n".join([*lines, "backup = backup/", ""]))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        set_length(steps, YOLO if kind == "detector" else SOFTMAX)
        result = run(f"{kind} train data/obj.data net.cfg -dont_show", "-map" if kind == "detector" else "-topk")
    (root / "train.log").write_text(result.stdout)
    return root


@pytest.fixture(scope="session")
def trained_detector(tmp_path_factory):
    return _trained_project(tmp_path_factory.mktemp("darknet"), "detector", 1000)


@pytest.fixture(scope="session")
def trained_classifier(tmp_path_factory):
    return _trained_project(tmp_path_factory.mktemp("darknet"), "classifier", 120)


@pytest.fixture
def project(trained_detector, tmp_path, monkeypatch):
    """The working folder is a copy of a project whose detector has been trained."""
    monkeypatch.chdir(shutil.copytree(trained_detector, tmp_path / "project"))


@pytest.fixture
def classifier_project(trained_classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_classifier, tmp_path / "project"))
