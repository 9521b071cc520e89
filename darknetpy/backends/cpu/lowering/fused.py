"""Lowering a fused chain. Without a backward pass or batch statistics, the convolution's store does all of it."""

from collections.abc import Callable
from math import gcd
from typing import Any

from darknetpy.backends.cpu.kernels import normalization as kernels
from darknetpy.backends.cpu.kernels.activations import AFTER_LOGISTIC, AFTER_TANH, LOGISTIC, TANH, ScaleBiasActivation
from darknetpy.backends.cpu.kernels.gemm import Epilogue
from darknetpy.backends.cpu.kernels.normalization import CHANNELS_PER_JOB, Channels, Norm, Statistics, Sums
from darknetpy.backends.cpu.kernels.tensor_view import TensorView
from darknetpy.backends.cpu.lowering.convolution import ConvLowering
from darknetpy.backends.cpu.lowering.epilogue import NO_SUMS, WANTED, new_sums, plain_finish
from darknetpy.backends.cpu.lowering.fusion import LINEAR, FusedOp
from darknetpy.backends.cpu.lowering.tensors import Tensors, new_view
from darknetpy.backends.cpu.plan import NO_VIEW, NULL
from darknetpy.backends.memory import aligned_zeros, temporary
from darknetpy.graph.graph import Param, ceil_div
from darknetpy.graph.ops import BatchNorm
from darknetpy.jit.target import LANES

_SLOPE_FROM_OUTPUT = {LOGISTIC: AFTER_LOGISTIC, TANH: AFTER_TANH}


def lower_fused_op(tensors: Tensors, chain: FusedOp) -> Callable[[TensorView], None]:
    lowering = _ChainLowering(tensors, chain)
    lowering.forward()
    return lowering.backward


def _channels_of(chain: FusedOp) -> Channels:
    c, h, w = chain.output.shape
    filling = LANES // gcd(c, LANES) if c < LANES and not chain.pooled else 1
    return Channels(c, gcd(filling, chain.output.batch * h * w))


class _ChainLowering:
    """Here z is the convolution's raw output, or the chain's input where it has no convolution, or its output
    where that gives the activation's slope.
    """

    def __init__(self, tensors: Tensors, chain: FusedOp) -> None:
        self.tensors, self.plan, self.chain = tensors, tensors.plan, chain
        self.product = ConvLowering(tensors, chain.product) if chain.product else None
        self.params = chain.norm.params if chain.norm else ()
        self.batch_norm = chain.norm.op if chain.norm and isinstance(chain.norm.op, BatchNorm) else None
        self.is_scaled = len(self.params) > 1
        self.uses_batch = self.batch_norm is not None and tensors.graph.training and not self.batch_norm.is_frozen
        self.learns = chain.output in tensors.differentiable
        self.channels = _channels_of(chain)
        self.channel_jobs = ceil_div(self.channels.used, CHANNELS_PER_JOB)
        channels = self.channels.used * self.channels.repeats
        zeros = self.plan.constant(0.0, channels)
        self.statistics = Statistics(*[zeros] * 5)
        if self.batch_norm:
            scale, shift = aligned_zeros(channels), aligned_zeros(channels)
            self.statistics = Statistics(*(aligned_zeros(channels) if self.learns else NULL for _ in range(5)))
        elif self.is_scaled:
            scale, shift = map(tensors.parameters.packed, self.params)
            self.statistics = self.statistics._replace(gain=self.plan.constant(1.0, channels))
        else:
            scale = self.plan.constant(1.0, channels)
            shift = tensors.parameters.packed(self.params[0]) if self.params else zeros
        self.response = ScaleBiasActivation(scale, shift, *chain.activation)
        # Only then does the gradient at z differ from the gradient at the output.
        self.bends = self.is_scaled or chain.activation != LINEAR or chain.pooled
        plain = self.product is not None and not self.is_scaled and chain.residual is None
        self.output_gives_slope = plain and chain.activation[0] in _SLOPE_FROM_OUTPUT

    def forward(self) -> None:
        chain, y = self.chain, self.tensors.value(self.chain.output)
        residual = self.tensors.value(chain.residual) if chain.residual else NO_VIEW
        if self.product and not self.uses_batch and (self.output_gives_slope or not (self.learns and self.bends)):
            self._fold_statistics(NO_SUMS, 0)
            self.product.forward(
                y, Epilogue(self.response, residual.data, residual.pitch, chain.pooled, False, NO_SUMS)
            )
            self.z = self.winners = y
            if self.output_gives_slope:
                ones, zeros = (self.plan.constant(value, y.c * self.channels.repeats) for value in (1.0, 0.0))
                self.response = ScaleBiasActivation(ones, zeros, _SLOPE_FROM_OUTPUT[chain.activation[0]], 1.0)
            return
        z, moments = self._raw_output()
        self._fold_statistics(moments, z.n * z.h * z.w)
        self.z, self.winners = z, new_view(chain.output) if chain.pooled else z
        if chain.pooled:
            self.plan.launch(kernels.respond_and_pool, y.n * y.h, z, self.response, self.winners, y)
        else:
            self._repeat_response()
            z, y, residual = self._widened(z, y, residual)
            jobs, per_job = self.plan.pixel_jobs(y)
            self.plan.launch(kernels.respond, jobs, z, self.response, residual, y, per_job)

    def _repeat_response(self) -> None:
        """Batch norm's is repeated as it is folded."""
        used, repeats = self.channels
        if repeats > 1 and not self.batch_norm:
            plain, size = self.response, used * repeats
            self.response = plain._replace(scale=aligned_zeros(size), shift=aligned_zeros(size))
            self.plan.launch(kernels.repeat_response, 1, plain, self.channels, self.response)

    def _widened(self, *maps: TensorView) -> list[TensorView]:
        """The same memory as fewer and wider pixels, if no map has gaps."""
        repeats = self.channels.repeats
        if repeats == 1 or any(x.pitch != x.c for x in maps):
            return list(maps)
        return [TensorView(x.data, 1, x.n * x.h * x.w // repeats, 1, x.c * repeats, x.c * repeats) for x in maps]

    def _raw_output(self) -> tuple[TensorView, Sums]:
        if self.product and self.chain.product:
            z = new_view(self.chain.product.output)
            return z, self.product.forward(z, plain_finish(moments=WANTED if self.uses_batch else NO_SUMS)).moments
        z = self.tensors.value(self.chain.input)
        if not self.uses_batch:
            return z, NO_SUMS
        jobs, per_job = self.plan.pixel_jobs(z)
        moments = new_sums(jobs, z.c, kernels.MOMENT_ROWS)
        self.plan.launch(kernels.sum_moments, jobs, z, moments, per_job)
        return z, moments

    def _fold_statistics(self, moments: Sums, count: int) -> None:
        if op := self.batch_norm:
            scales, biases, mean, variance = map(self.tensors.parameters.packed, self.params)
            norm = Norm(scales, biases, mean, variance, op.inner_epsilon, op.outer_epsilon, op.momentum)
            arguments = norm, self.channels, moments, count, self.response, self.statistics
            self.plan.launch(kernels.fold_statistics, self.channel_jobs, *arguments, preparation=not self.uses_batch)

    def backward(self, dy: TensorView) -> None:
        if self.chain.residual:
            self.tensors.add_gradient(self.chain.residual, dy)
        dz, accumulate = None, False
        if self.product and self.bends:
            dz = self._room_for_dz(dy)
        elif not self.product and self.chain.input in self.tensors.differentiable:
            dz, accumulate = self.tensors.gradient_target(self.chain.input)
        needs_sums = self.uses_batch or any(param.trainable for param in self.params)
        in_one_pass = needs_sums and self.bends and not (self.uses_batch or self.chain.pooled or accumulate)
        if needs_sums:
            self._parameter_gradients(dy, dz if dz and in_one_pass else NO_VIEW)
        if dz and not in_one_pass:
            self._through_response(dy, dz, accumulate)
        if self.product:
            self.product.backward(dz or dy)

    def _room_for_dz(self, dy: TensorView) -> TensorView:
        """z itself, unless pixels share a vector: a load then waits for the masked store before it."""
        z = self.z
        if self.output_gives_slope:
            return new_view(self.chain.output)
        if self._widened(z, dy)[0].pitch >= LANES or self.chain.pooled:
            return z
        return z._replace(data=temporary(z.n * z.h * z.w * z.pitch))

    def _gradient_of(self, param: Param) -> Any:
        return self.tensors.parameters.packed(param, "gradients") if param.trainable else NULL

    def _parameter_gradients(self, dy: TensorView, dz: TensorView) -> None:
        count = dy.n * dy.h * dy.w * (4 if self.chain.pooled else 1) if self.uses_batch else 0
        z, dy, dz = self._widened(self.winners, dy, dz) if self.bends else (dy, dy, dz)  # a plain bias needs no z
        jobs, per_job = self.plan.pixel_jobs(dy)
        sums = new_sums(jobs, dy.c)
        self.plan.launch(kernels.sum_gradients, jobs, z, dy, self.response, self.statistics.mean, sums, dz, per_job)
        gradients = (
            [*map(self._gradient_of, self.params[:2])] if self.is_scaled else [NULL, self._gradient_of(*self.params)]
        )
        arguments = self.channels, sums, dy.c, count, self.response.scale, self.statistics, *gradients
        self.plan.launch(kernels.fold_gradients, self.channel_jobs, *arguments)

    def _through_response(self, dy: TensorView, dz: TensorView, accumulate: bool) -> None:
        if self.chain.pooled:
            arguments = self.z, self.winners, dy, self.response, self.statistics
            self.plan.launch(kernels.respond_and_pool_backward, dy.n * dy.h, *arguments)
        else:
            z, dy, target = self._widened(self.z, dy, dz)
            jobs, per_job = self.plan.pixel_jobs(dy)
            inputs = z, dy, self.response, self.statistics
            self.plan.launch(kernels.respond_backward, jobs, *inputs, target, accumulate, per_job)
