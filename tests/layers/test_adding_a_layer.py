"""Runs the worked example of docs/architecture.md."""

import re
from pathlib import Path
from unittest.mock import patch

import numpy as np

from darknetpy.layers.base import LAYERS
from tests.nets import network_of, values_of

PAGE = Path(__file__).parents[2] / "docs/architecture.md"


def test_the_worked_example_runs_saves_loads_and_has_right_gradients(tmp_path, monkeypatch):
    layer, use, gradient_check = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    example = {"__name__": __name__}
    with patch.dict(LAYERS):
        for block in (layer, use, gradient_check):
            exec(block, example)
        x = example["x"]
        net = network_of("empty", "activation activation=tanh", "layer_scale", net="width=8 height=8 channels=3")
        scales, biases = (values_of(net, 2)[name][:, None, None] for name in ("scales", "biases"))
        np.testing.assert_allclose(net.forward(x), x + scales * np.tanh(x) + biases, atol=1e-6)
    assert "layer_scale" not in LAYERS
