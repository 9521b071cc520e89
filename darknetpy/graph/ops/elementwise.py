"""Activations, and arithmetic on each element."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal

from darknetpy.graph.graph import Op, Shape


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
class Bias(Op):
    """Parameter: biases (channels,)."""


@dataclass(frozen=True)
class Scale(Op):
    """scales * x + biases. Parameters: scales (channels,), biases (channels,)."""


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
class Overlay(Op):
    """alpha * x + beta * source where the two meet, and x elsewhere. The larger map is stepped through."""

    alpha: float
    beta: float


@dataclass(frozen=True)
class WeightedSum(Op):
    """Adds maps of one height and width on the first's channels. Parameter: weights (inputs, 1 or channels)."""

    normalization: Literal["none", "relu", "softmax"]


@dataclass(frozen=True)
class LeakyRelu(Op):
    """x where it is positive, and slope * x elsewhere."""

    slope: float


@dataclass(frozen=True)
class PRelu(Op):
    """Rectify with learned slopes. Parameter: slopes (channels,), or (1,) for all."""


@dataclass(frozen=True)
class Maximum(Op):
    """The greater of two tensors of one shape. Ties go to the first."""
