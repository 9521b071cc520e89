"""Choose the blocks of layers that inference runs depth first, in bands of rows that stay in one core's cache.

The tensors inside a block then never exist as a whole, and its layers need no barrier between them. The price is the
halo: neighbouring bands both compute the rows that a later window reaches across their border. An operation takes
part by stating the rows that it reads (`_stage`). `bands.py` lowers the blocks.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from darknetpy.backends.cpu.kernels.winograd_algorithms import TILE
from darknetpy.backends.cpu.lowering.fusion import FusedOp, reads_planar_input
from darknetpy.backends.cpu.lowering.tensors import Tensors
from darknetpy.graph import ops
from darknetpy.graph.graph import Node, Tensor, ceil_div
from darknetpy.jit.target import LANES, TARGET

Item = FusedOp | Node

_MAX_STAGES = 10
_CACHE_BYTES = TARGET.fitted(768 << 10)  # for a band's tensors and the block's weights
# Costs in cycles of one core.
_PER_BYTE = 3 / 64  # of a tensor that is written to the shared cache, and read again
_PER_BARRIER = 1500
_PER_LAUNCH = 500  # in a band
_PER_VECTOR = 4  # of output


class Reach(NamedTuple):
    """For the rows from `first` up to `end`, those from first * scale - above up to end * scale + below are needed."""

    scale: int = 1
    above: int = 0
    below: int = 0

    @classmethod
    def of_window(cls, span: int, stride: int, top: int) -> "Reach":
        return cls(stride, top, span - stride - top)

    def then(self, inner: "Reach") -> "Reach":
        return Reach(
            self.scale * inner.scale, self.above * inner.scale + inner.above, self.below * inner.scale + inner.below
        )

    def rows(self, band: range, height: int) -> range:
        return range(max(band.start * self.scale - self.above, 0), min(band.stop * self.scale + self.below, height))


SAME_ROWS = Reach()


class Stage(NamedTuple):
    item: Item
    reads: list[tuple[Tensor, Reach]]
    cycles: float = 0  # for one image; 0 if the output is a view
    weight_bytes: int = 0
    row_multiple: int = 1  # Winograd's algorithm computes whole tiles


@dataclass(frozen=True)
class Block:
    stages: list[Stage]
    reach: dict[Tensor, Reach]  # of the last stage's rows, into each tensor
    private: set[Tensor]  # the owners of the tensors that are used only inside the block
    rows: int  # of the last stage's output, in a band
    saving: float


def _convolution_stage(t: Tensors, fused: FusedOp, conv: Node, op: ops.Convolution) -> Stage | None:
    span, weights, size = op.dilation * (op.size[0] - 1) + 1, conv.params[0].size, 2 if t.plan.pairs else 4
    if op.padding[0] >= span:
        return None
    reach = Reach(1 + fused.pooled).then(Reach.of_window(span, op.stride[0], op.padding[0]))
    reads = [(fused.input, reach), *([(fused.residual, SAME_ROWS)] if fused.residual else [])]
    is_winograd = op.size == (3, 3) and op.groups == 1 and min(op.filters, fused.input.shape.c) >= LANES
    products = op.flops(fused.input.shape, conv.output.shape) * size / (16 * LANES * (1 + is_winograd))
    cycles = products + _PER_VECTOR * conv.output.shape.size / LANES
    if is_winograd:
        return Stage(fused, reads, cycles, 4 * weights * size, TILE >> fused.pooled)
    return Stage(fused, reads, cycles, weights * size)


def _stage(t: Tensors, item: Item) -> Stage | None:
    conv = item.conv if isinstance(item, FusedOp) else None
    from_input = [x for x in (*item.inputs, item.output) if t.owner(x) is t.owner(t.graph.input)]
    if len(from_input) > bool(conv and reads_planar_input(t.graph, conv)):
        return None  # It needs the whole input to be converted first.
    if isinstance(item, FusedOp):
        return _convolution_stage(t, item, conv, conv.op) if conv and isinstance(conv.op, ops.Convolution) else None
    same_rows, cycles = [(x, SAME_ROWS) for x in item.inputs], _PER_VECTOR * item.output.shape.size / LANES
    match item.op:
        case ops.Slice(axis=1) | ops.Concat(axis=1):
            return Stage(item, same_rows, cycles * any(t.owner(x) is not t.owner(item.output) for x in item.inputs))
        case ops.Add() | ops.HeadActivation() if all(x.nchw == item.output.nchw for x in item.inputs):
            return Stage(item, same_rows, cycles)
        case ops.Pool(average=False, size=size, stride=stride, before=before):
            return Stage(item, [(item.inputs[0], Reach.of_window(size[0], stride[0], before[0]))], cycles * sum(size))
    return None


class _Scheduler:
    def __init__(self, tensors: Tensors, items: list[Item]) -> None:
        self.tensors, self.stages = tensors, [_stage(tensors, item) for item in items]
        self.uses = defaultdict(list)  # the positions of the items that touch each owner's memory
        self.uses[tensors.owner(tensors.graph.input)].append(-1)
        for position, item in enumerate(items):
            for tensor in (*item.inputs, item.output):
                self.uses[tensors.owner(tensor)].append(position)
        for tensor in tensors.graph.outputs:
            self.uses[tensors.owner(tensor)].append(len(items))

    def blocks_ending_at(self, last: int) -> Iterator[Block]:
        stages, reach = list[Stage](), dict[Tensor, Reach]()
        for first in range(last, max(last - _MAX_STAGES, -1), -1):
            if not (stage := self.stages[first]):
                return
            stages = [stage, *stages]
            outer = reach.setdefault(stage.item.output, SAME_ROWS)
            for tensor, inner in stage.reads:
                new = outer.then(inner)
                old = reach.setdefault(tensor, new)
                if old.scale != new.scale:
                    return
                reach[tensor] = Reach(*map(max, old, new))
            owners = set(map(self.tensors.owner, reach))
            private = {owner for owner in owners if first <= self.uses[owner][0] <= self.uses[owner][-1] <= last}
            if private and self._can_run(stages, reach, private):
                yield self._block(stages, dict(reach), owners, private)

    def _can_run(self, stages: list[Stage], reach: dict[Tensor, Reach], private: set[Tensor]) -> bool:
        """Each row of a tensor that leaves the block must be written by exactly one band."""
        owner, last = self.tensors.owner, stages[-1].item.output
        leaving = [stage.item.output for stage in stages if stage.cycles and owner(stage.item.output) not in private]
        has_one_scale = len({(owner(x), each.scale) for x, each in reach.items()}) == len({*map(owner, reach)})
        fits = all(x.batch == last.batch and x.shape.h > (last.shape.h - 1) * each.scale for x, each in reach.items())
        return has_one_scale and fits and all(reach[y] == SAME_ROWS and y.shape.h == last.shape.h for y in leaving)

    def _block(
        self, stages: list[Stage], reach: dict[Tensor, Reach], owners: set[Tensor], private: set[Tensor]
    ) -> Block:
        plan, last, working = self.tensors.plan, stages[-1].item.output, [stage for stage in stages if stage.cycles]
        sizes = {owner: owner.shape.size * (2 if self.tensors.is_bfloat16(owner) else 4) for owner in owners}
        room = _CACHE_BYTES - sum(stage.weight_bytes for stage in stages)
        multiple = max(ceil_div(stage.row_multiple, reach[stage.item.output].scale) for stage in stages)
        fitting = room * last.shape.h // sum(sizes.values())
        bands, rows = plan.partition(last.shape.h, fitting, last.batch, multiple)
        saving = _PER_BARRIER * plan.threads / last.batch * (len(working) - 1) - _PER_LAUNCH * bands * len(working)
        if fitting >= multiple and sum(sizes.values()) * last.batch > _CACHE_BYTES * plan.threads:
            saving += _PER_BYTE * sum(sizes[owner] for owner in private)
        turns = ceil_div(bands * last.batch, plan.threads) * plan.threads / last.batch
        for stage in working:
            scale, above, below = reach[stage.item.output]
            computed = ceil_div(rows * scale + above + below, stage.row_multiple) * stage.row_multiple
            saving -= stage.cycles * (turns * computed / stage.item.output.shape.h - 1)
        return Block(stages, reach, private, rows, saving if fitting >= multiple else 0)


def schedule(tensors: Tensors, items: list[Item]) -> list[Item | Block]:
    """Group the items into the blocks that save the most, by dynamic programming."""
    if tensors.graph.training or tensors.differentiable:
        return [*items]
    scheduler, best = _Scheduler(tensors, items), list[tuple[float, Item | Block]]()
    for last, item in enumerate(items):
        choices: list[tuple[float, Item | Block]] = [(best[-1][0] if best else 0, item)]
        for block in scheduler.blocks_ending_at(last):
            before = last - len(block.stages)
            choices.append((block.saving + (best[before][0] if before >= 0 else 0), block))
        best.append(max(choices, key=lambda choice: choice[0]))
    chosen = []
    while best:
        chosen.append(step := best[-1][1])
        del best[-len(step.stages) if isinstance(step, Block) else -1 :]
    return chosen[::-1]
