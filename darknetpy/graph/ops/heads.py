"""Operations that only heads use."""

from dataclasses import dataclass

from darknetpy.graph.graph import Op, Shape


@dataclass(frozen=True)
class HeadActivation(Op):
    """A head's output: scale * (sigmoid(x) if logistic else x) + shift, with one setting per channel.

    The gradient passes back unchanged, because Darknet's heads define theirs at their input.
    """

    logistic: tuple[bool, ...]
    scale: tuple[float, ...]
    shift: tuple[float, ...]


@dataclass(frozen=True)
class Softmax(Op):
    """Views an image's CHW values as (blocks, entries, positions), and applies softmax(x / temperature) to
    consecutive runs of entries, of the given sizes, from `start` on. Other entries are copied.

    The gradient passes back unchanged, as for Squash.
    """

    shape: Shape  # of the output
    sizes: tuple[int, ...]
    start: int = 0
    blocks: int = 1
    positions: int = 1
    temperature: float = 1.0

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Unavailable(Op):
    """Stands for an operation that needs a missing file: the net can be described, but not run."""

    shape: Shape
    message: str

    def output_shape(self, x: Shape, *others: Shape) -> Shape:
        return self.shape
