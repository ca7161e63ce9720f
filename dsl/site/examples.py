"""Makes each example of a page run by itself: finds its imports and the earlier lines it needs."""

from __future__ import annotations

import ast
import doctest
import symtable
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CATCH = 'except Exception as error:\n    print(f"{type(error).__name__}: {error}")\n\n'


@dataclass(frozen=True)
class Example:
    """What a block lacks, as `imports` and as `setup` from the blocks above, and its own `code`."""

    imports: tuple[str, ...]
    setup: str
    code: str

    @property
    def script(self) -> str:
        parts = ("\n".join(self.imports), self.setup and f"# From above:\n{self.setup}", self.code)
        return "\n\n".join(part.rstrip() for part in parts if part) + "\n"


@dataclass(frozen=True)
class _Statement:
    """A `silent` one shows nothing and names nothing new, so it is there to change something."""

    source: str
    reads: frozenset[str] = frozenset()
    binds: frozenset[str] = frozenset()
    is_import: bool = False
    silent: bool = False
    raises: bool = False


def complete(
    blocks: Iterable[str], imports: Sequence[str], *, thorough: bool = False
) -> Iterator[Example | None]:
    """An example for each doctest block of a page, or None for one that doctest cannot read.

    `imports` are those that the page takes for granted. A block that uses earlier variables gets
    the statements that look as if they make or change those, or if `thorough`, every one.
    """
    earlier = [part for line in imports for part in _granted(line)]
    granted = {name for statement in earlier for name in statement.binds}
    for block in blocks:
        try:
            own = list(map(_statement, doctest.DocTestParser().get_examples(block)))
        except ValueError:
            own = []
        if not own:
            yield None
            continue
        free: set[str] = set()
        for statement in reversed(own):
            free = free - statement.binds | statement.reads
        needed = _needed(earlier, free, granted, every=False)
        if thorough and not all(statement.is_import for statement in needed):
            needed = _needed(earlier, free, granted, every=True)
        setup = "".join(statement.source for statement in needed if not statement.is_import)
        lines = (statement.source for statement in needed if statement.is_import)
        yield Example(_merged(lines), setup, "".join(map(_runnable, own)))
        earlier += (part for each in own if not each.raises for part in _split(each))


@lru_cache(maxsize=256)
def _granted(line: str) -> tuple[_Statement, ...]:
    return tuple(_split(_statement(doctest.Example(line, ""))))


def _needed(
    earlier: list[_Statement], names: set[str], granted: set[str], *, every: bool
) -> list[_Statement]:
    found = []
    for statement in reversed(earlier):
        changes = statement.silent and statement.reads & (names - granted)
        if statement.binds & {*names, "*"} or changes or (every and not statement.is_import):
            found.append(statement)
            # Another submodule of the same package may have been imported before.
            partly = statement.is_import and statement.source.count(" ") == 1
            names = (names if partly else names - statement.binds) | statement.reads
    return found[::-1]


def _runnable(statement: _Statement) -> str:
    """The lines after one that shows an error must run too."""
    if statement.raises:
        return f"try:\n{textwrap.indent(statement.source, '    ').rstrip()}\n{_CATCH}"
    return statement.source


def _statement(example: doctest.Example) -> _Statement:
    source, raises = example.source, example.exc_msg is not None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree, table = ast.parse(source), symtable.symtable(source, "example", "exec")
    except (SyntaxError, ValueError, RecursionError):  # which `opdsl test` reports
        return _Statement(source)
    binds = frozenset(_bound(tree))
    if tree.body and all(isinstance(x, ast.Import | ast.ImportFrom) for x in tree.body):
        return _Statement(source, binds=binds, is_import=True, raises=raises)
    changed = (
        target
        for node in ast.walk(tree)
        if isinstance(node, ast.AugAssign | ast.Delete)
        for target in (node.targets if isinstance(node, ast.Delete) else [node.target])
    )
    reads = {*_globals_read(table), *(each.id for each in changed if isinstance(each, ast.Name))}
    if any(hasattr(node, "body") for node in tree.body):
        source += "\n"  # at Python's prompt, a blank line ends a compound statement
    names_nothing = not binds or any(isinstance(x, ast.For | ast.With) for x in tree.body)
    silent = names_nothing and not example.want
    return _Statement(source, frozenset(reads), binds, silent=silent, raises=raises)


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for inner in table.get_children():
        yield from _globals_read(inner)


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _split(statement: _Statement) -> Iterator[_Statement]:
    """An import as one statement for each name, so that a block gets only those that it uses."""
    if not statement.is_import:
        yield statement
        return
    for node in ast.parse(statement.source).body:
        assert isinstance(node, ast.Import | ast.ImportFrom)
        for alias in list(node.names):
            node.names = [alias]
            yield replace(statement, source=ast.unparse(node), binds=frozenset(_bound(alias)))


def _merged(imports: Iterable[str]) -> tuple[str, ...]:
    """Plain imports first, then one line for each module that names are taken from."""
    plain: list[str] = []
    taken: dict[str, list[str]] = {}
    for line in dict.fromkeys(imports):
        start, found, name = line.partition(" import ")
        if found and name != "*":
            taken.setdefault(start, []).append(name)
        else:
            plain.append(line)
    return (*plain, *(f"{start} import {', '.join(sorted(x))}" for start, x in taken.items()))
