"""Reads the files that specs name with `data_file`, and notices those that they read without it."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ..common.files import MANIFEST, from_disk, on_disk
from .checks.report import Report, Site, Span
from .diagnostics import Diagnostic, Problem, suggest
from .evaluate import data_key, data_place, is_within
from .sources import SUFFIXES, Source, Unusable
from .vocabulary import Call

MAX_DATA_SIZE = 100 * 2**20

# An audit hook slows its process for good, so only a spec that might read a file gets one.
_MAY_READ = re.compile(r"__file__|\b\w*(?:open|load|read|file|txt|memmap|path)\w*\s*\(", re.I)
_on_open: ContextVar[Callable[[str], None] | None] = ContextVar("on_open", default=None)


@contextmanager
def opens_go_to(note: Callable[[str], None] | None) -> Iterator[None]:
    """Tells `note` of each file that is opened to be read. The build's own reads go to None."""
    token = _on_open.set(note)
    try:
        yield
    finally:
        _on_open.reset(token)


class _Refused(Exception):
    """The arguments are a code, the reason and the help."""


class DataFiles:
    """`files` has what was read, by its POSIX path from `root`, which may start with `..`.

    `named` has the files and folders that were asked for, even missing ones. A spec is given
    copies, as it will be in the package, so that what would fail there fails in the build.
    """

    def __init__(self, root: Path, report: Report, cleanup: ExitStack) -> None:
        self.root = root
        self.files: dict[str, bytes] = {}
        self.named: set[Path] = set()
        self._report = report
        self._cleanup = cleanup
        self._copies: Path | None = None
        self._room = MAX_DATA_SIZE
        self._called: set[ast.Call | None] = set()
        self._opened: list[tuple[str, Span, Path]] = []

    def path(self, key: str) -> Path:
        return Path(os.path.normpath(self.root / on_disk(key)))

    @opens_go_to(None)
    def give(self, file: str, call: Call) -> Path:
        """What `data_file` returns to `file` during the build."""
        sites = self._report.sites(call)
        self._called.add(sites[0].node)
        literals = (
            site.span(node)
            for site in sites
            if site.node and (node := self._report.literal(call.name, site.node))
        )
        key = self._carry(file, call.name, next(literals, sites[0].span()))
        if self._copies is None:
            folder = tempfile.TemporaryDirectory(prefix="opdsl-", ignore_cleanup_errors=True)
            self._copies = Path(self._cleanup.enter_context(folder))
        for each in self.files:
            if is_within(each, key) and not (copy := self._copies / data_place(each)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self.files[each])
        return self._copies / data_place(key)

    def watching(self, source: Source) -> AbstractContextManager[None]:
        """Notes the files that are opened while `source` runs."""
        if _MAY_READ.search("\n".join(source.lines)):
            _install_hook()
        return opens_go_to(functools.partial(self._note, source.file))

    def carry_unreached(self, source: Source) -> None:
        """Carries what is named by code that did not run in the build, such as a kernel."""
        for node in _data_file_calls(source):
            arguments = [*node.args, *(each.value for each in node.keywords)]
            if node in self._called or len(arguments) != 1:
                continue
            span = _span(source, arguments[0])
            if isinstance(name := arguments[0], ast.Constant):
                try:
                    self._carry(source.file, name.value, span)
                except Unusable:
                    continue
            elif not self._report.may_be_skipped("data_file"):
                message = "the build cannot tell which file this is, so it may not be carried"
                help = "name the file, or its folder, with a literal: data_file('tables') / name"
                self._add(Problem.UNKNOWN_DATA_FILE, message, span, help)

    def warn_of_others(self, carried: Collection[Source], native: Collection[Path]) -> None:
        """Warns of files that the package will lack when it runs the `carried` sources."""
        files = {source.file for source in carried}
        found: dict[Span, Path] = {}
        for running, span, path in self._opened:
            if running in files:
                found.setdefault(span, path)
        known = [*self.named, *native, *(path for *_, path in self._opened)]
        for source in carried:
            for span, path in self._mentioned(source):
                if not any(x.is_relative_to(path) or path.is_relative_to(x) for x in known):
                    found.setdefault(span, path)
        for span, path in found.items():
            name = Path(os.path.relpath(path, self.path(span[0].file).parent)).as_posix()
            message = f"{name!r} is read without data_file, so the package will not find it"
            self._add(Problem.FILE_NOT_CARRIED, message, span, f"write data_file({name!r})")

    def _add(self, code: Problem, message: str, span: Span, help: str) -> Diagnostic:
        self._report.add(diagnostic := Diagnostic(code, message, span[0], help, span[1]))
        return diagnostic

    def _carry(self, file: str, name: object, span: Span) -> str:
        try:
            if not isinstance(name, str | os.PathLike) or not isinstance(os.fspath(name), str):
                reason = f"it takes a path, not {type(name).__name__}"
                raise _Refused(Problem.WRONG_TYPE, reason, "write it like 'tables/t.csv'")
            if Path(name).anchor:
                reason = f"{os.fspath(name)!r} is absolute"
                help = "start from this file's folder, like 'tables/t.csv'"
                raise _Refused(Problem.DATA_FILE, reason, help)
            key = data_key(file, name)
            self._read(key, Path(name).as_posix())
        except _Refused as refused:
            code, reason, help = refused.args
            raise Unusable(self._add(code, f"data_file: {reason}", span, help)) from None
        return key

    def _read(self, key: str, name: str) -> None:
        top = self.path(key)
        _check_name(key)
        self.named.add(top)
        if self.root.is_relative_to(top):
            reason = f"the folder {name!r} holds the specs themselves"
            raise _Refused(Problem.DATA_FILE, reason, "name its files, or a folder inside it")
        if not os.path.exists(top):
            beside = os.listdir(top.parent) if os.access(f"{top.parent}/.", os.R_OK) else []
            help = suggest(top.name, beside, "the path starts at the folder of this file")
            raise _Refused(Problem.DATA_FILE, f"there is no file or folder {name!r}", help)
        try:
            paths = list(_walk(top))
            for path in paths:
                inner = from_disk(path.relative_to(top).as_posix())
                self._read_file(key if path == top else f"{key}/{inner}", path)
        except OSError as error:
            reason = f"cannot read {error.filename}: {error.strerror}"
            raise _Refused(Problem.DATA_FILE, reason, "check its path and permissions") from None
        if not paths:
            help = "names that start with '.' are left out"
            raise _Refused(Problem.DATA_FILE, f"the folder {name!r} holds no file", help)

    def _read_file(self, key: str, path: Path) -> None:
        if key in self.files:
            return
        _check_name(key)
        if not path.is_file():
            raise OSError(0, "it is not a regular file", str(path))
        if path.stat().st_size > self._room:
            reason = f"with {key!r}, the data is over the limit of {MAX_DATA_SIZE >> 20} MiB"
            help = "have the caller pass so large a table as an input"
            raise _Refused(Problem.LIMIT, reason, help)
        self.files[key] = path.read_bytes()
        self._room -= len(self.files[key])

    def _note(self, running: str, name: str) -> None:
        call = Call("open", (), {})
        sites = self._report.sites(call)
        # What a library reads while it is imported is its own affair.
        if not sites or any("importlib" in code.co_filename for code, _ in call.stack):
            return
        path = Path(os.path.abspath(name))
        if str(path) not in self._report.sources and self._is_own(name, path, sites):
            self._opened.append((running, sites[0].span(), path))

    def _is_own(self, name: str, path: Path, sites: list[Site]) -> bool:
        """Whether a file belongs to the project, and not to a library or the system."""
        others = [
            Path(sys.prefix),
            Path(sys.base_prefix),
            *filter(None, [self._copies]),
        ]
        if not os.path.isfile(path) or any(
            path.is_relative_to(x) and not self.root.is_relative_to(x) for x in others
        ):
            return False
        if not os.path.isabs(name) or path.resolve().is_relative_to(self.root.resolve()):
            return True
        related = path.parts[:2] == self.root.parts[:2] and "site-packages" not in path.parts
        return related and any(_mentions(site.source, "__file__") for site in sites)

    def _mentioned(self, source: Source) -> Iterator[tuple[Span, Path]]:
        """Literals that name something beside a file that uses `__file__`. A kernel may read it."""
        if not _mentions(source, "__file__"):
            return
        nodes = list(ast.walk(source.tree))
        joined = {part for node in nodes for part in _path_parts(node)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                name = text.lstrip("/")  # as in f"{here}/t.csv"
                if not name.isprintable() or name.endswith(SUFFIXES):
                    continue
                path = self.path(data_key(source.file, name))
                if self.root.is_relative_to(path):  # such as "..", which holds the specs
                    continue
                # Any word may happen to name a folder, or a file with no suffix.
                if os.path.exists(path) if node in joined else "." in name and os.path.isfile(path):
                    yield _span(source, node), path


def _path_parts(node: ast.AST) -> list[ast.expr]:
    """What this node joins to a path."""
    match node:
        case ast.BinOp(op=ast.Div(), right=part):
            return [part]
        case ast.Call(func=ast.Attribute(attr="join" | "joinpath"), args=parts):
            return parts
    return []


def _check_name(key: str) -> None:
    if not key.isprintable():
        reason = f"the name {key!r} is not printable UTF-8"
        raise _Refused(Problem.DATA_FILE, reason, "rename it")
    if any(part.startswith(".") and part.strip(".") for part in key.split("/")):
        reason = f"{key!r} is hidden, and packaging tools would leave it out"
        raise _Refused(Problem.DATA_FILE, reason, "rename it so that no part starts with '.'")


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files at `path`, past hidden ones, generated output and links that lead in a circle."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above and not (path / MANIFEST).exists():
        for child in sorted(path.iterdir()):
            if not child.name.startswith((".", "__pycache__")):
                yield from _walk(child, (*above, real))


def _mentions(source: Source, word: str) -> bool:
    return any(word in line for line in source.lines)


def _span(source: Source, node: ast.expr) -> Span:
    return source.span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def _data_file_calls(source: Source) -> list[ast.Call]:
    if not _mentions(source, "data_file"):
        return []
    spellings = {"data_file", "dsl.data_file", "opdsl.dsl.data_file"}
    for node in ast.walk(source.tree):
        match node:
            case ast.ImportFrom(module="opdsl.dsl"):
                spellings |= {x.asname for x in node.names if x.name == "data_file" and x.asname}
            case ast.ImportFrom(names=names) if any(x.name == "data_file" for x in names):
                spellings.discard("data_file")
            case ast.FunctionDef(name="data_file") | ast.Name(id="data_file", ctx=ast.Store()):
                spellings.discard("data_file")  # the file has one of its own
    calls = (x for x in source.calls.values() if isinstance(x.func, ast.Name | ast.Attribute))
    return [call for call in calls if ast.unparse(call.func) in spellings]


@functools.cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (note := _on_open.get()):
            name, _, flags = arguments
            if not isinstance(name, int) and not flags & (os.O_WRONLY | os.O_CREAT):
                note(os.fsdecode(name))

    sys.addaudithook(hook)
