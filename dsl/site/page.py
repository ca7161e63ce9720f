"""One page of reStructuredText, and where each of its lines came from."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..checks.names import is_device
from ..emit.blocks import Block, Entry, Listing, Paragraph, Section, Table
from ..model import Location, Text

INDENT = "   "


class Page:
    """`location` is the declaration that the page describes."""

    def __init__(self, name: str, location: Location | None, preamble: Iterable[str]) -> None:
        self.name = name
        self.location = location
        self.lines: list[str] = []
        self.texts: list[tuple[range, Text]] = []
        self._preamble = list(preamble)
        self._titles: list[str] = []
        self.add(*self._preamble)

    def __str__(self) -> str:
        return readable("\n".join(self.lines))

    def prose(self) -> Page:
        """The page cut down to its author's texts, and the headings that those may link to."""
        page = Page(self.name, self.location, self._preamble)
        for title in self._titles:
            page.heading(title, "=")
        for _, text in self.texts:
            page.text(text)
        return page

    def add(self, *lines: str, indent: str = "") -> range:
        """Add lines and a blank one, and give their line numbers."""
        first = len(self.lines) + 1
        self.lines += [line and indent + line for line in lines]
        self.lines.append("")
        return range(first, len(self.lines) + 1)

    def heading(self, markup: str, underline: str) -> None:
        self._titles.append(markup)
        # No character is wider than its UTF-8 form is long.
        self.add(markup, underline * max(4, len(readable(markup).encode())))

    def directive(self, header: Iterable[str], content: str = "", indent: str = "") -> range:
        """`header` is the directive's first line and its options."""
        first, *options = header
        lines = [f".. {first}", *(INDENT + option for option in options)]
        if content.strip():
            # Split as docutils does, or a form feed would start a line outside the directive.
            lines += ["", *(line and INDENT + line for line in content.expandtabs().splitlines())]
        return self.add(*lines, indent=indent)

    def text(self, text: Text, *options: str, indent: str = "") -> None:
        self.texts.append((self.directive(["opdsl-text::", *options], text.value, indent), text))

    def sections(self, sections: Iterable[Section]) -> None:
        for section in sections:
            self.heading(section.title, "-")
            self.blocks(section.blocks)

    def blocks(self, blocks: Iterable[Block], indent: str = "") -> None:
        for block in blocks:
            match block:
                case Text():
                    self.text(block, indent=indent)
                case Paragraph():
                    if block.style:
                        self.directive([f"rst-class:: {block.style}"], indent=indent)
                    self.add(block.markup, indent=indent)
                case Listing():
                    self.directive(["code-block:: python", ":force:"], block.source, indent)
                case Entry():
                    detail = f" : {block.detail}" if block.detail else ""
                    self.lines.append(indent + block.term + detail)
                    self.blocks(block.body or [Paragraph("..")], indent + INDENT)
                case Table():
                    cells = [*map(Paragraph, block.header), *(x for row in block.rows for x in row)]
                    content = "\n".join(f"{cell.style}|{cell.markup}" for cell in cells)
                    self.directive([f"opdsl-table:: {len(block.header)}"], content, indent)


def page_name(folder: str, name: str) -> str:
    """Windows takes a file such as "aux.html" or "con.fft.html" for a device."""
    stem, dot, rest = name.partition(".")
    return f"{folder}/{stem}{'-' * is_device(stem)}{dot}{rest}"


def readable(text: str) -> str:
    """`text` without the characters that neither a UTF-8 file nor a browser can hold."""
    return re.sub("[\0-\x08\x0b-\x1f\ud800-\udfff]", "\ufffd", text)
