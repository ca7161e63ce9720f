import errno
import hashlib
import os
import shutil
import subprocess
import sys

import pytest
from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder

from opdsl.dsl.diagnostics import Problem
from opdsl.dsl.site.check import check_doc_text


@pytest.fixture
def built(library):
    sample = library()
    assert sample.build().ok
    return sample


def times(sample):
    paths = (path for path in sample.html.rglob("*") if path.is_file())
    return {path.relative_to(sample.html).as_posix(): path.stat().st_mtime_ns for path in paths}


def assert_same_as_a_first_build(sample, tmp_path):
    assert sample.build(out=tmp_path).ok
    assert sample.files() == sample.files(tmp_path)


def test_another_process_writes_the_same_bytes(built, tmp_path):
    command = "from opdsl.cli import main; main()"
    arguments = ["build", built.specs, "--out", "out", "--package", "mylib"]
    environment = {**os.environ, "PYTHONHASHSEED": "7", "LC_ALL": "C", "TZ": "Asia/Tokyo"}
    subprocess.run(
        [sys.executable, "-c", command, *arguments], cwd=tmp_path, env=environment, check=True
    )
    assert built.files() == built.files(tmp_path / "out")


def test_an_edit_renders_and_writes_only_what_it_changes(built, monkeypatch):
    before, rendered = times(built), []
    write_doc = StandaloneHTMLBuilder.write_doc
    monkeypatch.setattr(
        StandaloneHTMLBuilder,
        "write_doc",
        lambda self, name, tree: (rendered.append(name), write_doc(self, name, tree)),
    )
    built.edit("gates.py", "The rest pass.\n", "The rest pass.\n\n    Zebras too.\n")
    assert built.build().ok
    assert rendered == ["ops/leak", "source/gates"]
    assert {name for name, time in times(built).items() if time != before[name]} == {
        *("ops/leak.html", "source/gates.html", ".opdsl-files"),
        *("searchindex.js", "_static/opdsl-search.js"),  # both find the new word
    }


def test_removals_and_renames_leave_no_trace(built, tmp_path):
    (built.specs / "pools.oprdecl").unlink()
    built.edit("gates.py", '"""Gates', '"""Doors')
    built.edit("gates.py", "strongest", "best")
    assert built.build().ok
    assert not (built.html / "ops/pool.html").exists()
    assert b"pool" not in (built.html / "searchindex.js").read_bytes()
    assert_same_as_a_first_build(built, tmp_path)


def test_a_link_follows_its_target_although_its_own_page_is_unchanged(library):
    sample = library(
        "decl_opr('A', inputs=['x'], desc='See :func:`b`.')\ndecl_opr('B', inputs=['x'])"
    )
    assert sample.build().diagnostics == []
    sample.edit("spec.py", "'B'", "'C'")
    assert [each.code for each in sample.build().diagnostics] == [Problem.UNRESOLVED_REFERENCE]
    assert not sample.page("ops/a").select(".opdsl-summary a")
    sample.edit("spec.py", "'C'", "'B'")
    assert sample.build().diagnostics == []
    assert sample.page("ops/a").select(".opdsl-summary a")


def test_strict_fails_on_a_warning_each_time_and_keeps_the_last_site(built):
    good = built.files()
    built.edit("gates.py", "Values to gate.", "Values ``to gate.")
    first = built.build(strict=True)
    built.edit("gates.py", "import numpy", "\nimport numpy")
    second = built.build(strict=True)
    assert not first.ok and not second.ok
    assert second.diagnostics[0].location.line == first.diagnostics[0].location.line + 1
    assert built.files() == good
    assert built.build().diagnostics == second.diagnostics


def test_a_users_files_stay(built):
    own = [built.html / "ops/notes.html", built.html / "CNAME", built.out / "docs/notes.rst"]
    for path in own:
        path.write_text("mine")
    (built.specs / "pools.oprdecl").unlink()
    assert built.build(strict=True).ok
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_damaged_output_and_a_damaged_cache_heal(library, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sample = library()
    sample.build()
    good = sample.files()
    shutil.rmtree(sample.html / "ops")
    for name in ("environment.pickle", "leak.html"):
        next(tmp_path.rglob(name)).write_bytes(b"damaged")
    assert sample.build(strict=True).ok
    assert sample.files() == good


def test_an_interrupted_build_heals(built, tmp_path, monkeypatch):
    built.edit("gates.py", "strongest", "best")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(StandaloneHTMLBuilder, "dump_search_index", lambda self: sys.exit())
        built.build()
    assert built.build().ok
    assert_same_as_a_first_build(built, tmp_path)


def test_a_full_disk_fails_the_build_and_keeps_the_last_site(built, monkeypatch):
    good, write_text = built.files(), type(built.out).write_text

    def refuse_pages(path, *arguments, **keywords):
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, *arguments, **keywords)

    built.edit("gates.py", "strongest", "best")
    monkeypatch.setattr(type(built.out), "write_text", refuse_pages)
    assert [each.code for each in built.build().diagnostics] == [Problem.CANNOT_WRITE]
    assert built.files() == good


def test_a_crash_in_sphinx_fails_the_build_and_the_check(built, monkeypatch):
    good = built.files()
    built.edit("gates.py", "strongest", "best")
    monkeypatch.setattr(Sphinx, "build", lambda self: 1 / 0)
    failed = built.build()
    (finding,) = failed.diagnostics
    assert finding.code == Problem.SITE_FAILED and "ZeroDivisionError" in finding.message
    assert not failed.ok and built.files() == good
    assert check_doc_text(failed.loaded.registry, "mylib") == [finding]


@pytest.mark.parametrize("idle", [True, False])
def test_the_cache_keeps_16_folders_and_any_that_may_be_in_use(
    library, tmp_path, monkeypatch, idle
):
    root = tmp_path / "opdsl" / "site"
    root.mkdir(0o700, parents=True)
    others = [root / str(number) for number in range(20)]
    for number, folder in enumerate(others):
        folder.mkdir()
        if idle:
            os.utime(folder, (number, number))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert library("decl_opr('A', inputs=['x'])").build().ok
    assert [folder for folder in others if folder.exists()] == (others[5:] if idle else others)


def test_a_cache_that_others_can_write_is_not_used(library, tmp_path, monkeypatch):
    shared = tmp_path / "opdsl" / "site"
    shared.mkdir(parents=True)
    shared.chmod(0o777)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert library("decl_opr('A', inputs=['x'])").build().ok
    assert list(shared.iterdir()) == []


@pytest.mark.parametrize("obstacle", ["opdsl", "opdsl/site/ENTRY"])
def test_a_cache_that_cannot_be_made_is_done_without(library, tmp_path, monkeypatch, obstacle):
    sample = library("decl_opr('A', inputs=['x'])")
    entry = hashlib.sha256(os.fsencode(sample.out.resolve())).hexdigest()[:16]
    file = tmp_path / obstacle.replace("ENTRY", entry)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.write_text("in the way")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert sample.build().diagnostics == []
    assert "Declared in spec.py" in sample.text("ops/a")
