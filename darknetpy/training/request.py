"""What a user asks of a run, whether through `train`, `check`, Python or one of Darknet's commands."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.layers.net import RECIPES
from darknetpy.layers.options import MAX_INTEGER
from darknetpy.network.model_files import is_model

PathName = str | os.PathLike[str]
MAX_MINUTES = 1e6


class UsageError(DarknetError):
    """The arguments do not go together. `message` names them as Python does, and `with_flags` as the command does."""

    def __init__(self, template: str, *names: str) -> None:
        super().__init__(template.format(*names))
        self.with_flags = template.format(*(f"--{name.replace('_', '-')}" for name in names))


@dataclass(frozen=True)
class TrainRequest:
    data: PathName
    cfg: PathName | None = None  # None is the default model
    weights: PathName | None = None
    weights_names: Path | None = None
    out: PathName | None = None
    # Without one of these three limits, the cfg's max_batches decides.
    max_batches: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    recipe: str | None = None
    overrides: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    dialect: str | None = None
    solver: PathName | None = None
    solver_state: PathName | None = None

    def __post_init__(self) -> None:
        if self.cfg is None and is_model(Path(self.data)):
            raise DarknetError("this is a model, not a dataset; give the dataset after it", self.data)
        limits = {
            name: value for name in ("max_batches", "epochs", "minutes") if (value := getattr(self, name)) is not None
        }
        if len(limits) > 1:
            raise UsageError(
                " and ".join(["{}"] * len(limits)) + " each set the length of the run; give one of them", *limits
            )
        for name, value in limits.items():
            kind, word = (Integral, "whole number") if name == "max_batches" else (Real, "number")
            most = MAX_MINUTES if name == "minutes" else MAX_INTEGER
            if not (isinstance(value, kind) and 0 < float(value) <= most):
                raise DarknetError(f"{name} must be a {word} above 0 and at most {most:.0f}, not {value!r}")
        if self.recipe not in (None, *RECIPES):
            raise DarknetError(f"recipe must be 'cfg', 'fast' or 'finetune', not {self.recipe!r}")
        if not (isinstance(self.seed, int) and self.seed >= 0):
            raise DarknetError(f"seed must be a whole number of 0 or more, not {self.seed!r}")
        if self.recipe == "fast" and (self.solver or self.solver_state):
            raise UsageError(
                "{} fast sets the solver; leave out either it, or {} and {}", "recipe", "solver", "solver_state"
            )
        if self.weights_names and not self.weights:
            raise UsageError("{} describes pretrained weights; give {} too", "weights_names", "weights")
