import re

import pytest
from click.testing import CliRunner

from darknetpy.cli import main
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.profiling import profile

CFG = """[net]
width=32
height=32
channels=3
[convolutional]
filters=8
size=3
pad=1
activation=leaky
[maxpool]
stride=2
[avgpool]
[softmax]
"""


@pytest.mark.parametrize("flags", [[], ["--train", "--batch", "3"]])
def test_each_layer_gets_a_row(flags, tmp_path):
    (tmp_path / "net.cfg").write_text(CFG)
    result = CliRunner().invoke(main, ["bench", str(tmp_path / "net.cfg"), "--seconds", "0", "--threads", "1", *flags])
    assert result.exit_code == 0, result.output
    assert re.search(r"0 +convolutional +32x32x8 +[\d.]+ +\d+ +\d+%", result.stdout)
    assert re.search(r"1 +maxpool +16x16x8 *\n", result.stdout), "the pooling is fused, so it has no time"
    assert re.search(r"peak: [1-9]\d* GFLOP/s with \w+ on 1 thread", result.stdout)


@pytest.mark.parametrize(
    ("key", "products"),
    [
        ("", [0, 2, 3, 3]),
        ("stopbackward=1", [0, 1, 1, 2]),
        ("onlyforward=1", [0, 1, 1, 2]),
        ("learning_rate=0", [0, 2, 2, 3]),
    ],
)
def test_training_counts_only_the_products_that_run(tmp_path, key, products):
    conv = "[convolutional]\nfilters=8\nsize=3\npad=1\nactivation=leaky\n"
    head = CFG.partition("[convolutional]")[0]
    (tmp_path / "net.cfg").write_text(f"{head}[maxpool]\nstride=2\n{conv}{conv}{key}\n{conv}[avgpool]\n[softmax]\n")
    model = build_model(read_cfg(tmp_path / "net.cfg"))
    for training, expected in ((True, products), (False, [0, 1, 1, 1])):
        layers = profile(model, 2, training, 1, 0, "float32").layers
        assert [layer.flops for layer in layers[:4]] == [n * one for n, one in zip(expected, model.flops, strict=False)]
