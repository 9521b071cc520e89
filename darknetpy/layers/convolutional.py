from collections.abc import Sequence
from dataclasses import replace

from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Op, Param, Tensor
from darknetpy.graph.ops import BinaryConvolution, Convolution, Pair
from darknetpy.layers.base import Context, Layer, Stored, register
from darknetpy.layers.options import Dialect, option
from darknetpy.layers.parts import (
    BATCH_NORM_ARRAYS,
    MAX_WINDOW,
    Block,
    activation_option,
    batch_norm_params,
    blur,
    check_fits,
    constant,
    init_weights,
    normal,
    pair,
    uniform,
)

MAX_CONNECTIONS = 1 << 20


class ConvBase(Layer):
    """The keys that [convolutional] and [crnn] share."""

    size: int = option(1, "Kernel size", minimum=1, maximum=MAX_WINDOW)
    stride: int = option(1, "Stride of the window", minimum=1, maximum=MAX_WINDOW)
    pad: bool = option(False, "Pad by half of `size`; overrides `padding`")
    padding: int = option(0, "Zero padding on each side", minimum=0, maximum=MAX_WINDOW)
    dilation: int = option(1, "Spacing of the kernel's taps", minimum=1, maximum=MAX_WINDOW)
    groups: int = option(1, "Number of groups in a grouped convolution", minimum=1)
    xnor: bool = option(False, "Use only the signs of the input and the weights")
    batch_normalize: bool = option(False, "Apply batch norm before the activation")
    activation: str = activation_option("logistic")

    def convolution(self, context: Context, channels: int, filters: int, stride: Pair) -> Convolution:
        groups = 1 if self.xnor and context.dialect is not Dialect.PJREDDIE else self.groups
        if channels % groups or filters % groups:
            raise context.error(
                "groups", f"groups={groups} must divide both its {channels} input channels and its {filters} filters"
            )
        size, padding, dilation = self.window(context)
        return Convolution(filters, size, stride, padding, dilation, groups)

    def window(self, context: Context) -> tuple[Pair, Pair, int]:
        """Return the kernel size, the padding in pixels, and the dilation."""
        padding = self.size // 2 if self.pad else self.padding
        dilation = 1 if self.size == 1 else self.dilation
        if dilation > 1 and 2 * padding != self.size - 1:
            raise context.error("dilation", "Darknet defines dilation only for an odd size with pad=1; use these")
        return (self.size,) * 2, (padding * dilation,) * 2, dilation

    def block(self, context: Context, op: Convolution, channels: int, prefix: str = "") -> Block:
        fan_in, fan_out = (op.size[0] * op.size[1] * count // op.groups for count in (channels, op.filters))
        distribution = normal if context.dialect is Dialect.PJREDDIE else uniform
        init = init_weights(context, distribution((2 / fan_in) ** 0.5), fan_in, fan_out)
        biases = context.param(prefix + "biases", (op.filters,), constant(0))
        norm_params = batch_norm_params(context, op.filters, prefix) if self.batch_normalize else []
        suits_muon = self.batch_normalize and op.groups == 1 and not (op.links or self.xnor)
        weights = context.param(
            prefix + "weights", _weights_shape(op, channels), init, decay=True, suits_muon=suits_muon
        )
        return Block(self.conv_op(op), weights, biases, norm_params, self.activation)

    def conv_op(self, op: Convolution) -> Op:
        return BinaryConvolution(op) if self.xnor else op


@register("convolutional", "conv")
class Convolutional(ConvBase):
    """A 2D convolution, then batch norm or a bias, then the activation."""

    ignored = ("angle", "bin_output", "dot", "stream", "wait_stream")
    refused = dict.fromkeys(("binary", "cbn", "coordconv", "rotate", "stretch", "stretch_sway", "sway"), 0)
    refused_in_training = dict.fromkeys(("assisted_excitation", "grad_centr", "reverse"), 0)

    filters: int = option(1, "Output channels", minimum=1)
    stride_x: int | None = option(None, "Horizontal `stride`", minimum=1, maximum=MAX_WINDOW)
    stride_y: int | None = option(None, "Vertical `stride`", minimum=1, maximum=MAX_WINDOW)
    size_x: int | None = option(None, "Horizontal `size`; our own key", minimum=1, maximum=MAX_WINDOW)
    size_y: int | None = option(None, "Vertical `size`; our own key", minimum=1, maximum=MAX_WINDOW)
    padding_x: int | None = option(
        None, "Left and right padding, not scaled by `dilation`; our own key", minimum=0, maximum=MAX_WINDOW
    )
    padding_y: int | None = option(None, "Top and bottom padding; our own key", minimum=0, maximum=MAX_WINDOW)
    antialiasing: int = option(0, "Run at stride 1, then apply a strided blur: 1 is 3x3, 2 is 2x2", minimum=0)
    share_index: int | None = option(None, "Share the weights of that layer, and store none")
    flipped: bool = option(False, "The weights file holds the filters transposed")
    connections: str = option(
        "", "Connection table: the input channels of each filter, as in `0 1 2, 1 2 3`; our own key"
    )

    def forward(self, context: Context) -> Tensor:
        x = context.input
        stride = (self.stride_y or self.stride, self.stride_x or self.stride)
        op = self.convolution(context, x.shape.c, self.filters, (1, 1) if self.antialiasing else stride)
        check_fits(context, op, x)
        if self.connections:
            op = replace(op, links=self._connection_table(context, x.shape.c // op.groups))
        if self.share_index is None:
            block = self.block(context, op, x.shape.c)
        else:
            block = self._shared_block(context, op, context.earlier("share_index", self.share_index))
        y = block.apply(context, x)
        return blur(context, y, self.antialiasing, stride) if self.antialiasing else y

    def window(self, context: Context) -> tuple[Pair, Pair, int]:
        if (self.size_x, self.size_y, self.padding_x, self.padding_y) == (None,) * 4:
            return super().window(context)
        size = pair(self.size, self.size_y, self.size_x)
        down, across = (self.dilation * (side // 2 if self.pad else self.padding) for side in size)
        padding = (
            down if self.padding_y is None else self.padding_y,
            across if self.padding_x is None else self.padding_x,
        )
        return size, padding, 1 if size == (1, 1) else self.dilation

    def _connection_table(self, context: Context, channels: int) -> tuple[tuple[bool, ...], ...]:
        rows = [set(row.split()) for row in self.connections.split(",")]
        if len(rows) != self.filters:
            counts = f"connections has {len(rows)} lists for {self.filters} filters"
            raise context.error("connections", f"{counts}; put commas between filters, and spaces between channels")
        if self.filters * channels > MAX_CONNECTIONS:
            raise context.error(
                "connections", f"a table may have {MAX_CONNECTIONS:,} cells at most; use groups instead"
            )
        known = [str(channel) for channel in range(channels)]
        if unknown := sorted(set().union(*rows).difference(known)):
            raise context.error("connections", f"there is no channel {unknown[0][:20]!r}; use 0 to {channels - 1}")
        return tuple(tuple(channel in row for channel in known) for row in rows)

    def _shared_block(self, context: Context, op: Convolution, owner: int) -> Block:
        while isinstance(other := context.layers[owner], Convolutional) and other.share_index is not None:
            owner = other.share_index + (owner if other.share_index < 0 else 0)
        params = {param.name: param for param in context.earlier_params[owner]}
        needed = _weights_shape(op, context.input.shape.c)
        if not (isinstance(other, Convolutional) and {"weights", "biases"} <= params.keys()):
            raise context.error("share_index", f"layer {owner} is not a convolution with weights of its own; name one")
        if params["weights"].shape != needed:
            raise context.error("share_index", f"layer {owner} is not a convolution with weights of shape {needed}")
        if self.batch_normalize and not other.batch_normalize:
            raise context.error("share_index", f"layer {owner} has no batch norm to share; set batch_normalize in both")
        norm_params = [params[name] for name in BATCH_NORM_ARRAYS if self.batch_normalize]
        return Block(self.conv_op(op), params["weights"], params["biases"], norm_params, self.activation)

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        return [Stored(param, transposed=self.flipped and param.name == "weights") for param in params]


def _weights_shape(op: Convolution, channels: int) -> tuple[int, ...]:
    return (op.filters, channels // op.groups, *op.size)
