"""Doc text, and the `Doc` that attaches it to a name."""

from __future__ import annotations

import inspect
import re
import textwrap
from types import FunctionType
from typing import NamedTuple

from ..diagnostics import Problem
from ..model import Text
from ..vocabulary import Doc
from .arguments import Arguments, Form, Given, shown

_DOC = Form(("id", "doc", "typestr", "default"), required=("id",))
_CRAMPED_PROMPT = re.compile(r"^[ \t]*+(>>>\S.*)", re.MULTILINE)


class Documented(NamedTuple):
    """A value with or without a `Doc` around it."""

    id: Given
    doc: Text | None = None
    arguments: Arguments | None = None


def documented(given: Given) -> Documented:
    if not isinstance(given.value, Doc):
        return Documented(given)
    arguments = given.arguments(_DOC)
    id = arguments.require("id", lambda id: id)
    id.label = given.label
    return Documented(id, arguments.read("doc", text, None), arguments)


def description(given: Given) -> Text | None:
    """A string, or `Doc(None, text)`."""
    if not isinstance(given.value, Doc):
        return text(given)
    id, doc, _ = documented(given)
    if id.value is not None and doc is None:
        raise given.mistyped("a string or Doc(None, text)")
    return doc


def text(given: Given) -> Text | None:
    value = given.string()
    return _located(given, unescape(value) if given.owner.escaped else value)


def unescape(value: str) -> str:
    """MegEngine's doc text is escaped twice, and unevenly."""
    return value.replace("\\\\", "\\")


def doctest(given: Given) -> Text | None:
    if ">>>" not in given.string() and given.value.strip():
        raise given.mistyped("doctest text", "start each statement with '>>> '")
    if match := _CRAMPED_PROMPT.search(given.value):
        message = f"the example {shown(match[1])} has no space after '>>>'"
        given.report(Problem.WRONG_VALUE, message, "doctest needs one", match[1])
    return _located(given, given.value)


def docstring(given: Given) -> Text | None:
    """That of a function, if it is written in a spec or helper."""
    function = given.value
    if not isinstance(function, FunctionType) or not isinstance(function.__doc__, str):
        return None
    code, value = function.__code__, dedent(given.part(function.__doc__).string())
    source = given.owner.report.sources.get(code.co_filename)
    return Text(value, source.location(code.co_firstlineno, 0)) if source and value else None


def _located(given: Given, value: str) -> Text | None:
    content = value.lstrip()
    if not content:
        return None
    blank_lines = value.count("\n", 0, len(value) - len(content))
    return Text(dedent(value), given.span(line=blank_lines)[0])


def dedent(value: str) -> str:
    """As a docstring, except that a block which the first line opens stays indented."""
    if "\n" not in value:
        return value.strip()
    first, _, rest = inspect.cleandoc(value).strip().partition("\n")
    opens_block = first.endswith("::") and value.lstrip(" ").startswith(first)
    indented = (line[:1] in " \t" for line in value.split("\n")[1:])
    if opens_block and all(indented) and rest.lstrip("\n")[:1].strip():
        rest = textwrap.indent(rest, "    ")
    return f"{first}\n{rest}".rstrip()
