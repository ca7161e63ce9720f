"""Locks that a forked child can still take.

A child has only the thread that forked it, so a lock that another thread held would never be freed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def fork_safe_lock() -> threading.RLock:
    """A re-entrant lock, which is free in a child unless the forking thread held it.

    Its holder may vanish at any line, so publish what it guards only when that is complete.
    """
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_abandoned() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # as `logging` does for its own locks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_abandoned)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """With no lock, as from Python 3.12. In 3.11 all instances share a plain one."""

        def __init__(self, function):
            super().__init__(function)
            self.lock = contextlib.nullcontext()
