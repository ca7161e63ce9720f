import subprocess
import sys

import pytest

CONF = """
extensions = ["opdsl.dsl.site"]
opdsl_specs = ["../opdefs"]
opdsl_package = "mylib"
"""
INDEX = """
Guide
=====

Start with :func:`mylib.leak`, which is :math:`x^2`.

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
    assert "<msup>" in index and "mathjax" not in index.lower()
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
