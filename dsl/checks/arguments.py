"""A declaration's arguments, each with the place where it was written."""

from __future__ import annotations

import ast
import itertools
import re
import reprlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

from ..diagnostics import Diagnostic, Problem, closest, counted, listed, suggest
from ..model import Location
from ..sources import Source
from ..vocabulary import Call

T = TypeVar("T")
D = TypeVar("D")
Span = tuple[Location, int]
Position = tuple[int | None, int | None, int | None, int | None]

_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.Lambda, ast.UnaryOp)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80


def shown(value: object) -> str:
    """A short `repr` that is the same in every run."""
    if isinstance(value, (type, FunctionType)):
        return value.__name__
    try:
        return re.sub(r" at 0x\w+", "", _short.repr(value))
    except ValueError:
        return "a number too long to show"


class Refused(Exception):
    """An argument is beyond use. The reason has been reported."""


class Site(NamedTuple):
    """A call in a spec. `node` is None where something else ran the code, such as a decorator."""

    source: Source
    position: Position
    node: ast.Call | None

    def span(self, node: ast.expr | ast.keyword | None = None) -> Span:
        if node is None:
            line, end_line, offset, end_offset = self.position
            return self.source.span(line or 1, offset or 0, end_line, end_offset)
        return self.source.span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


class Report:
    """Collects findings, and knows the files that they point into."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}  # by the file name that their code carries
        self.count = 0  # repeats too
        self._findings: dict[Diagnostic, Diagnostic] = {}
        self._skipped: set[str] = set()
        self._positions: dict[int, tuple[CodeType, list[Position]]] = {}
        self._literals: dict[ast.AST, dict[object, ast.expr]] = {}

    def add(self, diagnostic: Diagnostic, subject: str = "") -> None:
        """One mistake is reported once, however many declarations share it."""
        message = f"{subject}: {diagnostic.message}" if subject else diagnostic.message
        self.count += 1
        self._findings.setdefault(diagnostic, replace(diagnostic, message=message))

    def findings(self) -> list[Diagnostic]:
        return sorted(self._findings.values(), key=lambda each: each.location or Location("", 0, 0))

    def skipped(self, text: str) -> None:
        """Notes code that did not run, so that what it declares is not reported as unknown."""
        self._skipped.update(re.findall(r"\w+", text.replace("_", "").lower()))

    def may_be_skipped(self, name: str) -> bool:
        return re.sub(r"_|V\d+$", "", name).lower() in self._skipped

    def sites(self, call: Call) -> list[Site]:
        """The calls that led to `call`, innermost first."""
        sites = []
        for code, instruction in call.stack:
            if source := self.sources.get(code.co_filename):
                if id(code) not in self._positions:
                    runs = itertools.groupby(code.co_positions())  # equal tuples share memory
                    self._positions[id(code)] = code, [key for key, run in runs for _ in run]
                position = self._positions[id(code)][1][instruction // 2]
                sites.append(Site(source, position, source.calls.get(position[1::2])))
        return sites

    def literal(self, value: object, within: ast.AST) -> ast.expr | None:
        """The first constant or lambda that spells `value`."""
        if within not in self._literals:
            literals = self._literals[within] = {}
            for node in ast.walk(within):
                if isinstance(node, ast.Constant):
                    literals.setdefault((type(node.value), node.value), node)
                elif isinstance(node, ast.Lambda):
                    literals.setdefault(node.lineno, node)
        if isinstance(value, FunctionType):
            return self._literals[within].get(value.__code__.co_firstlineno)
        if isinstance(value, (str, int, float)):
            return self._literals[within].get((type(value), value))
        return None


class Given:
    """A value that a spec gave. `label` is the argument that it is, or is part of.

    `node` is the smallest expression known to give it, and is its own if `exact`.
    """

    __slots__ = ("exact", "keyword", "label", "node", "owner", "site", "value")

    def __init__(
        self,
        value: Any,
        label: str,
        owner: Arguments,
        site: Site,
        keyword: ast.keyword | None,
        node: ast.expr | None,
        exact: bool = True,
    ) -> None:
        self.value = value
        self.label = label
        self.owner = owner
        self.site = site
        self.keyword = keyword
        self.node = node
        self.exact = exact

    def literal(self) -> tuple[Site, ast.expr] | None:
        """Where the value is spelt out: in this call, or in a call of a helper that made it."""
        node = self.node
        if self.exact and isinstance(node, _LITERALS):
            return self.site, node
        for site, within in [(self.site, node), *((at, at.node) for at in self.owner.sites[1:])]:
            if within and (found := self.owner.report.literal(self.value, within)):
                return site, found
        return None

    def span(self, word: str = "", line: int = 0) -> Span:
        """The literal, else its keyword, else the call.

        In a literal of several lines it is `word`, looked for from the value's `line` on.
        """
        found = self.literal()
        if found is None:
            if isinstance(self.value, Call) and (sites := self.owner.report.sites(self.value)):
                return sites[0].span()
            return self.site.span(self.keyword)
        site, node = found
        span = site.span(node)
        last = node.end_lineno or node.lineno
        if last == node.lineno or not (word or line):
            return span
        start = Location(span[0].file, min(node.lineno + line, last), 1) if line else span[0]
        text = site.source.lines[start.line - 1].strip()
        return site.source.find(word or text, start, last) or span

    @property
    def location(self) -> Location:
        return self.span()[0]

    def report(self, code: Problem, message: str, help: str, word: str = "", line: int = 0) -> None:
        self.owner.add(code, message, help, self.span(word, line))

    def refuse(self, code: Problem, message: str, help: str, word: str = "") -> Refused:
        self.report(code, message, help, word)
        return Refused()

    def unknown(self, what: str, name: str, known: Collection[str], otherwise: str = "") -> Refused:
        help = suggest(name, known, otherwise)
        return self.refuse(Problem.UNKNOWN_NAME, f"unknown {what} {shown(name)}", help, name)

    def mistyped(self, expected: str, help: str = "") -> Refused:
        message = f"{self.label} must be {expected}, not {shown(self.value)}"
        return self.refuse(Problem.WRONG_TYPE, message, help or f"write {expected} here")

    def part(self, value: object, node: ast.expr | None = None, label: str = "") -> Given:
        """A value inside this one, spelt by `node` if that is known."""
        label = label or self.label
        exact = node is not None
        return Given(value, label, self.owner, self.site, self.keyword, node or self.node, exact)

    def string(self) -> str:
        if not isinstance(self.value, str):
            raise self.mistyped("a string")
        if not self.value.isascii() and re.search("[\ud800-\udfff]", self.value):
            raise self.mistyped("Unicode text", "remove the lone surrogate")
        return str.__str__(self.value)

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self.mistyped("True or False")
        return self.value

    def natural(self) -> int:
        if type(self.value) is not int or not 0 <= self.value < 2**63:
            raise self.mistyped("a whole number from 0 up")
        return self.value

    def choice(self, what: str, known: Collection[str]) -> Any:
        if self.string() not in known:
            raise self.unknown(what, self.value, known)
        return self.value

    def items(self) -> list[Given]:
        if not isinstance(self.value, (list, tuple)):
            lone = isinstance(self.value, (str, Call, int))
            raise self.mistyped("a list", f"write [{shown(self.value)}]" if lone else "")
        nodes = self._spelling(getattr(self.node, "elts", ()))
        label = self.label if " " in self.label else f"an item of {self.label}"
        return [self.part(item, node, label) for item, node in zip(self.value, nodes, strict=True)]

    def each(self, read: Callable[[Given], T]) -> tuple[T, ...]:
        return read_all(self.items(), read)

    def pair(self, expected: str) -> list[Given]:
        if not isinstance(self.value, (list, tuple)) or len(self.value) != 2:
            raise self.mistyped(f"a pair {expected}")
        return self.items()

    def entries(self) -> list[tuple[Given, Given]]:
        if not isinstance(self.value, dict):
            raise self.mistyped("a dict")
        keys = self._spelling(getattr(self.node, "keys", ()))
        values = self._spelling(self.node.values if isinstance(self.node, ast.Dict) else ())
        return [
            (
                self.part(key, key_node, f"a key of {self.label}"),
                self.part(value, value_node, f"{self.label}[{shown(key)}]"),
            )
            for (key, value), key_node, value_node in zip(
                self.value.items(), keys, values, strict=True
            )
        ]

    def _spelling(self, nodes: Sequence[ast.expr | None]) -> Sequence[ast.expr | None]:
        """`nodes`, if they stand for this container's items one by one."""
        count = len(self.value)
        if self.exact and len(nodes) == count and ast.Starred not in map(type, nodes):
            return nodes
        return [None] * count

    def arguments(self, form: Form) -> Arguments:
        """The arguments of the `Doc` or `Field` that this value is."""
        owner = self.owner
        return Arguments(self.value, form, owner.report, owner.subject, self.site, owner.escaped)


def read_all(items: Sequence[D], read: Callable[[D], T]) -> tuple[T, ...]:
    """Reads every item, so that each mistake is reported, and only then gives up."""
    results = []
    for item in items:
        with suppress(Refused):
            results.append(read(item))
    if len(results) < len(items):
        raise Refused
    return tuple(results)


class Form(NamedTuple):
    """The parameters of a word of the vocabulary. `rest` takes further positional arguments."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    rest: bool = False


class Arguments:
    """A call's arguments, bound to its parameters.

    `escaped` says that its doc text is escaped twice. `broken` names the arguments that were
    refused: checks that would build on one are left out, as their findings would be echoes.
    """

    def __init__(
        self, call: Call, form: Form, report: Report, subject: str, near: Site, escaped: bool
    ) -> None:
        self.report = report
        self.subject = subject
        self.escaped = escaped
        self.sites = report.sites(call) or [near]
        self.given: dict[str, Given] = {}
        self.rest: list[Given] = []
        self.broken: set[str] = set()
        self._bind_positional(call, form)
        self._bind_keywords(call, form)
        for key in form.required:
            if key not in self.given:
                self.broken.add(key)
                message = f"{call.function} needs the argument {key!r}"
                self.add(Problem.WRONG_ARGUMENTS, message, f"add {key}=...", self.sites[0].span())

    def _bind_positional(self, call: Call, form: Form) -> None:
        site = self.sites[0]
        nodes: Sequence[ast.expr | None] = site.node.args if site.node else ()
        exact = len(nodes) == len(call.args) and ast.Starred not in map(type, nodes)
        for position, value in enumerate(call.args):
            node = nodes[position] if exact else site.node
            named = position < len(form.positional)
            label = form.positional[position] if named else f"an argument of {call.function}"
            given = Given(value, label, self, site, None, node, exact)
            if named:
                self.given[label] = given
            else:
                self.rest.append(given)
        if self.rest and not form.rest:
            allowed = counted(len(form.positional), "positional argument")
            missing = [key for key in form.keywords if key not in call.keywords]
            help = f"give the others by keyword, such as {missing[0]}=..." if missing else ""
            message = f"{call.function} takes {allowed}, but got {len(call.args)}"
            help = help or f"its arguments are {listed(form.positional)}"
            self.rest[0].report(Problem.WRONG_ARGUMENTS, message, help)
            if missing and missing[0] in form.required:
                self.given[missing[0]] = self.rest[0]
                self.broken.add(missing[0])

    def _bind_keywords(self, call: Call, form: Form) -> None:
        if not call.keywords:
            return
        written: dict[str | None, tuple[Site, ast.keyword]] = {}
        for site in self.sites:
            for keyword in site.node.keywords if site.node else ():
                inner = written.get(keyword.arg)
                # A helper may pass on a keyword of its own under the same name.
                if inner is None or getattr(inner[1].value, "id", "") == keyword.arg:
                    written[keyword.arg] = site, keyword
        known = form.positional + form.keywords
        for key, value in call.keywords.items():
            site, node = written.get(key) or (self.sites[0], None)
            given = Given(
                value, key, self, site, node, node.value if node else site.node, bool(node)
            )
            if key in self.given:
                message = f"{call.function} got {key!r} twice"
                self.add(Problem.WRONG_ARGUMENTS, message, "remove one", site.span(node))
            elif key in known:
                self.given[key] = given
            else:
                at, width = site.span(node)
                message = f"{call.function} has no keyword {key!r}"
                span = at, len(key) if node else width
                self.add(Problem.UNKNOWN_KEYWORD, message, suggest(key, known), span)
                if (meant := closest(key, known)) and meant not in call.keywords:
                    self.given.setdefault(meant, given)
                    self.broken.add(meant)

    def add(self, code: Problem, message: str, help: str, span: Span) -> None:
        self.report.add(Diagnostic(code, message, span[0], help, span[1]), self.subject)

    def sound(self, *keys: str) -> bool:
        return self.broken.isdisjoint(keys)

    def has(self, key: str) -> bool:
        """Whether the argument was given. None, where it is optional, means that it was not."""
        return key in self.given and self.given[key].value is not None

    def read(self, key: str, read: Callable[[Given], T], default: D) -> T | D:
        """What `read` makes of an optional argument; `default` if it is absent or refused."""
        given = self.given.get(key)
        if given is None or given.value is None or key in self.broken:
            return default
        try:
            return read(given)
        except Refused:
            self.broken.add(key)
            return default

    def require(self, key: str, read: Callable[[Given], T]) -> T:
        if key in self.broken:
            raise Refused
        try:
            return read(self.given[key])
        except Refused:
            self.broken.add(key)
            raise
