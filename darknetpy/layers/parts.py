"""Building blocks that several layers share: activations, weight initializers and batch norm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from darknetpy.graph import ops
from darknetpy.graph.graph import Initializer, Op, Param, Tensor
from darknetpy.graph.ops import Pair
from darknetpy.layers.base import Context
from darknetpy.layers.options import Dialect, option

CHANNEL_ACTIVATIONS = {
    "normalize_channels": ops.NormalizeChannels("relu"),
    "normalize_channels_softmax": ops.NormalizeChannels("exp"),
    "normalize_channels_softmax_maxval": ops.NormalizeChannels("exp_less_max"),
}
ACTIVATIONS: dict[str, Op] = {
    **{str(kind): ops.Activate(kind) for kind in ops.Activation},
    "revleaky": ops.Activate(ops.Activation.LEAKY),
    **CHANNEL_ACTIVATIONS,
    "softmax": ops.AxisSoftmax(1),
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
    return option(default, "The activation function", choices=ACTIVATIONS, synonyms=ACTIVATION_SYNONYMS)


def activate(context: Context, name: str, x: Tensor) -> Tensor:
    if slope := context.layers[context.index].negative_slope:
        if name == "relu":
            return context.graph.apply(ops.LeakyRelu(slope), x)
        context.warn("negative_slope", "negative_slope is ignored without activation=relu; set that, or remove the key")
    return x if name == "linear" else context.graph.apply(ACTIVATIONS[name], x)


def pair(both: int, y: int | None, x: int | None) -> Pair:
    """Return (vertical, horizontal) values from a key and its optional `_y` and `_x` overrides."""
    return both if y is None else y, both if x is None else x


def constant(value: float | np.ndarray) -> Initializer:
    return lambda rng, shape: np.full(shape, value, np.float32)


def uniform(limit: float, mean: float = 0) -> Initializer:
    return lambda rng, shape: rng.random(shape, np.float32) * (2 * limit) + (mean - limit)


def normal(deviation: float) -> Initializer:
    return lambda rng, shape: rng.standard_normal(shape, np.float32) * deviation


def init_weights(context: Context, darknet: Initializer, fan_in: int, fan_out: int, scale: float = 1) -> Initializer:
    return uniform(scale * (6 / (fan_in + fan_out)) ** 0.5) if context.net.init == "xavier" else darknet


def batch_norm_params(context: Context, channels: int, prefix: str = "") -> list[Param]:
    scales, mean, variance = (prefix + name for name in BATCH_NORM_ARRAYS)
    return [
        context.param(scales, (channels,), constant(1)),
        context.param(mean, (channels,), constant(0), trainable=False),
        context.param(variance, (channels,), constant(1), trainable=False),  # Darknet's 0 overflows at inference
    ]


def batch_norm(context: Context, x: Tensor, biases: Param, norm_params: Sequence[Param]) -> Tensor:
    op = ops.BatchNorm(inner_epsilon=0, outer_epsilon=1e-6) if context.dialect is Dialect.PJREDDIE else ops.BatchNorm()
    scales, mean, variance = norm_params
    # `mean.layer` is another layer if the parameters are shared.
    if context.is_frozen(mean.layer) or context.layers[mean.layer].use_global_stats:
        op = replace(op, momentum=0)
    return context.graph.apply(op, x, params=(scales, biases, mean, variance))


@dataclass(frozen=True)
class Block:
    """A convolution or matrix multiplication, then batch norm or a bias, then an activation."""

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
            y = context.graph.apply(ops.Bias(), y, params=[self.biases])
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
    norm_params = batch_norm_params(context, outputs, prefix) if normalize else []
    return Block(
        ops.Convolution(outputs, (1, 1)) if as_filters else ops.Dense(outputs), weights, biases, norm_params, activation
    )


def blur(context: Context, x: Tensor, antialiasing: int, stride: Pair) -> Tensor:
    """Apply the fixed low-pass filter that does the striding of an antialiased layer."""
    taps = np.array([0.5, 0.5] if antialiasing == 2 else [0.25, 0.5, 0.25])
    size, channels = len(taps), x.shape.c
    op = ops.Convolution(channels, (size, size), stride, ((size - 1) // 2,) * 2, groups=channels)
    weights = Param(context.index, "blur", (channels, 1, size, size), constant(np.outer(taps, taps)), trainable=False)
    check_fits(context, op, x)
    return context.graph.apply(op, x, params=[weights])


def check_fits(context: Context, op: Op, x: Tensor) -> None:
    if min(op.output_shape(x.shape)) < 1:
        raise context.size_error("size", f"its window does not fit its {x.shape} input; enlarge the net's input")
