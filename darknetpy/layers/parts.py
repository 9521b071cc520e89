"""Pieces that several layers are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Initializer, Op, Param, Tensor
from darknetpy.graph.ops import (
    Activate,
    Activation,
    AxisSoftmax,
    BatchNorm,
    Bias,
    Convolution,
    Dense,
    LeakyRelu,
    NormalizeChannels,
    Pair,
)
from darknetpy.layers.base import Context, Stored
from darknetpy.layers.options import Dialect, option

CHANNEL_ACTIVATIONS = {
    "normalize_channels": NormalizeChannels("relu"),
    "normalize_channels_softmax": NormalizeChannels("exp"),
    "normalize_channels_softmax_maxval": NormalizeChannels("exp_less_max"),
}
ACTIVATIONS: dict[str, Op] = {
    **{str(kind): Activate(kind) for kind in Activation},
    "revleaky": Activate(Activation.LEAKY),
    **CHANNEL_ACTIVATIONS,
    "softmax": AxisSoftmax(1),
}
ACTIVATION_SYNONYMS = {
    **dict.fromkeys(("identity", "none"), "linear"),
    **dict.fromkeys(("h_swish", "hswish", "hardswish"), "hard_swish"),
    **dict.fromkeys(("h_sigmoid", "hsigmoid", "hardsigmoid"), "hard_sigmoid"),
    **dict.fromkeys(("hard_tanh", "hardtanh"), "hardtan"),
    "hardmish": "hard_mish",
    "sigmoid": "logistic",
    "silu": "swish",
}
BATCH_NORM_ARRAYS = ("scales", "rolling_mean", "rolling_variance")
MAX_WINDOW = 4096  # the largest size, stride or padding


def activation_option(default: str) -> str:
    return option(default, "The function applied to the result", choices=ACTIVATIONS, synonyms=ACTIVATION_SYNONYMS)


def activate(context: Context, name: str, x: Tensor) -> Tensor:
    if slope := context.layers[context.index].negative_slope:
        if name == "relu":
            return context.graph.apply(LeakyRelu(slope), x)
        context.warn("negative_slope", "negative_slope is ignored without activation=relu; set that, or remove the key")
    return x if name == "linear" else context.graph.apply(ACTIVATIONS[name], x)


def pair(both: int, down: int | None, across: int | None) -> Pair:
    """From a key and its `_y` and `_x` forms."""
    return both if down is None else down, both if across is None else across


def constant(value: float | np.ndarray) -> Initializer:
    return lambda rng, shape: np.full(shape, value, np.float32)


def uniform(reach: float, mean: float = 0) -> Initializer:
    return lambda rng, shape: rng.random(shape, np.float32) * (2 * reach) + (mean - reach)


def normal(deviation: float) -> Initializer:
    return lambda rng, shape: rng.standard_normal(shape, np.float32) * deviation


def init_weights(context: Context, darknet: Initializer, fan_in: int, fan_out: int, scale: float = 1) -> Initializer:
    return uniform(scale * (6 / (fan_in + fan_out)) ** 0.5) if context.net.init == "xavier" else darknet


def batch_norm_params(context: Context, channels: int, prefix: str = "") -> list[Param]:
    scales, mean, variance = (prefix + name for name in BATCH_NORM_ARRAYS)
    return [
        context.param(scales, (channels,), constant(1)),
        context.param(mean, (channels,), constant(0), trainable=False),
        context.param(variance, (channels,), constant(1), trainable=False),  # Darknet's 0 overflows a new net
    ]


def batch_norm(context: Context, x: Tensor, biases: Param, others: Sequence[Param]) -> Tensor:
    op = BatchNorm(inner_epsilon=0, outer_epsilon=1e-6) if context.dialect is Dialect.PJREDDIE else BatchNorm()
    scales, mean, variance = others
    if context.is_frozen(mean.layer):  # That is another layer where the arrays are shared.
        op = replace(op, momentum=0)
    return context.graph.apply(op, x, params=(scales, biases, mean, variance))


@dataclass(frozen=True)
class Block:
    """A product with weights, then batch norm or a bias, then an activation."""

    op: Op
    weights: Param
    biases: Param
    batch_norm: Sequence[Param]
    activation: str

    def apply(self, context: Context, x: Tensor) -> Tensor:
        y = context.graph.apply(self.op, x, params=[self.weights])
        if self.batch_norm:
            y = batch_norm(context, y, self.biases, self.batch_norm)
        else:
            y = context.graph.apply(Bias(), y, params=[self.biases])
        return activate(context, self.activation, y)


def dense_block(
    context: Context,
    inputs: int,
    outputs: int,
    normalize: bool,
    activation: str,
    prefix: str = "",
    init_scale: float = 1,
    as_filters: bool = False,
) -> Block:
    biases = context.param(prefix + "biases", (outputs,), constant(0))
    init = init_weights(context, uniform(init_scale * (2 / inputs) ** 0.5), inputs, outputs, init_scale)
    shape = (outputs, inputs, 1, 1) if as_filters else (outputs, inputs)
    weights = context.param(prefix + "weights", shape, init, decay=True)
    others = batch_norm_params(context, outputs, prefix) if normalize else []
    return Block(Convolution(outputs, (1, 1)) if as_filters else Dense(outputs), weights, biases, others, activation)


def stored_dense(params: Sequence[Param], header: Header) -> list[Stored]:
    return [Stored(param, transposed=header.is_from_2015 and len(param.shape) == 2) for param in params]


def blur(context: Context, x: Tensor, antialiasing: int, stride: Pair) -> Tensor:
    """The fixed filter that takes over an antialiased layer's stride."""
    taps = np.array([0.5, 0.5] if antialiasing == 2 else [0.25, 0.5, 0.25])
    size, channels = len(taps), x.shape.c
    op = Convolution(channels, (size, size), stride, ((size - 1) // 2,) * 2, groups=channels)
    weights = Param(context.index, "blur", (channels, 1, size, size), constant(np.outer(taps, taps)), trainable=False)
    check_fits(context, op, x)
    return context.graph.apply(op, x, params=[weights])


def check_fits(context: Context, op: Op, x: Tensor) -> None:
    if min(op.output_shape(x.shape)) < 1:
        raise context.size_error("size", f"its window does not fit its {x.shape} input; enlarge the net's input")
