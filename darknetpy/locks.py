"""Locks that `fork` waits for, so that a child process inherits neither a held lock nor half-finished work."""

# This module's fork hook blocks `submit`, which a thread that holds one of our locks may still call. Hooks run in
# reverse order of registration, so importing it first lets ours run before it.
import concurrent.futures.thread  # noqa: F401
import os
import threading
import weakref
from contextlib import ExitStack
from itertools import count

_lock_order: "weakref.WeakKeyDictionary[threading.RLock, tuple[bool, int]]" = weakref.WeakKeyDictionary()
_counter = count()
_forking = threading.local()


def fork_safe_lock(inner: bool = False) -> threading.RLock:
    """Return a lock that `fork` waits for. Pass `inner` if a thread may acquire it while it holds another such lock."""
    lock = threading.RLock()
    _lock_order[lock] = inner, next(_counter)
    return lock


def _hold_all() -> None:
    _forking.held = ExitStack()
    locks = [lock for reference in _lock_order.keyrefs() if (lock := reference()) is not None]
    for lock in sorted(locks, key=_lock_order.__getitem__):
        _forking.held.enter_context(lock)


def _release_all() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
