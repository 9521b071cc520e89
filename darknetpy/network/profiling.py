"""Timing each layer of a network on the cpu back end."""

import time
from dataclasses import dataclass

import numpy as np

from darknetpy.backends.cpu.peak import peak_flops
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.graph.graph import Graph
from darknetpy.jit.target import TARGET
from darknetpy.network.model import Model
from darknetpy.network.weights import initialize

MIN_PASSES = 3


@dataclass(frozen=True)
class LayerTime:
    """A layer's cost per image. A layer that is fused into an earlier one, or is only a view, counts with that."""

    seconds: float
    flops: int


@dataclass(frozen=True)
class Profile:
    layers: list[LayerTime]
    simd: str
    threads: int
    peak_flops: float


def flops_run(graph: Graph, layers: int) -> list[int]:
    """Return each layer's operations per image: the forward product, and one more for each gradient that is needed."""
    totals, differentiable = [0] * layers, graph.differentiable() if graph.training else set()
    for node in graph.nodes:
        if flops := node.op.flops(node.inputs[0].shape, node.output.shape):
            # Attention has no weights, and both factors of its products come from its input.
            has_gradient = node.inputs[0] in differentiable
            gradients = (node.params[0].trainable if node.params else has_gradient) + has_gradient
            totals[node.layer] += node.output.batch * flops * (1 + gradients * (node.output in differentiable))
    return [total // graph.input.batch for total in totals]


def profile(model: Model, batch: int, training: bool, threads: int | None, seconds: float, precision: str) -> Profile:
    """Measure each layer's median time on random weights and input, without the losses or the optimizer step."""
    store, graph = CpuStore(model.graph, threads), model.trace(batch, training=training).graph
    graph.precision = precision
    initialize(model, store, seed=0)
    program, x = store.compile(graph), np.random.default_rng(0).random((batch, *model.input_shape), np.float32)
    program.timed_pass(x)
    passes, end = list[list[float]](), time.perf_counter() + seconds
    while len(passes) < MIN_PASSES or time.perf_counter() < end:
        times = program.timed_pass(x)
        passes.append([times.get(index, 0.0) / batch for index in range(len(model.layers))])
    flops = flops_run(graph, len(model.layers))
    medians = np.median(passes, axis=0).tolist()
    for index in range(len(flops) - 1, 0, -1):
        if not medians[index]:
            flops[index - 1 : index + 1] = flops[index - 1] + flops[index], 0
    layers = [LayerTime(*pair) for pair in zip(medians, flops, strict=True)]
    return Profile(layers, TARGET.name, store.threads, peak_flops(store.threads))
