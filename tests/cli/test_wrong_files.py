"""Wherever a command takes a file, one of another kind is named for what it is."""

import zipfile
from pathlib import Path

import pytest

COMMANDS = """
check ZIP DATA
check CFG ZIP
train ZIP DATA
train CFG ZIP
train CFG DATA --weights ZIP
train CFG DATA --weights WEIGHTS --weights-names ZIP
train CFG DATA --solver ZIP
train CFG DATA --weights WEIGHTS --solver-state ZIP
train --resume ZIP
test ZIP DATA
test CFG ZIP DATA
test RUN ZIP
test RUN DATA --names ZIP
detect ZIP IMAGE
detect ZIP WEIGHTS IMAGE
detect CFG ZIP IMAGE
detect RUN ZIP
detect RUN IMAGE --names ZIP
info ZIP
info CFG ZIP
info CFG --plot --solver ZIP
convert ZIP --to onnx --out out
convert CFG ZIP --to pjreddie --out out
convert RUN --names ZIP --to pjreddie --out out
convert ZIP --to darknetpy --out out
convert net.prototxt ZIP --to darknetpy --out out
dump ZIP IMAGE --out out
dump RUN ZIP --out out
dump RUN IMAGE --label ZIP --out out
dump RUN IMAGE --gradient ZIP --out out
diff ZIP ZIP
diff RUN ZIP
bench ZIP
"""


@pytest.mark.parametrize("command", COMMANDS.strip().splitlines())
def test_a_zip_is_named_in_every_place(cli, detector, command):
    with zipfile.ZipFile("task.zip", "w") as archive:
        archive.writestr("a.txt", "text")
    assert Path("task.zip").stat().st_size % 4 == 0  # so that it could pass for raw floats
    Path("net.prototxt").write_text(
        'input: "x" input_shape { dim: 1 dim: 1 dim: 4 dim: 4 }\n'
        'layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } }'
    )
    places = {
        "ZIP": "task.zip",
        "RUN": detector / "run",
        "CFG": detector / "run/model.cfg",
        "WEIGHTS": detector / "run/last.weights",
        "DATA": detector / "data",
        "IMAGE": detector / "data/valid/24.png",
    }
    result = cli(*(places.get(word, word) for word in command.split()))
    assert result.exit_code == 1
    assert "task.zip: this is a zip archive" in result.stderr and "unpack it" in result.stderr


def test_another_frameworks_model_is_named(cli):
    Path("best.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    assert "best.onnx: this is not a whole ONNX model" in cli("detect", "best.onnx", "a.jpg").stderr
    assert "best.bin: this is an ONNX model" in cli("detect", Path("best.onnx").rename("best.bin"), "a.jpg").stderr


def test_raw_floats_may_begin_like_any_other_file(cli):
    Path("a.out").write_bytes(b"\xff\xd8\xff\x3f")
    assert cli("diff", "a.out", "a.out").exit_code == 0
