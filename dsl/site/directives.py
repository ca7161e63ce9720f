"""The directives of the generated pages: a signature, a table and a file of source."""

from __future__ import annotations

import html
from pathlib import Path
from typing import ClassVar

from docutils import nodes
from docutils.parsers.rst.directives import unchanged
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.domains.python import PyClasslike, PyFunction, PyObject  # type: ignore[attr-defined]
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import OptionSpec

_ONE_LINE_SIGNATURE = 72
# Colouring a larger spec would take longer than all the rest of a rebuild.
_LARGEST_COLOURED_SOURCE = 100_000


def register(app: Sphinx) -> None:
    app.add_directive("opdsl-function", Function)
    app.add_directive("opdsl-class", Class)
    app.add_directive("opdsl-source", Source)
    app.add_directive("opdsl-table", Table)


class _Signature(PyObject):
    """A signature whose annotations never warn.

    `:also:` lists other names that link to it, and `:members:` those that search leaves out.
    """

    domain_directive: ClassVar[str]
    option_spec: ClassVar[OptionSpec] = {
        **PyObject.option_spec,
        "also": unchanged,
        "members": unchanged,
    }

    def run(self) -> list[nodes.Node]:
        self.name = self.domain_directive
        self.options["no-contents-entry"] = None
        return super().run()

    def handle_signature(self, sig: str, signode: addnodes.desc_signature) -> tuple[str, str]:
        name = super().handle_signature(sig, signode)
        signode["classes"].append("opdsl-signature")
        for parameters in signode.findall(addnodes.desc_parameterlist):
            parameters["multi_line_parameter_list"] = len(sig) > _ONE_LINE_SIGNATURE
        for reference in signode.findall(addnodes.pending_xref):
            reference["opdsl"] = reference["opdsl_optional"] = True
            reference.attributes.pop("refspecific", None)  # which searches every object
        return name

    def add_target_and_index(
        self, name_cls: tuple[str, str], sig: str, signode: addnodes.desc_signature
    ) -> None:
        super().add_target_and_index(name_cls, sig, signode)
        note, module = self.env.domains.python_domain.note_object, signode["module"]
        for name in self.options.get("also", "").split():
            note(f"{module}.{name}", self.objtype, signode["ids"][0])
        for name in self.options.get("members", "").split():
            note(f"{module}.{name}", "attribute", signode["ids"][0], aliased=True)


class Function(_Signature, PyFunction):
    domain_directive = "py:function"


class Class(_Signature, PyClasslike):
    domain_directive = "py:class"


class Table(SphinxDirective):
    """A table of so many columns. Each content line is a cell, as "class|inline markup".

    Every operator has one, and `list-table` would take a fifth of the whole build to parse them.
    """

    required_arguments = 1
    has_content = True

    def run(self) -> list[nodes.Node]:
        count = int(self.arguments[0])
        cells = [self._cell(line) for line in self.content]
        header, *rows = (nodes.row("", *cells[i : i + count]) for i in range(0, len(cells), count))
        columns = [nodes.colspec(colwidth=1, stub=int(i == 0)) for i in range(count)]
        parts = nodes.thead("", header), nodes.tbody("", *rows)
        group = nodes.tgroup("", *columns, *parts, cols=count)
        return [nodes.table("", group, classes=["opdsl-table", "colwidths-auto"])]

    def _cell(self, line: str) -> nodes.entry:
        style, _, markup = line.partition("|")
        text, _ = self.state.inline_text(markup, self.lineno)
        return nodes.entry("", nodes.paragraph(markup, "", *text, classes=style.split()))


class Source(SphinxDirective):
    """A copy of a file, in a language. Each content line is an anchor and its line number."""

    required_arguments = 2
    has_content = True

    def run(self) -> list[nodes.Node]:
        relative, absolute = self.env.relfn2path(self.arguments[0])
        self.env.note_dependency(relative)
        source = Path(absolute).read_text("utf-8")
        if len(source) > _LARGEST_COLOURED_SOURCE:
            coloured = html.escape(source)
        else:
            lexer = get_lexer_by_name(self.arguments[1], stripnl=False)
            coloured = highlight(source, lexer, HtmlFormatter(nowrap=True))
        anchors: dict[int, str] = {}
        for anchor, number in map(str.split, self.content):
            mark = f'<span class="anchor" id="{anchor}"></span>'
            anchors[int(number)] = anchors.get(int(number), "") + mark
        lines = "".join(
            f'<span class="line">{anchors.get(number, "")}{line}\n</span>'
            for number, line in enumerate(coloured.removesuffix("\n").split("\n"), 1)
        )
        block = f'<div class="opdsl-source"><div class="highlight"><pre>{lines}</pre></div></div>'
        return [nodes.raw("", block, format="html")]
