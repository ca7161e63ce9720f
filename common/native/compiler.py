"""Finds the compiled library of a package's native folder, and builds it if it is not there."""

from __future__ import annotations

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

from ..caches import private_cache, write_atomically

BINARIES = "kernels-????????????????-*.so"


class BuildError(RuntimeError):
    """Why a package's library cannot be built."""


def library_name(digest: str) -> str:
    machine = os.uname().machine if hasattr(os, "uname") else "unknown"
    return f"kernels-{digest}-{sys.platform}-{machine}.so"


def library_path(folder: Path, digest: str, *, rebuild: bool = False) -> Path:
    """The library made from the sources in `folder`. `rebuild` replaces one that does not load."""
    path = folder / library_name(digest)
    if not rebuild and _is_whole(path):
        return path
    cache = private_cache("native")
    if not rebuild and cache and _is_whole(cache / path.name):
        return cache / path.name

    from .toolchain import build_library  # slow to import, and seldom needed

    outcome = build_library(folder, digest)
    if outcome.binary is None:
        raise BuildError("\n".join(step.output for step in outcome.steps if step.failed))
    try:
        write_atomically(path, outcome.binary)
        remove_old_libraries(folder, digest)
    except OSError as error:
        try:
            if cache is None:
                raise
            path = cache / path.name
            write_atomically(path, outcome.binary)
        except OSError:
            raise BuildError(
                f"cannot write the library to {folder} ({error.strerror}), or to a private cache; "
                "set XDG_CACHE_HOME to a folder of your own"
            ) from None
    return path


def _is_whole(path: Path) -> bool:
    """Linux's loader refuses most damage, but a file that was cut short crashes the process."""
    try:
        with path.open("rb") as file:
            # An ELF file ends with its table of sections.
            magic, start, size, count = struct.unpack("=4s36xQ10xHH", file.read(62))
            return magic != b"\x7fELF" or bool(start + size * count <= file.seek(0, os.SEEK_END))
    except (OSError, struct.error):
        return False


def remove_old_libraries(folder: Path, digest: str | None) -> list[Path]:
    """Those of the same digest stay, since machines of several kinds may share the folder."""
    old = [path for path in folder.glob(BINARIES) if path.name.split("-")[1] != digest]
    for path in old:
        with suppress(OSError):
            path.unlink()
    return old
