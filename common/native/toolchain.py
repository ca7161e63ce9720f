"""Compiles and links a native folder with the system's compiler, through a cache of objects."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ..caches import private_cache, write_atomically
from ..files import digest as digest_of
from ..files import from_disk, on_disk
from .baseline import for_baseline
from .recipe import RECIPE, Recipe, Unit

_FLAGS = ["-O3", "-fPIC", "-fvisibility=hidden", "-fexceptions", "-pthread", "-ffp-contract=off"]
_FLAGS += ["-fno-math-errno", "-fno-trapping-math"]
_FLAGS += ["-ftabstop=1"]  # so that a message's column counts characters
# Compilers only warn of these, but each ends in a crash or a wrong value.
_FLAGS += ["-Werror=return-type"]
_C_FLAGS = ["-std=gnu11", "-Werror=implicit-function-declaration", "-Werror=int-conversion"]
_C_FLAGS += ["-Werror=incompatible-pointer-types"]
_CPP_FLAGS = ["-std=gnu++17"]
_NO_UNDEFINED = "-Wl,-undefined,error" if sys.platform == "darwin" else "-Wl,-z,defs"
# Linking with one of these adds code that flushes subnormals to zero in the whole process.
_FLUSHING = {"-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-mdaz-ftz", "-ffp-model=fast"}
_CACHE_BYTES = 256 * 2**20


class Step(NamedTuple):
    """What one stage printed. `unit` is the one that was compiled."""

    stage: Literal["prepare", "compile", "link"]
    output: str
    failed: bool
    unit: Unit | None = None


class Outcome(NamedTuple):
    """`binary` is None if a step failed."""

    binary: bytes | None
    steps: Sequence[Step]


class _CannotStart(Exception):
    pass


def build_library(folder: Path, digest: str, *, portable: bool = False) -> Outcome:
    """Builds the sources in `folder`, provided that they have this digest. It only reads there.

    A `portable` library ignores every flag that asks for a particular processor.
    """
    # Not a `TemporaryDirectory`, which a forked child would remove as it exits.
    work = None
    try:
        work = Path(tempfile.mkdtemp(prefix="opdsl-")).absolute()
        return _Build(_copy(folder, digest, work), work, portable).run()
    except (_CannotStart, OSError) as error:
        return Outcome(None, [Step("prepare", str(error), failed=True)])
    finally:
        if work:
            shutil.rmtree(work, ignore_errors=True)


def _copy(folder: Path, digest: str, work: Path) -> Recipe:
    """Compiling checked copies keeps a build that rewrites `folder` meanwhile out of the result."""

    def read(name: str, expected: str) -> bytes:
        path = folder / on_disk(name)
        if path.is_file() and digest_of(data := path.read_bytes()) == expected:
            return data
        state = "has changed since the package was built" if path.exists() else "is missing"
        raise _CannotStart(
            f"{path} {state}; run `opdsl build` or install the package again, and restart Python"
        )

    recipe = Recipe.loads(read(RECIPE, digest))
    for name, expected in recipe.files.items():
        copy = work / on_disk(name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(read(name, expected))
    return recipe


class _Compiler(NamedTuple):
    """`identity` changes when the program is upgraded, or told to search other folders."""

    command: list[str]
    flags: list[str]
    identity: object

    @staticmethod
    def find(*, cpp: bool) -> _Compiler:
        language, variable, default = ("C++", "CXX", "c++") if cpp else ("C", "CC", "cc")
        if os.name != "posix":
            raise _CannotStart("native kernels need Linux or macOS; on Windows, use WSL")
        name, *arguments = _words(variable) or [default]
        if (program := shutil.which(name)) is None:
            raise _CannotStart(
                f"there is no {language} compiler: {name!r} was not found; install GCC or Clang, "
                f"or name one in the environment variable {variable}"
            )
        # After a launcher such as ccache, the compiler is an argument.
        programs = [program, *filter(None, map(shutil.which, arguments))]
        paths = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "SDKROOT")
        identity = [*map(_stamp, programs), *map(os.environ.get, paths), os.uname().machine]
        flags = _words("CPPFLAGS") + _words("CXXFLAGS" if cpp else "CFLAGS")
        return _Compiler([os.path.abspath(program), *arguments], flags, identity)


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise _CannotStart(f"cannot read the environment variable {variable}: {error}") from None


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Build:
    """One build, in the folder `work`. Paths are relative, so its results serve any other."""

    def __init__(self, recipe: Recipe, work: Path, portable: bool) -> None:
        self.recipe = recipe
        self.portable = portable
        self.work = work
        languages = sorted({unit.is_cpp for unit in recipe.units})
        self.compilers = {cpp: _Compiler.find(cpp=cpp) for cpp in languages}
        self.cache = _Cache()

    def run(self) -> Outcome:
        objects = [f"{number}.o" for number in range(len(self.recipe.units))]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            steps = list(pool.map(self.compile, self.recipe.units, objects))
        if not any(step.failed for step in steps):
            steps.append(self.link(objects, "library.so"))
        self.cache.prune()
        failed = any(step.failed for step in steps)
        return Outcome(None if failed else (self.work / "library.so").read_bytes(), steps)

    def compile(self, unit: Unit, target: str) -> Step:
        compiler, files = self.compilers[unit.is_cpp], self.recipe.files
        command = [*compiler.command, *_FLAGS, *(_CPP_FLAGS if unit.is_cpp else _C_FLAGS)]
        command += [*compiler.flags, *unit.flags, "-c", unit.file]
        command = for_baseline(command) if self.portable else command
        key = _hash(compiler.identity, command, files[unit.file], files[unit.source])
        entry = self.cache.read(key)
        if entry and entry.state == self.state_of(entry.headers):
            (self.work / target).write_bytes(entry.data)
            return Step("compile", entry.output, False, unit)
        output, failed = self.execute([*command, "-MD", "-MF", f"{target}.d"], target)
        if not failed and (rule := self.work / f"{target}.d").exists():
            headers = _prerequisites(os.fsdecode(rule.read_bytes()))
            data = (self.work / target).read_bytes()
            self.cache.write(key, _Entry(headers, self.state_of(headers), output, data))
        return Step("compile", output, failed, unit)

    def state_of(self, headers: Sequence[str]) -> str:
        """Carried files count by their last name, since a new one may hide another header."""
        names = {from_disk(os.path.basename(header)) for header in headers}
        carried = [x for x in self.recipe.files.items() if os.path.basename(x[0]) in names]
        return _hash(carried, [_stamp(header) for header in headers if os.path.isabs(header)])

    def link(self, objects: Sequence[str], target: str) -> Step:
        compiler = self.compilers[max(self.compilers)]
        # Some options, such as -fopenmp and -fsanitize, bring a library of their own.
        shared = [x for unit in self.recipe.units for x in unit.flags if x.startswith("-f")]
        shared += [x for x in self.compilers[False].flags if x.startswith("-f")]
        outside = [*_words("LDFLAGS"), *self.recipe.link]
        command = [*compiler.command, *compiler.flags, *shared, "-shared", "-pthread"]
        command += [_NO_UNDEFINED, *objects, *outside, "-lm", "-ldl"]
        command = [word for word in command if word not in _FLUSHING]
        command = for_baseline(command) if self.portable else command
        key = _hash(compiler.identity, command, [(self.work / x).read_bytes() for x in objects])
        if entry := self.cache.read(key):
            (self.work / target).write_bytes(entry.data)
            return Step("link", entry.output, False)
        output, failed = self.execute(command, target)
        if not failed and not outside:  # there is no telling when another's library changes
            self.cache.write(key, _Entry([], "", output, (self.work / target).read_bytes()))
        return Step("link", output, failed)

    def execute(self, command: Sequence[str], target: str) -> tuple[str, bool]:
        """What the command printed, and whether it failed."""
        done = subprocess.run(
            [*map(on_disk, command), "-o", target],
            cwd=self.work,
            env=os.environ | {"LC_ALL": "C"},  # the build reads the messages
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = re.sub(r"\x1b\[[\d;]*[mK]", "", done.stdout.decode(errors="replace")).strip()
        if done.returncode == 0 and (self.work / target).exists():
            return output, False
        return output or f"{command[0]} made no file, and ended with status {done.returncode}", True


def _prerequisites(rule: str) -> list[str]:
    """The files in a rule that the compiler wrote for make."""
    words = re.findall(r"(?:\\[ #]|[^ \t\n])+", rule.replace("\\\n", " ").partition(":")[2])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class _Entry(NamedTuple):
    """A compiler's result. It holds while `state` is that of `headers`."""

    headers: list[str]
    state: str
    output: str
    data: bytes


class _Cache:
    """Each file is a checksum, a line of JSON and the data. A build can do without any of them."""

    def __init__(self) -> None:
        self._folder = private_cache("objects")
        self._grown = False

    def read(self, key: str) -> _Entry | None:
        if self._folder is None:
            return None
        try:
            checksum, _, body = (self._folder / key).read_bytes().partition(b"\n")
            os.utime(self._folder / key)
        except OSError:
            return None
        if checksum.decode("latin-1") != hashlib.sha256(body).hexdigest():
            return None
        head, _, data = body.partition(b"\n")
        headers, state, output = json.loads(head)
        return _Entry(headers, state, output, data)

    def write(self, key: str, entry: _Entry) -> None:
        if self._folder is not None:
            body = json.dumps(entry[:-1]).encode() + b"\n" + entry.data
            checksum = hashlib.sha256(body).hexdigest().encode()
            with suppress(OSError):
                write_atomically(self._folder / key, checksum + b"\n" + body)
            self._grown = True

    def prune(self) -> None:
        """Keeps the entries that were used last."""
        if self._folder is not None and self._grown:
            with suppress(OSError):
                entries = [(path.stat(), path) for path in self._folder.iterdir()]
                total = 0
                for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
                    total += status.st_size
                    if total > _CACHE_BYTES:
                        path.unlink(missing_ok=True)
