"""Listing a folder's images and other files, without hidden files, masks, thumbnails and our own output."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import is_our_output
from darknetpy.data.scan import scan
from darknetpy.diagnostics import Diagnostics
from darknetpy.errors import DarknetError, log
from darknetpy.formats.read_log import noting_failure
from darknetpy.formats.run_files import CFG_FILE, CHART_FILE, NAMES_FILE, RECORD_FILE

LABELS = "labels"
PREDICTED_YAML = "data.yaml"
IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_SUFFIXES = (".txt", ".xml", ".json")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_UNSUPPORTED_FORMATS = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".dcm")
RUN_FILES = {CFG_FILE, RECORD_FILE}
_RUN_FILES_LIKE_DATA = {CHART_FILE, NAMES_FILE, RECORD_FILE}
_UNTAGGED_CHARTS = {("predictions", "confusion.png"), ("predictions", "precision-recall.png")}  # of version 0.1
_COPY_FOLDER = re.compile(r"mask|segment|thumb|preview|label|annot|trimap|depth|ground.?truth|^(?:seg|gt)s?$", re.I)
_COPY_ENDING = re.compile(r"[-_. ](?:mask|seg|segmentation|gt|thumb|thumbnail)$", re.I)


def find_images(folder: Path) -> list[Path]:
    """Find the images in a folder that is not a dataset."""
    return _users_images(list(walk(folder)), folder)


def images_among(files: list[Path], folder: Path) -> list[Path]:
    """Pick a dataset's images from `files`, without their masks and thumbnails."""
    images = _users_images(files, folder)
    return leave_out(images, _copies(images, files))


def _users_images(files: list[Path], folder: Path) -> list[Path]:
    """Pick the images from `files`. Those that we drew are left out, unless there are no others."""
    images = [file for file in files if is_image_name(file.name)]
    _warn_of_unread_formats(files, images)
    if not images:
        raise DarknetError("no images found in this folder; check the path", folder)
    tags = scan("drawn", images, lambda image: bytes([is_our_output(image)]), size=1, threads=1)
    untagged = [image for image, tag in zip(images, tags, strict=True) if tag == b"\0"]
    return [image for image in untagged if image.parts[-2:] not in _UNTAGGED_CHARTS] or images


def leave_out(images: list[Path], copies: list[Path]) -> list[Path]:
    if copies:
        log.info(f"{copies[0]}: this is taken as a mask or a thumbnail, and is left out ({len(copies)} in all)")
    dropped = set(copies)
    return [image for image in images if image not in dropped]


def copy_folders(folder: Path) -> list[Path]:
    """Return those of the folder and its parents that are named like a folder of masks or thumbnails."""
    return [each for each in (folder, *folder.parents) if _COPY_FOLDER.search(each.name)]


def _copies(images: list[Path], files: list[Path]) -> list[Path]:
    """Find masks and thumbnails. `mask` may be a class, so the original must lie beside the copy or its folder."""
    stems: dict[Path, set[str]] = {}
    for image in images:
        stems.setdefault(image.parent, set()).add(image.stem)
    beside = {folder: set(own) for folder, own in stems.items()}
    for folder, own in stems.items():
        for above in (each for each in (folder, *folder.parents) if each.name.lower() in IMAGE_FOLDERS):
            if not any(each.is_relative_to(above) for each in copy_folders(folder)):
                beside.setdefault(above.parent, set()).update(own)
    bases = {folder: [each.parent for each in copy_folders(folder) if each.parent in beside] for folder in stems}
    copies = []
    for image in images:
        folder, stem = image.parent, _COPY_ENDING.sub("", image.stem)
        if (stem != image.stem and stem in stems[folder]) or any(stem in beside[home] for home in bases[folder]):
            copies.append(image)
    labelled = {file.with_suffix("") for file in files if copies and file.suffix.lower() in LABEL_SUFFIXES}
    endings = {file.name for file in labelled if _COPY_ENDING.search(file.name)}
    return [image for image in copies if labelled.isdisjoint(_label_stems(image)) and image.stem not in endings]


def _label_stems(image: Path) -> tuple[Path, Path]:
    swapped = (LABELS if name.lower() in IMAGE_FOLDERS else name for name in image.parent.parts)
    return image.with_suffix(""), Path(*swapped, image.stem)


def _warn_of_unread_formats(files: list[Path], images: list[Path]) -> None:
    if not (unread := [file for file in files if file.name.lower().endswith(_UNSUPPORTED_FORMATS)]):
        return
    diagnostics, converted = Diagnostics(), {image.with_suffix("") for image in images}
    for file in unread:
        if file.with_suffix("") not in converted:
            diagnostics.warn("an image of this format is not read, and is left out; save it as JPEG or PNG", file)
    diagnostics.report()


def walk(folder: Path) -> Iterator[Path]:
    """Yield every file that is neither hidden nor our own output, in a fixed order. Links are followed, loops not."""
    pending: list[tuple[Path, frozenset[Path]]] = [(folder, frozenset())]
    while pending:
        current, above = pending.pop()
        if (real := current.resolve()) in above:
            continue
        try:
            with noting_failure(), os.scandir(current) as entries:
                listed = sorted((entry.name, entry.is_dir()) for entry in entries if _is_shown(entry.name))
        except OSError as error:
            raise DarknetError(f"cannot read the folder: {error.strerror}; check the path", current) from None
        ours = _own_output(dict(listed), current, is_top=not above)
        yield from (current / name for name, is_folder in listed if not is_folder and name not in ours)
        folders = [name for name, is_folder in reversed(listed) if is_folder and name not in ours]
        pending += [(current / name, above | {real}) for name in folders]


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def _own_output(is_folder: dict[str, bool], current: Path, is_top: bool) -> set[str]:
    """Find the files of a run, and labels that `detect` predicted, which could be mistaken for ground truth."""
    if is_folder.keys() >= RUN_FILES:
        return _RUN_FILES_LIKE_DATA if is_top else {name for name in is_folder if not is_folder[name]}
    if not is_top and PREDICTED_YAML in is_folder and is_predicted_dataset(current):
        log.info(
            f"{current} is left out, as a model labelled it; once you have checked it, delete its {PREDICTED_YAML}"
        )
        return set(is_folder)
    if is_top or [name for name in is_folder if is_folder[name]] != [LABELS]:
        return set()
    images = [current / name for name in is_folder if is_image_name(name)]
    is_ours = all(map(is_our_output, images)) if images else is_file(current / LABELS / "classes.names")
    return {LABELS} if is_ours or (not images and current.name == "predictions") else set()


def is_predicted_dataset(folder: Path) -> bool:
    """Tell whether `detect --save-labels` wrote this dataset."""
    return is_our_output(folder / PREDICTED_YAML)


def composed(name: str) -> str:
    """Compose the accents in a name, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def fold_name(name: str) -> str:
    """Return a form of the name that ignores letter case and the way that accents are stored."""
    return composed(name.casefold())


def read_start(path: Path, size: int) -> str:
    """Return the start of a file of unknown kind as text, or an empty string if it cannot be read."""
    if not is_file(path):
        return ""
    try:
        with noting_failure(), path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""


def absolute(path: Path) -> Path:
    """Make a path absolute without resolving links, because labels lie beside a link and not beside its target."""
    return Path(os.path.normpath(path.absolute()))


def is_file(path: Path) -> bool:
    """Test for a file. Unlike `Path.is_file`, this does not raise for an overlong name or a forbidden folder."""
    return os.path.isfile(path)  # noqa: PTH113
