"""Collects findings, and traces a recorded call back to the text that made it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import replace
from types import CodeType, FunctionType
from typing import NamedTuple

from ..diagnostics import Diagnostic, suggest
from ..model import Location
from ..sources import Source
from ..vocabulary import Call

# A place, and the number of characters to underline there.
Span = tuple[Location, int]
Position = tuple[int | None, int | None, int | None, int | None]

# Calls are traced in the order of the spec, so only the latest code's positions are worth keeping.
_RECENT_CODE = 32


def place(location: Location) -> str:
    return f"{location.file}:{location.line}"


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
        self._findings: dict[Diagnostic, Diagnostic] = {}
        self._comparisons_left = 200_000
        self._skipped: set[str] = set()
        self._positions: dict[int, tuple[CodeType, list[Position]]] = {}
        self._literals: dict[ast.AST, dict[object, ast.expr]] = {}

    def add(self, diagnostic: Diagnostic, subject: str = "") -> None:
        """One mistake is reported once, however many declarations share it."""
        message = f"{subject}: {diagnostic.message}" if subject else diagnostic.message
        self._findings.setdefault(diagnostic, replace(diagnostic, message=message))

    @property
    def empty(self) -> bool:
        return not self._findings

    def close(self) -> list[Diagnostic]:
        """Lets go of the syntax trees, and gives the findings in the order of their places."""
        for held in (self.sources, self._positions, self._literals):
            held.clear()
        return sorted(self._findings.values(), key=lambda each: each.location or Location("", 0, 0))

    def suggest(self, name: str, known: Iterable[str], otherwise: str) -> str:
        """Help for an unknown name. Thousands of them must not each be compared with thousands."""
        if self._comparisons_left <= 0:
            return otherwise
        known = list(known)
        self._comparisons_left -= len(known)
        return suggest(name, known, otherwise)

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
                    if len(self._positions) == _RECENT_CODE:
                        self._positions.clear()
                    self._positions[id(code)] = code, list(code.co_positions())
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
