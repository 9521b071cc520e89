"""The cpu back end's store: the parameters, the optimizer step, and the activation arena that its programs share."""

from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.solvers import FLOATS_PER_JOB, lerp, sum_squares
from darknetpy.backends.cpu.lowering.rewrite import parameter_layouts
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.program import CpuProgram, SharedArena
from darknetpy.backends.cpu.thread_pool import shared_pool
from darknetpy.backends.cpu.updater import Updater
from darknetpy.backends.updates import Arena, Method, Update
from darknetpy.graph.graph import Graph, ceil_div
from darknetpy.jit.kernel import Kernel
from darknetpy.jit.target import LANES, TARGET
from darknetpy.system import usable_cores


class CpuStore(Parameters):
    layout = f"cpu with {TARGET.name}"

    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        super().__init__(graph.params(), parameter_layouts(graph), threads or usable_cores())
        self._activations = SharedArena()
        self._updaters: dict[tuple[Method, int], Updater] = {}

    def compile(self, graph: Graph) -> CpuProgram:
        return CpuProgram(graph, self, self._activations)

    def update(self, rule: Update) -> None:
        self.version += 1  # before the kernel, because Ctrl-C is raised as soon as it returns
        self.whole()  # The updaters hold raw addresses.
        if (key := (rule.method, rule.frozen_layers)) not in self._updaters:
            self._updaters[key] = Updater(self, *key)
        self._updaters[key].run(rule, shared_pool(self.threads))

    def map_gradients(self, span: slice) -> np.ndarray:
        return self.arenas["gradients"][span]

    def unmap_gradients(self) -> None:
        pass

    def gradient_norm(self) -> float:
        gradients = self.arenas["gradients"]
        sums = np.zeros((ceil_div(len(gradients), FLOATS_PER_JOB), LANES), np.float32)
        self._sweep(sum_squares, len(gradients), gradients, len(gradients), sums)
        return float(sums.sum(dtype=np.float64)) ** 0.5

    def lerp(self, target: Arena, source: Arena, share: float) -> None:
        size = len(self.arenas[target])
        self.version += 1
        self._sweep(lerp, size, self.whole(target), self.whole(source), size, share)

    def is_finite(self) -> bool:
        values = self.whole()
        return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())

    def _sweep(self, kernel: Kernel, size: int, *arguments: Any) -> None:
        shared_pool(self.threads).run_kernel(kernel, ceil_div(size, FLOATS_PER_JOB), *arguments)
