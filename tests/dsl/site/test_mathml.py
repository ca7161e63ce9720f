import re

import pytest
from bs4 import BeautifulSoup

from opdsl.dsl.site.mathml import render


@pytest.mark.parametrize(
    ("tex", "symbols"),
    [
        (r"x_1 \dots x_n", "x1…xn"),
        (r"\tfrac12 \big(x\big)", "12(x)"),
        (r"\begin{align*} a &= b \\[2pt] c &= d \nonumber \end{align*}", "a=bc=d"),
        (r"\begin{array}{ll} a & b \end{array}", "ab"),
        (r"\sum_{\substack{i \\ j_{k}}}", "∑ijk"),
        (r"{\rm d} x \stackrel{a}{=} λ ≤ 1", "dx=aλ≤1"),
        (r"\bigcup A \ldots", "⋃A…"),
    ],
)
def test_common_latex_renders(tex, symbols):
    markup, fault = render(tex, block=True)
    assert fault is None
    assert re.sub(r"<[^>]*>|\s", "", markup) == symbols


def test_an_unknown_command_shows_as_it_was_written():
    markup, fault = render(r"\nosuch < 1")
    assert markup == r'<code class="literal">\nosuch &lt; 1</code>'
    assert r"\nosuch" in fault


@pytest.mark.parametrize(
    ("command", "edge"), [("overline", "Top"), ("underline", "Bottom"), ("boxed", "Left")]
)
def test_a_line_spans_its_whole_operand(tab, command, edge):
    tab.set_content(render(rf"z \{command}{{g + h}}")[0])
    lines = tab.locator("math *").evaluate_all(
        f"""all => all.filter(e => parseFloat(getComputedStyle(e).border{edge}Width) > 0)
                      .map(e => e.getBoundingClientRect().toJSON())"""
    )
    z, g, h = (letter.bounding_box() for letter in tab.locator("mi").all())
    (line,) = lines
    assert z["x"] + z["width"] <= line["left"] <= g["x"] < h["x"] + h["width"] <= line["right"] + 1
    assert "_" not in tab.locator("math").text_content()


def test_text_in_a_formula_stays_text():
    markup, fault = render(r"\text{<b> \& } a < b")
    assert fault is None and "<b>" not in markup


@pytest.mark.parametrize("bold", [r"\boldsymbol{\theta}", r"\bm\theta"])
def test_only_the_operand_is_bold(bold):
    page = BeautifulSoup(render(bold + " + x")[0], "html.parser")
    assert page.select_one(".boldsymbol").get_text().strip() == "θ"
