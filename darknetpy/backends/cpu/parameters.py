"""The flat arenas of parameters, gradients and solver history."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np

from darknetpy.backends.cpu.layouts import Layout, Matrix
from darknetpy.backends.cpu.memory import ALIGNMENT, aligned_zeros, round_up
from darknetpy.backends.graph import Param
from darknetpy.backends.updates import Arena


class Group(NamedTuple):
    """A stretch of the arenas that one rate and one decay apply to."""

    span: slice
    rate: float
    decay: float


def _settings(param: Param) -> tuple[bool, float, float]:
    return param.trainable, param.rate, param.decay


class Parameters:
    def __init__(self, params: list[Param], layouts: dict[Param, Layout]) -> None:
        self._layouts = {param: layouts.get(param, Matrix(1, param.size)) for param in params}
        self._offsets: dict[Param, int] = {}
        self.trainable_groups: list[Group] = []
        end = 0
        for (trainable, rate, decay), members in groupby(sorted(params, key=_settings), _settings):
            start = end
            for param in members:
                self._offsets[param] = end
                end += round_up(self._layouts[param].size, ALIGNMENT)
            if trainable:
                self.trainable_groups.append(Group(slice(start, end), rate, decay))
        self.arenas: dict[Arena, np.ndarray] = defaultdict(lambda: aligned_zeros(end))
        self.version = 0  # counts changes of the values, so that programs know when to prepare again

    def packed(self, param: Param, arena: Arena = "values") -> np.ndarray:
        start = self._offsets[param]
        return self.arenas[arena][start : start + self._layouts[param].size]

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self._layouts[param].unpack(self.packed(param, arena)).reshape(param.shape)

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values") -> None:
        self.version += 1
        self._layouts[param].pack(np.reshape(array, param.shape), self.packed(param, arena))
