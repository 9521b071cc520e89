from darknetpy.graph import ops
from darknetpy.graph.graph import Param, Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import Dialect, option
from darknetpy.layers.parts import MAX_WINDOW, batch_norm, batch_norm_params, constant


@register("batchnorm")
class BatchNorm(Layer):
    """Batch norm alone. In the pjreddie dialect it has no biases."""

    @property
    def is_frozen(self) -> bool:
        """Here `lr_mult=0` fixes only the scales and biases: that is Caffe's BatchNorm without a Scale after it."""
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
    """Local response normalization: divides by a power of the squares in nearby channels."""

    size: int = option(5, "Channels in the window", minimum=1, maximum=MAX_WINDOW)
    alpha: float = option(1e-4, "Factor on the sum of squares")
    beta: float = option(0.75, "The power")
    kappa: float = option(1.0, "Added to the scaled sum")

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.ResponseNorm(self.size, self.alpha, self.beta, self.kappa), context.input)


@register("local_response")
class LocalResponse(Layer):
    """Caffe's LRN: divides by a power of the mean square nearby. Our own section."""

    size: int = option(5, "Side of the window, which is odd", minimum=1, maximum=MAX_WINDOW)
    alpha: float = option(1.0, "Factor on the mean square")
    beta: float = option(0.75, "The power")
    k: float = option(1.0, "Added to the scaled mean")
    within_channel: bool = option(False, "The window is a square in one channel, not a run of channels")

    def forward(self, context: Context) -> Tensor:
        if self.size % 2 == 0:
            raise context.error("size", f"the window needs a centre; use an odd size, not {self.size}")
        op = ops.LocalResponse(self.size, self.alpha, self.beta, self.k, self.within_channel)
        return context.graph.apply(op, context.input)


@register("l2norm")
class L2Norm(Layer):
    """Scales each cell's channels to length 1."""

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(ops.L2Norm(), context.input)
