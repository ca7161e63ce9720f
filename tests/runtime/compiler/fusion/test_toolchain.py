"""The C compiler and its cache."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

from opdsl import runtime as rt
from opdsl.runtime.compiler.fusion import toolchain

X = np.arange(40_000.0)


@pytest.fixture
def run(ran):
    def run_and_explain(function=lambda x: x * x + 1.25, **options):
        """How a new process would run the function."""
        toolchain._load_once.cache_clear()
        compiled = rt.trace(function, X, **options)
        np.testing.assert_array_equal(compiled(X), function(X))
        (way,) = ran()
        assert f"; {way}," in compiled.explain()
        return compiled.explain()

    return run_and_explain


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDSL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("OPDSL_C", raising=False)
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    def install(script):
        (path := tmp_path / "compiler").write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)
        monkeypatch.setenv("CC", str(path))

    return install


@pytest.fixture
def sources(needs_c, compiler, cache, tmp_path):
    """Gives all that the compiler has been asked to build since the last time."""
    log = tmp_path / "log"
    compiler(f'cat source.c >> "{log}"; exec {os.environ.get("CC", "cc")} "$@"')

    def read():
        text = log.read_text() if log.exists() else ""
        log.unlink(missing_ok=True)
        return text

    return read


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo broken >&2; exit 1", "the C compiler failed (broken)"),
        ("exit 0", "the C compiler failed"),
        (None, "no C compiler (absent-compiler) was found"),
    ],
)
def test_numpy_takes_over_from_a_bad_compiler(run, cache, compiler, monkeypatch, script, reason):
    compiler(script) if script else monkeypatch.setenv("CC", "absent-compiler")
    assert f"blocked NumPy, since {reason}" in run()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these options are for x86")
def test_loops_are_tuned_for_the_processor(run, needs_c, cache, compiler, tmp_path):
    log = tmp_path / "accepted"
    compiler(f'{os.environ.get("CC", "cc")} "$@" && echo "$@" >> "{log}"')
    run()
    assert ["-march=native" in line for line in log.read_text().splitlines()] == [True, True]


def test_a_compiler_that_refuses_tuning_is_still_used(run, needs_c, cache, compiler):
    real = os.environ.get("CC", "cc")
    compiler(f'case "$*" in *=native*) exit 1;; esac; exec {real} "$@"')
    assert "; C," in run()


def test_c_can_be_switched_off(run, sources, monkeypatch):
    assert "since C is switched off" in run(config={"fuse.c": False})
    monkeypatch.setenv("OPDSL_C", "0")
    assert "since C is switched off" in run()
    assert not sources()
    monkeypatch.setenv("OPDSL_C", "maybe")
    with pytest.raises(rt.ParamError, match="OPDSL_C must be"):
        run()


def test_entries_are_private_reused_and_healed(run, sources, cache):
    assert "; C, with 1 generated loop" in run(lambda secret: secret * secret + 1.25)
    built = sources()
    assert "v0 * v0" in built and "secret" not in built and "1.25" not in built
    entries = list(cache.iterdir())
    assert not any(path.stat().st_mode & 0o077 for path in [cache, *entries])
    run(lambda x: x * x + 7)
    assert not sources()
    first, second = entries
    shutil.copy(first, second)
    first.write_bytes(first.read_bytes()[:-100])
    assert "; C," in run() and sources() == built
    assert "; C," in run() and not sources()


def test_an_intact_entry_that_does_not_load_is_built_again(run, sources, cache):
    run()
    built = sources()
    for entry in cache.iterdir():
        entry.write_bytes(toolchain._digest(entry.stem, b"no library") + b"no library")
    assert "; C," in run() and sources() == built


def test_c_runs_although_an_entry_cannot_be_written(run, needs_c, cache):
    run()
    for entry in list(cache.iterdir()):
        entry.unlink()
        entry.mkdir()
    assert "; C," in run()


def test_another_compiler_or_processor_builds_anew(run, sources, monkeypatch):
    run(), sources()
    os.utime(os.environ["CC"], (0, 0))
    run()
    assert sources()
    monkeypatch.setattr(toolchain, "_processor", lambda: ["another"])
    run()
    assert sources()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the host stands for its processor")
def test_another_host_with_the_same_processor_reuses_the_entries(run, sources, monkeypatch):
    run(), sources()
    monkeypatch.setattr(platform, "node", lambda: "another")
    monkeypatch.setattr(toolchain, "_processor", toolchain._processor.__wrapped__)
    run()
    assert not sources()


def test_a_folder_that_others_can_write_to_is_not_used(run, needs_c, cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    assert "; C," in run() and not list(cache.iterdir())


def test_c_needs_no_home_to_keep_a_cache_in(run, needs_c, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    for name in "XDG_CACHE_HOME", "OPDSL_CACHE_DIR", "OPDSL_C":
        monkeypatch.delenv(name, raising=False)
    assert "; C," in run()


def test_the_cache_is_bounded(run, needs_c, cache, monkeypatch):
    run()
    limit = sum(path.stat().st_size for path in cache.iterdir()) // 1024 + 4
    monkeypatch.setenv("OPDSL_CACHE_KB", str(limit))
    run(lambda x: x * x - x)
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) <= limit * 1024


def test_the_cache_drops_what_was_used_longest_ago(run, needs_c, cache, monkeypatch):
    run()
    older = set(cache.iterdir())
    run(lambda x: x * x - x)
    (newer,) = set(cache.iterdir()) - older
    for entry in cache.iterdir():
        os.utime(entry, (2, 2) if entry == newer else (1, 1))
    run()
    limit = sum(path.stat().st_size for path in cache.iterdir()) // 1024 + 4
    monkeypatch.setenv("OPDSL_CACHE_KB", str(limit))
    run(lambda x: x * x + x)
    assert older < set(cache.iterdir()) and not newer.exists()


def test_what_a_killed_build_left_is_cleared_up(run, needs_c, cache):
    cache.mkdir(0o700, parents=True)
    killed, running = cache / "build-killed", cache / "build-running"
    killed.mkdir()
    running.mkdir()
    os.utime(killed, (0, 0))
    run()
    assert list(cache.glob("build-*")) == [running]


def test_processes_share_one_cache(needs_c, cache):
    code = """
import numpy as np
from opdsl import runtime as rt
x = np.arange(5000.0)
function = rt.trace(lambda x: x * x + 1, x)
assert (function(x) == x * x + 1).all() and "; C," in function.explain()
"""
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    assert [path.suffix for path in cache.iterdir()] == [".kernel"] * 2


def test_the_driver_and_its_loops_compile_without_warnings(needs_c, cache, run, monkeypatch):
    monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} -Wall -Wextra -Werror")
    assert "; C," in run()
