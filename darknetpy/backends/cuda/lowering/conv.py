"""Lower convolutions and dense layers to cuDNN and cuBLAS calls."""

import numpy as np

from darknetpy.backends.cuda.cublas import matmul, transposed
from darknetpy.backends.cuda.cudnn import MAX_WORKSPACE_BYTES, Direction, cudnn_on, operands, suits_winograd
from darknetpy.backends.cuda.gpu import FLOAT_BYTES
from darknetpy.backends.cuda.lowering.pooling import windows_of
from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.views import View, new_maps, new_view
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Convolution, Deconvolution, Dense, Local

MIN_GEMM_POSITIONS = 64  # With fewer, the images' separate weight gradients would cost more than the products.


def _prefers_gemm(plan: Plan, direction: Direction, op: Convolution, x: View, y: View) -> bool:
    """Without tensor cores or Winograd, cuDNN's deterministic gradients are several times slower than cuBLAS."""
    if plan.tf32 or op.groups > 1 or suits_winograd(op, x.shape[1]) or y.shape[2] * y.shape[3] < MIN_GEMM_POSITIONS:
        return False
    return direction != "Forward" or _is_pointwise(op)


def _is_pointwise(op: Convolution) -> bool:
    return (op.size, op.stride, op.padding) == ((1, 1), (1, 1), (0, 0))


def _convolve(plan: Plan, direction: Direction, op: Convolution, x: View, weights: View, y: View, add: bool) -> None:
    """Plan one direction of a convolution, with cuDNN or as im2col and GEMM. Operands in other layouts are copied."""
    cudnn = None if _prefers_gemm(plan, direction, op, x, y) else cudnn_on(plan.gpu)
    choice = cudnn and cudnn.choose(direction, op, (x.shape, weights.shape, y.shape), plan.channels_last, plan.tf32)
    channels_last, views = plan.channels_last and bool(choice), [x, weights, y]
    *sources, last = operands(direction, 0, 1, 2)
    for index in sources:
        views[index] = plan.arranged(views[index], channels_last)
    direct = (target := views[last]).as_maps(channels_last)
    views[last] = direct or new_maps(target.shape, channels_last)
    if choice:
        workspace = new_view(choice.workspace_bytes // FLOAT_BYTES + 1)
        plan.call(choice.run, *operands(direction, *views), workspace, add and bool(direct))
    else:
        _by_gemm(plan, direction, op, views, add and bool(direct))
    if not direct:
        plan.combine(target, views[last], accumulate=add)


def _by_gemm(plan: Plan, direction: Direction, op: Convolution, views: list[View], add: bool) -> None:
    """One batched GEMM covers the groups of one image or, without groups, as many images as the workspace holds."""
    whole_x, weights, whole_y = views
    filters, positions = weights.reshaped(op.groups, op.filters // op.groups, -1), whole_y.strides[1]
    depth, windows, batch = filters.shape[2], _windows(op, whole_x, whole_y), whole_x.shape[0]
    workspace = min(MAX_WORKSPACE_BYTES // FLOAT_BYTES, whole_x.size + whole_y.size)
    fitting = workspace // (depth * (positions * (not _is_pointwise(op)) + op.filters))
    steps, at_once = (depth * positions, positions, 1), max(fitting, 1) if op.groups == 1 else 1
    for first in range(0, batch, at_once):
        x, y = (whole.part(0, first, min(at_once, batch - first)) for whole in (whole_x, whole_y))
        count, threads = x.shape[0] * op.groups, x.shape[0] * x.shape[1] * positions
        columns = x.reshaped(count, depth, positions) if _is_pointwise(op) else new_view(count, depth, positions)
        outputs = y.reshaped(count, -1, positions)
        if direction == "BackwardData":
            matmul(plan, columns, transposed(filters.repeated(count)), outputs, add and _is_pointwise(op))
            if not _is_pointwise(op):
                plan.launch("col2im", x.size, windows, columns, steps, x, add)
            continue
        if not _is_pointwise(op):
            plan.launch("im2col", threads, windows, x, columns, steps)
        if direction == "Forward":
            matmul(plan, outputs, filters.repeated(count), columns, add)
        else:
            matmul(plan, each := new_view(count, *filters.shape[1:]), outputs, transposed(columns))
            plan.combine(filters, each, accumulate=add or first > 0)


def _windows(op: Convolution, x: View, y: View) -> tuple[int, ...]:
    return windows_of(x, y, op.size, op.stride, op.padding, op.dilation)


def _square(op: Local | Deconvolution, filters: int) -> Convolution:
    return Convolution(filters, (op.size, op.size), (op.stride, op.stride), (op.padding, op.padding))


@lowers(Convolution)
def _convolution(t: Tensors, node: Node, op: Convolution, y: View, x: View) -> Backward:
    (param,), plan = node.params, t.plan
    weights = stored = t.parameters.view(param)
    if mask := plan.constant(np.array(op.links)[:, :, None, None]) if op.links else None:
        plan.combine(weights := new_view(*param.shape), stored, mask)
    # The backward pass can use the same copies.
    x, weights = plan.arranged(x, plan.channels_last), plan.arranged(weights, plan.channels_last)
    _convolve(plan, "Forward", op, x, weights, y, False)

    def backward(dy: View) -> None:
        if param.trainable and mask:
            _convolve(plan, "BackwardFilter", op, x, whole := new_view(*param.shape), dy, False)
            t.add_param_gradient(param, param.shape, whole, mask)
        elif param.trainable:
            _convolve(plan, "BackwardFilter", op, x, t.parameters.view(param, "gradients"), dy, True)
        if node.inputs[0] in t.differentiable:
            dx, accumulate = t.gradient_target(*node.inputs)
            _convolve(plan, "BackwardData", op, dx, weights, dy, accumulate)

    return backward


@lowers(Deconvolution)
def _deconvolution(t: Tensors, node: Node, op: Deconvolution, y: View, x: View) -> Backward:
    (param,), reverse = node.params, _square(op, x.shape[1])
    _convolve(t.plan, "BackwardData", reverse, y, t.parameters.view(param), x, False)

    def backward(dy: View) -> None:
        if param.trainable:
            _convolve(t.plan, "BackwardFilter", reverse, dy, t.parameters.view(param, "gradients"), x, True)
        if node.inputs[0] in t.differentiable:
            _convolve(t.plan, "Forward", reverse, dy, t.parameters.view(param), *t.gradient_target(*node.inputs))

    return backward


@lowers(Dense)
def _dense(t: Tensors, node: Node, op: Dense, y: View, x: View) -> Backward:
    def matrix(view: View) -> View:
        return view.reshaped(1, view.shape[0], -1)

    (param,) = node.params
    weights = matrix(t.parameters.view(param))
    matmul(t.plan, matrix(y), matrix(x), transposed(weights))

    def backward(dy: View) -> None:
        if param.trainable:
            matmul(t.plan, matrix(t.parameters.view(param, "gradients")), transposed(matrix(dy)), matrix(x), True)
        if node.inputs[0] in t.differentiable:
            dx, accumulate = t.gradient_target(*node.inputs)
            matmul(t.plan, matrix(dx), matrix(dy), weights, accumulate)

    return backward


@lowers(Local)
def _local(t: Tensors, node: Node, op: Local, y: View, x: View) -> Backward:
    """The forward pass and each gradient are one batched GEMM, with a matrix for each output position."""
    (weights, biases), plan, windows = node.params, t.plan, _windows(_square(op, op.filters), x, y)
    images, positions, by_filter = x.shape[0], y.strides[1], (1, op.filters, y.strides[1])
    filters = t.parameters.view(weights).reshaped(positions, op.filters, -1)
    columns, outputs = new_view(positions, images, filters.shape[2]), new_view(positions, images, op.filters)
    steps = columns.transposed(1, 2, 0).strides
    plan.launch("im2col", images * x.shape[1] * positions, windows, x, columns, steps)
    plan.combine(outputs.transposed(1, 2, 0), t.parameters.view(biases).reshaped(*by_filter))
    matmul(plan, outputs, columns, transposed(filters), accumulate=True)
    plan.combine(y.reshaped(images, op.filters, positions), outputs.transposed(1, 2, 0))

    def backward(dy: View) -> None:
        dy, by_position = dy.reshaped(images, op.filters, positions), new_view(*outputs.shape)
        plan.combine(by_position.transposed(1, 2, 0), dy)
        t.add_param_gradient(biases, by_filter, dy)
        if weights.trainable:
            gradient = t.parameters.view(weights, "gradients").reshaped(*filters.shape)
            matmul(plan, gradient, transposed(by_position), columns, accumulate=True)
        if node.inputs[0] in t.differentiable:
            matmul(plan, columns, by_position, filters)
            plan.launch("col2im", x.size, windows, columns, steps, *t.gradient_target(*node.inputs))

    return backward
