"""Remembers what was slow to find out about a dataset, for as long as no file in its folder changes.

That is safe only if the answer rests on nothing outside the folder. So `Finder` reports the paths that it looks up. If
one outside is found, nothing is remembered. Those that are not found must still be missing when the answer is reused.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import get_ident
from typing import Any, TypeVar

from darknetpy.data.datasets.files import IMAGE_FOLDERS, RUN_FILES, absolute, is_file
from darknetpy.data.datasets.inventory import split_name
from darknetpy.data.datasets.paths import Finder
from darknetpy.data.scan import SETTLED_SECONDS
from darknetpy.diagnostics import is_collecting
from darknetpy.errors import log
from darknetpy.formats.cache_files import cache_folder, read_cached, write_cached
from darknetpy.formats.read_log import recording_reads

SLOW_SECONDS = 2.0
_DESCRIPTIONS = (".data", ".yaml", ".yml")

Answer = TypeVar("Answer")


def remembered(
    path: Path,
    question: object,
    find_out: Callable[[], Answer],
    encode: Callable[[Answer], bytes],
    decode: Callable[[bytes], Answer],
) -> Answer:
    """Return `find_out()` for the dataset at `path`. A remembered answer repeats the messages that were logged."""
    if is_collecting() or not (home := _home(path)):
        return find_out()
    key = repr((question, str(path), str(Path.cwd()), log.getEffectiveLevel()))
    file = cache_folder() / "datasets" / hashlib.sha256(key.encode()).hexdigest()[:32]
    if content := read_cached(file):
        header, _, body = content.partition(b"\n")
        saved = json.loads(header)
        is_current = saved["code"] == _code_digest() and not any(map(Finder().find, map(Path, saved["missing"])))
        if is_current and saved["files"] == _files_digest(home, time.time(), saved["seconds"]):
            for level, message in saved["messages"]:
                log.log(level, message)
            return decode(body)
    began = time.time()
    with recording_reads() as reads, _recording_messages() as messages:
        answer = find_out()
    if (seconds := time.time() - began) >= SLOW_SECONDS and not reads.has_failure:
        unwatched = {folder for folder in {place.parent for place in reads.lookups} - {home} if _is_run(folder)}
        outside = {
            place: is_found
            for place, is_found in reads.lookups.items()
            if place.parent in unwatched or not _is_watched(place, home)
        }
        if not any(outside.values()) and (files := _files_digest(home, began - SETTLED_SECONDS, seconds)):
            facts: dict[str, Any] = {"code": _code_digest(), "files": files, "seconds": seconds, "messages": messages}
            write_cached(file, json.dumps(facts | {"missing": [*map(str, outside)]}).encode() + b"\n" + encode(answer))
    return answer


def _home(path: Path) -> Path | None:
    """Return the folder that holds the dataset. A part of one, such as images/val, has its names and labels above."""
    if is_file(path) and (path.suffix.lower() not in _DESCRIPTIONS or path.name.startswith(".")):
        return None
    home = absolute(path).parent if is_file(path) else absolute(path)
    return None if home.name.lower() in IMAGE_FOLDERS or split_name(home.name) or ".." in path.parts else home


def _is_run(folder: Path) -> bool:
    return all(is_file(folder / name) for name in RUN_FILES)


def _is_watched(place: Path, home: Path) -> bool:
    """Tell whether `_files_digest` covers the place. It skips hidden names, and `..` may follow a link out."""
    parts, depth = place.absolute().parts, len(home.parts)
    return parts[:depth] == home.parts and not any(part.startswith(".") for part in parts[depth:])


def _files_digest(home: Path, changed_before: float, seconds: float) -> str | None:
    """Hash every file's path, size, times and inode. Give up on a recent change, or after this many seconds.

    A .data file may lie in a folder with much else in it, and then reading the dataset is quicker than this.
    """
    digest, deadline = hashlib.sha256(), time.time() + max(seconds, 1)
    pending: list[tuple[str, frozenset[str]]] = [(str(home), frozenset())]
    while pending:
        folder, above = pending.pop()
        if (real := os.path.realpath(folder)) in above:
            continue
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing if entry.name[0] != "."}
            is_run = bool(above) and entries.keys() >= RUN_FILES  # A run's files change at every save.
            if not is_run and os.stat(folder).st_mtime >= changed_before:  # noqa: PTH116
                return None
            if not entries:  # Any other folder shows in its files' paths.
                digest.update(os.fsencode(f"{folder}\0"))
            for _, entry in sorted(entries.items()):
                if entry.is_dir():
                    pending.append((entry.path, above | {real}))
                elif not is_run:
                    s = entry.stat()
                    if s.st_mtime >= changed_before or s.st_ctime >= changed_before or time.time() > deadline:
                        return None
                    digest.update(os.fsencode(f"{entry.path} {s.st_size} {s.st_ino} {s.st_mtime_ns} {s.st_ctime_ns}\0"))
        except OSError:
            return None
    return digest.hexdigest()


@cache
def _code_digest() -> str:
    """Hash the modules that read datasets, so that an upgrade reads them anew."""
    package = Path(__file__).parents[2]
    sources = sorted(file for part in ("data", "formats") for file in (package / part).rglob("[!.]*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in sources)).hexdigest()


@contextmanager
def _recording_messages() -> Iterator[list[tuple[int, str]]]:
    messages, thread = [], get_ident()

    def note(record: logging.LogRecord) -> bool:
        if get_ident() == thread:
            messages.append((record.levelno, record.getMessage()))
        return True

    log.addFilter(note)
    try:
        yield messages
    finally:
        log.removeFilter(note)
