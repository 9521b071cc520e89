"""Scoring a net while it trains, and knowing beforehand what that costs."""

import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from random import Random

import numpy as np

from darknetpy.data.datasets.sample import Sample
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
REHEARSED_IMAGES = 4


class Validator:
    def __init__(self, net: Network, training: Sequence[Sample], validation: Sequence[Sample], ranks: Ranks) -> None:
        self.net, self.ranks = net, ranks
        # Shuffled, so that any first part has all the classes.
        self._training, self._validation = (Random(0).sample(part, len(part)) for part in (training, validation))
        self.images = len(validation)
        batch = net.model.options.mini_batch
        wanted = min(max(STATISTICS_BATCHES * batch, MIN_IMAGES), MAX_STATISTICS_IMAGES, len(training))
        self._batches = ceil_div(wanted, batch)
        self.seconds_per_batch = 0.0  # a training mini-batch, forward only
        self._seconds_per_image = 0.0

    @property
    def cost(self) -> float:
        return self._batches * self.seconds_per_batch + self.images * self._seconds_per_image

    def measure_cost(self) -> None:
        """Measure the cost on a few images. Each part runs twice, since its first run may compile kernels."""
        _, height, width = self.net.model.input_shape
        each = max(min(PIXELS_PER_BATCH // (height * width), MAX_BATCH), REHEARSED_IMAGES)
        few = self._validation[: each * self.ranks.size]
        for _ in range(2):
            self._recalibrate(1)
            self._score(few)

    def shrink_to(self, seconds: float) -> None:
        if (share := self.ranks.broadcast(seconds / self.cost)) < 1:
            self._batches = max(int(self._batches * share), 1)
            self.images = max(int(self.images * share), min(self.images, MIN_IMAGES))

    def recalibrate_batch_norm(self) -> None:
        """Batch norm's rolling values trail far behind the weights in a short run, so they are measured afresh."""
        self._recalibrate(self._batches)

    def recalibrate_locally(self, batches: int | None = None) -> None:
        """Measure them on this rank alone. If the images have gone, the rolling values are kept."""
        statistics = RollingStatistics(self.net)
        rolling = statistics.read()
        try:
            self.net.recalibrate_batch_norm(self._inputs(batches or self._batches))
        except (DarknetError, MemoryError):
            statistics.write(rolling)

    def scores(self) -> list[float]:
        return self._score(self._validation[: self.images])

    def _recalibrate(self, batches: int) -> None:
        began = time.monotonic()
        if self.ranks.is_root:
            self.recalibrate_locally(batches)
        if self.ranks.size > 1:
            RollingStatistics(self.net).broadcast(self.ranks)
        self.seconds_per_batch = (time.monotonic() - began) / batches

    def _score(self, samples: Sequence[Sample]) -> list[float]:
        began, ranks = time.monotonic(), self.ranks
        tally = tally_samples(self.net, [samples[index] for index in ranks.share(len(samples))])
        if isinstance(tally, DetectorTally):
            outcomes = ranks.gather_bytes(b"".join(part.tobytes() for part in tally.outcomes))
            tally.boxes, tally.outcomes = (
                ranks.allreduce(tally.boxes),
                [np.frombuffer(part, OUTCOME) for part in outcomes],
            )
            score = tally.score()
            scores = [score.map50, score.map50_95]
        else:
            scores = (ranks.allreduce(np.array([tally.correct.sum(), tally.in_top5])) / len(samples)).tolist()
        self._seconds_per_image = (time.monotonic() - began) / len(samples)
        return scores

    def _inputs(self, batches: int) -> Iterator[np.ndarray]:
        """Training images as they would be tested, with no augmentation."""
        model, samples = self.net.model, cycle(self._training)
        x = np.empty((model.options.mini_batch, *model.input_shape), np.float32)
        for _ in range(batches):
            for row in x:
                preprocess(model, next(samples).source, row)
            yield x
