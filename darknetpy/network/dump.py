"""One pass through a net, with every layer's output, and on request every gradient, written as it appears."""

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
from darknetpy.network.model import Model
from darknetpy.network.network import Compiled, Network
from darknetpy.network.tracing import Trace

SEED = 0  # of dropout and the other random layers, so that two dumps can be compared


class Dumped(NamedTuple):
    entries: list[Entry]
    loss: float | None


class _TappedNetwork(Network):
    """The same parameters and the same losses, with one program: that of the tapped graph."""

    def __init__(self, net: Network, trace: Trace, taps: Mapping[Tensor, Tap]) -> None:
        vars(self).update(vars(net))
        graph, tapped = with_taps(trace.graph, taps)
        trace = replace(trace, graph=graph, outputs=tuple(tapped[y] for y in trace.outputs))
        self._only = Compiled(trace, net.store)

    def _compile(self, shape: tuple[int, ...], training: bool, offset: int = 0) -> Compiled:
        return self._only

    def run(self, x: np.ndarray, output_gradient: np.ndarray | None, rng: np.random.Generator) -> None:
        done = self._run(x, self._only.trace.graph.training, rng)
        if output_gradient is not None:
            done.program.backward({done.trace.outputs[-1]: output_gradient})


def dump(
    net: Network, x: np.ndarray, folder: Path, truths: Targets | None = None, output_gradient: np.ndarray | None = None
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
        loss, tapped = None, _TappedNetwork(net, trace, taps)
        if truths is not None:
            loss = tapped.accumulate_gradients(x, truths, rng) / len(x)
        else:
            tapped.run(x, output_gradient, rng)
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
