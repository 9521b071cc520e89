"""`Model` is a parsed and checked cfg, with its layers traced into a graph. It owns no memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import Cfg
from darknetpy.graph.graph import Graph, Param, Shape, Tensor
from darknetpy.layers.base import LAYERS, Layer
from darknetpy.layers.heads.base import DetectorHead, Head
from darknetpy.layers.heads.yolo_v1 import YoloV1
from darknetpy.layers.net import NetOptions, ResizeMode, parse_net
from darknetpy.layers.options import Dialect, Source, check_implemented, nearest, parse_options
from darknetpy.network.tracing import Trace, Tracer

MAX_PARAMETERS = 1 << 30
UNIMPLEMENTED_SECTIONS = ("contrastive", "conv_lstm", "history", "iseg")

MIN_CLASS_THRESH = 0.01  # An offset stops here, or lowering `thresh` could let every box of a class pass.


@dataclass(frozen=True, eq=False)
class Model:
    cfg: Cfg  # includes the dialect, so its text alone builds the same model
    options: NetOptions
    layers: tuple[Layer, ...]
    tracer: Tracer
    single: Trace  # the inference graph for one image, or one sequence

    def __reduce__(self) -> tuple[Any, ...]:
        """Trace a copy from the parsed layers, so that unpickling does not need the cfg's tree and map files."""
        return _trace_model, (self.cfg, self.options, self.layers, self.tracer.sources)

    @property
    def class_thresholds(self) -> np.ndarray:
        """The default minimum score of each class."""
        offsets = np.zeros(self.classes)
        offsets[: len(self.options.thresh_offsets)] = self.options.thresh_offsets[: self.classes]
        return (self.options.thresh + offsets).round(9).clip(min(self.options.thresh, MIN_CLASS_THRESH), 1)

    @property
    def input_shape(self) -> Shape:
        return self.options.input_shape

    @property
    def graph(self) -> Graph:
        return self.single.graph

    @property
    def params(self) -> tuple[tuple[Param, ...], ...]:
        """The parameters that each layer stores."""
        return self.single.params

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(y.shape for y in self.single.outputs)

    @cached_property
    def flops(self) -> tuple[int, ...]:
        """Each layer's floating-point operations for one row of input."""
        totals = [0] * len(self.layers)
        for node in self.graph.nodes:
            totals[node.layer] += node.output.batch * node.op.flops(node.inputs[0].shape, node.output.shape)
        return tuple(total // self.graph.input.batch for total in totals)

    @cached_property
    def heads(self) -> tuple[int, ...]:
        return tuple(index for index, layer in enumerate(self.layers) if isinstance(layer, Head))

    @cached_property
    def losses(self) -> tuple[int, ...]:
        """The indices of the heads, and of the other layers that have a loss weight."""
        return tuple(index for index, layer in enumerate(self.layers) if isinstance(layer, Head) or layer.loss_weight)

    @cached_property
    def detector_heads(self) -> dict[int, DetectorHead]:
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, DetectorHead)}

    @property
    def is_detector(self) -> bool:
        return bool(self.detector_heads)

    @property
    def classes(self) -> int:
        """The number of classes: a detector's `classes`, or otherwise the size of the output."""
        return max((head.classes for head in self.detector_heads.values()), default=self.shapes[-1].size)

    @property
    def has_flat_output(self) -> bool:
        """Whether Darknet treats the output as a flat vector rather than as feature maps."""
        last = len(self.layers) - 1
        while last and not (self.layers[last].takes_vector or self.params[last]):
            if self.shapes[last] != self.shapes[last - 1]:
                break
            last -= 1
        return self.layers[last].takes_vector and self.shapes[-1][1:] == (1, 1)

    @cached_property
    def resize_mode(self) -> ResizeMode:
        """How the model's fork of Darknet resizes an image to the input."""
        is_pjreddie, letter_box = self.options.dialect is Dialect.PJREDDIE, self.options.letter_box
        if not self.is_detector:
            return ResizeMode.LETTERBOX if is_pjreddie and letter_box else ResizeMode.CROP
        is_yolo_v1 = any(isinstance(head, YoloV1) for head in self.detector_heads.values())
        return ResizeMode.LETTERBOX if letter_box and not (is_pjreddie and is_yolo_v1) else ResizeMode.STRETCH

    @property
    def letter_box_style(self) -> str:
        return self.options.letter_box_style if self.resize_mode is ResizeMode.LETTERBOX else "darknet"

    @property
    def stride(self) -> int:
        """The input pixels to a cell of the coarsest detection head, or 1 for a classifier."""
        return max((self.input_shape.w // self.shapes[index].w for index in self.detector_heads), default=1)

    @cached_property
    def is_fully_convolutional(self) -> bool:
        """Whether the same weights work at a larger input size."""
        return self.accepts(2 * self.input_shape.h, 2 * self.input_shape.w)

    def prediction_layer(self, index: int) -> int | None:
        """Return the index of the nearest layer before this one that stores weights."""
        earlier = reversed(range(index))
        return next((i for i in earlier if any(param.name == "weights" for param in self.params[i])), None)

    def trace(
        self, batch: int, height: int = 0, width: int = 0, *, training: bool = False, step: int | None = None
    ) -> Trace:
        """Build the graph for this input. `step` matters if `stopbackward` freezes layers for only the first steps."""
        if batch % (steps := self.options.time_steps):
            raise DarknetError(f"time_steps={steps}, so give a multiple of {steps} rows, not {batch}", self.cfg.path)
        own = self.input_shape
        x = Tensor(batch, Shape(own.c, height or own.h, width or own.w))
        trace = self.tracer.trace(x, training, self.tracer.frozen_layers(step))
        if trace.params != self.params:
            raise DarknetError(f"the net's weights fit only a {own} input, not {x.shape}; resize it", self.cfg.path)
        return trace

    def accepts(self, height: int, width: int) -> bool:
        """Return whether the same weights work at this input size."""
        try:
            self.trace(self.options.time_steps, height, width)
        except DarknetError:
            return False
        return True

    def check_trainable(self) -> None:
        """Raise an error if the model has no loss, or if its cfg uses a training feature that is not implemented."""
        net = Source(self.cfg.path, self.cfg.sections[0], Warnings(self.cfg.path))
        check_implemented(NetOptions, net, training=True)
        for layer, source in zip(self.layers, self.tracer.sources, strict=True):
            check_implemented(type(layer), source, training=True)
        if not self.losses:
            raise DarknetError("no layer has a loss; end the net with [softmax], [cost] or [yolo]", self.cfg.path)


def build_model(cfg: Cfg, dialect: str | None = None, *, quiet: bool = False) -> Model:
    """Parse and check a cfg. `dialect` defaults to the cfg's own key, then to alexeyab. `quiet` hides the warnings."""
    cfg = cfg.copy()
    warnings = Warnings(cfg.path)
    try:
        return _build(cfg, dialect, warnings)
    finally:
        if not quiet:
            warnings.report()  # even after an error, since a misspelt key is often its cause


def _build(cfg: Cfg, dialect: str | None, warnings: Warnings) -> Model:
    net, *sources = (Source(cfg.path, section, warnings) for section in cfg.sections)
    options = parse_net(net, _choose_dialect(net, dialect))
    if not sources:
        raise net.error(None, "the cfg has no layers; add at least one section after [net]")
    layers = tuple(parse_options(_layer_type(s), s, options.dialect).resolve(s, options.dialect) for s in sources)
    return _trace_model(cfg, options, layers, sources)


def _trace_model(cfg: Cfg, options: NetOptions, layers: tuple[Layer, ...], sources: Sequence[Source]) -> Model:
    tracer = Tracer(options, layers, sources)
    single = tracer.trace(Tensor(options.time_steps, options.input_shape), False, tracer.frozen_layers())
    if (count := sum(param.size for param in single.graph.params())) > MAX_PARAMETERS:
        largest = max(single.graph.params(), key=lambda param: param.size)
        raise sources[largest.layer].error(
            None, f"the net has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}; this layer is the largest"
        )
    return Model(cfg, options, layers, tracer, single)


def _choose_dialect(net: Source, wanted: str | None) -> Dialect:
    """Choose the dialect, and write it into the cfg if the cfg would otherwise be read in another."""
    stated = (net.section.get("dialect") or "").lower()
    name = wanted or stated or Dialect.ALEXEYAB
    if name not in list(Dialect):
        message = f"unknown dialect {name!r}; choose one of {', '.join(Dialect)}"
        raise DarknetError(message) if wanted else net.error("dialect", message)
    if name != (stated or Dialect.ALEXEYAB):
        net.section.set("dialect", name)
    return Dialect(name)


def _layer_type(source: Source) -> type[Layer]:
    name = source.section.name
    if name in LAYERS:
        return LAYERS[name]
    if name in ("net", "network"):
        raise source.error(None, f"[{name}] may only be the first section; move these keys there")
    if name in UNIMPLEMENTED_SECTIONS:
        raise source.error(None, f"[{name}] is not implemented; remove it, or run this cfg in C Darknet")
    known = (alias for layer in LAYERS.values() for alias in layer.section_names)
    raise source.error(None, f"unknown section [{name[:40]}]; the nearest known one is [{nearest(name, known)}]")
