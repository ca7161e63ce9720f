"""Python source text: literals, docstrings, and brackets that break when they grow long."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeAlias

from ..model import Constant

INDENT = "    "

# At the end of a copied file, so that a traceback gives the line numbers of the original.
COPY_FOOTER = """

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
"""
IGNORE_COPIES = "# Formatters and search tools skip the copies.\n*\n"
WIDTH = 88

# Lints that an author's choices set off in our lines, each with a pattern that finds them.
_AUTHORS_LINTS = {
    "PLC0414": r"(?m)^from \S+ import (\(\s+)?(\w+) as \2\b",
    "UP029": r"from builtins import ",
    "B006": r": [^=\n]{1,200} = [\[{]",  # a list as a default
    "B008": r" = SharedScalar_*\(",
    "E501": rf"\n.{{{WIDTH + 1}}}",  # doc text is never wrapped anew
    "I001": r"\n\n ++(from \S+ )?import ",  # a body's own imports, after ours
    "PYI030": r"\| Literal_*\[",
    "PYI041": r"\| (builtins_*\.)?(int|float|complex)\b",
}

# Gives the spelling, where the text will stand, of a name such as `int`, `Literal` or `inf`.
Spell: TypeAlias = Callable[[str], str]


class Brackets(str):
    """Items between brackets, on one line. Where that is too long, `lay_out` gives each its own."""

    __slots__ = ("parts",)
    parts: tuple[str, Sequence[str], str]

    def __new__(cls, opening: str, items: Sequence[str], closing: str) -> Self:
        self = str.__new__(cls, f"{opening}{', '.join(items)}{closing}")
        self.parts = opening, items, closing
        return self


def call(function: str, arguments: Iterable[str]) -> Brackets:
    return Brackets(f"{function}(", list(arguments), ")")


def tuple_of(items: Iterable[str]) -> Brackets:
    items = list(items)
    return Brackets("(", items, ",)" if len(items) == 1 else ")")


def mapping(pairs: Iterable[tuple[str, str]]) -> Brackets:
    return Brackets("{", [after(f"{key}: ", value) for key, value in pairs], "}")


def after(prefix: str, expression: str) -> str:
    """`expression` with something before it, such as `return ` or `name=`."""
    if not isinstance(expression, Brackets):
        return prefix + expression
    opening, items, closing = expression.parts
    return Brackets(prefix + opening, items, closing)


def lay_out(expression: str, indent: str = "", end: str = "") -> str:
    flat = indent + expression + end
    if len(flat) <= WIDTH or not isinstance(expression, Brackets):
        return flat
    opening, items, closing = expression.parts
    lines = [indent + opening, *[lay_out(item, indent + INDENT, ",") for item in items]]
    return "\n".join([*lines, indent + closing.removeprefix(",") + end]) if items else flat


def string(text: str) -> str:
    """A string literal, in double quotes unless that takes more escapes."""
    quoted = repr(text)
    return quoted if '"' in text else f'"{quoted[1:-1]}"'


def strings(texts: Iterable[str]) -> Brackets:
    return tuple_of(map(string, texts))


def literal(value: Constant, spell: Spell = str) -> str:
    """An expression that gives exactly `value`."""
    match value:
        case str():
            return string(value)
        case tuple():
            return tuple_of(literal(item, spell) for item in value)
        case complex():
            return f"{spell('complex')}({literal(value.real, spell)}, {literal(value.imag, spell)})"
        case float() if not math.isfinite(value):
            sign = "-" if value < 0 else ""
            return sign + spell(repr(abs(value)))
    return repr(value)


def docstring(text: str, indent: str = "") -> str:
    """A docstring that holds `text`, whatever its characters."""
    prefix = ""
    plain = text.replace("\n", "").isprintable() and '"""' not in text
    if not plain or text.endswith(('"', "\\")):
        text = "".join(c if c == "\n" else repr(c)[1:-1] for c in text).replace('"""', r"\"\"\"")
        if text.endswith('"'):
            text += "\n"
    elif "\\" in text:
        prefix = "r"
    first, *rest = text.split("\n")
    lines = [first, *[line and indent + line for line in rest], *([indent] if rest else [])]
    return f'{indent}{prefix}"""' + "\n".join(lines) + '"""'


def expression(code: str) -> str:
    """An author's expression, in a form that more text can follow, even after a comment."""
    code = code.strip()
    return f"(\n{INDENT}{code}\n)" if "#" in code else code


def indented(code: str, indent: str) -> str:
    """An author's statements, moved to the right without changing their string literals."""
    inside_strings: set[int] = set()
    if any(mark in code for mark in ('"""', "'''", "\\\n")):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Constant | ast.JoinedStr):
                inside_strings.update(range(node.lineno, node.end_lineno or 0))
    lines = enumerate(code.rstrip().split("\n"))
    return "\n".join(indent * (bool(line) and n not in inside_strings) + line for n, line in lines)


def natural(name: str) -> str:
    """A sort key by which `op2` comes before `op10`, as linters want it."""

    def number(digits: str) -> str:
        return f"{digits} " if digits.startswith("0") else f"1{len(digits):03}{digits}"

    return re.sub("[0-9]+", lambda match: number(match[0]), name)


def _rank(name: str) -> int:
    """Linters want constants first, then classes."""
    return 0 if len(name) > 1 and name.isupper() else 1 if name[0].isupper() else 2


def import_from(module: str, names: Iterable[str], indent: str = "") -> Iterator[str]:
    """Statements in isort's order, which gives each `name as alias` one of its own."""

    def key(item: str) -> tuple[object, ...]:
        name = item.partition(" ")[0]
        return _rank(name), natural(name.lower()), name

    names = sorted(names, key=key)
    plain = [name for name in names if " as " not in name]
    start = f"from {module} import " if module else "import "
    for name in names:
        if " as " in name or name == plain[0]:
            items = [name] if " as " in name else plain
            flat = f"{indent}{start}{', '.join(items)}"
            wrapped = [f"{indent}{start}(", *(f"{indent}{INDENT}{x}," for x in items), f"{indent})"]
            yield flat if len(flat) <= WIDTH else "\n".join(wrapped)


def export_list(names: Iterable[str], spell: Spell) -> str:
    items = [string(name) for name in sorted(names, key=lambda x: (_rank(x), natural(x), x))]
    annotation = "" if items else f": {spell('list')}[{spell('str')}]"
    return lay_out(Brackets(f"__all__{annotation} = [", items, "]"))


def module(
    doc: str, origin: str, imports: str, definitions: Sequence[str], unchecked: Sequence[str] = ()
) -> str:
    """A whole generated file. Formatters are asked to leave it alone, or it would go stale.

    `unchecked` are the error codes that mypy is to ignore in it.
    """
    gap = "\n" * (3 if definitions[0].startswith(("class ", "def ")) else 2)
    body = (imports + gap + "\n\n\n".join(definitions)).lstrip()
    header = [f"# Generated by opdsl from {origin}. Do not edit.", "# fmt: off"]
    if unchecked:
        header.append(f'# mypy: disable-error-code="{",".join(unchecked)}"')
    text = "\n".join(["", docstring(doc), *header, body])
    if codes := [code for code, pattern in _AUTHORS_LINTS.items() if re.search(pattern, text)]:
        header.append(f"# ruff: noqa: {', '.join(codes)}, RUF100")  # The last excuses this line.
    return "\n\n".join([docstring(doc), "\n".join(header), body]) + "\n"
