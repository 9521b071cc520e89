"""The arenas of parameters, gradients and optimizer state on the GPU, in the layout of a .weights file."""

from collections import defaultdict
from functools import partial

import numpy as np

from darknetpy.backends.cuda.gpu import ALIGNMENT, FLOAT_BYTES, Allocation, Gpu
from darknetpy.backends.cuda.views import View, dense
from darknetpy.backends.memory import Address, arrange
from darknetpy.backends.updates import Arena
from darknetpy.graph.graph import Param


class Parameters:
    def __init__(self, gpu: Gpu, params: list[Param]) -> None:
        self.gpu = gpu
        self.spans, self.trainable_groups, self.size = arrange({param: param.size for param in params}, ALIGNMENT)
        self.arenas: dict[Arena, Allocation] = defaultdict(partial(gpu.zeros, self.size))

    def address(self, arena: Arena, start: int = 0) -> int:
        return self.arenas[arena].address + FLOAT_BYTES * start

    def view(self, param: Param, arena: Arena = "values") -> View:
        return dense(Address(self.arenas[arena], self.spans[param].start), param.shape)

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        with self.gpu.current():
            return self.gpu.read(self.address(arena, self.spans[param].start), param.shape)

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values", rows: range | None = None) -> None:
        start, values = param.as_rows(array, rows)
        with self.gpu.current():
            self.gpu.write(self.address(arena, self.spans[param].start + start), values)
