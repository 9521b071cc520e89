"""Listing folders, each once, and finding paths in them as their users would."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from darknetpy.data.images import is_image_name
from darknetpy.data.output_tag import is_our_output
from darknetpy.errors import DarknetError, log
from darknetpy.formats.run_files import CFG_FILE, CHART_FILE, NAMES_FILE, RECORD_FILE

LABELS = "labels"
PREDICTED_YAML = "data.yaml"
IMAGE_FOLDERS = ("images", "jpegimages")
MAX_PATH_PARTS = 64
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_RUN_FILES_LIKE_DATA = {CHART_FILE, NAMES_FILE, RECORD_FILE}


class Folder:
    """A folder's files and subfolders, each by name and in order. It has none if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self.error: str | None = None
        try:
            with os.scandir(path) as listing:
                # A broken link stays, to be reported when it is read. Reading a pipe would never end.
                is_folder = {
                    each.name: each.is_dir()
                    for each in listing
                    if each.is_file() or each.is_dir() or not os.path.exists(each)  # noqa: PTH110
                }
        except (OSError, ValueError) as error:
            is_folder, self.error = {}, getattr(error, "strerror", None) or str(error)
        self.folders = {name: path / name for name in sorted(filter(is_folder.get, is_folder))}
        self.files = {name: path / name for name in sorted(is_folder) if name not in self.folders}

    @property
    def shown_files(self) -> list[Path]:
        return [file for name, file in self.files.items() if name[0] != "."]

    def file(self, name: str) -> Path | None:
        """Return the file of this name or else, as Windows would, the only one that differs just in its spelling."""
        return self.files.get(name) or self._files_by_key.get(file_key(name))

    def folder(self, name: str) -> Path | None:
        return self.folders.get(name) or _by_key(self.folders).get(file_key(name))

    @cached_property
    def _files_by_key(self) -> dict[str, Path | None]:
        return _by_key(self.files)


def _by_key(entries: dict[str, Path]) -> dict[str, Path | None]:
    found: dict[str, Path | None] = {}
    for name, path in entries.items():
        key = file_key(name)
        found[key] = None if key in found else path
    return found


class Listing(dict[Path, Folder]):
    """The folders that have been listed. It does not see later changes, so each dataset needs a new one."""

    def __missing__(self, path: Path) -> Folder:
        return self.setdefault(path, Folder(path))

    def find(self, path: Path, is_folder: bool = False) -> Path | None:
        if os.path.exists(path):  # noqa: PTH110
            plain = absolute(path) if ".." in path.parts else path
            return plain if plain is path or os.path.realpath(plain) == os.path.realpath(path) else path
        if len(path.parts) > MAX_PATH_PARTS or path.parent == path or not (folder := self.find(path.parent, True)):
            return None
        return self[folder].folder(path.name) or (None if is_folder else self[folder].file(path.name))

    def walk(self, top: Path) -> Iterator[Path]:
        """Yield every file that is not hidden or our own output, in a fixed order. Links are followed, loops not."""
        pending: list[tuple[Path, frozenset[Path]]] = [(top, frozenset())]
        while pending:
            current, above = pending.pop()
            if (real := current.resolve()) in above:
                continue
            if (folder := self[current]).error:
                raise DarknetError(f"cannot read the folder: {folder.error}; check the path", current)
            skipped = {*_SYSTEM_FOLDERS, *_own_output(folder, current, is_top=not above)}
            yield from (file for name, file in folder.files.items() if name[0] != "." and name not in skipped)
            inner = [path for name, path in folder.folders.items() if name[0] != "." and name not in skipped]
            pending += [(path, above | {real}) for path in reversed(inner)]


def _own_output(folder: Folder, path: Path, is_top: bool) -> set[str]:
    """Find the files of a run, and labels that `detect` predicted, which could be mistaken for ground truth."""
    if folder.files.keys() >= {CFG_FILE, RECORD_FILE}:
        return _RUN_FILES_LIKE_DATA if is_top else set(folder.files)
    if not is_top and PREDICTED_YAML in folder.files and is_predicted_dataset(path):
        log.info(f"{path} is left out, as a model labelled it; once you have checked it, delete its {PREDICTED_YAML}")
        return {*folder.files, *folder.folders}
    if is_top or [name for name in folder.folders if name[0] != "."] != [LABELS]:
        return set()
    images = [file for name, file in folder.files.items() if is_image_name(name)]
    is_ours = all(map(is_our_output, images)) if images else is_file(path / LABELS / "classes.names")
    if not (is_ours or (not images and path.name == "predictions")):
        return set()
    log.info(f"{path / LABELS} is left out, as a model predicted it")
    return {LABELS}


def is_predicted_dataset(folder: Path) -> bool:
    """Tell whether `detect --save-labels` wrote this dataset."""
    return is_our_output(folder / PREDICTED_YAML)


def folders_of(files: Sequence[Path]) -> list[Path]:
    """Return each file's folder. Files of one folder share one object, since `parent` is slow to make and to hash."""
    known: dict[str, Path] = {}
    keys = (str(file).rpartition(os.sep)[0] for file in files)
    return [known.get(key) or known.setdefault(key, file.parent) for key, file in zip(keys, files, strict=True)]


def composed(name: str) -> str:
    """Compose the accents in a name, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def fold_name(name: str) -> str:
    """Return a form of the name that ignores letter case and the way that accents are stored."""
    return composed(name.casefold())


def file_key(name: str) -> str:
    """Return a form of a file's name that also ignores percent-encoding, which tools on the web apply."""
    return fold_name(unquote(name) if "%" in name else name)


def read_start(path: Path, size: int) -> str:
    """Return the start of a file of unknown kind as text, or an empty string if it cannot be read."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""


def absolute(path: Path) -> Path:
    """Make a path absolute without resolving links, because labels lie beside a link and not beside its target."""
    return Path(os.path.normpath(path.absolute()))


def is_file(path: Path) -> bool:
    """Test for a file. Unlike `Path.is_file`, this does not raise for an overlong name or a forbidden folder."""
    return os.path.isfile(path)  # noqa: PTH113
