"""The optimizers' update rules, which every store implements."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

Arena = Literal["values", "gradients", "momentum", "squares", "average"]
STEPPED_ARENAS: tuple[Arena, ...] = ("values", "gradients", "momentum", "squares")  # in the kernels' order

MIN_EPSILON = 1e-30  # keeps a parameter that has never had a gradient from becoming 0 / 0


class Method(IntEnum):
    """Each comment gives the amount subtracted from a parameter in one step.

    r is the learning rate, g the gradient, m and s the `momentum` and `squares` arenas, and e is epsilon.
    """

    DARKNET = 0  # r m, after m = mu m + g
    SGD = 1  # m = mu m + r g
    NESTEROV = 2  # r g + mu m, after m = mu m + r g
    ADAGRAD = 3  # r g / (sqrt(s) + e), after s += g²
    RMSPROP = 4  # the same, after s = rho s + (1 - rho) g²
    ADADELTA = 5  # r d, with s as for RMSPROP and d = g sqrt((m + e) / (s + e)); then m = mu m + (1 - mu) d²
    ADAM = 6  # r m / (sqrt(s) + e), with s as for RMSPROP and m = mu m + (1 - mu) g; the caller corrects the bias

    @property
    def state_arenas(self) -> tuple[Arena, ...]:
        """Return the arenas that hold this method's optimizer state, in the order of a Caffe solver state."""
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
    """The settings of one step. g is `scale` * gradient + `decay` * value, or with `l1` the value's sign."""

    method: Method
    lr: float
    scale: float = 1.0
    decay: float = 0.0
    l1: bool = False
    mu: float = 0.0
    rho: float = 0.0
    epsilon: float = 0.0
    frozen_layers: int = 0  # this many leading layers keep their values and optimizer state
    muon_lr: float = 0.0  # for the parameters that use Muon instead of `method`

    def for_kernel(self, lr_mult: float, decay: float) -> tuple[float, ...]:
        """Return the fields of the kernels' Rule struct, for parameters with these multipliers."""
        moments = self.mu, 1 - self.mu, 1 - self.rho, max(self.epsilon, MIN_EPSILON)
        return self.method, self.lr * lr_mult, self.scale, self.decay * decay, self.l1, *moments
