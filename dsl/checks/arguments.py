"""A declaration's arguments, each with the place where it was written."""

from __future__ import annotations

import ast
import re
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from ..diagnostics import Diagnostic, Problem, closest, counted, listed, suggest
from ..model import Location
from ..vocabulary import Call
from .report import Report, Site, Span, place

T = TypeVar("T")
D = TypeVar("D")

_Spelt = tuple[Any, Site, ast.keyword | None, ast.expr | None, bool]

_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.Lambda, ast.UnaryOp)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80


def shown(value: object) -> str:
    """A short `repr` that is the same in every run."""
    if isinstance(value, (type, FunctionType)):
        return value.__name__
    if type(value) is str and value.isidentifier() and len(value) <= _short.maxstring - 2:
        return repr(value)  # the usual case, which is a name
    try:
        return re.sub(r" at 0x\w+", "", _short.repr(value))
    except ValueError:
        return "a number too long to show"


class Refused(Exception):
    """An argument is beyond use. The reason has been reported."""


class Given:
    """A value that a spec gave. `label` is the argument that it is, or is part of.

    `node` is the smallest expression known to give it, and is its own if `exact`.
    """

    __slots__ = ("exact", "keyword", "label", "node", "owner", "site", "value")

    def __init__(
        self,
        owner: Arguments,
        label: str,
        value: Any,
        site: Site,
        keyword: ast.keyword | None,
        node: ast.expr | None,
        exact: bool,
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
        sites = self.owner.sites
        if len(sites) > 1 and self.literal() is None:
            help += f" (reached from {place(sites[-1].span()[0])})"
        self.owner.add(code, message, help, self.span(word, line))

    def refuse(self, code: Problem, message: str, help: str, word: str = "") -> Refused:
        self.report(code, message, help, word)
        return Refused()

    def unknown(self, what: str, name: str, known: Collection[str], otherwise: str = "") -> Refused:
        help = (
            self.owner.report.suggest(name, known, otherwise) if otherwise else suggest(name, known)
        )
        return self.refuse(Problem.UNKNOWN_NAME, f"unknown {what} {shown(name)}", help, name)

    def mistyped(self, expected: str, help: str = "") -> Refused:
        message = f"{self.label} must be {expected}, not {shown(self.value)}"
        return self.refuse(Problem.WRONG_TYPE, message, help or f"write {expected} here")

    def part(self, value: object, node: ast.expr | None = None, label: str = "") -> Given:
        """A value inside this one, spelt by `node` if that is known."""
        label = label or self.label
        exact = node is not None
        return Given(self.owner, label, value, self.site, self.keyword, node or self.node, exact)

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
        try:
            results.append(read(item))
        except Refused:
            continue
    if len(results) < len(items):
        raise Refused
    return tuple(results)


class Form(NamedTuple):
    """The parameters of a word of the vocabulary. `rest` takes further positional arguments.

    `hints` is the help for keywords that it lacks, but that one might expect.
    """

    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    rest: bool = False
    hints: Mapping[str, str] = {}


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
        # Not as Given, which points back here: a cycle would keep every syntax tree alive.
        self._bound: dict[str, _Spelt] = {}
        self._rest: list[_Spelt] = []
        self._function = call.function
        self.broken: set[str] = set()
        self._bind_positional(call, form)
        self._bind_keywords(call, form)
        for key in form.required:
            if key not in self:
                self.broken.add(key)
                message = f"{call.function} needs the argument {key!r}"
                self.add(Problem.WRONG_ARGUMENTS, message, f"add {key}=...", self.sites[0].span())

    def _bind_positional(self, call: Call, form: Form) -> None:
        site = self.sites[0]
        nodes: Sequence[ast.expr | None] = site.node.args if site.node else ()
        exact = len(nodes) == len(call.args) and ast.Starred not in map(type, nodes)
        for position, value in enumerate(call.args):
            node = nodes[position] if exact else site.node
            if position < len(form.positional):
                self._bound[form.positional[position]] = value, site, None, node, exact
            else:
                self._rest.append((value, site, None, node, exact))
        if self._rest and not form.rest:
            allowed = counted(len(form.positional), "positional argument")
            missing = [key for key in form.keywords if key not in call.keywords]
            help = f"give the others by keyword, such as {missing[0]}=..." if missing else ""
            message = f"{call.function} takes {allowed}, but got {len(call.args)}"
            help = help or f"its arguments are {listed(form.positional)}"
            self.rest[0].report(Problem.WRONG_ARGUMENTS, message, help)
            if missing and missing[0] in form.required:
                self._bound[missing[0]] = self._rest[0]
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
            spelt = value, site, node, node.value if node else site.node, bool(node)
            if key in self._bound:
                message = f"{call.function} got {key!r} twice"
                self.add(Problem.WRONG_ARGUMENTS, message, "remove one", site.span(node))
            elif key in known:
                self._bound[key] = spelt
            else:
                at, width = site.span(node)
                message = f"{call.function} has no keyword {key!r}"
                span = at, len(key) if node else width
                help = form.hints.get(key) or suggest(key, known)
                self.add(Problem.UNKNOWN_KEYWORD, message, help, span)
                meant = None if key in form.hints else closest(key, known)
                if meant and meant not in call.keywords and meant not in self:
                    self._bound[meant] = spelt
                    self.broken.add(meant)

    def __contains__(self, key: str) -> bool:
        return key in self._bound

    def __getitem__(self, key: str) -> Given:
        return Given(self, key, *self._bound[key])

    @property
    def rest(self) -> list[Given]:
        return [Given(self, f"an argument of {self._function}", *each) for each in self._rest]

    def add(self, code: Problem, message: str, help: str, span: Span) -> None:
        self.report.add(Diagnostic(code, message, span[0], help, span[1]), self.subject)

    def sound(self, *keys: str) -> bool:
        return self.broken.isdisjoint(keys)

    def has(self, key: str) -> bool:
        """Whether the argument was given. None, where it is optional, means that it was not."""
        return key in self._bound and self._bound[key][0] is not None

    def read(self, key: str, read: Callable[[Given], T], default: D) -> T | D:
        """What `read` makes of an optional argument; `default` if it is absent or refused."""
        spelt = self._bound.get(key)
        if spelt is None or spelt[0] is None or key in self.broken:
            return default
        try:
            return read(Given(self, key, *spelt))
        except Refused:
            self.broken.add(key)
            return default

    def require(self, key: str, read: Callable[[Given], T]) -> T:
        if key in self.broken:
            raise Refused
        try:
            return read(self[key])
        except Refused:
            self.broken.add(key)
            raise
