"""Activations and elementwise arithmetic."""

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
    """Add a bias to each channel. Parameter: biases (channels,)."""


@dataclass(frozen=True)
class Scale(Op):
    """Compute scales * x + biases. Parameters: scales (channels,), biases (channels,)."""


@dataclass(frozen=True)
class Add(Op):
    """Add two tensors of the same shape."""


@dataclass(frozen=True)
class Multiply(Op):
    """Multiply the first input by the second, which has the same shape or is broadcast from Cx1x1 or 1xHxW."""


@dataclass(frozen=True)
class Affine(Op):
    """Compute scale * x + shift."""

    scale: float
    shift: float = 0.0


@dataclass(frozen=True)
class PadAndScale(Op):
    """Zero-pad each side, then compute scale * x + shift. `scale` and `shift` hold one value, or one per channel."""

    padding: int
    scale: tuple[float, ...]
    shift: tuple[float, ...]

    def output_shape(self, x: Shape) -> Shape:
        return Shape(x.c, x.h + 2 * self.padding, x.w + 2 * self.padding)


@dataclass(frozen=True)
class Dropout(Op):
    """Zero random elements and divide the rest by 1 - probability. Only training graphs contain it.

    All back ends generate the same mask. Element i of an image, counted in HWC order, is kept when
    fmix32(i + fmix32(the image's seed + salt)) >= int(probability * 2**32), where fmix32 is MurmurHash3's finalizer.
    """

    is_random = True

    probability: float
    salt: int


@dataclass(frozen=True)
class Overlay(Op):
    """Darknet's shortcut: alpha * x + beta * source where they overlap, else x. The larger input is subsampled."""

    alpha: float
    beta: float


@dataclass(frozen=True)
class WeightedSum(Op):
    """Sum weighted inputs, padded or cut to the first's channels. Parameter: weights (inputs, 1 or channels)."""

    normalization: Literal["none", "relu", "softmax"]


@dataclass(frozen=True)
class LeakyRelu(Op):
    """Compute x where it is positive, and slope * x elsewhere."""

    slope: float


@dataclass(frozen=True)
class PRelu(Op):
    """A leaky ReLU with learned slopes. Parameter: slopes (channels,), or (1,) if all channels share one."""


@dataclass(frozen=True)
class Maximum(Op):
    """Take the elementwise maximum of two tensors of the same shape. On a tie, the first gets the gradient."""
