"""Examines many files in parallel, and remembers the answers, so that the next run skips the unchanged files.

As in git, a file counts as unchanged if its size, times and inode are the same. The cache holds no names or pixels.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from darknetpy.formats.cache_files import cache_folder, read_cached, write_cached
from darknetpy.system import usable_cores

MIN_REMEMBERED = 1000  # fewer files are examined in a moment
# FAT's times tick every 2 s, so a newer file could change again without a trace.
SETTLED_SECONDS = 3
_FILES_PER_JOB = 16
_KEY = _STAMP = 12  # bytes

Examine = Callable[[Path], bytes | None]


def scan(
    question: str, paths: Sequence[Path], examine: Examine, size: int, threads: int | None = None
) -> list[bytes | None]:
    """Return `examine(path)` for each path. An answer has `size` bytes, or is None if it must not be remembered."""
    if len(paths) < MIN_REMEMBERED:
        return _in_parallel(examine, paths, threads)
    names = [os.fsencode(path) for path in paths]
    # Each dataset has its own file, which is named after the folders that its first and last paths share.
    first, last = (Path(os.fsdecode(name)).absolute().parts for name in (min(names), max(names)))
    shared = [part for part, other in zip(first, last, strict=False) if part == other]
    file = cache_folder() / "scans" / hashlib.sha256(ascii((question, shared)).encode()).hexdigest()[:32]
    known = dict(np.frombuffer(read_cached(file) or b"", f"V{_KEY},V{_STAMP + size}").tolist())
    keys = [hashlib.blake2b(name, digest_size=_KEY).digest() for name in names]
    settled = time.time_ns() - SETTLED_SECONDS * 10**9
    stamps = [_stamp(name, settled) for name in names]
    answers = [
        entry[_STAMP:] if (entry := known.get(key)) and entry[:_STAMP] == stamp else None
        for key, stamp in zip(keys, stamps, strict=True)
    ]
    unknown, learned = [index for index, answer in enumerate(answers) if answer is None], {}
    for index, answer in zip(unknown, _in_parallel(examine, [paths[i] for i in unknown], threads), strict=True):
        answers[index] = answer
        if answer is not None and (stamp := stamps[index]):
            learned[keys[index]] = stamp + answer
    if learned:
        write_cached(file, b"".join(chain.from_iterable((known | learned).items())))
    return answers


def _in_parallel(examine: Examine, paths: Sequence[Path], threads: int | None) -> list[bytes | None]:
    jobs = [paths[first : first + _FILES_PER_JOB] for first in range(0, len(paths), _FILES_PER_JOB)]
    if len(jobs) < 2:
        return list(map(examine, paths))
    with ThreadPoolExecutor(threads or usable_cores(), "darknetpy-scan") as pool:
        return list(chain.from_iterable(pool.map(lambda job: list(map(examine, job)), jobs)))


def _stamp(name: bytes, settled: int) -> bytes | None:
    try:
        status = os.stat(name)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    facts = status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    is_settled = max(facts[2:]) < settled
    return hashlib.blake2b(b"%d %d %d %d" % facts, digest_size=_STAMP).digest() if is_settled else None
