"""Finding the files that image lists and other written paths refer to, even if they come from another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from darknetpy.data.datasets.files import IMAGE_FOLDERS, absolute, fold_name, is_file
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.datafile import Entry, read_list
from darknetpy.formats.read_log import note_lookup, noting_failure

MAX_PATH_PARTS = 64
MAX_PATH_SHOWN = 200


class Finder:
    """Finds paths in any letter case, as Windows does. It caches listings, so each dataset needs a new one."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def listing(self, folder: Path) -> dict[str, list[str]]:
        """Return the names in a folder, grouped by `fold_name`."""
        if folder not in self._listings:
            names = self._listings.setdefault(folder, {})
            with suppress(OSError, ValueError), noting_failure():
                for name in sorted(os.listdir(folder)):  # noqa: PTH208
                    names.setdefault(fold_name(name), []).append(name)
        return self._listings[folder]

    def files(self, folder: Path) -> list[Path]:
        return [folder / name for names in self.listing(folder).values() for name in names if name[0] != "."]

    def find(self, path: Path) -> Path | None:
        found = self._find(path)
        note_lookup(found or path, found is not None)
        return found

    def _find(self, path: Path) -> Path | None:
        if os.path.exists(path):  # noqa: PTH110
            plain = absolute(path) if ".." in path.parts else path
            return plain if plain is path or os.path.realpath(plain) == os.path.realpath(path) else path
        if len(path.parts) > MAX_PATH_PARTS or path.parent == path or not (folder := self._find(path.parent)):
            return None
        names = self.listing(folder).get(fold_name(path.name), [])
        return folder / names[0] if len(names) == 1 else None


def written_path(text: str) -> PurePosixPath:
    return PurePosixPath(os.path.expanduser(text.strip("\"'").replace("\\", "/").replace("\0", "?")))  # noqa: PTH111


def as_written(path: PurePosixPath, bases: Sequence[Path]) -> Iterator[Path]:
    """Yield the places that the path may mean, starting from `bases` and then from their parents."""
    if path.is_absolute():
        yield Path(path)
        return
    yield from (home / path for home in bases)
    above = [folder / path for home in bases for folder in home.parents]
    yield from (place for place in above if any(place.is_relative_to(home) for home in bases))
    if path.parts[:1] == ("data",):  # CVAT starts each path with data/, which stands for the folder of the export.
        yield from (home.joinpath(*path.parts[1:]) for home in bases)
    yield from above


def as_moved(path: PurePosixPath, bases: Sequence[Path], *, is_folder_of_file: bool = False) -> Iterator[Path]:
    """Yield ever shorter tails of the path, inside `bases` and then beside them."""
    parts = path.parts[-MAX_PATH_PARTS:]
    ends = [parts[start:] for start in range(1, len(parts) + is_folder_of_file)]
    # Alone, the last part of train/images and val/images would give both splits the same folder.
    ends = [end for end in ends if is_folder_of_file or len(end) > 1 or end[0].lower() not in IMAGE_FOLDERS]
    yield from (home.joinpath(*end) for end in ends for home in bases)
    yield from (home.parent.joinpath(*end) for end in ends if len(end) + is_folder_of_file > 1 for home in bases)


class ImageIndex:
    """Looks images up by file name, with or without the suffix."""

    def __init__(self, images: Sequence[Path]) -> None:
        self._images = defaultdict(list)
        for image in images:
            self._images[fold_name(image.name)].append(image)
            self._images[fold_name(image.stem)].append(image)

    def matches(self, path: PurePosixPath) -> list[Path]:
        """Return the images of this name that share the most folders with the end of the path."""
        found = self._images.get(fold_name(path.name), [])
        if len(found) > 1:
            found = [image for image in found if path.name in (image.name, image.stem)] or found
        for count, name in enumerate(reversed(path.parts[:-1]), 2):
            if len(found) < 2:
                break
            closer = [i for i in found if count <= len(i.parts) and fold_name(i.parts[-count]) == fold_name(name)]
            if not closer:
                break
            found = closer
        return found


def not_found(file: Path) -> str:
    return f"there is no such file, from {absolute(file).parent}, its parents or the working folder; correct the path"


def has_columns(line: str) -> bool:
    """Tell whether something follows the image's path on a line of a list, as in `cat/1.jpg 0`."""
    return not is_image_name(line) and any(map(is_image_name, re.split(r"[\s,;]+", line)[:-1]))


def listed_images(path: Path, *bases: Path) -> list[Path]:
    """Return the images that a list names. Its paths may start from its own folder or from one of `bases`."""
    entries = read_list(path)
    return existing_images(path, entries, locate_entries(path, entries, bases))


def locate_entries(path: Path, entries: list[Entry], bases: Sequence[Path] = ()) -> list[Path | None]:
    """Find each entry's image. A written folder maps to one real folder, so a lost image is never found elsewhere."""
    finder, bases = Finder(), list(dict.fromkeys([absolute(path).parent, *bases]))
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

    real = search(names, lambda folder: as_written(folder, bases))
    lost = [each for each in names if each not in real and (not real or each.is_absolute() or ":" in str(each))]
    moved = search(lost, lambda folder: as_moved(folder, bases, is_folder_of_file=True))
    moved = {folder: found for folder, found in moved.items() if found not in real.values()}
    for folder, found in list(moved.items())[:1]:
        log.info(f"{path}: the images of {str(folder)[:MAX_PATH_SHOWN]!r} are taken from {found}")
    real = real | moved or search(names, lambda folder: [Path.cwd() / folder])
    return [image(real.get(each.parent), each.name) for each in written]


def existing_images(path: Path, entries: list[Entry], found: list[Path | None]) -> list[Path]:
    if not entries:
        raise DarknetError("no images found in this list; write one image's path on each line", path)
    if not any(found):
        where, shown = Location(path, entries[0].line), entries[0].text[:MAX_PATH_SHOWN]
        message = "more follows the image's path; write only the path" if has_columns(shown) else not_found(path)
        raise DarknetError(f"{shown!r}: {message} ({len(entries)} in all)", where)
    diagnostics = Diagnostics()
    # Published lists often name a few images that were deleted later.
    message = f"left out, as {not_found(path)}"
    for entry, image in zip(entries, found, strict=True):
        if image is None:
            diagnostics.warn(message, Location(path, entry.line), repr(entry.text[:MAX_PATH_SHOWN]))
    diagnostics.report()
    return [image for image in found if image]
