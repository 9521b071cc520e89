"""Lower a whole graph to a plan of CUDA launches. `backends/lowering.py` explains the method."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cuda.lowering import fallback
from darknetpy.backends.cuda.lowering.norm import is_activation, is_norm, lower_scale_bias_activation
from darknetpy.backends.cuda.lowering.tensors import LOWERINGS, Tensors
from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Step
from darknetpy.backends.cuda.transfers import Download, Uploader
from darknetpy.backends.lowering import PassData
from darknetpy.graph.graph import Graph, Node, Tensor


class Lowered(NamedTuple):
    steps: list[Step]
    forward_steps: int
    downloads: dict[Tensor, Download]
    pass_data: PassData


def lower(graph: Graph, parameters: Parameters, uploader: Uploader) -> Lowered:
    t, gpu = Tensors(graph, parameters, uploader), parameters.gpu
    plan, pass_data = t.plan, t.pass_data
    downloads = {tensor: Download(gpu, t.value(tensor).shape) for tensor in graph.outputs}
    plan.call(lambda address: uploader.upload(address, pass_data.x), t.value(graph.input))
    if graph.input in downloads:
        plan.call(downloads[graph.input].start, t.value(graph.input))
    for nodes in _fused(graph):
        plan.layer, output = nodes[0].layer, nodes[-1].output
        if is_norm(nodes[0]) or is_activation(nodes[0]):
            t.record(output, lower_scale_bias_activation(t, nodes))
        else:
            t.record(output, t.lower_node(nodes[0], LOWERINGS, fallback.numpy_fallback))
        if output in downloads:
            plan.call(downloads[output].start, t.value(output))
    for tensor, download in downloads.items():
        plan.call(download.hold, t.value(tensor))
    forward_steps = len(plan.steps)

    def copy_in(tensor: Tensor, dy: int) -> None:
        uploader.upload(dy, np.broadcast_to(pass_data.output_gradients.get(tensor, np.float32(0)), tensor.nchw))

    def copy_out(dx: int) -> None:
        pass_data.input_gradient = gpu.read(dx, pass_data.x.shape)

    t.plan_backward(lambda y: plan.call(partial(copy_in, y), t.gradient_target(y)[0]), partial(plan.call, copy_out))
    return Lowered(plan.steps, forward_steps, downloads, pass_data)


def _fused(graph: Graph) -> Iterator[list[Node]]:
    """Yield the nodes one by one, but pair a batch norm, scale or bias with an activation that is its only reader."""
    readers = graph.readers()
    pending = graph.nodes[::-1]
    while pending:
        node = pending.pop()
        is_followed = pending and is_activation(pending[-1]) and pending[-1].inputs[0] is node.output
        yield [node, pending.pop()] if is_norm(node) and is_followed and readers[node.output] == 1 else [node]
