"""The names of splits."""

import re

SPLITS = ("train", "valid", "test")

_SPLIT = re.compile(r"(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|(test(?:ing)?))(?:\d{4})?", re.IGNORECASE)


def split_name(word: str) -> str | None:
    """Our name for the split that a folder or a list is named after: "valid" for "val2017"."""
    match = _SPLIT.fullmatch(word)
    return SPLITS[match.lastindex - 1] if match and match.lastindex else None
