"""`darknetpy.convert`, the Python form of the command."""

import os
from numbers import Integral
from pathlib import Path

from darknetpy.converters import conversion
from darknetpy.converters.onnx_form import OnnxForm
from darknetpy.converters.yolo_versions import VERSIONS
from darknetpy.errors import DarknetError, log
from darknetpy.layers.options import Dialect

PathName = str | os.PathLike[str]
TARGETS = (*map(str, Dialect), *VERSIONS, "onnx")


def convert(
    cfg: PathName,
    weights: PathName | None = None,
    *,
    out: PathName,
    to: str | None = None,
    classes: int | None = None,
    size: tuple[int, int] | None = None,
    layers: int | None = None,
    fold_batchnorm: bool = False,
    dialect: str | None = None,
    nms: bool = False,
    layout: str | None = None,
    int8: PathName | None = None,
) -> list[Path]:
    """Convert or edit a Darknet model as `darknetpy convert` does, and return the files that were written in `out`."""
    if to not in (None, *TARGETS):
        raise DarknetError(f"to must be one of {', '.join(TARGETS)}, not {to!r}")
    if not (size is None or (isinstance(size, tuple | list) and len(size) == 2)):
        raise DarknetError(f"size must be (width, height), not {size!r}")
    counts = [count for count in (classes, layers, *(size or ())) if count is not None]
    if not all(isinstance(count, Integral) and int(count) > 0 for count in counts):
        raise DarknetError("classes, layers and the sides of size must be whole numbers above 0")
    if not (to or counts or fold_batchnorm):
        raise DarknetError("there is nothing to do; give to, classes, size, layers or fold_batchnorm")
    (form := OnnxForm(bool(nms), layout, None if int8 is None else Path(int8))).check(to)
    source = os.fspath(cfg), None if weights is None else Path(weights)
    request = conversion.Request(
        *source, to, dialect, layers=layers, size=size, classes=classes, fold=fold_batchnorm, form=form
    )
    report, files = conversion.convert(request, Path(out))
    for line in (*(f"{change.text} (affects {change.affects})" for change in report.changes), *report.notes):
        log.info(line)
    return files
