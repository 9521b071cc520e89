"""Lowering a whole graph: forward in order, then each node's backward pass in reverse."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cuda.gpu import Gpu
from darknetpy.backends.cuda.lowering import conv, elementwise, fallback, movement, pooling
from darknetpy.backends.cuda.lowering.norm import is_activation, is_norm, lower_response
from darknetpy.backends.cuda.lowering.tensors import Backward, Exchange, Tensors
from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Step
from darknetpy.backends.cuda.transfers import Download, Uploader
from darknetpy.graph.graph import Graph, Node, Tensor

LOWERINGS = elementwise.LOWERINGS | movement.LOWERINGS | pooling.LOWERINGS | conv.LOWERINGS


class Lowered(NamedTuple):
    steps: list[Step]
    forward_steps: int
    downloads: dict[Tensor, Download]
    exchange: Exchange


def lower(graph: Graph, parameters: Parameters, uploader: Uploader) -> Lowered:
    t, gpu = Tensors(graph, parameters, uploader), parameters.gpu
    plan, exchange, backwards = t.plan, t.exchange, []
    downloads = {tensor: Download(gpu, t.value(tensor).shape) for tensor in graph.outputs}
    plan.call(lambda address: uploader.upload(address, exchange.x), t.value(graph.input))
    if graph.input in downloads:
        plan.call(downloads[graph.input].start, t.value(graph.input))
    for nodes in _fused(graph):
        plan.layer, output = nodes[0].layer, nodes[-1].output
        backward = _lower_nodes(t, nodes)
        if output in downloads:
            plan.call(downloads[output].start, t.value(output))
        if output in t.differentiable:
            backwards.append((plan.layer, output, backward))
    for tensor, download in downloads.items():
        plan.call(download.hold, t.value(tensor))
    forward_steps = len(plan.steps)

    for tensor in downloads:
        if tensor in t.differentiable:
            plan.call(partial(_upload_gradient, uploader, exchange, tensor), t.gradient_target(tensor)[0])
    for plan.layer, output, backward in reversed(backwards):
        backward(t.gradient(output))
    if graph.input in t.differentiable:
        plan.call(partial(_keep_input_gradient, gpu, exchange), t.gradient(graph.input))
    return Lowered(plan.steps, forward_steps, downloads, exchange)


def _fused(graph: Graph) -> Iterator[list[Node]]:
    """Batch norm, a scale or a bias makes one pass with the activation that alone reads it."""
    readers = graph.readers()
    pending = graph.nodes[::-1]
    while pending:
        node = pending.pop()
        is_followed = pending and is_activation(pending[-1]) and pending[-1].inputs[0] is node.output
        yield [node, pending.pop()] if is_norm(node) and is_followed and readers[node.output] == 1 else [node]


def _lower_nodes(t: Tensors, nodes: list[Node]) -> Backward:
    node = nodes[0]
    if is_norm(node) or is_activation(node):
        return lower_response(t, nodes)
    lowering = LOWERINGS.get(type(node.op), fallback.on_host)
    return lowering(t, node, node.op, t.value(node.output), *map(t.value, node.inputs))


def _upload_gradient(uploader: Uploader, exchange: Exchange, tensor: Tensor, address: int) -> None:
    given = exchange.output_gradients.get(tensor, np.float32(0))
    uploader.upload(address, np.broadcast_to(given, (tensor.batch, *tensor.shape)))


def _keep_input_gradient(gpu: Gpu, exchange: Exchange, address: int) -> None:
    exchange.input_gradient = gpu.read(address, exchange.x.shape)
