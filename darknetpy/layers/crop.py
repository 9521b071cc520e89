from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Tensor
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import Dialect, Source, option

GPU_KEYS = ("angle", "exposure", "saturation", "shift")


@register("crop")
class Crop(Layer):
    """Crops the centre, or a random window in training, and maps 0..1 to -1..1. It passes no gradient back."""

    crop_height: int = option(1, "Output height", minimum=1)
    crop_width: int = option(1, "Output width", minimum=1)
    flip: bool = option(False, "In training, mirror half of the images")
    noadjust: bool = option(False, "Do not map the values to -1..1")
    angle: float = option(0.0, "Ignored, as on Darknet's CPU path; use `angle` in `[net]`")
    exposure: float = option(1.0, "Ignored, like `angle`")
    saturation: float = option(1.0, "Ignored, like `angle`")
    shift: float = option(0.0, "Ignored, as on Darknet's CPU path")

    def resolve(self, source: Source, dialect: Dialect) -> "Crop":
        if keys := [key for key in GPU_KEYS if getattr(self, key) != getattr(Crop, key)]:
            source.warn(keys[0], f"[crop] ignores {' and '.join(keys)}, as Darknet's CPU path does; augment in [net]")
        return self

    def forward(self, context: Context) -> Tensor:
        graph, y = context.graph, context.input
        if self.crop_height > y.shape.h or self.crop_width > y.shape.w:
            key = "crop_height" if self.crop_height > y.shape.h else "crop_width"
            raise context.size_error(key, f"{self.crop_width}x{self.crop_height} is larger than its {y.shape} input")
        if graph.training:
            y = graph.apply(Detach(), y)
        if (self.crop_height, self.crop_width) != y.shape[1:] or (self.flip and graph.training):
            y = graph.apply(ops.Crop(self.crop_height, self.crop_width, self.flip, salt=context.index), y)
        return y if self.noadjust else graph.apply(ops.Affine(2, -1), y)
