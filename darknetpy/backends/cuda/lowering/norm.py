"""Lower a batch norm, scale or bias, then an activation, then a shortcut, as one kernel. Each stage is optional."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from darknetpy.backends.cuda.lowering.tensors import ACTIVATIONS, NORMS, Backward, Tensors
from darknetpy.backends.cuda.plan import NULL, Plan
from darknetpy.backends.cuda.sweep import sweep
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Graph, Node, ceil_div
from darknetpy.graph.ops import Activate, Activation, Add, BatchNorm, LeakyRelu

MERGED_PARTS = 64  # partial sums that one thread adds up
_SLOPES = {Activation.LEAKY: 0.1, Activation.RELIE: 0.01, Activation.LINEAR: 1.0}


class ScaleBiasActivation(NamedTuple):
    """The fields of the struct of the same name in `kernels/norm.cu`."""

    mean: Any
    inv_std: Any
    scales: Any
    biases: Any
    activation: int
    slope: float


def fused(graph: Graph) -> Iterator[list[Node]]:
    """Yield the nodes one by one, but the stages of this kernel together, where each is the next's only reader."""
    readers, pending = graph.readers(), graph.nodes[::-1]
    while pending:
        nodes: list[Node] = []
        for kind in (NORMS, ACTIVATIONS, Add):
            if pending and isinstance(pending[-1].op, kind):
                if nodes and (nodes[-1].output not in pending[-1].inputs or readers[nodes[-1].output] > 1):
                    break
                nodes.append(pending.pop())
        yield nodes or [pending.pop()]


def _activation(nodes: list[Node]) -> tuple[int, float]:
    op = next((node.op for node in nodes if isinstance(node.op, ACTIVATIONS)), None)
    if isinstance(op, LeakyRelu):
        return list(Activation).index(Activation.LEAKY), op.slope
    kind = op.kind if isinstance(op, Activate) else Activation.LINEAR
    return list(Activation).index(kind), _SLOPES.get(kind, 0.0)


def _channel_sums(plan: Plan, kernel: str, views: tuple[View, ...], *arguments: Any) -> tuple[View, int]:
    """Run a kernel that leaves partial sums, and merge them until few are left. Return those and their number."""
    threads, shares, *maps = sweep(*views, sums=True)
    sums = new_view(shares.parts, 2, shares.channels)
    plan.launch(kernel, threads, shares, *maps, *arguments, sums)
    while sums.shape[0] > MERGED_PARTS:
        merged = new_view(ceil_div(sums.shape[0], MERGED_PARTS), *sums.shape[1:])
        plan.launch("merge_sums", merged.size, sums, sums.size, merged)
        sums = merged
    return sums, sums.size


def lower_fused(t: Tensors, nodes: list[Node]) -> Backward:
    first, last, plan = nodes[0], nodes[-1], t.plan
    source, residual = first.inputs[0], None
    if isinstance(last.op, Add):
        residual = last.inputs[0 if len(nodes) > 1 and last.inputs[1] is nodes[-2].output else 1]
    x, params = t.value(source), [*map(t.parameters.view, first.params)]
    channels, count = x.shape[1], x.size // x.shape[1]
    uses_batch = isinstance(first.op, BatchNorm) and t.graph.training and not first.op.is_frozen
    scales, biases = params[:2] if len(params) > 1 else (NULL, params[0] if params else NULL)
    settings = ScaleBiasActivation(NULL, NULL, scales, biases, *_activation(nodes))
    variance_scale = new_view(channels) if isinstance(op := first.op, BatchNorm) else NULL
    if isinstance(op, BatchNorm):
        settings = settings._replace(mean=new_view(channels), inv_std=new_view(channels))
        moments = _channel_sums(plan, "sum_moments", (x,), settings.mean) if uses_batch else (NULL, 0)
        norm = *params[2:], op.inner_epsilon, op.outer_epsilon, op.momentum
        plan.launch("finish_statistics", channels, norm, *moments, count, *settings[:2], variance_scale)
    plan.launch("apply_activation", *sweep(x, t.value(last.output), t.value(residual) if residual else None), settings)

    def backward(dy: View) -> None:
        terms = new_view(2, channels) if uses_batch else NULL
        if residual:
            t.add_gradient(residual, dy)
        if isinstance(first.op, Add):
            return t.add_gradient(source, dy)
        if uses_batch or any(param.trainable for param in first.params):
            sums = _channel_sums(plan, "sum_gradients", (x, dy), settings)
            targets = [t.parameters.view(param, "gradients") if param.trainable else NULL for param in first.params]
            d_scales, d_biases = [NULL, *targets[:2]][-2:]
            results = d_biases, d_scales, terms
            plan.launch("finish_gradients", channels, *sums, count, settings.inv_std, variance_scale, *results)
        if source in t.differentiable:
            dx, accumulate = t.gradient_target(source)
            plan.launch("apply_activation_backward", *sweep(x, dy, dx), settings, terms, accumulate)

    return backward
