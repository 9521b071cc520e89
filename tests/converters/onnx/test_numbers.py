"""Exported files give the right numbers in ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

from darknetpy.backends.reference.rules import RULES as REFERENCE_RULES
from darknetpy.converters.onnx.activations import FUNCTIONS
from darknetpy.converters.onnx.exporting import export
from darknetpy.converters.onnx.heads import DECODERS
from darknetpy.converters.onnx.rules import REFUSALS, RULES
from darknetpy.converters.onnx.verify import own_outputs, run_file
from darknetpy.graph.ops import Activation
from darknetpy.layers.base import LAYERS
from darknetpy.layers.heads.base import DetectorHead
from tests.converters.onnx.cases import (
    ANCHORS,
    CASES,
    HEAD_NETS,
    LAYER_NETS,
    TREE,
    assert_same,
    conformance_case,
    real_models,
)
from tests.nets import INPUT, inputs_for, network_of


def exported(net, folder, x):
    export(net, folder)
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    return run_file(folder / "model.onnx", x)


@pytest.mark.parametrize("folder", CASES, ids=[folder.name for folder in CASES])
def test_conformance_case_gives_c_darknets_numbers(folder, tmp_path):
    net, x, expected = conformance_case(folder)
    assert_same(exported(net, tmp_path, x), expected)


@pytest.mark.parametrize("layers", LAYER_NETS + HEAD_NETS, ids=lambda layers: layers[-1])
def test_layer_or_head_at_other_batch_sizes(layers, tmp_path, tree):
    net = network_of(*layers)
    x = inputs_for(net.model, 3) * 3  # past the activations' bends
    assert_same(exported(net, tmp_path, x), own_outputs(net, x))
    assert_same(run_file(tmp_path / "model.onnx", x[:1]), own_outputs(net, x[:1]))


def test_prepared_input_and_pjreddies_batch_norm(tmp_path):
    keys = f"{INPUT} input_padding=2 input_scale=1,2,3,4 input_shift=-1"
    net = network_of("conv filters=3 size=3 batch_normalize=1", net=keys, dialect="pjreddie")
    (variance,) = (param for param in net.model.params[0] if param.name == "rolling_variance")
    net.store.write(variance, np.array([0, 1e-7, 1], np.float32))
    x = inputs_for(net.model)
    (found,), expected = exported(net, tmp_path, x), net.forward(x)
    assert_same(found.swapaxes(0, 1), expected.swapaxes(0, 1))


def test_a_tree_scores_each_node_by_its_path(tmp_path, tree):
    net = network_of("conv filters=32 activation=linear", f"region classes=11 {ANCHORS} tree=tree")
    x = inputs_for(net.model, 1)
    _, scores = exported(net, tmp_path, x)
    slot = net.forward(x)[0, :16, 0, 0]
    assert scores[0, 0, 10] == pytest.approx(slot[4] * slot[5:][[10, 8, 6, 2, 0]].prod(), rel=1e-4)
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(metadata["parents"]) == list(TREE)


def test_every_real_darknet_model(real, tmp_path):
    for net, x in real_models(real):
        assert_same(exported(net, tmp_path, x), own_outputs(net, x))


def test_every_operation_has_a_rule_or_a_refusal():
    assert set(REFERENCE_RULES) == set(RULES) | set(REFUSALS)
    assert not set(RULES) & set(REFUSALS)
    assert set(FUNCTIONS) == set(Activation)


def test_every_detector_head_has_a_decoder():
    assert {layer for layer in LAYERS.values() if issubclass(layer, DetectorHead)} == set(DECODERS)
