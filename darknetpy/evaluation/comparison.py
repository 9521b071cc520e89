"""Compares models on the images that none of them trained on, and on the classes that they share."""

import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknetpy.data.datasets.class_names import are_numbers, ids_by_name
from darknetpy.data.datasets.dataset import Dataset, open_dataset
from darknetpy.data.datasets.holdout import find_split_record, scored_samples
from darknetpy.data.datasets.sample import Sample, readable_samples
from darknetpy.data.datasets.split_record import SplitRecord
from darknetpy.diagnostics import quote
from darknetpy.errors import DarknetError, log, warn
from darknetpy.evaluation.resampling import ClassIds, ClassifierResults, DetectorResults, Results
from darknetpy.evaluation.tables import split_title
from darknetpy.inference.load import load
from darknetpy.inference.predictor import Predictor
from darknetpy.network.inputs import Prepared
from darknetpy.network.network import Network
from darknetpy.zoo.catalog import is_onnx

RESAMPLES = 200
DEVIATIONS = 1.96  # Chance alone stays within so many standard deviations 19 times in 20.
MIN_IMAGES = 10  # Resamples of fewer say too little about the noise.
TIMED_IMAGES = 15
MAX_NAMES_SHOWN = 5


class Contender(NamedTuple):
    title: str
    net: Network
    bytes: int


@dataclass(frozen=True)
class ModelRow:
    model: str
    scores: dict[str, float]  # by metric
    milliseconds: float  # for one decoded image, with resizing and NMS
    megabytes: float
    input: tuple[int, int]  # width and height


@dataclass(frozen=True)
class ClassRow:
    name: str
    examples: int  # boxes, or a classifier's images
    scores: list[dict[str, float]]  # of each model
    is_clear: bool  # whether the best model leads the second by more than the noise, in the first metric


@dataclass(frozen=True)
class Difference:
    """How far the model that is best in a metric leads another."""

    metric: str
    best: str
    other: str
    lead: float
    noise: float
    is_clear: bool


@dataclass(frozen=True)
class Comparison:
    split: str
    images: int
    models: list[ModelRow]
    classes: list[ClassRow]
    differences: list[Difference]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Contest:
    dataset: Dataset
    split: str
    samples: list[Sample]
    examples: dict[int, int]  # of each shared class

    def run(self, contenders: Sequence[Contender], progress: Callable[[int], object] = bool) -> Comparison:
        """The noise is that of a paired bootstrap: every model is scored on the same resamples of the images."""
        kind, count = ClassifierResults if self.dataset.is_classification else DetectorResults, len(self.samples)
        results: list[Results] = [kind(each.net, self.samples, self._ids(each), progress) for each in contenders]
        scores = np.array([each.scores(np.ones(count, int)) for each in results])  # by model, metric and class
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        resampled = np.ma.masked_invalid([[each.scores(repeats) for repeats in draws] for each in results])

        def difference(metric: int, column: int, place: int) -> Difference:
            best, other = np.argsort(-scores[:, metric, column], kind="stable")[[0, place]]
            lead = float(scores[best, metric, column] - scores[other, metric, column])
            noise = DEVIATIONS * float((resampled[best, :, metric, column] - resampled[other, :, metric, column]).std())
            titles, examples = (contenders[best].title, contenders[other].title), [count, *self.examples.values()]
            return Difference(
                kind.metrics[metric], *titles, lead, noise, lead > noise and min(count, examples[column]) >= MIN_IMAGES
            )

        def named(column: int) -> list[dict[str, float]]:
            return [dict(zip(kind.metrics, own, strict=True)) for own in scores[..., column].tolist()]

        rows = zip(contenders, named(0), _milliseconds(contenders, self.samples), strict=True)
        return Comparison(
            self.split,
            count,
            [
                ModelRow(each.title, own, ms, each.bytes / 1e6, each.net.model.input_shape[:0:-1])
                for each, own, ms in rows
            ],
            [
                ClassRow(self.dataset.names[class_id], examples, named(column), difference(0, column, 1).is_clear)
                for column, (class_id, examples) in enumerate(self.examples.items(), 1)
            ],
            [difference(metric, 0, place) for metric in range(len(kind.metrics)) for place in range(1, len(results))],
        )

    def _ids(self, contender: Contender) -> ClassIds:
        known = _known_classes(contender, self.dataset)
        return {class_id: known[class_id] for class_id in self.examples}


def compare(models: Iterable[Any], data: str | os.PathLike[str], split: str | None = None) -> Comparison:
    """Score two or more models on the same images. A model is a net, what `load` takes, or a pair (cfg, weights)."""
    given = [models] if isinstance(models, str | os.PathLike | Network) else list(models)
    contenders = load_contenders(given)
    return open_comparison(contenders, Path(data), split).run(contenders)


def load_contenders(models: Sequence[Any], **loading: Any) -> list[Contender]:
    if len(models) < 2:
        raise DarknetError("a comparison needs two models or more; to score one, use test, or in Python evaluate")
    loaded, uses = [_contender(model, loading) for model in models], Counter[str]()
    for index, each in enumerate(loaded):
        uses[each.title] += 1
        loaded[index] = each._replace(title=f"{each.title} ({uses[each.title]})") if uses[each.title] > 1 else each
    return loaded


def _contender(model: Any, loading: dict[str, Any]) -> Contender:
    if isinstance(model, Network):
        return Contender(str(model.run_folder or model.model.cfg.path), model, _weight_bytes(model))
    names = [os.fspath(name) for name in (model if isinstance(model, tuple | list) else [model])]
    if len(names) == 1 and is_onnx(names[0]):
        from darknetpy.inference.runtime_net import load_quantised

        if quantised := load_quantised(names[0], loading.get("threads")):
            return Contender(names[0], quantised, Path(names[0]).stat().st_size)
    net = load(*names, **loading)
    return Contender(names[-1], net, _weight_bytes(net))


def _weight_bytes(net: Network) -> int:
    return 4 * sum(param.size for param in net.model.graph.params())


def open_comparison(contenders: Sequence[Contender], data: Path, split: str | None = None) -> Contest:
    kinds = {each.net.model.is_detector: each.title for each in contenders}
    if len(kinds) > 1:
        raise DarknetError(f"{kinds[True]} is a detector and {kinds[False]} a classifier; compare models of one kind")
    dataset = open_dataset(data, classification=False in kinds)
    shared = _shared_classes(contenders, dataset)
    split, samples = _unseen_images(contenders, dataset, split)
    if dataset.is_classification:
        samples = [sample for sample in samples if sample.label in shared]
        found = Counter(sample.label or 0 for sample in samples)
    else:
        found = Counter(int(each) for sample in samples for each in sample.boxes[~sample.difficult, 0].tolist())
    if not (examples := {class_id: found[class_id] for class_id in sorted(shared) if found[class_id]}):
        cause = f"{split_title(split)} has no example of the shared classes ({_listed(dataset, shared)})"
        raise DarknetError(f"{cause}; label some of its images", dataset.source)
    log.info(f"Scoring {len(samples)} images of {split_title(split)}")
    return Contest(dataset, split, samples, examples)


def _known_classes(contender: Contender, dataset: Dataset) -> ClassIds:
    """Classes are matched by name. They are matched by number only if one side has no names, and both have as many."""
    net, own = contender.net, tuple(contender.net.names)
    if own and not are_numbers(own) and not are_numbers(dataset.names):
        return {index: known for index, known in enumerate(ids_by_name(dataset.names, own)) if known is not None}
    if len(dataset.names) != net.model.classes or (dataset.is_order_guessed and net.model.classes > 1):
        whose = "the dataset" if are_numbers(dataset.names) else contender.title
        remedy = "add a classes.txt to it" if are_numbers(dataset.names) else "put a .names file beside its weights"
        raise DarknetError(f"{whose} has no class names, and the numbers cannot be matched; {remedy}", dataset.source)
    return {index: index for index in range(len(dataset.names))}


def _shared_classes(contenders: Sequence[Contender], dataset: Dataset) -> set[int]:
    known = [set(_known_classes(each, dataset)) for each in contenders]
    shared, least = set.intersection(*known), 2 if dataset.is_classification else 1
    if len(shared) < least:
        facts = [f"the dataset has {_listed(dataset, range(len(dataset.names)))}"]
        facts += [f"{each.title} knows {_listed(dataset, own)}" for each, own in zip(contenders, known, strict=True)]
        cause = f"there {'is only one class' if shared else 'is no class'} in common: {'; '.join(facts)}"
        raise DarknetError(f"{cause}. Use models of these classes, or give the classes the same names", dataset.source)
    if others := set(range(len(dataset.names))) - shared:
        log.info(f"Left out, because not every model knows them: {_listed(dataset, others)}")
    return shared


def _listed(dataset: Dataset, class_ids: Iterable[int]) -> str:
    names = [quote(dataset.names[class_id]) for class_id in sorted(class_ids)]
    more = f" and {len(names) - MAX_NAMES_SHOWN} more" if len(names) > MAX_NAMES_SHOWN else ""
    return ", ".join(names[:MAX_NAMES_SHOWN]) + more or "none of them"


def _unseen_images(contenders: Sequence[Contender], dataset: Dataset, split: str | None) -> tuple[str, list[Sample]]:
    records = {each.title: find_split_record(each.net.run_folder, dataset) for each in contenders}
    known = [record for record in records.values() if record]
    split, offered = scored_samples(dataset, split, reduce(SplitRecord.joined, known) if known else None)
    trained = set[Sample]().union(*(record.among(offered, "train") for record in known))
    if not (samples := [sample for sample in offered if sample not in trained]):
        cause = f"{split_title(split)} has no image that none of the models trained on"
        raise DarknetError(f"{cause}; label new photos, and give their folder", dataset.source)
    if trained:
        log.info(f"Left out {len(trained)} images that a model trained on")
    if known and (unknown := [title for title, record in records.items() if not record]):
        log.info(f"There is no record of what {', '.join(unknown)} trained on")
    if len(samples) < MIN_IMAGES:
        warn(f"{len(samples)} images are too few to tell models apart; label more", dataset.source)
    return split, readable_samples(samples)


def _milliseconds(contenders: Sequence[Contender], samples: Sequence[Sample]) -> list[float]:
    """The models take turns, so that a busy spell slows them alike. The second call on an image is the one timed."""
    times: list[list[float]] = [[] for _ in contenders]
    for sample in samples[:: max(len(samples) // TIMED_IMAGES, 1)][:TIMED_IMAGES]:
        for own, predictor in zip(times, (Predictor(each.net) for each in contenders), strict=True):
            predictor.predict(image := Prepared(*predictor.reader.read(sample.source)))
            began = time.perf_counter()
            predictor.predict(image)
            own.append(1000 * (time.perf_counter() - began))
    return list(map(statistics.median, times))
