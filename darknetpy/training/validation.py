"""Scoring a net during training, and estimating how long that takes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from random import Random

import numpy as np

from darknetpy import clock
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.loader import Loader
from darknetpy.errors import DarknetError
from darknetpy.evaluation.classifiers import ClassifierTally
from darknetpy.evaluation.detectors import OUTCOME, DetectorTally
from darknetpy.evaluation.tally import tally_samples
from darknetpy.graph.graph import ceil_div
from darknetpy.inference.predict import MAX_BATCH, PIXELS_PER_BATCH
from darknetpy.network.inputs import preprocess
from darknetpy.network.network import Network
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.distributed.data_parallel import RollingStatistics

STATISTICS_BATCHES = 8
MIN_IMAGES = 32
MIN_SUBSET_SAVING = 3  # Thresholds that are chosen on a subset can be far off, so it must save this factor in time.
MAX_STATISTICS_IMAGES = 256
MIN_TIMED_IMAGES = 4
SCORE_SPREAD = 0.3  # a round figure for the deviation, over images, of the difference between two models' scores


class Validator:
    def __init__(self, net: Network, loader: Loader, validation: Sequence[Sample], ranks: Ranks) -> None:
        self.net, self.ranks, self._loader, training = net, ranks, loader, loader.samples
        # Shuffled, so that a prefix of either split is a fair sample of it.
        self._training, self._validation = (Random(0).sample(part, len(part)) for part in (training, validation))
        self.images = len(validation)  # that every validation scores, so that the scores can be compared
        batch = net.model.options.mini_batch
        wanted = min(max(STATISTICS_BATCHES * batch, MIN_IMAGES), MAX_STATISTICS_IMAGES, len(training))
        self._batches = ceil_div(wanted, batch)
        self._seconds_per_batch = self._seconds_per_image = 0.0
        # These describe the last validation.
        self.thresholds: dict[str, str] = {}  # a detector's best, as keys of [net]; empty text is the default
        self.class_scores: dict[int, float] = {}  # AP@0.5 or top-1, for each class that has examples

    @property
    def cost(self) -> float:
        """The seconds that a validation takes, with its recalibration."""
        return self._batches * self._seconds_per_batch + self.images * self._seconds_per_image

    @property
    def sampling_noise(self) -> float:
        """About how much two scores differ by chance when only a subset of the validation images is scored."""
        return SCORE_SPREAD / self.images**0.5 if self.images < len(self._validation) else 0

    def measure_cost(self) -> None:
        """Time a validation on a few images. It runs twice, because the first run may compile kernels."""
        _, height, width = self.net.model.input_shape
        per_rank = max(min(PIXELS_PER_BATCH // (height * width), MAX_BATCH), MIN_TIMED_IMAGES)
        few = self._validation[: per_rank * self.ranks.size]
        statistics = RollingStatistics(self.net)
        rolling = statistics.read()
        for _ in range(2):
            self.recalibrate_batch_norm(1)
            self._score(few)
        statistics.write(rolling)

    def images_within(self, seconds: float) -> int:
        """Return how many images to validate on, if scoring them should take about this long."""
        total = len(self._validation)
        affordable = self.ranks.broadcast(int(seconds / max(self._seconds_per_image, 1e-6)))
        return total if total <= MIN_SUBSET_SAVING * affordable else min(max(affordable, MIN_IMAGES), total)

    def recalibrate_batch_norm(self, batches: int | None = None) -> None:
        """Measure batch norm's statistics afresh, because in a short run the rolling values lag behind the weights."""
        began = clock.now()
        if self.ranks.is_root:
            self.recalibrate_locally(batches)
        if self.ranks.size > 1:
            RollingStatistics(self.net).broadcast(self.ranks)
        self._seconds_per_batch = (clock.now() - began) / (batches or self._batches)

    def recalibrate_locally(self, batches: int | None = None) -> None:
        """Recalibrate batch norm on this rank alone. If an image cannot be read, keep the rolling values."""
        statistics = RollingStatistics(self.net)
        rolling = statistics.read()
        try:
            self.net.estimate_statistics(self._inputs(batches or self._batches))
        except (DarknetError, MemoryError):
            statistics.write(rolling)

    def scores(self) -> list[float]:
        return self._score(self._validation[: self.images])

    def _score(self, samples: Sequence[Sample]) -> list[float]:
        began = clock.now()
        tally = tally_samples(self.net, [samples[index] for index in self.ranks.share(len(samples))])
        scores = self._detector_scores(tally) if isinstance(tally, DetectorTally) else self._classifier_scores(tally)
        self._seconds_per_image = (clock.now() - began) / len(samples)
        return scores

    def _detector_scores(self, tally: DetectorTally) -> list[float]:
        def gathered(parts: Iterable[np.ndarray]) -> list[np.ndarray]:
            of_ranks = self.ranks.gather_bytes(b"".join(part.tobytes() for part in parts))
            return [np.frombuffer(part, OUTCOME) for part in of_ranks]

        total = DetectorTally(tally.names)
        total.boxes = self.ranks.allreduce(tally.boxes)
        total.outcomes, total.shown = gathered(tally.outcomes), gathered(tally.shown)
        score, thresh = total.score(), total.best_threshold()
        offsets = total.threshold_offsets(thresh, self.sampling_noise)
        listed = ",".join(f"{offset:g}" for offset in offsets) if any(offsets) else ""
        self.thresholds = {"thresh": f"{thresh:g}", "thresh_offsets": listed}
        self.class_scores = {row.class_id: row.ap50 for row in score.classes if row.ap50 is not None}
        return [score.map50, score.map50_95]

    def _classifier_scores(self, tally: ClassifierTally) -> list[float]:
        counts = self.ranks.allreduce(np.concatenate([tally.images, tally.correct, [tally.in_top5]]))
        images, correct = counts[:-1].reshape(2, -1)
        self.class_scores = {i: float(correct[i] / images[i]) for i in np.flatnonzero(images).tolist()}
        return [float(hits / images.sum()) for hits in (correct.sum(), counts[-1])]

    def _inputs(self, batches: int) -> Iterator[np.ndarray]:
        """Yield mini-batches of training images, preprocessed as for inference, without augmentation.

        A net that trains on crops gets crops. They hold more objects than whole images, so their statistics differ.
        """
        model, samples = self.net.model, cycle(self._training)
        if crop := model.options.train_crop:
            yield from islice(self._loader.first_inputs((crop, crop)), batches)
            return
        x = np.empty((model.options.mini_batch, *model.input_shape), np.float32)
        for _ in range(batches):
            for row in x:
                preprocess(model, next(samples).source, row)
            yield x
