"""Verifies a conversion: runs both nets on one random input, and compares what should have stayed the same.

Inner layers are compared too, because a deep net's output can hide an error near its input.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknetpy.backends import create_store
from darknetpy.backends.base import Store
from darknetpy.converters.draft import Part, Values
from darknetpy.converters.report import Verification, verify_outputs
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Param, Tensor
from darknetpy.graph.ops import BinaryConvolution, Unavailable
from darknetpy.layers.heads.anchored import AnchoredHead
from darknetpy.layers.heads.assign import all_predictions, by_anchor
from darknetpy.network.model import Model
from darknetpy.network.tracing import Trace

TOLERANCE = 1e-3
MAX_COMPARED = 1 << 25  # values; keeping every feature map of a large net would take gigabytes
XNOR_SIZE, XNOR_ATTEMPTS = (32, 32), 5

Anchors = tuple[int, ...] | None  # those of a head to compare; None for all
Stores = tuple[Callable[[], Store], Callable[[], Store]]  # for source and result; lazy, to hold one at a time


def random_values(model: Model) -> Values:
    """Return random weights under which every array affects the output. They use almost no memory."""
    rng, values = np.random.default_rng(0), dict[Param, np.ndarray]()
    for layer, params in zip(model.layers, model.params, strict=True):
        for param in params:
            if len(param.shape) > 1:
                values[param] = _overlapping_rows(rng, param.shape)
            elif param.name.endswith(("scales", "variance")):
                values[param] = rng.uniform(0.5, 1.25, param.shape).astype(np.float32)
            else:  # the biases of [batchnorm] stay 0, since one fork has none
                bound = 0 if (layer.kind, param.name) == ("batchnorm", "biases") else 0.1
                values[param] = rng.uniform(-bound, bound, param.shape).astype(np.float32)
    return values


def _overlapping_rows(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return random weights whose rows are overlapping views of one short array."""
    length = prod(shape[1:])
    fan_in = prod(shape[2:] if len(shape) == 5 else shape[1:])  # [local] has filters for each position
    pool = rng.standard_normal(shape[0] + length - 1, np.float32) * np.float32(0.8 * fan_in**-0.5)
    return sliding_window_view(pool, length).reshape(shape)


def fill(store: Store, model: Model, values: Values) -> Store:
    for param in model.graph.params():
        fixed = param not in values  # such as an antialiasing filter
        store.write(param, param.init(np.random.default_rng(0), param.shape) if fixed else np.array(values[param]))
    return store


def store_of(model: Model, values: Values, device: str, threads: int | None) -> Store:
    return fill(create_store(device, model.graph, threads), model, values)


def compare(source: Model, result: Model, parts: Sequence[Part], stores: Stores) -> Verification | None:
    size = result.input_shape.h, result.input_shape.w
    if not source.accepts(*size):
        return None
    if any(isinstance(node.op, BinaryConvolution) for node in source.graph.nodes):
        # Rounding can flip a sign and so change every later layer. Try several small inputs: a real error fails on all.
        size = XNOR_SIZE if source.accepts(*XNOR_SIZE) and result.accepts(*XNOR_SIZE) else size
        for seed in range(1, XNOR_ATTEMPTS):
            with suppress(DarknetError):
                return _compare_on(source, result, parts, stores, size, seed)
    return _compare_on(source, result, parts, stores, size, seed=0)


def _compare_on(
    source: Model, result: Model, parts: Sequence[Part], stores: Stores, size: tuple[int, int], seed: int
) -> Verification | None:
    rows = result.options.time_steps
    before, after = source.trace(rows, *size), result.trace(rows, *size)
    cannot_run, altered = _downstream(after, ()), _downstream(after, [i for i, p in enumerate(parts) if p.altered])
    origins = {i: p.origin for i, p in enumerate(parts) if p.origin is not None and after.outputs[i] not in cannot_run}
    missing = _downstream(before, ())
    origins = {i: origin for i, origin in origins.items() if before.outputs[origin] not in missing}
    same = [i for i in origins if after.outputs[i] not in altered and not parts[i].altered]
    layers = _choose_layers(result, after, [i for i in same if before.outputs[origins[i]] is not before.graph.input])
    heads = {i: anchors for i in origins if (anchors := parts[i].kept_anchors)}
    if not (layers or heads):
        return None

    x = np.random.default_rng(seed).random((rows, *after.graph.input.shape), np.float32)
    expected = _observe(source, before, stores[0](), x, [origins[i] for i in layers], {origins[i]: None for i in heads})
    found = _observe(result, after, stores[1](), x, layers, dict(heads))
    if len(parts) - 1 in same and all(i in same for i in result.heads):
        compared = "the outputs and the boxes" if heads else "the outputs"
    else:
        compared = "the layers and the boxes that were kept" if heads else "the layers that were kept"
    return verify_outputs(compared, expected, found, TOLERANCE)


def _downstream(trace: Trace, layers: Iterable[int]) -> set[Tensor]:
    """Return the tensors that depend on these layers, or on a tree file that was not found."""
    starts, reached = set(layers), set[Tensor]()
    for node in trace.graph.nodes:
        if node.layer in starts or isinstance(node.op, Unavailable) or reached.intersection(node.inputs):
            reached.add(node.output)
    return reached


def _choose_layers(model: Model, trace: Trace, layers: Iterable[int]) -> list[int]:
    """Choose the layers to compare: the net's outputs, then the smallest others up to MAX_COMPARED values."""
    outputs, chosen, total = {*model.heads, len(model.layers) - 1}, list[int](), 0
    for index in sorted(layers, key=lambda i: (i not in outputs, model.shapes[i].size)):
        y = trace.outputs[index]
        total += y.batch * y.shape.size
        if y is not trace.graph.input and (index in outputs or total <= MAX_COMPARED or not chosen):
            chosen.append(index)
    return chosen


def _observe(
    model: Model, trace: Trace, store: Store, x: np.ndarray, layers: list[int], heads: dict[int, Anchors]
) -> list[np.ndarray]:
    """Run the net, and return the outputs of `layers`, then the decoded boxes of `heads`."""
    graph = trace.graph
    graph.outputs = list(dict.fromkeys(trace.outputs[index] for index in (*layers, *heads)))
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
    graph.nodes = [node for node in graph.nodes if node.output in needed]
    program = store.compile(graph)
    program.forward(x)
    seen = [program.copy_output(trace.outputs[index]) for index in layers]
    for index, anchors in heads.items():
        head, y = model.layers[index], program.copy_output(trace.outputs[index])
        assert isinstance(head, AnchoredHead)
        entries = by_anchor(y, len(head.own_anchors))
        with np.errstate(over="ignore"):
            boxes = head.boxes(entries, all_predictions(entries), head.grid(y.shape, (x.shape[2], x.shape[3])))
        seen.append(np.minimum(boxes[..., list(anchors)] if anchors else boxes, 2))  # a huge box would hide errors
    return seen
