"""Reads the next image or frame in the background, while the caller works on the one before."""

import os
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

from darknetpy.errors import DarknetError
from darknetpy.locks import fork_safe_lock

Item = TypeVar("Item")


@contextmanager
def reading_ahead(items: Generator[Item, None, None]) -> Iterator[Iterator[Item]]:
    """An error in reading is raised when the item's turn comes. No item may be None."""
    lock, process = fork_safe_lock(), os.getpid()

    def read() -> Item | None:
        with lock:
            return next(items, None)

    def ahead() -> Iterator[Item]:
        pending = pool.submit(read)
        while (item := pending.result()) is not None:
            pending = pool.submit(read)
            yield item
            if os.getpid() != process:
                raise DarknetError("a stream cannot go on in a forked process; call `stream` again there")

    with closing(items), ThreadPoolExecutor(1, "darknetpy-decoder") as pool:
        yield ahead()
