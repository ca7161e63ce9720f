"""Every example in the README and the manual runs by itself, as its copy button gives it.

A block of the manual may use what `opdsl_imports` in conf.py names, and what blocks above it
define. One of the README has only itself.
"""

import contextlib
import doctest
import html
import itertools
import re
import runpy
import subprocess
import sys
import textwrap
import unittest
from pathlib import Path

import pytest

from opdsl import runtime as rt
from opdsl.conformance import checks, find_check
from opdsl.dsl.registry_json import builtin_registry
from opdsl.dsl.site.examples import complete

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


def examples_in(page):
    # A spec's own examples are for `opdsl test`, which gives them their scope.
    text = re.sub(SPEC_BLOCKS[page.suffix], "\n", page.read_text("utf-8")).replace("```", "")
    blocks = [textwrap.dedent(block) for block in re.findall(r"(?m)^ *>>> .*(?:\n.+)*", text)]
    if page.suffix == ".md":
        return [(block, *complete([block], [])) for block in blocks]
    imports = runpy.run_path(ROOT / "docs" / "conf.py")["opdsl_imports"]
    return list(zip(blocks, complete(blocks, imports), strict=True))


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
def test_each_example_runs_in_a_fresh_namespace(page, build_package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if specs := specs_in(page):
        standalone = "standalone = true" in page.read_text("utf-8")
        build_package(specs, package="mylib", standalone=standalone)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for block, example in examples_in(page):
        scope = {"__name__": "__main__"}
        exec("\n".join([*example.imports, example.setup]), scope)
        test = doctest.DocTestParser().get_doctest(block, scope, page.name, str(page), 0)
        assert runner.run(test).failed == 0, f"it was copied as:\n{example.script}"


def test_the_tutorial_passes_opdsl_test_but_not_with_its_obvious_formula(tmp_path):
    spec = specs_in(ROOT / "docs" / "tutorial.rst")["shrinkage.py"]
    (tmp_path / "right.py").write_text(spec)
    (tmp_path / "obvious.py").write_text(spec.replace("where(result > 0, result, 1)", "result"))
    for check in checks(tmp_path / "right.py", backends=["numpy"]):
        with contextlib.suppress(unittest.SkipTest):
            check()
    with pytest.raises(AssertionError, match="(?i)nan"):
        find_check("row_norm-kinks", tmp_path / "obvious.py")()


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-n", ROOT / "docs", folder]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


def test_the_manual_builds_and_names_everything_public(manual):
    page = (manual / "runtime.html").read_text("utf-8")
    assert [name for name in rt.__all__ if f'id="opdsl.runtime.{name}"' not in page] == []


def test_the_copy_buttons_give_the_examples_that_were_run(manual, copied):
    for page in PAGES[1:]:
        scripts = copied(manual / f"{page.stem}.html")
        assert scripts == [example.script.removesuffix("\n") for _, example in examples_in(page)]
        for script in scripts:
            compile(script, page.name, "exec")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_example_of_the_reference_runs_as_it_is_copied(manual, copied):
    """A browser takes too long for every page, so one shows what the button copies."""
    scripts = {}
    for path in (manual / "reference" / "ops").glob("*.html"):
        found = re.findall(
            r'(?s)<pre class="opdsl-script"[^>]*>(.*?)\n</pre>', path.read_text("utf-8")
        )
        scripts[path.stem] = list(map(html.unescape, found))
    assert copied(manual / "reference/ops/softmax.html") == scripts["softmax"]
    for name, op in builtin_registry().ops.items():
        assert not (op.public and op.examples) or scripts[name], name
    for script in itertools.chain(*scripts.values()):
        exec(script, {})
