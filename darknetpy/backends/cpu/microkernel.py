"""The GEMM microkernel. It accumulates an MR x NR block of C in registers, as in BLIS.

    c[c_rows[m] * c_pitch + j] = sum over k < depth of a[a_rows[m] + a_columns[k]] * b[k * NR + j]

for m < rows and j < columns <= NR. B is a packed panel. A is read through offset tables (an indirect GEMM), which
express im2col or a transpose without a copy. With `accumulate`, the sums start from C instead of 0. They go through the
epilogue (`kernels/epilogue.py`) before they are stored; the residual has C's row table, and a pitch of its own.
Unless `prefetch_step` is 0, each k also prefetches from `prefetch`, which then advances by that many bytes.
The depthwise microkernel loads a vector from A where the others broadcast a scalar. A target that multiplies
`by_element` loads the scalars of several k as one vector, as far as their offsets are consecutive.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from llvmlite import ir

import darknetpy.jit.emit as emit
from darknetpy.backends.cpu.kernels.epilogue import Coefficients, Stages, finished, loaded
from darknetpy.backends.cpu.kernels.halves import unpaired
from darknetpy.graph.graph import ceil_div
from darknetpy.jit.emit import FLOAT, INT_VECTOR, LONG, SHORT, VECTOR
from darknetpy.jit.kinds import ELEMENTS, Bytes, Floats, Ints
from darknetpy.jit.routine import routine
from darknetpy.jit.simd import Vec, load, load_first, prefetch, splat, store, store_both, store_first
from darknetpy.jit.target import LANES, TARGET
from darknetpy.jit.tracing import Pointer, Value, Variable, branches, builder, choose, loop, when


class Operands(IntEnum):
    """What the microkernel multiplies. The 16-bit formats hold two terms of a sum in each 32-bit word."""

    FLOAT32 = 0
    INT16 = 1  # Sums are integers, which are multiplied by their row's scale, and by B's: b[depth * NR + j].
    BFLOAT16 = 2  # A's offsets count values, not words, so a tensor can be read where it is.
    HALVES = 3  # A is float32, with an offset for each pair. B is bfloat16, and is widened for float32 multiplies.


class Runs(NamedTuple):
    """The lengths of runs of consecutive offsets in A's tables. The microkernel computes one address per run.

    They must divide the number of rows, and the depth. At most one of them is above 1.
    """

    rows: int = 1
    columns: int = 1


NO_RUNS = Runs()
PLAIN = Stages()


class Variant(NamedTuple):
    vectors: int
    operands: Operands = Operands.FLOAT32
    depthwise: bool = False
    runs: Runs = NO_RUNS
    stages: Stages = PLAIN

    @property
    def max_runs(self) -> int:
        """MR, counted in runs of rows."""
        return ceil_div(TARGET.microkernel_rows[self.vectors - 1], self.runs.rows)


class Microkernel(NamedTuple):
    address: int
    nr: int  # columns of C held in registers
    mr: int  # rows
    operands: int


class Arguments(NamedTuple):
    c: Bytes
    c_rows: Ints
    c_pitch: int
    a: Bytes
    a_rows: Ints
    a_columns: Ints
    b: Floats
    rows: int
    depth: int
    columns: int
    accumulate: int
    prefetch: Bytes
    prefetch_step: int
    a_scales: Floats
    a_scales_pitch: int
    coefficients: Coefficients
    residual: Bytes
    residual_pitch: int


class _Tracer:
    def __init__(self, variant: Variant, args: Any) -> None:
        self.variant, self.args, self.b = variant, args, builder()
        self.a = args.a.to(SHORT if variant.operands is Operands.BFLOAT16 else FLOAT)
        self.prefetched = Variable(0)
        self.vector_depth = self._consecutive_columns() if TARGET.by_element and not variant.depthwise else None

    def _consecutive_columns(self) -> Any:
        """Return how many of A's first columns lie in whole vectors of consecutive offsets."""
        b, whole = self.b, self.args.depth // LANES * LANES
        found = Variable(whole)
        for k in loop(0, whole, LANES):
            offsets = b.load((self.args.a_columns + k).ir, align=4, typ=INT_VECTOR)
            differs = b.icmp_signed("!=", offsets, b.add(emit.splat_lane(b, offsets, 0), INT_VECTOR([*range(LANES)])))
            is_gap = Value(emit.is_set(b, b.bitcast(differs, ir.IntType(LANES))))
            found.value = choose(is_gap & (k < found.value), k, found.value)
        return found.value

    def all_rows(self) -> None:
        b, run, most = self.b, self.variant.runs.rows, self.variant.max_runs
        count, height = self.args.rows // run, Variable(0)
        for first in loop(0, count, height):
            rest = count - first
            # The last two blocks split their rows evenly, because a very short block is bound by FMA latency.
            height.value = choose(rest <= most, rest, choose(rest < 2 * most, rest // 2, most))
            zero = Value((INT_VECTOR if self.variant.operands is Operands.INT16 else VECTOR)(None))
            sums = [[Variable(zero) for _ in range(self.variant.vectors)] for _ in range(most * run)]
            summed = b.append_basic_block()
            switch = b.switch(height.value.ir, summed)
            for runs in range(1, most + 1):
                b.position_at_end(b.append_basic_block())
                switch.add_case(LONG(runs), b.block)
                self._sum_block(first * run, sums[: runs * run])
                b.branch(summed)
            b.position_at_end(summed)
            for is_whole in branches(self.args.columns >= self.variant.vectors * LANES):
                for m, totals in enumerate(sums):
                    with when(height.value * run > m, likely=True):
                        self._finish_row(first * run + m, [total.value for total in totals], is_whole)

    def _sum_block(self, first: Value, sums: list[list[Variable]]) -> None:
        args, runs = self.args, self.variant.runs
        rows = [self.a + args.a_rows[first + m] for m in range(0, len(sums), runs.rows)]
        for prefetching in branches(args.prefetch_step > 0):
            if self.vector_depth is not None:
                for k in loop(0, self.vector_depth, LANES):
                    self._steps_by_element(k, rows, sums, prefetching)
            for k in loop(0 if self.vector_depth is None else self.vector_depth, args.depth, runs.columns):
                self._steps(k, rows, sums, prefetching)

    def _panel_row(self, k: Value) -> list[Vec]:
        row = self.args.b + k * (self.variant.vectors * LANES)
        return [load(row + n * LANES) for n in range(self.variant.vectors)]

    def _steps(self, k: Value, rows: list[Pointer], sums: list[list[Variable]], prefetching: bool) -> None:
        runs, column = self.variant.runs, self.args.a_columns[k]
        starts = [(row + column).to(FLOAT) for row in rows]
        if runs != NO_RUNS:
            starts = [start.pinned() for start in starts]
        for step in range(runs.columns):
            pointers = [start + (step + m) for start in starts for m in range(runs.rows)]
            self._step(k + step, map(self._operand, pointers), sums, prefetching)

    def _operand(self, pointer: Pointer) -> Any:
        if self.variant.operands is Operands.HALVES:
            return splat(pointer[0]), splat(pointer[1])
        return load(pointer) if self.variant.depthwise else splat(pointer[0])

    def _steps_by_element(self, k: Value, rows: list[Pointer], sums: list[list[Variable]], prefetching: bool) -> None:
        column = self.args.a_columns[k]
        vectors = [load(row + column) for row in rows]
        for lane in range(LANES):
            self._step(k + lane, [Value(emit.splat_lane(self.b, x.ir, lane)) for x in vectors], sums, prefetching)

    def _multiply_add(self, x: Any, weight: Vec, total: Vec) -> Any:
        if self.variant.operands is Operands.HALVES:
            low, high = unpaired(weight)
            return total + (x[0] * low + x[1] * high)
        multiply_add = (emit.multiply_add, emit.multiply_add_pairs, emit.multiply_add_bfloat16)[self.variant.operands]
        return Value(multiply_add(self.b, x.ir, weight.ir, total.ir))

    def _step(self, k: Value, operands: Iterable[Any], sums: list[list[Variable]], prefetching: bool) -> None:
        weights = self._panel_row(k)
        if prefetching:
            prefetch(self.args.prefetch + self.prefetched.value)
            self.prefetched.value += self.args.prefetch_step
        for x, totals in zip(operands, sums, strict=True):
            for weight, total in zip(weights, totals, strict=True):
                total.value = self._multiply_add(x, weight, total.value)
            emit.compute_now(self.b, [total.value.ir for total in totals])

    def _finish_row(self, m: Value, totals: list[Vec], is_whole: bool) -> None:
        args, stages, columns = self.args, self.variant.stages, range(0, self.variant.vectors * LANES, LANES)

        def row_of(pointer: Pointer) -> list[Vec]:
            return [load(pointer + j) if is_whole else load_first(pointer + j, args.columns - j) for j in columns]

        factor: Any = None
        if self.variant.operands is Operands.INT16:
            factor = splat(args.a_scales[m * args.a_scales_pitch])
            scales = self._panel_row(args.depth)
            totals = [Value(self.b.sitofp(x.ir, VECTOR)) * scale for x, scale in zip(totals, scales, strict=True)]
        c, sums = args.c.to(ELEMENTS[stages.output]) + args.c_rows[m] * args.c_pitch, [*map(Variable, totals)]
        for accumulating in branches(args.accumulate > 0):
            for total, x, earlier in zip(sums, totals, row_of(c) if accumulating else totals, strict=True):
                x = x if factor is None else x * factor
                total.value = x + earlier if accumulating else x
        residuals: list[Vec] = [None] * len(sums)
        if stages.residual:
            residuals = row_of(args.residual.to(ELEMENTS[stages.residual]) + args.c_rows[m] * args.residual_pitch)
        values = [
            finished(stages, loaded(stages, args.coefficients, j), total.value, residual)
            for j, total, residual in zip(columns, sums, residuals, strict=True)
        ]
        for n, j in enumerate(columns):
            if not is_whole:
                store_first(c + j, args.columns - j, values[n])
            elif n % 2:
                store_both(c + (j - LANES), values[n - 1], values[n])
            elif n == len(values) - 1:
                store(c + j, values[n])


@routine
def microkernel(variant: Variant, args: Arguments) -> None:
    _Tracer(variant, args).all_rows()


def get_microkernel(
    width: int,
    operands: Operands = Operands.FLOAT32,
    depthwise: bool = False,
    runs: Runs = NO_RUNS,
    stages: Stages = PLAIN,
) -> Microkernel:
    variant = Variant(width // LANES, operands, depthwise, runs, stages)
    return Microkernel(microkernel.address(variant), width, variant.max_runs * runs.rows, operands)


def block_height(width: int) -> int:
    """Return MR for this NR."""
    return TARGET.microkernel_rows[width // LANES - 1]


def panel_width(columns: int) -> int:
    """Return the NR that covers `columns` fastest, counting a load as half a multiply-add."""

    def cost(vectors: int) -> float:
        rows = TARGET.microkernel_rows[vectors - 1]
        return ceil_div(columns, vectors * LANES) * (vectors + 0.5 * (rows + vectors) / rows)

    return LANES * min(range(len(TARGET.microkernel_rows), 0, -1), key=cost)
