"""The tables of one-line summaries on the index and on a group's page.

Editing one operator rebuilds these pages, so their rows go straight to HTML: as document nodes,
a thousand of them cost more than the rest of the rebuild. A summary's links and faults are left
to the operator's own page.
"""

from __future__ import annotations

import copy
import html
import posixpath
from typing import ClassVar

from docutils import nodes
from docutils.parsers.rst.directives import unchanged
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import OptionSpec

from . import mathml
from .page import page_name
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
        # A scratch document, or this page would have to resolve the summaries' footnotes.
        memo = copy.copy(self.state.memo)
        memo.document = nodes.document(self.state.document.settings, self.state.document.reporter)

        def to_html(markup: str) -> str:
            parsed, _ = self.state.inliner.parse(markup, self.lineno, memo, memo.document)
            return "".join(map(inline_html, parsed))

        with confined(memo.document):
            intro = to_html(self.options.get("intro", ""))
            lines = (line.partition(" ") for line in self.content)
            rows = [(name, page_name(folder, name), to_html(text)) for name, _, text in lines]
        return [nodes.container(classes=["no-search"], opdsl_table=(intro, rows))]


def inline_html(node: nodes.Node) -> str:
    """A part of a paragraph, with no link, so that it can stand on any page."""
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
            for name, target, summary in rows:
                address = app.builder.get_relative_uri(page, target)
                lines.append(f'<dt><a href="{address}">{name}</a></dt><dd>{summary}</dd>')
            node += nodes.raw("", "\n".join([*lines, "</dl>\n"]), format="html")
