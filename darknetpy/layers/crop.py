from darknetpy.graph import ops
from darknetpy.graph.graph import Detach, Tensor
from darknetpy.graph.ops import Affine
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Source, option

GPU_KEYS = ("angle", "exposure", "saturation", "shift")


@register("crop")
class Crop(Layer):
    """Takes the centre, or in training a random window, and maps 0..1 to -1..1. It passes no gradient back."""

    crop_height: int = option(1, "Output height", minimum=1)
    crop_width: int = option(1, "Output width", minimum=1)
    flip: bool = option(False, "In training, mirror half of the images")
    noadjust: bool = option(False, "Leave the values as they are")
    angle: float = option(0.0, "Acts only on Darknet's GPU path, and not here; use the key of `[net]`")
    exposure: float = option(1.0, "As `angle`")
    saturation: float = option(1.0, "As `angle`")
    shift: float = option(0.0, "Acts only on Darknet's GPU path, and not here")

    def resolve(self, source: Source, net: NetOptions) -> "Crop":
        plain = Crop()
        if keys := [key for key in GPU_KEYS if getattr(self, key) != getattr(plain, key)]:
            source.warn(keys[0], f"[crop] ignores {' and '.join(keys)}, as Darknet's CPU path does; augment in [net]")
        return self

    def forward(self, context: Context) -> Tensor:
        graph, y = context.graph, context.input
        if self.crop_height > y.shape.h or self.crop_width > y.shape.w:
            key = "crop_height" if self.crop_height > y.shape.h else "crop_width"
            raise context.size_error(key, f"{self.crop_width}x{self.crop_height} is more than its {y.shape} input")
        if graph.training:
            y = graph.apply(Detach(), y)
        if (self.crop_height, self.crop_width) != y.shape[1:] or (self.flip and graph.training):
            y = graph.apply(ops.Crop(self.crop_height, self.crop_width, self.flip, salt=context.index), y)
        return y if self.noadjust else graph.apply(Affine(2, -1), y)
