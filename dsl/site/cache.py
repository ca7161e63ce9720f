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

_TOOLS = ("sphinx", "docutils", "furo", "pygments", "sphinx-copybutton")
_FOLDERS_KEPT = 16
_SURELY_IDLE_SECONDS = 3600


@contextlib.contextmanager
def working_folder(out: Path) -> Iterator[Path]:
    """The folder for builds into `out`, whose lock the caller holds."""
    root = _private_root()
    if root is None:
        with tempfile.TemporaryDirectory(prefix="opdsl-site-") as temporary:
            yield Path(temporary).resolve()
        return
    entry = root / hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:16]
    folder, seal = entry / "work", entry / "seal"
    if not (seal.is_file() and seal.read_bytes() == _checksum(folder)):
        shutil.rmtree(entry, ignore_errors=True)
    seal.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    _evict(root)
    yield folder
    seal.write_bytes(_checksum(folder))


def files_in(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each file below `folder`, in a fixed order: its relative POSIX path and its content."""
    for parent, _, names in sorted(os.walk(folder)):
        prefix = Path(parent).relative_to(folder).as_posix()
        for name in sorted(names):
            with open(os.path.join(parent, name), "rb") as file:
                yield f"{prefix}/{name}".removeprefix("./"), file.read()


def _private_root() -> Path | None:
    """Sphinx unpickles what it finds, so nobody else may be able to write there."""
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opdsl", "site")
        root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.mkdir(mode=0o700, exist_ok=True)
        status = root.stat()
    except (OSError, RuntimeError):
        return None
    shared = sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if shared or not os.access(root, os.W_OK) else root.resolve()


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
