import random

import pytest

from darknetpy.data.datasets.dataset import open_dataset
from darknetpy.errors import DarknetError
from tests.data.files import BOX, IMAGE, stems, warnings, write

SPLIT_LAST = {
    "images/train/a.jpg": IMAGE,
    "labels/train/a.txt": BOX,
    "images/val/b.jpg": IMAGE,
    "labels/val/b.txt": BOX,
}
SPLIT_FIRST = {
    "train/images/a.jpg": IMAGE,
    "train/labels/a.txt": BOX,
    "valid/images/b.jpg": IMAGE,
    "valid/labels/b.txt": BOX,
}
PATHS, NAMES = "train: images/train\nval: images/val\n", "names: [no, 007]\n"


@pytest.mark.parametrize(
    ("files", "text"),
    [
        (SPLIT_LAST, f"path: ../datasets/elsewhere\n{PATHS}test:\nnames:\n  1: '007'\n  0: no\n"),
        (SPLIT_LAST, f"path: set\n{PATHS}{NAMES}download: |\n  import os\n"),
        (SPLIT_LAST, f"train: /content/data/images/train\nval: [D:\\data\\images\\val]\n{NAMES}"),
        (SPLIT_LAST, NAMES),
        (SPLIT_LAST | {"t.txt": "./images/train/a.jpg"}, f"Train: t.txt\nVAL: images/val/\n{NAMES}"),
        (SPLIT_FIRST, f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n{NAMES}"),
    ],
    ids=["ultralytics", "path", "another machine", "names alone", "a list", "roboflow"],
)
def test_layouts(tmp_path, caplog, files, text):
    root = write(tmp_path / "set", files | {"data.yaml": text, "hyp.yaml": "lr: 1"})
    for source in (root, root / "data.yaml"):
        dataset = open_dataset(source)
        assert dataset.names == ("no", "007")
        assert (stems(dataset.split("train")), stems(dataset.split("valid"))) == (["a"], ["b"])
    assert not warnings(caplog)


def test_one_splits_folder_takes_its_names_from_the_yaml_above(tmp_path):
    assert open_dataset(write(tmp_path, SPLIT_LAST | {"data.yaml": NAMES}) / "images/val").names == ("no", "007")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{PATHS}{NAMES}nc: 3\n", "data.yaml:4: nc is 3, but names lists 2"),
        (f"{PATHS}names: {{1: a, 2: b}}\n", "data.yaml:3: names has no class 0"),
        (f"{PATHS}names: cat\n", "data.yaml:3: names must be a list"),
        (f"{PATHS}{NAMES}{NAMES}", "data.yaml:4: 'names' is given twice"),
        (f"{NAMES}train: nowhere\n", "data.yaml:2: there is no folder or list 'nowhere'"),
        (f"{PATHS}names:\n\t- a\n", "data.yaml:4: bad YAML"),
        (f"{PATHS}names: [!!python/object/apply:print [x]]\n", "data.yaml:3: expected one value"),
        (f"{PATHS}names: &a [*a, *a]\n", "expected one value"),
        ("names: " + "[" * 1500, "nested too deeply"),
        ("lr: 1", "lists no classes"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(DarknetError, match=message):
        open_dataset(write(tmp_path, SPLIT_LAST | {"data.yaml": text}) / "data.yaml")


def test_damaged_yaml_is_read_or_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        letters = list(f"{PATHS}nc: 2\n{NAMES}")
        letters[rng.randrange(len(letters))] = rng.choice(
            ["", *"\0\n\t\"'[]{}:,&*!#%-? é\x1b", "\n---\n", '"\\U99999999"']
        )
        try:
            outcomes.add(bool(open_dataset(write(tmp_path, SPLIT_LAST | {"data.yaml": "".join(letters)})).names))
        except DarknetError:
            outcomes.add("error")
    assert outcomes == {True, "error"}
