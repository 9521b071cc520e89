"""Data-parallel training: each rank computes some of a step's mini-batches, and all end with the same weights.

Gradients are all-reduced in buckets while the last backward pass is still running. Each rank's change to batch norm's
rolling statistics is decayed before the sum, so the result is as if one process had run the mini-batches in order.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from darknetpy.backends.base import OnLayer
from darknetpy.errors import log
from darknetpy.formats.run_record import RunRecord
from darknetpy.graph.graph import Param
from darknetpy.network.network import Network, running_average_decays
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.trainer import MiniBatch, Trainer

BUCKET_FLOATS = 1 << 20


class Bucket(NamedTuple):
    """A slice of the gradients that is all-reduced at once, when the backward pass has finished `first_layer`."""

    first_layer: int
    span: slice


def buckets_of(spans: Mapping[Param, slice], min_floats: int = BUCKET_FLOATS) -> list[Bucket]:
    """Split the trainable parameters into buckets, in the order in which a backward pass completes them."""
    buckets: list[Bucket] = []
    for param in sorted((param for param in spans if param.trainable), key=lambda param: -spans[param].start):
        span, last = spans[param], buckets[-1] if buckets else None
        if last and last.span.stop - last.span.start < min_floats and param.layer <= last.first_layer:
            buckets[-1] = Bucket(param.layer, slice(span.start, last.span.stop))
        else:
            buckets.append(Bucket(param.layer, span))
    return sorted(buckets, key=lambda bucket: -bucket.first_layer)


class RollingStatistics:
    """The rolling means and variances that training can change, as one vector."""

    def __init__(self, net: Network) -> None:
        self._store, self._decays = net.store, running_average_decays(net.model.graph)

    @property
    def decays(self) -> np.ndarray:
        """The factor by which one mini-batch multiplies each old value."""
        return np.repeat(list(self._decays.values()), np.array([param.size for param in self._decays], np.intp))

    def read(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.float64), *map(self._store.read, self._decays)])

    def write(self, values: np.ndarray) -> None:
        for param, end in zip(self._decays, accumulate(param.size for param in self._decays), strict=True):
            self._store.write(param, values[end - param.size : end].astype(np.float32))

    def broadcast(self, ranks: Ranks) -> None:
        self.write(np.frombuffer(ranks.gather_bytes(self.read().tobytes() if ranks.is_root else b"")[0]))


class DataParallelTrainer(Trainer):
    """A trainer whose `learn` takes only this rank's mini-batches."""

    def __init__(self, net: Network, ranks: Ranks) -> None:
        super().__init__(net)
        self._ranks, self.passes = ranks, ranks.share(self.options.passes_per_update)
        self._buckets, self._statistics = buckets_of(net.store.spans), RollingStatistics(net)
        # In one process, the mini-batches of later ranks would have decayed our change to the statistics by this much.
        self._later_decay = self._statistics.decays ** (self.options.passes_per_update - self.passes.stop)

    def _accumulate(self, mini_batches: Iterable[MiniBatch], on_layer: OnLayer | None = None) -> float:
        net, ranks, waiting = self.net, self._ranks, deque(self._buckets)

        def reduce_layers_after(layer: int) -> None:
            while waiting and waiting[0].first_layer > layer:
                ranks.start_sum(net.store.map_gradients(waiting.popleft().span))
            ranks.advance_sums()

        before = self._statistics.read()
        cost = super()._accumulate(mini_batches, reduce_layers_after)
        reduce_layers_after(-1)
        totals = ranks.allreduce(np.append((self._statistics.read() - before) * self._later_decay, cost))
        net.store.unmap_gradients()
        # Unchanged values are kept bit for bit, because adding 0.0 would turn -0.0 into 0.0.
        self._statistics.write(np.where(totals[:-1] == 0, before, before + totals[:-1]))
        return float(totals[-1])


def trainer_for(net: Network, ranks: Ranks) -> Trainer:
    return DataParallelTrainer(net, ranks) if ranks.size > 1 else Trainer(net)


def check_same_run(ranks: Ranks, net: Network, record: RunRecord) -> None:
    if ranks.size == 1:
        return
    weights = hashlib.sha256()
    for param in net.model.graph.params():
        weights.update(np.ascontiguousarray(net.store.read(param)).data)
    by_epochs = ", by epochs" if record.by_epochs else ""
    flags = f"seed {record.seed}, {record.minutes:g} minutes{by_epochs}, step {record.update}"
    data = f"{record.data_checksum} {net.names}"
    # Each key ends the error message "rank 0 and rank N ...", which is raised if the ranks differ in its value.
    ranks.check_alike(
        {
            "see different images, labels or class names; give every machine the same data": data,
            "see different cfgs; give every rank the same file and options": net.model.cfg.text(),
            "have different settings ({ours}; {theirs}); give every rank the same options": flags,
            "compute differently ({ours}; {theirs}); give all the same --device and DARKNETPY_SIMD": net.store.layout,
            "start from different weights; give every machine the same file": weights.hexdigest(),
        }
    )
    machines = ranks.gather(ranks.place.local_rank).count(0)
    log.info(f"{ranks.size} ranks on {machines} machine(s) share the run; rank 0 has {ranks.place.cores} core(s)")
