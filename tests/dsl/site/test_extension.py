import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

CONF = """
extensions = ["opdsl.dsl.site"]
opdsl_specs = ["../opdefs"]
opdsl_package = "mylib"
"""
INDEX = r"""
Guide
=====

Start with :func:`mylib.leak`, which is :math:`\sin x`.

.. math:: e = 1 \tag{own}

.. toctree::

   reference/index
"""


@pytest.fixture
def project(library):
    sample = library()
    sample.docs = sample.specs.with_name("docs")
    sample.docs.mkdir()
    (sample.docs / "conf.py").write_text(CONF)
    (sample.docs / "index.rst").write_text(INDEX)
    return sample


def sphinx(project, *options, strict=True):
    command = [sys.executable, "-m", "sphinx", *["-W", "-n"] * strict, "-q", *options]
    return subprocess.run([*command, project.docs, project.html], capture_output=True, text=True)


def test_a_few_lines_put_the_reference_in_a_projects_docs(project):
    assert sphinx(project).stderr == ""
    index = (project.html / "index.html").read_text("utf-8")
    assert 'href="reference/ops/leak.html#mylib.leak"' in index
    assert 'class="opdsl-plot"' in (project.html / "reference/ops/leak.html").read_text("utf-8")

    (project.docs / "reference" / "notes.txt").write_text("mine")
    (project.specs / "pools.oprdecl").unlink()
    assert sphinx(project).stderr == ""
    assert not (project.docs / "reference/ops/pool.rst").exists()
    assert (project.docs / "reference" / "notes.txt").read_text() == "mine"


def test_settings_come_from_pyproject_and_links_suit_the_builder(project):
    (project.docs / "conf.py").write_text('extensions = ["opdsl.dsl.site"]\nhtml_theme = "furo"')
    (project.docs.parent / "pyproject.toml").write_text('[tool.opdsl]\npackage = "mylib"')
    assert sphinx(project, "-b", "dirhtml", "-j", "2").stderr == ""
    page = (project.html / "reference/ops/leak/index.html").read_text("utf-8")
    assert 'href="../../source/gates/#leak"' in page
    assert 'href="../../groups/pools/">Pools' in page


def test_a_warning_names_the_spec_at_each_build(project):
    project.edit("gates.py", "Values to gate.", "Values ``to gate.")
    for _ in range(2):
        result = sphinx(project)
        assert result.returncode == 1
        assert result.stderr.count("gates.py:16: WARNING: inline literal") == 1
        assert ".rst" not in result.stderr


def test_a_broken_spec_fails_the_build_with_its_diagnostic(project):
    project.edit("gates.py", "see_also=", "see_alsoo=")
    result = sphinx(project, strict=False)
    assert result.returncode == 1
    assert "gates.py:27:5: error[" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_projects_doctest_builder_leaves_the_examples_alone(project):
    (project.docs / "conf.py").write_text(CONF + "extensions += ['sphinx.ext.doctest']")
    result = sphinx(project, "-b", "doctest")
    assert result.returncode == 0, result.stdout + result.stderr


def read(project, name):
    return (project.html / name).read_text("utf-8")


def test_the_projects_formulas_keep_their_renderer_unless_it_asks_for_ours(project):
    assert sphinx(project).stderr == ""
    own, ours = read(project, "index.html"), read(project, "reference/ops/leak.html")
    assert r"\tag{own}" in own and "mathjax" in own and "<math" not in own
    assert "<mfrac>" in ours and "mathjax" not in ours

    assert sphinx(project, "-D", "html_math_renderer=mathml").stderr == ""
    assert "<mi>sin</mi>" in read(project, "index.html")
    assert sphinx(project, "-D", "html_math_renderer=mathjax").stderr == ""
    assert r"\frac" in read(project, "reference/ops/leak.html")


def test_it_works_beside_imgmath(project):
    (project.docs / "conf.py").write_text(CONF + "extensions += ['sphinx.ext.imgmath']")
    (project.docs / "index.rst").write_text("Guide\n=====\n\n.. toctree::\n\n   reference/index")
    assert sphinx(project).stderr == ""
    assert "<mfrac>" in read(project, "reference/ops/leak.html")


@pytest.mark.parametrize(
    ("builder", "file"),
    [
        ("json", "reference/ops/leak.fjson"),
        ("pickle", "reference/ops/leak.fpickle"),
        ("latex", "guide.tex"),
        ("text", "reference/ops/leak.txt"),
    ],
)
def test_other_builders_hold_the_operators(project, builder, file):
    assert sphinx(project, "-b", builder, "-D", "project=guide").stderr == ""
    assert b"Factor below zero" in (project.html / file).read_bytes()


def test_an_epub_is_well_formed(project):
    project.edit("gates.py", r"\max(x, 0)", r"\sin x")
    settings = ["-D", "project=guide", "-D", "version=1", "-D", "copyright=none"]
    assert sphinx(project, "-b", "epub", *settings, strict=False).returncode == 0
    with zipfile.ZipFile(project.html / "guide.epub") as book:
        names = [name for name in book.namelist() if name.endswith(".xhtml")]
        pages = {name: ElementTree.fromstring(book.read(name)) for name in names}
    for tag in ("{http://www.w3.org/1998/Math/MathML}math", "{http://www.w3.org/2000/svg}svg"):
        assert list(pages["reference/ops/leak.xhtml"].iter(tag))


def test_every_link_of_a_single_page_has_its_target(project):
    assert sphinx(project, "-b", "singlehtml").stderr == ""
    page = BeautifulSoup(read(project, "index.html"), "html.parser")
    links = {a["href"][1:] for a in page.select(".body a[href^='#']")}
    assert {"mylib.leak", "document-reference/ops/leak", "document-reference/source/gates"} <= links
    assert links - {tag["id"] for tag in page.select("[id]")} == set()


@pytest.mark.parametrize(("builder", "page"), [("html", "leak.html"), ("dirhtml", "leak")])
def test_a_renamed_operator_loses_its_page_and_links_to_it_fail(project, builder, page):
    assert sphinx(project, "-b", builder).stderr == ""
    assert (project.html / "reference/ops" / page).exists()
    project.edit("gates.py", '"Leak"', '"Drip"')
    for _ in range(2):
        result = sphinx(project, "-b", builder)
        assert result.returncode == 1 and "target not found: mylib.leak" in result.stderr
    assert "ops/leak" not in read(project, "index.html")
    assert [path.suffix for path in project.html.rglob("leak*")] in ([], [".doctree"])


def test_a_folder_of_the_projects_own_is_left_alone_with_advice(project):
    own = project.docs / "reference" / "index.rst"
    own.parent.mkdir()
    own.write_text("Mine\n====\n")
    result = sphinx(project, strict=False)
    assert result.returncode == 1 and "set opdsl_folder" in result.stderr
    assert "Traceback" not in result.stderr and own.read_text() == "Mine\n====\n"


OWN_EXAMPLES = """
.. code-block:: pycon
   :emphasize-lines: 1

   >>> np.ones(1)
   array([1.])

.. parsed-literal::

   >>> np.zeros(*size*)
"""


def test_added_imports_keep_the_emphasis_of_a_projects_own_examples(project):
    (project.docs / "conf.py").write_text(f"{CONF}opdsl_imports = ['import numpy as np']")
    (project.docs / "index.rst").write_text(INDEX + OWN_EXAMPLES)
    assert sphinx(project).stderr == ""
    page = BeautifulSoup((project.html / "index.html").read_text("utf-8"), "html.parser")
    assert page.select_one(".hll").text == ">>> np.ones(1)\n"
    assert page.select_one("pre em").parent.text == ">>> import numpy as np\n>>> np.zeros(size)"
