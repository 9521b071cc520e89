"""Finding the files that image lists and other written paths refer to, even if they come from another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from darknetpy.data.datasets.files import IMAGE_FOLDERS, MAX_PATH_PARTS, Listing, absolute, file_key, fold_name
from darknetpy.data.images import is_image_name
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, Location, log
from darknetpy.formats.datafile import Entry, read_list

MAX_PATH_SHOWN = 200
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}(-|__)")  # Label Studio puts this before the name of each image.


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
    """Looks images up by file name, with or without the suffix. The `doubtful` ones lose a tie."""

    def __init__(self, images: Sequence[Path], doubtful: Container[Path] = ()) -> None:
        self._listed, self._doubtful = images, doubtful

    @cached_property
    def _images(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for image in self._listed:
            by_name[name := file_key(image.name)].append(image)
            by_name[name.rpartition(".")[0]].append(image)
        return by_name

    def named(self, name: str) -> list[Path]:
        return self._images.get(file_key(name), [])

    def matches(self, path: PurePosixPath) -> list[Path]:
        """Return the images of this name that share the most folders with the end of the path."""
        if not (found := self.named(path.name)):
            path = written_path(unquote(f"{path.parent}/{_UPLOAD_PREFIX.sub('', path.name)}"))
            found = self.named(path.name)
        if len(found) > 1:
            found = [image for image in found if path.name in (image.name, image.stem)] or found
        for count, name in enumerate(reversed(path.parts[:-1]), 2):
            if len(found) < 2:
                break
            closer = [i for i in found if count <= len(i.parts) and fold_name(i.parts[-count]) == fold_name(name)]
            if not closer:
                break
            found = closer
        return [image for image in found if image not in self._doubtful] or found


def not_found(file: Path) -> str:
    return f"there is no such file, from {absolute(file).parent}, its parents or the working folder; correct the path"


def has_columns(line: str) -> bool:
    """Tell whether something follows the image's path on a line of a list, as in `cat/1.jpg 0`."""
    return not is_image_name(line) and any(map(is_image_name, re.split(r"[\s,;]+", line)[:-1]))


def listed_images(listing: Listing, path: Path, *bases: Path) -> list[Path]:
    """Return the images that a list names. Its paths may start from its own folder or from one of `bases`."""
    entries = read_list(path)
    return existing_images(path, entries, locate_entries(listing, path, entries, bases))


def locate_entries(listing: Listing, path: Path, entries: list[Entry], bases: Sequence[Path] = ()) -> list[Path | None]:
    """Find each entry's image. A written folder maps to one real folder, so a lost image is never found elsewhere."""
    bases = list(dict.fromkeys([absolute(path).parent, *bases]))
    # Each folder is parsed once, since a list may have a million lines.
    texts = (entry.text.strip("\"'").replace("\\", "/").rpartition("/") for entry in entries)
    folder_of, names = cache(written_path), defaultdict(list)
    written = [(folder_of(folder + slash), name) for folder, slash, name in texts]
    for folder, name in written:
        names[folder].append(name)

    def image(folder: Path | None, name: str) -> Path | None:
        return folder and listing[folder].file(name)

    def search(
        folders: Iterable[PurePosixPath], places: Callable[[PurePosixPath], Iterable[Path]]
    ) -> dict[PurePosixPath, Path]:
        real = {}
        for folder in folders:
            for found in filter(None, (listing.find(place, is_folder=True) for place in places(folder))):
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
    return [image(real.get(folder), name) for folder, name in written]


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
