"""How regions are run, as the pipeline and the environment say when a function is compiled."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ....common.caches import cache_home
from ...core.fields import Field
from ...errors import ParamError

_SWITCH = {"0": False, "false": False, "no": False, "off": False}
_SWITCH |= {"1": True, "true": True, "yes": True, "on": True}


class Settings(NamedTuple):
    """`compiler` is a command, or None where C is switched off."""

    compiler: str | None
    threads: int
    cache: Path
    cache_bytes: int

    @classmethod
    def read(cls, c: bool | None, threads: int | None) -> Settings:
        if Field("c", bool | None).convert("fuse", c) is None:
            switch = os.environ.get("OPDSL_C") or "1"
            if (c := _SWITCH.get(switch.lower())) is None:
                raise ParamError("fuse", f"OPDSL_C must be 0 or 1, got {switch!r}")
        threads = Field("threads", int | None, min=1).convert("fuse", threads)
        return cls(
            (os.environ.get("CC") or "cc") if c else None,
            threads or _count("OPDSL_THREADS", _cores()),
            Path(os.environ.get("OPDSL_CACHE_DIR") or cache_home(), "kernels"),
            _count("OPDSL_CACHE_KB", 64 << 10) << 10,
        )


def _count(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise ParamError("fuse", f"{variable} must be a positive integer, got {text!r}")
    return int(text)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
