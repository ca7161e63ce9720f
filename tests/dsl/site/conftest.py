import pytest
from bs4 import BeautifulSoup

from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

GATES = r'''"""Gates

Operators that let some values through. They keep the shape.
"""

from typing import Literal

import numpy as np

decl_opr(
    "Leak",
    desc=r"""Scale the negative elements by ``slope``. The rest pass.

    .. math:: y = \max(x, 0) + \frac{\alpha}{1} \min(x, 0)
    """,
    inputs=[Doc("x", "Values to gate.")],
    params=[Field("slope", float, 0.25, "Factor below zero.", min=0, max=1)],
    kernel=lambda x, *, slope, xp: xp.where(x > 0, x, x * slope),
    shape="elementwise",
    dtypes="real floating",
    grad={"x": Doc("where(x > 0, grad, grad * slope)", "The left slope at zero.")},
    variants=["inplace", "out"],
    examples="""
    >>> leak(np.array([-4.0, 2.0]))
    array([-1.,  2.])
    """,
    see_also=["row_gate"],
    since="1.2",
    deprecated="Use row_gate.",
)

decl_opr(
    "RowGate",
    desc="Keep the strongest column of each row.",
    inputs=["x"],
    params=[Field("by", Literal["value", "magnitude"], "value")],
    returns=[Doc("best", "One for each row."), "where"],
    kernel=lambda x, *, by: (x.max(-1), x.argmax(-1)),
    shape="(..., n) -> (...), (...)",
    out_dtype=["x", "int64"],
)

decl_opr("Hidden", pyname="_hidden", inputs=["x"])
'''

POOLS = """
pdef('Window', 'How to pool.').add_enum('Mode', Doc('MAX', 'The largest.'), 'MEAN').add_fields(
    'uint32', Doc('size', 'Side of the window.'), 2)
decl_opr('Pool', inputs=[Doc('src', 'A :class:`.SymbolVar`.')], params='Window', version=3)
"""


class Library:
    """Specs in a folder, and the site built from them."""

    def __init__(self, root, specs):
        self.specs, self.out = root / "opdefs", root / "out"
        self.html = self.out / "html"
        self.specs.mkdir(parents=True)
        for name, text in specs.items():
            (self.specs / name).write_text(text, "utf-8")

    def build(self, *, out=None, **settings):
        out = out or self.out
        return build(Settings((self.specs,), out, "mylib", out / "mylib", **settings))

    def edit(self, name, old, new):
        text = (self.specs / name).read_text("utf-8")
        assert old in text
        (self.specs / name).write_text(text.replace(old, new), "utf-8")

    def page(self, name):
        markup = (self.html / f"{name}.html").read_text("utf-8")
        return BeautifulSoup(markup, "html.parser").article

    def text(self, name, section=None):
        page = self.page(name)
        return " ".join((page.find(id=section) if section else page).get_text().split())

    def files(self, out=None):
        out = out or self.out
        paths = (path for path in out.rglob("*") if path.is_file())
        return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Makes a `Library` from a spec's text, from texts by file name, or from the samples."""

    def make(specs=None):
        if isinstance(specs, str):
            specs = {"spec.py": specs}
        specs = specs or {"gates.py": GATES, "pools.oprdecl": POOLS}
        return Library(tmp_path_factory.mktemp("library"), specs)

    return make


@pytest.fixture(scope="session")
def site(library):
    """The samples, built. Tests only read it."""
    sample = library()
    assert sample.build(strict=True).diagnostics == []
    return sample
