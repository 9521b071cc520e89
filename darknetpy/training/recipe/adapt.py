"""Adapting a cfg to the dataset and the machine. Each edit of the cfg returns a note that describes it."""

from typing import NamedTuple

from darknetpy.diagnostics import Warnings
from darknetpy.errors import DarknetError, Location
from darknetpy.formats.cfg import Cfg, Section
from darknetpy.layers.base import LAYERS
from darknetpy.layers.heads.base import DetectorHead
from darknetpy.layers.options import Dialect, Source, parse_options
from darknetpy.network.memory import size_text, training_bytes
from darknetpy.network.model import Model
from darknetpy.network.weights import prediction_layer_sizes
from darknetpy.training.recipe.overrides import PinnedKeys

DETECTOR_BATCH = 8
CLASSIFIER_BATCH = 32
MEMORY_FRACTION = 0.6
SIZE_KEYS = {"convolutional": "filters", "deconvolutional": "filters", "local": "filters", "connected": "output"}
SHAPE_PRESERVING = ("dropout", "activation", "batchnorm")
PER_CLASS_KEYS = ("counters_per_class", "tree", "map")


class MemoryBudget(NamedTuple):
    """The number of ranks, and the memory that each may use."""

    ranks: int
    memory: int  # bytes, on the rank that has the least


def adapt_detector(cfg: Cfg, classes: int | None = None) -> list[str]:
    """Set each head's number of classes, unless `classes` is None, and size its prediction layer to match."""
    notes = []
    for index, section in enumerate(cfg.sections):
        kind = LAYERS.get(section.name)
        if not (kind and issubclass(kind, DetectorHead)):
            continue
        head = parse_options(kind, Source(cfg.path, section, Warnings(cfg.path)), Dialect.ALEXEYAB)
        if classes not in (None, head.classes):
            keep = ("counters_per_class",) if _counters(head) == classes else ()
            notes += _drop_per_class_keys(section, keep) + change(section, "classes", classes)
        elif classes is None and _counters(head) != head.classes:
            section.remove("counters_per_class")  # a draft: the counts may be meant for the dataset's classes
        prediction_layer = next(
            earlier for earlier in reversed(cfg.sections[:index]) if _kind(earlier) not in SHAPE_PRESERVING
        )
        if SIZE_KEYS.get(_kind(prediction_layer)) == head.size_key:
            notes += change(prediction_layer, head.size_key, head.inputs_needed(classes or head.classes))
    return notes


def adapt_classifier(cfg: Cfg, model: Model, classes: int) -> list[str]:
    if model.classes == classes:
        return []
    notes = [note for index in model.heads for note in _drop_per_class_keys(cfg.sections[index + 1])]
    for index, size in prediction_layer_sizes(model, classes).items():
        section = cfg.sections[index + 1]
        if model.shapes[index].c != model.classes or _kind(section) not in SIZE_KEYS:
            raise DarknetError(
                f"this layer cannot be sized to the dataset's {classes} classes; "
                "end the net with [connected], or with [convolutional] and [avgpool]",
                Location(cfg.path, section.line),
            )
        notes += change(section, SIZE_KEYS[_kind(section)], size)
    return notes


def adapt_batch(cfg: Cfg, model: Model, pinned: frozenset[str]) -> list[str]:
    """Raise batch=1, which most published cfgs keep for inference, and make subdivisions divide the batch."""
    net, options, notes = cfg.sections[0], model.options, []
    batch = options.batch
    if batch == 1 and "batch" not in pinned:
        batch = max(DETECTOR_BATCH if model.is_detector else CLASSIFIER_BATCH, options.subdivisions)
        notes += change(net, "batch", batch, "one image is too few to train on; override with --set net.batch=N")
    if batch % options.subdivisions and "subdivisions" in pinned and "batch" in pinned:
        raise DarknetError(f"--set: subdivisions={options.subdivisions} does not divide batch={batch}; change either")
    if batch % options.subdivisions and "subdivisions" in pinned:
        notes += change(net, "batch", batch + -batch % options.subdivisions, "subdivisions must divide it")
    elif batch % options.subdivisions:
        parts = max(n for n in _divisors(batch) if n <= options.subdivisions)
        notes += change(net, "subdivisions", parts, "it must divide batch")
    return notes


def raise_max_boxes(cfg: Cfg, model: Model, boxes: int, pinned: PinnedKeys) -> list[str]:
    """Raise each head's `max` to hold an image's `boxes`, or the boxes beyond it would be learned as background."""
    mixed = 4 if model.options.mosaic else 2 if model.options.mixup else 1
    reason = f"a training image has {boxes} boxes" + (f", and {mixed} images are mixed into one" if mixed > 1 else "")
    notes = []
    for index, head in model.detector_heads.items():
        if head.max < boxes * mixed and (index + 1, "max") not in pinned:
            notes += change(cfg.sections[index + 1], "max", boxes * mixed, reason)
    return notes


def share_batch(cfg: Cfg, model: Model, ranks: int) -> list[str]:
    """Give each rank a whole number of mini-batches."""
    options, net, reason = model.options, cfg.sections[0], f"to share among {ranks} ranks"
    if options.passes_per_update % ranks == 0:
        return []
    return change(net, "batch", options.batch + -options.batch % ranks, reason) + change(
        net, "subdivisions", ranks, reason
    )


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


def adapt_to_memory(cfg: Cfg, model: Model, largest_size: tuple[int, int], budget: MemoryBudget) -> list[str]:
    options, memory = model.options, budget.memory
    choices = [n for n in _shared_subdivisions(model, budget.ranks) if n >= options.subdivisions]
    fitting = (n for n in choices if training_bytes(model, options.batch // n, largest_size) < MEMORY_FRACTION * memory)
    if (parts := next(fitting, choices[-1])) == options.subdivisions:
        return []
    reason = f"to fit in {size_text(memory)} of memory; override with --set net.subdivisions=N"
    return change(cfg.sections[0], "subdivisions", parts, reason)


def change(section: Section, key: str, value: object, reason: str = "") -> list[str]:
    if (old := section.get(key)) == str(value):
        return []
    section.set(key, str(value))
    note = f"line {section.line_of(key)}: [{section.name}] {key}={value}" + (f", was {old}" if old else "")
    return [f"{note} ({reason})" if reason else note]


def _counters(head: DetectorHead) -> int:
    return len(getattr(head, "counters_per_class", ()))


def _drop_per_class_keys(section: Section, keep: tuple[str, ...] = ()) -> list[str]:
    notes = []
    for key in (key for key in PER_CLASS_KEYS if section.get(key) and key not in keep):
        notes.append(f"line {section.line_of(key)}: [{section.name}] {key} removed (it describes other classes)")
        section.remove(key)
    return notes


def _kind(section: Section) -> str:
    return LAYERS[section.name].section_names[0] if section.name in LAYERS else section.name


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]
