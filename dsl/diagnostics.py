"""Findings: the table of their codes, and how one is shown."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from .model import Location

_EXCERPT_WIDTH = 160


class Problem(StrEnum):
    """Every code. E is an error and W a warning. A code keeps its meaning for ever."""

    UNREADABLE = "E101"
    UNDECODABLE = "E102"
    SYNTAX = "E103"
    SPEC_RAISED = "E104"
    LIMIT = "E105"
    NO_SPECS = "E106"
    DECLARED_IN_HELPER = "E107"
    DATA_FILE = "E108"

    UNKNOWN_KEYWORD = "E201"
    WRONG_ARGUMENTS = "E202"
    WRONG_TYPE = "E203"
    WRONG_VALUE = "E204"

    INVALID_NAME = "E301"
    RESERVED_NAME = "E302"
    DUPLICATE_NAME = "E303"
    CASE_COLLISION = "E304"
    UNKNOWN_NAME = "E305"

    PARAMETER_ORDER = "E401"
    BAD_DEFAULT = "E402"
    BAD_FIELD_TYPE = "E403"
    BAD_SHAPE = "E404"
    BAD_DTYPE = "E405"
    CALLABLE_MISMATCH = "E406"
    BAD_VARIANT = "E407"
    OUTPUT_COUNT = "E408"

    CODE_SYNTAX = "E501"
    NO_OUTPUT = "E502"
    BAD_CALL = "E503"
    BAD_GRADIENT = "E504"

    FOREIGN_FILE = "E601"
    CANNOT_WRITE = "E602"
    STALE = "E603"
    SITE_FAILED = "E604"

    NATIVE_DECLARATION = "E801"
    NATIVE_SOURCE = "E802"
    NO_COMPILER = "E803"
    COMPILE_ERROR = "E804"
    NATIVE_FUNCTION = "E805"
    LINK_ERROR = "E806"

    PYTHON_WARNING = "W101"
    NOTHING_DECLARED = "W102"
    FILE_NOT_CARRIED = "W103"
    UNKNOWN_DATA_FILE = "W104"
    HIDDEN_FIELD = "W301"
    UNSUPPORTED_NAME = "W302"
    DEVICE_NAME = "W303"
    LEADING_AXIS = "W401"
    UNSEEDED = "W501"
    MARKUP = "W701"
    UNRESOLVED_REFERENCE = "W702"
    PLOT_FAILED = "W703"
    COMPILE_WARNING = "W801"


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One finding. `width` is the number of characters to underline."""

    code: Problem
    message: str
    location: Location | None
    help: str | None = None
    width: int = 1

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "error" if self.code.startswith("E") else "warning"


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str], otherwise: str | None = None) -> str:
    """Help for an unknown name: the closest known one, else `otherwise`, else all of them."""
    known = list(known)
    if match := closest(name, known):
        return f"did you mean {match!r}?"
    return otherwise or (f"choose from {listed(known)}" if known else "there is none to choose")


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(repr, values))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def render(diagnostic: Diagnostic, path: str | None, line: str | None, *, colour: bool) -> str:
    """The finding as a compiler shows it. `line` is the source line, where there is one."""
    accent = "1;31" if diagnostic.severity == "error" else "1;33"

    def paint(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour else text

    at = diagnostic.location
    place = f"{_printable(path or at.file)}:{at.line}:{at.column}: " if at else ""
    label = paint(f"{diagnostic.severity}[{diagnostic.code}]:", accent)
    message = "\n    ".join(map(_printable, diagnostic.message.splitlines()))
    rows = [f"{paint(place, '1')}{label} {message}"]
    gutter = " " * (len(str(at.line)) + 1 if at else 1)
    if at and line is not None:
        before, marked, after = _excerpt(line, at.column - 1, diagnostic.width)
        carets = paint("^" * max(1, _cells(marked)), accent)
        rows.append(f"{paint(f' {at.line} |', '34')} {before}{marked}{after}".rstrip())
        rows.append(f"{paint(f'{gutter} |', '34')} {' ' * _cells(before)}{carets}")
    if diagnostic.help:
        rows.append(f"{gutter} = {paint('help:', '1;36')} {_printable(diagnostic.help)}")
    return "\n".join(rows)


def _excerpt(line: str, start: int, width: int) -> tuple[str, str, str]:
    """The text before, under and after the carets, cut to a length that can be read."""
    end = start + min(width, _EXCERPT_WIDTH)
    before, after = line[:start], line[end:]
    if len(before) > _EXCERPT_WIDTH:
        before = "..." + before[-_EXCERPT_WIDTH // 2 :]
    if len(after) > _EXCERPT_WIDTH:
        after = after[: _EXCERPT_WIDTH // 2] + "..."
    return _printable(before), _printable(line[start:end]), _printable(after)


def _printable(text: str) -> str:
    """Control characters from a spec must not reach the terminal."""
    text = text.replace("\t", "    ")
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _cells(text: str) -> int:
    """How many columns of a terminal the text fills."""
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
    )
