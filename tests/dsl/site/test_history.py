import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from opdsl.cli import main
from opdsl.dsl.settings import Settings, SettingsError

KEPT = "decl_opr('Kept', inputs=['x'], params=[Field('n', int, {})]{})\n"
GONE, BACK, LATE = (f"decl_opr({name!r}, inputs=['x'])\n" for name in ("Gone", "Back", "Late"))
DATED = "decl_opr('Dated', inputs=['x'], since='0.3')\n"
OLD = ", deprecated='Use *late* <b>.'"
VERSIONS = {
    "1.9": KEPT.format(1, "") + GONE + BACK + DATED,
    "1.10rc1": KEPT.format(1, "") + GONE + DATED,
    "1.10": KEPT.format(2, OLD) + BACK + DATED,
}


@pytest.fixture(scope="module")
def released(library):
    sample, files = library(KEPT), {}
    for name, spec in VERSIONS.items():
        (sample.specs / "spec.py").write_text(spec)
        assert sample.build(docs=False).ok
        files[name] = sample.specs.with_name(f"{name}.json")
        shutil.copy(sample.out / "registry.json", files[name])
    now = KEPT.format(2, OLD + ", version=2") + BACK + DATED + LATE
    (sample.specs / "spec.py").write_text(now)
    assert sample.build(releases=dict(sorted(files.items()))).diagnostics == []
    return sample


def test_the_page_says_what_each_release_did(released):
    parts = released.page("changes").select("h1, h2, h3, dt, section p")
    assert " ".join(part.get_text().rstrip("¶") for part in parts) == (
        "Changes Unreleased Added late Other changes kept Version changed from None to 2. "
        "Release 1.10 Breaking gone Removed. kept Default of field 'n' changed from 1 to 2. "
        "Deprecated kept Use *late* <b>. Added back "
        "Release 1.10rc1 Breaking back Removed. "
        "Release 1.9 Added back, dated, gone, kept"
    )
    linked = {a.get_text() for a in released.page("changes").select("a[href^='ops/']")}
    assert linked == {"back", "dated", "kept", "late"}


@pytest.mark.parametrize(
    ("name", "words", "section"),
    [
        ("kept", "Added in 1.9.", "Release 1.9"),
        ("back", "Added in 1.10.", "Release 1.10"),
        ("late", "Not yet released.", "Unreleased"),
    ],
)
def test_an_operator_links_to_the_release_that_brought_it(released, name, words, section):
    assert words in released.text(f"ops/{name}", "version")
    anchor = released.page(f"ops/{name}").select_one("#version p a")["href"].partition("#")[2]
    assert released.page("changes").find(id=anchor).h2.contents[0] == section


def test_a_declared_since_stands(released):
    assert released.text("ops/dated", "version").endswith("¶ Added in 0.3.")


def test_there_is_no_such_page_without_releases(site):
    assert not (site.html / "changes.html").exists()


def test_the_extension_reads_the_releases_too(released, tmp_path):
    shutil.copytree(released.specs, tmp_path / "opdefs")
    shutil.copy(released.specs.with_name("1.9.json"), tmp_path / "first.json")
    (tmp_path / "pyproject.toml").write_text("[tool.opdsl]\nreleases = {first = 'first.json'}")
    (tmp_path / "conf.py").write_text("extensions = ['opdsl.dsl.site']")
    (tmp_path / "index.rst").write_text(".. toctree::\n\n   reference/index")
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-n", tmp_path, tmp_path / "html"]
    subprocess.run(command, check=True, cwd=os.sep)
    assert "Release first" in (tmp_path / "html/reference/changes.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["build", "check"])
@pytest.mark.parametrize("content", [None, b"", b"[1]", b"\xff\xfe{", b'{"format_version": 99}'])
def test_a_release_that_cannot_be_read_is_an_error(tmp_path, monkeypatch, command, content):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.py").write_text(LATE)
    table = "[tool.opdsl]\nspecs = 'spec.py'\nreleases = {'1.0' = 'old.json'}"
    (tmp_path / "pyproject.toml").write_text(table)
    if content is not None:
        (tmp_path / "old.json").write_bytes(content)
    result = CliRunner().invoke(main, [command])
    assert result.exit_code == 1
    assert "error[E101]: cannot read release 1.0 from old.json: " in result.output
    assert not (tmp_path / "_build/html").exists()


def test_releases_belong_to_the_tables_own_specs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("own.py", "other.py"):
        (tmp_path / name).touch()
    table = "[tool.opdsl]\nspecs = 'own.py'\nreleases = "
    (tmp_path / "pyproject.toml").write_text(table + "{'1.0' = 'old.json'}")
    assert list(Settings.find().releases) == ["1.0"]
    assert not Settings.find([tmp_path / "other.py"]).releases
    for wrong in ("{1.0 = 'old.json'}", "['old.json']", "{a = 1}"):
        (tmp_path / "pyproject.toml").write_text(table + wrong)
        with pytest.raises(SettingsError, match='releases must be a table of paths, such as {"1'):
            Settings.find()
