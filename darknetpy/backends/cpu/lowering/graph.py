"""Lowering a whole graph: forward in order, then each step's backward pass in reverse."""

from functools import partial
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.fused import lower_fused_op
from darknetpy.backends.cpu.lowering.fusion import FusedOp, fuse
from darknetpy.backends.cpu.lowering.nodes import lower_node
from darknetpy.backends.cpu.lowering.rewrite import rewrite_as_convolutions
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import PassData, Plan
from darknetpy.backends.memory import Buffer
from darknetpy.graph.graph import Graph, Tensor


class Lowered(NamedTuple):
    plan: Plan
    forward_steps: int
    input: Buffer
    outputs: dict[Tensor, TensorView]
    exchange: PassData


def lower(graph: Graph, parameters: Parameters, threads: int) -> Lowered:
    graph, plan = rewrite_as_convolutions(graph), Plan(threads)
    tensors = Tensors(graph, parameters, plan)
    backwards = []
    for item in fuse(graph):
        plan.layer = item.layer
        backward = lower_fused_op(tensors, item) if isinstance(item, FusedOp) else lower_node(tensors, item)
        if item.output in tensors.differentiable:
            backwards.append((item, backward))
    outputs = {tensor: tensors.value(tensor) for tensor in graph.outputs}
    forward_steps = len(plan.steps)

    for tensor in outputs:
        if tensor in tensors.differentiable:
            dy, accumulate = tensors.gradient_target(tensor)
            plan.call_numpy(partial(_take_output_gradient, tensors.exchange, tensor, accumulate), dy)
    for item, backward in reversed(backwards):
        plan.layer = item.layer
        backward(tensors.gradient(item.output))
    if graph.input in tensors.differentiable:
        plan.call_numpy(partial(_keep_input_gradient, tensors.exchange), tensors.gradient(graph.input))
    return Lowered(plan, forward_steps, tensors.planar_input.buffer, outputs, tensors.exchange)


def _take_output_gradient(exchange: PassData, tensor: Tensor, accumulate: bool, dy: np.ndarray) -> None:
    given = exchange.output_gradients.get(tensor, 0.0)
    dy[...] = dy + given if accumulate else given


def _keep_input_gradient(exchange: PassData, dx: np.ndarray) -> None:
    exchange.input_gradient = dx.copy()
