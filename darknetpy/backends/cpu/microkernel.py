"""The register tile: the one piece of code that every matrix product runs on.

    c[c_rows[m] * c_pitch + j] = sum over k < depth of a[a_rows[m] + a_columns[k]] * b[k * width + j]

for m < count and j < columns. The offset tables make this im2col, a transpose or a plain product, without a copy.
`resume` starts from c in place of 0. With `scale`, a sum s is stored as max(t, slope * t), t = s * scale[j] + shift[j].
Unless `ahead_step` is 0, each step of k also prefetches from `ahead`, which moves on by that many floats.
The lanewise tile, for depthwise layers, reads a vector from `a` where the others broadcast one value.
Where a table's offsets come in runs of neighbours, a tile that is told so computes one address for each run.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import binding, ir

import darknetpy.jit.emit as emit
from darknetpy.jit.emit import FLOAT, INT, LONG, ZERO
from darknetpy.jit.native import ENTRY, address_of
from darknetpy.jit.target import LANES, TARGET

_FLOATS, _INTS = FLOAT.as_pointer(), INT.as_pointer()
_PARAMETERS = {
    **{"c": _FLOATS, "c_rows": _INTS, "c_pitch": LONG, "a": _FLOATS, "a_rows": _INTS, "a_columns": _INTS},
    **{"b": _FLOATS, "count": LONG, "depth": LONG, "columns": LONG, "resume": LONG},
    **{"scale": _FLOATS, "shift": _FLOATS, "slope": FLOAT, "ahead": _FLOATS, "ahead_step": LONG},
}


class Microkernel(NamedTuple):
    address: int
    width: int
    height: int


class Runs(NamedTuple):
    """Lengths, which divide the count and the depth. At most one is above 1."""

    rows: int = 1
    columns: int = 1


NO_RUNS = Runs()


def _tallest(vectors: int, runs: Runs) -> int:
    """In runs of rows."""
    return -(-TARGET.tile_rows[vectors - 1] // runs.rows)


class _Emitter:
    def __init__(self, vectors: int, lanewise: bool, runs: Runs) -> None:
        self.vectors, self.lanewise, self.runs = vectors, lanewise, runs
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), list(_PARAMETERS.values())), ENTRY)
        self.b = b = ir.IRBuilder(function.append_basic_block())
        self.args = SimpleNamespace(**dict(zip(_PARAMETERS, function.args, strict=True)))
        self.masks = [emit.first_lanes(b, b.sub(self.args.columns, LONG(n * LANES))) for n in range(vectors)]
        self.ahead = emit.variable(b, self.args.ahead)
        self._all_rows(_tallest(vectors, runs))
        b.ret_void()

    def _all_rows(self, tallest: int) -> None:
        b, run = self.b, self.runs.rows
        count = b.sdiv(self.args.count, LONG(run))
        done = emit.variable(b, LONG(0))
        loop, end = b.append_basic_block(), b.append_basic_block()
        b.branch(loop)
        b.position_at_end(loop)
        first = b.load(done)
        left = b.sub(count, first)
        # The last two tiles share their rows evenly, since a very short one waits on latency.
        shared = b.select(b.icmp_signed("<", left, LONG(2 * tallest)), b.ashr(left, LONG(1)), LONG(tallest))
        height = b.select(b.icmp_signed("<=", left, LONG(tallest)), left, shared)
        b.store(b.add(first, height), done)
        switch = b.switch(height, end)
        for rows in range(1, tallest + 1):
            b.position_at_end(b.append_basic_block())
            switch.add_case(LONG(rows), b.block)
            self._tile(b.mul(first, LONG(run)), rows * run)
            b.branch(loop)
        b.position_at_end(end)

    def _offset(self, table: Any, index: Any) -> Any:
        return self.b.sext(self.b.load(self.b.gep(table, [index])), LONG)

    def _tile(self, first: Any, height: int) -> None:
        from numba.core.cgutils import for_range  # a cached tile needs no Numba

        b, args = self.b, self.args
        sums = [[emit.variable(b, ZERO) for _ in range(self.vectors)] for _ in range(height)]
        with b.if_then(emit.is_set(b, args.resume)):
            self._each_output(first, sums, lambda c, total, mask: b.store(emit.load(b, c, mask), total))
        starts = range(0, height, self.runs.rows)
        rows = [b.gep(args.a, [self._offset(args.a_rows, b.add(first, LONG(m)))]) for m in starts]
        with b.if_else(emit.is_set(b, args.ahead_step)) as branches:
            for branch, prefetching in zip(branches, (True, False), strict=True):
                with branch, for_range(b, b.sdiv(args.depth, LONG(self.runs.columns))) as run:
                    self._steps(b.mul(run.index, LONG(self.runs.columns)), rows, sums, prefetching)
        with b.if_then(emit.is_set(b, args.scale)):
            self._scale(sums)
        self._each_output(first, sums, lambda c, total, mask: emit.store(b, c, b.load(total), mask))

    def _steps(self, k: Any, rows: list[Any], sums: list[list[Any]], prefetching: bool) -> None:
        b, column = self.b, self._offset(self.args.a_columns, k)
        starts = [b.gep(row, [column]) for row in rows]
        if self.runs != NO_RUNS:
            starts = [emit.in_register(b, start) for start in starts]
        for step in range(self.runs.columns):
            pointers = [b.gep(start, [LONG(step + m)]) for start in starts for m in range(self.runs.rows)]
            self._step(b.add(k, LONG(step)), pointers, sums, prefetching)

    def _step(self, k: Any, pointers: list[Any], sums: list[list[Any]], prefetching: bool) -> None:
        b, args = self.b, self.args
        panel = b.gep(args.b, [b.mul(k, LONG(self.vectors * LANES))])
        weights = [emit.load(b, b.gep(panel, [LONG(n * LANES)])) for n in range(self.vectors)]
        if prefetching:
            emit.prefetch(b, b.load(self.ahead))
            b.store(b.gep(b.load(self.ahead), [args.ahead_step]), self.ahead)
        for pointer, totals in zip(pointers, sums, strict=True):
            x = emit.load(b, pointer) if self.lanewise else emit.splat(b, b.load(pointer))
            for weight, total in zip(weights, totals, strict=True):
                b.store(emit.multiply_add(b, x, weight, b.load(total)), total)

    def _scale(self, sums: list[list[Any]]) -> None:
        b, args = self.b, self.args
        slope = emit.splat(b, args.slope)
        for n in range(self.vectors):
            scale, shift = (emit.load(b, b.gep(values, [LONG(n * LANES)])) for values in (args.scale, args.shift))
            for totals in sums:
                value = emit.multiply_add(b, b.load(totals[n]), scale, shift)
                b.store(emit.maximum(b, value, b.fmul(value, slope)), totals[n])

    def _each_output(self, first: Any, sums: list[list[Any]], access: Callable[[Any, Any, Any], Any]) -> None:
        b, args = self.b, self.args

        def visit(masks: list[Any]) -> None:
            for m, totals in enumerate(sums):
                row = b.gep(args.c, [b.mul(self._offset(args.c_rows, b.add(first, LONG(m))), args.c_pitch)])
                for n, total in enumerate(totals):
                    access(b.gep(row, [LONG(n * LANES)]), total, masks[n])

        with b.if_else(b.icmp_signed(">=", args.columns, LONG(self.vectors * LANES))) as (whole, part):
            with whole:
                visit([None] * self.vectors)
            with part:
                visit(self.masks)


def tile_module(vectors: int, lanewise: bool = False, runs: Runs = NO_RUNS) -> binding.ModuleRef:
    return binding.parse_assembly(str(_Emitter(vectors, lanewise, runs).module))


@cache
def tile(width: int, lanewise: bool = False, runs: Runs = NO_RUNS) -> Microkernel:
    vectors = width // LANES
    name = "tile_lanewise" if lanewise else f"tile_{width}_{runs.rows}x{runs.columns}"
    address = address_of(name, Path(__file__), lambda: tile_module(vectors, lanewise, runs))
    return Microkernel(address, width, _tallest(vectors, runs) * runs.rows)


def panel_width(columns: int) -> int:
    """The tile width that covers `columns` in the least time, counting a load as half a multiply-add."""

    def cost(vectors: int) -> float:
        rows = TARGET.tile_rows[vectors - 1]
        return -(-columns // (vectors * LANES)) * (vectors + 0.5 * (rows + vectors) / rows)

    return LANES * min(range(len(TARGET.tile_rows), 0, -1), key=cost)
