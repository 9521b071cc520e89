"""Lets an ONNX file stand for a model folder. It is imported once, into the cache."""

import atexit
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from darknetpy import clock
from darknetpy.errors import DarknetError, log
from darknetpy.formats.atomic import staging_folder
from darknetpy.formats.cache_files import cache_folder
from darknetpy.formats.run_files import CFG_FILE, CONVERTED_WEIGHTS, MAX_ONNX_MB
from darknetpy.zoo.catalog import ONNX_DETECTORS, is_onnx
from darknetpy.zoo.download import fetch

NOTES_FILE = "notes.txt"  # what the import had to assume, which each use repeats
Name = TypeVar("Name", bound=str | os.PathLike[str])


def read_onnx(name: str | os.PathLike[str]) -> tuple[Path, bytes, str]:
    """Return the file, after any download, with its content and the licence that the catalog gives it."""
    path, licence = Path(name), ""
    if published := ONNX_DETECTORS.get(os.fspath(name)):
        with clock.paused():
            path, licence = fetch(published), published.licence
    try:
        if path.stat().st_size > MAX_ONNX_MB * 10**6:
            raise DarknetError(f"an ONNX file may have {MAX_ONNX_MB:,} MB at most", path)
        return path, path.read_bytes(), licence
    except OSError as error:
        raise DarknetError(f"cannot read the ONNX file: {error.strerror}; check the path", path) from None


def imported(name: Name) -> Name | Path:
    """Return the folder that holds an ONNX file's cfg, weights and names. Any other name is returned as it is."""
    if not is_onnx(name):
        return name
    path, content, licence = read_onnx(name)
    folder = _import(path, content, licence)
    for note in (folder / NOTES_FILE).read_text(encoding="utf-8").splitlines():
        log.info(f"{path}: {note}")
    return folder


def _import(path: Path, content: bytes, licence: str) -> Path:
    if _is_whole(folder := _folder_for(path, content)):
        return folder
    from darknetpy.zoo.onnx.importing import import_model
    from darknetpy.zoo.onnx.source import Source

    source = Source(path, content, licence)
    if source.has_external_data and _is_whole(folder := _folder_for(path, source.model.SerializeToString())):
        return folder
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(folder.parent, os.W_OK):  # A read-only home only costs time.
        folder = Path(tempfile.mkdtemp(), folder.name)
        atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    with staging_folder(folder.with_name(f".{os.urandom(8).hex()}")) as staged:
        (staged / NOTES_FILE).write_text("\n".join(import_model(source, staged).notes), encoding="utf-8")
        if not _is_whole(folder):  # Another process may have been quicker.
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                staged.rename(folder)
    return folder


def _folder_for(path: Path, content: bytes) -> Path:
    """The folder has the file's name, which a run from it then takes."""
    digest = hashlib.sha256(content)
    for module in sorted(Path(__file__).with_name("onnx").glob("*.py")):  # Another importer may write another cfg.
        digest.update(module.read_bytes())
    return cache_folder() / "imports" / digest.hexdigest()[:32] / (path.stem.strip(".") or "model")


def _is_whole(folder: Path) -> bool:
    return all(os.path.isfile(folder / name) for name in (CFG_FILE, CONVERTED_WEIGHTS, NOTES_FILE))  # noqa: PTH113
