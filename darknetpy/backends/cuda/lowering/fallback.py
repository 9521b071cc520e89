"""Run an operation that has no CUDA kernel by copying its tensors to the host and calling its NumPy rule."""

import numpy as np

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.backends.reference import rules
from darknetpy.graph.graph import Node, Op


def numpy_fallback(t: Tensors, node: Node, op: Op, y: View, *inputs: View) -> Backward:
    gpu, seeds, training = t.plan.gpu, t.pass_data.seeds, t.graph.training
    needs_backward = node.output in t.differentiable
    sources = (*inputs, *map(t.parameters.view, node.params))
    pending: list[rules.Backward] = []

    @np.errstate(all="ignore")
    def run_forward(output: int, *addresses: int) -> None:
        arrays = [gpu.read(address, view.shape) for address, view in zip(addresses, sources, strict=True)]
        call = rules.Call(arrays[: len(inputs)], arrays[len(inputs) :], training, seeds)
        result, backward = rules.RULES[type(op)](op, call)
        gpu.write(output, np.broadcast_to(result, y.shape))
        pending[:] = [backward] if needs_backward else []

    @np.errstate(all="ignore")
    def run_backward(dy: int, *addresses: int) -> None:
        for address, view, result in zip(addresses, sources, pending.pop()(gpu.read(dy, y.shape)), strict=True):
            gpu.write(address, np.broadcast_to(0 if result is None else result, view.shape))

    def backward(dy: View) -> None:
        gradients = [new_view(*view.shape) for view in sources]
        t.plan.on_host(run_backward, dy, *gradients)
        for tensor, gradient in zip(node.inputs, gradients, strict=False):
            t.add_gradient(tensor, gradient)
        for param, gradient in zip(node.params, gradients[len(inputs) :], strict=True):
            t.add_param_gradient(param, param.shape, gradient)

    t.plan.on_host(run_forward, y, *sources)
    return backward
