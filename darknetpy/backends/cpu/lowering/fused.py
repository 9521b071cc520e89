"""Lower a fused op: a convolution, batch norm or bias, activation, residual and 2x2 max pooling, each optional.

For inference, the convolution's epilogue applies the later stages. The convolution's raw output is called z. If batch
statistics or the backward pass need z, it is stored, and a second pass applies the later stages. Without a convolution,
z is the op's input.
"""

from collections.abc import Callable
from math import gcd
from typing import Any

from darknetpy.backends.cpu.kernels import normalization as kernels
from darknetpy.backends.cpu.kernels.activations import (
    AFTER_LOGISTIC,
    AFTER_TANH,
    LOGISTIC,
    ROUGH,
    TANH,
    ScaleBiasActivation,
)
from darknetpy.backends.cpu.kernels.depthwise_training import RawOutput
from darknetpy.backends.cpu.kernels.normalization import CHANNELS_PER_JOB, BatchNormParams, Channels, Statistics, Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.convolution import ConvLowering
from darknetpy.backends.cpu.lowering.depthwise import DepthwiseLowering
from darknetpy.backends.cpu.lowering.epilogue import NO_SUMS, WANT_MOMENTS, Epilogue, new_sums
from darknetpy.backends.cpu.lowering.fusion import LINEAR, FusedOp
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.backends.cpu.plan import NO_VIEW, NULL
from darknetpy.backends.memory import aligned_zeros, temporary
from darknetpy.graph.graph import Param, ceil_div
from darknetpy.graph.ops import BatchNorm
from darknetpy.jit.target import LANES

_GRADIENT_FROM_OUTPUT = {LOGISTIC: AFTER_LOGISTIC, TANH: AFTER_TANH}


def lower_fused_op(tensors: Tensors, fused: FusedOp) -> Callable[[TensorView], None]:
    lowering = _FusedLowering(tensors, fused)
    lowering.forward()
    return lowering.backward


def _channels_of(fused: FusedOp) -> Channels:
    """Choose how many pixels to treat as one, so that a tensor with few channels still fills whole SIMD vectors."""
    c, h, w = fused.output.shape
    to_fill_vectors = LANES // gcd(c, LANES) if c < LANES and not fused.pooled else 1
    return Channels(c, gcd(to_fill_vectors, fused.output.batch * h * w))


class _FusedLowering:
    def __init__(self, tensors: Tensors, fused: FusedOp) -> None:
        self.tensors, self.plan, self.fused = tensors, tensors.plan, fused
        raw_input = tensors.raw_outputs.get(fused.input)
        self.depthwise = DepthwiseLowering(tensors, fused.conv, raw_input) if fused.conv and raw_input else None
        self.conv = ConvLowering(tensors, fused.conv, fused.pooled) if fused.conv and not raw_input else None
        self.params = fused.norm.params if fused.norm else ()
        self.batch_norm = fused.norm.op if fused.norm and isinstance(fused.norm.op, BatchNorm) else None
        self.has_scale = len(self.params) > 1
        self.uses_batch_stats = fused.uses_batch_statistics(tensors.graph)
        self.requires_grad = fused.output in tensors.differentiable
        self.channels = _channels_of(fused)
        self.channel_jobs = ceil_div(self.channels.used, CHANNELS_PER_JOB)
        channels = self.channels.used * self.channels.repeats
        zeros = self.plan.constant(0.0, channels)
        self.statistics = Statistics(*[zeros] * 5)
        if self.batch_norm:
            scale, shift = aligned_zeros(channels), aligned_zeros(channels)
            self.statistics = Statistics(*(aligned_zeros(channels) if self.requires_grad else NULL for _ in range(5)))
        elif self.has_scale:
            scale, shift = map(tensors.parameters.packed, self.params)
            self.statistics = self.statistics._replace(inv_std=self.plan.constant(1.0, channels))
        else:
            scale = self.plan.constant(1.0, channels)
            shift = tensors.parameters.packed(self.params[0]) if self.params else zeros
        activation, slope = fused.activation
        if tensors.is_bfloat16(fused.output):
            activation = ROUGH.get(activation, activation)
        self.post_op = ScaleBiasActivation(scale, shift, activation, slope)
        # With no scale, activation or pooling, the gradient at z is the output's gradient, and needs no pass.
        self.needs_dz = self.has_scale or fused.activation != LINEAR or fused.pooled
        is_conv_and_bias = self.conv is not None and not self.has_scale and fused.residual is None
        # The derivative of logistic and tanh follows from their output, which then serves as z.
        self.z_is_output = is_conv_and_bias and fused.activation[0] in _GRADIENT_FROM_OUTPUT

    def forward(self) -> None:
        fused, y = self.fused, self.tensors.value(self.fused.output)
        residual = self.tensors.value(fused.residual) if fused.residual else NO_VIEW
        backward_needs_z = self.requires_grad and self.needs_dz and not self.z_is_output
        if self.conv and not self.uses_batch_stats and not backward_needs_z:
            self._fold_statistics(NO_SUMS, 0)
            epilogue = Epilogue(self.post_op, residual if fused.residual else None, fused.residual_first, fused.pooled)
            self.conv.forward(y, epilogue)
            self.z = self.pooled_z = y
            if self.z_is_output:
                ones, zeros = (self.plan.constant(value, y.c * self.channels.repeats) for value in (1.0, 0.0))
                self.post_op = ScaleBiasActivation(ones, zeros, _GRADIENT_FROM_OUTPUT[fused.activation[0]], 1.0)
            return
        z, moments = self._raw_output()
        self._fold_statistics(moments, z.n * z.h * z.w)
        self.z, self.pooled_z = z, self.tensors.new_view(fused.output) if fused.pooled else z
        if fused.feeds_depthwise:
            self.tensors.raw_outputs[fused.output] = RawOutput(z, self.post_op, self.statistics)
        elif fused.pooled:
            self.plan.launch(kernels.activate_and_pool, y.n * y.h, z, self.post_op, self.pooled_z, y)
        else:
            self._repeat_post_op()
            z, y, residual = self._widened(z, y, residual)
            jobs, per_job = self.plan.pixel_jobs(y)
            self.plan.launch(kernels.apply_activation, jobs, z, self.post_op, residual, y, per_job)

    def _repeat_post_op(self) -> None:
        """Replicate the scale and shift for widened pixels. `fold_statistics` already replicates batch norm's."""
        used, repeats = self.channels
        if repeats > 1 and not self.batch_norm:
            original, size = self.post_op, used * repeats
            self.post_op = original._replace(scale=aligned_zeros(size), shift=aligned_zeros(size))
            self.plan.launch(kernels.repeat_post_op, 1, original, self.channels, self.post_op)

    def _widened(self, *views: TensorView) -> list[TensorView]:
        """View the same memory as fewer, wider pixels that fill a vector, if all the views are contiguous."""
        repeats = self.channels.repeats
        if repeats == 1 or any(x.pitch != x.c for x in views):
            return list(views)
        return [TensorView(x.data, 1, x.n * x.h * x.w // repeats, 1, x.c * repeats, x.c * repeats) for x in views]

    def _raw_output(self) -> tuple[TensorView, Sums]:
        if self.depthwise:
            z = self.tensors.new_view(self.fused.output)
            return z, self.depthwise.forward(z)
        if self.conv and self.fused.conv:
            z = self.tensors.new_view(self.fused.conv.output, like=self.fused.output)
            epilogue = Epilogue(moments=WANT_MOMENTS if self.uses_batch_stats else NO_SUMS)
            return z, self.conv.forward(z, epilogue).moments
        z = self.tensors.value(self.fused.input)
        if not self.uses_batch_stats:
            return z, NO_SUMS
        jobs, per_job = self.plan.pixel_jobs(z)
        moments = new_sums(jobs, z.c, kernels.MOMENT_ROWS)
        self.plan.launch(kernels.sum_moments, jobs, z, moments, per_job)
        return z, moments

    def _fold_statistics(self, moments: Sums, count: int) -> None:
        if op := self.batch_norm:
            scales, biases, mean, variance = map(self.tensors.parameters.packed, self.params)
            norm = BatchNormParams(scales, biases, mean, variance, op.inner_epsilon, op.outer_epsilon, op.momentum)
            arguments = norm, self.channels, moments, count, self.post_op, self.statistics
            self.plan.launch(kernels.fold_statistics, self.channel_jobs, *arguments, prepack=not self.uses_batch_stats)

    def backward(self, dy: TensorView) -> None:
        if self.fused.residual:
            self.tensors.add_gradient(self.fused.residual, dy)
        if self.depthwise:
            self._parameter_gradients(dy, NO_VIEW)
            raw_output = RawOutput(self.z, self.post_op, self.statistics)
            self.tensors.gradient_sums[self.fused.input] = self.depthwise.backward(raw_output, dy)
            return
        dz, accumulate = None, False
        if self.conv and self.needs_dz:
            dz = self._dz_buffer(dy)
        elif not self.conv and self.fused.input in self.tensors.differentiable:
            dz, accumulate = self.tensors.gradient_target(self.fused.input)
        needs_sums = self.uses_batch_stats or any(param.trainable for param in self.params)
        # When it can, the pass that sums the parameters' gradients also writes dz.
        sums_write_dz = needs_sums and self.needs_dz and not (self.uses_batch_stats or self.fused.pooled or accumulate)
        if needs_sums:
            self._parameter_gradients(dy, dz if dz and sums_write_dz else NO_VIEW)
        if dz and not sums_write_dz:
            self._activation_backward(dy, dz, accumulate)
        if self.conv:
            self.conv.backward(dz or dy)

    def _dz_buffer(self, dy: TensorView) -> TensorView:
        """Return a buffer for the gradient at z. Where possible, this is z itself.

        If a pixel is narrower than a vector, writing in place is slow: each load would overlap the previous store.
        """
        z = self.z
        if self.z_is_output:
            return self.tensors.new_view(self.fused.output)
        if self._widened(z, dy)[0].pitch >= LANES or self.fused.pooled:
            return z
        return z._replace(data=temporary(z.n * z.h * z.w * z.pitch, z.data.dtype))

    def _gradient_of(self, param: Param) -> Any:
        return self.tensors.parameters.packed(param, "gradients") if param.trainable else NULL

    def _parameter_gradients(self, dy: TensorView, dz: TensorView) -> None:
        count = dy.n * dy.h * dy.w * (4 if self.fused.pooled else 1) if self.uses_batch_stats else 0
        if (sums := self.tensors.gradient_sums.get(self.fused.output)) is None:
            z, dy, dz = self._widened(self.pooled_z, dy, dz) if self.needs_dz else (dy, dy, dz)  # a bias needs no z
            jobs, per_job = self.plan.pixel_jobs(dy)
            sums = new_sums(jobs, dy.c)
            self.plan.launch(kernels.sum_gradients, jobs, z, dy, self.post_op, self.statistics.mean, sums, dz, per_job)
        gradients = [*map(self._gradient_of, self.params[:2])]
        gradients = gradients if self.has_scale else [NULL, *gradients]
        arguments = self.channels, sums, dy.c, count, self.post_op.scale, self.statistics, *gradients
        self.plan.launch(kernels.reduce_gradients, self.channel_jobs, *arguments)

    def _activation_backward(self, dy: TensorView, dz: TensorView, accumulate: bool) -> None:
        if self.fused.pooled:
            arguments = self.z, self.pooled_z, dy, self.post_op, self.statistics
            self.plan.launch(kernels.activate_and_pool_backward, dy.n * dy.h, *arguments)
        else:
            z, dy, target = self._widened(self.z, dy, dz)
            jobs, per_job = self.plan.pixel_jobs(dy)
            inputs = z, dy, self.post_op, self.statistics
            self.plan.launch(kernels.activation_backward, jobs, *inputs, target, accumulate, per_job)
