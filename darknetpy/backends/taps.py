"""Hooks that observe tensors and their gradients during a pass, on any back end, without keeping them in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from darknetpy.backends.reference.rules import Call, Result, rule
from darknetpy.graph.graph import Graph, Op, Tensor


@dataclass(frozen=True)
class Tap(Op):
    """Pass the input through, and show it and its gradient to two callbacks. The arrays are valid only in the call."""

    on_value: Callable[[np.ndarray], None]
    on_gradient: Callable[[np.ndarray], None]


@rule(Tap)
def _tap(op: Tap, call: Call) -> Result:
    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        op.on_gradient(dy)
        return [dy]

    op.on_value(call.inputs[0])
    return call.inputs[0], backward


def with_taps(graph: Graph, taps: Mapping[Tensor, Tap]) -> tuple[Graph, dict[Tensor, Tensor]]:
    """Return a copy of the graph with a tap after each of these tensors, and the tap output that replaces each."""
    copy = replace(graph, nodes=[])
    tapped = {graph.input: copy.apply(taps[graph.input], graph.input)} if graph.input in taps else {}
    for node in graph.nodes:
        copy.nodes.append(replace(node, inputs=tuple(tapped.get(x, x) for x in node.inputs)))
        if node.output in taps:
            copy.layer = node.layer
            tapped[node.output] = copy.apply(taps[node.output], node.output)
    copy.outputs = [tapped.get(y, y) for y in graph.outputs]
    return copy, tapped
