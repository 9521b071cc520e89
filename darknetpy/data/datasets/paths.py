"""Finding the file that a written path means, though it was written on another machine."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from darknetpy.data.datasets.files import IMAGE_FOLDERS, absolute, loosely

MAX_PATH_PARTS = 64


class Finder:
    """Matches names as Windows and macOS do. It lists each folder once, so it serves one reading of a dataset."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def listing(self, folder: Path) -> dict[str, list[str]]:
        """Returns the folder's names by their loose spelling."""
        if folder not in self._listings:
            names = self._listings.setdefault(folder, {})
            with suppress(OSError, ValueError):
                for name in sorted(os.listdir(folder)):  # noqa: PTH208
                    names.setdefault(loosely(name), []).append(name)
        return self._listings[folder]

    def files(self, folder: Path) -> list[Path]:
        return [folder / name for names in self.listing(folder).values() for name in names if name[0] != "."]

    def find(self, path: Path) -> Path | None:
        if os.path.exists(path):  # noqa: PTH110
            plain = absolute(path) if ".." in path.parts else path
            return plain if plain is path or os.path.realpath(plain) == os.path.realpath(path) else path
        if len(path.parts) > MAX_PATH_PARTS or path.parent == path or not (folder := self.find(path.parent)):
            return None
        names = self.listing(folder).get(loosely(path.name), [])
        return folder / names[0] if len(names) == 1 else None


def written_path(text: str) -> PurePosixPath:
    return PurePosixPath(os.path.expanduser(text.strip("\"'").replace("\\", "/").replace("\0", "?")))  # noqa: PTH111


def as_written(path: PurePosixPath, homes: Sequence[Path]) -> Iterator[Path]:
    """Yields the places that the path may mean from `homes` or their parents. Those inside `homes` come first."""
    if path.is_absolute():
        yield Path(path)
        return
    yield from (home / path for home in homes)
    above = [folder / path for home in homes for folder in home.parents]
    yield from (place for place in above if any(place.is_relative_to(home) for home in homes))
    if path.parts[:1] == ("data",):  # CVAT starts each path with data/, which stands for the folder of the export.
        yield from (home.joinpath(*path.parts[1:]) for home in homes)
    yield from above


def as_moved(path: PurePosixPath, homes: Sequence[Path], *, is_folder_of_file: bool = False) -> Iterator[Path]:
    """Yields ever shorter ends of the path, in `homes` and then beside them."""
    parts = path.parts[-MAX_PATH_PARTS:]
    ends = [parts[start:] for start in range(1, len(parts) + is_folder_of_file)]
    # Alone, the last part of train/images and val/images would give both splits the same folder.
    ends = [end for end in ends if is_folder_of_file or len(end) > 1 or end[0].lower() not in IMAGE_FOLDERS]
    yield from (home.joinpath(*end) for end in ends for home in homes)
    yield from (home.parent.joinpath(*end) for end in ends if len(end) + is_folder_of_file > 1 for home in homes)


class ImageIndex:
    """Finds images among known ones by name, or by an id that lacks the suffix."""

    def __init__(self, images: Sequence[Path]) -> None:
        self._images = defaultdict(list)
        for image in images:
            self._images[loosely(image.name)].append(image)
            self._images[loosely(image.stem)].append(image)

    def matches(self, path: PurePosixPath) -> list[Path]:
        """Returns the images of this name that share the most folders with the end of the path."""
        found = self._images.get(loosely(path.name), [])
        if len(found) > 1:
            found = [image for image in found if path.name in (image.name, image.stem)] or found
        for count, name in enumerate(reversed(path.parts[:-1]), 2):
            if len(found) < 2:
                break
            closer = [i for i in found if count <= len(i.parts) and loosely(i.parts[-count]) == loosely(name)]
            if not closer:
                break
            found = closer
        return found
