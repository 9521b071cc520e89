"""A conversion's files appear all together or not at all, and never in the place of another file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from darknetpy.errors import DarknetError
from darknetpy.formats.run_files import (
    CFG_FILE,
    CONVERTED_WEIGHTS,
    NAMES_FILE,
    SPLITS_FILE,
)

DARKNET_FILES = (
    CFG_FILE,
    CONVERTED_WEIGHTS,
    NAMES_FILE,
    SPLITS_FILE,
)  # one left from another model would pass for part of this one


@contextmanager
def staging(out: Path, names: Iterable[str], written: list[Path]) -> Iterator[Path]:
    """A folder to write in. On success its files move to `out`, which may hold none of `names`, and join `written`."""
    _check_free(out, names)
    nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise DarknetError("this is not a folder; give --out a folder, new or old", nearest)
    if not os.access(nearest, os.W_OK):
        raise DarknetError("cannot write in this folder; choose another --out", nearest)
    with TemporaryDirectory(prefix=".convert-", dir=nearest) as folder:  # on the same disk, so that a move is whole
        yield Path(folder)
        files = sorted(Path(folder).iterdir())
        _check_free(out, (file.name for file in files))
        out.mkdir(parents=True, exist_ok=True)
        written.extend(file.rename(out / file.name) for file in files)


def _check_free(out: Path, names: Iterable[str]) -> None:
    for name in names:
        if os.path.lexists(out / name):
            raise DarknetError("this file exists, and convert overwrites nothing; choose another --out", out / name)
