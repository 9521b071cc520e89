"""The cpu back end's store: parameters, their updates, and the arena that all its programs share."""

from typing import Any

import numpy as np

from darknetpy.backends.base import Adam, Arena, Sgd
from darknetpy.backends.cpu.jit import Kernel
from darknetpy.backends.cpu.kernels import solvers
from darknetpy.backends.cpu.lowering.rewrite import parameter_layouts
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.program import CpuProgram, SharedArena
from darknetpy.backends.cpu.threads import shared_threads, usable_cores
from darknetpy.backends.graph import Graph

_SMALLEST_EPSILON = 1e-30  # keeps the zeros that pad packed filters from becoming 0 / 0


class CpuStore(Parameters):
    def __init__(self, graph: Graph, threads: int | None = None) -> None:
        super().__init__(graph.params(), parameter_layouts(graph))
        self.threads = threads or usable_cores()
        self._activations = SharedArena()

    def compile(self, graph: Graph) -> CpuProgram:
        return CpuProgram(graph, self, self._activations, self.threads)

    def update(self, rule: Sgd | Adam) -> None:
        for span, rate, decays in self.trainable_groups:
            values, gradients, momentum = (self.arenas[name][span] for name in ("values", "gradients", "momentum"))
            stretch = solvers.Stretch(
                values, gradients, momentum, len(values), rule.rate * rate, rule.scale, rule.decay * decays
            )
            if isinstance(rule, Sgd):
                self._sweep(solvers.sgd, stretch.size, stretch, rule.momentum)
                continue
            correction = (1 - rule.beta2**rule.step) ** 0.5
            stretch = stretch._replace(rate=stretch.rate * correction / (1 - rule.beta1**rule.step))
            settings = 1 - rule.beta1, 1 - rule.beta2, max(rule.epsilon * correction, _SMALLEST_EPSILON)
            self._sweep(solvers.adam, stretch.size, stretch, self.arenas["squares"][span], *settings)

    def blend(self, target: Arena, source: Arena, share: float) -> None:
        size = len(self.arenas[target])
        self._sweep(solvers.blend, size, self.arenas[target], self.arenas[source], size, share)

    def is_finite(self) -> bool:
        values = self.arenas["values"]
        return bool(np.isfinite([values.min(initial=0), values.max(initial=0)]).all())

    def _sweep(self, kernel: Kernel, size: int, *arguments: Any) -> None:
        self.version += 1  # first, since Ctrl-C strikes as the kernel returns
        shared_threads(self.threads).run_kernel(kernel, -(-size // solvers.FLOATS_PER_JOB), *arguments)
