"""What a layer is: a frozen struct of cfg keys that adds operations to a graph and owns no memory."""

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
    """Maps that do not fit each other, and that another input size may mend."""


@dataclass(frozen=True)
class Stored:
    """A parameter in a weights file."""

    param: Param
    transposed: bool = False  # its first axis comes last
    rows: int | None = None  # the length of its first axis in the file, if that differs

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows or self.param.shape[0], *self.param.shape[1:])


class Layer(Options):
    """The keys that every layer takes."""

    section_names: ClassVar[tuple[str, ...]]  # the usual name, then aliases
    refused_in_training = dict.fromkeys(("burnin_update", "clip", "dont_update", "smooth", "train_only_bn", "truth"), 0)
    takes_vector: ClassVar[bool] = False  # whether it reads its input as a flat list of numbers

    learning_rate: float = option(1.0, "Multiplies the net's learning rate for this layer; 0 freezes it", minimum=0)
    lr_mult: tuple[float, ...] = option(
        (1.0,), "The same for all its arrays, or for weights, biases and then scales; 0 freezes; our own key", minimum=0
    )
    decay_mult: tuple[float, ...] = option((), "Multiplies `decay`, in the same way; our own key", minimum=0)
    loss_weight: float | None = option(
        None, "Multiplies a head's loss; elsewhere, adds this times the output's sum over the batch; our own key"
    )
    negative_slope: float = option(0.0, "The slope of `activation=relu` below zero; our own key")
    weights_from: int | None = option(None, "Share this layer's weights, scales or slopes; our own key")
    biases_from: int | None = option(None, "Share this layer's biases; our own key")
    stopbackward: int = option(
        0, "1 freezes this layer and all before it; a larger number does so until that update", minimum=0
    )
    onlyforward: bool = option(False, "Freezes the layer, and passes no gradient back")
    dontload: bool = option(False, "The weights file holds nothing for this layer")
    dontloadscales: bool = option(False, "The weights file holds no batch norm arrays for this layer")
    numload: int = option(0, "The weights file holds only this many of a convolution's filters; 0 is all", minimum=0)
    dontsave: bool = option(False, "Leave this layer out of saved weights")

    @property
    def kind(self) -> str:
        return self.section_names[0]

    @property
    def is_frozen(self) -> bool:
        """Whether its own keys keep all that it stores unchanged, batch norm's statistics included."""
        return self.onlyforward or not self.learning_rate or not any(self.lr_mult)

    def resolve(self, source: Source, net: NetOptions) -> "Layer":
        """Called once, after parsing: check the keys against each other, and fill fields that depend on others."""
        return self

    def forward(self, context: "Context") -> Tensor:
        """Check the input's shape, add operations to `context.graph` and return the output. Called for each graph."""
        raise NotImplementedError

    def stored(self, params: Sequence[Param], header: Header) -> list[Stored]:
        """How a weights file with this header holds the layer's parameters."""
        return [Stored(param) for param in params]


def register(*names: str) -> Callable[[type[LayerT]], type[LayerT]]:
    def add(cls: type[LayerT]) -> type[LayerT]:
        cls.section_names = names
        LAYERS.update(dict.fromkeys((name.lower() for name in names), cls))
        return cls

    return add


@dataclass
class Context:
    """What one layer sees while a graph is traced."""

    graph: Graph
    net: NetOptions
    sources: Sequence[Source]  # one for each layer
    layers: Sequence[Layer]
    outputs: list[Tensor]  # of the layers before this one
    earlier_params: Sequence[Sequence[Param]]
    first_input: Tensor  # the graph's, after the padding and scaling that [net] asks for
    frozen_layers: int = 0  # how many `stopbackward` holds still
    params: list[Param] = field(default_factory=list)  # this layer's, in the order of a weights file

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
        """An error, for the caller to raise, that names this layer and the key's line."""
        return self.source.error(key, f"layer {self.index} [{self.layers[self.index].kind}]: {message}")

    def size_error(self, key: str | None, message: str) -> SizeError:
        return SizeError(*self.error(key, message).args)

    def warn(self, key: str | None, message: str) -> None:
        """Reported only when the model is built, not for later graphs."""
        self.source.warn(key, message)

    def earlier(self, key: str, reference: int) -> int:
        """The layer that a reference means: a negative one counts back from this layer."""
        index = self.index + reference if reference < 0 else reference
        if not 0 <= index < self.index:
            allowed = f"use 0 to {self.index - 1} or -1 to -{self.index}" if self.index else "none comes before it"
            raise self.error(key, f"{key} names {reference}, which is no earlier layer; {allowed}")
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
    ) -> Param:
        """Declare this layer's next array in a weights file. `decay` is for Darknet's solver; Caffe's decay all."""
        layer = self.layers[self.index]
        key = "biases_from" if name.endswith("biases") else "weights_from"
        if getattr(layer, key) is not None:
            return self._shared(key, getattr(layer, key), name, shape)
        rate = self._multiplier("lr_mult", layer.lr_mult, name)
        decays = self._multiplier("decay_mult", layer.decay_mult or (decay or self.net.solver != "darknet",), name)
        learns = trainable and not self.is_frozen(self.index) and rate > 0
        param = Param(self.index, name, shape, init, learns, decays, rate * layer.learning_rate)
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
