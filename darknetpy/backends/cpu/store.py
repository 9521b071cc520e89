"""The cpu back end's store: parameters, their updates, and the arena that all its programs share."""

from typing import Any

import numpy as np

from darknetpy.backends.cpu.jit import Kernel
from darknetpy.backends.cpu.kernels import solvers
from darknetpy.backends.cpu.lowering.rewrite import parameter_layouts
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.program import CpuProgram, SharedArena
from darknetpy.backends.cpu.target import LANES, TARGET
from darknetpy.backends.cpu.threads import shared_threads, usable_cores
from darknetpy.backends.cpu.updater import Updater
from darknetpy.backends.updates import Arena, Method, Update
from darknetpy.graph.graph import Graph


class CpuStore(Parameters):
    layout = f"cpu with {TARGET.name}"

    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        super().__init__(graph.params(), parameter_layouts(graph))
        self.threads = threads or usable_cores()
        self._activations = SharedArena()
        self._updaters: dict[tuple[Method, int], Updater] = {}

    def compile(self, graph: Graph) -> CpuProgram:
        return CpuProgram(graph, self, self._activations, self.threads)

    def update(self, rule: Update) -> None:
        self.version += 1  # first, since Ctrl-C strikes as the kernel returns
        if (key := (rule.method, rule.frozen_layers)) not in self._updaters:
            self._updaters[key] = Updater(self, *key)
        self._updaters[key].run(rule, shared_threads(self.threads))

    def lend_gradients(self, span: slice) -> np.ndarray:
        return self.arenas["gradients"][span]

    def reclaim_gradients(self) -> None:
        pass

    def gradient_norm(self) -> float:
        gradients = self.arenas["gradients"]
        sums = np.zeros((-(-len(gradients) // solvers.FLOATS_PER_JOB), LANES), np.float32)
        self._sweep(solvers.sum_squares, len(gradients), gradients, len(gradients), sums)
        return float(sums.sum(dtype=np.float64)) ** 0.5

    def blend(self, target: Arena, source: Arena, share: float) -> None:
        size = len(self.arenas[target])
        self.version += 1
        self._sweep(solvers.blend, size, self.arenas[target], self.arenas[source], size, share)

    def is_finite(self) -> bool:
        values = self.arenas["values"]
        return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())

    def _sweep(self, kernel: Kernel, size: int, *arguments: Any) -> None:
        shared_threads(self.threads).run_kernel(kernel, -(-size // solvers.FLOATS_PER_JOB), *arguments)
