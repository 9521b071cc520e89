"""The cuda back end's store: the parameters, the optimizer step, and the memory that its programs share."""

from functools import cached_property

import numpy as np

from darknetpy.backends.cuda.gpu import open_gpu
from darknetpy.backends.cuda.muon import MuonUpdater
from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import NULL, Plan
from darknetpy.backends.cuda.program import CudaProgram, SharedMemory
from darknetpy.backends.cuda.views import View, dense
from darknetpy.backends.memory import Address, place_buffers, without_frozen
from darknetpy.backends.muon import blocks_of
from darknetpy.backends.updates import STEPPED_ARENAS, Arena, Update
from darknetpy.graph.graph import Graph


class CudaStore(Parameters):
    def __init__(self, graph: Graph, index: int = 0) -> None:
        super().__init__(open_gpu(index), graph.params())
        # The layout names the GPU model, because different models may round differently and make ranks diverge.
        self.layout = f"cuda on {self.gpu.name}"
        self._mapped: list[slice] = []
        self._muon: dict[int, MuonUpdater | None] = {}  # by the number of frozen layers
        with self.gpu.current():
            self._shared = SharedMemory(self.gpu)

    def compile(self, graph: Graph) -> CudaProgram:
        with self.gpu.current():
            return CudaProgram(graph, self, self._shared)

    def update(self, rule: Update) -> None:
        used = ("values", "gradients", *rule.method.state_arenas)
        with self.gpu.current():
            for span, lr_mult, decay in without_frozen(self.trainable_groups, self.spans, rule.frozen_layers):
                arenas = [self.address(arena, span.start) if arena in used else NULL for arena in STEPPED_ARENAS]
                self.gpu.launcher("update", span.stop - span.start, *arenas, rule.for_kernel(lr_mult, decay))()
            if (frozen := rule.frozen_layers) not in self._muon:
                blocks = blocks_of(self.spans, frozen)
                self._muon[frozen] = MuonUpdater(self, blocks) if blocks else None
            if updater := self._muon[frozen]:
                updater.run(rule)

    @cached_property
    def _host_gradients(self) -> np.ndarray:
        return self.gpu.pinned(self.size)

    def map_gradients(self, span: slice) -> np.ndarray:
        """The gradients are copied to the host, because few builds of MPI can read GPU memory."""
        with self.gpu.current():
            self._mapped.append(span)
            return self.gpu.read_into(self._host_gradients[span], self.address("gradients", span.start))

    def unmap_gradients(self) -> None:
        with self.gpu.current():
            while self._mapped:
                span = self._mapped.pop()
                self.gpu.write(self.address("gradients", span.start), self._host_gradients[span])

    def gradient_norm(self) -> float:
        with self.gpu.current():
            return self._dot(self._whole("gradients"), self._whole("gradients")) ** 0.5

    def is_finite(self) -> bool:
        with self.gpu.current():
            # A sum of products with 0 is NaN if any value is NaN or infinite.
            return self._dot(self._whole("values"), dense(Address(self.gpu.zeros(1)), (1,))) == 0

    def lerp(self, target: Arena, source: Arena, weight: float) -> None:
        with self.gpu.current():
            self.gpu.launcher("lerp_arenas", self.size, self.address(target), self.address(source), weight)()

    def _whole(self, arena: Arena) -> View:
        return dense(Address(self.arenas[arena]), (self.size,))

    @cached_property
    def _total(self) -> View:
        return dense(Address(self.gpu.zeros(1)), (1,))

    def _dot(self, a: View, b: View) -> float:
        """Return the dot product. It uses the shared arena, so call it only between passes."""
        plan, found = Plan(self.gpu), []
        if self.size:
            plan.combine(self._total, a, b)
        plan.on_host(lambda address: found.append(self.gpu.read(address, ())), self._total)
        offsets, size = place_buffers([step.buffers for step in plan.steps])
        arena = self._shared.reserve(size)
        for step in plan.steps:
            step.bound(arena, offsets)()
        return float(found[0])
