"""The operations that layers are made of. Pairs are (y, x); parameters are listed in the order a node takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from darknetpy.backends.graph import Op, Shape, Tensor

Pair = tuple[int, int]


class Activation(StrEnum):
    """Elementwise functions, named as in a cfg."""

    LINEAR = auto()
    RELU = auto()
    LEAKY = auto()
    RELIE = auto()
    RAMP = auto()
    RELU6 = auto()
    HARDTAN = auto()
    LHTAN = auto()
    PLSE = auto()
    STAIR = auto()
    LOGISTIC = auto()
    LOGGY = auto()
    TANH = auto()
    ELU = auto()
    SELU = auto()
    GELU = auto()
    SWISH = auto()
    MISH = auto()
    HARD_MISH = auto()
    HARD_SIGMOID = auto()
    HARD_SWISH = auto()


@dataclass(frozen=True)
class Activate(Op):
    kind: Activation


@dataclass(frozen=True)
class Convolution(Op):
    """Zero-padded cross-correlation. Parameter: weights (filters, channels / groups, *size)."""

    filters: int
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # pixels on each side
    dilation: int = 1
    groups: int = 1
    links: tuple[tuple[bool, ...], ...] = ()  # [filter][channel of its group]; a kernel at False counts as zeros

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        h, w = (
            (side + 2 * padding - self.dilation * (size - 1) - 1) // stride + 1
            for side, size, stride, padding in zip((x.h, x.w), self.size, self.stride, self.padding, strict=True)
        )
        return Shape(self.filters, h, w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * y.size * self.size[0] * self.size[1] * x.c // self.groups


@dataclass(frozen=True)
class Dense(Op):
    """Each output weighs the whole input, flattened in CHW order. Parameter: weights (outputs, inputs)."""

    outputs: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(self.outputs, 1, 1)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * x.size * y.size


@dataclass(frozen=True)
class Local(Op):
    """A convolution with its own filters at each output position.

    Parameters: weights (positions, filters, channels, size, size), biases (filters, positions).
    """

    filters: int
    size: int
    stride: int = 1
    padding: int = 0

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        h, w = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in (x.h, x.w))
        return Shape(self.filters, h, w)

    def flops(self, x: Shape, y: Shape) -> int:
        return 2 * y.size * self.size**2 * x.c


@dataclass(frozen=True)
class Bias(Op):
    """Parameter: biases (channels,)."""


@dataclass(frozen=True)
class Scale(Op):
    """scales * x + biases. Parameters: scales (channels,), biases (channels,)."""


@dataclass(frozen=True)
class BatchNorm(Op):
    """scales * (x - mean) / (sqrt(variance + inner_epsilon) + outer_epsilon) + biases, per channel.

    Parameters: scales, biases, rolling mean, rolling variance. A training graph uses the batch's own mean and
    variance (divisor max(N - 1, 1)), moves the rolling pair toward them by `rate`, and gives the exact gradient.
    With a rate of 0 it is frozen, and uses the rolling pair in training too.
    """

    inner_epsilon: float = 1e-5
    outer_epsilon: float = 0.0
    rate: float = 0.01

    @property
    def is_frozen(self) -> bool:
        return self.rate == 0


@dataclass(frozen=True)
class Pool(Op):
    """Window i starts at i * stride - padding // 2. Cells outside the image take no part."""

    size: int
    stride: Pair
    padding: int  # the total of both sides

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        h, w = ((side + self.padding - self.size) // s + 1 for side, s in zip((x.h, x.w), self.stride, strict=True))
        return Shape(x.c, h, w)


@dataclass(frozen=True)
class MaxPool(Pool):
    """Ties go to the first cell in row-major order. Every window must hold a cell of the image."""


@dataclass(frozen=True)
class GlobalAverage(Op):
    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, 1, 1)


@dataclass(frozen=True)
class Upsample(Op):
    """Nearest neighbour, times `scale`."""

    stride: int
    scale: float = 1.0

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, x.h * self.stride, x.w * self.stride)


@dataclass(frozen=True)
class Concat(Op):
    """Joins maps of one height and width along the channels."""

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c + sum(other.c for other in others), x.h, x.w)


@dataclass(frozen=True)
class ChannelSlice(Op):
    start: int
    count: int

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(self.count, x.h, x.w)


@dataclass(frozen=True)
class BatchConcat(Op):
    """Joins tensors of one shape along the batch."""

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(sum(x.batch for x in inputs), inputs[0].shape)


@dataclass(frozen=True)
class BatchSlice(Op):
    start: int
    count: int

    def output(self, inputs: Sequence[Tensor]) -> Tensor:
        return Tensor(self.count, inputs[0].shape)


@dataclass(frozen=True)
class Add(Op):
    """The sum of two tensors of one shape."""


@dataclass(frozen=True)
class Multiply(Op):
    """The first input times the second, which has the same shape, or Cx1x1, or 1xHxW."""


@dataclass(frozen=True)
class Affine(Op):
    """scale * x + shift."""

    scale: float
    shift: float = 0.0


@dataclass(frozen=True)
class PadAndScale(Op):
    """Adds zeros on each side, then gives scale * x + shift. Each has one number, or one per channel."""

    padding: int
    scale: tuple[float, ...]
    shift: tuple[float, ...]

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return Shape(x.c, x.h + 2 * self.padding, x.w + 2 * self.padding)


@dataclass(frozen=True)
class Dropout(Op):
    """Zeroes elements and divides the rest by 1 - probability. For training graphs only.

    So that all back ends draw the same mask, element i of an image, counted in HWC order, is kept when
    fmix32(i + fmix32(the image's seed + salt)) >= int(probability * 2**32), with MurmurHash3's finalizer on uint32.
    """

    is_random = True

    probability: float
    salt: int


@dataclass(frozen=True)
class Squash(Op):
    """A head's output: scale * (sigmoid(x) if logistic else x) + shift, with one setting per channel.

    The gradient passes back unchanged, because Darknet's heads define theirs at their input.
    """

    logistic: tuple[bool, ...]
    scale: tuple[float, ...]
    shift: tuple[float, ...]
