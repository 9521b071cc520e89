"""One convolution's three products, each by the algorithm that suits it."""

from dataclasses import replace
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.activations import RECTIFIER
from darknetpy.backends.cpu.kernels.depthwise import slide_window
from darknetpy.backends.cpu.kernels.gemm import Epilogue
from darknetpy.backends.cpu.kernels.packed_weights import keep_linked
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering import direct, narrow_conv, winograd
from darknetpy.backends.cpu.lowering.epilogue import plain_finish
from darknetpy.backends.cpu.lowering.rewrite import filters_of
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.backends.cpu.plan import NULL
from darknetpy.backends.memory import aligned_zeros
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Convolution
from darknetpy.jit.target import LANES

_FEW_CHANNELS = 8
_SLIDING_FLOATS = 32 << 10


class ConvLowering:
    def __init__(self, tensors: Tensors, node: Node) -> None:
        op, self.input = node.op, node.inputs[0]
        assert isinstance(op, Convolution)
        self.tensors, self.plan, self.param = tensors, tensors.plan, node.params[0]
        self.weights = tensors.parameters.packed(self.param)
        batch, (c, h, w) = self.input.batch, self.input.shape
        # A first layer reads the caller's NCHW array as it lies.
        planar = self.input is tensors.graph.input and op.groups == 1 and c < _FEW_CHANNELS
        self.x = TensorView(tensors.planar_input, batch * c, h, w, 1, 1) if planar else tensors.value(self.input)
        window = op.size, op.stride, op.padding, (op.dilation, op.dilation)
        self.geometry = direct.Geometry(filters_of(op, self.input.shape), *window, node.output.shape[1:], planar)
        self.mask = self._packed_mask(op) if op.links else None
        if self.mask is not None:
            stored, self.weights = self.weights, aligned_zeros(len(self.weights))
            self._apply_mask(stored, self.weights, preparation=not tensors.graph.training)
        self.by_winograd = op.padding[0] == op.padding[1] and winograd.suits(self.geometry, batch)

    def _packed_mask(self, op: Convolution) -> np.ndarray:
        mask, links = aligned_zeros(len(self.weights)), np.array(op.links, np.float32)
        self.geometry.filters.pack(links.repeat(self.geometry.filters.taps), mask)
        return mask

    def _apply_mask(self, source: Any, target: np.ndarray, accumulate: bool = False, preparation: bool = False) -> None:
        jobs, per_job = self.plan.partition(len(target), 1 << 14, multiple=LANES)
        arguments = source, self.mask, target, accumulate, len(target), per_job
        self.plan.launch(keep_linked, jobs, *arguments, preparation=preparation)

    def forward(self, y: TensorView, finish: Epilogue) -> Epilogue:
        constant = not self.tensors.graph.training
        if self.by_winograd:
            return winograd.convolve(self.plan, self.geometry, self.x, self.weights, y, finish, constant)
        if narrow_conv.suits(self.geometry, y) and narrow_conv.can_finish(finish):
            narrow_conv.convolve(self.plan, self.geometry, self.x, self.weights, y, finish, constant)
            return finish
        if self._slides(finish):
            jobs, rows = self.plan.partition(y.n * y.h, max(_SLIDING_FLOATS // (self.x.w * self.x.pitch), 2))
            stride = self.geometry.stride[0]
            self.plan.launch(slide_window, jobs, self.x, self.weights, stride, finish.response, y, rows)
            return finish
        return direct.convolve(self.plan, self.geometry, self.x, self.weights, y, finish)

    def _slides(self, finish: Epilogue) -> bool:
        g, response = self.geometry, finish.response
        common = g.size == (3, 3) and g.padding == g.dilation == (1, 1) and g.stride in ((1, 1), (2, 2))
        plain = response.scale is not NULL and response.activation == RECTIFIER and finish.residual is NULL
        return g.filters.lanewise and common and plain and not finish.pooled

    def backward(self, dy: TensorView) -> None:
        if self.param.trainable:
            gradient = self.tensors.parameters.packed(self.param, "gradients")
            whole = gradient if self.mask is None else aligned_zeros(len(gradient))
            algorithm = (
                winograd if self.by_winograd else narrow_conv if narrow_conv.suits(self.geometry, dy) else direct
            )
            algorithm.weight_gradient(self.plan, self.geometry, self.x, dy, whole)
            if self.mask is not None:
                self._apply_mask(whole, gradient, accumulate=True)
        if self.input in self.tensors.differentiable:
            self._data_gradient(dy)

    def _data_gradient(self, dy: TensorView) -> None:
        g = replace(self.geometry, planar=False)
        if not direct.reaches_every_pixel(g, self.x):
            self.tensors.gradient(self.input)  # clears it, unless it has been written
        dx, accumulate = self.tensors.gradient_target(self.input)
        if not self.by_winograd:
            direct.data_gradient(self.plan, g, dy, self.weights, dx, accumulate)
            return
        filters, turned = direct.turned_filters(self.plan, g.filters, self.weights, list(range(8, -1, -1)))
        g = replace(g, filters=filters, padding=(2 - g.padding[0],) * 2, output=(dx.h, dx.w))
        winograd.convolve(self.plan, g, dy, turned, dx, plain_finish(accumulate), constant=False)
