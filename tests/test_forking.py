"""A child that is forked while another thread is at work can do that work itself."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")

ROOT = Path(__file__).parents[1]

# `work` calls `pause` at some point, where the parent's thread waits until the child has ended.
SCRIPT = """
import os, signal, sys, threading
parent, paused, resume, done = os.getpid(), threading.Event(), threading.Event(), []

def pause():
    if os.getpid() == parent:
        paused.set()
        resume.wait()

{}

thread = threading.Thread(target=lambda: done.append(work()))
thread.start()
assert paused.wait(60)
if not (child := os.fork()):
    signal.alarm(60)
    sys.exit(0 if work() == 2 else 1)
status = os.waitpid(child, 0)[1]
resume.set()
thread.join()
assert (status, done) == (0, [2]), (status, done)
"""


def run(setup, cwd):
    subprocess.run([sys.executable, "-c", SCRIPT.format(setup)], cwd=cwd, check=True)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_while_it_compiles_c(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDSL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("OPDSL_C", raising=False)
    setup = """
import numpy as np
from opdsl import runtime as rt
from opdsl.runtime.compiler.fusion import toolchain
build, x = toolchain._build, np.ones(40_000)
toolchain._build = lambda *arguments: pause() or build(*arguments)

def work():
    compiled = rt.trace(lambda x: x * x + 1, x)
    result = compiled(x)[0]
    assert "compiler failed" not in compiled.explain()
    return result
"""
    run(setup, tmp_path)


def test_while_it_runs_a_helper(build_package):
    helper = "import __main__\ngetattr(__main__, 'pause', int)()\nk = lambda x: x * 2"
    spec = "from _k import k\ndecl_opr('F', inputs=['x'], kernel=k)"
    lib = build_package({"s.py": spec, "_k.py": helper})
    run(f"from {lib.__name__} import f\nwork = lambda: f(1)", Path(lib.__file__).parents[1])


def test_the_forking_thread_keeps_its_own_lock(tmp_path):
    setup = """
from opdsl.common.locks import fork_safe_lock
own, other = fork_safe_lock(), fork_safe_lock()
own.acquire()

def work():
    if os.getpid() != parent:
        own.release()
    with other:
        pause()
    return 2
"""
    run(setup, tmp_path)


def test_a_child_does_not_keep_a_folder_locked(tmp_path):
    script = """
import fcntl, os, pathlib
from opdsl.dsl.writer import locked
read, write = os.pipe()
with locked(pathlib.Path()):
    if not os.fork():
        os.close(write)
        os.read(read, 1)
        os._exit(0)
fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_no_other_kind_of_lock_is_in_use():
    paths = [*(ROOT / "runtime").rglob("*.py"), ROOT / "dsl/carried.py", ROOT / "dsl/evaluate.py"]
    plain = re.compile(r"Lock\(\)|functools(\.| import .*)cached_property")
    found = {path.name for path in paths if plain.search(path.read_text("utf-8"))}
    assert paths and not found
