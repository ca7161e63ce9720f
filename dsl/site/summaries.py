"""The tables of one-line summaries on the index and on a group's page.

Editing one operator rebuilds these pages, so their rows go straight to HTML: as document nodes,
a thousand of them cost more than the rest of the rebuild. A summary's links and faults are left
to the operator's own page.
"""

from __future__ import annotations

import html
import posixpath
from typing import ClassVar

from docutils import nodes
from docutils.parsers.rst.directives import unchanged
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import OptionSpec

from . import mathml
from .prose import confined

_TAGS = {"emphasis": "em", "strong": "strong", "subscript": "sub", "superscript": "sup"}


def register(app: Sphinx) -> None:
    app.add_directive("opdsl-summaries", Summaries)
    app.connect("doctree-resolved", _write_tables)


class Summaries(SphinxDirective):
    """Each line is the name of a page in the given folder, then its summary."""

    required_arguments = 1
    option_spec: ClassVar[OptionSpec] = {"intro": unchanged}
    has_content = True

    def run(self) -> list[nodes.Node]:
        folder = posixpath.normpath(f"{self.env.docname}/../{self.arguments[0]}")
        with confined(self):
            intro = self._html(self.options.get("intro", ""))
            lines = (line.partition(" ") for line in self.content)
            rows = [(f"{folder}/{name}", self._html(summary)) for name, _, summary in lines]
        return [nodes.container(classes=["no-search"], opdsl_table=(intro, rows))]

    def _html(self, markup: str) -> str:
        return "".join(map(_inline_html, self.parse_inline(markup, lineno=self.lineno)[0]))


def _inline_html(node: nodes.Node) -> str:
    text = html.escape(node.astext())
    if isinstance(node, nodes.math):
        return mathml.render(node.astext())[0]
    if node.next_node(nodes.literal, include_self=True):
        return f'<code class="literal">{text}</code>'
    tag = _TAGS.get(type(node).__name__)
    return f"<{tag}>{text}</{tag}>" if tag else text


def _write_tables(app: Sphinx, doctree: nodes.document, page: str) -> None:
    for node in doctree.findall(nodes.container):
        if "opdsl_table" in node and app.builder.format == "html":
            intro, rows = node.attributes.pop("opdsl_table")
            lines = [f'<p class="opdsl-intro">{intro}</p>'] if intro else []
            lines.append('<dl class="opdsl-summaries">')
            for target, summary in rows:
                address, name = app.builder.get_relative_uri(page, target), target.split("/")[-1]
                lines.append(f'<dt><a href="{address}">{name}</a></dt><dd>{summary}</dd>')
            node += nodes.raw("", "\n".join([*lines, "</dl>\n"]), format="html")
