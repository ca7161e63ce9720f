"""Sphinx's working folder, kept between builds in the user's cache rather than in the output.

A finished build seals the folder with a checksum of its files and of the code that made them.
One that does not match its seal, after a kill, an upgrade or damage, is emptied before use.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from ...common.caches import cache_home

_TOOLS = ("sphinx", "docutils", "furo", "pygments", "sphinx-copybutton")
_FOLDERS_KEPT = 16
_SURELY_IDLE_SECONDS = 3600


@contextlib.contextmanager
def working_folder(out: Path) -> Iterator[Path]:
    """The folder for builds into `out`, whose lock the caller holds."""
    try:
        entry = _open_entry(out)
    except (OSError, RuntimeError):  # no home, or no room or rights there: only rebuilds suffer
        entry = None
    if entry is None:
        with tempfile.TemporaryDirectory(prefix="opdsl-site-") as temporary:
            yield Path(temporary).resolve()
        return
    yield entry / "work"
    with contextlib.suppress(OSError):
        (entry / "seal").write_bytes(_checksum(entry / "work"))


def files_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each file below `folder`, in a fixed order: its relative POSIX path and its content."""
    for parent, _, names in sorted(os.walk(folder)):
        prefix = Path(parent).relative_to(folder).as_posix()
        for name in sorted(names):
            with open(os.path.join(parent, name), "rb") as file:
                yield f"{prefix}/{name}".removeprefix("./"), file.read()


def _open_entry(out: Path) -> Path | None:
    """The cache's entry for `out`, unsealed, with a working folder that is intact or empty."""
    root = (cache_home().expanduser() / "site").resolve()
    root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    root.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(root):
        return None
    entry = root / hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:16]
    folder, seal = entry / "work", entry / "seal"
    if seal.is_file() and seal.read_bytes() == _checksum(folder):
        seal.unlink()
    else:
        shutil.rmtree(entry, ignore_errors=True)
        folder.mkdir(parents=True)
    _evict(root)
    return entry


def _is_private(folder: Path) -> bool:
    """Sphinx unpickles what it finds, so nobody else may be able to write there."""
    status = folder.stat()
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _checksum(folder: Path) -> bytes:
    code = [item for item in files_in(Path(__file__).parent) if "__pycache__" not in item[0]]
    digest = hashlib.sha256(repr((sys.version, str(folder), *map(version, _TOOLS))).encode())
    for files in (code, files_in(folder)):
        for name, data in files:
            digest.update(f"{name!a} {len(data)} {zlib.crc32(data)}\n".encode())
    return digest.hexdigest().encode()


def _evict(root: Path) -> None:
    with contextlib.suppress(OSError):  # another build may be evicting too
        entries = sorted((entry.stat().st_mtime, entry) for entry in root.iterdir())
        for used, entry in entries[:-_FOLDERS_KEPT]:
            if used < time.time() - _SURELY_IDLE_SECONDS:
                shutil.rmtree(entry)
