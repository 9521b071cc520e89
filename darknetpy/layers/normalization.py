from darknetpy.graph import ops
from darknetpy.graph.graph import Param, Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import Dialect, option
from darknetpy.layers.parts import MAX_WINDOW, batch_norm, batch_norm_params, constant


@register("batchnorm")
class BatchNorm(Layer):
    """Batch normalization as a layer of its own. In the pjreddie dialect it has no biases."""

    @property
    def is_frozen(self) -> bool:
        """`lr_mult=0` does not freeze the statistics here, because it stands for Caffe's BatchNorm with no Scale."""
        return self.onlyforward or not self.learning_rate

    def forward(self, context: Context) -> Tensor:
        channels = context.input.shape.c
        if context.dialect is Dialect.PJREDDIE:
            biases = Param(context.index, "biases", (channels,), constant(0), trainable=False)
        else:
            biases = context.param("biases", (channels,), constant(0))
        return batch_norm(context, context.input, biases, batch_norm_params(context, channels))


@register("normalization", "lrn")
class ResponseNorm(Layer):
    """Local response normalization (LRN): divides by a power of the sum of squares in nearby channels."""

    size: int = option(5, "Channels in the window", minimum=1, maximum=MAX_WINDOW)
    alpha: float = option(1e-4, "Multiplies the sum of squares")
    beta: float = option(0.75, "The exponent")
    kappa: float = option(1.0, "Added to the scaled sum")

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.ResponseNorm(self.size, self.alpha, self.beta, self.kappa), context.input)


@register("local_response")
class LocalResponse(Layer):
    """Caffe's LRN: divides by a power of the mean square nearby. Our own section."""

    size: int = option(5, "Window size, which must be odd", minimum=1, maximum=MAX_WINDOW)
    alpha: float = option(1.0, "Multiplies the mean square")
    beta: float = option(0.75, "The exponent")
    k: float = option(1.0, "Added to the scaled mean")
    within_channel: bool = option(False, "Normalize over a square within each channel, not across channels")

    def forward(self, context: Context) -> Tensor:
        if self.size % 2 == 0:
            raise context.error("size", f"the window needs a centre; use an odd size, not {self.size}")
        op = ops.LocalResponse(self.size, self.alpha, self.beta, self.k, self.within_channel)
        return context.graph.apply(op, context.input)


@register("l2norm")
class L2Norm(Layer):
    """Scales each pixel's vector of channels to length 1."""

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.L2Norm(), context.input)
