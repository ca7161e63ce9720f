"""From C source to a loaded library, through the system's compiler and a cache on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from ....common.locks import fork_safe_lock
from .settings import Settings

# Never -ffast-math: loading such a library flushes subnormals to zero in the whole process.
_FLAGS = ["-O2", "-shared", "-fPIC", "-pthread", "-fopenmp-simd", "-fno-fast-math"]
_FLAGS += ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
_FLAGS += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
# The first that the compiler accepts is used.
_TUNINGS = (("-march=native", "-mprefer-vector-width={bits}"), ("-mcpu=native",), ())
_TIMEOUT_SECONDS = 120
_DIGEST_BYTES = 32

_lock = fork_safe_lock()


class Unavailable(Exception):
    """Why a region cannot run in C."""


@functools.cache
def source_of(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def load(source: str, settings: Settings, vector_bits: int = 256) -> ctypes.PyDLL:
    if settings.compiler is None:
        raise Unavailable("C is switched off")
    with _lock:
        library = _load_once(source, settings._replace(threads=1), vector_bits)
    if isinstance(library, str):
        raise Unavailable(library)
    return library


@functools.lru_cache(maxsize=1024)
def _load_once(source: str, settings: Settings, vector_bits: int) -> ctypes.PyDLL | str:
    """The library, or what went wrong, which is not tried again."""
    try:
        command = shlex.split(settings.compiler or "")
        if os.name != "posix" or not command or (program := shutil.which(command[0])) is None:
            return f"no C compiler ({settings.compiler}) was found"
        command[0] = os.path.abspath(program)
        cache = _Cache(settings.cache, settings.cache_bytes)
        tunings = [[flag.format(bits=vector_bits) for flag in tuning] for tuning in _TUNINGS]
        key = _key(source, command, tunings)
        # The library is loaded from a copy, so nothing that happens to the cache can reach it.
        with _build_folder(cache.folder) as folder:
            path = Path(folder, f"{key}.so")
            if (binary := cache.read(key)) is not None:
                path.write_bytes(binary)
                with contextlib.suppress(OSError):
                    return ctypes.PyDLL(str(path))
            _build(command, tunings, source, path)
            library = ctypes.PyDLL(str(path))
            cache.write(key, path)
            return library
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        return f"the C compiler failed ({error})"


@contextlib.contextmanager
def _build_folder(parent: Path | None) -> Iterator[str]:
    """Not a `TemporaryDirectory`, which a forked child would remove as it exits."""
    folder = tempfile.mkdtemp(prefix="build-", dir=parent)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _build(command: list[str], tunings: list[list[str]], source: str, target: Path) -> None:
    target.with_name("source.c").write_text(source)
    for tuning in tunings:
        done = subprocess.run(
            [*command, *_FLAGS, *tuning, "source.c", "-o", str(target), "-lm"],
            cwd=target.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
        if done.returncode == 0:
            return
    complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    raise subprocess.SubprocessError(complaint or f"exit status {done.returncode}")


def _key(source: str, command: list[str], tunings: list[list[str]]) -> str:
    program = os.stat(command[0])
    compiler = command, os.path.realpath(command[0]), program.st_size, program.st_mtime_ns
    parts = source, compiler, _FLAGS, tunings, _processor()
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def _processor() -> list[str]:
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(1 << 14).partition("\n\n")[0].splitlines()
    except OSError:
        first = []
    details = [line for line in first if line.startswith(("model", "flags", "Features", "CPU p"))]
    return [platform.machine(), *(details or [platform.node()])]


class _Cache:
    """Each entry is a digest and then a library. `folder` is None if there is no private one."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._limit = limit
        self.folder: Path | None = None
        with contextlib.suppress(OSError, RuntimeError):  # the latter: there is no home
            folder = folder.expanduser().absolute()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            private = status.st_uid == os.getuid() and not status.st_mode & 0o077
            self.folder = folder if private and os.access(folder, os.W_OK) else None

    def read(self, key: str) -> bytes | None:
        if self.folder is None:
            return None
        try:
            entry = (self.folder / f"{key}.kernel").read_bytes()
            os.utime(self.folder / f"{key}.kernel")
        except OSError:
            return None
        digest, binary = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        return binary if digest == _digest(key, binary) else None

    def write(self, key: str, library: Path) -> None:
        """An entry appears whole or not at all. Failing to keep it is no reason to stop."""
        if self.folder is not None:
            with contextlib.suppress(OSError):
                draft, binary = library.with_name("entry"), library.read_bytes()
                draft.touch(0o600)
                draft.write_bytes(_digest(key, binary) + binary)
                draft.replace(self.folder / f"{key}.kernel")
                self._prune(self.folder)

    def _prune(self, folder: Path) -> None:
        """Keep the entries that were used last, and clear up after builds that were killed."""
        entries = [(path.stat(), path) for path in folder.glob("*.kernel")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > self._limit:
                path.unlink(missing_ok=True)
        for path in folder.glob("build-*"):
            if time.time() - path.stat().st_mtime > 10 * _TIMEOUT_SECONDS:
                shutil.rmtree(path, ignore_errors=True)


def _digest(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()
