"""Looking through folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from darknetpy.data.images import is_image_name
from darknetpy.errors import DarknetError
from darknetpy.formats.faults import Faults

PREDICTIONS = "predictions"
CURVES, CONFUSION, LABELS = _SAVED = "precision-recall.png", "confusion.png", "labels"
_DRAWN = (".jpg", ".mp4")
_UNREAD = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".dcm")
_RUN_MARKS = {"model.cfg", "run.json"}
_RUN_FILES_LIKE_DATA = {"chart.png", "model.names"}


def find_images(folder: Path) -> list[Path]:
    return images_among(list(walk(folder)), folder)


def images_among(files: list[Path], folder: Path) -> list[Path]:
    images = [file for file in files if is_image_name(file.name)]
    _warn_of_unread_formats(files, images)
    if not images:
        raise DarknetError(f"no images found in {folder}; check the path")
    return images


def _warn_of_unread_formats(files: list[Path], images: list[Path]) -> None:
    if not (unread := [file for file in files if file.name.lower().endswith(_UNREAD)]):
        return
    faults, converted = Faults(), {image.with_suffix("") for image in images}
    for file in unread:
        if file.with_suffix("") not in converted:
            faults.warn("a picture of this format is not read, and is left out; save it as JPEG or PNG", file)
    faults.report()


def walk(folder: Path) -> Iterator[Path]:
    """Every file that is neither hidden nor our own output, in a fixed order. Links are followed, but no loop."""
    pending: list[tuple[Path, frozenset[Path]]] = [(folder, frozenset())]
    while pending:
        current, above = pending.pop()
        if (real := current.resolve()) in above:
            continue
        try:
            with os.scandir(current) as entries:
                listed = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
        except OSError as error:
            raise DarknetError(f"{current}: cannot read the folder: {error.strerror}; check the path") from None
        ours = _own_output({name for name, _ in listed}, current, folder)
        yield from (current / name for name, is_folder in listed if not is_folder and name not in ours)
        folders = [name for name, is_folder in reversed(listed) if is_folder and name not in ours]
        pending += [(current / name, above | {real}) for name in folders]


def _own_output(names: set[str], current: Path, top: Path) -> set[str]:
    """Run from inside a data set, the commands write there by default."""
    if names >= _RUN_MARKS:
        return _RUN_FILES_LIKE_DATA
    is_drawn = current == top / PREDICTIONS and all(name.endswith(_DRAWN) or name in _SAVED for name in names)
    return names if is_drawn else set()


def absolute(path: Path) -> Path:
    """Without `..`, and with links kept: labels lie beside the link to the images, not beside its target."""
    return Path(os.path.normpath(path.absolute()))


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, never raises, even for a name that is too long or a folder that is closed to us."""
    return os.path.isfile(path)  # noqa: PTH113
