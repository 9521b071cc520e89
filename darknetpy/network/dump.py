"""Dumping one pass: each layer's output, and optionally each gradient, is written to a file as it is computed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknetpy.backends.taps import Tap, with_taps
from darknetpy.formats.dump import FLOAT, INPUT, Entry, Writer, new_dump
from darknetpy.graph.graph import Tensor
from darknetpy.layers.heads.targets import Targets
from darknetpy.network.compiled import Compiled
from darknetpy.network.model import Model
from darknetpy.network.network import Network
from darknetpy.network.tracing import Trace

SEED = 0  # fixed for dropout and the other random layers, so that two dumps can be compared


class DumpResult(NamedTuple):
    entries: list[Entry]
    loss: float | None


class _TappedNetwork(Network):
    """Shares a network's parameters and losses, but always runs the graph with the taps in it."""

    def __init__(self, net: Network, trace: Trace, taps: Mapping[Tensor, Tap]) -> None:
        vars(self).update(vars(net))
        graph, tapped = with_taps(trace.graph, taps)
        trace = replace(trace, graph=graph, outputs=tuple(tapped[y] for y in trace.outputs))
        self._tapped = Compiled(trace, net.store)

    def _compile(self, shape: tuple[int, ...], training: bool, offset: int = 0) -> Compiled:
        return self._tapped

    def run(self, x: np.ndarray, output_gradient: np.ndarray | None, rng: np.random.Generator) -> None:
        compiled = self._run(x, self._tapped.trace.graph.training, rng)
        if output_gradient is not None:
            compiled.program.backward({compiled.trace.outputs[-1]: output_gradient})


def dump(
    net: Network, x: np.ndarray, folder: Path, targets: Targets | None = None, output_gradient: np.ndarray | None = None
) -> DumpResult:
    """Dump a pass of a freshly loaded network. Given targets or the output's gradient, it is a training pass."""
    model, rng = net.model, np.random.default_rng(SEED)
    training = targets is not None or output_gradient is not None
    trace = model.trace(len(x), training=training)
    trace.graph.input_gradient = training
    tensors = [trace.graph.input, *trace.outputs]
    entries = [Entry(INPUT, x.shape)]
    entries += [_entry(model, index, "", (y.batch, *y.shape)) for index, y in enumerate(trace.outputs)]
    names = defaultdict(list)  # a layer that passes its input on shares that tensor, so it has several files
    for tensor, entry in zip(tensors, entries, strict=True):
        names[tensor].append(entry.file)

    with new_dump(folder) as writer:
        taps = {
            tensor: Tap(partial(_write, writer, files), partial(_write, writer, list(map(_gradient_name, files))))
            for tensor, files in names.items()
        }
        loss, tapped = None, _TappedNetwork(net, trace, taps)
        if targets is not None:
            loss = tapped.accumulate_gradients(x, targets, rng) / len(x)
        else:
            tapped.run(x, output_gradient, rng)
        if training:
            entries += _finish_gradients(net, trace, entries, writer)
        writer.finish(entries, training=training, loss=loss if loss is None or np.isfinite(loss) else str(loss))
    return DumpResult(entries, loss)


def _entry(model: Model, layer: int, suffix: str, shape: tuple[int, ...]) -> Entry:
    return Entry(f"{layer:03}{suffix}.f32", shape, layer, model.layers[layer].kind)


def _gradient_name(file: str) -> str:
    return file.replace(".f32", ".gradient.f32")


def _write(writer: Writer, files: Sequence[str], values: np.ndarray) -> None:
    for file in files:
        writer.write(file, values)


def _finish_gradients(net: Network, trace: Trace, forward: Sequence[Entry], writer: Writer) -> list[Entry]:
    """Write the parameters' gradients, and zeros for outputs with no gradient. Return entries, last layer first."""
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
