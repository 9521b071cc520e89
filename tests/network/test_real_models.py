"""Other people's cfgs and weights."""

import tracemalloc

import numpy as np
import pytest

import darknetpy
from darknetpy import DarknetError
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model


def refusals(paths):
    found = {}
    for path in paths:
        try:
            build_model(read_cfg(path))
        except DarknetError as error:
            found[path.name] = str(error)
    return found


def test_every_stock_cfg_builds_but_the_contrastive_one(real):
    paths = sorted((real / "stock-cfgs").rglob("*.cfg"))
    assert len(paths) == 192
    ((name, message),) = refusals(paths).items()
    assert name == "yolov4-tiny_contrastive.cfg" and "contrastive changes the result" in message


def test_building_allocates_no_net(real):
    tracemalloc.start()
    model = build_model(read_cfg(real / "stock-cfgs/pjreddie/yolov1.cfg"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(param.size for param in model.graph.params()) > 10**8 and peak < 10**7


def test_users_cfgs_build_or_name_the_cause(real):
    found = refusals((real / "user-files").rglob("*.cfg"))
    assert found.keys() == {"nist.cfg", "lenetspp.cfg"}
    assert "the first section is [conv], not [net]" in found["nist.cfg"]
    assert "unknown section [centerloss]" in found["lenetspp.cfg"]


def test_trained_models_are_saved_byte_for_byte(real, device, tmp_path):
    cfgs = sorted((real / "darknet-models").glob("*/*.cfg"))
    assert len(cfgs) >= 7
    for cfg in cfgs:
        (weights,) = [*cfg.parent.glob("*.weights"), *cfg.parent.glob("*.backup")]
        darknetpy.load(cfg, weights, device=device).save(tmp_path / "saved.weights")
        assert (tmp_path / "saved.weights").read_bytes() == weights.read_bytes(), cfg


def test_reorg_agrees_with_opencv(real, device):
    folder = real / "opencv-layers/darknet"
    y = darknetpy.load(folder / "reorg.cfg", device=device).forward(np.load(folder / "reorg.input.npy"))
    assert y == pytest.approx(np.load(folder / "reorg.npy"))
