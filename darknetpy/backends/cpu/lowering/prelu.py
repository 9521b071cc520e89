"""Lower PReLU, and the leaky ReLUs that cannot be fused because their slope is above 1."""

from collections.abc import Callable

from darknetpy.backends.cpu.kernels import prelu
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.epilogue import new_sums
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.graph.graph import Node, Op
from darknetpy.graph.ops import LeakyRelu


def lower_prelu(t: Tensors, node: Node, op: Op, y: TensorView, x: TensorView) -> Callable[[TensorView], None]:
    slopes = t.plan.floats([op.slope]) if isinstance(op, LeakyRelu) else t.parameters.packed(node.params[0])
    shared = all(param.size == 1 for param in node.params)
    jobs, per_job = t.plan.pixel_jobs(y)
    t.plan.launch(prelu.prelu, jobs, x, slopes, shared, y, per_job)

    def backward(dy: TensorView) -> None:
        if node.params and node.params[0].trainable:
            sums, gradient = new_sums(jobs, x.c), t.parameters.packed(node.params[0], "gradients")
            t.plan.launch(prelu.sum_slope_gradients, jobs, x, dy, sums, per_job)
            t.plan.launch(prelu.reduce_slope_gradients, 1, sums, x.c, shared, gradient)
        if node.inputs[0] in t.differentiable:
            target = t.gradient_target(*node.inputs)
            t.plan.launch(prelu.prelu_backward, jobs, x, slopes, shared, dy, *target, per_job)

    return backward
