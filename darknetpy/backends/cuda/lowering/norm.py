"""Lower a batch norm, scale or bias, an activation, or one of each fused into a single kernel."""

from typing import Any, NamedTuple

from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors
from darknetpy.backends.cuda.plan import NULL, threads_per_sum
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Activate, Activation, BatchNorm, Bias, LeakyRelu, Scale

_SLOPES = {Activation.LEAKY: 0.1, Activation.RELIE: 0.01, Activation.LINEAR: 1.0}


class ScaleBiasActivation(NamedTuple):
    """The fields of the struct of the same name in `kernels/norm.cu`."""

    mean: Any
    inv_std: Any
    scales: Any
    biases: Any
    channels: int
    area: int
    activation: int
    slope: float


def is_norm(node: Node) -> bool:
    return isinstance(node.op, BatchNorm | Scale | Bias)


def is_activation(node: Node) -> bool:
    return isinstance(node.op, Activate | LeakyRelu)


def _activation(node: Node) -> tuple[int, float]:
    if isinstance(node.op, LeakyRelu):
        return list(Activation).index(Activation.LEAKY), node.op.slope
    kind = node.op.kind if isinstance(node.op, Activate) else Activation.LINEAR
    return list(Activation).index(kind), _SLOPES.get(kind, 0.0)


def _channel_sums(t: Tensors, kernel: str, x: View, *arguments: Any) -> View:
    """Run a kernel in which each thread computes two partial sums of a channel, and add up the partial sums."""
    channels = x.shape[1]
    count = x.size // channels
    parts, sums = new_view(2, channels, threads_per_sum(channels, count)), new_view(2, channels, 1)
    t.plan.launch(kernel, parts.size // 2, parts.shape[2], count, x, *arguments, parts)
    t.plan.combine(sums, parts)
    return sums


def lower_scale_bias_activation(t: Tensors, nodes: list[Node]) -> Backward:
    first, plan = nodes[0], t.plan
    x, y, params = t.value(first.inputs[0]), t.value(nodes[-1].output), [*map(t.parameters.view, first.params)]
    images, channels, height, width = x.shape
    area, count = height * width, images * height * width
    uses_batch = isinstance(first.op, BatchNorm) and t.graph.training and not first.op.is_frozen
    scales, biases = params[:2] if len(params) > 1 else (NULL, params[0] if params else NULL)
    settings = ScaleBiasActivation(NULL, NULL, scales, biases, channels, area, *_activation(nodes[-1]))
    if isinstance(op := first.op, BatchNorm):
        settings = settings._replace(mean=new_view(channels), inv_std=new_view(channels))
        variance_scale = new_view(channels)
        moments = _channel_sums(t, "sum_moments", x, channels, area) if uses_batch else NULL
        norm = *params[2:], op.inner_epsilon, op.outer_epsilon, op.momentum
        plan.launch("finish_statistics", channels, norm, x, area, moments, count, *settings[:2], variance_scale)
    plan.launch("apply_activation", y.size, settings, x, y)

    def backward(dy: View) -> None:
        sums = None
        if uses_batch or any(param.trainable for param in first.params):
            sums = _channel_sums(t, "sum_gradients", x, settings, dy)
            for row, param in enumerate(reversed(first.params[:2])):
                t.add_param_gradient(param, (channels, 1), sums.item(row))
        if first.inputs[0] in t.differentiable:
            dx, accumulate = t.gradient_target(*first.inputs)
            batch = (sums, variance_scale) if uses_batch else (NULL, NULL)
            plan.launch("apply_activation_backward", x.size, settings, x, dy, *batch, count, dx, accumulate)

    return backward
