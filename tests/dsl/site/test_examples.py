import subprocess
import sys

import pytest

from opdsl.dsl.site.examples import complete

SPEC = '''
decl_opr("Twice", inputs=["x"], kernel=lambda x: 2 * x, shape="elementwise", variants=["inplace"],
    params=[], examples="""
    >>> import math, os.path
    >>> x = np.array([1.0])
    >>> twice_(x) is x
    True

    Then, with <b>markup</b> in a string:

    >>> twice(x, x)
    Traceback (most recent call last):
      ...
    TypeError: twice() takes 1 positional argument but 2 were given
    >>> for value in sub.abs(x):
    ...     print("</pre>&amp;", math.floor(value))
    </pre>&amp; 2

    >>> print(abs(-3))
    3
    """)
decl_opr("Abs", pyname="sub.abs", inputs=["x"], kernel=abs)
'''


def test_each_block_runs_by_itself_as_the_button_copies_it(library, copied):
    sample = library(SPEC)
    assert sample.build().diagnostics == []
    printed = [
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=sample.out,
            text=True,
            capture_output=True,
            check=True,
        ).stdout
        for script in copied(sample.html / "ops/twice.html")[:3]
    ]
    error = "TypeError: twice() takes 1 positional argument but 2 were given"
    assert printed == ["", f"{error}\n</pre>&amp; 2\n", "3\n"]
    assert len(sample.page("ops/twice").select(".opdsl-note")) == 1


@pytest.mark.parametrize(
    ("above", "block", "script"),
    [
        ("a = 1; b = 2|c = a|d = 4", "c", "# From above:|a = 1; b = 2|c = a||c"),
        ("a = 1|a = 2", "a += 1", "# From above:|a = 2||a += 1"),
        (
            "a = []|a.append(np.e)",
            "a",
            "import numpy as np||# From above:|a = []|a.append(np.e)||a",
        ),
        ("a = 1", "a = 2|[a for np in 'x']", "a = 2|[a for np in 'x']"),
        ("from m import a, b, c as d", "lambda: d(a)", "from m import a, c as d||lambda: d(a)"),
        ("import a.b|import a.c", "a.b", "import a.b|import a.c||a.b"),
        ("from m import *", "f", "from m import *||f"),
        ("a = (", "f(", "f("),
    ],
)
def test_a_block_gets_what_it_needs_and_no_more(above, block, script):
    blocks = [">>> " + lines.replace("|", "\n>>> ") for lines in (above, block)]
    _, example = complete(blocks, ["import numpy as np"])
    assert example.script == script.replace("|", "\n") + "\n"


def test_a_block_that_doctest_cannot_read_is_left_alone():
    assert list(complete([">>>x", ">>> "], [])) == [None, None]
