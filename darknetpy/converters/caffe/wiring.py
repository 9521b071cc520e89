"""Joins a prototxt's test and training phases into one graph, with a new value for each in-place result."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from darknetpy.converters.report import Change
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.caffe.net import CaffeLayer, CaffeNet, unknown_type
from darknetpy.formats.caffe.schema import Message, decimal

TRAIN, TEST = 0, 1
SOURCES = ("Input", "Data", "ImageData", "HDF5Data", "MemoryData", "DummyData")
LOSSES = ("SoftmaxWithLoss", "EuclideanLoss")
OBSERVERS = ("Accuracy", "Silence")
REARRANGERS = ("Split", "Reshape", "Flatten")


@dataclass(eq=False)
class Value:
    name: str
    readers: int = 0


@dataclass(eq=False)
class Node:
    """A layer with one output. For a loss, the output is the prediction, and the labels are not among the inputs."""

    layer: CaffeLayer
    inputs: list[Value]
    output: Value
    loss_weight: float
    training_only: bool


@dataclass
class Wiring:
    source: CaffeLayer  # gives the input at test time
    training_source: CaffeLayer
    input: Value
    nodes: list[Node] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @cached_property
    def output(self) -> Value:
        """Return the last value at test time, or the output of the loss that training applies to it."""
        last = next((node for node in reversed(self.nodes) if not node.training_only), self.nodes[-1]).output
        for node in self.nodes:
            if node.inputs[0] is last and node.layer.type in ("Dropout", *LOSSES):
                last = node.output
        return last


def wire(net: CaffeNet, known_types: Collection[str]) -> Wiring:
    tested, trained = ([layer for layer in net.layers if _included(layer, phase, net.state)] for phase in (TEST, TRAIN))
    sources = [layer for layer in dict.fromkeys((*tested, *trained, *net.layers)) if layer.type in SOURCES]
    for layer in tested:
        if layer.type not in known_types:
            raise unknown_type(Location(net.path, layer.line), layer.name, layer.type, known_types)
    source, name = _image_source(net, sources)
    training_source = next((layer for layer in trained if layer in sources and name in layer.message.top), source)
    wiring = Wiring(source, training_source, Value(name))
    values: dict[str, Value | None] = {top: None for layer in sources for top in layer.message.top}  # None for labels
    values[name] = wiring.input
    at_test, wanted = set(tested), {*tested, *_training_extras(trained, tested, known_types)}
    for layer in net.layers:
        if layer.type in SOURCES:
            continue
        if layer in wanted and (layer in at_test or set(layer.message.bottom) <= values.keys()):
            _connect(wiring, layer, values, training_only=layer not in at_test)
        else:
            wiring.changes.append(Change(f"left out {layer}, which the test net lacks", "training", layer.line))
    if not wiring.nodes:
        raise DarknetError("no layer reads the input at test time; check the `include` rules", net.path)
    return wiring


def _included(layer: CaffeLayer, phase: int, state: Message) -> bool:
    def holds(rule: Message) -> bool:
        return (
            (rule.phase == phase or not rule.HasField("phase"))
            and (rule.min_level <= state.level or not rule.HasField("min_level"))
            and (rule.max_level >= state.level or not rule.HasField("max_level"))
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    message = layer.message
    return any(map(holds, message.include)) if message.include else not any(map(holds, message.exclude))


def _image_source(net: CaffeNet, sources: list[CaffeLayer]) -> tuple[CaffeLayer, str]:
    """Return the data layer and the name of its first blob that a layer computes on."""
    computing = (layer for layer in net.layers if layer.type not in (*OBSERVERS, *REARRANGERS))
    read = {name for layer in computing for name in layer.message.bottom[:1]}
    tops = [(layer, top) for layer in sources for top in layer.message.top]
    if not tops:
        raise DarknetError('the net has no input; add a layer of type "Input" with its shape', net.path)
    return next((pair for pair in tops if pair[1] in read), tops[0])


def _training_extras(trained: list[CaffeLayer], tested: list[CaffeLayer], known: Collection[str]) -> list[CaffeLayer]:
    """Return the training-only layers that change no test result: in-place dropout, losses and their branches."""
    names, made = {layer.name for layer in tested}, {top for layer in tested for top in layer.message.top}
    needed: set[str] = set()
    extras = []
    for layer in reversed(trained):
        message = layer.message
        if layer.name in names or layer.type not in known:
            continue
        is_loss = layer.type in LOSSES or any(message.loss_weight)
        drops = layer.type == "Dropout" and list(message.top) == list(message.bottom)
        if drops or (made.isdisjoint(message.top) and (is_loss or needed.intersection(message.top))):
            extras.append(layer)
            needed.update(message.bottom)
    return extras


def _connect(wiring: Wiring, layer: CaffeLayer, values: dict[str, Value | None], training_only: bool) -> None:
    message, is_loss = layer.message, layer.type in LOSSES
    if layer.type in OBSERVERS:
        wiring.changes.append(Change(f"left out {layer}, which does not affect the outputs", "nothing", layer.line))
        return
    if (missing := next((name for name in message.bottom if name not in values), None)) is not None:
        raise layer.error(f"no earlier layer gives its bottom {missing[:80]!r}; check the name and the phases")
    inputs = [value for name in message.bottom if (value := values[name])]
    if message.bottom and not inputs and layer.type in REARRANGERS:
        values.update(dict.fromkeys(message.top))
        return
    if len(inputs) < len(message.bottom) - is_loss:
        raise layer.error("it reads a second input, and a cfg has only one; join the inputs along their channels")
    tops = list(message.top)
    if not inputs or (is_loss and len(message.bottom) != 2):
        raise layer.error(f"it has {len(message.bottom)} bottoms; {'give two' if is_loss else 'name what it reads'}")
    if not is_loss and (not tops or (tops[1:] and layer.type != "Split")):
        raise layer.error(f"it has {len(tops)} tops; give one")
    if message.loss_weight and len(message.loss_weight) != max(len(tops), 1):
        raise layer.error(f"it has {len(message.loss_weight)} loss weights for {len(tops)} tops; give one for each")
    if not all(message.propagate_down[: len(inputs)]):
        wiring.changes.append(Change(f"{layer}: propagate_down is ignored", "training", layer.line))
    weights = [*map(decimal, message.loss_weight)] or [float(is_loss)] * max(len(tops), 1)
    for name, weight in zip((tops[:1] or [layer.name]) if is_loss else tops, weights, strict=False):
        for value in inputs:
            value.readers += 1
        wiring.nodes.append(Node(layer, inputs, Value(name), weight, training_only))
        if not is_loss:
            values[name] = wiring.nodes[-1].output
