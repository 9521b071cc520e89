from darknetpy.graph.graph import Shape, Tensor
from darknetpy.graph.ops import Concat, Reshape, Slice
from darknetpy.layers.base import Context, Layer, register
from darknetpy.layers.options import option


@register("route")
class Route(Layer):
    """Concatenates earlier outputs along the channels. Their sizes may differ if the next layer flattens its input."""

    ignored = ("stream", "wait_stream")

    layers: tuple[int, ...] = option((), "The layers to concatenate; a negative index is relative")
    groups: int = option(1, "Split each source's channels into this many groups", minimum=1)
    group_id: int = option(0, "The group to keep, counted from 0", minimum=0)
    axis: int = option(1, "The NCHW axis to concatenate along; our own key", minimum=1, maximum=3)

    def forward(self, context: Context) -> Tensor:
        if not self.layers:
            raise context.error(None, "it names no layers; add layers=-1, or a list")
        if self.group_id >= self.groups:
            raise context.error("group_id", f"group_id must be below groups={self.groups}, not {self.group_id}")
        parts = [self._channel_group(context, context.output_of("layers", reference)) for reference in self.layers]
        if self.axis > 1:
            return self._concat_spatial(context, parts)
        other = next((part for part in parts if part.shape[1:] != parts[0].shape[1:]), None)
        if other is not None:
            if not _feeds_vector(context):
                raise context.size_error("layers", f"it joins maps of unequal size, {parts[0].shape} and {other.shape}")
            parts = [context.graph.apply(Reshape(Shape(part.shape.size, 1, 1)), part) for part in parts]
        return context.graph.apply(Concat(), *parts) if parts[1:] else parts[0]

    def _concat_spatial(self, context: Context, parts: list[Tensor]) -> Tensor:
        if len({part.shape[: self.axis - 1] + part.shape[self.axis :] for part in parts}) > 1:
            shapes = ", ".join(str(part.shape) for part in parts[:8])
            raise context.size_error("layers", f"its maps may differ only along axis {self.axis}, but are {shapes}")
        return context.graph.apply(Concat(self.axis), *parts)

    def _channel_group(self, context: Context, x: Tensor) -> Tensor:
        count, remainder = divmod(x.shape.c, self.groups)
        if remainder:
            raise context.error("groups", f"groups={self.groups} must divide the {x.shape.c} channels of its source")
        return x if self.groups == 1 else context.graph.apply(Slice(self.group_id * count, count), x)


def _feeds_vector(context: Context) -> bool:
    later = (layer for layer in context.layers[context.index + 1 :] if layer.kind != "dropout")
    return next((layer.takes_vector for layer in later), False)
