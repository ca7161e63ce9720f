"""A generated package finds the callables of the specs that it carries."""

import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from opdsl.dsl import evaluate


@pytest.fixture
def carried(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return evaluate.callables(tmp_path, next(iter(files)), module_prefix=tmp_path.name)

    return write


def test_callables_are_found_by_operator_and_role(carried):
    found = carried(
        {
            "spec.py": "# coding: latin-1\n"
            "for n in (1, 2):\n"
            "    decl_opr(f'Add{n}', inputs=[], kernel=lambda n=n: n)\n"
            "decl_opr('B', pyname='_b', inputs=[], kernel={'jax': lambda: 'é', 'torch': 'm:f'},\n"
            "         shape=lambda: 's', out_dtype=['x', lambda: 'd'])\n"
            "decl_raw_opr('Raw', inputs=[], samples=lambda: 'r')\n"
        }
    )
    assert {key: function() for key, function in found.items()} == {
        ("add1", "kernel"): 1,
        ("add2", "kernel"): 2,
        ("_b", "kernel.jax"): "é",
        ("_b", "shape"): "s",
        ("_b", "out_dtype.1"): "d",
        ("Raw", "samples"): "r",
    }


def test_a_traceback_names_the_specs_file_and_line(carried, tmp_path):
    found = carried({"a b.oprdecl": "\ndecl_opr('A', inputs=[],\n  kernel=lambda: 1 / 0)"})
    with pytest.raises(ZeroDivisionError) as caught:
        found["a", "kernel"]()
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno) == (str(tmp_path / "a b.oprdecl"), 3)


def test_a_helper_is_one_module_however_it_is_imported(carried, tmp_path):
    found = carried(
        {
            "in/spec.py": "import _lib.core\nfrom ._lib import core\n"
            "def late():\n    from _lib.core import f\n    return f\n"
            "decl_opr('A', inputs=[], kernel={'a': _lib.core.f, 'b': core.f, 'c': late})",
            "in/_lib/__init__.py": "",
            "in/_lib/core.py": "from .base import f",
            "in/_lib/base.py": "def f(): pass",
        }
    )

    def resolve(target):
        return evaluate.imported(tmp_path, "in/spec.py", target, module_prefix=tmp_path.name)

    assert found["a", "kernel.a"] is found["a", "kernel.b"] is found["a", "kernel.c"]()
    assert resolve("_lib.base:f") is found["a", "kernel.a"]
    assert resolve("builtins:str.upper") is str.upper
    assert "_lib" not in sys.modules


def test_the_bytecode_cache_follows_the_text(carried, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for value in (1, 2, 2):
        found = carried({"spec.py": f"decl_opr('A', inputs=[], kernel=lambda: {value})"})
        assert found["a", "kernel"]() == value
    (cache,) = (tmp_path / "__pycache__").iterdir()
    cache.write_bytes(cache.read_bytes()[:-20])
    assert carried({"spec.py": (tmp_path / "spec.py").read_text()})["a", "kernel"]() == 2


def test_an_unchanged_spec_is_not_compiled_again(carried, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    files = {"spec.py": "decl_opr('A', inputs=[], kernel=lambda: 1)"}
    carried(files)
    monkeypatch.setattr(evaluate, "compile_statement", lambda *_: pytest.fail("compiled again"))
    assert carried(files)["a", "kernel"]() == 1


def test_a_bytecode_cache_that_cannot_be_written_is_done_without(carried, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    spec = "decl_opr('A', inputs=[], kernel=lambda: 1)"
    assert carried({"spec.py": spec, "__pycache__": "in the way"})["a", "kernel"]() == 1


def test_threads_do_not_mix_their_declarations(tmp_path):
    (tmp_path / "_slow.py").write_text("import time\ntime.sleep(0.02)\ndef f(): pass")
    for i in range(8):
        spec = f"from _slow import f\ndecl_opr('op{i}', inputs=[], kernel=f)"
        (tmp_path / f"{i}.py").write_text(spec)

    def run(i):
        return evaluate.callables(tmp_path, f"{i}.py", module_prefix=tmp_path.name)

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(run, range(8)))
    assert [list(each) for each in found] == [[(f"op{i}", "kernel")] for i in range(8)]
    assert len({function for each in found for function in each.values()}) == 1


def test_evaluating_imports_nothing_of_the_build():
    code = "import sys, opdsl.dsl.evaluate; print(*sorted(m for m in sys.modules if 'opdsl.' in m))"
    output = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert output == [
        *("opdsl.common", "opdsl.common.files", "opdsl.common.locks", "opdsl.common.root"),
        *("opdsl.dsl", "opdsl.dsl.evaluate", "opdsl.dsl.vocabulary"),
    ]
