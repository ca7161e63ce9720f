"""What a reference document is made of, and its form as plain text.

An author's prose stays a `Text`, which knows its place in the spec. Prose that we write is a
`Paragraph` of reStructuredText, into which names and values go through `literal` or `escape`.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from ..model import Text

_MARKUP = re.compile(
    r"[\\*`|]|_(?![^\W_])|^(?=\W)|(?<=:)(?=:)|^(?=(?:\d+|[A-Za-z]|[ivxlcdmIVXLCDM]+)[.)](?: |$))"
)


@dataclass(frozen=True, slots=True)
class Paragraph:
    markup: str


@dataclass(frozen=True, slots=True)
class Listing:
    """Python code, shown as it stands."""

    source: str


@dataclass(frozen=True, slots=True)
class Entry:
    """A term and what is said about it. `term` and `detail` are inline markup."""

    term: str
    body: tuple[Block, ...]
    detail: str = ""


Block: TypeAlias = Text | Paragraph | Listing | Entry


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    blocks: tuple[Block, ...]


def blocks(*candidates: Block | str | None) -> tuple[Block, ...]:
    """The candidates that say something, each string as a paragraph."""
    return tuple(Paragraph(item) if isinstance(item, str) else item for item in candidates if item)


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


def as_text(sections: Iterable[Section]) -> Iterator[str]:
    """Each section in the style of NumPy's docstrings."""
    for section in sections:
        yield f"{section.title}\n{'-' * len(section.title)}\n{_joined(section.blocks)}"


def _joined(content: tuple[Block, ...]) -> str:
    text, previous = "", None
    for block in content:
        if previous is not None:
            text += "\n" if isinstance(previous, Entry) and isinstance(block, Entry) else "\n\n"
        text += _text(block)
        previous = block
    return text


def _text(block: Block) -> str:
    match block:
        case Text():
            return block.value
        case Paragraph():
            return _wrapped(block.markup)
        case Listing():
            return block.source
        case Entry():
            # The code font would only clutter a term in a terminal.
            term = f"{block.term} : {block.detail}" if block.detail else block.term
            body = textwrap.indent(_joined(block.body), "    ")
            return f"{term.replace('``', '')}\n{body}".rstrip()


@lru_cache(maxsize=256)
def _wrapped(markup: str) -> str:
    if len(markup) <= 88:
        return markup
    return textwrap.fill(markup, 88, break_long_words=False, break_on_hyphens=False)
