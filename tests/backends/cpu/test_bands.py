"""Blocks of layers that run depth first, in bands of rows."""

from dataclasses import replace

import numpy as np
import pytest

from darknetpy.backends.cpu.lowering import bands, graph, schedule
from darknetpy.backends.cpu.store import CpuStore
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.graph.graph import FLOAT32, MIXED
from darknetpy.graph.ops import Add, Concat, Pool, Slice
from tests.backends import judging
from tests.backends.cpu.judging import results


def unit(b, x, filters, size=1, stride=1, activation="swish", **options):
    return b.activate(b.batch_norm(b.conv(x, filters, (size, size), (stride, stride), **options)), activation)


def inverted_residuals(b):
    x = unit(b, b.x, 8, 3, 2)
    y = b(Add(), unit(b, unit(b, unit(b, x, 24), 24, 3, groups=24), 8, activation="linear"), x)
    return [unit(b, unit(b, unit(b, y, 19), 19, 3, 2, groups=19), 7)]


def split_and_joined(b):
    both = unit(b, unit(b, b.x, 16), 32)
    half = b(Slice(16, 16, 1), both)
    bottleneck = b(Add(), unit(b, unit(b, half, 16, 3), 16, 3), half)
    return [unit(b, b(Concat(1), both, bottleneck), 21)]


def first_layers(b):
    x = b(Pool.darknet(2, (2, 2), 1), unit(b, b.x, 16, 3, activation="leaky"))
    return [unit(b, b(Pool.darknet(3, (2, 2), 2), unit(b, x, 32, 3)), 64, 3, 2)]


def odd_windows(b):
    x = unit(b, unit(b, b.x, 5, 4, padding=(0, 3)), 10, 3, dilation=2, groups=5)
    return [unit(b, unit(b, unit(b, x, 10, 5, groups=10), 9, 1, 2), 3, 2, 3)]


def two_leave_and_one_is_copied(b):
    x = unit(b, unit(b, unit(b, b.x, 6), 12), 12, 3)
    return [y := unit(b, x, 6), unit(b, b(Concat(1), x, x, y), 5)]


def read_again_after_a_window(b):
    x = unit(b, unit(b, b.x, 12), 12)
    return [x, unit(b, unit(b, x, 6, 3), 9)]


NETS = (
    inverted_residuals,
    split_and_joined,
    first_layers,
    odd_windows,
    two_leave_and_one_is_copied,
    read_again_after_a_window,
)


@pytest.fixture
def blocks(monkeypatch):
    lowered, lower_block = [], graph.lower_block
    monkeypatch.setattr(
        graph, "lower_block", lambda t, block, lower: lowered.append(block) or lower_block(t, block, lower)
    )
    return lowered


def built(net, batch, shape, precision):
    b = judging.Builder(batch, shape, training=False)
    b.graph.outputs, b.graph.precision = net(b), precision
    return b.graph


@pytest.mark.parametrize(("precision", "tolerance"), [(FLOAT32, 1e-4), (MIXED, 2e-2)])
@pytest.mark.parametrize(("rows", "batch", "shape"), [(1, 1, (3, 22, 18)), (3, 3, (3, 61, 27)), (8, 2, (9, 76, 40))])
@pytest.mark.parametrize("net", NETS)
def test_bands_give_the_results_of_whole_layers(net, rows, batch, shape, precision, tolerance, blocks, monkeypatch):
    def longest(self, stages, *arguments, original=schedule._Scheduler._block):
        return replace(original(self, stages, *arguments), rows=rows, saving=len(stages) ** 2)

    monkeypatch.setattr(schedule._Scheduler, "_block", longest)
    monkeypatch.setattr(bands, "place_buffers", judging.placing_apart([]))  # The gaps in the workspace hold NaN.
    net = built(net, batch, shape, precision)
    expected = judging.run(ReferenceStore(net, np.float64), net, 0)
    for found in results(net, 0):
        for name, wanted in expected.items():
            np.testing.assert_allclose(found[name], wanted, rtol=0, atol=tolerance * max(abs(wanted).max(), 1))
    assert blocks


def test_large_tensors_inside_a_block_take_no_memory(blocks):
    def net(b):
        return [unit(b, unit(b, unit(b, b.x, 32), 32, 3, groups=32), 2)]

    net = built(net, 1, (3, 2048, 64), FLOAT32)
    program = CpuStore(net, 2).compile(net)
    assert [len(block.stages) for block in blocks] == [3]
    assert program.arena_size == 2 * 2048 * 64
    expected = judging.run(ReferenceStore(net), net, 0)["output 0"]
    np.testing.assert_allclose(judging.run(CpuStore(net, 2), net, 0)["output 0"], expected, atol=1e-4)
