"""Where each parameter lies in a store's flat arenas."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from darknetpy.backends.memory import round_up
from darknetpy.graph.graph import Param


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


def without_frozen(groups: list[Group], spans: Mapping[Param, slice], frozen_layers: int) -> list[Group]:
    """The groups less the parameters of the first layers, which lie at the start of each."""
    if not frozen_layers:
        return groups
    starts = [span.start for param, span in spans.items() if param.layer >= frozen_layers]
    firsts = [min((start for start in starts if start >= span.start), default=span.stop) for span, _, _ in groups]
    pairs = zip(groups, firsts, strict=True)
    return [group._replace(span=slice(first, group.span.stop)) for group, first in pairs if first < group.span.stop]
