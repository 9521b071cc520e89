"""The names of splits, and a validation split for a set that has none."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from darknetpy.data.sample import Sample

SPLITS = ("train", "valid", "test")
HELD_OUT_SHARE = 0.2
HELD_OUT_MOST = 2000

_SPLIT = re.compile(r"(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?))(?:\d{4})?", re.IGNORECASE)


def split_name(word: str) -> str | None:
    """Our name for the split that a folder or a list is named after: "valid" for "val2017"."""
    match = _SPLIT.fullmatch(word)
    return SPLITS[match.lastindex - 1] if match and match.lastindex else None


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """(train, valid), each class in proportion. It goes by file names, so `train` and `test` agree wherever they run.

    A set too small to share is used for both.
    """
    unique = list(dict.fromkeys(samples))
    share = min(HELD_OUT_SHARE, HELD_OUT_MOST / len(unique))
    groups = defaultdict(list)
    for sample in sorted(unique, key=_lottery):
        groups[sample.label].append(sample)
    held = {s for group in groups.values() if len(group) > 1 for s in group[: max(round(share * len(group)), 1)]}
    if not held:
        return list(samples), unique
    return [sample for sample in samples if sample not in held], [sample for sample in unique if sample in held]


def _lottery(sample: Sample) -> tuple[bytes, tuple[str, ...]]:
    return hashlib.sha256(os.fsencode(sample.image.stem)).digest(), sample.image.parts
