"""Locks that `fork` waits for, so that a child process inherits neither a held lock nor half-finished work."""

# Its own fork hook blocks `submit`, which a lock's holder may be about to call. Hooks that register first run last.
import concurrent.futures.thread  # noqa: F401
import os
import threading
import weakref
from contextlib import ExitStack
from itertools import count

_places: "weakref.WeakKeyDictionary[threading.RLock, tuple[bool, int]]" = weakref.WeakKeyDictionary()
_numbers = count()
_forking = threading.local()


def fork_safe_lock(inner: bool = False) -> threading.RLock:
    """An `inner` lock is one that a thread may wait for while it holds one of the others."""
    lock = threading.RLock()
    _places[lock] = inner, next(_numbers)
    return lock


def _hold_all() -> None:
    _forking.held = ExitStack()
    locks = [lock for reference in _places.keyrefs() if (lock := reference()) is not None]
    for lock in sorted(locks, key=_places.__getitem__):
        _forking.held.enter_context(lock)


def _release_all() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
