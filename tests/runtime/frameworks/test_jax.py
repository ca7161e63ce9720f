import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opdsl import ops
from opdsl import runtime as rt


@pytest.mark.parametrize("name", ["decayed", "gradless"])
def test_forward_mode_raises_without_a_linear_formula(lib, name):
    function, x = getattr(lib, name), jnp.ones(3)
    for transform in (
        lambda: jax.jvp(function, (x,), (x,)),
        lambda: jax.jit(jax.jacfwd(function))(x),
        lambda: jax.linearize(function, x)[1](x),
    ):
        with pytest.raises(rt.GradError, match=f"^{name}: .*gradient formula"):
            transform()


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_builtins_have_both_modes_at_second_order(lib, random, outer, inner):
    def function(xp, bump, x):
        picked = xp.take(xp.multiply(xp.sin(x), x[:1]), np.array([2, 0, 2]))
        return xp.log(xp.sum(xp.exp(xp.matmul(bump(picked), x[:, None]))))

    x = jnp.array(random(3))
    ours = jax.jit(outer(inner(lambda x: function(ops, lib.bump, x))))(x)
    oracle = jax.jit(jax.hessian(lambda x: function(jnp, lambda x: x * jnp.tanh(x), x)))(x)
    assert_allclose(ours, oracle, rtol=1e-4, atol=1e-6)


def test_forward_mode_agrees_with_reverse_at_a_tie():
    x = jnp.array([0.0, 1.0, 1.0])
    for function in (ops.relu, ops.abs, ops.max):
        assert_array_equal(jax.jacfwd(function)(x), jax.jacrev(function)(x))


def test_formulas_hold_inside_control_flow_at_two_orders(lib):
    def plain(x):
        return lib.cube(lib.snap(x)) * 2

    def scanned(x):
        return jax.lax.scan(lambda total, _: (total + lib.cube(lib.snap(x)), None), 0.0, length=2)[
            0
        ]

    def branched(x):
        return jax.lax.cond(x > 0, plain, lambda x: x, x)

    for function in (scanned, branched, jax.checkpoint(plain), jax.jit(plain)):
        first = jax.grad(function)
        assert (first(1.75), jax.grad(first)(1.75)) == (24, 24)


def test_repeated_call_compiles_nothing(lib, random, caplog):
    def loss(x, weight):
        return ops.sum(lib.hinge_and_weigh(x, weight, at=0.125).y)

    x, weight = jnp.array(random(7, 3)), jnp.array(random(7, 3))
    gradient, row = jax.grad(loss), weight[0]
    functions = [
        lambda: loss(x, row),
        lambda: gradient(x, row),
        lambda: jax.vmap(gradient)(x, weight),
        lambda: jax.jit(gradient)(x, row),
        lambda: jax.grad(jax.jit(loss))(x, row),
    ]
    counts = []
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for _ in range(2):
            caplog.clear()
            jax.block_until_ready([function() for function in functions])
            counts.append(caplog.text.count("Compiling"))
    assert counts[0] > 0
    assert counts[1] == 0


def test_only_what_is_needed_is_saved(lib):
    _, pull_back = jax.vjp(lambda a: lib.snap(lib.times(a, jnp.ones(5))), jnp.ones((7, 5)))
    assert [leaf.shape for leaf in jax.tree.leaves(pull_back)] == [(5,)]


def test_callback_gets_numpy_arrays(lib, seen):
    jax.jit(lib.cube)(jnp.ones(2)).block_until_ready()
    assert [type(x) for (x,) in seen] == [np.ndarray]


def test_native_kernel_needs_no_callback(lib):
    function = jax.grad(lambda x: ops.sum(lib.hinge(lib.bump(x))))
    assert "callback" not in str(jax.make_jaxpr(function)(jnp.ones(3)))


def test_dtypes_are_narrowed_without_x64(lib):
    x = np.array([1.0, 3.0])
    assert jax.jit(lib.peak)(x).place.dtype == lib.peak(jnp.array(x)).place.dtype == np.int32
    assert lib.times(jnp.array(x), x).dtype == np.float32
    with jax.enable_x64():
        assert lib.peak(jnp.array(x)).place.dtype == np.int64
        assert jax.grad(lib.cube)(1 / 3) == 3 * (1 / 3) * (1 / 3)


def test_x64_holds_on_the_threads_that_run_callbacks(lib):
    x = np.full((500, 500), 1 / 3)
    with jax.enable_x64():
        assert_allclose(jax.jit(lambda x: lib.cube(x @ x))(x), (x @ x) ** 3, rtol=1e-12)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "complex64", "int8", "bool"])
@pytest.mark.parametrize("shape", [(2,), (2, 0), (2, 3, 4)])
def test_callbacks_of_both_kinds(lib, monkeypatch, platform, dtype, shape):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    result = jax.jit(jax.vmap(lambda x: lib.same(x.T).T))(x)
    assert_array_equal(np.asarray(result), x, strict=True)


def test_error_in_a_callback_names_the_operator(lib):
    with pytest.raises(jax.errors.JaxRuntimeError, match="scribble: .*read-only"):
        jax.jit(lib.scribble)(jnp.ones(2)).block_until_ready()


def test_random_key_is_refused():
    with pytest.raises(rt.DTypeError, match="^add: "):
        ops.add(jax.random.key(0), 1)


def test_integer_that_does_not_fit_is_refused(build_package):
    spec = """decl_opr(
        "big", inputs=["x"], kernel=lambda x: x.astype("int64") << 40, shape="elementwise",
        out_dtype="int64")"""
    with pytest.raises(rt.DTypeError, match="^big: .*int32"):
        build_package(spec).big(jnp.arange(2))
    with pytest.raises(rt.DTypeError, match="^add: .*int32"):
        ops.add(jnp.arange(2), np.array([1, 2**40]))


def test_traced_python_scalar_stays_weak(lib):
    x = jnp.ones(2, jnp.bfloat16)
    for function in (lib.times, ops.multiply):
        assert jax.jit(function)(x, 2.0).dtype == function(x, 2.0).dtype == jnp.bfloat16


def test_shapes_that_jax_cannot_have(lib):
    with pytest.raises(rt.ShapeError, match="^shapeless: declares no shape"):
        lib.shapeless(jnp.ones(2))
    with pytest.raises(rt.ShapeError, match="^positives: .*depends on the data"):
        jax.jit(lib.positives)(jnp.ones(2))


def test_destinations_are_refused(lib):
    x = jnp.ones(2)
    for write in (lambda: lib.cube_(x), lambda: lib.cube(np.ones(2), out=x)):
        with pytest.raises(rt.ParamError, match="^cube: .*JAX"):
            write()


def test_side_effect_on_a_constant_happens_at_each_run(lib, seen):
    constant = jnp.ones(())
    function = jax.jit(jax.grad(lambda x: lib.log_call(x) * lib.log_call(constant)))
    assert [function(0.0), function(0.0)] == [2, 2]
    assert len(seen) == 4


def test_export_with_a_symbolic_size(lib):
    def function(x):
        return ops.sum(lib.hinge(ops.reshape(x, (x.shape[0], 1, 2))))

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2"), jnp.float32)
    program = jax.export.export(jax.jit(jax.grad(function)))(rows)
    assert_array_equal(program.call(jnp.ones((3, 2))), np.ones((3, 2)))


def test_gradient_over_several_devices(fresh_process):
    fresh_process("""
import jax
jax.config.update("jax_num_cpu_devices", 2)
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from opdsl import ops
from framework_library import cube, hinge

x, w = np.arange(8.0).reshape(4, 2), np.array([1.0, 2.0])
def loss(x, w):
    return ops.sum(cube(hinge(ops.multiply(x, w))))
expected = jax.grad(loss, 1)(x, w)

mesh = jax.make_mesh((2,), ("rows",), (AxisType.Auto,))
split = jax.device_put(x, NamedSharding(mesh, P("rows")))
summed = lambda x, w: jax.lax.psum(loss(x, w), "rows")
mapped = jax.shard_map(summed, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P())
for function in (loss, mapped):
    np.testing.assert_allclose(jax.jit(jax.grad(function, 1))(split, w), expected)

with jax.set_mesh(jax.make_mesh((2,), ("rows",), (AxisType.Explicit,))):
    split = jax.device_put(x, P("rows"))
    found = jax.jit(jax.grad(lambda x, w: ops.sum(ops.multiply(x, w)), 1))(split, w)
np.testing.assert_allclose(found, x.sum(0))
""")


def picked(x, indices):
    return ops.sum(ops.take(x, indices))


@pytest.mark.parametrize("function", [picked, ops.cross_entropy])
@pytest.mark.parametrize(
    "transform",
    [
        jax.vmap,
        lambda f: jax.jit(jax.vmap(f)),
        lambda f: jax.jit(jax.vmap(jax.grad(f))),
        lambda f: jax.jit(jax.vmap(jax.hessian(jax.checkpoint(lambda x, i: f(x, i) ** 2)))),
        lambda f: lambda *arrays: jax.lax.map(lambda pair: f(*pair), arrays),
    ],
)
def test_indices_are_checked_under_any_transform(function, transform):
    x, transformed = jnp.ones((2, 3)), transform(function)
    assert jnp.isfinite(transformed(x, jnp.array([0, 2]))).all()
    with pytest.raises(Exception, match="(take: index|cross_entropy: the label) 3 is"):
        jax.block_until_ready(transformed(x, jnp.array([0, 3])))


def test_an_exported_program_gives_nan_for_an_index_out_of_range():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    indices = jnp.array([2, 3, 2**32 - 1], jnp.uint32)
    program = jax.export.export(jax.jit(ops.take))(x, indices)
    assert_array_equal(program.call(jnp.arange(3.0), indices), [2, np.nan, np.nan])
    program = jax.export.export(jax.jit(ops.cross_entropy))(x, indices[0])
    assert np.isnan(program.call(jnp.arange(2.0), indices[0]))


def test_indices_are_checked_over_several_devices(fresh_process):
    fresh_process("""
import jax
jax.config.update("jax_num_cpu_devices", 2)
import unittest
import numpy as np, pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from opdsl import ops

def loss(x, labels):
    return ops.cross_entropy(x, labels, reduction="sum")

x = np.zeros((4, 3), "float32")
for kind in AxisType.Auto, AxisType.Explicit:
    mesh = jax.make_mesh((2,), ("d",), axis_types=(kind,))
    summed = lambda *arrays: jax.lax.psum(loss(*arrays), "d")
    mapped = jax.shard_map(summed, mesh=mesh, in_specs=P("d"), out_specs=P())
    with jax.set_mesh(mesh):
        for function in loss, mapped:
            def run(*labels):
                arrays = jax.device_put((x, np.array(labels)), NamedSharding(mesh, P("d")))
                return float(jax.jit(jax.value_and_grad(function))(*arrays)[0])

            assert run(0, 1, 2, 0) == pytest.approx(4 * np.log(3))
            if function is mapped:
                with unittest.TestCase().assertLogs("opdsl") as logs:
                    assert np.isnan(run(0, 1, 2, 7))
                assert "cross_entropy: the label 7" in logs.output[0]
            else:
                with pytest.raises(Exception, match="cross_entropy: the label 7"):
                    run(0, 1, 2, 7)
""")


@pytest.mark.parametrize("stage", [lambda f: f, jax.jit])
def test_a_checkpoint_does_not_repeat_a_side_effect(lib, seen, stage):
    gradient = stage(jax.grad(jax.checkpoint(lambda x: jnp.sin(lib.log_call(2 * x)))))
    assert_allclose([gradient(1.0), gradient(2.0)], 2 * np.cos([3, 5]), rtol=1e-5)
    assert [float(x) for (x,) in seen] == [2, 4]


def test_vmap_has_a_side_effect_for_each_member_that_runs(lib, seen):
    x = jnp.arange(4.0).reshape(2, 2)
    assert_array_equal(jax.jit(jax.vmap(jax.vmap(lib.log_call), 1))(x), x.T + 1)
    assert [float(x) for (x,) in seen] == [0, 2, 1, 3]
    with pytest.raises(NotImplementedError, match="IO effect"):
        jax.vmap(lambda x: jax.lax.cond(x > 0, lib.log_call, jnp.sin, x))(x[0])


def test_a_repeated_eager_call_skips_the_dispatch(fresh_process):
    """In this process, other tests may have used up the fast path's patterns of classes."""
    fresh_process("""
import jax.numpy as jnp
from opdsl import ops
from opdsl.runtime.core import dispatch
from opdsl.runtime.frameworks import jax_backend

x = jnp.arange(3.0)
calls = [lambda: ops.add(x, x), lambda: ops.add(x, 2), lambda: ops.sum(x, axis=0)]
for call in calls * 3:
    call()
dispatch.prepare = jax_backend.run_in_framework = None
assert [call().tolist() for call in calls] == [[0, 2, 4], [2, 3, 4], 3]
""")


def test_a_repeated_eager_call_keeps_its_checks_and_types():
    x, small = jnp.arange(3.0), jnp.ones(3, jnp.int8)
    for _ in range(3):
        assert not ops.add(jnp.full(3, 1.0), jnp.full(3, 1.0)).weak_type
        assert ops.add(small, 1).dtype == np.int8
        assert ops.add(x > 0, 1).dtype == ops.argmax(x).dtype == np.int32
        with jax.enable_x64():
            assert ops.add(x > 0, 1).dtype == ops.argmax(x).dtype == np.int64
        assert ops.take(x, jnp.array(2)) == 2
        assert jax.jit(lambda: ops.add(x, 1) + ops.add(x, x))().tolist() == [1, 4, 7]
    with pytest.raises(rt.DTypeError, match="^add: x2 is 300"):
        ops.add(small, 300)
    with pytest.raises(rt.ShapeError, match="^add: "):
        ops.add(x, x[1:])
    with pytest.raises(IndexError, match="^take: index 3"):
        ops.take(x, jnp.array(3))


def test_an_eager_call_runs_a_librarys_kernel_on_the_data(lib, seen):
    for value in range(4):
        lib.bump(jnp.float32(value))
    assert [float(x) for x, _ in seen] == [0, 1, 2, 3]
