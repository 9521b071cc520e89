"""Reads Caffe's kernel sizes, strides and padding, and writes them as cfg keys."""

from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.formats.caffe.schema import Message
from darknetpy.graph.ops import Pair

DEFAULTS = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}


def stated_pair(layer: CaffeLayer, settings: Message, key: str) -> Pair:
    """Return a setting as (y, x). Caffe gives one number, a list of two, or the `_h` and `_w` forms."""
    given = {field.name: value for field, value in settings.ListFields()}
    stem, plain, default = key.removesuffix("_size"), given.get(key, []), DEFAULTS[key]
    values = [plain] if isinstance(plain, int) else list(plain)
    if f"{stem}_h" in given or f"{stem}_w" in given:
        if values:
            raise layer.error(f"it has both {key} and {stem}_h or {stem}_w; keep one form")
        values = [given.get(f"{stem}_h", 0), given.get(f"{stem}_w", 0)]
    elif not values and default is not None:
        values = [default]
    if len(values) not in (1, 2) or (default != 0 and 0 in values):
        raise layer.error(f"its {key} is {values[:8] or 'missing'}; give one number or two, for the height and width")
    return values[0], values[-1]


def pair_keys(key: str, pair: Pair) -> dict[str, object]:
    return {key: pair[0]} if pair[0] == pair[1] else {f"{key}_x": pair[1], f"{key}_y": pair[0]}
