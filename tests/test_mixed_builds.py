"""A package runs one build's code, or says to restart."""

import importlib
import itertools
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opdsl import runtime as rt
from opdsl.dsl import writer
from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

# Every function multiplies by FACTOR, and has it from another kind of file.
SPECS = {
    "a.py": "decl_opr('Own', inputs=['x'], kernel=lambda x: x * FACTOR, grad={'x': 'raw(grad)'})",
    "b.py": "decl_raw_opr('raw', inputs=['x'], body=['output = x * FACTOR'])",
    "c.py": """
try:
    from _k import k
except ImportError:
    k = abs
decl_opr('Helped', inputs=['x'], kernel=k)
""",
    "d.py": """
def late(x):
    from _deep import inner
    return inner.k(x)
decl_opr('Late', inputs=['x'], kernel=late)
decl_opr('Named', inputs=['x'], kernel='_named:k')
""",
    "e.oprdecl": "pdef('P').add_fields('int32', 'n', FACTOR)",
    "f.py": "decl_opr('Same', inputs=['x'], kernel=lambda x: x)",
    **dict.fromkeys(["_k.py", "_named.py", "_deep/inner.py"], "k = lambda x: x * FACTOR"),
}


def gradient(lib):
    x = rt.Tensor(1.0, requires_grad=True)
    return rt.grad(lib.own(x), x).item()


USES = [
    *(
        lambda lib, name=name: getattr(lib, name)(1)
        for name in ["own", "raw", "helped", "late", "named"]
    ),
    gradient,
    lambda lib: lib.params.P().n,
    lambda lib: pickle.loads(b"cmixed._b\nraw\n.")(1),
]


def forget(package="mixed"):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


def restarted(package="mixed"):
    forget(package)
    importlib.invalidate_caches()
    return importlib.import_module(package)


@pytest.fixture
def rebuild(tmp_path, monkeypatch):
    def write_and_build(factor, specs=SPECS):
        shutil.rmtree(tmp_path / "opdefs", ignore_errors=True)
        for name, text in specs.items():
            (path := tmp_path / "opdefs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("FACTOR", str(factor)), encoding="utf-8")
        out = tmp_path / "out"
        assert build(Settings((tmp_path / "opdefs",), out, "mixed", out / "mixed", docs=False)).ok
        return out / "mixed"

    monkeypatch.syspath_prepend(tmp_path / "out")
    yield write_and_build
    forget()
    forget("stored_1")


def outcome(use, lib):
    try:
        return int(use(lib))
    except (ImportError, rt.OpError) as error:
        assert "restart Python" in str(error) and "`opdsl build` again" in str(error)
        return "refused"


def test_a_file_of_a_later_build_is_refused(rebuild):
    manifest = rebuild(2) / writer.MANIFEST
    aside = manifest.rename(manifest.with_name("aside"))  # a wheel has none
    lib = restarted()
    aside.rename(manifest)
    rebuild(3)
    assert {outcome(use, lib) for use in USES} == {"refused"}
    assert lib.same(1) == 1
    assert {outcome(use, restarted()) for use in USES} == {3}


@pytest.mark.parametrize("first", USES)
def test_what_is_loaded_goes_on_working(rebuild, first):
    rebuild(2)
    assert first(lib := restarted()) == 2
    rebuild(3)
    assert first(lib) == 2
    assert {outcome(use, lib) for use in USES} == {2, "refused"}


def test_a_removed_file_is_refused_and_a_new_one_is_not_seen(rebuild):
    without = {name: text for name, text in SPECS.items() if name not in ("_k.py", "d.py")}
    rebuild(2)
    lib = restarted()
    rebuild(2, without)
    assert [outcome(use, lib) for use in USES[2:4]] == ["refused"] * 2
    lib = restarted()
    rebuild(2)
    assert lib.helped(-1) == 1


def test_reloading_does_not_mix_builds(rebuild):
    rebuild(2)
    assert (lib := restarted()).own(1) == importlib.reload(lib).own(1) == 2
    rebuild(3)
    with pytest.raises(ImportError, match="earlier build; restart Python"):
        importlib.reload(lib)
    assert outcome(gradient, lib) == "refused"


def test_a_build_may_be_killed_at_any_file(rebuild, monkeypatch):
    replace, seen = os.replace, set()
    for allowed in itertools.count():
        rebuild(2)
        moves = itertools.count()

        def move(source, target, moves=moves, allowed=allowed):
            if next(moves) == allowed:
                raise KeyboardInterrupt
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", move)
            try:
                rebuild(3)
                break
            except KeyboardInterrupt:
                pass
        lib = restarted()
        seen.add(frozenset(outcome(use, lib) for use in USES))
    assert {3, "refused"} in seen
    assert not any({2, 3} <= each for each in seen)


def test_line_ends_and_other_peoples_files_do_not_matter(rebuild):
    folder = rebuild(2)
    for path in folder.rglob("*.py"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    lib = restarted()
    (folder / "mine.py").write_text("value = 5")
    importlib.invalidate_caches()
    assert {outcome(use, lib) for use in USES} == {2}
    assert importlib.import_module("mixed.mine").value == 5


@pytest.mark.parametrize("file", ["_native.py", "_specs/native.py", "_specs/_kernels.py"])
def test_a_package_of_format_1_is_held_to_its_files_too(rebuild, tmp_path, file):
    folder = tmp_path / "out/stored_1"
    shutil.copytree(Path(__file__).parent / "stored/format-1/built/stored_1", folder)

    def use(lib):
        return lib.scale(1.0) + lib.extremes([1.0]).high + lib.norm([1.0]) * 0

    lib = restarted("stored_1")
    (folder / file).write_text((folder / file).read_text() + "\n# edited\n")
    with pytest.warns(DeprecationWarning):
        assert outcome(use, lib) == "refused"
        assert outcome(use, restarted("stored_1")) == 3
    with (folder / writer.MANIFEST).open("a") as manifest:  # as a killed build leaves it
        manifest.write(f"{'0' * 16} {file}\n")
    assert outcome(use, restarted("stored_1")) == "refused"


def test_names_beyond_ascii_build_and_run_under_the_c_locale(rebuild, tmp_path):
    spec = "from _maß import k\ndecl_opr('F', inputs=['x'], kernel=k, grad={'x': 'grad'})"
    rebuild(2, {"öl/größe.py": spec, "öl/_maß.py": "k = lambda x: x * 2"})
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = ["-m", "opdsl", "build", "../opdefs", "--no-docs", "--package=mixed"]
    script = "import mixed, pickle; assert pickle.loads(pickle.dumps(mixed.f))(1) == 2"
    for arguments in (["-c", script], [*command, "--out=.", "--check"], [*command, "--out=../c"]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path / "out", env=plain, check=True)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "c", check=True)
    assert len({(tmp_path / x / "mixed" / writer.MANIFEST).read_bytes() for x in ("c", "out")}) == 1
