"""What a reference document is made of, and its form as plain text.

An author's prose stays a `Text`, which knows its place in the spec. Prose that we write is a
`Paragraph` of reStructuredText, into which names and values go through `literal` or `escape`.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from ..model import Text

_MARKUP = re.compile(
    r"[\\*`|]|_(?![^\W_])|^(?=\W)|(?<=:)(?=:)|^(?=(?:\d+|[A-Za-z]|[ivxlcdmIVXLCDM]+)[.)](?: |$))"
)
_INLINE = re.compile(
    r"""(?P<doctest>^[ ]*>>>.*(?:\n.+)*)
      | (?P<block>^(?P<indent>[ ]*)\.\.[ ](?:math|code(?:-block)?)::.*(?:\n+(?P=indent)[ ].*)*)
      | (?P<admonition>\.\.[ ][\w-]+::)
      | (?P<listing>::(?:\n+[ ].*)+)
      | ``(?P<literal>(?s:.+?))``(?!`)
      | :(?:py:)?(?P<role>\w+):`(?P<text>(?:[^`\\]|\\(?s:.))+)`
      | \\[ ] | \\(?P<escaped>[\\*`|_])""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(slots=True)
class Paragraph:
    """`style` is a class for the page's style sheet."""

    markup: str
    style: str = ""


@dataclass(slots=True)
class Listing:
    """Python code, shown as it stands."""

    source: str


@dataclass(slots=True)
class Entry:
    """A term and what is said about it. `term` and `detail` are inline markup."""

    term: str
    body: tuple[Block, ...]
    detail: str = ""


@dataclass(slots=True)
class Table:
    """The first cell of each row is its heading."""

    header: tuple[str, ...]
    rows: tuple[tuple[Paragraph, ...], ...]


Block: TypeAlias = Text | Paragraph | Listing | Entry | Table


@dataclass(slots=True)
class Section:
    title: str
    blocks: tuple[Block, ...]


def blocks(*candidates: Block | str | None) -> tuple[Block, ...]:
    """The candidates that say something, each string as a paragraph."""
    return tuple(
        [Paragraph(item) if isinstance(item, str) else item for item in candidates if item]
    )


def escape(text: str) -> str:
    """Markup that reads as `text`, on one line."""
    return _MARKUP.sub(lambda found: "\\" + (found[0] or " "), " ".join(text.split()))


def literal(code: str) -> str:
    """Markup that reads as `code`, in the code font."""
    code = " ".join(code.splitlines()).strip() or "''"
    if "`" not in code:
        return f"``{code}``"
    return ":literal:`" + re.sub(r"[\\`]", r"\\\g<0>", code) + "`"


def series(items: Iterable[str], conjunction: str = "and") -> str:
    *rest, last = items
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


@lru_cache(maxsize=256)
def plain(markup: str) -> str:
    """What a reader sees of inline markup, for a terminal. Code and formulas stay as they are."""
    return _INLINE.sub(_unmarked, markup)


def _unmarked(found: re.Match[str]) -> str:
    role, text = found["role"], found["text"]
    if role in (None, "math"):
        return found[found.lastgroup] if found.lastgroup else ""
    if role == "literal":
        return re.sub(r"\\(.)", r"\1", text)
    if titled := re.fullmatch(r"(.+?)\s*<[^<>]*>", text, re.DOTALL):
        return titled[1]
    return text[1:].rpartition(".")[2] if text[0] == "~" else re.sub(r"^[.!](?=\w)", "", text)


def as_text(content: Iterable[Section | Block], width: int, *, markup: bool = True) -> str:
    """In the style of NumPy's docstrings. Only our own paragraphs are wrapped to `width`."""
    text, previous = "", None
    for block in content:
        if previous is not None:
            text += "\n" if isinstance(previous, Entry) and isinstance(block, Entry) else "\n\n"
        text += _text(block, width, markup)
        previous = block
    return text


def _text(block: Section | Block, width: int, markup: bool) -> str:
    match block:
        case Paragraph():
            return _wrapped(block.markup if markup else plain(block.markup), width)
        case Listing():
            return block.source
        case Entry():
            # The code font would only clutter a term, even in a docstring.
            term = f"{block.term} : {block.detail}" if block.detail else block.term
            lines = as_text(block.body, width - 4, markup=markup).split("\n")
            body = "\n".join([line and f"    {line}" for line in lines])
            return f"{plain(term)}\n{body}".rstrip()
        case Table():
            rows = [block.header, *([plain(cell.markup) for cell in row] for row in block.rows)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        case Section():
            body = as_text(block.blocks, width, markup=markup)
            return f"{block.title}\n{'-' * len(block.title)}\n{body}"
        case Text():
            return block.value if markup else plain(block.value)


@lru_cache(maxsize=256)
def _wrapped(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
