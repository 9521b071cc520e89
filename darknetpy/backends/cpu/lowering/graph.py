"""Lower a whole graph to a plan of CPU kernel launches. `backends/lowering.py` explains the method."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.bands import lower_block
from darknetpy.backends.cpu.lowering.fused import lower_fused_op
from darknetpy.backends.cpu.lowering.fusion import FusedOp, fuse
from darknetpy.backends.cpu.lowering.nodes import lower_node
from darknetpy.backends.cpu.lowering.rewrite import rewrite_as_convolutions
from darknetpy.backends.cpu.lowering.schedule import Block, Item, schedule
from darknetpy.backends.cpu.lowering.tensors import Backward, Tensors
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import Plan
from darknetpy.backends.lowering import PassData
from darknetpy.backends.memory import Buffer
from darknetpy.graph.graph import Graph, Tensor


class Lowered(NamedTuple):
    plan: Plan
    forward_steps: int
    input: Buffer
    outputs: dict[Tensor, TensorView]
    pass_data: PassData


def _lower_item(tensors: Tensors, item: Item) -> Backward:
    return lower_fused_op(tensors, item) if isinstance(item, FusedOp) else lower_node(tensors, item)


def lower(graph: Graph, parameters: Parameters) -> Lowered:
    graph, plan = rewrite_as_convolutions(graph), Plan(parameters.threads, graph.precision)
    if plan.pairs and not (graph.training or graph.input_gradient):
        uses = Counter(param for node in graph.nodes for param in node.params)  # Another reader may need float32.
        plan.halvable = {parameters.packed(param).ctypes.data: param for param, count in uses.items() if count == 1}
    tensors = Tensors(graph, parameters, plan)
    pass_data = tensors.pass_data
    for item in schedule(tensors, fuse(graph)):
        if isinstance(item, Block):
            plan.layer = next(stage.item.layer for stage in item.stages if stage.cycles)
            lower_block(tensors, item, _lower_item)
        else:
            plan.layer = item.layer
            tensors.record(item.output, _lower_item(tensors, item))
    outputs = {tensor: tensors.value(tensor) for tensor in graph.outputs}
    forward_steps = len(plan.steps)

    def load_dy(tensor: Tensor) -> None:
        target, accumulate = tensors.gradient_target(tensor)

        def copy_in(dy: np.ndarray) -> None:
            given = pass_data.output_gradients.get(tensor, 0.0)
            dy[...] = dy + given if accumulate else given

        plan.call_numpy(copy_in, target)

    def copy_out(dx: np.ndarray) -> None:
        pass_data.input_gradient = dx.copy()

    tensors.plan_backward(load_dy, partial(plan.call_numpy, copy_out))
    return Lowered(plan, forward_steps, tensors.planar_input.buffer, outputs, pass_data)
