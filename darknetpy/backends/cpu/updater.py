"""An update as one native call, with its arguments kept ready: a small net makes thousands a second."""

import struct

import numpy as np

from darknetpy.backends.arenas import without_frozen
from darknetpy.backends.cpu.kernels.solvers import FLOATS_PER_JOB, Rule, Stretch, update
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import NULL
from darknetpy.backends.cpu.threads import Threads
from darknetpy.backends.updates import STEPPED_ARENAS, Method, Update

_RULE = struct.Struct("".join("f4x" if kind is float else "q" for kind in Rule.__annotations__.values()))


class Updater:
    def __init__(self, parameters: Parameters, method: Method, frozen_layers: int) -> None:
        self._groups = groups = without_frozen(parameters.trainable_groups, parameters.spans, frozen_layers)
        self._slots = np.zeros((len(groups), len(Stretch._fields) + len(Rule._fields)), np.int64)
        self._steps = np.zeros((len(groups), 3), np.int64)
        self._address = self._steps.ctypes.data
        used = ("values", "gradients", *method.history)
        for (span, _, _), slots, step in zip(groups, self._slots, self._steps, strict=True):
            arenas = [parameters.arenas[name][span].ctypes.data if name in used else NULL for name in STEPPED_ARENAS]
            slots[: len(Stretch._fields)] = *arenas, span.stop - span.start
            step[:] = update.address, slots.ctypes.data, -(-(span.stop - span.start) // FLOATS_PER_JOB)

    def run(self, rule: Update, threads: Threads) -> None:
        for row, (_, rate, decay) in enumerate(self._groups):
            settings = rule.for_kernel(rate, decay)
            _RULE.pack_into(self._slots.data, (row + 1) * self._slots.strides[0] - _RULE.size, *settings)
        threads.run(self._address, len(self._groups))
