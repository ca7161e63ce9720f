"""What a worker is doing, in memory that outlives it, so that a hang or a crash has a cause.

Outside a worker of ``opdsl test``, `begin` and `beat` do nothing.
"""

from __future__ import annotations

import ctypes
import json
import math
import sys
import time
from multiprocessing.sharedctypes import RawValue

from .case import Case, Written

# Importing a framework may take longer than any call is allowed, and is no fault of a kernel.
_SECONDS_FOR_IMPORT = 20


class _Shared(ctypes.Structure):
    _fields_ = (
        ("since", ctypes.c_double),
        ("surveying", ctypes.c_bool),
        ("call", ctypes.c_char * 8192),
    )


class Watch:
    """`grace` is time that the check needs for itself, as for compiling."""

    def __init__(self) -> None:
        self._shared = RawValue(_Shared, math.inf)
        self.grace = 0.0

    def install(self) -> None:
        global _current
        _current = self
        sys.meta_path.insert(0, self)

    def find_spec(self, *_: object) -> None:
        """Python asks this of each import. It finds nothing, and only allows more time."""
        self._shared.since = max(self._shared.since, time.monotonic() + _SECONDS_FOR_IMPORT)

    def rest(self) -> None:
        self._shared.since, self._shared.call = math.inf, b""

    @property
    def seconds_in_call(self) -> float:
        return time.monotonic() - float(self._shared.since)

    @property
    def surveying(self) -> bool:
        """Whether the call was a plain one on NumPy, on which every check depends."""
        return bool(self._shared.surveying)

    @property
    def call(self) -> Written | None:
        return Written(*json.loads(self._shared.call)) if self._shared.call else None


_current: Watch | None = None


def begin(case: Case | None, *, surveying: bool = False) -> None:
    """The calls from now on are for this case."""
    if _current is not None:
        text = json.dumps(case.written).encode() if case else b""
        _current._shared.call = text if len(text) < _Shared.call.size else b""
        _current._shared.surveying = surveying
        beat()


def beat() -> None:
    """A call starts or ends."""
    if _current is not None:
        _current._shared.since = time.monotonic() + _current.grace
