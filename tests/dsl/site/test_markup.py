import random

import pytest
from docutils.core import publish_doctree

from opdsl.dsl.diagnostics import Problem
from opdsl.dsl.site.check import check_doc_text, is_plain

SPEC = r'''"""Odd <b>*title*_ | here

An intro with a ``fault.
"""
from typing import Literal

decl_opr(
    "Broken",
    inputs=[Doc("x", "An *unclosed emphasis.")],
    desc=r"""Takes |x| apart [#]_.

    A paragraph that runs on,
    then has an ``unclosed literal and :class:`Nowhere`.

    .. math:: \nosuch{x}

    .. code-block:: nolanguage

       text
    """,
)
decl_opr(
    "Joined",
    inputs=["x"],
    desc="Pieces, "
    "joined.\n\n.. note::\n\n    See "
    ":func:`missing`.",
)
decl_opr(
    "Intruder",
    inputs=["x"],
    desc=r"""Tries each way out.

    .. raw:: html

       <script id="injected"></script>

    .. include:: SECRET

    .. literalinclude:: SECRET

    .. csv-table::
       :file: SECRET

    .. image:: SECRET

    .. role:: html(raw)
       :format: html

    :html:`<b id="injected">` `click <javascript:run()>`_ :download:`SECRET`
    :math:`\text{</math><b id="injected">}`
    """
    + "\f.. raw:: html\f\f   <b id='injected'>\u2028.. raw:: html\u2028\u2028   <b id='injected'>",
)
decl_opr(
    "Sound",
    inputs=["x_"],
    params=[Field("how_", Literal["<script>", "*a*", "|b|", "c_", "`d`"], "<script>")],
    desc="""Refers to :func:`add`, :class:`numpy.ndarray`, :class:`int` and :func:`broken`.

    Notes
    -----
    See `a page`_, `Inputs`_, :doc:`one_line` and :func:`one_line`.

    .. _a page: https://example.invalid/page
    """,
    examples="""Prose first:
    >>> 1
    1
    """.replace("    ", ""),
    since="*1*_",
    deprecated="Use <b>|other|</b>_ `now`.",
)
decl_opr("OneLine", inputs=["x"], desc="Same text.\n\n* a\n* b")
decl_opr("Indented", inputs=["x"], desc="""
    Same text.

    * a
    * b
    """)
decl_opr("Long", inputs=["x"], desc="Short.\n\n" + "word " * 3000)
'''


@pytest.fixture(scope="module")
def odd(library, tmp_path_factory):
    secret = tmp_path_factory.mktemp("private") / "secret.txt"
    secret.write_text("classified")
    sample = library(SPEC.replace("SECRET", str(secret)))
    sample.built = sample.build()
    return sample


def warnings_on(sample, words):
    """The warnings on the spec's line that holds `words`, each as its code and what it marks."""
    lines = (sample.specs / "spec.py").read_text("utf-8").split("\n")
    return [
        (each.code, line[each.location.column - 1 :][: each.width])
        for each in sample.built.diagnostics
        if words in (line := lines[each.location.line - 1])
    ]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("An intro", (Problem.MARKUP, "``fault.")),
        ("unclosed emphasis", (Problem.MARKUP, "*unclosed")),
        ("Takes |x|", (Problem.MARKUP, "x")),
        ("then has", (Problem.MARKUP, "``unclosed")),
        ("then has", (Problem.UNRESOLVED_REFERENCE, "Nowhere")),
        ("nosuch", (Problem.MARKUP, r"\nosuch")),
        (":func:`missing`", (Problem.UNRESOLVED_REFERENCE, "missing")),
        (".. include::", (Problem.MARKUP, "include")),
    ],
)
def test_a_warning_points_into_the_spec(odd, words, expected):
    assert expected in warnings_on(odd, words)


def test_warnings_do_not_fail_the_build_and_come_once(odd):
    assert odd.built.ok
    assert len(warnings_on(odd, "An intro")) == 1


def test_sound_text_has_no_warning(odd):
    first = SPEC[: SPEC.index('"Sound"')].count("\n")
    assert [each for each in odd.built.diagnostics if each.location.line >= first] == []


def test_a_broken_page_shows_what_was_written(odd):
    text = odd.text("ops/broken")
    for written in ("Takes |x| apart", "an ``unclosed literal and Nowhere", r"\nosuch{x}"):
        assert written in text
    assert "Declared in spec.py" in text
    assert not odd.page("ops/broken").select(".problematic, .system-message")


def test_doc_text_adds_no_html_and_reads_no_file(odd):
    page = odd.page("ops/intruder")
    assert not page.select("#injected, script, img, a[href^='javascript']")
    assert '<script id="injected">' in page.get_text()
    assert not [name for name, data in odd.files().items() if b"classified" in data]


def test_names_defaults_and_choices_are_not_markup(odd):
    assert not odd.page("ops/sound").select("script, b")
    assert "how_: Literal['<script>', '*a*', '|b|', 'c_', '`d`'] = '<script>'" in odd.text(
        "ops/sound"
    )
    assert '"<script>", "*a*", "|b|", "c_", "`d`".' in odd.text("ops/sound", "fields")
    version = odd.text("ops/sound", "version")
    assert version.endswith("Added in *1*_. Deprecated: Use <b>|other|</b>_ `now`.")
    assert "Odd <b>*title*_ | here" in odd.text("index")


def test_an_authors_headings_links_and_doctests_work(odd):
    page = odd.page("ops/sound")
    assert page.select_one("#description .rubric").get_text() == "Notes"
    assert page.select("a[href='https://example.invalid/page']")
    assert page.select_one("#example pre").get_text() == ">>> 1\n1\n"


def test_indentation_does_not_change_the_structure(odd):
    one, other = (odd.page(name).select(".opdsl-text") for name in ("ops/one_line", "ops/indented"))
    assert one == other
    assert len(one[1].select("li")) == 2


def test_a_very_long_line_is_kept(odd):
    assert odd.text("ops/long").count("word") == 3000


def test_check_finds_what_the_build_finds(odd):
    assert check_doc_text(odd.built.loaded.registry, "mylib") == odd.built.diagnostics


def test_text_that_check_passes_over_cannot_be_broken():
    rng = random.Random(0)
    pieces = [*"\\*`|_:[].-=()'\t", "``", "``a``", "::", "1. ", "a) ", ">>> ", "\n\n", "\n "]
    pieces += ["word", " ", "\n"] * 8
    texts = ("".join(rng.choices(pieces, k=rng.randint(2, 8))).strip() for _ in range(1500))
    plain = set(filter(is_plain, texts))
    assert len(plain) > 100
    for text in sorted(plain):
        publish_doctree(text, settings_overrides={"report_level": 2, "halt_level": 2})


def test_structs_their_members_and_methods_of_vars_are_linked(library):
    targets = {
        ":class:`~.opr_param_defs.Win`": "../params/Win.html",
        ":class:`megengine.opr_param_defs.Win.Mode`": "../params/Win.html",
        ":attr:`.Win.size`": "../params/Win.html",
        ":attr:`Win.Mode.MAX`": "../params/Win.html",
        ":meth:`.SymbolVar.reshape`": "../calling.html",
    }
    sample = library(
        "pdef('Win').add_enum('Mode', 'MAX').add_fields('int32', 'size', 2)\n"
        f"decl_opr('F', inputs=['x'], desc='See {', '.join(targets)}, :attr:`.Win.nope`.')"
    )
    built = sample.build()
    assert [each.message for each in built.diagnostics] == ['nothing to link to: "Win.nope"']
    assert check_doc_text(built.loaded.registry, "mylib") == built.diagnostics
    links = sample.page("ops/f").select(".opdsl-summary a")
    assert [link["href"].partition("#")[0] for link in links] == list(targets.values())
