"""What the heads say about a cfg that does not fit."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.formats.cfg import parse_cfg, read_cfg
from darknetpy.layers.base import LAYERS
from darknetpy.layers.options import keys_of
from darknetpy.network.model import build_model
from tests.layers.heads.bare import DETECTORS, TREE, loss_of, model_of, output_of, random_truths, section, write_tree

NET = "[net]\nwidth=8\nheight=8\nchannels=3\n"
SIX = {"classes": 3, "num": 6, "mask": (0, 1, 2), "anchors": tuple(range(1, 13))}
TREE_HEADS = [("softmax", {}, 9), ("region", {"classes": 9, "anchors": (1, 1)}, 14)]


def fed(name, keys, prediction_layer="[convolutional]\nfilters=24\nactivation=linear\n"):
    return build_model(parse_cfg(NET + prediction_layer + section(name, keys), "net.cfg")).layers[-1]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("yolo", SIX | {"classes": 2}, r"net.cfg:6: filters=24 .* line 8: 2 classes and 3 masks need \(2\+5\)x3 = 21"),
        ("Gaussian_yolo", SIX, r"net.cfg:6: .*\(3\+9\)x3 = 36; set filters=36"),
        ("region", {"classes": 3, "num": 1, "anchors": (1, 1)}, r"net.cfg:6: .*\(3\+5\)x1 = 8; set filters=8"),
        ("detection", {"classes": 3, "coords": 4}, r"net.cfg:9: .*gives 1536, but .* = 392"),
        ("yolo", SIX | {"mask": (4, 5, 6)}, r"net.cfg:11: mask names anchor 6, but num=6 allows 0\.\.5"),
        ("yolo", SIX | {"mask": (-1, 0, 1)}, "net.cfg:11: mask must be at least 0"),
        ("yolo", SIX | {"anchors": tuple(range(1, 12))}, "net.cfg:12: anchors has 11 values, and num=6 needs 12"),
        ("yolo", SIX | {"anchors": tuple(range(-1, 11))}, "net.cfg:12: anchors must be at least"),
        ("yolo", SIX | {"num": 10**9}, "num must be at most 1024"),
        ("yolo", SIX | {"counters_per_class": (5, 6)}, "net.cfg:13: counters_per_class has 2 values for 3 classes"),
        ("yolo", SIX | {"iou_loss": "cioi"}, "nearest known name is ciou"),
        ("yolo", SIX | {"nms_kind": "greedy"}, "nearest known name is greedynms"),
        ("region", {"background": 1}, "net.cfg:9: background .* not implemented"),
        ("region", {"coords": 5}, "coords .* not implemented"),
        ("detection", {}, "set coords=4"),
        ("detection", {"coords": 4, "forced": 1}, "set num=2"),
        ("detection", {"coords": 4, "objectness": 1}, "early 2015"),
        ("softmax", {"groups": 5}, "net.cfg:9: .*1536 inputs do not split into 5"),
        ("softmax", {"temperature": 0}, "temperature must be at least"),
        ("cost", {"type": "see"}, "nearest known name is sse"),
    ],
)
def test_errors(name, keys, message):
    with pytest.raises(DarknetError, match=message):
        fed(name, keys)


def test_a_first_version_head_names_the_outputs_that_it_needs():
    with pytest.raises(DarknetError, match=r"net.cfg:6: output=1470 .* 7x7x\(3\+5x2\) = 637; set output=637"):
        fed("detection", {"classes": 3, "num": 2, "coords": 4}, "[connected]\noutput=1470\n")


@pytest.mark.parametrize(
    ("keys", "warning", "anchors"),
    [
        (SIX | {"num": 4}, "anchors has 12 values, and num=4 needs 8", tuple(range(1, 9))),
        (SIX | {"num": 2}, "mask names anchor 2 though num=2, so all 6 are used", SIX["anchors"]),
        (SIX | {"mask": (1, 1, 2)}, "names an anchor twice", SIX["anchors"]),
        (SIX | {"new_coords": 1}, "activation=logistic", SIX["anchors"]),
        ({"classes": 3, "num": 3}, "has no anchors", (0.5,) * 6),
    ],
)
def test_warnings(keys, warning, anchors, caplog):
    assert fed("yolo", keys).anchors == anchors
    assert warning in caplog.text


def test_a_sound_head_gives_no_warning(caplog):
    assert fed("yolo", SIX).inputs_needed(80) == 255
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "warning"),
    [("cspx-p7-mish", "anchors has 40 values"), ("cspx-p7-mish_hp", "missing or stray comma"), ("yolo9000", "9k.tree")],
)
def test_malformed_stock_cfgs_load(real, name, warning, caplog):
    assert build_model(read_cfg(real / "stock-cfgs" / "alexeyab" / f"{name}.cfg")).is_detector
    assert warning in caplog.text


@pytest.mark.parametrize(("name", "keys", "channels"), TREE_HEADS)
@pytest.mark.parametrize("folder", ["elsewhere/data", "cfg/data", "data", "cfg"])
def test_where_a_tree_is_found(name, keys, channels, folder, tmp_path, monkeypatch):
    for needed in (folder, "cfg", "elsewhere"):
        (tmp_path / needed).mkdir(parents=True, exist_ok=True)
    write_tree(tmp_path / folder)
    monkeypatch.chdir(tmp_path / "elsewhere")
    model = model_of(name, keys | {"tree": "data/classes.tree"}, (channels, 1, 1), path=tmp_path / "cfg" / "net.cfg")
    assert model.layers[0].hierarchy.parents == TREE


@pytest.mark.parametrize(("name", "keys", "channels"), TREE_HEADS)
def test_without_its_tree_a_net_can_be_described_but_not_run(name, keys, channels):
    model = model_of(name, keys | {"tree": "absent.tree"}, (channels, 1, 1))
    assert model.classes == 9
    with pytest.raises(DarknetError, match=r"net.cfg:\d+: .*'absent.tree' was not found"):
        output_of(model, np.zeros((1, channels, 1, 1)))


@pytest.mark.parametrize(("name", "keys", "channels"), TREE_HEADS)
def test_a_tree_of_another_size(name, keys, channels, tmp_path):
    with pytest.raises(DarknetError, match="the tree has 7 entries and the net 9 classes"):
        model_of(name, keys | {"tree": write_tree(tmp_path, TREE[:7])}, (channels, 1, 1))


def test_without_its_map_a_net_runs_but_does_not_train():
    model, x = model_of("yolo", SIX | {"map": "absent.map"}, (24, 1, 1)), np.zeros((1, 24, 1, 1))
    assert output_of(model, x).max() == 0.5
    with pytest.raises(DarknetError, match=r"'absent\.map' was not found"):
        loss_of(model, x, [[]])


@pytest.mark.parametrize(("truth", "message"), [(6, r"no class 6; .* 0\.\.5"), ([0, 1], "found 2 values")])
def test_bad_class_targets(truth, message):
    with pytest.raises(DarknetError, match=message):
        loss_of(model_of("softmax", {}, (6, 1, 1)), np.zeros((1, 6, 1, 1)), [truth])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*DETECTORS, "softmax", "cost"])
def test_any_value_of_any_key_works_or_is_refused(name):
    keys, shape = DETECTORS.get(name, ({}, (6, 1, 1)))
    rng, ran = np.random.default_rng(0), 0
    x, truths = rng.normal(size=(3, *shape)).astype(np.float32), random_truths(rng, 3) if keys else [0, 1, 2]
    for key, value in product(keys_of(LAYERS[name.lower()]), [-1, 0, 1, 2, 1e-30, 3e38, 2**31 - 1, "1,1", "x"]):
        with suppress(DarknetError):
            model = model_of(name, keys | {key: value}, shape)
            assert loss_of(model, x, truths)[1].size == x.size
            if model.is_detector:
                assert (model.layers[0].decode(output_of(model, x), (32, 32), 0.1).score > 0.1).all()
            ran += 1
    assert ran > 20
