"""Estimates of the memory that a model needs, made without allocating it."""

from darknetpy.network.model import Model
from darknetpy.network.solver_method import method_of

FLOAT_BYTES = 4
COPIES_OF_OUTPUTS = 2  # in training: before and after the activation; gradients reuse their space


def parameter_count(model: Model) -> int:
    return sum(param.size for param in model.graph.params())


def training_bytes(model: Model, images: int, size: tuple[int, int] | None = None) -> int:
    """Estimate the memory for training on mini-batches of `images`, at `size` (height, width) or else the cfg's."""
    shape, options = model.input_shape, model.options
    height, width = size or shape[1:]
    arenas = len(("values", "gradients", *method_of(options).state_arenas)) + bool(options.ema_alpha)
    outputs = sum(output.size for output in (shape, *model.shapes)) * height * width // (shape.h * shape.w)
    return FLOAT_BYTES * (arenas * parameter_count(model) + COPIES_OF_OUTPUTS * outputs * images)


def size_text(count: int) -> str:
    unit, size = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if count >= pair[1]), ("kB", 1e3))
    return f"{count / size:.1f} {unit}"
