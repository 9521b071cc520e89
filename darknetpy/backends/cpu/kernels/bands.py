"""Running all the launches of a block of layers on one band of rows (`lowering/schedule.py`)."""

from typing import NamedTuple

from darknetpy.jit.kernel import kernel
from darknetpy.jit.kinds import Floats, Longs
from darknetpy.jit.pointers import address, call_at, longs_at

LAUNCH_FIELDS = 3  # the kernel's address, the index of its first slot, and the number of jobs


class Template(NamedTuple):
    """The launches of one band. Other bands of the same shape differ only in the addresses among their slots."""

    launches: Longs
    launch_count: int
    slots: Longs
    slot_count: int
    steps: Longs  # What each slot gains for each image, then for each row, then for each byte of the scratch address.


@kernel
def run_band(
    job: int, scratch: Floats, templates: Longs, bands: Longs, per_image: int, slots_at: int, own_at: int
) -> None:
    """`bands` has each band's template, and how many rows below that template's own band it lies.

    The scratch memory holds the block's tensors, then the slots, then the kernels' own scratch memory.
    """
    image, band = job // per_image, bands + job % per_image * 2
    fields, slots = templates + band[0] * 5, longs_at(address(scratch + slots_at))
    t = Template(longs_at(fields[0]), fields[1], longs_at(fields[2]), fields[3], longs_at(fields[4]))
    by_row, by_scratch, rows = t.steps + t.slot_count, t.steps + 2 * t.slot_count, band[1]
    for i in range(t.slot_count):
        slots[i] = t.slots[i] + image * t.steps[i] + rows * by_row[i] + address(scratch) * by_scratch[i]
    for index in range(t.launch_count):
        launch = t.launches + index * LAUNCH_FIELDS
        for part in range(launch[2]):
            call_at(launch[0], (slots + launch[1], part, scratch + own_at))
