"""A build gives the same bytes everywhere, and leaves either its output or the last good one."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from opdsl.dsl.build import build, temporary_package
from opdsl.dsl.diagnostics import Problem
from opdsl.dsl.settings import Settings

SPECS = {
    "a.py": """from _k import k
decl_opr('Scale', desc='Größe.', inputs=['x'], params=[Field('by', float, 0.5)], kernel=k)
decl_raw_opr('chain', inputs=['x'], body=['output = third(second(scale(add(exp(x), x))))'])
""",
    "_k.py": "def k(x, *, by):\n    return x * by\n",
    "b.oprdecl": "pdef('P').add_enum('Mode', 'A')\ndecl_opr('Second', inputs=['x'], params='P')",
    "sub/c.py": "decl_opr('Third', inputs=['x'], kernel=lambda x: x)\n",
}
WARNS = "pdef('Q').add_fields('int32', 'x', 0)\ndecl_opr('Hides', inputs=['x'], params='Q')"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in SPECS.items():
        Path("opdefs", name).parent.mkdir(exist_ok=True)
        Path("opdefs", name).write_text(text, encoding="utf-8")
    settings = Settings.find(package="lib", docs=False)
    assert build(settings).ok
    return settings


def contents(folder="_build"):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edit(name, old, new):
    path = Path("opdefs", name)
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def codes(built):
    return {each.code for each in built.diagnostics}


def test_output_ignores_hash_seed_locale_folder_and_argument_order(settings):
    for seed, specs in enumerate([["sub", "b.oprdecl", "a.py"], ["a.py", "../opdefs"]]):
        command = [sys.executable, "-m", "opdsl", "build", *specs, "--no-docs", "--package=lib"]
        plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        environment = {**os.environ, **plain, "PYTHONHASHSEED": str(seed)}
        subprocess.run([*command, f"--out=../{seed}"], cwd="opdefs", env=environment, check=True)
        assert contents(str(seed)) == contents()
    assert json.loads(contents()["registry.json"])["ops"].keys() >= {"scale", "third"}


def test_an_edit_rewrites_only_what_it_touches(settings):
    assert build(settings).changed == ()
    edit("_k.py", "x * by", "x / by")
    assert build(settings).changed == (
        Path("_build/lib/__init__.py"),
        Path("_build/lib/_specs/_k.py"),
    )


def test_a_removed_spec_takes_its_files_along(settings):
    edit("a.py", "third(", "(")
    Path("opdefs/sub/c.py").unlink()
    Path("_build/lib/mine.py").write_text("")
    build(settings)
    build(replace(settings, out=Path("new"), package_dir=Path("new/lib")))
    assert contents() == {**contents("new"), "lib/mine.py": b""}
    assert not Path("_build/lib/_specs/sub").exists()


@pytest.mark.parametrize(("text", "strict"), [("decl_opr(", False), (WARNS, True)])
def test_a_failed_build_leaves_the_last_good_output(settings, text, strict):
    before = contents()
    Path("opdefs/new.py").write_text(text)
    assert not build(replace(settings, strict=strict)).ok
    assert contents() == before
    assert build(settings).ok == strict


def test_a_site_that_fails_holds_the_package_back(settings):
    before = contents()
    edit("a.py", "Größe.", "An ``unclosed literal.")
    assert codes(build(replace(settings, docs=True, strict=True))) == {Problem.MARKUP}
    assert contents() == before


@pytest.mark.parametrize("name", ["registry.json", "lib/__init__.py", "lib"])
def test_somebody_elses_file_stops_the_build(settings, name):
    Path("theirs", name).parent.mkdir(parents=True)
    Path("theirs", name).write_text("mine")
    built = build(replace(settings, out=Path("theirs"), package_dir=Path("theirs/lib")))
    assert codes(built) == {Problem.FOREIGN_FILE}
    assert contents("theirs") == {name: b"mine"}


def test_check_names_each_stale_file_and_writes_nothing(settings):
    assert build(settings, check=True).ok
    edit("a.py", "third(", "(")
    Path("opdefs/sub/c.py").unlink()
    Path("_build/lib/py.typed").unlink()
    before, built = contents(), build(settings, check=True)
    assert (built.ok, codes(built), contents()) == (False, {Problem.STALE}, before)
    stale = {Path(each.location.file).name for each in built.diagnostics}
    assert stale >= {"_a.py", "_c.py", "py.typed"} and "_b.py" not in stale
    assert not build(replace(settings, package_dir=Path("nowhere")), check=True).ok
    assert not Path("nowhere").exists()


@pytest.mark.parametrize("crlf", ["false", "true"])
def test_a_fresh_clone_can_be_checked_and_pruned(settings, monkeypatch, crlf):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init", "add .", "commit -m all", f"clone -c core.autocrlf={crlf} . clone"]:
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    monkeypatch.chdir("clone")
    assert (b"\r\n" in contents()["lib/_a.py"]) == (crlf == "true")
    assert build(settings, check=True).ok
    assert build(settings).changed == ()
    edit("a.py", "third(", "(")
    Path("opdefs/sub/c.py").unlink()
    assert build(settings).ok
    assert "lib/_c.py" not in contents()


def test_output_among_the_specs_is_not_read_as_specs(settings):
    inside = replace(settings, out=Path("opdefs/sub"), package_dir=Path("opdefs/sub/lib"))
    first, second = build(inside), build(inside)
    assert "third" in first.loaded.registry.ops
    assert (second.ok, second.changed) == (True, ())


def test_a_spec_in_another_encoding_is_carried_intact(settings):
    text = "# coding: latin-1\r\ndecl_opr('Code', inputs=[], kernel=lambda: ord('é'))"
    Path("opdefs/2 é.oprdecl").write_bytes(text.encode("latin-1"))
    built = build(settings)
    assert built.ok
    with temporary_package(built.loaded, "lib") as lib:
        assert lib.code() == ord("é")
    assert not Path(lib.__file__).exists()
    assert not any(name.startswith(lib.__name__) for name in sys.modules)
