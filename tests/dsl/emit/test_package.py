"""The generated package, as its callers and their tools meet it."""

import importlib
import inspect
import math
import pickle
import shutil
import subprocess
import sys
import traceback
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import setuptools
import torch

from opdsl import runtime as rt
from opdsl.runtime.package import lazy_exports

ROOT = Path(__file__).parents[3]

SPECS = {
    "basic.py": """
from typing import Literal
import numpy as np
from _shared import double

def fail(x):
    raise ZeroDivisionError("on purpose")

decl_opr("Fail", inputs=["x"], kernel=fail)
decl_opr("Double", inputs=["x"], kernel=double, shape="elementwise", variants=["inplace", "out"],
         grad={"x": "triple(grad) - grad"})
decl_opr("Halves", inputs=["x", Doc("bias", "", default="None")], returns=["low", "high"],
         params=[Field("n", int, 2, positional=True), Field("how", Literal["a", "b"], "a"),
                 Field("scale", int | float | None, None, max=float("inf")),
                 Field("dtype", np.dtype, "float32"), Field("axes", tuple[int, ...], ())],
         kernel=lambda x, bias, **fields: (x, x), variants=["out"])
decl_opr("Late", pyname="_late", inputs=["*xs"], returns=["*ys"], kernel="_lazy.deep:late")
decl_raw_opr("sextuple", inputs=["x"], body=["output = triple(double(x))"])
""",
    "_shared.py": "def double(x):\n    return x * 2\n",
    "_lazy/deep.py": "def late(*xs):\n    return xs[::-1]\n",
    "1 é/basic.py": """# coding: utf-8
from _shared import triple
decl_opr("Triple", inputs=["x"], kernel=triple, shape="elementwise")
decl_raw_opr("total", inputs=["*xs"], params=[Field("k", int, 1)], returns=["sum", "k_again"],
             body=["output = sum(stack([double(x) for x in xs])), k"])
""",
    "1 é/_shared.py": "triple   =   lambda x: x * 3\n",
    "old.oprdecl": """
(pdef('Blend').add_enum('Mode', 'SUM', 'max').add_const('int32', 'N', 3)
 .add_fields('float32', 'gain', 1)
 .add_bit_combination_enum('Way', 'A = 1', 'B = 2', default=('A',),
                           member_alias=[(('A', 'B'), 'AB')]))
pdef('Axis').add_fields('int32', 'axis', 0)
decl_opr('Mix', inputs=['x', '*ys'], params=[('param', 'Blend'), ('axis', 'Axis')],
         has_out_dtype=True, kernel=lambda x, *ys, gain, **fields: x * gain,
         body=['param.gain += len(ys)', 'cvt_result_kwargs["explode_single"] = True'])
decl_raw_opr('send', inputs=['name', Doc('rate', '', 'float', 'inf'), Doc('n', '', 'int', 'None'),
                             Doc('off', '', 'int', '_mgb.SharedScalar(0)')],
             local_defs=['same = [lambda value: value][0]'], inputs_cvt=[('n', 'same')])
""",
}
X = np.array([1.0, 2.0])


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPECS, package="typed_lib")


def folder_of(package):
    return Path(package.__file__).parent


def run(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_exports_are_the_public_functions(lib):
    public = ["double", "double_", "fail", "halves", "mix", "send", "sextuple", "total", "triple"]
    assert lib.__all__ == public
    assert {*public, "_late", "params"} <= set(dir(lib))
    namespace = {}
    exec("from typed_lib import *; from typed_lib import _late, params", namespace)
    assert sorted(namespace.keys() - {"__builtins__"}) == sorted([*public, "_late", "params"])
    with pytest.raises(AttributeError, match="typed_lib.*tripel"):
        _ = lib.tripel


def test_groups_use_each_other_and_their_own_helpers(lib):
    assert lib.sextuple(X).tolist() == [6, 12]
    assert lib.total([X, X], k=np.int8(5)) == (12, 5)
    assert lib._late(1, 2) == (2, 1)
    x = rt.Tensor(1.0, requires_grad=True)
    assert rt.grad(lib.double(x), x).numpy() == 2


def test_a_signature_holds_inputs_and_fields(lib):
    parameters = inspect.signature(lib.halves).parameters.values()
    assert [(each.name, each.default, each.kind == each.KEYWORD_ONLY) for each in parameters] == [
        ("x", inspect.Parameter.empty, False),
        ("bias", None, False),
        ("n", 2, False),
        ("how", "a", True),
        ("scale", None, True),
        ("dtype", "float32", True),
        ("axes", (), True),
        ("out", None, True),
    ]
    hints = typing.get_type_hints(lib.halves)
    assert [hints[name] for name in ("n", "how", "scale", "axes")] == [
        int,
        Literal["a", "b"],
        int | float | None,
        tuple[int, ...],
    ]
    assert all("return" in typing.get_type_hints(getattr(lib, name)) for name in lib.__all__)
    assert inspect.signature(lib.send).parameters["rate"].default == math.inf


def test_functions_and_results_pickle(lib):
    for name in [*lib.__all__, "_late"]:
        assert pickle.loads(pickle.dumps(getattr(lib, name))) is getattr(lib, name)
    result = pickle.loads(pickle.dumps(lib.halves(X)))
    assert (type(result), result.high.tolist()) == (type(lib.halves(X)), [1, 2])


def test_a_traceback_shows_the_line_of_the_spec(lib):
    with pytest.raises(ZeroDivisionError) as caught:
        lib.fail(X)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (Path(frame.filename).name, frame.lineno) == ("basic.py", 7)
    assert frame.line == 'raise ZeroDivisionError("on purpose")'


def test_two_packages_with_the_same_names_live_together(build_package):
    spec = "from _k import k\ndecl_opr('F', inputs=['x'], kernel=k)"
    a, b = (build_package({"s.py": spec, "_k.py": f"k = lambda x: x + {n}"}) for n in (1, 2))
    assert (a.f(0), b.f(0), a.f(0)) == (1, 2, 1)


def test_it_runs_renamed_from_the_files_that_packaging_finds(lib, tmp_path):
    source, target = folder_of(lib).parent, tmp_path / "outer"
    for package in setuptools.find_packages(source):
        folder = package.replace(".", "/")
        for file in (source / folder).glob("*.py"):
            copy = target / folder.replace("typed_lib", "renamed") / file.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    script = """
import sys
from outer import renamed as lib
assert lib.double(1) == 2 and not any(name.startswith("outer.renamed._old") for name in sys.modules)
print(lib.sextuple(1), *lib._late(1, 2), lib.mix(1, gain=2))
print({"click", "sphinx", "torch", "jax", "dask", "opdsl.dsl.loader"} & sys.modules.keys())
"""
    assert run("-c", script, cwd=tmp_path) == (0, "6 2 1 2.0\nset()\n")


def test_a_large_spec_is_imported_in_parts_and_runs_once(build_package, capsys):
    lib = build_package("""
print("ran")
for n in range(450):
    decl_opr(f"F{n}", inputs=[], kernel=lambda n=n: n)
""")
    capsys.readouterr()
    with ThreadPoolExecutor(8) as pool:
        numbers = [0, 1, 2, 449, 448, 447]
        assert list(pool.map(lambda n: getattr(lib, f"f{n}")(), numbers)) == numbers
    assert capsys.readouterr().out == "ran\n"
    assert "f300" in dir(lib) and "f300" not in vars(lib)


def test_a_long_chain_of_groups_imports(build_package):
    chain = "decl_raw_opr('f{0}', inputs=['x'], body=['output = f{1}(x - 1) if x else x'])"
    lib = build_package({f"g{n}.py": chain.format(n, (n + 1) % 300) for n in range(300)})
    assert lib.f298(3) == 0


@pytest.mark.parametrize("options", [["--isolated"], ["--config", ROOT / "pyproject.toml"]])
def test_ruff_finds_nothing_to_change(lib, options):
    for command in (["check"], ["format", "--check"]):
        status, output = run("-m", "ruff", *command, "--no-cache", *options, cwd=folder_of(lib))
        assert status == 0, output


def test_mypy_passes_the_package_and_catches_a_callers_mistakes(lib, tmp_path, monkeypatch):
    shutil.copytree(folder_of(lib), tmp_path / "typed_lib")
    (tmp_path / "caller.py").write_text("""\
import typed_lib as lib
lib.halves(1, how="c")
lib.halves(1, scale="big")
lib.halves(1).middle
lib.mix(1, gain="high")
lib.mix(1, nmae="x")
lib.mix(1, param=lib.params.Axis())
lib.tripel(1)
lib.total(1, k=1.5)
lib.halves(1, None, 3, how="b", dtype="int8").low, lib._late(), lib.send(1, comp_node="cpu0")
lib.mix(1, mode=lib.params.Blend.Mode.max, axis=lib.params.Axis(1), name="x", way=("A", "B"))
""")
    (tmp_path / "path").mkdir()
    (tmp_path / "path/opdsl").symlink_to(ROOT)
    # Only the generated code is on trial, and the frameworks' own types take minutes to read.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nmypy_path = path\n[mypy-opdsl.*]\nfollow_imports = silent\n"
        "[mypy-torch.*,jax.*,dask.*,array_api_compat.*]\nfollow_imports = skip\n"
    )
    _, output = run("-m", "mypy", "caller.py", "typed_lib", cwd=tmp_path)
    places = {line.partition(": error")[0] for line in output.splitlines() if ": error" in line}
    assert places == {f"caller.py:{line}" for line in range(2, 10)}, output


def test_authors_code_keeps_its_strings_comments_and_tabs(build_package):
    body = ["text = '''a", "  b'''  # note", "if x:", "\ttext += 'c\\", "d'", "output = text"]
    lib = build_package(f"""
decl_raw_opr('text', inputs=['x'], body={body!r})
decl_opr('Same', inputs=['x'], kernel=lambda x: x, grad={{'x': '(grad  # twice\\n * 2)  # so'}})
""")
    assert lib.text(1) == "a\n  bcd"
    x = rt.Tensor(1.0, requires_grad=True)
    assert rt.grad(lib.same(x), x).numpy() == 2


def test_a_body_sees_arguments_then_own_then_built_in_operators_then_python(build_package):
    lib = build_package(
        {
            "a.py": "decl_raw_opr('f', inputs=['exp'], body=['output=exp,max(1),sum(2),len([])'])",
            "b.py": "decl_raw_opr('max', inputs=['x'], body=['output = \"own\"'])",
        }
    )
    assert lib.f("argument") == ("argument", "own", 2, 0)


def test_a_raw_body_is_held_to_the_outputs_that_it_declares(build_package):
    lib = build_package("""
decl_raw_opr('pair', inputs=['x'], returns=['a', 'b'], body=['output = x'])
decl_raw_opr('some', inputs=['x'], returns=['*parts'], body=['output = x'])
""")
    assert [type(each) for each in lib.pair([X[0], X])] == [np.ndarray] * 2
    assert [each.shape for each in lib.some([X[0], X])] == [X[0].shape, X.shape]
    for function, output in [(lib.pair, X), (lib.pair, [X, X, X]), (lib.some, X)]:
        with pytest.raises(rt.OpError, match=f"{function.__name__}: its body must give"):
            function(output)


def test_code_of_an_unknown_format_is_refused(lib):
    with pytest.raises(ImportError, match="typed_lib holds generated code of format 99"):
        lazy_exports("typed_lib", format_version=99, modules={})


def test_a_spec_that_no_longer_declares_its_kernel_is_reported(build_package, monkeypatch):
    lib = build_package("""
import os
decl_opr(os.environ.get('RENAMED', 'F'), inputs=['x'], kernel=lambda x: x)
""")
    monkeypatch.setenv("RENAMED", "G")
    with pytest.raises(rt.NoKernelError, match="no longer declares its kernel"):
        importlib.import_module(lib.__name__).f(X)


def test_the_first_use_may_be_inside_torch_compile(build_package):
    lib = build_package(SPECS)
    compiled = torch.compile(lambda x: lib.total(lib.sextuple(x)), backend="eager", fullgraph=True)
    assert compiled(torch.ones(2)).sum == 24
