"""Recurrent layers, unrolled over `time_steps`. The batch is time-major, and every pass starts from a zero state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Param, Shape, Tensor
from darknetpy.graph.ops import Add, Affine, Concat, Constant, Multiply, Slice
from darknetpy.layers.base import Context, Layer, Stored, register
from darknetpy.layers.convolutional import ConvBase
from darknetpy.layers.options import Dialect, option
from darknetpy.layers.parts import MAX_WINDOW, Block, activate, activation_option, dense_block


def _split_time(context: Context) -> list[Tensor]:
    x, count = context.input, context.input.batch // context.net.time_steps
    return [context.graph.apply(Slice(start, count, axis=0), x) for start in range(0, x.batch, count)]


def _join_time(context: Context, steps: Sequence[Tensor]) -> Tensor:
    return context.graph.apply(Concat(axis=0), *steps)


def _unroll_rnn(
    context: Context, input_block: Block, state_block: Block, output_block: Block, shortcut: bool
) -> Tensor:
    graph, state, outputs = context.graph, None, []
    for x in _split_time(context):
        from_input = input_block.apply(context, x)
        previous = state or graph.apply(Constant(from_input.shape), x)
        state = graph.apply(Add(), from_input, state_block.apply(context, previous))
        if shortcut:
            state = graph.apply(Add(), state, previous)
        outputs.append(output_block.apply(context, state))
    return _join_time(context, outputs)


@register("rnn")
class Rnn(Layer):
    """A simple RNN of three connected layers: input to state, previous state to state, and state to output."""

    takes_vector = is_dense = True

    output: int = option(1, "Number of outputs", minimum=1)
    hidden: int | None = option(None, "State size; `output` if absent, and always for pjreddie", minimum=1)
    batch_normalize: bool = option(False, "Apply batch norm before each activation")
    activation: str = activation_option("logistic")
    logistic: int = option(0, "Activation of the previous state: 1 is logistic, 2 is loggy", minimum=0, maximum=2)
    shortcut: bool = option(False, "Add the previous state to the new one")

    def forward(self, context: Context) -> Tensor:
        hidden = self.output if self.hidden is None or context.dialect is Dialect.PJREDDIE else self.hidden
        normalize, on_state = self.batch_normalize, (self.activation, "logistic", "loggy")[self.logistic]
        input_block = dense_block(context, context.input.shape.size, hidden, normalize, self.activation, "input.")
        state_block = dense_block(context, hidden, hidden, normalize, on_state, "self.")
        output_block = dense_block(context, hidden, self.output, normalize, self.activation, "output.")
        return _unroll_rnn(context, input_block, state_block, output_block, self.shortcut)


@register("crnn")
class Crnn(ConvBase):
    """`[rnn]` with convolutions in place of connected layers."""

    size: int = option(3, "Kernel size", minimum=1, maximum=MAX_WINDOW)
    pad: bool = option(False, "Pad by half of `size`; overrides `padding`", pjreddie=True)
    output: int = option(1, "Output channels", minimum=1)
    hidden: int = option(1, "Channels of the state", minimum=1)
    output_filters: int | None = option(None, "pjreddie's name for `output`; it implies `pad`", minimum=1)
    hidden_filters: int | None = option(None, "pjreddie's name for `hidden`; it implies `pad`", minimum=1)
    shortcut: bool = option(False, "Add the previous state to the new one")

    def forward(self, context: Context) -> Tensor:
        x, hidden = context.input, self.hidden_filters or self.hidden
        layer = replace(self, pad=True) if self.hidden_filters or self.output_filters else self
        blocks = []
        for prefix, channels, filters in (
            ("input.", x.shape.c, hidden),
            ("self.", hidden, hidden),
            ("output.", hidden, self.output_filters or self.output),
        ):
            op = layer.convolution(context, channels, filters, (self.stride, self.stride))
            if op.output_shape(x.shape)[1:] != x.shape[1:]:
                raise context.error("size", "its state must keep its size; use an odd size, stride=1 and pad=1")
            blocks.append(self.block(context, op, channels, prefix))
        input_block, state_block, output_block = blocks
        return _unroll_rnn(context, input_block, state_block, output_block, self.shortcut)


class Gated(Layer):
    """Each gate has a block "w" for the state and a block "u" for the input. Their file order depends on the fork."""

    takes_vector = is_dense = True
    pjreddie_order: ClassVar[tuple[str, ...]]
    alexeyab_order: ClassVar[tuple[str, ...]]

    output: int = option(1, "Size of the state, which is the output", minimum=1)
    batch_normalize: bool = option(False, "Apply batch norm to each block")

    def blocks(self, context: Context) -> dict[str, Block]:
        inputs = {"w": self.output, "u": context.input.shape.size}
        return {
            name: dense_block(context, inputs[name[0]], self.output, self.batch_normalize, "linear", f"{name}.")
            for name in self.pjreddie_order
        }

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        order = self.alexeyab_order if header.is_from_alexeyab else self.pjreddie_order
        return super().stored(sorted(params, key=lambda param: order.index(param.name[:2])), header)


def _gate(context: Context, blocks: dict[str, Block], name: str, x: Tensor, state: Tensor, activation: str) -> Tensor:
    total = context.graph.apply(Add(), blocks[f"w{name}"].apply(context, state), blocks[f"u{name}"].apply(context, x))
    return activate(context, activation, total)


@register("gru")
class Gru(Gated):
    """Gated recurrent unit."""

    pjreddie_order = ("wz", "wr", "wh", "uz", "ur", "uh")
    alexeyab_order = ("uz", "ur", "uh", "wz", "wr", "wh")

    tanh: bool = option(False, "The candidate state passes through tanh, not logistic")

    def forward(self, context: Context) -> Tensor:
        apply, blocks, steps = context.graph.apply, self.blocks(context), _split_time(context)
        state, outputs = apply(Constant(Shape(self.output, 1, 1)), steps[0]), []
        for x in steps:
            update, reset = (_gate(context, blocks, name, x, state, "logistic") for name in "zr")
            reset_state = apply(Multiply(), state, reset)
            candidate = _gate(context, blocks, "h", x, reset_state, "tanh" if self.tanh else "logistic")
            new_part = apply(Multiply(), candidate, apply(Affine(-1, 1), update))
            state = apply(Add(), apply(Multiply(), state, update), new_part)
            outputs.append(state)
        return _join_time(context, outputs)


@register("lstm")
class Lstm(Gated):
    """Long short-term memory."""

    pjreddie_order = ("wi", "wf", "wo", "wg", "ui", "uf", "uo", "ug")
    alexeyab_order = ("wf", "wi", "wg", "wo", "uf", "ui", "ug", "uo")

    def forward(self, context: Context) -> Tensor:
        apply, blocks, steps = context.graph.apply, self.blocks(context), _split_time(context)
        state = cell = apply(Constant(Shape(self.output, 1, 1)), steps[0])
        outputs = []
        for x in steps:
            forget_gate, input_gate, output_gate = (
                _gate(context, blocks, name, x, state, "logistic") for name in "fio"
            )
            candidate = _gate(context, blocks, "g", x, state, "tanh")
            cell = apply(Add(), apply(Multiply(), cell, forget_gate), apply(Multiply(), candidate, input_gate))
            state = apply(Multiply(), activate(context, "tanh", cell), output_gate)
            outputs.append(state)
        return _join_time(context, outputs)
