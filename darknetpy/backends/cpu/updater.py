"""The launches of an optimizer step on the CPU."""

import struct
from dataclasses import replace

import numpy as np

from darknetpy.backends import muon
from darknetpy.backends.cpu.kernels.muon import MATRIX, ROWS, SMALL_MATRICES, Blocks, Tables, muon_update
from darknetpy.backends.cpu.kernels.solvers import FLOATS_PER_JOB, ParamSpan, Rule, update
from darknetpy.backends.cpu.microkernel import get_microkernel, panel_width
from darknetpy.backends.cpu.parameters import Parameters
from darknetpy.backends.cpu.plan import NULL
from darknetpy.backends.cpu.thread_pool import ThreadPool
from darknetpy.backends.memory import without_frozen
from darknetpy.backends.updates import STEPPED_ARENAS, Method, Update
from darknetpy.graph.graph import ceil_div

_RULE = struct.Struct("".join("f4x" if kind is float else "q" for kind in Rule.__annotations__.values()))


class Updater:
    """An optimizer step, as one launch for each group of parameters with the same multipliers."""

    def __init__(self, parameters: Parameters, method: Method, frozen_layers: int) -> None:
        self._groups = groups = without_frozen(parameters.trainable_groups, parameters.spans, frozen_layers)
        self._slots = np.zeros((len(groups), len(ParamSpan._fields) + len(Rule._fields)), np.int64)
        self._steps = np.zeros((len(groups), 3), np.int64)
        self._address = self._steps.ctypes.data
        used = ("values", "gradients", *method.state_arenas)
        for (span, _, _), slots, step in zip(groups, self._slots, self._steps, strict=True):
            arenas = [parameters.arenas[name][span].ctypes.data if name in used else NULL for name in STEPPED_ARENAS]
            slots[: len(ParamSpan._fields)] = *arenas, span.stop - span.start
            step[:] = update.address(), slots.ctypes.data, ceil_div(span.stop - span.start, FLOATS_PER_JOB)
        blocks = muon.blocks_of(parameters.spans, frozen_layers)
        self._muon = _MuonUpdater(parameters, blocks) if blocks else None

    def run(self, rule: Update, pool: ThreadPool) -> None:
        for row, (_, lr_mult, decay) in enumerate(self._groups):
            settings = rule.for_kernel(lr_mult, decay)
            _RULE.pack_into(self._slots.data, (row + 1) * self._slots.strides[0] - _RULE.size, *settings)
        pool.run(self._address, len(self._groups))
        if self._muon:
            self._muon.run(rule, pool)


class _MuonUpdater:
    def __init__(self, parameters: Parameters, blocks: list[muon.Block]) -> None:
        # Each thread starts on a range of the jobs, and so gets large and small ones if they alternate.
        blocks = sorted(blocks, key=lambda block: -block.depth * block.filters)
        blocks = blocks[::2] + blocks[1::2]
        places = [
            (parameters.spans[block.param].start, block.depth, panel_width(block.param.shape[0]), *block[1:])
            for block in blocks
        ]
        multipliers = [(block.lr_mult, block.param.decay) for block in blocks]
        ukernel = get_microkernel(panel_width(muon.BLOCK))
        panel, column = np.divmod(np.arange(muon.BLOCK, dtype=np.int32), ukernel.nr)
        tables = Tables(np.arange(ROWS, dtype=np.int32) * ukernel.nr, panel * ROWS * ukernel.nr + column)
        values, gradients, momentum = (parameters.arenas[name] for name in STEPPED_ARENAS[:3])
        arenas = ParamSpan(values, gradients, momentum, NULL, 0)
        self._arguments = ukernel, tables, arenas, Blocks(np.array(places, np.int64), np.array(multipliers, np.float32))
        self._jobs = len(blocks)
        self._scratch = (SMALL_MATRICES + ceil_div(max(block.depth for block in blocks), ROWS)) * MATRIX

    def run(self, rule: Update, pool: ThreadPool) -> None:
        settings = replace(rule, lr=rule.muon_lr).for_kernel(1, 1)
        pool.run_kernel(muon_update, self._jobs, *self._arguments, settings, scratch=self._scratch)
