"""The flat arenas that hold all parameters, their gradients and the optimizer state, in packed layouts."""

from collections import defaultdict

import numpy as np

from darknetpy.backends.cpu.packing import Layout, Matrix
from darknetpy.backends.memory import ALIGNMENT, aligned_zeros, arrange
from darknetpy.backends.updates import Arena
from darknetpy.graph.graph import Param


class Parameters:
    def __init__(self, params: list[Param], layouts: dict[Param, Layout]) -> None:
        self._layouts = {param: layouts.get(param, Matrix(1, param.size)) for param in params}
        sizes = {param: layout.size for param, layout in self._layouts.items()}
        self.spans, self.trainable_groups, size = arrange(sizes, ALIGNMENT)
        self.arenas: dict[Arena, np.ndarray] = defaultdict(lambda: aligned_zeros(size))
        self.version = 0  # counts changes to the values, so that programs know when to prepack again

    def packed(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self.arenas[arena][self.spans[param]]

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self._layouts[param].unpack(self.packed(param, arena)).reshape(param.shape)

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values") -> None:
        self.version += 1
        self._layouts[param].pack(np.reshape(array, param.shape), self.packed(param, arena))
