"""Lower a block of layers (`schedule.py`) to one launch, in which each job runs all of them on a band of rows.

The layers are lowered as usual, but for one thread, and on views of the band's rows. That is done once for each shape
of band: the first, the last, and those between them.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from darknetpy.backends.cpu.kernels.bands import Template, run_band
from darknetpy.backends.cpu.lowering.schedule import Block, Item
from darknetpy.backends.cpu.lowering.tensors import Tensors, rows_of
from darknetpy.backends.cpu.plan import Launch, Slots
from darknetpy.backends.memory import ALIGNMENT, Address, Buffer, place_buffers, round_up
from darknetpy.graph.graph import Tensor

Lower = Callable[[Tensors, Item], object]


class _Band:
    """One band of the first image."""

    def __init__(self, whole: Tensors, block: Block, rows: dict[Tensor, range], lower: Lower) -> None:
        self.plan = copy(whole.plan)
        self.plan.threads, self.plan.steps, self.plan.scratch = 1, [], 0
        self._steps: dict[Buffer, tuple[int, int]] = {}  # bytes per image, and per row of the block's output
        views = {}
        for tensor, reach in block.reach.items():
            if (owner := whole.owner(tensor)) in block.private:
                used = [span for other, span in rows.items() if whole.owner(other) is owner]
                first, end = min(span.start for span in used), max(span.stop for span in used)
                x = whole.new_view(Tensor(1, owner.shape._replace(h=end - first)), like=owner)
                views[owner] = rows_of(x, range(-first, owner.shape.h - first))
            else:
                x = whole.whole_view(owner)
                row_bytes, views[owner] = x.w * x.pitch * x.data.dtype.itemsize, x._replace(n=1)
                self._steps[x.data.buffer] = x.h * row_bytes, reach.scale * row_bytes
            if tensor is whole.graph.input:
                self._steps[whole.planar_input.buffer] = 4 * tensor.shape.size, 4 * reach.scale * tensor.shape.w
        tensors = whole.for_band(self.plan, views)
        for stage in block.stages:
            tensors.rows = rows[stage.item.output]
            lower(tensors, stage.item)
        self._launches = [step for step in self.plan.steps if isinstance(step, Launch)]
        private = [[each for each in launch.buffers if each not in self._steps] for launch in self._launches]
        self._offsets, self.floats = place_buffers(private)

    def template(self) -> Template:
        launches, slots, steps = [], list[Any](), []
        for launch in self._launches:
            launches += [launch.address, len(slots), launch.jobs]
            for slot in launch.slots:
                buffer = slot.buffer if isinstance(slot, Address) else None
                if buffer in self._offsets:
                    slots.append(4 * self._offsets[slot.buffer] + slot.dtype.itemsize * slot.offset)
                    steps.append((0, 0, 1))
                else:
                    slots.append(slot)
                    steps.append((*self._steps[buffer], 0) if buffer else (0, 0, 0))
        by_kind = self.plan.longs(np.ravel(steps, order="F"))
        return Template(self.plan.longs(launches), len(self._launches), Slots(slots), len(slots), by_kind)


def lower_block(tensors: Tensors, block: Block, lower: Lower) -> None:
    plan, last = tensors.plan, block.stages[-1].item.output
    shapes: dict[tuple[tuple[int, int], ...], tuple[int, int]] = {}  # each one's template, and its first row
    bands, table = list[_Band](), []
    for first in range(0, last.shape.h, block.rows):
        band = range(first, min(first + block.rows, last.shape.h))
        rows = {tensor: reach.rows(band, tensor.shape.h) for tensor, reach in block.reach.items()}
        shape = tuple((span.start - first * block.reach[x].scale, len(span)) for x, span in rows.items())
        if shape not in shapes:
            shapes[shape] = len(bands), first
            bands.append(_Band(tensors, block, rows, lower))
        table += [shapes[shape][0], first - shapes[shape][1]]
    templates, per_image = [band.template() for band in bands], len(table) // 2
    slots_at = max(band.floats for band in bands)
    own_at = slots_at + round_up(2 * max(template.slot_count for template in templates), ALIGNMENT)
    arguments = Slots([field for template in templates for field in template]), plan.longs(table), per_image
    scratch = own_at + max(band.plan.scratch for band in bands)
    plan.launch(run_band, last.batch * per_image, *arguments, slots_at, own_at, scratch=scratch)
