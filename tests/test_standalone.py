"""Packages that carry their own runtime: alone, beside each other, and beside opdsl."""

import importlib
import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt
from opdsl.conformance import find_check
from opdsl.dsl.build import build
from opdsl.dsl.emit.relocation import relocated
from opdsl.dsl.emit.standalone import COMPILER_NAMES
from opdsl.dsl.init import create_library
from opdsl.dsl.settings import Settings, SettingsError

C = "const char *cube(double x, double *y) { *y = x * x * x; return 0; }"
SPEC = """
import numpy as np
import opdsl.runtime.errors
from opdsl.dsl import Field, Native, decl_opr

def short(shape):
    if shape[-1] > 3:
        raise opdsl.runtime.errors.ShapeError("too long")
    return shape

decl_opr("Cube", inputs=["x"], kernel=Native("cube", "k.c"), shape="elementwise",
         dtypes="float64", grad={"x": "3 * grad * square(x)"})
decl_opr("Scale", inputs=["x"], params=[Field("by", float, FACTOR, min=0)],
         kernel=lambda x, *, by: x * by, shape="elementwise", grad={"x": "grad * by"})
decl_opr("Noise", inputs=["x"], kernel=lambda x, *, rng: x + rng.random(), random=True)
decl_opr("Count", inputs=["x"], kernel=lambda x: x + 0, side_effect=True)
decl_opr("Short", inputs=["x"], kernel=lambda x: x + 0, shape=short)
decl_opr("Norm", inputs=["x"], kernel=lambda x, *, xp: xp.linalg.vector_norm(x))
decl_raw_opr("blocked", inputs=["x"], body='''
from opdsl.ops import negative
import opdsl.ops, opdsl.ops as named
text = "from opdsl import ops"
assert len(text) == 21
output = opdsl.ops.add(negative(x), named.zeros_like(x)) + set_grad(x, None)
''')
"""


def built(root, package, spec):
    (root / package).mkdir()
    (root / package / "spec.py").write_text(spec)
    (root / package / "k.c").write_text(C)
    out = root / "out"
    result = build(Settings((root / package,), out, package, out / package, False, standalone=True))
    assert result.ok, "\n".join(map(result.loaded.render, result.diagnostics))
    return out


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("standalone")
    built(root, "alone_a", SPEC.replace("FACTOR", "2.0"))
    return built(root, "alone_b", SPEC.replace("FACTOR", "5.0"))


@pytest.fixture(scope="module")
def pair(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield [importlib.import_module(name) for name in ("alone_a", "alone_b")]


def without_opdsl(folder, code):
    script = "import sys\nsys.modules['opdsl'] = None\n" + textwrap.dedent(code)
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_framework_and_derivative_works_without_opdsl(folder):
    without_opdsl(
        folder,
        """
        import dask.array as da, jax, numpy as np, torch
        from numpy.testing import assert_allclose as close
        import alone_a as lib
        jax.config.update("jax_enable_x64", True)
        x = np.array([3.0, 4.0])
        def f(x):
            return lib.cube(lib.scale(x)).sum()
        close(lib.blocked(x), 0)
        close(lib.norm(da.from_array(x, 1)).compute(), 5)
        close(f(da.from_array(x, 1)).compute(), 8 * 91)
        close(torch.func.hessian(f)(torch.tensor(x)), np.diag(48 * x))
        close(torch.func.vmap(torch.func.grad(f))(torch.tensor(x)), 24 * x**2)
        close(jax.jit(jax.hessian(f))(x), np.diag(48 * x))
        close(jax.jit(jax.vmap(lib.norm))(x[None]), [5])
        class Model(torch.nn.Module):
            forward = staticmethod(f)
        torch.export.save(torch.export.export(Model(), (torch.tensor(x),)), "saved.pt2")
        assert len(lib.register_with_jax()) == 1
        """,
    )
    code = """
        import torch, alone_a
        alone_a.register_with_torch()
        print(torch.export.load("saved.pt2").module()(torch.ones(2).double()).item())
    """
    assert without_opdsl(folder, code) == "16.0\n"


def test_two_packages_and_opdsl_share_one_compiled_function(pair):
    a, b = pair

    def f(x):
        return ops.sum(ops.softplus(b.cube(b.scale(a.cube(a.scale(x))))))

    def plain(x):
        return torch.nn.functional.softplus((5 * (2 * x) ** 3) ** 3).sum()

    x = torch.tensor([0.1, 0.3], dtype=torch.float64, requires_grad=True)
    slopes = torch.autograd.grad(plain(x), x)[0]
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x)[0], slopes)
    with jax.enable_x64():
        gradient = jax.jit(jax.grad(f))
        np.testing.assert_allclose(gradient(jnp.array([0.1, 0.3])), slopes)
        assert gradient.lower(jnp.ones(2)).as_text().count("custom_call @opdsl_cube") >= 2


def test_each_runtime_keeps_its_own_part_of_torchs_cache_tag(pair):
    roots = ["opdsl", *(f"{each.__name__}._opdsl" for each in pair)]
    with torch.compiler.config.patch(cache_key_tag="mine"):
        for root in roots * 2:
            importlib.import_module(f"{root}.runtime.frameworks.torch_caches").announce()
        parts = torch.compiler.config.cache_key_tag.split("+")
    assert [part.partition("-")[0] for part in parts] == ["mine", *roots]


def test_it_raises_its_own_errors(pair):
    a, b = pair
    with pytest.raises(a.ParamError, match="scale: by must be at least 0") as caught:
        a.scale(1.0, by=-1)
    assert not isinstance(caught.value, b.OpError | rt.OpError)
    assert type(pickle.loads(pickle.dumps(caught.value))) is a.ParamError
    with pytest.raises(a.ShapeError, match="short: too long"):
        a.short(np.ones(4))


@pytest.mark.parametrize(
    "use",
    [
        lambda f: f(rt.Tensor([1.0], requires_grad=True)),
        lambda f: f([rt.Tensor(1.0)]),
        lambda f: rt.GradOperation(f)(1.0),
        lambda f: rt.jvp(f, (1.0,), (1.0,)),
        lambda f: rt.jit(f)(np.ones(2)),
        lambda f: rt.jit(lambda x: f(x) + 1)(np.ones(2)),
    ],
)
@pytest.mark.parametrize("name", ["cube", "norm", "blocked"])
def test_it_refuses_opdsls_tensors_and_vars(pair, use, name):
    with pytest.raises(pair[0].DTypeError, match=f"{name}: .*standalone package takes no tensors"):
        use(getattr(pair[0], name))


@pytest.mark.parametrize("name", ["noise", "count"])
def test_opdsl_cannot_fold_its_draws_and_effects(pair, name):
    function = getattr(pair[0], name)
    assert function(0.0) < 1
    with pytest.raises(pair[0].OpError, match=f"{name}: opdsl cannot trace"):
        rt.jit(lambda x: x + function(0.0))(np.ones(2))


def test_opdsls_registration_functions_reach_the_packages_own(pair):
    _, b = pair
    rt.register_with_torch(b)
    assert torch.ops.alone_b.short(torch.ones(1)).tolist() == [1]
    assert torch.ops.opdsl.call([torch.ones(1)], "alone_b.scale(x, by=3.0)")[0].tolist() == [3]
    assert rt.register_with_jax(b) == b.register_with_jax() != []
    rt.register_kernel(b.short, lambda x: x + 1)
    assert b.short([1.0]).tolist() == [2]


def test_its_tasks_can_be_sent_to_other_processes(pair):
    graph = pickle.dumps(pair[0].cube(da.arange(3.0, chunks=2)))
    assert pickle.loads(graph).compute().tolist() == [0, 1, 8]


def test_the_compiler_goes_along_only_where_a_spec_names_it(folder, tmp_path):
    assert not (folder / "alone_a/_opdsl/runtime/compiler").exists()
    spec = """
from opdsl import runtime as rt
quick = rt.jit(lambda x: x * x + 1)
decl_opr("Quick", inputs=["x"], kernel=lambda x: quick(x), shape="elementwise")
"""
    out = built(tmp_path, "jitted", spec)
    assert without_opdsl(out, "import jitted; print(jitted.quick([3.0]))") == "[10.]\n"
    compilers = {name for name in rt.__all__ if ".compiler." in getattr(rt, name).__module__}
    assert compilers == set(COMPILER_NAMES) - {"compiler"}


def test_an_operator_keeps_a_name_that_the_runtime_would_take(tmp_path):
    names = ("register_kernel", "_opdsl", "_runtime")
    spec = "".join(f"decl_raw_opr({n!r}, inputs=['x'], body='output = x + 1')\n" for n in names)
    code = f"import taken; print([int(getattr(taken, n)(1)) for n in {names}], taken.OpError())"
    assert without_opdsl(built(tmp_path, "taken", spec), code) == "[2, 2, 2] \n"


def test_building_the_ordinary_form_again_removes_the_copy(tmp_path):
    out = built(tmp_path, "back", SPEC.replace("FACTOR", "2.0"))
    assert build(Settings((tmp_path / "back",), out, "back", out / "back", docs=False)).ok
    assert not (out / "back/_opdsl").exists()


def test_the_checks_run_on_the_standalone_form(tmp_path, monkeypatch):
    spec = """
def kernel(x):
    from opdsl.dsl import model  # which no package carries
    return x + 1
decl_opr("Plus", inputs=["x"], kernel=kernel, shape="elementwise", dtypes="float64")
"""
    (tmp_path / "opdefs").mkdir()
    (tmp_path / "opdefs/spec.py").write_text(spec)
    monkeypatch.chdir(tmp_path)
    find_check("plus-rules")()
    Path("pyproject.toml").write_text("[tool.opdsl]\nstandalone = true")
    with pytest.raises(AssertionError, match="cannot import name 'model'"):
        find_check("plus-rules")()


def test_the_built_in_package_cannot_stand_alone(tmp_path):
    with pytest.raises(SettingsError, match="is part of opdsl"):
        Settings.find([tmp_path], package="opdsl.ops", standalone=True)


def test_ruff_finds_nothing_in_a_new_library(tmp_path):
    create_library(tmp_path / "fresh", native=True)
    for command in (["check"], ["format", "--check"]):
        command = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache"]
        done = subprocess.run(command, cwd=tmp_path / "fresh", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def test_relocation_changes_statements_and_no_text():
    source = (
        'x = "é"; from opdsl.ops import (\n  a as b,\n)  # from opdsl import c\nimport opdsly\n'
    )
    expected = 'x = "é"; from ._copy.ops import a as b  # from opdsl import c\nimport opdsly\n'
    assert relocated(source, "._copy") == expected
