"""Examines many files in parallel, and remembers the answers, so that the next run skips the unchanged files.

As in git, a file counts as unchanged if its size, times and inode are the same. So an answer must rest on the file's
content alone.
"""

import hashlib
import os
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from statistics import median

from darknetpy.formats.cache_files import cache_folder, read_cached, write_cached
from darknetpy.system import usable_cores

MIN_REMEMBERED = 1000  # fewer files are examined in a moment
# FAT's times tick every 2 s, so a newer file could change again without a trace.
SETTLED_SECONDS = 3
_FILES_PER_JOB = 16
_MIN_THREADED_BYTES = 16_000  # A smaller file's time goes to Python, so threads would only fight over the GIL.
_STAMP = struct.Struct("<QQqq")  # size, inode and the two times
_HEADER = struct.Struct(f"<{_STAMP.size}sIQ")  # the stamp, and the lengths of the path and the answer that follow

Examine = Callable[[Path], bytes | None]


def scan(question: str, paths: Sequence[Path], examine: Examine, are_large: bool = False) -> list[bytes | None]:
    """Return `examine(path)` for each path. An answer of None is not remembered. Change `question` with its format."""
    if not paths or (len(paths) < MIN_REMEMBERED and not are_large):
        return _in_parallel(examine, paths)
    names = [os.fsencode(path) for path in paths]
    # Each dataset has its own file, which is named after the folders that its first and last paths share.
    first, last = (Path(os.fsdecode(name)).absolute().parts for name in (min(names), max(names)))
    shared = [part for part, other in zip(first, last, strict=False) if part == other]
    file = cache_folder() / "scans" / hashlib.sha256(ascii((question, shared)).encode()).hexdigest()[:32]
    known = _unpack(read_cached(file) or b"")
    settled = time.time_ns() - SETTLED_SECONDS * 10**9
    stamps = [_stamp(name, settled) for name in names]
    answers = [
        entry[1] if (entry := known.get(key)) and entry[0] == stamp else None
        for key, stamp in zip(names, stamps, strict=True)
    ]
    unknown, learned = [index for index, answer in enumerate(answers) if answer is None], {}
    for index, answer in zip(unknown, _in_parallel(examine, [paths[i] for i in unknown]), strict=True):
        answers[index] = answer
        if answer is not None and (stamp := stamps[index]):
            learned[names[index]] = stamp, answer
    if learned:
        entries = (known | learned).items()
        packed = (_HEADER.pack(stamp, len(name), len(answer)) + name + answer for name, (stamp, answer) in entries)
        write_cached(file, b"".join(packed))
    return answers


def _unpack(content: bytes) -> dict[bytes, tuple[bytes, bytes]]:
    known, end = {}, 0
    while end < len(content):
        stamp, name_length, length = _HEADER.unpack_from(content, end)
        start = end + _HEADER.size + name_length
        end = start + length
        known[content[start - name_length : start]] = stamp, content[start:end]
    return known


def _in_parallel(examine: Examine, paths: Sequence[Path]) -> list[bytes | None]:
    jobs = [paths[first : first + _FILES_PER_JOB] for first in range(0, len(paths), _FILES_PER_JOB)]
    if len(jobs) < 2 or median(map(_size, paths[:: len(jobs)])) < _MIN_THREADED_BYTES:
        return list(map(examine, paths))
    with ThreadPoolExecutor(usable_cores(), "darknetpy-scan") as pool:
        return list(chain.from_iterable(pool.map(lambda job: list(map(examine, job)), jobs)))


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113


def _stamp(name: bytes, settled: int) -> bytes | None:
    try:
        status = os.stat(name)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    times = status.st_mtime_ns, status.st_ctime_ns
    is_settled = 0 <= min(times) <= max(times) < settled
    return _STAMP.pack(status.st_size, status.st_ino % 2**64, *times) if is_settled else None
