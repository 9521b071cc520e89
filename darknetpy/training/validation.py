"""Scoring a net during training, and estimating how long that takes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any

import numpy as np

from darknetpy import clock
from darknetpy.data.datasets.sample import Sample
from darknetpy.data.loader import Loader
from darknetpy.errors import DarknetError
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
MAX_STATISTICS_IMAGES = 256
MIN_TIMED_IMAGES = 4
SCORE_SPREAD = 0.3  # a round figure for the deviation, over images, of the difference between two models' scores


class Validator:
    def __init__(self, net: Network, loader: Loader, validation: Sequence[Sample], ranks: Ranks) -> None:
        self.net, self.ranks, self._loader, training = net, ranks, loader, loader.samples
        # Shuffled, so that a prefix of either split is a fair sample of it.
        self._training, self._validation = (Random(0).sample(part, len(part)) for part in (training, validation))
        self.images = len(validation)  # that every validation scores, so that the scores can be compared
        self.final_images = self.images  # a timed run may afford more of them at its end
        batch = net.model.options.mini_batch
        wanted = min(max(STATISTICS_BATCHES * batch, MIN_IMAGES), MAX_STATISTICS_IMAGES, len(training))
        self._batches = self._final_batches = ceil_div(wanted, batch)
        self.seconds_per_batch = 0.0  # for the forward pass of one training mini-batch
        self._seconds_per_image = 0.0
        self._tallies: list[Any] = []  # this rank's share of the last validation
        # These describe the last validation.
        self.thresh: float | None = None  # a detector's best score threshold
        self.class_scores: dict[int, float] = {}  # AP@0.5 or top-1, for each class that has examples

    @property
    def cost(self) -> float:
        return self._batches * self.seconds_per_batch + self.images * self._seconds_per_image

    @property
    def final_cost(self) -> float:
        return self._final_batches * self.seconds_per_batch + self.final_images * self._seconds_per_image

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
            self._tallies.clear()
            self._score(few)
        statistics.write(rolling)

    def shrink_to(self, seconds: float, final_seconds: float) -> None:
        """Use fewer images, so that a validation takes at most `seconds`, and the last one `final_seconds`."""
        cost, batches, images = self.ranks.broadcast(max(self.final_cost, 1e-6)), self._final_batches, self.final_images

        def shrunk(limit: float) -> tuple[int, int]:
            share = min(limit / cost, 1)
            return max(int(batches * share), 1), max(int(images * share), min(images, MIN_IMAGES))

        self._batches, self.images = shrunk(self.ranks.broadcast(seconds))
        self._final_batches, self.final_images = shrunk(final_seconds)

    def prepare_final(self) -> None:
        self._batches = self._final_batches

    def recalibrate_batch_norm(self, batches: int | None = None) -> None:
        """Measure batch norm's statistics afresh, because in a short run the rolling values lag behind the weights."""
        began = clock.now()
        if self.ranks.is_root:
            self.recalibrate_locally(batches)
        if self.ranks.size > 1:
            RollingStatistics(self.net).broadcast(self.ranks)
        self.seconds_per_batch = (clock.now() - began) / (batches or self._batches)

    def recalibrate_locally(self, batches: int | None = None) -> None:
        """Recalibrate batch norm on this rank alone. If an image cannot be read, keep the rolling values."""
        statistics = RollingStatistics(self.net)
        rolling = statistics.read()
        try:
            self.net.estimate_statistics(self._inputs(batches or self._batches))
        except (DarknetError, MemoryError):
            statistics.write(rolling)

    def scores(self) -> list[float]:
        self._tallies.clear()
        return self._score(self._validation[: self.images])

    def final_scores(self) -> list[float]:
        """Extend the last validation to `final_images`. Call this only after `scores`, and if there are more."""
        return self._score(self._validation[self.images : self.final_images])

    def _score(self, samples: Sequence[Sample]) -> list[float]:
        """Add these samples to the current validation, and return its scores."""
        began = clock.now()
        self._tallies.append(tally_samples(self.net, [samples[index] for index in self.ranks.share(len(samples))]))
        scores = self._detector_scores() if self.net.model.is_detector else self._classifier_scores()
        self._seconds_per_image = (clock.now() - began) / len(samples)
        return scores

    def _detector_scores(self) -> list[float]:
        def gathered(parts: Iterable[np.ndarray]) -> list[np.ndarray]:
            of_ranks = self.ranks.gather_bytes(b"".join(part.tobytes() for part in parts))
            return [np.frombuffer(part, OUTCOME) for part in of_ranks]

        total = DetectorTally(self._tallies[0].names)
        total.boxes = self.ranks.allreduce(np.sum([tally.boxes for tally in self._tallies], axis=0))
        total.outcomes = gathered(part for tally in self._tallies for part in tally.outcomes)
        total.shown = gathered(part for tally in self._tallies for part in tally.shown)
        score, self.thresh = total.score(), total.best_threshold()
        self.class_scores = {row.class_id: row.ap50 for row in score.classes if row.ap50 is not None}
        return [score.map50, score.map50_95]

    def _classifier_scores(self) -> list[float]:
        rows = [np.concatenate([tally.images, tally.correct, [tally.in_top5]]) for tally in self._tallies]
        counts = self.ranks.allreduce(np.sum(rows, axis=0))
        images, correct = counts[:-1].reshape(2, -1)
        self.class_scores = {i: float(correct[i] / images[i]) for i in np.flatnonzero(images).tolist()}
        return [float(hits / images.sum()) for hits in (correct.sum(), counts[-1])]

    def _inputs(self, batches: int) -> Iterator[np.ndarray]:
        """Yield mini-batches of training images, preprocessed as for inference, without augmentation.

        A net that trains on crops gets crops. They hold more objects than whole images, so their statistics differ.
        """
        model, samples = self.net.model, cycle(self._training)
        if model.is_detector and (crop := model.options.train_crop):
            yield from islice(self._loader.first_inputs((crop, crop)), batches)
            return
        x = np.empty((model.options.mini_batch, *model.input_shape), np.float32)
        for _ in range(batches):
            for row in x:
                preprocess(model, next(samples).source, row)
            yield x
