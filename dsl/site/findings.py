"""Traces Sphinx's warnings about generated pages back to the lines of the specs."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.logging import NAMESPACE, get_node_location

from ..diagnostics import Diagnostic, Problem
from ..model import Location, Text
from .page import Page

# How far below its first line a text may stand, beyond its own number of lines.
_REACH = 40
_HELP = {
    Problem.MARKUP: "doc text is reStructuredText; the page shows this part as it is written",
    Problem.UNRESOLVED_REFERENCE: "name an operator or a struct, or write it as a ``literal``",
}


def intercept_warnings(passes: Callable[[logging.LogRecord], bool]) -> None:
    """Ask `passes` about each warning, before the running Sphinx counts or prints it."""
    for handler in logging.getLogger(NAMESPACE).handlers:
        if handler.level >= logging.WARNING:
            handler.filters.insert(0, passes)


def in_order(found: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Each finding once, though its text may stand on several pages."""
    return sorted(set(found), key=lambda each: (each.location is None, each.location, each.message))


class Tracer:
    """Hands each warning about a page in `folder` to `report`, in Sphinx's place."""

    def __init__(
        self,
        app: Sphinx,
        pages: Iterable[Page],
        sources: Mapping[str, str],
        folder: Path,
        report: Callable[[Diagnostic], None],
    ) -> None:
        self._app = app
        self._report = report
        self._pages = {str(folder / f"{page.name}.rst"): page for page in pages}
        self._lines_of = cache(lambda file: sources[file].split("\n"))
        self._warned: set[str] = set()
        intercept_warnings(self._trace)
        app.connect("build-finished", self._forget_warned_pages)

    def _trace(self, record: logging.LogRecord) -> bool:
        path, line = self._place(getattr(record, "location", None))
        page = self._pages.get(path)
        if page is None:
            return True
        self._warned.add(path)
        self._report(self._diagnostic(record, page, line))
        return False

    def _place(self, location: object) -> tuple[str, int]:
        if isinstance(location, nodes.Node):
            location = get_node_location(location)
        elif isinstance(location, tuple) and location[0]:
            location = f"{self._app.env.doc2path(location[0])}:{location[1] or ''}"
        path, _, line = str(location).rpartition(":")
        return path, int(line) if line.isdigit() else 0

    def _diagnostic(self, record: logging.LogRecord, page: Page, line: int) -> Diagnostic:
        # Sphinx's own `getMessage` would put the generated file's name in front.
        message = logging.LogRecord.getMessage(record).strip().partition("\n")[0].rstrip(".")
        message = message.replace(f"{self._app.srcdir}/", "")
        message = message[:1].lower() + message[1:]
        missing = getattr(record, "subtype", None) == "link"
        code = Problem.UNRESOLVED_REFERENCE if missing else Problem.MARKUP
        text = next((text for lines, text in page.texts if line in lines), None)
        if text is None:
            return Diagnostic(code, message, page.location, _HELP[code])
        quoted = re.search(r'"(.+?)"', message)
        location, width = self._find(text, page.lines[line - 1], quoted[1] if quoted else "")
        return Diagnostic(code, message, location, _HELP[code], width)

    def _find(self, text: Text, line: str, culprit: str) -> tuple[Location, int]:
        """Where a line of `text` is in its spec, and then the culprit at or after that.

        Counting lines would not do: a string may be joined from pieces, or hold escaped newlines.
        """
        location, width = text.location, 1
        source = self._lines_of(location.file)
        end = min(len(source), location.line + text.value.count("\n") + _REACH)
        start_of_line = re.split(r"""[\\'"]""", line.strip())[0][:24]
        for words in filter(None, (start_of_line, culprit)):
            pattern = re.compile(re.escape(words), re.IGNORECASE)
            for number in range(location.line, end + 1):
                column = location.column - 1 if number == location.line else 0
                if found := pattern.search(source[number - 1], column):
                    location, width = Location(location.file, number, found.start() + 1), len(words)
                    break
        return location, width

    def _forget_warned_pages(self, app: Sphinx, error: Exception | None) -> None:
        """Have the next build read them again, so that it warns again."""
        for path in self._warned:
            (app.doctreedir / f"{app.env.path2doc(path)}.doctree").unlink(missing_ok=True)
