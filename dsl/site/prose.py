"""An author's doc text, parsed so that it can harm nothing but itself.

The text may format prose. It may not add HTML, read a file, fetch from the network or change
the rest of its page. Broken markup is reported, and shown as it was written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from docutils import nodes
from docutils.parsers.rst.directives import class_option
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.docutils import CustomReSTDispatcher, SphinxDirective
from sphinx.util.typing import OptionSpec

_log = logging.getLogger(__name__)

_DIRECTIVES = frozenset(
    """admonition attention caution danger error hint important note seealso tip warning
    deprecated versionadded versionchanged versionremoved code code-block sourcecode math
    parsed-literal line-block csv-table list-table table hlist rubric epigraph highlights
    pull-quote compound centered replace unicode""".split()  # noqa: SIM905
)
_REFUSED_ROLES = frozenset({"download", "raw"})
_SAFE_ADDRESS = re.compile(r"(?:https?|ftp|mailto):|[^:]*$", re.IGNORECASE)


def register(app: Sphinx) -> None:
    app.add_directive("opdsl-text", Prose)
    app.connect("doctree-read", _show_unresolved_markup)


def is_generated(docname: str, app: Sphinx) -> bool:
    return "opdsl-root" in app.env.metadata.get(docname, ())


class Prose(SphinxDirective):
    has_content = True
    option_spec: ClassVar[OptionSpec] = {"class": class_option}

    def run(self) -> list[nodes.Node]:
        text = nodes.container(classes=["opdsl-text", *self.options.get("class", ())])
        self.set_source_info(text)
        with confined(self.state.document):
            try:
                text += self.parse_content_to_nodes(allow_section_headings=True)
            except Exception as error:  # such as lists nested past Python's recursion limit
                _warn(f"cannot parse the text: {type(error).__name__}", text)
                text += nodes.literal_block("", "\n".join(self.content), language="text")
        for message in list(text.findall(nodes.system_message)):
            _report(message, text)
        for address in _disarm(text):
            _warn(f'a link to "{address}" is not allowed in doc text', text)
        _flatten_sections(text)
        # `opdsl test` runs the examples. A project's doctest builder would lack their scope.
        for example in list(text.findall(nodes.doctest_block)):
            code = example.astext()
            example.replace_self(nodes.literal_block(code, code, language="pycon", force=True))
        return [text]


@contextmanager
def confined(document: nodes.document) -> Iterator[None]:
    """Parse with the harmless directives and roles only, and leave the reporting to the caller."""
    before = document.reporter.stream, document.settings.file_insertion_enabled
    document.reporter.stream = None  # type: ignore[assignment]
    document.settings.file_insertion_enabled = False
    try:
        with _HarmlessMarkup():
            yield
    finally:
        document.reporter.stream, document.settings.file_insertion_enabled = before


class _HarmlessMarkup(CustomReSTDispatcher):
    def directive(self, directive_name: str, *context: Any) -> Any:
        if directive_name.lower() in _DIRECTIVES:
            return super().directive(directive_name, *context)
        return None, []

    def role(self, role_name: str, *context: Any) -> Any:
        if role_name.lower() in _REFUSED_ROLES:
            return None, []
        return super().role(role_name, *context)


def _disarm(text: nodes.Element) -> list[str]:
    """Blank each link that could run a script, and give their addresses."""
    refused = []
    for node in text.findall(nodes.Element):
        if isinstance(node, addnodes.pending_xref):
            node["opdsl"] = True  # ours to resolve or report
        elif not _SAFE_ADDRESS.match(node.get("refuri", "")):
            refused.append(node["refuri"])
            node["refuri"] = "#"
    return list(dict.fromkeys(refused))


def _report(message: nodes.system_message, text: nodes.Element) -> None:
    """Log a parser's message, and put in its place any text that it swallowed."""
    swallowed = [
        nodes.literal_block("", block.astext(), language="text")
        for block in message.findall(nodes.literal_block)
    ]
    message.parent.replace(message, swallowed)
    if message["level"] < 2:
        return
    reason = " ".join(message[0].astext().split())
    reason = re.sub(r'^Unknown (directive) type (".*")', r"Doc text has no \1 \2", reason)
    for culprit in text.findall(nodes.problematic):
        if culprit.get("refid") in message["ids"] and '"' not in reason:
            rest = culprit.next_node(nodes.Text, descend=False, siblings=True)
            word = re.split(r"\s", rest.astext())[0] if rest else ""
            reason = f'{reason.rstrip(".")} at "{culprit.astext()}{word}"'
    _warn(reason, f"{text.source}:{message.get('line') or text.line}")


def _warn(message: str, location: nodes.Node | str) -> None:
    _log.warning("%s", message, location=location, type="opdsl")


def _flatten_sections(text: nodes.Element) -> None:
    """Turn the author's sections into rubrics, since the page's own outline is fixed."""
    for section in reversed(list(text.findall(nodes.section))):
        title, *body = section.children
        rubric = nodes.rubric("", "", *title.children, ids=section["ids"], names=section["names"])
        section.parent.replace(section, [rubric, *body])
    for rule in list(text.findall(nodes.transition)):
        rule.parent.remove(rule)


def _show_unresolved_markup(app: Sphinx, doctree: nodes.document) -> None:
    if is_generated(app.env.docname, app):
        for node in list(doctree.findall(nodes.problematic)):
            node.parent.replace(node, nodes.Text(node.astext()))
