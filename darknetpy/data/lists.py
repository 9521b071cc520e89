"""Following the paths in .data files and image lists."""

import os
from collections.abc import Callable
from pathlib import Path

from darknetpy.data.scan import absolute, is_file
from darknetpy.errors import DarknetError, place
from darknetpy.formats.datafile import read_list
from darknetpy.formats.faults import Faults

PATH_SHOWN = 200


def search_folders(*files: Path) -> list[Path]:
    """Where a path written in these files may start: the working folder, as in Darknet, then theirs and upwards."""
    return list(dict.fromkeys([Path.cwd(), *(folder for file in files for folder in absolute(file).parents)]))


def resolve(text: str, folders: list[Path], exists: Callable[[Path], bool] = is_file) -> Path | None:
    written = os.path.expanduser(text.strip('"').replace("\\", "/")) if "\0" not in text else ""  # noqa: PTH111
    return next((path for folder in folders if exists(path := folder / written)), None)


def resolve_from(file: Path, text: str, folders: list[Path]) -> Path | None:
    """CVAT starts each path with data/, which stands for the folder of the export."""
    return resolve(text, folders) or resolve(text.removeprefix("data/"), [absolute(file).parent])


def not_found(file: Path) -> str:
    return f"there is no such file, from the working folder, {absolute(file).parent} or its parents; correct the path"


def listed_images(path: Path, folders: list[Path]) -> list[Path]:
    entries = read_list(path)
    if not entries:
        raise DarknetError(f"no images found in {path}; write one image's path on each line")
    found = [resolve_from(path, entry.text, folders) for entry in entries]
    if not any(found):
        where, shown = place(path, entries[0].line), entries[0].text[:PATH_SHOWN]
        raise DarknetError(f"{where}: {shown!r}: {not_found(path)} ({len(entries)} in all)")
    faults = Faults()
    # Published lists often name a few images that were deleted later.
    fault = f"left out, as {not_found(path)}"
    for entry, image in zip(entries, found, strict=True):
        if image is None:
            faults.warn(fault, place(path, entry.line), repr(entry.text[:PATH_SHOWN]))
    faults.report()
    return [image for image in found if image]
