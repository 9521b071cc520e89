"""The GEMM microkernel, emitted as LLVM IR. It accumulates an MR x NR block of C in registers, as in BLIS.

    c[c_rows[m] * c_pitch + j] = sum over k < depth of a[a_rows[m] + a_columns[k]] * b[k * NR + j]

for m < count and j < columns <= NR. B is a packed panel. A is read through offset tables (an indirect GEMM), which
express im2col or a transpose without a copy. With `accumulate`, the sums start from C instead of 0.
With `scale`, the epilogue stores a sum s as max(t, slope * t), where t = s * scale[j] + shift[j].
Unless `prefetch_step` is 0, each k also prefetches from `prefetch`, which then advances by that many floats.
The depthwise microkernel loads a vector from A where the others broadcast a scalar. A target that multiplies
`by_element` loads the scalars of several k as one vector, as far as their offsets are consecutive.

The operands are float32, or `paired`: words of two 16-bit integers (`kernels/pairs.py`). Those are summed as 32-bit
integers, and each sum is then multiplied by a_scales[m], and by B's scale b[depth * NR + j].
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import binding, ir

import darknetpy.jit.emit as emit
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.emit import FLOAT, INT, INT_VECTOR, LONG, POINTER, VECTOR, ZERO, advanced
from darknetpy.jit.native import ENTRY, address_of
from darknetpy.jit.target import LANES, TARGET

_PARAMETERS = {
    **{"c": POINTER, "c_rows": POINTER, "c_pitch": LONG, "a": POINTER, "a_rows": POINTER, "a_columns": POINTER},
    **{"b": POINTER, "count": LONG, "depth": LONG, "columns": LONG, "accumulate": LONG},
    **{"scale": POINTER, "shift": POINTER, "slope": FLOAT, "prefetch": POINTER, "prefetch_step": LONG},
    "a_scales": POINTER,
}


class Microkernel(NamedTuple):
    address: int
    nr: int  # columns of C held in registers
    mr: int  # rows
    paired: bool


class Runs(NamedTuple):
    """The lengths of runs of consecutive offsets in A's tables. The microkernel computes one address per run.

    `rows` must divide `count`, and `columns` must divide `depth`. At most one of them is above 1.
    """

    rows: int = 1
    columns: int = 1


NO_RUNS = Runs()


def _max_rows(vectors: int, runs: Runs) -> int:
    """Return MR, counted in runs of rows."""
    return ceil_div(TARGET.microkernel_rows[vectors - 1], runs.rows)


@contextmanager
def _loop(b: ir.IRBuilder, start: Any, stop: Any, step: int) -> Iterator[Any]:
    from numba.core.cgutils import for_range  # imported here, since cached code needs no Numba

    with for_range(b, b.sdiv(b.sub(stop, start), LONG(step))) as loop:
        yield b.add(start, b.mul(loop.index, LONG(step)))


class _Emitter:
    def __init__(self, vectors: int, depthwise: bool, runs: Runs, paired: bool) -> None:
        self.vectors, self.depthwise, self.runs, self.paired = vectors, depthwise, runs, paired
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), list(_PARAMETERS.values())), ENTRY)
        self.b = b = ir.IRBuilder(function.append_basic_block())
        self.args = SimpleNamespace(**dict(zip(_PARAMETERS, function.args, strict=True)))
        self.prefetch = emit.variable(b, b.ptrtoint(self.args.prefetch, LONG))
        self.vector_depth = self._consecutive_columns() if TARGET.by_element and not depthwise else None
        self._all_rows(_max_rows(vectors, runs))
        b.ret_void()

    def _consecutive_columns(self) -> Any:
        """Return how many of A's first columns lie in whole vectors of consecutive offsets."""
        b, whole = self.b, self.b.and_(self.args.depth, LONG(-LANES))
        found = emit.variable(b, whole)
        with _loop(b, LONG(0), whole, LANES) as k:
            offsets = b.load(advanced(b, self.args.a_columns, k, INT), align=4, typ=INT_VECTOR)
            differs = b.icmp_signed("!=", offsets, b.add(emit.splat_lane(b, offsets, 0), INT_VECTOR([*range(LANES)])))
            is_gap, so_far = emit.is_set(b, b.bitcast(differs, ir.IntType(LANES))), b.load(found)
            b.store(b.select(b.and_(is_gap, b.icmp_signed("<", k, so_far)), k, so_far), found)
        return b.load(found)

    def _all_rows(self, max_rows: int) -> None:
        b, run = self.b, self.runs.rows
        count = b.sdiv(self.args.count, LONG(run))
        done = emit.variable(b, LONG(0))
        loop, end = b.append_basic_block(), b.append_basic_block()
        b.branch(loop)
        b.position_at_end(loop)
        first = b.load(done)
        rest = b.sub(count, first)
        # The last two blocks split their rows evenly, because a very short block is bound by FMA latency.
        shared = b.select(b.icmp_signed("<", rest, LONG(2 * max_rows)), b.ashr(rest, LONG(1)), LONG(max_rows))
        height = b.select(b.icmp_signed("<=", rest, LONG(max_rows)), rest, shared)
        b.store(b.add(first, height), done)
        switch = b.switch(height, end)
        for rows in range(1, max_rows + 1):
            b.position_at_end(b.append_basic_block())
            switch.add_case(LONG(rows), b.block)
            self._block(b.mul(first, LONG(run)), rows * run)
            b.branch(loop)
        b.position_at_end(end)

    def _offset(self, table: Any, index: Any) -> Any:
        return self.b.sext(self.b.load(advanced(self.b, table, index, INT), typ=INT), LONG)

    def _block(self, first: Any, height: int) -> None:
        b, args = self.b, self.args
        zero = INT_VECTOR(None) if self.paired else ZERO
        sums = [[emit.variable(b, zero) for _ in range(self.vectors)] for _ in range(height)]
        if not self.paired:
            self._accumulate(first, sums)
        starts = range(0, height, self.runs.rows)
        rows = [advanced(b, args.a, self._offset(args.a_rows, b.add(first, LONG(m)))) for m in starts]
        with b.if_else(emit.is_set(b, args.prefetch_step)) as branches:
            for branch, prefetching in zip(branches, (True, False), strict=True):
                with branch:
                    if self.vector_depth:
                        with _loop(b, LONG(0), self.vector_depth, LANES) as k:
                            self._steps_by_element(k, rows, sums, prefetching)
                    with _loop(b, self.vector_depth or LONG(0), args.depth, self.runs.columns) as k:
                        self._steps(k, rows, sums, prefetching)
        if self.paired:
            sums = self._dequantized(first, sums)
            self._accumulate(first, sums)
        with b.if_then(emit.is_set(b, args.scale)):
            self._epilogue(sums)
        self._each_output(first, sums, lambda c, total, mask: emit.store(b, c, b.load(total), mask))

    def _accumulate(self, first: Any, sums: list[list[Any]]) -> None:
        b = self.b

        def add(c: Any, total: Any, mask: Any) -> None:
            b.store(b.fadd(b.load(total), emit.load(b, c, mask), flags=["contract", "nsz"]), total)

        with b.if_then(emit.is_set(b, self.args.accumulate)):
            self._each_output(first, sums, add)

    def _dequantized(self, first: Any, sums: list[list[Any]]) -> list[list[Any]]:
        b, result = self.b, []
        b_scales = self._panel_row(self.args.depth)
        for m, totals in enumerate(sums):
            a_scale = self._operand(advanced(b, self.args.a_scales, b.add(first, LONG(m))))
            scaled = [b.fmul(b.sitofp(b.load(total), VECTOR), s) for total, s in zip(totals, b_scales, strict=True)]
            result.append([emit.variable(b, b.fmul(value, a_scale)) for value in scaled])
        return result

    def _panel_row(self, k: Any) -> list[Any]:
        b = self.b
        row = advanced(b, self.args.b, b.mul(k, LONG(self.vectors * LANES)))
        return [emit.load(b, advanced(b, row, LONG(n * LANES))) for n in range(self.vectors)]

    def _steps(self, k: Any, rows: list[Any], sums: list[list[Any]], prefetching: bool) -> None:
        b, column = self.b, self._offset(self.args.a_columns, k)
        starts = [advanced(b, row, column) for row in rows]
        if self.runs != NO_RUNS:
            starts = [emit.in_register(b, start) for start in starts]
        for step in range(self.runs.columns):
            pointers = [advanced(b, start, LONG(step + m)) for start in starts for m in range(self.runs.rows)]
            self._step(b.add(k, LONG(step)), map(self._operand, pointers), sums, prefetching)

    def _operand(self, pointer: Any) -> Any:
        return emit.load(self.b, pointer) if self.depthwise else emit.splat(self.b, self.b.load(pointer, typ=FLOAT))

    def _steps_by_element(self, k: Any, rows: list[Any], sums: list[list[Any]], prefetching: bool) -> None:
        b, column = self.b, self._offset(self.args.a_columns, k)
        vectors = [emit.load(b, advanced(b, row, column)) for row in rows]
        for lane in range(LANES):
            self._step(b.add(k, LONG(lane)), [emit.splat_lane(b, x, lane) for x in vectors], sums, prefetching)

    def _step(self, k: Any, operands: Iterable[Any], sums: list[list[Any]], prefetching: bool) -> None:
        b, args, weights = self.b, self.args, self._panel_row(k)
        multiply_add = emit.multiply_add_pairs if self.paired else emit.multiply_add
        if prefetching:
            location = b.load(self.prefetch)
            emit.prefetch(b, b.inttoptr(location, POINTER))
            b.store(b.add(location, b.mul(args.prefetch_step, LONG(4))), self.prefetch)
        for x, totals in zip(operands, sums, strict=True):
            for weight, total in zip(weights, totals, strict=True):
                b.store(multiply_add(b, x, weight, b.load(total)), total)

    def _epilogue(self, sums: list[list[Any]]) -> None:
        b, args = self.b, self.args
        slope = emit.splat(b, args.slope)
        for n in range(self.vectors):
            scale, shift = (emit.load(b, advanced(b, values, LONG(n * LANES))) for values in (args.scale, args.shift))
            for totals in sums:
                value = emit.multiply_add(b, b.load(totals[n]), scale, shift)
                b.store(emit.leaky(b, value, slope), totals[n])

    def _each_output(self, first: Any, sums: list[list[Any]], access: Callable[[Any, Any, Any], Any]) -> None:
        b, args = self.b, self.args

        def visit(vectors: range, mask: Any) -> None:
            for m, totals in enumerate(sums):
                row = advanced(b, args.c, b.mul(self._offset(args.c_rows, b.add(first, LONG(m))), args.c_pitch))
                for n in vectors:
                    access(advanced(b, row, LONG(n * LANES)), totals[n], mask)

        with b.if_else(b.icmp_signed(">=", args.columns, LONG(self.vectors * LANES))) as (whole, part):
            with whole:
                visit(range(self.vectors), None)
            with part:
                for n in range(self.vectors):
                    for mask in emit.each_mask(b, b.sub(args.columns, LONG(n * LANES))):
                        visit(range(n, n + 1), mask)


def microkernel_module(
    vectors: int, depthwise: bool = False, runs: Runs = NO_RUNS, paired: bool = False
) -> binding.ModuleRef:
    return binding.parse_assembly(str(_Emitter(vectors, depthwise, runs, paired).module))


@cache
def get_microkernel(width: int, depthwise: bool = False, runs: Runs = NO_RUNS, paired: bool = False) -> Microkernel:
    vectors, operands = width // LANES, "depthwise" if depthwise else "pairs" if paired else "floats"
    name = f"microkernel_{operands}_{width}_{runs.rows}x{runs.columns}"
    address = address_of(name, Path(__file__), lambda: microkernel_module(vectors, depthwise, runs, paired))
    return Microkernel(address, width, _max_rows(vectors, runs) * runs.rows, paired)


def panel_width(columns: int) -> int:
    """Return the NR that covers `columns` fastest, counting a load as half a multiply-add."""

    def cost(vectors: int) -> float:
        rows = TARGET.microkernel_rows[vectors - 1]
        return ceil_div(columns, vectors * LANES) * (vectors + 0.5 * (rows + vectors) / rows)

    return LANES * min(range(len(TARGET.microkernel_rows), 0, -1), key=cost)
