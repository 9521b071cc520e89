from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Concat, Constant, Permute, Reshape
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option
from darknetpy.layers.parts import MAX_WINDOW


@register("reorg3d")
class SpaceToDepth(Layer):
    """Space-to-depth: moves each block of pixels into the channels."""

    stride: int = option(1, "Block size", minimum=1, maximum=MAX_WINDOW)
    reverse: bool = option(False, "Do depth-to-space instead")

    def forward(self, context: Context) -> Tensor:
        return context.graph.apply(self.permutation(context), context.input)

    def permutation(self, context: Context) -> Permute:
        (c, h, w), s = context.input.shape, self.stride
        if self.reverse:
            depth = self.channel_blocks(context)
            return Permute((s, s, depth, h, w), (2, 3, 0, 4, 1), Shape(depth, h * s, w * s))
        if h % s or w % s:
            raise context.size_error("stride", f"stride={s} does not divide the sides of its {w}x{h}x{c} input")
        return Permute(self.blocks(context), (2, 4, 0, 1, 3), Shape(c * s * s, h // s, w // s))

    def blocks(self, context: Context) -> tuple[int, ...]:
        (c, h, w), s = context.input.shape, self.stride
        return (c, h // s, s, w // s, s)

    def channel_blocks(self, context: Context) -> int:
        channels, area = context.input.shape.c, self.stride**2
        if channels % area:
            raise context.error("stride", f"stride={self.stride} needs a multiple of {area} channels, not {channels}")
        return channels // area


@register("reorg")
class Reorg(SpaceToDepth):
    """YOLOv2's passthrough. Its output has the shape of `[reorg3d]`'s, but values also move between positions."""

    flatten: bool = option(False, "Only reorder CHW to HWC, or back with `reverse`")
    extra: int = option(0, "Only flatten the input, and append this many zeros", minimum=0)

    def forward(self, context: Context) -> Tensor:
        if not self.extra:
            return super().forward(context)
        if self.flatten:
            raise context.error("extra", "extra and flatten cannot be used together; remove one")
        graph, x = context.graph, context.input
        flat, zeros = Reshape(Shape(x.shape.size, 1, 1)), Constant(Shape(self.extra, 1, 1))
        return graph.apply(Concat(), graph.apply(flat, x), graph.apply(zeros, x))

    def permutation(self, context: Context) -> Permute:
        shuffle, (c, h, w) = super().permutation(context), context.input.shape
        return Permute((h * w, c) if self.reverse else (c, h * w), (1, 0), shuffle.shape) if self.flatten else shuffle

    def blocks(self, context: Context) -> tuple[int, ...]:
        x = context.input.shape
        return (self.channel_blocks(context), x.h, self.stride, x.w, self.stride)
