"""A file that cannot be imported gets its cause, and nothing is written."""

import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import darknetpy
from darknetpy.zoo.onnx import source
from tests.zoo.onnx import graphs

FILE = Path("a.onnx")


def refusal(cli, path=FILE):
    result = cli("convert", path, "--to", "darknetpy", "--out", "out")
    assert result.exit_code == 1 and not Path("out").exists() and result.stderr.startswith(f"Error: {path}: ")
    return result.stderr


def test_an_operator_is_named_with_its_node(cli):
    assert re.search(
        r"node '/Erf_\d+' \('Erf'\): darknetpy has no section", refusal(cli, graphs.classifier(FILE, "Erf"))
    )


def test_other_tasks(cli):
    assert "for rotated boxes" in refusal(cli, graphs.anchor_free(FILE, task="obb"))
    assert "masks, keypoints and rotated boxes" in refusal(cli, graphs.anchor_free(FILE, extra=1))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: setattr(model.graph.node[1], "op_type", "QuantizeLinear"), "the graph is quantised"),
        (lambda model: model.graph.node[0].input.__setitem__(0, model.graph.node[2].output[0]), "part of a cycle"),
        (lambda model: setattr(model.opset_import[0], "version", 9), "opset 9 is too old"),
        (lambda model: setattr(model.graph.input[0].type.tensor_type.shape.dim[2], "dim_value", 10**9), "smaller"),
        (lambda model: setattr(model.graph.initializer[0], "raw_data", b"abcd"), "is damaged"),
    ],
)
def test_a_bad_graph(cli, edit, message):
    assert message in refusal(cli, graphs.edited(graphs.anchor_free(FILE), edit))


def test_a_huge_graph(cli, monkeypatch):
    monkeypatch.setattr(source, "MAX_NODES", 10)
    assert "the limit is 10" in refusal(cli, graphs.anchor_free(FILE))


def test_external_data_comes_only_from_the_models_folder(cli):
    Path("inner").mkdir()
    path = Path("inner/a.onnx")
    onnx.save(onnx.load(graphs.anchor_free(path)), path, save_as_external_data=True, location="a.data")
    assert darknetpy.load(path).model.classes == 3
    Path("inner/a.data").rename("a.data")
    assert "cannot read its weights from 'a.data'" in refusal(cli, path)
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "../a.data" if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(cli, path)


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_imported_or_refused(cli, seed):
    content, rng = bytearray(graphs.anchor_free(FILE, areas=1).read_bytes()), np.random.default_rng(seed)
    for place in rng.integers(9000, size=2):  # The nodes come before the weights.
        content[place] = rng.integers(256)
    FILE.write_bytes(content[: len(content) if seed % 8 else rng.integers(len(content))])
    result = cli("convert", FILE, "--to", "darknetpy", "--out", "out")
    assert (result.exit_code, Path("out").exists()) in ((0, True), (1, False))


def test_a_pytorch_checkpoint_gets_the_command_that_exports_it(cli):
    with zipfile.ZipFile("mine.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02")
    for words in (
        ["detect", "mine.pt", "a.jpg"],
        ["train", "mine.pt", "."],
        ["convert", "mine.pt", "--to", "darknetpy", "--out", "o"],
    ):
        assert "yolo export model=mine.pt format=onnx" in cli(*words).stderr
