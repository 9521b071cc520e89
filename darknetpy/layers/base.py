"""The `Layer` base class, the registry of layer types, and the `Context` that a layer is traced in.

A layer is a frozen dataclass of cfg keys. It computes nothing and owns no memory: it adds operations to a graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from darknetpy.errors import DarknetError
from darknetpy.formats.weights import Header
from darknetpy.graph.graph import Graph, Initializer, Param, Tensor
from darknetpy.layers.net import NetOptions
from darknetpy.layers.options import Dialect, Options, Source, option

LayerT = TypeVar("LayerT", bound="Layer")

LAYERS: dict[str, type["Layer"]] = {}  # by section name in lower case, aliases included


class SizeError(DarknetError):
    """Feature maps have incompatible sizes, which another input size may fix."""


@dataclass(frozen=True)
class Stored:
    """A parameter as a weights file stores it."""

    param: Param
    transposed: bool = False  # the file has its first axis last
    rows: int | None = None  # the length of its first axis in the file, if that differs

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows or self.param.shape[0], *self.param.shape[1:])


class Layer(Options):
    """Every layer accepts these keys."""

    section_names: ClassVar[tuple[str, ...]]  # the usual name, then aliases
    refused_in_training = dict.fromkeys(("burnin_update", "clip", "dont_update", "smooth", "train_only_bn", "truth"), 0)
    takes_vector: ClassVar[bool] = False  # whether it reads its input as a flat vector
    is_dense: ClassVar[bool] = False  # whether its weights are dense matrices, which files of 2015 store transposed

    learning_rate: float = option(1.0, "Multiplies the net's learning rate for this layer; 0 freezes it", minimum=0)
    lr_mult: tuple[float, ...] = option(
        (1.0,), "Learning-rate multiplier: one value, or weights, biases, scales; 0 freezes; our own key", minimum=0
    )
    decay_mult: tuple[float, ...] = option((), "Multiplies `decay`, in the form of `lr_mult`; our own key", minimum=0)
    loss_weight: float | None = option(
        None, "Weight of a head's loss; on another layer, adds the weighted sum of its output as a loss; our own key"
    )
    negative_slope: float = option(0.0, "The slope of `activation=relu` below zero; our own key")
    weights_from: int | None = option(None, "Share the weights, scales or slopes of that layer; our own key")
    biases_from: int | None = option(None, "Share the biases of that layer; our own key")
    stopbackward: int = option(
        0, "1 freezes this layer and all before it; a larger number does so until that step", minimum=0
    )
    use_global_stats: bool = option(False, "Batch norm keeps its statistics, and uses them in training; our own key")
    onlyforward: bool = option(False, "Freezes the layer, and passes no gradient back")
    dontload: bool = option(False, "The weights file holds nothing for this layer")
    dontloadscales: bool = option(False, "The weights file holds no batch norm arrays for this layer")
    numload: int = option(0, "The weights file holds only this many convolution filters; 0 means all", minimum=0)
    dontsave: bool = option(False, "Leave this layer out of saved weights")

    @property
    def kind(self) -> str:
        return self.section_names[0]

    @property
    def is_frozen(self) -> bool:
        """Whether the layer's own keys freeze all its parameters, including batch norm's statistics."""
        return self.onlyforward or not self.learning_rate or not any(self.lr_mult)

    def resolve(self, source: Source, dialect: Dialect) -> "Layer":
        """Check the keys against each other, and fill in derived fields. This is called once, after parsing."""
        return self

    def forward(self, context: "Context") -> Tensor:
        """Check the input's shape, add operations to `context.graph` and return the output. Each trace calls this."""
        raise NotImplementedError

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        """Return the layer's parameters in the order and form that a weights file with this header has them."""
        transposed = self.is_dense and header.is_from_2015
        return [Stored(param, transposed and len(param.shape) == 2) for param in params]


def register(*names: str) -> Callable[[type[LayerT]], type[LayerT]]:
    def add(cls: type[LayerT]) -> type[LayerT]:
        cls.section_names = names
        LAYERS.update(dict.fromkeys((name.lower() for name in names), cls))
        return cls

    return add


@dataclass
class Context:
    """What a layer can see and do while the graph is traced."""

    graph: Graph
    net: NetOptions
    sources: Sequence[Source]  # one for each layer
    layers: Sequence[Layer]
    outputs: list[Tensor]  # of the layers before this one
    earlier_params: Sequence[Sequence[Param]]
    first_input: Tensor  # the network's input, after the padding and scaling that [net] asks for
    frozen_layers: int = 0  # how many of the first layers `stopbackward` freezes
    params: list[Param] = field(default_factory=list)  # this layer's parameters, in weights-file order

    @property
    def index(self) -> int:
        return self.graph.layer

    @property
    def source(self) -> Source:
        return self.sources[self.index]

    @property
    def input(self) -> Tensor:
        return self.outputs[-1] if self.outputs else self.first_input

    @property
    def dialect(self) -> Dialect:
        return self.net.dialect

    def is_frozen(self, index: int) -> bool:
        return index < self.frozen_layers or self.layers[index].is_frozen

    def error(self, key: str | None, message: str) -> DarknetError:
        """Return an error that names this layer, located at the key's line."""
        return self.source.error(key, f"layer {self.index} [{self.layers[self.index].kind}]: {message}")

    def size_error(self, key: str | None, message: str) -> SizeError:
        error = self.error(key, message)
        return SizeError(error.message, error.where)

    def warn(self, key: str | None, message: str) -> None:
        """Warn about a key. Warnings are reported when the model is built, and not again for later traces."""
        self.source.warn(key, message)

    def earlier(self, key: str, reference: int) -> int:
        """Return the index of the earlier layer that a key refers to. A negative reference is relative to this one."""
        index = self.index + reference if reference < 0 else reference
        if not 0 <= index < self.index:
            allowed = f"use 0 to {self.index - 1} or -1 to -{self.index}" if self.index else "none comes before it"
            raise self.error(key, f"{key} names {reference}, which is not an earlier layer; {allowed}")
        return index

    def output_of(self, key: str, reference: int) -> Tensor:
        return self.outputs[self.earlier(key, reference)]

    def param(
        self,
        name: str,
        shape: tuple[int, ...],
        init: Initializer,
        *,
        decay: bool = False,
        trainable: bool = True,
        suits_muon: bool = False,
    ) -> Param:
        """Declare the next parameter in file order. `decay` turns on weight decay, which Caffe's solvers always use."""
        layer = self.layers[self.index]
        key = "biases_from" if name.endswith("biases") else "weights_from"
        if getattr(layer, key) is not None:
            return self._shared(key, getattr(layer, key), name, shape)
        lr_mult = self._multiplier("lr_mult", layer.lr_mult, name)
        decay_mult = self._multiplier("decay_mult", layer.decay_mult or (decay or self.net.solver != "darknet",), name)
        is_trained = trainable and not self.is_frozen(self.index) and lr_mult > 0
        settings = is_trained, decay_mult, lr_mult * layer.learning_rate, suits_muon and self.net.uses_muon
        param = Param(self.index, name, shape, init, *settings)
        self.params.append(param)
        return param

    def _shared(self, key: str, reference: int, name: str, shape: tuple[int, ...]) -> Param:
        owner = self.earlier(key, reference)
        for param in self.earlier_params[owner]:
            if (param.name, param.shape) == (name, shape):
                return param
        raise self.error(key, f"layer {owner} stores no {name} of shape {shape}; name the layer that does")

    def _multiplier(self, key: str, values: tuple[float, ...], array: str) -> float:
        if len(values) > 3:
            raise self.error(key, f"{key} takes one number, or two or three: for the weights, biases, then scales")
        position = 1 if array.endswith("biases") else 2 if array.endswith("scales") else 0
        return float(values[position if position < len(values) else 0])
