"""Which precision a net runs and trains in."""

import numpy as np
import pytest

import darknetpy
from darknetpy.jit.target import TARGET
from tests.training.tiny import BACKBONE, HEADS, NET, write_squares

pytestmark = pytest.mark.skipif(not TARGET.fast_pairs, reason="mixed precision is float32 on this processor")

WIDE = "[convolutional]\nfilters=64\nsize=3\npad=1\nbatch_normalize=1\nactivation=leaky\n" * 2


@pytest.fixture
def cfg(tmp_path):
    (tmp_path / "wide.cfg").write_text(NET + BACKBONE + WIDE + HEADS["yolo"])
    return tmp_path / "wide.cfg"


def test_inference_has_the_precision_of_the_cfg_unless_another_is_asked(cfg):
    x = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)
    exact, mixed = (darknetpy.load(cfg, precision=precision).forward(x) for precision in ("float32", "mixed"))
    assert 0 < abs(exact - mixed).max() < 2e-3
    np.testing.assert_array_equal(darknetpy.load(cfg).forward(x), exact)
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nprecision=mixed"))
    np.testing.assert_array_equal(darknetpy.load(cfg).forward(x), mixed)
    np.testing.assert_array_equal(darknetpy.load(cfg, precision="float32").forward(x), exact)
    with pytest.raises(darknetpy.DarknetError, match="float32 or mixed"):
        darknetpy.load(cfg, precision="half")


def test_a_run_remembers_its_precision_and_resumes_bit_for_bit(cfg, cli, tmp_path):
    def interrupt(progress):
        raise KeyboardInterrupt

    data = write_squares(tmp_path / "data", classifier=False)
    cli("train", cfg, data, "--out", "plain")
    cli("train", cfg, data, "--out", "mixed", "--precision", "mixed")
    with pytest.raises(KeyboardInterrupt):
        darknetpy.train(cfg, data, out="resumed", precision="mixed", progress=interrupt)
    cli("train", "--resume", "resumed")
    plain, mixed, resumed = ((tmp_path / run / "last.weights").read_bytes() for run in ("plain", "mixed", "resumed"))
    assert plain != mixed == resumed
