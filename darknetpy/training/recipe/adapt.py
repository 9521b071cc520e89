"""Adapting a cfg to the dataset and the machine."""

from typing import NamedTuple

from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Section
from darknetpy.layers.base import LAYERS
from darknetpy.layers.heads.base import DetectorHead
from darknetpy.layers.options import Dialect, Source, parse_options
from darknetpy.network.memory import size_text, training_bytes
from darknetpy.network.model import Model
from darknetpy.network.weights import prediction_layer_sizes
from darknetpy.training.distributed.communicator import Ranks, Resources
from darknetpy.training.recipe.editor import CfgEditor

DETECTOR_BATCH = 8
CLASSIFIER_BATCH = 32
MEMORY_FRACTION = 0.6
SIZE_KEYS = {"convolutional": "filters", "deconvolutional": "filters", "local": "filters", "connected": "output"}
SHAPE_PRESERVING = ("dropout", "activation", "batchnorm")


class Machine(NamedTuple):
    """What a run is adapted to. With several ranks, these are the figures of the weakest."""

    cores: int
    memory: int  # bytes
    ranks: int = 1
    has_bfloat16: bool = False


def machine_of(ranks: Ranks, resources: Resources) -> Machine:
    own = resources.speed, resources.memory, resources.has_bfloat16
    cores, memory, has_bfloat16 = map(min, zip(*ranks.gather(own), strict=True))
    return Machine(cores, memory, ranks.size, has_bfloat16)


def adapt_classes(editor: CfgEditor, draft: Model, classes: int) -> None:
    if draft.is_detector:
        size_heads(editor, classes)
    elif draft.classes != classes:
        _size_classifier(editor, draft, classes)


def size_heads(editor: CfgEditor, classes: int | None = None) -> None:
    """Set each head's number of classes, unless `classes` is None, and size its prediction layer to match."""
    cfg = editor.cfg
    for index, section in enumerate(cfg.sections):
        kind = LAYERS.get(section.name)
        if not (kind and issubclass(kind, DetectorHead)):
            continue
        head = parse_options(kind, Source(cfg.path, section, Warnings(cfg.path)), Dialect.ALEXEYAB)
        counters = len(getattr(head, "counters_per_class", ()))
        if classes not in (None, head.classes):
            _drop_per_class_keys(editor, index, keeps_counters=counters == classes)
            editor.set("classes", classes, section=index, is_needed=True)
        elif classes is None and counters != head.classes:
            section.remove("counters_per_class")  # a draft: the counts may be meant for the dataset's classes
        last = next(n for n in reversed(range(index)) if _kind(cfg.sections[n]) not in SHAPE_PRESERVING)
        if SIZE_KEYS.get(_kind(cfg.sections[last])) == head.size_key:
            editor.set(head.size_key, head.inputs_needed(classes or head.classes), section=last, is_needed=True)


def _size_classifier(editor: CfgEditor, model: Model, classes: int) -> None:
    for index in model.heads:
        _drop_per_class_keys(editor, index + 1)
    for index, size in prediction_layer_sizes(model, classes).items():
        section = editor.cfg.sections[index + 1]
        if model.shapes[index].c != model.classes or _kind(section) not in SIZE_KEYS:
            raise DarknetError(
                f"this layer cannot be sized to the dataset's {classes} classes; "
                "end the net with [connected], or with [convolutional] and [avgpool]",
                Location(editor.cfg.path, section.line),
            )
        editor.set(SIZE_KEYS[_kind(section)], size, section=index + 1, is_needed=True)


def adapt_batch(editor: CfgEditor) -> None:
    """Raise batch=1, which most published cfgs keep for inference, and make subdivisions divide the batch."""
    model, pinned = editor.model, editor.pinned_net
    batch, parts = model.options.batch, model.options.subdivisions
    if batch == 1 and "batch" not in pinned:
        batch = max(DETECTOR_BATCH if model.is_detector else CLASSIFIER_BATCH, parts)
        editor.set("batch", batch, "one image is too few to train on; override with --set net.batch=N")
    if batch % parts and pinned >= {"batch", "subdivisions"}:
        raise DarknetError(f"--set: subdivisions={parts} does not divide batch={batch}; change either")
    if batch % parts and "subdivisions" in pinned:
        editor.set("batch", batch + -batch % parts, "subdivisions must divide it")
    elif batch % parts:
        editor.set("subdivisions", max(n for n in _divisors(batch) if n <= parts), "it must divide batch")


def raise_max_boxes(editor: CfgEditor, boxes: int) -> None:
    """Raise each head's `max` to hold an image's `boxes`, or the boxes beyond it would be learned as background."""
    model = editor.model
    mixed = 4 if model.options.mosaic else 2 if model.options.mixup else 1
    reason = f"a training image has {boxes} boxes" + (f", and {mixed} images are mixed into one" if mixed > 1 else "")
    for index, head in model.detector_heads.items():
        if head.max < boxes * mixed:
            editor.set("max", boxes * mixed, reason, index + 1)


def share_batch(editor: CfgEditor, ranks: int) -> None:
    """Give each rank a whole number of mini-batches."""
    options, reason = editor.model.options, f"to share among {ranks} ranks"
    if options.passes_per_update % ranks and not editor.pinned_net & {"batch", "subdivisions"}:
        editor.set("batch", options.batch + -options.batch % ranks, reason)
        editor.set("subdivisions", ranks, reason)


def check_shareable(model: Model, ranks: int, can_edit: bool = True) -> None:
    """Refuse a batch that the ranks cannot share. Subdivisions affect batch norm, so the user must change them."""
    options, net = model.options, model.cfg.sections[0]
    if options.passes_per_update % ranks == 0:
        return
    if choices := _shared_subdivisions(model, ranks):
        edit = f"--set net.subdivisions={_either(choices[:4])}"
    else:
        edit = f"--set net.batch={options.batch + -options.batch % ranks} --set net.subdivisions={ranks}"
    remedy = f"use {_either(_divisors(options.passes_per_update))} rank(s)" + (f", or {edit}" if can_edit else "")
    raise DarknetError(
        f"with batch={options.batch} and subdivisions={options.subdivisions}, a step has "
        f"{options.passes_per_update} mini-batch(es), which {ranks} ranks cannot share evenly; {remedy}",
        Location(model.cfg.path, net.line_of("subdivisions")),
    )


def _shared_subdivisions(model: Model, ranks: int) -> list[int]:
    return [n for n in _divisors(model.options.batch) if n * model.options.iter_size % ranks == 0]


def _either(numbers: list[int]) -> str:
    return " or ".join(filter(None, [", ".join(map(str, numbers[:-1])), str(numbers[-1])]))


def adapt_to_memory(editor: CfgEditor, largest_size: tuple[int, int], machine: Machine) -> None:
    model, memory = editor.model, machine.memory
    batch = model.options.batch
    choices = [n for n in _shared_subdivisions(model, machine.ranks) if n >= model.options.subdivisions]
    fitting = (n for n in choices if training_bytes(model, batch // n, largest_size) < MEMORY_FRACTION * memory)
    if choices and (parts := next(fitting, choices[-1])) != model.options.subdivisions:
        editor.set(
            "subdivisions", parts, f"to fit in {size_text(memory)} of memory; override with --set net.subdivisions=N"
        )


def _drop_per_class_keys(editor: CfgEditor, section: int, keeps_counters: bool = False) -> None:
    for key in ("counters_per_class", "tree", "map")[keeps_counters:]:
        editor.remove(key, "it describes other classes", section)


def _kind(section: Section) -> str:
    return LAYERS[section.name].section_names[0] if section.name in LAYERS else section.name


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]
