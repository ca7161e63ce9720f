import re

import pytest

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
