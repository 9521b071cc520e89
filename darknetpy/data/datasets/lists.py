"""Following the paths in an image list."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from darknetpy.data.datasets.files import absolute, is_file
from darknetpy.data.datasets.paths import Finder, as_moved, as_written, written_path
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.datafile import Entry, read_list

PATH_SHOWN = 200


def not_found(file: Path) -> str:
    return f"there is no such file, from {absolute(file).parent}, its parents or the working folder; correct the path"


def has_columns(line: str) -> bool:
    """Tell whether something follows the image's path on a line of a list, as in `cat/1.jpg 0`."""
    return not is_image_name(line) and any(map(is_image_name, re.split(r"[\s,;]+", line)[:-1]))


def listed_images(path: Path, *homes: Path) -> list[Path]:
    """`homes` are the folders of the dataset, other than the list's own, at which its paths may start."""
    entries = read_list(path)
    return those_found(path, entries, locate_entries(path, entries, homes))


def locate_entries(path: Path, entries: list[Entry], homes: Sequence[Path] = ()) -> list[Path | None]:
    """Each written folder stands for one real folder, so a lost image is never replaced by another dataset's."""
    finder, homes = Finder(), list(dict.fromkeys([absolute(path).parent, *homes]))
    written = [written_path(entry.text) for entry in entries]
    names = defaultdict(list)
    for each in written:
        names[each.parent].append(each.name)

    def image(folder: Path | None, name: str) -> Path | None:
        found = folder and finder.find(folder / name)
        return found if found and is_file(found) else None

    def search(
        folders: Iterable[PurePosixPath], places: Callable[[PurePosixPath], Iterable[Path]]
    ) -> dict[PurePosixPath, Path]:
        real = {}
        for folder in folders:
            for found in filter(None, map(finder.find, places(folder))):
                if any(image(found, name) for name in names[folder]):
                    real[folder] = found
                    break
        return real

    real = search(names, lambda folder: as_written(folder, homes))
    lost = [each for each in names if each not in real and (not real or each.is_absolute() or ":" in str(each))]
    moved = search(lost, lambda folder: as_moved(folder, homes, is_folder_of_file=True))
    moved = {folder: found for folder, found in moved.items() if found not in real.values()}
    for folder, found in list(moved.items())[:1]:
        log.info(f"{path}: the images of {str(folder)[:PATH_SHOWN]!r} are taken from {found}")
    real = real | moved or search(names, lambda folder: [Path.cwd() / folder])
    return [image(real.get(each.parent), each.name) for each in written]


def those_found(path: Path, entries: list[Entry], found: list[Path | None]) -> list[Path]:
    if not entries:
        raise DarknetError(f"no images found in {path}; write one image's path on each line")
    if not any(found):
        where, shown = Location(path, entries[0].line), entries[0].text[:PATH_SHOWN]
        fault = "more follows the image's path; write only the path" if has_columns(shown) else not_found(path)
        raise DarknetError(f"{shown!r}: {fault} ({len(entries)} in all)", where)
    faults = Diagnostics()
    # Published lists often name a few images that were deleted later.
    fault = f"left out, as {not_found(path)}"
    for entry, image in zip(entries, found, strict=True):
        if image is None:
            faults.warn(fault, Location(path, entry.line), repr(entry.text[:PATH_SHOWN]))
    faults.report()
    return [image for image in found if image]
