"""Every layer's and operation's backward pass against finite differences, and the fast back ends against both."""

import numpy as np
import pytest

from darknetpy.backends import create_store
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.graph import ops
from darknetpy.graph.graph import Graph, Op, Param, Shape, ShapedOp, Tensor
from darknetpy.layers.base import LAYERS
from darknetpy.layers.heads.base import Head
from darknetpy.layers.parts import ACTIVATIONS, constant
from tests.nets import INPUT, inputs_for, model_of, randomize

CONV = "conv filters=4 size=3 pad=1 activation=tanh"
PREPARED = "input_padding=1 input_scale=1,2,3,4 input_shift=-1"
NETS = [
    [CONV],  # with a prepared input
    *([f"activation activation={name}"] for name in ACTIVATIONS),
    ["conv filters=5 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"],
    ["conv filters=6 size=2 groups=2 padding=2 stride_x=3"],
    ["conv filters=3 size=3 pad=1 dilation=2"],
    ["conv filters=3 size=3 pad=1 stride=2 antialiasing=1"],
    [CONV + " batch_normalize=1", CONV + " batch_normalize=1 share_index=0", CONV + " share_index=-1"],
    ["deconv filters=3 size=4 stride=2 padding=1 batch_normalize=1"],
    ["local filters=3 size=3 stride=2 pad=1"],
    ["local filters=2 size=2"],
    ["connected output=5", "connected output=3 batch_normalize=1"],
    ["implicit filters=3 atoms=2"],
    ["batchnorm"],
    ["lrn size=3 alpha=0.01 kappa=2"],
    ["lrn size=4 alpha=0.01 kappa=2"],
    ["l2norm"],
    ["maxpool size=3 stride=2"],
    ["maxpool size=2 stride=2 antialiasing=2"],
    ["maxpool maxpool_depth=1 out_channels=3"],
    ["local_avgpool size=3 stride_x=2"],
    ["local_avgpool size=2 stride=2 trainable=1 activation=tanh"],
    ["conv filters=3 size=2 connections=0,3,1"],
    ["avgpool"],
    ["upsample stride=3 scale=0.5"],
    ["upsample stride=-3 scale=0.5"],
    ["reorg stride=2"],
    ["reorg stride=2 reverse=1"],
    ["reorg flatten=1"],
    ["reorg extra=2"],
    ["reorg3d stride=2"],
    ["empty", "dropout probability=0.4"],
    [CONV, CONV, "route layers=0,-1,0 groups=2 group_id=1"],
    [CONV, "maxpool stride=2", "route layers=0,1", "connected output=3"],
    [CONV, CONV, "shortcut from=0,-1 activation=mish"],
    ["conv filters=3", "conv filters=7", CONV, "shortcut from=0,1"],
    ["conv filters=5", "conv filters=3 stride=2", "shortcut from=0 alpha=0.5 beta=2"],
    ["conv filters=3 stride=2", "upsample", CONV, "shortcut from=0"],
    [CONV, CONV, "shortcut from=0 weights_type=per_feature"],
    [CONV, CONV, "shortcut from=0 weights_type=per_channel weights_normalization=relu"],
    [
        "conv filters=3",
        "conv filters=7",
        CONV,
        "shortcut from=0,1 weights_type=per_channel weights_normalization=softmax",
    ],
    [CONV, CONV, "sam from=0"],
    [CONV, "avgpool", "scale_channels from=0 activation=swish"],
    [CONV, "conv filters=1", "scale_channels from=0 scale_wh=1"],
    ["rnn output=3 hidden=5 batch_normalize=1 shortcut=1 logistic=2"],
    ["crnn output=3 hidden=2 pad=1 activation=tanh"],
    ["gru output=5", "gru output=3 tanh=1 batch_normalize=1"],
    ["lstm output=5"],
    ["conv filters=6 size_x=3 size_y=2 padding_x=0 padding_y=3 dilation=2 groups=2"],
    *(
        [f"conv filters=4 size=3 pad=1 activation=relu negative_slope={slope}", "max stride=2"]
        for slope in (0.3, -2, 2)
    ),
    ["prelu", "prelu channel_shared=1"],
    ["conv filters=14 activation=linear", "attention heads=2 key_size=2"],
    ["conv filters=5 activation=linear", "upsample", "attention key_size=1 areas=4"],
    ["pooling size_x=3 size_y=2 stride=2 padding_y=1"],
    ["pooling pool=ave size=3 stride_x=2 stride_y=3 padding=1"],
    ["pooling global_pooling=1"],
    ["reshape shape=0,2,-1,3", "flatten axis=2"],
    *([f"axis_softmax axis={axis}"] for axis in (0, 2, -1)),
    ["connected output=5 axis=3", "connected output=3 axis=2"],
    ["local_response size=3 alpha=0.5 k=2"],
    ["local_response size=3 alpha=0.5 within_channel=1"],
    ["scale", "scale axis=2", "scale num_axes=0", "scale axis=2 num_axes=-1 activation=tanh"],
    [CONV, "conv filters=4 size_x=3", "route layers=0,1,0 axis=3"],
    *([CONV, CONV, CONV, f"eltwise from=0,1 operation={name} coeff=2,1,-1"] for name in ("sum", "prod", "max")),
    ["conn output=5", "conn output=5", "conn output=5 weights_from=1", "conn output=5 biases_from=0"],
]
each_net = pytest.mark.parametrize("layers", NETS, ids=[layers[-1] for layers in NETS])
BATCH = 12
SEEDS = np.arange(BATCH, dtype=np.uint32)


def training_graph(layers, dialect=None):
    model = model_of(*layers, net=f"{INPUT} time_steps=3 {PREPARED * (layers == [CONV])}", dialect=dialect)
    graph = model.trace(BATCH, training=True).graph
    graph.input_gradient = True
    return model, graph


def weighting(graph):
    return np.random.default_rng(2).normal(size=(BATCH, *graph.outputs[0].shape)).astype(np.float32)


def run(store, graph, x):
    """The output, dL/dx and each parameter's gradient, for L = the output times fixed weights."""
    program = store.compile(graph)
    program.forward(x, SEEDS)
    y = program.copy_output(graph.outputs[0])
    program.backward({graph.outputs[0]: weighting(graph)})
    gradients = {param: store.read(param, "gradients") for param in graph.params() if param.trainable}
    return y, program.input_gradient().copy(), gradients


def check_against_differences(store, graph, x):
    _, dx, gradients = run(store, graph, x)
    program, rng, step = store.compile(graph), np.random.default_rng(3), 1e-7

    def loss():
        program.forward(x, SEEDS)
        return (program.output(graph.outputs[0]) * weighting(graph)).sum()

    for values, gradient in [(x, dx), *((store.view(param), gradient) for param, gradient in gradients.items())]:
        for direction in rng.normal(size=(2, *values.shape)):
            values += step * direction
            above = loss()
            values -= 2 * step * direction
            below = loss()
            values += step * direction
            assert (gradient * direction).sum() == pytest.approx((above - below) / (2 * step), rel=1e-4, abs=1e-5)


def check_net(layers, dialect=None):
    model, graph = training_graph(layers, dialect)
    store = ReferenceStore(graph, np.float64)
    randomize(model, store)
    check_against_differences(store, graph, 3 * inputs_for(model, BATCH).astype(np.float64))


@each_net
def test_gradient_matches_finite_differences(layers):
    check_net(layers)


def test_pjreddie_batch_norm_gradient():
    check_net([CONV + " batch_normalize=1", "batchnorm"], dialect="pjreddie")


def test_batch_norm_gradient_at_inference():
    model = model_of(CONV + " batch_normalize=1")
    graph = model.trace(BATCH).graph
    graph.input_gradient = True
    store = ReferenceStore(graph, np.float64)
    randomize(model, store)
    check_against_differences(store, graph, inputs_for(model, BATCH).astype(np.float64))


@each_net
def test_fast_back_ends_agree_with_the_reference(layers, fast_device):
    model, graph = training_graph(layers)
    results = []
    for store in (ReferenceStore(graph, np.float64), create_store(fast_device, graph)):
        randomize(model, store)
        y, dx, gradients = run(store, graph, inputs_for(model, BATCH))
        results.append([y, dx, *gradients.values()])
    for expected, got in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4 * max(np.abs(expected).max(), 1))


def test_binary_convolution_passes_the_gradient_through_its_signs():
    plain, shape = ops.Convolution(3, (3, 3), padding=(1, 1)), Shape(2, 4, 5)
    param, rng = Param(0, "weights", (3, 2, 3, 3), constant(0)), np.random.default_rng(0)
    x, weights = rng.normal(size=(BATCH, *shape)), rng.normal(size=param.shape)
    binary_weights = np.sign(weights) * np.abs(weights).mean(axis=(1, 2, 3), keepdims=True)

    def results(op, x, weights):
        graph = Graph(Tensor(BATCH, shape), training=True, input_gradient=True)
        graph.outputs.append(graph.apply(op, graph.input, params=[param]))
        store = ReferenceStore(graph, np.float64)
        store.write(param, weights)
        return run(store, graph, x)

    y, dx, gradients = results(ops.BinaryConvolution(plain), x, weights)
    plain_y, plain_dx, plain_gradients = results(plain, np.sign(x), binary_weights)
    np.testing.assert_allclose(y, plain_y)
    np.testing.assert_allclose(dx, plain_dx * (np.abs(x) < 1))
    np.testing.assert_allclose(gradients[param], plain_gradients[param])


def test_every_layer_and_operation_is_checked():
    models, graphs = zip(*map(training_graph, NETS), strict=True)
    layers = {layer for layer in LAYERS.values() if not issubclass(layer, Head)}
    assert layers - {type(layer) for model in models for layer in model.layers} == {LAYERS["crop"]}
    declared = {op for op in vars(ops).values() if isinstance(op, type)}
    operations = {op for op in declared if issubclass(op, Op)} - {Op, ShapedOp, ops.Softmax, ops.Unavailable}
    not_derivatives = {ops.HeadActivation, ops.BinaryConvolution, ops.Crop}
    assert operations - {type(node.op) for graph in graphs for node in graph.nodes} == not_derivatives
