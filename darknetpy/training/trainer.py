"""The trainer, which makes one optimizer step at a time and owns the state of training.

That state is the step count (stored as `net.seen`), the schedule, the random generator and the optimizer state.
Messages say "step". Identifiers and stored files say `update`, because `step` is taken by the method and by a cfg key.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, Self

import numpy as np

from darknetpy.backends.base import OnLayer
from darknetpy.backends.updates import Arena
from darknetpy.errors import DarknetError
from darknetpy.graph.graph import Param
from darknetpy.layers.net import NetOptions
from darknetpy.network.network import Network
from darknetpy.network.solver_method import method_of
from darknetpy.training.optim.schedule import check_schedule, continued
from darknetpy.training.optim.solvers import update_rule

MiniBatch = tuple[np.ndarray, Sequence[Any]]

UPDATES_AFTER_AVERAGE = 1000  # steps left when the EMA replaces the weights, as in Darknet
EARLIEST_MEAN = 0.3  # of the run; weights from before then are too poor to average
MEAN_INTERVAL = 10  # steps; weights that are closer together add nothing to the mean
RNG_STRIDE = 0x9E3779B97F4A7C15F39CC0605CEDC835  # between mini-batches; the distance that PCG64.jumped uses


class DivergenceError(DarknetError):
    """The loss or the weights are no longer finite."""


class Trainer:
    """Trains a net in place. The schedule continues from `net.seen`, and the optimizer state starts at zero."""

    def __init__(self, net: Network) -> None:
        net.model.check_trainable()
        check_schedule(net.model.cfg, net.model.options)
        self.net = net
        self.options = net.model.options
        self._bits = np.random.PCG64(net.seen)
        self.rng = np.random.Generator(self._bits)
        self.passes = range(self.options.passes_per_update)  # the mini-batches of a step that this process computes
        self.solver_steps = 0  # steps that the optimizer state covers
        self.is_averaging = False  # whether an average of the weights is under way
        self._rng_origin: Any = None  # the state that `seed` gave the generator

    def __getstate__(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        """Include the optimizer state, which is in the net's store but is not copied with the net."""
        with self.net.lock:
            return dict(vars(self)), [self.net.store.read(param, arena) for arena, param in self._state_arrays()]

    def __setstate__(self, state: tuple[dict[str, Any], list[np.ndarray]]) -> None:
        fields, arrays = state
        vars(self).update(fields)
        for (arena, param), values in zip(self._state_arrays(), arrays, strict=True):
            self.net.store.write(param, values, arena)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _state_arrays(self) -> Iterator[tuple[Arena, Param]]:
        return product(self.arenas, self.net.model.graph.params())

    @property
    def update(self) -> int:
        """The number of steps that the net has been trained for."""
        return self.net.seen // self.options.images_per_update

    @property
    def updates_left(self) -> int:
        return self.options.max_batches - self.update

    @property
    def arenas(self) -> list[Arena]:
        """The store's arenas that hold the optimizer state."""
        arenas = list(method_of(self.options).state_arenas)
        return [*arenas, "average"] if self.is_averaging else arenas

    def start_at(self, update: int) -> None:
        """Continue the schedule and the optimizer as if `update` steps had been made."""
        self.net.seen, self.solver_steps = update * self.options.images_per_update, update

    def reschedule(self, options: NetOptions) -> None:
        """Follow another learning-rate schedule from the next step on."""
        self.options = continued(self.options, options, self.update)

    def seed(self, seed: int) -> None:
        """Seed each mini-batch's RNG from its global index, so that resuming or adding ranks changes nothing."""
        model, self._bits.state = self.net.model, np.random.PCG64(seed).state
        # Repositioning the generator costs a tiny net noticeable time, so a net that draws no numbers skips it.
        if model.is_detector or model.trace(self.options.mini_batch, training=True).graph.is_random:
            self._rng_origin = self._bits.state

    def reserve(self, height: int, width: int) -> None:
        """Allocate memory for inputs of up to this size now, so that a GPU does not run out in mid-run."""
        arenas: list[Arena] = (
            [*self.arenas, "average"] if self.options.ema_alpha or self.options.average_from else self.arenas
        )
        self.net.reserve((self.options.mini_batch, self.net.model.input_shape.c, height, width), arenas)

    def step(self, x: np.ndarray, targets: Sequence[Any]) -> float:
        """Make one optimizer step on a batch of the cfg's size, and return the loss per image.

        `x` is float32 NCHW; colour images are RGB, with values from 0 to 1.
        `targets` holds, for each image, a class id or rows of (class, x, y, w, h).
        """
        x, needed = np.asarray(x, dtype=np.float32), self.options.images_per_update
        images = len(x) if x.ndim else 0
        if not images == len(targets) == needed:
            raise DarknetError(
                f"one step takes {needed} images and {needed} targets, "
                f"not {images} and {len(targets)}; pass that many, or change batch in the cfg",
                self.net.model.cfg.path,
            )
        return self.learn(self._subdivided(x, targets))

    def learn(self, mini_batches: Iterable[MiniBatch]) -> float:
        """Make one step on a batch that is already split into mini-batches, and return the loss per image."""
        net, options = self.net, self.options
        with net.lock:
            try:
                cost = self._accumulate(mini_batches)
                if not math.isfinite(cost):
                    raise self._divergence("the loss is", self.update + 1)
            except BaseException:
                for param in net.model.graph.params():  # partial gradients must not leak into the next step
                    net.store.write(param, np.zeros(param.shape, np.float32), "gradients")
                raise
            net.seen += options.images_per_update
            self.solver_steps += 1
            # A layer is skipped only if it was still frozen for the last mini-batch.
            frozen = net.model.tracer.frozen_layers((net.seen - options.mini_batch) // options.images_per_update)
            net.store.update(update_rule(options, net.store, self.update, self.solver_steps, frozen))
            self._update_average()
        return float(cost) / options.images_per_update

    def apply_average(self) -> None:
        """Replace the weights by their average, if there is one."""
        with self.net.lock:
            if self.is_averaging:
                self.net.store.lerp("values", "average", 1.0)
                self.is_averaging = False

    def check_finite(self) -> None:
        with self.net.lock:
            if not self.net.store.is_finite():
                raise self._divergence("the weights are", self.update)

    def _divergence(self, subject: str, step: int) -> DivergenceError:
        lower = self.options.learning_rate / 10
        return DivergenceError(
            f"{subject} NaN or infinite at step {step}, so training stopped; "
            f"try a lower learning rate (--set net.learning_rate={lower:g}) or a longer burn_in",
            self.net.model.cfg.path,
        )

    def _accumulate(self, mini_batches: Iterable[MiniBatch], on_layer: OnLayer | None = None) -> float:
        """Add up the gradients and return the total loss. `on_layer` is called during the last backward pass."""
        cost, first = 0.0, (self.update + 1) * self.options.passes_per_update
        for number, (x, targets) in zip(self.passes, mini_batches, strict=True):
            if self._rng_origin:
                self._bits.state = self._rng_origin
                self._bits.advance((first + number) * RNG_STRIDE % 2**128)
            callback = on_layer if number == self.passes[-1] else None
            cost += self.net.accumulate_gradients(x, targets, self.rng, callback, number * len(x))
        return cost

    def _subdivided(self, x: np.ndarray, targets: Sequence[Any]) -> Iterator[MiniBatch]:
        """Split a batch into mini-batches. Rows are ordered time first, and each sequence stays in one piece."""
        rows = np.arange(len(x)).reshape(self.options.time_steps, self.options.passes_per_update, -1)
        for part in rows.swapaxes(0, 1).reshape(self.options.passes_per_update, -1):
            inputs = x[part[0] : part[-1] + 1] if self.options.time_steps == 1 else x[part]
            yield inputs, [targets[row] for row in part]

    def _update_average(self) -> None:
        """Darknet's EMA starts half way, and replaces the weights shortly before the end. The mean does at the end."""
        alpha, total, first = self.options.ema_alpha, self.options.max_batches, self.options.average_from
        if 0 < 2 * first <= total and not alpha and self.update < total:
            steps = self.update - max(first, int(EARLIEST_MEAN * total))
            if steps >= 0 and not self.update % MEAN_INTERVAL:
                self.net.store.lerp("average", "values", 1 / (steps // MEAN_INTERVAL + 1) if self.is_averaging else 1.0)
                self.is_averaging = True
        elif alpha and total // 2 <= self.update < total - min(UPDATES_AFTER_AVERAGE, total // 6):
            self.net.store.lerp("average", "values", 1 - alpha if self.is_averaging else 1.0)
            self.is_averaging = True
        else:
            self.apply_average()
