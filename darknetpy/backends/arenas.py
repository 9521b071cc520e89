"""Where each parameter lies in a store's flat arenas."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from darknetpy.backends.graph import Param
from darknetpy.backends.memory import round_up


class Group(NamedTuple):
    """A stretch of the arenas that one rate and one decay apply to."""

    span: slice
    rate: float
    decay: float


class Arrangement(NamedTuple):
    spans: dict[Param, slice]
    trainable_groups: list[Group]
    size: int


def _settings(param: Param) -> tuple[bool, float, float]:
    return param.trainable, param.rate, param.decay


def arrange(sizes: Mapping[Param, int], alignment: int) -> Arrangement:
    """Parameters that are updated alike lie together, in the order given."""
    spans, groups, end = {}, [], 0
    for (trainable, rate, decay), members in groupby(sorted(sizes, key=_settings), _settings):
        start = end
        for param in members:
            spans[param] = slice(end, end + sizes[param])
            end += round_up(sizes[param], alignment)
        if trainable:
            groups.append(Group(slice(start, end), rate, decay))
    return Arrangement(spans, groups, end)
