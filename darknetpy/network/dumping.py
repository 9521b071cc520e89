"""One pass through a net, with every layer's output, and on request every gradient, written as it appears."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from darknetpy.backends.base import Program
from darknetpy.backends.graph import Tensor
from darknetpy.backends.taps import Tap, with_taps
from darknetpy.formats.dump import FLOAT, INPUT, Entry, Writer, new_dump
from darknetpy.layers.heads.base import Head, LossContext, Truths
from darknetpy.network.model import Model
from darknetpy.network.network import Network
from darknetpy.network.tracing import Trace

SEED = 0  # of dropout and the other random layers, so that two dumps can be compared


class Dumped(NamedTuple):
    entries: list[Entry]
    loss: float | None


def dump(
    net: Network, x: np.ndarray, folder: Path, truths: Truths | None = None, output_gradient: np.ndarray | None = None
) -> Dumped:
    """Truths, or dL/dy of the last layer, ask for gradients. The pass is then one of training, on a net just loaded."""
    model, rng = net.model, np.random.default_rng(SEED)
    training = truths is not None or output_gradient is not None
    trace = model.trace(len(x), training=training)
    trace.graph.input_gradient = training
    tensors = [trace.graph.input, *trace.outputs]
    entries = [Entry(INPUT, x.shape)]
    entries += [_entry(model, index, "", (y.batch, *y.shape)) for index, y in enumerate(trace.outputs)]
    names = defaultdict(list)  # a layer that only hands its input on has the same tensor
    for tensor, entry in zip(tensors, entries, strict=True):
        names[tensor].append(entry.file)

    with new_dump(folder) as writer:
        taps = {
            tensor: Tap(partial(_write, writer, files), partial(_write, writer, list(map(_gradient_name, files))))
            for tensor, files in names.items()
        }
        graph, tapped = with_taps(trace.graph, taps)
        program = net.store.compile(graph)
        program.forward(x, rng.integers(2**32, size=len(x), dtype=np.uint32))
        loss, outputs = None, [tapped[y] for y in trace.outputs]
        if truths is not None:
            context = LossContext(net.seen + len(x), model.input_shape[1:], rng)
            loss = _backward_from_heads(model, program, outputs, truths, context) / len(x)
        elif output_gradient is not None:
            program.backward({outputs[-1]: output_gradient})
        if training:
            entries += _finish_gradients(net, trace, entries, writer)
        writer.finish(entries, training=training, loss=loss if loss is None or np.isfinite(loss) else str(loss))
    return Dumped(entries, loss)


def _entry(model: Model, layer: int, suffix: str, shape: tuple[int, ...]) -> Entry:
    return Entry(f"{layer:03}{suffix}.f32", shape, layer, model.layers[layer].kind)


def _gradient_name(file: str) -> str:
    return file.replace(".f32", ".gradient.f32")


def _write(writer: Writer, files: Sequence[str], values: np.ndarray) -> None:
    for file in files:
        writer.write(file, values)


def _backward_from_heads(
    model: Model, program: Program, outputs: Sequence[Tensor], truths: Truths, context: LossContext
) -> float:
    costs, gradients = [], dict[Tensor, np.ndarray]()
    for index in model.heads:
        y = outputs[index]
        cost, gradient = cast(Head, model.layers[index]).loss(program.output(y), truths, context)
        costs.append(cost)
        gradients[y] = gradients.get(y, 0) + gradient
    program.backward(gradients)
    return sum(costs) / len(costs)


def _finish_gradients(net: Network, trace: Trace, forward: Sequence[Entry], writer: Writer) -> list[Entry]:
    """Write the parameters' gradients, and zeros for outputs that none reached. Lists all, last layer first."""
    entries, reached = [], set(writer.written)
    for value in reversed(forward):
        entries.append(value._replace(file=_gradient_name(value.file)))
        if entries[-1].file not in reached:
            writer.write(entries[-1].file, np.zeros(value.shape, FLOAT))
        for param in () if value.layer is None else trace.params[value.layer]:
            if param.trainable:
                entries.append(_entry(net.model, param.layer, f".{param.name}.gradient", param.shape))
                writer.write(entries[-1].file, net.store.read(param, "gradients"))
    return entries
