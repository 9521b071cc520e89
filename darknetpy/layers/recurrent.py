"""Recurrent layers, unrolled over `time_steps`. The batch is time first, and every pass starts from a zero state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Param, Shape, Tensor
from darknetpy.graph.ops import Add, Affine, Concat, Constant, Multiply, Slice
from darknetpy.layers.base import Context, Layer, Stored, register
from darknetpy.layers.convolutional import Filtering
from darknetpy.layers.options import Dialect, option
from darknetpy.layers.parts import MAX_WINDOW, Block, activate, activation_option, dense_block, stored_dense


def _steps(context: Context) -> list[Tensor]:
    x, count = context.input, context.input.batch // context.net.time_steps
    return [context.graph.apply(Slice(start, count, axis=0), x) for start in range(0, x.batch, count)]


def _join(context: Context, steps: Sequence[Tensor]) -> Tensor:
    return context.graph.apply(Concat(axis=0), *steps)


def _run_simple(context: Context, into: Block, again: Block, out: Block, shortcut: bool) -> Tensor:
    graph, state, outputs = context.graph, None, []
    for x in _steps(context):
        fresh = into.apply(context, x)
        previous = state or graph.apply(Constant(fresh.shape), x)
        state = graph.apply(Add(), fresh, again.apply(context, previous))
        if shortcut:
            state = graph.apply(Add(), state, previous)
        outputs.append(out.apply(context, state))
    return _join(context, outputs)


@register("rnn")
class Rnn(Layer):
    """The state is a connected layer of the input plus one of the last state; a third gives the output."""

    takes_vector = True

    output: int = option(1, "Number of outputs", minimum=1)
    hidden: int | None = option(None, "Size of the state; `output` if not given, and always for pjreddie", minimum=1)
    batch_normalize: bool = option(False, "Apply batch norm before each activation")
    activation: str = activation_option("logistic")
    logistic: int = option(0, "The activation on the last state: 1 is logistic, 2 loggy", minimum=0, maximum=2)
    shortcut: bool = option(False, "Add the last state to the new one")

    def forward(self, context: Context) -> Tensor:
        hidden = self.output if self.hidden is None or context.dialect is Dialect.PJREDDIE else self.hidden
        normalize, on_state = self.batch_normalize, (self.activation, "logistic", "loggy")[self.logistic]
        into = dense_block(context, context.input.shape.size, hidden, normalize, self.activation, "input.")
        again = dense_block(context, hidden, hidden, normalize, on_state, "self.")
        out = dense_block(context, hidden, self.output, normalize, self.activation, "output.")
        return _run_simple(context, into, again, out, self.shortcut)

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        return stored_dense(params, header)


@register("crnn")
class Crnn(Filtering):
    """`[rnn]` with convolutions in place of connected layers."""

    size: int = option(3, "Side of a filter", minimum=1, maximum=MAX_WINDOW)
    pad: bool = option(False, "Pad by half of `size`, whatever `padding` says", pjreddie=True)
    output: int = option(1, "Output channels", minimum=1)
    hidden: int = option(1, "Channels of the state", minimum=1)
    output_filters: int | None = option(None, "pjreddie's name for `output`; it implies `pad`", minimum=1)
    hidden_filters: int | None = option(None, "pjreddie's name for `hidden`; it implies `pad`", minimum=1)
    shortcut: bool = option(False, "Add the last state to the new one")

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
        into, again, out = blocks
        return _run_simple(context, into, again, out, self.shortcut)


class Gated(Layer):
    """Each gate has a block "w" on the state and a block "u" on the input. The forks store them in other orders."""

    takes_vector = True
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
        return stored_dense(sorted(params, key=lambda param: order.index(param.name[:2])), header)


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
        apply, blocks, steps = context.graph.apply, self.blocks(context), _steps(context)
        state, outputs = apply(Constant(Shape(self.output, 1, 1)), steps[0]), []
        for x in steps:
            keep, recall = (_gate(context, blocks, name, x, state, "logistic") for name in "zr")
            recalled = apply(Multiply(), state, recall)
            candidate = _gate(context, blocks, "h", x, recalled, "tanh" if self.tanh else "logistic")
            taken = apply(Multiply(), candidate, apply(Affine(-1, 1), keep))
            state = apply(Add(), apply(Multiply(), state, keep), taken)
            outputs.append(state)
        return _join(context, outputs)


@register("lstm")
class Lstm(Gated):
    """Long short-term memory."""

    pjreddie_order = ("wi", "wf", "wo", "wg", "ui", "uf", "uo", "ug")
    alexeyab_order = ("wf", "wi", "wg", "wo", "uf", "ui", "ug", "uo")

    def forward(self, context: Context) -> Tensor:
        apply, blocks, steps = context.graph.apply, self.blocks(context), _steps(context)
        state = cell = apply(Constant(Shape(self.output, 1, 1)), steps[0])
        outputs = []
        for x in steps:
            forget, admit, reveal = (_gate(context, blocks, name, x, state, "logistic") for name in "fio")
            candidate = _gate(context, blocks, "g", x, state, "tanh")
            cell = apply(Add(), apply(Multiply(), cell, forget), apply(Multiply(), candidate, admit))
            state = apply(Multiply(), activate(context, "tanh", cell), reveal)
            outputs.append(state)
        return _join(context, outputs)
