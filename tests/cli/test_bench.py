import re

import pytest
from click.testing import CliRunner

from darknetpy.cli import main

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
