"""Specs in; a registry and every finding out."""

from __future__ import annotations

import ast
import gc
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType

from . import diagnostics, sources
from .checks import Spec, check, check_file_names
from .checks.report import Report
from .data_files import DataFiles, opens_go_to
from .diagnostics import Diagnostic, Problem, suggest
from .emit.binding import callables
from .evaluate import Evaluator, compile_statement
from .model import ImportedCallable, Location, Registry
from .native_sources import NativeSources, decoded
from .registry_json import builtin_registry
from .settings import BUILTIN_PACKAGE, shortest
from .sources import Source, Unusable
from .vocabulary import WORDS, Call

_loads = itertools.count()


@dataclass(frozen=True)
class Loaded:
    """What a load found. `registry` is None if any finding is an error.

    `paths` and `texts` give each file that was read by its key in the registry. `specs` are the
    files and folders that were asked for, and `wanted` the other paths that a build depends on:
    those that `data_file` named, even missing ones, and the C files that were not found.
    """

    registry: Registry | None
    diagnostics: list[Diagnostic]
    paths: dict[str, Path]
    texts: Mapping[str, Sequence[str]]
    specs: tuple[Path, ...]
    wanted: tuple[Path, ...] = ()

    def render(self, diagnostic: Diagnostic, *, colour: bool = False) -> str:
        at = diagnostic.location
        lines = self.texts.get(at.file, ()) if at else ()
        line = lines[at.line - 1] if at and 0 < at.line <= len(lines) else None
        return diagnostics.render(
            diagnostic, self._shown(at.file) if at else None, line, colour=colour
        )

    def as_json(self, diagnostic: Diagnostic) -> dict[str, object]:
        at = diagnostic.location
        return {
            "code": str(diagnostic.code),
            "severity": diagnostic.severity,
            "message": diagnostic.message,
            "help": diagnostic.help,
            "file": at and self._shown(at.file),
            "line": at and at.line,
            "column": at and at.column,
        }

    def _shown(self, file: str) -> str:
        return str(shortest(self.paths.get(file, Path(file))))


def load(
    paths: Sequence[Path],
    *,
    package: str,
    progress: Callable[[str, int, int], None] | None = None,
) -> Loaded:
    """Evaluates and checks the specs at `paths`, which are to become `package`."""
    report = Report()
    progress = progress or (lambda stage, done, total: None)

    def unreadable(error: OSError) -> None:
        message = f"cannot search {error.filename}: {error.strerror}"
        report.add(Diagnostic(Problem.UNREADABLE, message, None, "check its permissions"))

    root, files = sources.discover(paths, unreadable)
    if not files:
        message = f"there is no spec in {', '.join(map(str, paths))}"
        help = "a spec is a .py or .oprdecl file whose name starts with neither '_' nor '.'"
        report.add(Diagnostic(Problem.NO_SPECS, message, None, help))

    cleanup = ExitStack()
    data = DataFiles(root, report, cleanup)
    reader, natives = _Reader(root, report, data), NativeSources(root)
    with cleanup, _contained(reader.prefix):
        builtins = {} if package == BUILTIN_PACKAGE else builtin_registry().ops
        registry = check(reader.specs(files, progress), builtins, natives, report, progress)
        reader.carry_helpers(registry)
        reader.carry_data(registry, files, list(map(natives.path, natives.files)))
        check_file_names([*reader.texts, *natives.files, *data.files], report)
        paths_read = {file: reader.path(file) for file in sorted(reader.parsed)}
        paths_read |= {file: natives.path(file) for file in natives.files}
        paths_read |= {file: data.path(file) for file in data.files}
        # Freed now, the syntax trees are never scanned by the garbage collector.
        found = report.close()
        reader.parsed.clear()

    texts = dict(sorted(reader.texts.items()))
    native = dict(sorted(natives.files.items()))
    registry = replace(registry, sources=texts, native_sources=native, native_depth=natives.depth)
    registry = replace(registry, data_files=dict(sorted(data.files.items())))
    texts = texts | {file: decoded(code) for file, code in native.items()}
    failed = any(diagnostic.severity == "error" for diagnostic in found)
    return Loaded(
        None if failed else registry,
        found,
        paths_read,
        {file: text.split("\n") for file, text in texts.items()},
        tuple(Path(os.path.abspath(path)) for path in paths),
        tuple(sorted({*data.named, *natives.missing})),
    )


@contextmanager
def _contained(prefix: str) -> Iterator[None]:
    """Undoes what running specs does to the process, and sends what they print to stderr."""

    def forget_modules() -> None:
        for name in [name for name in sys.modules if name.startswith(f"{prefix}.")]:
            del sys.modules[name]

    def flush() -> None:
        with suppress(AttributeError, OSError, ValueError):
            sys.__stdout__.flush()  # type: ignore[union-attr]

    with ExitStack() as undo:
        undo.callback(forget_modules)
        undo.callback(os.chdir, os.getcwd())
        undo.enter_context(redirect_stdout(sys.stderr))
        with suppress(OSError):  # a child process or C code writes to the descriptor
            flush()
            stdout = os.dup(1)
            undo.callback(os.close, stdout)
            undo.callback(os.dup2, stdout, 1)
            undo.callback(flush)
            os.dup2(2, 1)
        if gc.isenabled():  # syntax trees make no garbage, yet would set off many collections
            gc.disable()
            undo.callback(gc.enable)
        yield


class _Reader(Evaluator):
    """Runs specs one statement at a time, and goes on after one that fails."""

    def __init__(self, root: Path, report: Report, data: DataFiles) -> None:
        super().__init__(root, f"_opdsl_specs_{next(_loads)}")
        self.report = report
        self.data = data
        self.texts: dict[str, str] = {}
        self.parsed: dict[str, Source | Unusable] = {}
        self._spec = ""

    def specs(self, files: Sequence[str], progress: Callable[[str, int, int], None]) -> list[Spec]:
        specs = []
        for done, self._spec in enumerate(files, 1):
            try:
                specs.append(Spec(self._source(self._spec), self.run(self._spec)))
            except Unusable:
                self.report.skipped(self.texts.get(self._spec, ""))
            progress("reading specs", done, len(files))
        return specs

    def execute(self, module: ModuleType, file: str) -> list[Call]:
        with self.data.watching(self._source(file)):
            declared = super().execute(module, file)
        if file != self._spec:
            for call in declared:
                message = f"the helper {file} calls {call.function} when it is imported"
                help = "move the call to a spec, or into a function that a spec calls"
                at, width = self.report.sites(call)[0].span()
                self.report.add(Diagnostic(Problem.DECLARED_IN_HELPER, message, at, help, width))
                self.report.skipped(self.texts[file])
        return declared

    def run_statements(self, module: ModuleType, file: str) -> None:
        source, path = self._source(file), self.path(file)
        code: CodeType | None = None
        spoilt: set[str] = set()  # names that a failed statement would have bound or changed
        for statement in source.tree.body:
            try:
                code = compile_statement(statement, path, code)
                exec(code, vars(module))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                if file != self._spec:
                    raise
                if not _follows_from(error, spoilt):
                    self.report.add(self._failure(error, source, statement))
                spoilt |= _bound_by(statement)
                lines = source.lines[statement.lineno - 1 : statement.end_lineno]
                self.report.skipped("\n".join(lines))

    def data_file(self, file: str, call: Call) -> Path:
        return self.data.give(file, call)

    def carry_data(self, registry: Registry, specs: Sequence[str], native: list[Path]) -> None:
        """Reads the data files that only a kernel names, and warns of files that get left out."""
        parsed = [source for source in self.parsed.values() if isinstance(source, Source)]
        for source in parsed:
            self.data.carry_unreached(source)
        # Only a spec with a callable is run again, away from its folder, and so are its helpers.
        ops = registry.ops.values()
        again = {each.file for op in ops for each in (*callables(op), op.samples) if each}
        once = set(specs) - again
        self.data.warn_of_others([x for x in parsed if again and x.file not in once], native)

    def carry_helpers(self, registry: Registry) -> None:
        """Reads the helpers that only a kernel imports, or that a "module:function" names."""
        wanted = [
            (PurePosixPath(function.file).parent, function.target.partition(":")[0])
            for op in registry.ops.values()
            for function in (*(kernel.function for kernel in op.kernels), op.reference)
            if isinstance(function, ImportedCallable)
        ]
        for source in self.parsed.values():
            if isinstance(source, Source):
                wanted += _imports(source)
        seen = set()
        for folder, name in wanted:  # grows as helpers are read
            if (folder, name) in seen or not self.is_helper(folder, name):
                continue
            seen.add((folder, name))
            for parts in itertools.accumulate([part] for part in name.split(".")):
                file = self.find(folder.joinpath(*parts))
                if file is not None and str(file) not in self.parsed:
                    with suppress(Unusable):
                        wanted += _imports(self._source(str(file)))

    def _source(self, file: str) -> Source:
        if file not in self.parsed:
            try:
                self.parsed[file] = self._parse(file)
            except Unusable as unusable:
                self.parsed[file] = unusable
                self.report.add(unusable.diagnostic)
        source = self.parsed[file]
        if isinstance(source, Unusable):
            raise source
        return source

    @opens_go_to(None)
    def _parse(self, file: str) -> Source:
        path = self.path(file)
        text = self.texts[file] = sources.read(path, file)
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                # Given a real file's name, the parser would read that file for an error's column.
                source = Source(file, text, ast.parse(text))
        except SyntaxError as error:
            raise Unusable(_syntax_error(error, file)) from None
        except (RecursionError, MemoryError):
            raise Unusable(_too_deep(Location(file, 1, 1))) from None
        for warning in caught:
            at = Location(file, warning.lineno, 1)
            message = str(warning.message)
            escape = message.partition("escape sequence '")[2][:-1]
            at, width = source.find(escape, at, len(source.lines)) or (at, 1)
            help = "double the backslash, or write a raw string: r'...'" if escape else None
            self.report.add(Diagnostic(Problem.PYTHON_WARNING, message, at, help, width))
        self.report.sources[str(path)] = source
        return source

    def _failure(self, error: BaseException, source: Source, statement: ast.stmt) -> Diagnostic:
        if isinstance(error, Unusable):
            return error.diagnostic
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename in self.report.sources
        ]
        start = source.location(statement.lineno, statement.col_offset)
        if not frames:  # it did not compile
            if isinstance(error, SyntaxError):
                return _syntax_error(error, source.file)
            return _too_deep(start)
        last = frames[-1]
        at, width = self.report.sources[last.filename].span(
            last.lineno or 1, last.colno or 0, last.end_lineno, last.end_colno
        )
        lines = traceback.format_exception_only(error)
        summary = next(line for line in lines if not line.startswith(" ")).strip()[:500]
        help = self._advice(error, source) or "building a spec runs it, and this line failed"
        if len(frames) > 1 and all(frame.name != "<module>" for frame in frames[1:]):
            help += f" (reached from {source.file}:{frames[0].lineno})"
        return Diagnostic(Problem.SPEC_RAISED, f"the spec raised {summary}", at, help, width)

    def _advice(self, error: BaseException, source: Source) -> str | None:
        if isinstance(error, SystemExit):
            return "a spec runs inside the build, so it must not exit"
        if isinstance(error, NameError) and error.name:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            known = itertools.chain(WORDS, frame.f_globals, frame.f_locals)
            return self.report.suggest(error.name, known, f"define or import {error.name!r} first")
        if isinstance(error, FileNotFoundError):
            return "name each file that a spec reads, or its folder, with data_file"
        if isinstance(error, AttributeError) and error.name:
            return suggest(error.name, dir(error.obj), "check the attribute's name")
        if isinstance(error, ModuleNotFoundError) and error.name:
            folder = self.path(source.file).parent
            helpers = [path.stem for path in folder.glob("_*.py")]
            if error.name in helpers:
                return "only an import statement finds a helper"
            if (folder / f"{error.name}.py").exists():
                return f"a helper's name starts with '_': rename it _{error.name}.py"
            return suggest(error.name, helpers, "install it, or put a helper beside the spec")
        return None


def _syntax_error(error: SyntaxError, file: str) -> Diagnostic:
    at = Location(file, error.lineno or 1, max(error.offset or 1, 1))
    if error.msg.startswith("too many"):
        return _too_deep(at)
    width = (error.end_offset or 0) - at.column if error.end_lineno == at.line else 1
    help = "a spec must be valid Python"
    return Diagnostic(Problem.SYNTAX, f"syntax error: {error.msg}", at, help, max(width, 1))


def _too_deep(at: Location) -> Diagnostic:
    message = "the code is nested more deeply than Python's limit"
    return Diagnostic(Problem.LIMIT, message, at, "give its parts names of their own")


def _follows_from(error: BaseException, spoilt: set[str]) -> bool:
    return isinstance(error, NameError) and not spoilt.isdisjoint((error.name, "*"))


def _bound_by(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.add(node.name)
    return names


def _imports(source: Source) -> list[tuple[PurePosixPath, str]]:
    """Each module that a file may import, with the folder of the specs that it serves."""
    here = PurePosixPath(source.file).parent.parts
    depth = next((i for i, part in enumerate(here) if part.startswith("_")), len(here))
    found = []
    for node in source.imports:
        base: list[str] = []
        if isinstance(node, ast.ImportFrom):
            package = here[depth : len(here) + 1 - node.level] if node.level else ()
            base = [*package, *filter(None, [node.module])]
        for alias in node.names:
            found.append((PurePosixPath(*here[:depth]), ".".join([*base, alias.name])))
    return found
