"""Formulas as MathML, which browsers draw with no script and no network."""

from __future__ import annotations

import html
import re
from xml.etree import ElementTree

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from docutils.utils.math.unichar2tex import uni2tex_table
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util import logging
from sphinx.util.math import get_node_equation_number
from sphinx.writers.html5 import HTML5Translator

_log = logging.getLogger(__name__)

# Common LaTeX that docutils does not know, and the nearest that it does.
_SYNONYMS = (
    (r"\\(begin|end)\{(?:align|eqnarray|gather|gathered|split)\*?\}", r"\\\1{aligned}"),
    (r"\\(begin|end)\{dcases\}", r"\\\1{cases}"),
    (r"\\begin\{array\}\{[^{}]*\}", r"\\begin{matrix}"),
    (r"\\end\{array\}", r"\\end{matrix}"),
    (r"\\substack\{((?:[^{}]|\{[^{}]*\})*)\}", r"{\\begin{smallmatrix}\1\\end{smallmatrix}}"),
    (r"\\(?:begin|end)\{equation\*?\}|\\(?:label|tag)\{[^{}]*\}|(?<=\\\\)\[\d+\w\w\]", ""),
    (r"\\(?:nonumber|notag|hline|middle|mathop|[Bb]igg?)(?![A-Za-z])", ""),
    (r"\\([dt]?frac) ?(\d) ?(\d)", r"\\\1{\2}{\3}"),
    (r"\\arg(max|min)(?![A-Za-z])", r"\\arg\\\1"),
    (r"\{\\(rm|bf|it) ", r"\\math\1{"),
    (r"\\text(?:rm|it|bf|tt|sf|normal)\b|\\emph\b", r"\\text"),
    *(
        (rf"\\{unknown}(?![A-Za-z])", known)
        for unknown, known in {
            "bm": r"\\boldsymbol",
            "dots": r"\\ldots",
            "gt": ">",
            "iff": r"\\Longleftrightarrow",
            "lt": "<",
            "mathbbm": r"\\mathbb",
            r"operatorname\*": r"\\operatorname",
            "stackrel": r"\\overset",
        }.items()
    ),
    # Without braces around it, docutils makes all that follows bold.
    (r"\\boldsymbol\s*(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\[A-Za-z]+|\w)", r"{\g<0>}"),
)
_SYMBOLS = {code: tex for code, tex in uni2tex_table.items() if not chr(code).isalpha()}
# Browsers space a bar or a slash as an operator, and put no space between `tanh` and `x`.
_SPACING = (
    (r"<mo( [^>]*)?>(?=[|‖/])", r'<mo\1 lspace="0" rspace="0">'),
    (r'<mo>(?=(?:max|min)</mo>\s*<mo stretchy="false">\()', '<mo rspace="0">'),
    (r"<mo>(&ApplyFunction;</mo>\s*<(?:mi|mn|msub|msup|mfrac|msqrt)\b)", r'<mo rspace="0.17em">\1'),
)
_NAMESPACE = ' xmlns="http://www.w3.org/1998/Math/MathML"'
# Chromium stretches no line over its operand, and has no `menclose`, so these become borders.
_BORDERS = {"mover": "-top", "munder": "-bottom", "menclose": ""}
_LINES = ("_", "\N{MODIFIER LETTER MACRON}")
# Fonts have wide forms of the combining accents only.
_WIDE_ACCENTS = {"^": "\N{COMBINING CIRCUMFLEX ACCENT}", "~": "\N{COMBINING TILDE}"}


class InlineFormula(nodes.math):
    """A formula of the reference. The project's own are left to the project's renderer."""


class BlockFormula(nodes.math_block):
    pass


def register(app: Sphinx) -> None:
    app.add_node(InlineFormula, html=(_visit_inline, None))
    app.add_node(BlockFormula, html=(_visit_block, None))
    app.connect("config-inited", _offer_renderer)
    app.connect("doctree-resolved", _claim_formulas)


def _offer_renderer(app: Sphinx, config: Config) -> None:
    """Only on request, since Sphinx prefers any renderer that is registered to its own."""
    if config.html_math_renderer == "mathml":
        app.add_html_math_renderer("mathml", (_visit_inline, None), (_visit_block, None))


def _claim_formulas(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if app.builder.format != "html" or app.config.html_math_renderer:
        return
    for text in doctree.findall(nodes.container):
        if "opdsl-text" in text["classes"]:
            for plain, ours in (nodes.math, InlineFormula), (nodes.math_block, BlockFormula):
                for node in list(text.findall(plain)):
                    formula = ours(node.rawsource, node.astext(), **node.attributes)
                    formula.source, formula.line = node.source, node.line
                    node.parent.replace(node, formula)


def _visit_inline(translator: HTML5Translator, node: nodes.math) -> None:
    translator.body.append(translator.starttag(node, "span", "", CLASS="math"))
    translator.body.append(f"{rendered(node)}</span>")
    raise nodes.SkipNode


def _visit_block(translator: HTML5Translator, node: nodes.math_block) -> None:
    translator.body.append(translator.starttag(node, "div", CLASS="math"))
    if node.get("number"):
        number = get_node_equation_number(translator, node)
        translator.body.append(f'<span class="eqno">({number})</span>')
    translator.body.append(f"{rendered(node)}</div>\n")
    raise nodes.SkipNode


def rendered(node: nodes.TextElement) -> str:
    """The node's equations as HTML, with a warning for each one that cannot be drawn."""
    equations = ""
    for tex in filter(str.strip, node.astext().split("\n\n")):
        markup, fault = render(tex, block=isinstance(node, nodes.math_block))
        equations += markup
        if fault:
            _log.warning("cannot render the formula: %s", fault, location=node, type="opdsl")
    return equations


def render(tex: str, *, block: bool = False) -> tuple[str, str | None]:
    """The formula as MathML; or else as it was written, with the reason."""
    try:
        known = _replaced(_SYNONYMS, tex).translate(_SYMBOLS)
        markup = _replaced(_SPACING, tex2mathml(known, as_block=block))
        return _for_every_browser(markup), None
    except Exception as error:  # docutils reports bad LaTeX with errors of many kinds
        fault = str(error).partition("\n")[0] or type(error).__name__
        return f'<code class="literal">{html.escape(tex)}</code>', fault


def _for_every_browser(markup: str) -> str:
    """Keep to the core of MathML, which is all that Chromium draws, and to XML's own entities."""
    markup = markup.replace(_NAMESPACE, "").replace("&ApplyFunction;", "\N{FUNCTION APPLICATION}")
    tree = ElementTree.fromstring(markup)
    for element in list(tree.iter()):
        mark = element[-1] if element.tag in ("mover", "munder") else None
        if mark is not None and mark.text in _WIDE_ACCENTS and mark.get("stretchy") != "false":
            mark.text = _WIDE_ACCENTS[mark.text]
            mark.set("stretchy", "true")
            element.set("accent", "true")
        elif element.tag == "menclose" or (mark is not None and mark.text in _LINES):
            side = _BORDERS[element.tag]
            style = f"border{side}: 0.06em solid; padding{side}: 0.1em; margin-inline: 0.05em"
            element.tag, element.attrib = "mrow", {"style": style}
            element[:] = [child for child in element if child is not mark]
    markup = ElementTree.tostring(tree, "unicode", short_empty_elements=False)
    return markup.replace("<math", f"<math{_NAMESPACE}", 1)


def _replaced(rules: tuple[tuple[str, str], ...], text: str) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text
