"""JAX's caches and Dask's tokens see all that compiled code or a task depends on."""

import pickle
import threading

import dask
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from opdsl import runtime as rt
from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

SPEC = """
from _factor import FACTOR

rules = dict(inputs=["x"], shape="elementwise", grad={{"x": "grad * {slope}"}})
decl_opr("opaque", kernel=lambda x: (x * FACTOR).astype("{dtype}"), out_dtype="{dtype}", **rules)
decl_opr("portable", kernel=lambda x, *, xp: x * FACTOR, **rules)
"""


@pytest.fixture
def rebuilt(tmp_path, fresh_process):
    """Builds one package in one place again, and runs a script on it in a new process."""

    def run(script, factor=5, slope=5, dtype="float32"):
        (specs := tmp_path / "opdefs").mkdir(exist_ok=True)
        (specs / "_factor.py").write_text(f"FACTOR = {factor}")
        (specs / "spec.py").write_text(SPEC.format(slope=slope, dtype=dtype))
        assert build(Settings((specs,), tmp_path, "fives", tmp_path / "fives", docs=False)).ok
        return fresh_process(script).split()

    return run


def test_jaxs_persistent_cache_sees_a_new_build(rebuilt, tmp_path):
    script = f"""
import jax, fives
jax.config.update("jax_compilation_cache_dir", {str(tmp_path / "cache")!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for function in fives.opaque, fives.portable:
    print(*map(float, jax.jit(jax.value_and_grad(function))(2.0)))
"""
    assert rebuilt(script) == ["10.0", "5.0"] * 2
    assert any((tmp_path / "cache").iterdir())
    assert rebuilt(script, factor=7, slope=3, dtype="float16") == ["14.0", "3.0"] * 2


def test_dasks_names_change_with_the_build_alone(rebuilt):
    script = "import dask.array as da, fives; print(fives.opaque(da.ones(2, dtype='f4')).name)"
    first = rebuilt(script)
    assert rebuilt(script) == first
    assert rebuilt(script, factor=7) != first


def test_a_worker_with_other_rules_raises(rebuilt, tmp_path):
    saved = f"open({str(tmp_path / 'task')!r}, "
    imports = "import cloudpickle, pytest, dask.array as da, fives, opdsl.runtime as rt\n"
    rebuilt(f"{imports}cloudpickle.dump(fives.opaque(da.ones(2)), {saved}'wb'))")
    script = f"""{imports}with pytest.raises(rt.OpError, match="opaque: .*another build"):
    cloudpickle.load({saved}'rb')).compute()"""
    rebuilt(script, dtype="float64")


@pytest.fixture
def plain(build_package):
    return build_package("""
decl_opr("scale", inputs=["x"], params=[Field("by", object, (1,))], shape="elementwise",
         kernel=lambda x, *, by: x * by[0])
""")


def triple(x, *, by):
    return 3 * x


def test_a_task_keeps_the_kernel_of_its_call(plain):
    before = plain.scale(da.ones(1))
    rt.register_kernel(plain.scale, triple)
    after = plain.scale(da.ones(1))
    assert dask.compute(before, after) == (1, 3)
    assert dask.compute(*pickle.loads(pickle.dumps([before, after]))) == (1, 3)


def test_a_task_keeps_the_fields_of_its_call(plain):
    by = [2]
    before = plain.scale(da.ones(1), by=by)
    by[0] = 3
    assert dask.compute(before, plain.scale(da.ones(1), by=by)) == (2, 3)


def test_a_field_that_cannot_be_copied_still_reaches_a_task(plain):
    assert plain.scale(da.ones(1), by=[2, threading.Lock()]).compute() == 2


@pytest.mark.parametrize("stage", [lambda f: f, jax.jit, jax.vmap])
@pytest.mark.parametrize("holder", [list, np.array])
def test_jax_sees_a_new_field_and_a_new_kernel(plain, stage, holder):
    def run():
        return stage(lambda x: plain.scale(x, by=by))(jnp.ones(1)).item()

    by = holder([np.float32(2)])
    assert run() == run() == 2
    by[0] = 5
    assert run() == 5
    rt.register_kernel(plain.scale, triple)
    assert run() == 3
