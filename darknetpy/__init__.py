"""Train and run Darknet .cfg and .weights models."""

from importlib import import_module
from typing import TYPE_CHECKING

from darknetpy.errors import DarknetError

if TYPE_CHECKING:
    from darknetpy.converters.api import convert
    from darknetpy.evaluation.comparison import compare
    from darknetpy.evaluation.scoring import evaluate
    from darknetpy.inference.draw import draw
    from darknetpy.inference.load import load
    from darknetpy.inference.predict import Detection
    from darknetpy.inference.results import Result
    from darknetpy.training.launch import train
    from darknetpy.training.recipe.check import check
    from darknetpy.training.trainer import Trainer

__version__ = "0.3.0"
__all__ = [
    "DarknetError",
    "Detection",
    "Result",
    "Trainer",
    "check",
    "compare",
    "convert",
    "draw",
    "evaluate",
    "load",
    "train",
]

# Imported on first use, so that `darknetpy --help` does not wait for NumPy and Numba.
_MODULES = {
    "Detection": "inference.predict",
    "Result": "inference.results",
    "Trainer": "training.trainer",
    "check": "training.recipe.check",
    "compare": "evaluation.comparison",
    "convert": "converters.api",
    "draw": "inference.draw",
    "evaluate": "evaluation.scoring",
    "load": "inference.load",
    "train": "training.launch",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
