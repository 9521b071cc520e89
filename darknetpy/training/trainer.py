"""One update of a net's weights, by the solver that its cfg names."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, Self

import numpy as np

from darknetpy.backends.updates import Arena
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Param
from darknetpy.network.network import Network
from darknetpy.network.solver_method import method_of
from darknetpy.training.optim.schedule import check_schedule
from darknetpy.training.optim.solvers import update_rule

MiniBatch = tuple[np.ndarray, Sequence[Any]]

UPDATES_AFTER_AVERAGE = 1000  # as in Darknet, but at most a sixth of the run


class DivergenceError(DarknetError):
    """The loss or the weights are no longer finite."""


class Trainer:
    """Trains a net in place. The schedule continues from the net's `seen`; the solver's history starts empty."""

    def __init__(self, net: Network) -> None:
        net.model.check_trainable()
        check_schedule(net.model.cfg, net.model.options)
        self.net = net
        self.options = net.model.options
        self.rng = np.random.default_rng(net.seen)
        self.solver_steps = 0
        self.is_averaging = False

    def __getstate__(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The solver's history lies in the net's store, and a copy of the net leaves it behind."""
        with self.net.lock:
            return dict(vars(self)), [self.net.store.read(param, arena) for arena, param in self._history()]

    def __setstate__(self, state: tuple[dict[str, Any], list[np.ndarray]]) -> None:
        fields, arrays = state
        vars(self).update(fields)
        for (arena, param), values in zip(self._history(), arrays, strict=True):
            self.net.store.write(param, values, arena)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _history(self) -> Iterator[tuple[Arena, Param]]:
        return product(self.arenas, self.net.model.graph.params())

    @property
    def update(self) -> int:
        """How many updates the net has had."""
        return self.net.seen // self.options.images_per_update

    @property
    def arenas(self) -> list[Arena]:
        """Where the store holds this solver's history."""
        arenas = list(method_of(self.options).state_arenas)
        return [*arenas, "average"] if self.is_averaging else arenas

    def reserve(self, height: int, width: int) -> None:
        """Take the memory for inputs of up to this size now, so that a GPU does not run out of it half way."""
        arenas: list[Arena] = [*self.arenas, "average"] if self.options.ema_alpha else self.arenas
        self.net.reserve((self.options.mini_batch, self.net.model.input_shape.c, height, width), arenas)

    def step(self, x: np.ndarray, targets: Sequence[Any]) -> float:
        """One update on the cfg's batch; returns the loss per image.

        `x` is float32 NCHW; colour images are RGB, with values from 0 to 1.
        `targets` holds, for each image, a class id or rows of (class, x, y, w, h).
        """
        x, needed = np.asarray(x, dtype=np.float32), self.options.images_per_update
        images = len(x) if x.ndim else 0
        if not images == len(targets) == needed:
            raise DarknetError(
                f"one update takes {needed} images and {needed} targets, "
                f"not {images} and {len(targets)}; pass that many, or change batch in the cfg",
                self.net.model.cfg.path,
            )
        return self.learn(self._subdivided(x, targets))

    def learn(self, mini_batches: Iterable[MiniBatch]) -> float:
        """One update on a batch that comes as mini-batches."""
        net, options = self.net, self.options
        with net.lock:
            try:
                cost = self._accumulate(mini_batches)
                if not math.isfinite(cost):
                    raise self.divergence("the loss is", self.update + 1)
            except BaseException:
                self._forget_gradients()
                raise
            net.seen += options.images_per_update
            self.solver_steps += 1
            # These are the layers that even the last mini-batch gave no gradient.
            frozen = net.model.tracer.frozen_layers((net.seen - options.mini_batch) // options.images_per_update)
            net.store.update(update_rule(options, net.store, self.update, self.solver_steps, frozen))
            self._average()
        return float(cost) / options.images_per_update

    def apply_average(self) -> None:
        with self.net.lock:
            if self.is_averaging:
                self.net.store.lerp("values", "average", 1.0)
                self.is_averaging = False

    def divergence(self, subject: str, step: int) -> DivergenceError:
        lower = self.options.learning_rate / 10
        return DivergenceError(
            f"{subject} NaN or infinite at step {step}, so training stopped; "
            f"try a lower learning rate (--set net.learning_rate={lower:g}) or a longer burn_in",
            self.net.model.cfg.path,
        )

    def _accumulate(self, mini_batches: Iterable[MiniBatch]) -> float:
        return sum(
            self.net.accumulate_gradients(x, truths, self.rng, None, number * len(x))
            for number, (x, truths) in enumerate(mini_batches)
        )

    def _forget_gradients(self) -> None:
        for param in self.net.model.graph.params():
            self.net.store.write(param, np.zeros(param.shape, np.float32), "gradients")

    def _subdivided(self, x: np.ndarray, targets: Sequence[Any]) -> Iterator[MiniBatch]:
        """Rows come time first, and a sequence must stay within one mini-batch."""
        rows = np.arange(len(x)).reshape(self.options.time_steps, self.options.passes_per_update, -1)
        for part in rows.swapaxes(0, 1).reshape(self.options.passes_per_update, -1):
            inputs = x[part[0] : part[-1] + 1] if self.options.time_steps == 1 else x[part]
            yield inputs, [targets[row] for row in part]

    def _average(self) -> None:
        """Keep a moving average from half way, and let it replace the weights shortly before the end."""
        alpha, total = self.options.ema_alpha, self.options.max_batches
        if alpha and total // 2 <= self.update < total - min(UPDATES_AFTER_AVERAGE, total // 6):
            self.net.store.lerp("average", "values", 1 - alpha if self.is_averaging else 1.0)
            self.is_averaging = True
        else:
            self.apply_average()
