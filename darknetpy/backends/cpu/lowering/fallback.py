"""Run an operation that has no CPU kernel by calling its NumPy reference rule on views of the arena."""

from collections.abc import Callable
from functools import partial

import numpy as np

from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.backends.reference.rules import RULES, Backward, Call
from darknetpy.graph.graph import Node, Op


def numpy_fallback(t: Tensors, node: Node, op: Op, y: TensorView, *inputs: TensorView) -> Callable[[TensorView], None]:
    parameters, seeds, training = t.parameters, t.pass_data.seeds, t.graph.training
    needs_backward = node.output in t.differentiable
    pending: list[Backward] = []

    @np.errstate(all="ignore")
    def run_forward(output: np.ndarray, *arrays: np.ndarray) -> None:
        call = Call(arrays, [parameters.read(param) for param in node.params], training, seeds.astype(np.uint32))
        output[...], backward = RULES[type(op)](op, call)
        pending[:] = [backward] if needs_backward else []

    @np.errstate(all="ignore")
    def run_backward(wanted: list[int], dy: np.ndarray, *arrays: np.ndarray) -> None:
        results = pending.pop()(dy)
        for index, dx in zip(wanted, arrays, strict=False):
            if (result := results[index]) is not None:
                dx += result
        for param, gradient in zip(node.params, results[len(inputs) :], strict=True):
            if param.trainable and gradient is not None:
                parameters.write(param, parameters.read(param, "gradients") + gradient, "gradients")

    def backward(dy: TensorView) -> None:
        wanted = [index for index, tensor in enumerate(node.inputs) if tensor in t.differentiable]
        targets = [t.gradient(node.inputs[index]) for index in wanted]
        # The rule may have kept views of its inputs, so list them to keep their memory from being reused.
        t.plan.call_numpy(partial(run_backward, wanted), dy, *targets, *inputs)

    t.plan.call_numpy(run_forward, y, *inputs)
    return backward
