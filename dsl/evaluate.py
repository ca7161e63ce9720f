"""Runs specs, and the helper modules that they import.

A generated package uses this at its first call, to find the callables of the specs that it
carries. So it imports nothing of the build.
"""

from __future__ import annotations
import __future__

import builtins
import importlib
import marshal
import os
import posixpath
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from ..common.files import exact_digest, on_disk
from ..common.locks import cached_property, fork_safe_lock
from ..common.root import own
from .vocabulary import WORDS, Call, declarations, python_name

if TYPE_CHECKING:
    import ast

    from ..common.builds import Build

# Beside the copies of the specs, where no module or package can have such a name.
DATA_FOLDER = "data-files"
DATA_INDEX = "data-files.json"

_lock = fork_safe_lock()
_carried: dict[tuple[Path, str], Evaluator] = {}


def callables(
    root: Path, file: str, *, module_prefix: str, build: Build | None = None
) -> dict[tuple[str, str], Callable[..., Any]]:
    """The callables of the UTF-8 spec `root/file`, by operator and role."""
    return {
        (name, role): function
        for declaration in _evaluator(root, module_prefix, build).run(file)
        if declaration.function != "pdef"
        for name in [python_name(declaration)]
        for role, function in _roles(declaration)
    }


def imported(
    root: Path, file: str, target: str, *, module_prefix: str, build: Build | None = None
) -> Callable[..., Any]:
    """Resolves "module:function", where the module may be a helper beside the spec `file`."""
    name, _, attribute = target.partition(":")
    evaluator = _evaluator(root, module_prefix, build)
    folder = PurePosixPath(file).parent
    if evaluator.is_helper(folder, name):
        module: Any = evaluator.import_helper(folder, name.split("."))
    else:
        module = importlib.import_module(own(name))
    function: Callable[..., Any] = reduce(getattr, attribute.split("."), module)
    return function


def role(keyword: str, key: object = None) -> str:
    """The role of the callable given as `keyword`, or as its item `key`."""
    return keyword if key is None else f"{keyword}.{key}"


def data_key(file: str, name: str | os.PathLike[str]) -> str:
    """The path from the specs' root of what the spec or helper `file` calls `name`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), Path(name).as_posix()))


def data_place(key: str) -> str:
    """Where `DATA_FOLDER` has a file. The first folder counts the steps above the specs' root."""
    parts = key.split("/")
    steps = parts.count("..")
    return on_disk("/".join([str(steps), *parts[steps:]]))


def is_within(key: str, other: str) -> bool:
    return f"{key}/".startswith(f"{other}/")


def _roles(declaration: Call) -> Iterator[tuple[str, Callable[..., Any]]]:
    for keyword in ("kernel", "shape", "out_dtype", "samples", "reference"):
        value = declaration.keywords.get(keyword)
        if callable(value):
            yield keyword, value
        elif isinstance(value, (dict, list, tuple)):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((role(keyword, key), item) for key, item in items if callable(item))


def _evaluator(root: Path, prefix: str, build: Build | None) -> Evaluator:
    with _lock:
        evaluator = _carried.get((root, prefix))
        # A package that is imported anew may have been rebuilt, so its helpers are read again.
        if evaluator is None or evaluator.build is not build:
            evaluator = _carried[root, prefix] = Evaluator(root, prefix, build)
        return evaluator


class Evaluator:
    """Runs the files under `root`, as modules whose names start with `prefix`.

    Each module gets an `__import__` of its own, which looks for helpers beside its spec. That
    keeps `sys.path` alone, and two folders' `_kernels` apart. Given a `build` whose folder holds
    `root`, only that build's files exist.
    """

    def __init__(self, root: Path, prefix: str, build: Build | None = None) -> None:
        self.root = root
        self.prefix = prefix
        self.build = build
        self._helpers: dict[PurePosixPath, ModuleType] = {}
        self._data: dict[tuple[str, str], Path] = {}
        # Helpers that are still running. Only their thread sees them, so a child forked by another
        # one runs them afresh.
        self._thread = threading.local()

    def run(self, file: str) -> list[Call]:
        """Runs a spec and returns its declarations."""
        path = PurePosixPath(file)
        name = path.with_name(path.name.replace(".", "_"))
        with _lock:
            return self.execute(self._module(name, path, path.parent), file)

    def execute(self, module: ModuleType, file: str) -> list[Call]:
        declared: list[Call] = []
        token = declarations.set(declared)
        try:
            self.run_statements(module, file)
        finally:
            declarations.reset(token)
        return declared

    def run_statements(self, module: ModuleType, file: str) -> None:
        for code in _cached_code(self.path(file), self._read(file)):
            exec(code, vars(module))

    def data_file(self, file: str, call: Call) -> Path:
        """What `data_file` returns to `file`. A kernel may ask at every call."""
        asked = file, os.fspath(call.name)
        if asked not in self._data:
            self._data[asked] = self._checked_data(*asked)
        return self._data[asked]

    def path(self, file: str | PurePosixPath) -> Path:
        return self.root / on_disk(str(file))

    def find(self, path: PurePosixPath) -> PurePosixPath | None:
        """The file of the module at `path`, which has no suffix."""
        files = (path / "__init__.py", path.with_name(f"{path.name}.py"))
        return next(filter(self._is_file, files), None)

    def is_helper(self, folder: PurePosixPath, name: str) -> bool:
        top = name.partition(".")[0]
        return top.startswith("_") and self._exists(folder / top)

    def import_helper(self, folder: PurePosixPath, parts: Sequence[str]) -> ModuleType:
        """Imports the module with the dotted name `parts`, as the specs in `folder` see it."""
        path = folder.joinpath(*parts)
        with _lock:
            parent = self.import_helper(folder, parts[:-1]) if len(parts) > 1 else None
            running: dict[PurePosixPath, ModuleType] = vars(self._thread).setdefault("running", {})
            if known := self._helpers.get(path) or running.get(path):
                return known
            if parts and not self._exists(path):
                name = ".".join(parts)
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            file = self.find(path) if parts else None
            module = self._module(path, file or path / "__init__.py", folder)
            running[path] = module
            try:
                if file is not None:
                    self.execute(module, str(file))
            finally:
                del running[path]
            if parent is not None:
                setattr(parent, path.name, module)
            self._helpers[path] = module
            return module

    def _checked_data(self, file: str, name: str) -> Path:
        index = self._data_index
        key = data_key(index["originals"].get(file, file), name)
        digests = {x: found for x, found in index["digests"].items() if is_within(x, key)}
        if not digests:
            raise FileNotFoundError(
                f"data_file({name!r}) in {file}: the package does not carry this, since the build "
                "did not see it named. Name the file, or its folder, with a literal."
            )
        for each, expected in digests.items():
            path = self.root / DATA_FOLDER / data_place(each)
            if not path.is_file() or exact_digest(path.read_bytes()) != expected:
                raise RuntimeError(
                    f"data_file({name!r}) in {file}: {path} is missing, or is not from the build "
                    "that was imported. After a new build, restart Python. A wheel has the file "
                    f"only if its package data includes '_specs*/{DATA_FOLDER}/**'."
                )
        return self.root / DATA_FOLDER / data_place(key)

    @cached_property
    def _data_index(self) -> dict[str, dict[str, str]]:
        import json

        if not self._is_file(PurePosixPath(DATA_INDEX)):
            return {"originals": {}, "digests": {}}
        return dict(json.loads(self._read(DATA_INDEX)))

    def _read(self, file: str) -> bytes:
        if self.build:
            return self.build.read(f"{self.root.name}/{file}")
        return self.path(file).read_bytes()

    def _is_file(self, file: PurePosixPath) -> bool:
        if self.build:
            return f"{self.root.name}/{file}" in self.build.digests
        return self.path(file).is_file()

    def _exists(self, path: PurePosixPath) -> bool:
        # A build gives each of its folders an `__init__.py`.
        return self.find(path) is not None or (not self.build and any(self.path(path).glob("*.py")))

    def _module(
        self, name: PurePosixPath, file: PurePosixPath, folder: PurePosixPath
    ) -> ModuleType:
        module = ModuleType(f"{self.prefix}.{'.'.join(name.parts)}")
        hooks = {
            "__import__": partial(self._import, folder, file.parent),
            "__data_file__": partial(self.data_file, str(file)),
        }
        vars(module).update(
            __file__=str(self.path(file)),
            __builtins__={**vars(builtins), **WORDS, **hooks},
        )
        sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by name
        return module

    def _import(
        self,
        folder: PurePosixPath,
        here: PurePosixPath,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: dict[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            package = here.relative_to(folder).parts
            if level > len(package) + 1:
                raise ImportError("a spec can import only the helpers in its own folder")
            parts = [*package[: len(package) + 1 - level], *filter(None, name.split("."))]
        elif self.is_helper(folder, name):
            parts = name.split(".")
        else:
            module = builtins.__import__(own(name), globals, locals, fromlist or (), level)
            return module if fromlist or own(name) == name else sys.modules[own("opdsl")]
        module = self.import_helper(folder, parts)
        for item in fromlist or ():
            if not hasattr(module, item) and self._exists(folder.joinpath(*parts, item)):
                setattr(module, item, self.import_helper(folder, [*parts, item]))
        return module if fromlist else self.import_helper(folder, parts[:1])


def compile_statement(statement: ast.stmt, path: Path, previous: CodeType | None) -> CodeType:
    """Compiles one top-level statement, under the `__future__` imports of the `previous` one.

    Python 3.11 takes quadratic time over a whole module that is full of similar lambdas.
    """
    import ast

    flags = previous.co_flags & __future__.annotations.compiler_flag if previous else 0
    module = ast.Module([statement], [])
    code: CodeType = compile(module, str(path), "exec", flags, dont_inherit=True, optimize=0)
    return code


def _cached_code(path: Path, source: bytes) -> list[CodeType]:
    """A file's statements, kept in `__pycache__` under a hash of its text and place."""
    stamp = MAGIC_NUMBER + source_hash(os.fsencode(path) + source)
    cache = path.parent / "__pycache__" / f"{path.name}.{sys.implementation.cache_tag}.pyc"
    codes: list[CodeType] = []
    with suppress(OSError, EOFError, ValueError, TypeError):
        stored = cache.read_bytes()
        if stored.startswith(stamp):
            return list(marshal.loads(stored[len(stamp) :]))

    import ast
    import warnings

    with warnings.catch_warnings(action="ignore"):  # the build has reported them
        for statement in ast.parse(source.decode("utf-8-sig"), path).body:
            codes.append(compile_statement(statement, path, codes[-1] if codes else None))
    if not sys.dont_write_bytecode:
        with suppress(OSError):
            cache.parent.mkdir(exist_ok=True)
            partial_file = cache.with_suffix(f".{os.getpid()}.pyc")
            partial_file.write_bytes(stamp + marshal.dumps(codes))
            partial_file.replace(cache)
    return codes
