"""The rules by which a store steps its parameters."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

Arena = Literal["values", "gradients", "momentum", "squares", "average"]
STEPPED_ARENAS: tuple[Arena, ...] = ("values", "gradients", "momentum", "squares")  # in the kernels' order

SMALLEST_EPSILON = 1e-30  # keeps a parameter that has never had a gradient from becoming 0 / 0


class Method(IntEnum):
    """With rate r, gradient g, momentum m, squares s, and the settings mu, rho and e, a value falls by:"""

    DARKNET = 0  # r m, after m = mu m + g
    SGD = 1  # m = mu m + r g
    NESTEROV = 2  # r g + mu m, after m = mu m + r g
    ADAGRAD = 3  # r g / (sqrt(s) + e), after s += g²
    RMSPROP = 4  # the same, after s = rho s + (1 - rho) g²
    ADADELTA = 5  # r d, with s as for RMSPROP and d = g sqrt((m + e) / (s + e)); then m = mu m + (1 - mu) d²
    ADAM = 6  # r m / (sqrt(s) + e), with s as for RMSPROP and m = mu m + (1 - mu) g; the caller corrects the bias

    @property
    def state_arenas(self) -> tuple[Arena, ...]:
        """The arenas that it keeps, in the order of a Caffe solver state."""
        match self:
            case Method.ADAGRAD | Method.RMSPROP:
                return ("squares",)
            case Method.ADADELTA:
                return ("squares", "momentum")
            case Method.ADAM:
                return ("momentum", "squares")
        return ("momentum",)


@dataclass(frozen=True)
class Update:
    """Its g is `scale` times the summed gradient, plus `decay` times the value or, with `l1`, the value's sign."""

    method: Method
    lr: float
    scale: float = 1.0
    decay: float = 0.0
    l1: bool = False
    mu: float = 0.0
    rho: float = 0.0
    epsilon: float = 0.0
    frozen_layers: int = 0  # The first layers have no gradients, and their values and history stay as they are.

    def for_kernel(self, rate: float, decay: float) -> tuple[float, ...]:
        """The fields of the kernels' Rule, for parameters with these multipliers."""
        history = self.mu, 1 - self.mu, 1 - self.rho, max(self.epsilon, SMALLEST_EPSILON)
        return self.method, self.lr * rate, self.scale, self.decay * decay, self.l1, *history
