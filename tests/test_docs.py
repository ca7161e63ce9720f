"""Every example in the README and the manual runs, and the manual builds without a warning."""

import doctest
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.rst"))]
SPEC_BLOCKS = {
    ".rst": r"code-block:: (?:python|c|cpp|text)\n +:caption: opdefs/(\S+)\n((?:\n| .*\n)+)",
    ".md": r"```(?:python|c)\n(?:#|//) opdefs/(\S+)\n((?s:.*?))```",
}


def specs_in(page):
    specs = {}
    for name, code in re.findall(SPEC_BLOCKS[page.suffix], page.read_text("utf-8")):
        specs[name] = specs.get(name, "") + textwrap.dedent(code)
    return specs


@pytest.fixture
def no_mylib():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "mylib"]:
        del sys.modules[name]


@pytest.mark.usefixtures("no_mylib")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if ">>>" in page.read_text("utf-8") or specs_in(page)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, build_package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    if specs := specs_in(page):
        build_package(specs, package="mylib")
    # A spec's own examples are for `opdsl test`, which gives them their scope.
    text = re.sub(SPEC_BLOCKS[page.suffix], "\n", text).replace("```", "")
    scope = {"np": np, "rt": rt, "ops": ops}
    test = doctest.DocTestParser().get_doctest(text, scope, page.name, str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0


def test_the_manual_builds_and_names_everything_public(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-n", ROOT / "docs", tmp_path]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "runtime.html").read_text("utf-8")
    assert [name for name in rt.__all__ if f'id="opdsl.runtime.{name}"' not in page] == []
