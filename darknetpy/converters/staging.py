"""Writing a conversion's output: nothing appears unless the conversion succeeds, and no file is overwritten."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import move_files, staging_folder
from darknetpy.formats.run_files import CFG_FILE, CONVERTED_WEIGHTS, NAMES_FILE, SPLITS_FILE

# The output folder may hold none of these, because a file left from another model would pass for part of this one.
DARKNET_FILES = (CFG_FILE, CONVERTED_WEIGHTS, NAMES_FILE, SPLITS_FILE)


@contextmanager
def staging(out: Path, names: Iterable[str], written: list[Path]) -> Iterator[Path]:
    """Yield a temporary folder, then move its files to `out` and add them to `written`. `names` must be free there."""
    _check_free(out, names)
    nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise DarknetError("this is not a folder; give --out a new or existing folder", nearest)
    if not os.access(nearest, os.W_OK):
        raise DarknetError("cannot write in this folder; choose another --out", nearest)
    with staging_folder(nearest / f".convert-{os.urandom(8).hex()}") as folder:
        yield folder
        names = sorted(file.name for file in folder.iterdir())
        _check_free(out, names)
        move_files(folder, out)
        written.extend(out / name for name in names)


def _check_free(out: Path, names: Iterable[str]) -> None:
    for name in names:
        if os.path.lexists(out / name):
            raise DarknetError("this file exists, and convert overwrites nothing; choose another --out", out / name)
