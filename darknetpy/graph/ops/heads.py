"""Operations that only heads use."""

from dataclasses import dataclass

from darknetpy.errors import Where
from darknetpy.graph.graph import Op, ShapedOp


@dataclass(frozen=True)
class HeadActivation(Op):
    """Compute scale * (sigmoid(x) if logistic else x) + shift, with one setting per channel.

    The gradient passes back unchanged, because Darknet's heads define their gradient with respect to their input.
    """

    logistic: tuple[bool, ...]
    scale: tuple[float, ...]
    shift: tuple[float, ...]


@dataclass(frozen=True)
class Softmax(ShapedOp):
    """Apply softmax(x / temperature) to groups of entries, viewing each image as (blocks, entries, positions).

    The groups are consecutive, have the given `sizes` and begin at `start`. Other entries are copied.
    The gradient passes back unchanged, as for HeadActivation.
    """

    sizes: tuple[int, ...]
    start: int = 0
    blocks: int = 1
    positions: int = 1
    temperature: float = 1.0


@dataclass(frozen=True)
class Unavailable(ShapedOp):
    """A placeholder for an operation whose file is missing, so that the net can be described but not run."""

    message: str
    where: Where | None
