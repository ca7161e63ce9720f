import io
import itertools
import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from opdsl import __version__, cli

SPEC = '''"""Scaling"""
print("chatter")
decl_opr("Scale", desc="Multiply by a factor.", inputs=["x"], params=[Field("by", float, 2.0)],
         kernel=lambda x, *, by, xp: x * by, dtypes="real floating")
decl_opr("Hidden", pyname="_hidden", inputs=["x"], kernel=lambda x, *, xp: x)
'''
WARNS = "pdef('Q').add_fields('int32', 'x', 0)\ndecl_opr('Hides', inputs=['x'], params='Q')"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("opdefs").mkdir()
    Path("opdefs/scale.py").write_text(SPEC)


def opdsl(*arguments, status=0, **keywords):
    runner = CliRunner(catch_exceptions=False)
    result = runner.invoke(cli.main, arguments, prog_name="opdsl", **keywords)
    assert result.exit_code == status, result.output
    return result


def test_a_generated_package_is_not_taken_for_specs():
    opdsl("build", "--no-docs")
    assert "there is no spec in" in opdsl("diff", "_build/ops", "_build/ops", status=1).stderr


def test_version_and_help():
    assert opdsl("--version").stdout == f"opdsl {__version__}\n"
    assert len(cli.main.commands) == 8
    for command in cli.main.commands:
        assert f"Examples:\n    opdsl {command}" in opdsl(command, "--help").stdout


def test_build_then_check_for_staleness():
    assert (
        "Built 1 operator and 1 private one into o/lib"
        in opdsl("build", "--no-docs", "--out=o", "--package=lib").stdout
    )
    opdsl("build", "--check", "--package-dir=o/lib")
    Path("opdefs/scale.py").write_text(SPEC.replace("2.0", "3.0"))
    stale = opdsl("build", "--check", "--package-dir=o/lib", status=1)
    assert "o/lib/_scale.py:1:1: error[E603]" in stale.stderr
    assert not Path("_build").exists()


@pytest.mark.parametrize(
    "command", [["check"], ["build", "--no-docs"], ["list"], ["show", "f"], ["test"]]
)
def test_a_mistake_is_located_and_gives_status_1(command):
    Path("opdefs/bad.py").write_text("decl_opr('F', inputs=['x'], decs='')")
    output = opdsl(*command, status=1).output
    assert "opdefs/bad.py:1:29: error[E201]" in output
    assert "Found 1 error." in output


@pytest.mark.parametrize("command", [["check"], ["build", "--no-docs"]])
def test_warnings_fail_only_when_strict(command):
    Path("opdefs/warns.py").write_text(WARNS)
    assert "warning[W301]" in opdsl(*command).output
    opdsl(*command, "--strict", status=1)
    Path("pyproject.toml").write_text("[tool.opdsl]\nstrict = true")
    opdsl(*command, status=1)
    opdsl(*command, "--no-strict")


def test_json_is_all_that_stdout_holds():
    assert json.loads(opdsl("check", "--format=json").stdout) == []
    Path("opdefs/bad.py").write_text("\ndecl_opr(")
    [finding] = json.loads(opdsl("check", "--format=json", status=1).stdout)
    assert (finding["file"], finding["line"]) == ("opdefs/bad.py", 2)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["build", "lost.py"], "lost.py: no such file"),
        (["build", "--package=my-ops"], "cannot be imported"),
        (["build", "--out=opdefs/scale.py"], "is a file"),
        (["build", "--package-dir=opdefs"], "cannot hold the spec"),
        (["check", "--format=xml"], "xml"),
        (["diff", "opdefs", "lost.json"], "does not exist"),
        (["serve", "--port=70000"], "70000"),
        (["test", "--backend=abacus"], "abacus"),
    ],
)
def test_wrong_usage_gives_status_2(arguments, says):
    assert says in opdsl(*arguments, status=2).stderr


def test_a_folder_that_cannot_be_made_is_a_finding():
    assert "error[E602]" in opdsl("build", "--out=opdefs/scale.py/out", status=1).stderr


def test_check_reports_broken_doc_text_unless_there_are_no_docs():
    Path("opdefs/odd.py").write_text("decl_opr('Odd', inputs=['x'], desc='An ``open literal.')")
    assert "odd.py:1:40: warning[W701]" in opdsl("check", "--strict", status=1).stdout
    opdsl("check", "--strict", "--no-docs")
    Path("opdefs/warns.py").write_text(WARNS)
    assert "Found 2 warnings" in opdsl("build", "--strict", status=1).stderr


def test_list_and_show():
    assert opdsl("list").stdout == "Scaling\n  scale  Multiply by a factor.\n"
    assert "scale(x: Array, *, by: float = 2.0)" in opdsl("show", "scale").stdout
    assert "did you mean 'scale'?" in opdsl("show", "scael", status=1).stderr


def test_with_no_specs_around_list_and_show_read_the_built_in_operators():
    Path("opdefs").rename("elsewhere")
    assert "  identity " in opdsl("list").stdout
    assert "identity(src" in opdsl("show", "identity").stdout
    assert "no specs" in opdsl("build", status=2).stderr


def test_diff_fails_on_a_breaking_change_only():
    opdsl("build", "--no-docs")
    assert opdsl("diff", "_build", "opdefs").stdout == "0 changes, 0 breaking.\n"
    Path("opdefs/more.py").write_text("decl_opr('More', inputs=['x'])")
    assert "compatible: more" in opdsl("diff", "_build/registry.json", "opdefs").stdout
    assert "breaking: more" in opdsl("diff", "opdefs", "_build/registry.json", status=1).stdout
    Path("newer.json").write_text('{"format_version": 99, "ops": {}}')
    assert "99" in opdsl("diff", "newer.json", "opdefs", status=1).stderr


def test_test_fails_when_an_operator_does():
    opdsl("test", "-k", "scale", "--backend=numpy")
    Path("opdefs/bad.py").write_text(
        "decl_opr('Bad', inputs=['x'], shape='elementwise', kernel=lambda x: x[None])"
    )
    opdsl("test", "-k", "bad", "--backend=numpy", status=1)


def test_init_never_overwrites(monkeypatch):
    opdsl("init", "fresh")
    opdsl("init", "fresh", status=1)
    monkeypatch.chdir("fresh")
    opdsl("check", "--strict")


def test_init_alone_needs_an_empty_folder(monkeypatch):
    assert "not empty" in opdsl("init", status=2).output
    assert not Path("README.md").exists()
    Path("fresh/.venv").mkdir(parents=True)
    monkeypatch.chdir("fresh")
    opdsl("init")
    assert Path("src/fresh/__init__.py").is_file()


def test_completion_offers_commands_and_operators_without_running_specs():
    def complete(words):
        environment = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return opdsl(env={"_OPDSL_COMPLETE": "bash_complete", **environment}).output

    assert complete("opdsl bu") == "plain,build\n"
    opdsl("build", "--no-docs")
    assert complete("opdsl show sc") == "plain,scale\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "no_color", "colour", "bar"),
    [(Terminal, "", True, True), (Terminal, "1", False, True), (io.StringIO, "", False, False)],
)
def test_colour_and_progress_need_a_terminal(monkeypatch, stream, no_color, colour, bar):
    Path("opdefs/warns.py").write_text(WARNS)
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(cli, "monotonic", itertools.count().__next__)
    monkeypatch.setattr(sys, "stderr", stream())
    cli.main(["build", "--no-docs"], standalone_mode=False)
    assert ("\x1b[" in sys.stderr.getvalue(), "[####" in sys.stderr.getvalue()) == (colour, bar)
