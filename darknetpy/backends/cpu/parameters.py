"""The flat arenas that hold all parameters, their gradients and the optimizer state, in packed layouts."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from darknetpy.backends.cpu.kernels.halves import SHAPE_FIELDS, set_halved
from darknetpy.backends.cpu.packing import Filters, Layout, Matrix
from darknetpy.backends.cpu.thread_pool import shared_pool
from darknetpy.backends.memory import ALIGNMENT, aligned_zeros, arrange
from darknetpy.backends.updates import Arena
from darknetpy.graph.graph import Param


class Parameters:
    """Inference may leave the values of filters halved (`kernels/halves.py`). `whole` joins them for any other use."""

    def __init__(self, params: list[Param], layouts: dict[Param, Layout], threads: int) -> None:
        self.threads = threads
        self._layouts = {param: layouts.get(param, Matrix(1, param.size)) for param in params}
        sizes = {param: layout.size for param, layout in self._layouts.items()}
        self.spans, self.trainable_groups, size = arrange(sizes, ALIGNMENT)
        self.arenas: dict[Arena, np.ndarray] = defaultdict(lambda: aligned_zeros(size))
        self.version = 0  # counts changes to the values, so that programs know when to prepack again
        self._shapes = np.zeros((len(self._layouts), SHAPE_FIELDS), np.int64)
        for shape, (param, layout) in zip(self._shapes, self._layouts.items(), strict=True):
            if isinstance(layout, Filters):
                _, groups, panels, width, taps, channels, _ = layout.packed(None)
                shape[:] = self.spans[param].start, groups * panels, taps * channels // 2, width
        self._is_halved, self._none_halved = self.flags(()), self.flags(())

    def packed(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self.arenas[arena][self.spans[param]]

    def flags(self, params: Collection[Param]) -> np.ndarray:
        return np.array([param in params for param in self._layouts], np.int64)

    def halve(self, flags: np.ndarray) -> None:
        """Leave exactly the flagged parameters halved."""
        if flags.tobytes() != self._is_halved.tobytes():
            arguments = self.arenas["values"], self._shapes, self._is_halved, flags
            shared_pool(self.threads).run_kernel(set_halved, len(flags), *arguments)

    def whole(self, arena: Arena = "values") -> np.ndarray:
        """Return an arena, as plain float32 values."""
        if arena == "values":
            self.halve(self._none_halved)
        return self.arenas[arena]

    def read(self, param: Param, arena: Arena = "values") -> np.ndarray:
        return self._layouts[param].unpack(self.whole(arena)[self.spans[param]]).reshape(param.shape)

    def write(self, param: Param, array: np.ndarray, arena: Arena = "values", rows: range | None = None) -> None:
        start, values = param.as_rows(array, rows)
        self.version += 1
        self._layouts[param].pack(values, self.whole(arena)[self.spans[param]], start)
