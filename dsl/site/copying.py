"""Shows each example's imports, and gives its copy button a script that runs by itself."""

from __future__ import annotations

import html
from collections.abc import Sequence

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from .examples import complete
from .prose import is_generated

_IMPORTS = "opdsl-imports"
_NOTE = '<p class="opdsl-note">The copy button adds the lines from above that this needs.</p>'


def register(app: Sphinx) -> None:
    app.add_config_value("opdsl_imports", None, "env", types=(list, tuple, type(None)))
    app.add_directive(_IMPORTS, Imports)
    app.connect("doctree-read", _complete_examples)


class Imports(SphinxDirective):
    """The imports that the examples of a generated page take for granted."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        self.env.current_document[_IMPORTS] = list(self.content)
        return []


def _complete_examples(app: Sphinx, doctree: nodes.document) -> None:
    ours = is_generated(app.env.docname, app)
    imports = app.env.current_document.get(_IMPORTS, []) if ours else app.config.opdsl_imports
    if imports is None:
        return
    blocks = [node for node in doctree.findall(nodes.FixedTextElement) if _is_doctest(node)]
    examples = complete([block.astext() for block in blocks], imports, thorough=ours)
    for block, example in zip(blocks, examples, strict=True):
        if example is None:
            continue
        _prepend(block, example.imports)
        script = f'<pre class="opdsl-script" hidden="hidden">{html.escape(example.script)}</pre>'
        extra = nodes.raw("", script + _NOTE * bool(example.setup), format="html")
        wrapper = nodes.container(classes=["opdsl-example"])
        block.parent.replace(block, wrapper)
        wrapper += [block, nodes.container("", extra, classes=["no-search"])]


def _prepend(block: nodes.Element, imports: Sequence[str]) -> None:
    """Keeps the block's inline markup, and its emphasis on the same lines of code."""
    text = "".join(f">>> {line}\n" for line in imports)
    block.rawsource = text + block.rawsource
    block.insert(0, nodes.Text(text))
    if emphasized := block.attributes.get("highlight_args", {}).get("hl_lines"):
        block["highlight_args"]["hl_lines"] = [line + len(imports) for line in emphasized]


def _is_doctest(node: nodes.Element) -> bool:
    is_code = isinstance(node, nodes.doctest_block | nodes.literal_block)
    return is_code and node.astext().startswith(">>>")
