"""Choose the algorithm for a convolution's forward pass, weight gradient and data gradient."""

from dataclasses import replace
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.depthwise import depthwise_3x3
from darknetpy.backends.cpu.kernels.packed_weights import apply_mask
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering import direct, narrow_conv, winograd
from darknetpy.backends.cpu.lowering.epilogue import Epilogue
from darknetpy.backends.cpu.lowering.fusion import is_common_depthwise, reads_planar_input
from darknetpy.backends.cpu.lowering.rewrite import filters_of
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.backends.memory import aligned_zeros
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Convolution
from darknetpy.jit.target import LANES, TARGET

_DEPTHWISE_JOB_FLOATS = TARGET.fitted(32 << 10)


class ConvLowering:
    def __init__(self, tensors: Tensors, node: Node, pooled: bool) -> None:
        op, self.node, self.input = node.op, node, node.inputs[0]
        assert isinstance(op, Convolution)
        self.tensors, self.plan, self.param = tensors, tensors.plan, node.params[0]
        self.weights = tensors.parameters.packed(self.param)
        (c, h, w), (top, left), band = self.input.shape, op.padding, tensors.rows
        rows = range(band.start << pooled, band.stop << pooled) if band else range(node.output.shape.h)
        batch, planar = 1 if band else self.input.batch, reads_planar_input(tensors.graph, node)
        if planar:
            self.x, top = TensorView(tensors.planar_input, batch * c, h, w, 1, 1), top - rows.start * op.stride[0]
        else:
            self.x, top = tensors.under_windows(self.input, rows, op.dilation * (op.size[0] - 1) + 1, op.stride[0], top)
        window = op.size, op.stride, (top, left), (op.dilation, op.dilation), (len(rows), node.output.shape.w)
        self.geometry = direct.Geometry(filters_of(op, self.input.shape), *window, planar)
        self.mask = aligned_zeros(len(self.weights)) if op.links else None
        if self.mask is not None:
            self.geometry.filters.pack(np.array(op.links, np.float32).repeat(self.geometry.filters.taps), self.mask)
            stored, self.weights = self.weights, aligned_zeros(len(self.weights))
            self._apply_mask(stored, self.weights, prepack=not tensors.graph.training)
        self.uses_winograd = winograd.suits(self.geometry, batch)
        self.uses_winograd_backward = self.uses_winograd and op.stride == (1, 1)

    def _apply_mask(self, source: Any, target: np.ndarray, accumulate: bool = False, prepack: bool = False) -> None:
        jobs, per_job = self.plan.partition(len(target), 1 << 14, multiple=LANES)
        arguments = source, self.mask, target, accumulate, len(target), per_job
        self.plan.launch(apply_mask, jobs, *arguments, prepack=prepack)

    def forward(self, y: TensorView, epilogue: Epilogue) -> Epilogue:
        prepack = not self.tensors.graph.training
        if self.uses_winograd:
            return winograd.convolve(self.plan, self.geometry, self.x, self.weights, y, epilogue, prepack)
        if (count := narrow_conv.repeats(self.plan, self.geometry, self.x, y, epilogue)) > 1:
            return narrow_conv.convolve(self.plan, self.geometry, self.x, self.weights, y, epilogue, prepack, count)
        if self._suits_depthwise_3x3(epilogue):
            jobs, rows = self.plan.partition(y.n * y.h, max(_DEPTHWISE_JOB_FLOATS // (self.x.w * self.x.pitch), 2))
            window = self.geometry.stride[0], self.geometry.padding[0]
            self.plan.launch(depthwise_3x3, jobs, self.x, self.weights, *window, epilogue.post_op, y, rows)
            return epilogue
        return direct.convolve(self.plan, self.geometry, self.x, self.weights, y, epilogue, prepack)

    def _suits_depthwise_3x3(self, epilogue: Epilogue) -> bool:
        plain = epilogue.post_op is not None and epilogue.residual is None
        return is_common_depthwise(self.node) and plain and not epilogue.pooled

    def backward(self, dy: TensorView) -> None:
        if self.param.trainable:
            gradient = self.tensors.parameters.packed(self.param, "gradients")
            unmasked = gradient if self.mask is None else aligned_zeros(len(gradient))
            operands = self.plan, self.geometry, self.x, dy
            if self.uses_winograd_backward:
                winograd.weight_gradient(*operands, unmasked)
            elif (count := narrow_conv.repeats(*operands, Epilogue())) > 1:
                narrow_conv.weight_gradient(*operands, unmasked, count)
            else:
                direct.weight_gradient(*operands, unmasked)
            if self.mask is not None:
                self._apply_mask(unmasked, gradient, accumulate=True)
        if self.input in self.tensors.differentiable:
            self._data_gradient(dy)

    def _data_gradient(self, dy: TensorView) -> None:
        g = replace(self.geometry, planar=False)
        if not direct.reaches_every_pixel(g, self.x):
            self.tensors.gradient(self.input)  # clears it, unless it has been written
        dx, accumulate = self.tensors.gradient_target(self.input)
        if not self.uses_winograd_backward:
            direct.data_gradient(self.plan, g, dy, self.weights, dx, accumulate)
            return
        filters, transposed = direct.transposed_filters(self.plan, g.filters, self.weights, list(range(8, -1, -1)))
        g = replace(g, filters=filters, padding=(2 - g.padding[0], 2 - g.padding[1]), output=(dx.h, dx.w))
        winograd.convolve(self.plan, g, dy, transposed, dx, Epilogue(accumulate=accumulate), prepack=False)
