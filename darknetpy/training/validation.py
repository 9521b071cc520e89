"""Scoring a net during training, and estimating how long that takes."""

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
MIN_TIMED_IMAGES = 4


class Validator:
    def __init__(self, net: Network, training: Sequence[Sample], validation: Sequence[Sample], ranks: Ranks) -> None:
        self.net, self.ranks = net, ranks
        # Shuffled, so that a prefix of either split is a fair sample of it.
        self._training, self._validation = (Random(0).sample(part, len(part)) for part in (training, validation))
        self.images = len(validation)
        batch = net.model.options.mini_batch
        wanted = min(max(STATISTICS_BATCHES * batch, MIN_IMAGES), MAX_STATISTICS_IMAGES, len(training))
        self._batches = ceil_div(wanted, batch)
        self.seconds_per_batch = 0.0  # for the forward pass of one training mini-batch
        self._seconds_per_image = 0.0

    @property
    def cost(self) -> float:
        return self._batches * self.seconds_per_batch + self.images * self._seconds_per_image

    def measure_cost(self) -> None:
        """Time a validation on a few images. It runs twice, because the first run may compile kernels."""
        _, height, width = self.net.model.input_shape
        per_rank = max(min(PIXELS_PER_BATCH // (height * width), MAX_BATCH), MIN_TIMED_IMAGES)
        few = self._validation[: per_rank * self.ranks.size]
        for _ in range(2):
            self.recalibrate_batch_norm(1)
            self._score(few)

    def shrink_to(self, seconds: float) -> None:
        if (share := self.ranks.broadcast(seconds / self.cost)) < 1:
            self._batches = max(int(self._batches * share), 1)
            self.images = max(int(self.images * share), min(self.images, MIN_IMAGES))

    def recalibrate_batch_norm(self, batches: int | None = None) -> None:
        """Measure batch norm's statistics afresh, because in a short run the rolling values lag behind the weights."""
        began = time.monotonic()
        if self.ranks.is_root:
            self.recalibrate_locally(batches)
        if self.ranks.size > 1:
            RollingStatistics(self.net).broadcast(self.ranks)
        self.seconds_per_batch = (time.monotonic() - began) / (batches or self._batches)

    def recalibrate_locally(self, batches: int | None = None) -> None:
        """Recalibrate batch norm on this rank alone. If an image cannot be read, keep the rolling values."""
        statistics = RollingStatistics(self.net)
        rolling = statistics.read()
        try:
            self.net.recalibrate_batch_norm(self._inputs(batches or self._batches))
        except (DarknetError, MemoryError):
            statistics.write(rolling)

    def scores(self) -> list[float]:
        return self._score(self._validation[: self.images])

    def _score(self, samples: Sequence[Sample]) -> list[float]:
        began, ranks = time.monotonic(), self.ranks
        tally = tally_samples(self.net, [samples[index] for index in ranks.share(len(samples))])
        if isinstance(tally, DetectorTally):
            outcomes = ranks.gather_bytes(b"".join(part.tobytes() for part in tally.outcomes))
            tally.boxes = ranks.allreduce(tally.boxes)
            tally.outcomes = [np.frombuffer(part, OUTCOME) for part in outcomes]
            score = tally.score()
            scores = [score.map50, score.map50_95]
        else:
            scores = (ranks.allreduce(np.array([tally.correct.sum(), tally.in_top5])) / len(samples)).tolist()
        self._seconds_per_image = (time.monotonic() - began) / len(samples)
        return scores

    def _inputs(self, batches: int) -> Iterator[np.ndarray]:
        """Yield mini-batches of training images, preprocessed as for inference, without augmentation."""
        model, samples = self.net.model, cycle(self._training)
        x = np.empty((model.options.mini_batch, *model.input_shape), np.float32)
        for _ in range(batches):
            for row in x:
                preprocess(model, next(samples).source, row)
            yield x
