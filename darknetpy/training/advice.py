"""What a finished run says: why it scored poorly, where its numbers show a cause, and which command to try next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from darknetpy.data.datasets.class_names import ids_by_name
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.diagnostics import quote
from darknetpy.formats.run_record import RunRecord
from darknetpy.layers.net import ResizeMode
from darknetpy.network.model import Model
from darknetpy.system import command_line
from darknetpy.training.recipe.box_stats import seen_boxes, spread
from darknetpy.training.recipe.data_warnings import class_counts
from darknetpy.zoo.catalog import COCO_NAMES

GOOD_MAP, GOOD_TOP1 = 0.75, 0.9
FEW_IMAGES = 5000  # for training from random weights
NOTABLE_GAIN = 0.02
EARLIER = 0.8  # the last score is compared with those up to this fraction of the run
FEW_EPOCHS = 3
LONGER = 3  # the suggested run's length, as a multiple of this one's
SMALL_SIDE = 16  # input pixels
SMALL_SHARE = 1 / 3
MIN_GROWTH, MAX_GROWTH = 1.25, 2.0  # of the input's sides
FEW_EXAMPLES = 50
NOTABLE_LAG = 0.1  # of a rare class's score behind the other classes
COCO_DETECTOR, EVERYDAY_SHARE = "yolox_tiny", 0.5
CLASSES_SHOWN = 5


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    model: Model
    dataset: Dataset
    record: RunRecord
    scores: Mapping[int, Sequence[float]]  # by step
    class_scores: Mapping[int, float]  # by class id, for the classes that the last validation saw

    @property
    def good_score(self) -> float:
        return GOOD_MAP if self.model.is_detector else GOOD_TOP1

    def train_command(self, *options: str, further: bool = True, longer: int = 1, model: str = "") -> str:
        """Return a command that trains this run further, or else `model` or the default, for `longer` times as long."""
        minutes, steps = self.record.minutes, self.record.update
        limit = ["--minutes", f"{longer * minutes:g}"] if minutes else []
        if further and not minutes:
            limit = ["--max-batches", str(longer * steps)]
        run: list[str | Path] = [self.path] if further else [model] if model else []
        return _command("train", *run, Path(self.record.data), *limit, *options)


def advice(run: FinishedRun) -> list[str]:
    """Return paragraphs that each end with a command. The last is the command that tries the model."""
    is_poor = run.record.best_scores[0] < run.good_score
    causes = (_unfinished, _everyday_objects, _random_start, _small_objects, _rare_classes) if is_poor else ()
    return [*filter(None, (cause(run) for cause in causes)), _how_to_try(run)]


def _random_start(run: FinishedRun) -> str | None:
    if not run.record.from_random or len(run.dataset.split("train")) >= FEW_IMAGES:
        return None
    return (
        "This run started from random weights, which take long to train. "
        f"A pretrained model learns far more in the same time:\n  {run.train_command(further=False)}"
    )


def _everyday_objects(run: FinishedRun) -> str | None:
    names = run.dataset.names
    known = len(names) - ids_by_name(names, COCO_NAMES).count(None)
    if not run.model.is_detector or run.record.parent or known < EVERYDAY_SHARE * len(names):
        return None
    return (
        f"Detectors that were trained on COCO already know {known} of these {len(names)} classes. "
        f"Fine-tune one of them:\n  {run.train_command(further=False, model=COCO_DETECTOR)}"
    )


def _unfinished(run: FinishedRun) -> str | None:
    steps, last = run.record.update, run.scores[run.record.update][0]
    if run.record.best_update != steps:
        return None
    earlier = [(scores[0], step) for step, scores in run.scores.items() if step <= EARLIER * steps]
    epochs = steps * run.model.options.images_per_update / len(run.dataset.split("train"))
    if earlier and last - (best := max(earlier))[0] >= NOTABLE_GAIN:
        evidence = f"The score was still rising when the run ended, from {best[0]:.3f} at step {best[1]} to {last:.3f}"
    elif epochs < FEW_EPOCHS:
        evidence = f"The run ended after it had seen the training images only {epochs:.2g} times"
    else:
        return None
    return f"{evidence}. Train it further:\n  {run.train_command(longer=LONGER)}"


def _small_objects(run: FinishedRun) -> str | None:
    model, samples = run.model, run.dataset.split("train")
    if not model.is_detector:
        return None
    sides, (_, height, width) = seen_boxes(model, samples).side, model.input_shape
    share = int((sides < SMALL_SIDE).sum()) / max(len(sides), 1)
    if share < SMALL_SHARE:
        return None
    sizes = [sample.size for sample in spread(samples, 25) if sample.size]
    # An input larger than the images would show the net no more detail.
    pick = max if model.resize_mode is ResizeMode.LETTERBOX else fmean
    growth = min(median(pick((w / width, h / height)) for w, h in sizes), MAX_GROWTH)
    step = model.options.resize_step
    new_height, new_width = (max(round(side * growth / step), 1) * step for side in (height, width))
    if min(new_height / height, new_width / width) < MIN_GROWTH or not model.accepts(new_height, new_width):
        return None
    size = "--set", f"net.width={new_width}", "--set", f"net.height={new_height}"
    return (
        f"At the input size of {width}x{height}, {share:.0%} of the objects are under {SMALL_SIDE} pixels across, "
        f"which is hard to find. Train with a larger input:\n"
        f"  {run.train_command(*size, longer=LONGER if run.record.minutes else 1)}"
    )


def _rare_classes(run: FinishedRun) -> str | None:
    counts, scores = class_counts(run.dataset, "train"), run.class_scores
    common = [score for class_id, score in scores.items() if counts[class_id] >= FEW_EXAMPLES]
    bar = min(fmean(common) - NOTABLE_LAG, run.good_score) if common else run.good_score
    rare = sorted((counts[i], i) for i, score in scores.items() if counts[i] < FEW_EXAMPLES and score < bar)
    if not rare:
        return None
    listed = ", ".join(f"{quote(run.dataset.names[i])} has {count}" for count, i in rare[:CLASSES_SHOWN])
    more = f", and {len(rare) - CLASSES_SHOWN} more" if len(rare) > CLASSES_SHOWN else ""
    return (
        f"Some classes score poorly and have few training examples: {listed}{more}. "
        f"Add images until each has at least {FEW_EXAMPLES}, then train again:\n  {run.train_command()}"
    )


def _how_to_try(run: FinishedRun) -> str:
    if run.dataset.is_idx:  # its images are not files
        return f"To score the model:\n  {_command('test', run.path, Path(run.record.data))}"
    samples = run.dataset.split("valid")
    example = next((sample for sample in samples if len(sample.boxes)), samples[0])
    return f"To try the model:\n  {_command('detect', run.path, example.image)}"


def _command(*words: str | Path) -> str:
    """Quote the words for a shell. A path that starts with a dash must not be taken for an option."""
    texts = (f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in words)
    return command_line(*texts)
