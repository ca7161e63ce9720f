"""A finding is shown as a compiler shows it, and the manual lists every code."""

import re
from pathlib import Path

from opdsl.dsl.checks import code, names
from opdsl.dsl.diagnostics import Diagnostic, Problem
from opdsl.dsl.sources import MAX_FILE_SIZE

PAGE = Path(__file__).parents[2] / "docs" / "diagnostics.rst"


def test_the_carets_stand_under_the_mistake(load_specs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded = load_specs("if True:\n\tdecl_opr('数é', inputs=['if'])")
    (found,) = loaded.diagnostics
    message = "operator '数é': the input name 'if' is a Python keyword"

    assert loaded.render(found).split("\n") == [
        f"specs0/spec.py:2:25: error[E301]: {message}",
        " 2 |     decl_opr('数é', inputs=['if'])",
        "   |                             ^^^^",
        "   = help: call it 'if_'",
    ]
    assert re.sub(r"\x1b\[[\d;]*m", "", loaded.render(found, colour=True)) == loaded.render(found)
    assert loaded.as_json(found) == {
        "code": "E301",
        "severity": "error",
        "message": message,
        "help": "call it 'if_'",
        "file": "specs0/spec.py",
        "line": 2,
        "column": 25,
    }


def test_long_lines_are_cut_and_control_characters_escaped(load_specs):
    loaded = load_specs(f"decl_opr('A', desc='{'x' * 9000}\x1b[2J', inputs=['if'])  #{'y' * 9000}")
    _, excerpt, carets, _ = loaded.render(loaded.diagnostics[0]).split("\n")
    assert len(excerpt) < 400
    assert "\x1b" not in excerpt
    assert excerpt[carets.index("^") :].startswith("'if'")


def test_a_finding_needs_no_location(load_specs):
    found = Diagnostic(Problem.CANNOT_WRITE, "the disk is full", None)
    assert load_specs("pdef('S')").render(found) == "error[E602]: the disk is full"


def test_the_manual_lists_every_code_and_limit():
    page = PAGE.read_text("utf-8")
    assert re.findall(r"^   \* - ``([EW]\d+)``", page, re.MULTILINE) == list(Problem)
    for limit in (
        f"{MAX_FILE_SIZE >> 20} MiB",
        f"{code.MAX_NESTING} levels",
        f"{code.MAX_CODE_LENGTH:,} characters",
        f"{names.MAX_NAME_BYTES} bytes",
    ):
        assert limit in page
