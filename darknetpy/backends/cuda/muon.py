"""The launches of Muon's step on the GPU. Each covers all blocks of filters at once."""

import numpy as np

from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.muon import BLOCK, ITERATIONS, MIN_NORM, A, B, Block, C
from darknetpy.backends.updates import STEPPED_ARENAS, Update


class MuonUpdater:
    def __init__(self, parameters: Parameters, blocks: list[Block]) -> None:
        self._parameters, self._count, gpu = parameters, len(blocks), parameters.gpu
        places = [(parameters.spans[b.param].start + b.first * b.depth, b.depth, b.filters) for b in blocks]
        multipliers = [(block.lr_mult, block.param.decay) for block in blocks]
        tables = np.array(places, np.uint32).view(np.float32), np.array(multipliers, np.float32)
        self._tables = [gpu.allocate(table.size) for table in tables]
        for memory, table in zip(self._tables, tables, strict=True):
            gpu.write(memory.address, table)
        self._max_depth = max(block.depth for block in blocks)
        self._columns = gpu.allocate(len(blocks) * BLOCK * self._max_depth)
        self._matrices = [gpu.allocate(len(blocks) * BLOCK**2) for _ in range(4)]

    def run(self, rule: Update) -> None:
        launcher, cells = self._parameters.gpu.launcher, self._count * BLOCK**2
        blocks = *(table.address for table in self._tables), BLOCK, self._max_depth
        values, gradients, momentum = map(self._parameters.address, STEPPED_ARENAS[:3])
        gram, z, q, spare = (matrix.address for matrix in self._matrices)
        weights, columns = self._columns.size, self._columns.address

        def product(target: int, x: int, y: int, terms: tuple[float, float, float] = (0, 0, 1)) -> None:
            launcher("muon_product", cells, BLOCK, target, x, y, *terms)()

        launcher("muon_direction", weights, blocks, values, gradients, momentum, columns, rule.for_kernel(1, 1))()
        launcher("muon_gram", cells, blocks, columns, gram)()
        product(spare, gram, gram)
        launcher("muon_normalize", cells, BLOCK, gram, spare, q, MIN_NORM)()
        for iteration in range(ITERATIONS):
            product(z, gram, gram, (A, B, C))
            product(spare, q, z)
            q, spare = spare, q
            if iteration < ITERATIONS - 1:
                product(spare, z, gram)
                product(gram, spare, z)
        launcher("muon_apply", weights, blocks, values, gradients, q, rule.muon_lr)()
        launcher("muon_clear", weights, blocks, gradients)()
