"""Lower convolutions and dense layers to cuDNN and cuBLAS calls."""

import numpy as np

from darknetpy.backends.cuda.cublas import matmul, transposed
from darknetpy.backends.cuda.cudnn import Direction, cudnn_on, operands
from darknetpy.backends.cuda.gpu import FLOAT_BYTES
from darknetpy.backends.cuda.lowering.pooling import windows_of
from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Convolution, Deconvolution, Dense, Local


def _convolve(plan: Plan, direction: Direction, op: Convolution, x: View, weights: View, y: View, add: bool) -> None:
    """Plan one direction of a convolution with cuDNN or, if it has no algorithm, as im2col and GEMM per image."""
    cudnn = cudnn_on(plan.gpu)
    if choice := cudnn and cudnn.choose(direction, op, (x.shape, weights.shape, y.shape), plan.tf32):
        workspace = new_view(choice.workspace_bytes // FLOAT_BYTES + 1)
        plan.call(choice.run, *operands(direction, x, weights, y), workspace, add)
        return
    filters, windows = weights.reshaped(op.groups, op.filters // op.groups, -1), _windows(op, x, y)
    columns = new_view(op.groups, filters.shape[2], y.strides[1])
    steps = 0, y.strides[1], 1
    for number in range(x.shape[0]):
        image, outputs = x.item(number), y.item(number).reshaped(*filters.shape[:2], -1)
        if direction == "BackwardData":
            matmul(plan, columns, transposed(filters), outputs)
            plan.launch("col2im", image.size, windows, columns, steps, image, add)
            continue
        plan.launch("im2col", columns.size, windows, image, columns, steps)
        if direction == "Forward":
            matmul(plan, outputs, filters, columns, add)
        else:
            matmul(plan, filters, outputs, transposed(columns), add or number > 0)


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
    plan.launch("im2col", columns.size, windows, x, columns, steps)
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
