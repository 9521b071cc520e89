"""Watching tensors and their gradients during a pass, on any back end, without keeping them in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from darknetpy.backends.reference.rules import Backward, Call, rule
from darknetpy.graph.graph import Graph, Op, Tensor


@dataclass(frozen=True)
class Tap(Op):
    """The input unchanged. The arrays that the two functions see are valid only during the call."""

    on_value: Callable[[np.ndarray], None]
    on_gradient: Callable[[np.ndarray], None]


@rule(Tap)
def _tap(op: Tap, call: Call) -> tuple[np.ndarray, Backward]:
    def backward(dy: np.ndarray) -> Sequence[np.ndarray]:
        op.on_gradient(dy)
        return [dy]

    op.on_value(call.inputs[0])
    return call.inputs[0], backward


def with_taps(graph: Graph, taps: Mapping[Tensor, Tap]) -> tuple[Graph, dict[Tensor, Tensor]]:
    """A copy in which these tensors are read only through their taps, and the tensor that stands for each."""
    copy = replace(graph, nodes=[])
    tapped = {graph.input: copy.apply(taps[graph.input], graph.input)} if graph.input in taps else {}
    for node in graph.nodes:
        copy.nodes.append(replace(node, inputs=tuple(tapped.get(x, x) for x in node.inputs)))
        if node.output in taps:
            copy.layer = node.layer
            tapped[node.output] = copy.apply(taps[node.output], node.output)
    copy.outputs = [tapped.get(y, y) for y in graph.outputs]
    return copy, tapped
