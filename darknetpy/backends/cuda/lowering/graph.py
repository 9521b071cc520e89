"""Lower a whole graph to a plan of CUDA launches. `backends/lowering.py` explains the method."""

from functools import partial
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cuda.lowering import fallback
from darknetpy.backends.cuda.lowering.norm import fused, lower_fused
from darknetpy.backends.cuda.lowering.tensors import FUSED_OPS, LOWERINGS, Tensors
from darknetpy.backends.cuda.lowering.yolo_loss import YoloLoss
from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Step
from darknetpy.backends.cuda.transfers import Download, Uploader, in_memory_order
from darknetpy.backends.lowering import PassData
from darknetpy.graph.graph import Graph, Tensor


class Lowered(NamedTuple):
    steps: list[Step]
    forward_steps: int
    downloads: dict[Tensor, Download]
    losses: dict[Tensor, YoloLoss]
    pass_data: PassData


def lower(graph: Graph, parameters: Parameters, uploader: Uploader) -> Lowered:
    t, gpu = Tensors(graph, parameters, uploader), parameters.gpu
    plan, pass_data = t.plan, t.pass_data
    losses = {tensor: YoloLoss(t, tensor, settings) for tensor, settings in graph.losses.items()}
    downloads = {tensor: Download(gpu, t.value(tensor)) for tensor in graph.outputs if tensor not in losses}
    uploader.reserve(t.value(graph.input).size)
    plan.on_host(lambda address: uploader.upload(address, pass_data.x), t.value(graph.input))
    if graph.input in downloads:
        plan.on_host(downloads[graph.input].start, t.value(graph.input))
    for nodes in fused(graph):
        plan.layer, output = nodes[0].layer, nodes[-1].output
        if isinstance(nodes[0].op, FUSED_OPS):
            t.record(output, lower_fused(t, nodes))
        else:
            t.record(output, t.lower_node(nodes[0], LOWERINGS, fallback.numpy_fallback))
        if output in downloads:
            plan.on_host(downloads[output].start, t.value(output))
    for tensor, download in downloads.items():
        plan.on_host(download.hold, t.value(tensor))
    forward_steps = len(plan.steps)

    def copy_in(tensor: Tensor, dy: int) -> None:
        gradient = np.broadcast_to(pass_data.output_gradients.get(tensor, np.float32(0)), tensor.nchw)
        uploader.upload(dy, in_memory_order(gradient, t.value(tensor)))

    def load_dy(tensor: Tensor) -> None:
        if tensor in losses:
            losses[tensor].plan(t, tensor)
        else:
            uploader.reserve(t.value(tensor).size)
            plan.on_host(partial(copy_in, tensor), t.gradient_target(tensor)[0])

    def copy_out(dx: int) -> None:
        pass_data.input_gradient = gpu.read(dx, pass_data.x.shape)

    t.plan_backward(load_dy, partial(plan.on_host, copy_out))
    return Lowered(plan.steps, forward_steps, downloads, losses, pass_data)
