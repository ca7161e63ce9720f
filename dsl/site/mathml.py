"""Formulas as MathML, which browsers draw with no script and no network."""

from __future__ import annotations

import html
import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.math import get_node_equation_number
from sphinx.writers.html5 import HTML5Translator

_log = logging.getLogger(__name__)

# Common LaTeX that docutils does not know, and the nearest that it does.
_SYNONYMS = (
    (r"\\(begin|end)\{(?:align|eqnarray|gather|gathered|split)\*?\}", r"\\\1{aligned}"),
    (r"\\(?:begin|end)\{equation\*?\}|\\(?:nonumber|notag)\b", ""),
    (r"\\begin\{array\}\{[^{}]*\}", r"\\begin{matrix}"),
    (r"\\end\{array\}", r"\\end{matrix}"),
    (r"\\operatorname\*", r"\\operatorname"),
    (r"\\text(?:rm|it|bf|tt|sf|normal)\b", r"\\text"),
    (r"\\bm\b", r"\\boldsymbol"),
)


def register(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_visit_inline, None), (_visit_block, None))


def _visit_inline(translator: HTML5Translator, node: nodes.math) -> None:
    translator.body.append(translator.starttag(node, "span", "", CLASS="math"))
    translator.body.append(f"{_rendered(node.astext(), node)}</span>")
    raise nodes.SkipNode


def _visit_block(translator: HTML5Translator, node: nodes.math_block) -> None:
    translator.body.append(translator.starttag(node, "div", CLASS="math"))
    if node.get("number"):
        number = get_node_equation_number(translator, node)
        translator.body.append(f'<span class="eqno">({number})</span>')
    equations = [tex for tex in node.astext().split("\n\n") if tex.strip()]
    translator.body.extend(_rendered(tex, node) for tex in equations)
    translator.body.append("</div>\n")
    raise nodes.SkipNode


def _rendered(source: str, node: nodes.math | nodes.math_block) -> str:
    tex = source
    for pattern, replacement in _SYNONYMS:
        tex = re.sub(pattern, replacement, tex)
    try:
        return str(tex2mathml(tex, as_block=isinstance(node, nodes.math_block)))
    except Exception as error:  # docutils reports bad LaTeX with errors of many kinds
        reason = str(error).partition("\n")[0] or type(error).__name__
        _log.warning("cannot render the formula: %s", reason, location=node, type="opdsl")
        return f'<code class="literal">{html.escape(source)}</code>'
