"""Forward mode on every kind of array, against derivatives that are worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

NOT_LINEAR = {
    "clipped": "clip(grad, -1, 1)",
    "squared": "grad * grad",
    "floored": "floor(grad)",
    "snapped": "snap(grad)",
    "decayed": "grad + 0.1 * x",
    "nudged": "grad + 1e-30",
    "constant": "ones_like(x)",
    "gated": "where(grad > 0, grad, 0)",
    "mixed": "where(x > 0, grad, x)",
    "joined": "concat([grad, x])[1 : 1 + x.shape[0]]",
    "padded": "pad(grad, 1, constant_values=2)[:-2]",
    "ranked": "sort(grad)",
    "truncated": "astype(astype(grad, 'int32'), x.dtype)",
    "hidden": "opaque(grad)",
    "filled": "where(x > 0, grad, full_like(x, 1))",
    "penalised": "plus_hinge(grad, x)",
    "switched": "bent_unless_zero(grad, astype(x > 0, 'int32'))",
    "thresholded": "dead_zone(grad)",
    "smoothed": "median_of_three(grad)",
    "branching": "grad if x[0] > 0 else -grad",
}
SPEC = f"""
import numpy as np

def elementwise(name, kernel, **rules):
    decl_opr(name, inputs=["x"], kernel=kernel, shape="elementwise", **rules)

for name, formula in {NOT_LINEAR}.items():
    elementwise(name, lambda x: x * 1, grad={{"x": formula}})
elementwise("snap", lambda x: np.round(x), grad={{"x": "grad"}})
elementwise("dead_zone", lambda x: x * (abs(x) > 1e-4), grad={{"x": "grad"}})
decl_opr("median_of_three", inputs=["x"], shape="(n) -> (n)", grad={{"x": "grad"}},
         kernel=lambda x: np.median([x, np.roll(x, 1), np.roll(x, -1)], axis=0))
decl_opr("plus_hinge", inputs=["g", "x"], kernel=lambda g, x: g + np.maximum(-x, 0),
         shape="elementwise", grad={{"g": "grad", "x": "-grad * (x < 0)"}})
decl_opr("bent_unless_zero", inputs=["g", "k"], shape="elementwise", out_dtype="g",
         kernel=lambda g, k: np.where(k, np.tanh(g), g), grad={{"g": "grad"}})
decl_opr("by_root", inputs=["g", "x"], kernel=lambda g, x: g * np.sqrt(x) / 4096,
         shape="elementwise", grad={{"g": "by_root(grad, x)"}})
elementwise("rectified", lambda x: np.maximum(x, 0),
            grad={{"x": "where(x > 0, grad, full_like(x, 0))"}})
elementwise("opaque", lambda x: x * 2)
elementwise("cube", lambda x: x**3, grad={{"x": "3 * grad * x * x"}}, complex_grad=True)
elementwise("real_cube", lambda x: x**3, grad={{"x": "3 * grad * x * x"}})
elementwise("told", lambda x: x**3, grad={{"x": "opaque(grad) * 1.5 * x * x"}},
            jvp="3 * tangent_x * x * x")
elementwise("forward_only", lambda x: x**3, jvp="3 * tangent_x * x * x")
elementwise("wrong_size", lambda x: x * 1, jvp="tangent_x[1:]")
decl_opr("scaled", inputs=["x"], params=[Field("by", float)], kernel=lambda x, *, by: x * by,
         shape="elementwise", grad={{"x": "scaled(grad, by=by)"}})
decl_opr("running", inputs=["x"], kernel=lambda x: np.cumsum(x, -1), shape="(..., n) -> (..., n)",
         grad={{"x": "flip(running(flip(grad, axis=-1)), axis=-1)"}})
decl_opr(
    "pair", inputs=["a", "b", Doc("c", "Added.", default="None")], returns=["total", "product"],
    kernel=lambda a, b, c: (a + b + (0 if c is None else c), a * b),
    shape="(...), (...), (...) -> (...), (...)",
    jvp={{"total": "tangent_a + tangent_b + (0 if c is None else tangent_c)",
          "product": "tangent_a * b + a * tangent_b"}},
)
decl_opr("doubles", inputs=["*xs"], returns=["*ys"], kernel=lambda *xs: [2 * x for x in xs],
         shape=lambda *xs: list(xs), dtypes="real floating", jvp="[2 * t for t in tangent_xs]")
decl_opr("half", inputs=["a", "b"], kernel=lambda a, b: a * b, shape="elementwise",
         grad={{"a": "grad * b"}})
"""
X = np.array([0.5, -1.25, 2.0], np.float32)
T = np.array([1.5, 0.25, -3.0], np.float32)


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


def with_dual_tensors(f, primals, tangents):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(*map(forward_ad.make_dual, primals, tangents))))


def on(array, jvp):
    return lambda f, xs, ts: jvp(f, tuple(map(array, xs)), tuple(map(array, ts)))


def compiled(jit, jvp):
    return lambda f, xs, ts: jit(lambda xs, ts: jvp(f, xs, ts))(xs, ts)


def with_unknown_sizes(f, xs, ts):
    graph, arrays = rt.Graph(), [*xs, *ts]
    given = [graph.input(f"x{i}", [None] * x.ndim, x.dtype) for i, x in enumerate(arrays)]
    return graph.compile(list(rt.jvp(f, given[: len(xs)], given[len(xs) :])))(*arrays)


WAYS = {
    "numpy": rt.jvp,
    "tensor": on(rt.Tensor, rt.jvp),
    "jit": compiled(rt.jit, rt.jvp),
    "unknown sizes": with_unknown_sizes,
    "jax": on(jnp.array, jax.jvp),
    "jax.jit": compiled(jax.jit, jax.jvp),
    "torch.func": on(torch.tensor, torch.func.jvp),
    "forward_ad": on(torch.tensor, with_dual_tensors),
}


@pytest.fixture(params=WAYS)
def tangent(request):
    return lambda f, xs=(X,), ts=(T,): np.asarray(WAYS[request.param](f, xs, ts)[1])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_it_is_derived_from_linear_formulas(lib, tangent):
    close(tangent(lib.cube), 3 * X * X * T)
    close(tangent(lib.running), np.cumsum(T))
    close(tangent(lambda x: lib.scaled(lib.scaled(x, by=2), by=5)), 10 * T)
    close(tangent(lambda x: ops.sum(ops.sin(x) * x)), np.sum((np.cos(X) * X + np.sin(X)) * T))


def test_an_array_that_is_filled_with_zero_adds_nothing(lib, tangent):
    close(tangent(lib.rectified), T * (X > 0))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_linear_kernel_may_underflow_and_have_a_domain(lib, dtype):
    x = np.array([4.0, 16.0], dtype)
    _, found = rt.jvp(lambda g: lib.by_root(g, x), [x], [x])
    close(found, [8 / 4096, 64 / 4096])


def test_none_holds_a_whole_nested_argument_constant():
    def f(weights, x, unused):
        return weights["scale"] * x + weights["shifts"][0]

    weights = {"scale": X, "shifts": (1, 2)}
    close(rt.jvp(f, [weights, X, ()], [None, T, None])[1], X * T)
    close(rt.jvp(f, [weights, X, ()], [{"scale": T, "shifts": None}, None, None])[1], X * T)
    with pytest.raises(rt.ParamError, match="got 1 primals, but 2 tangents"):
        rt.jvp(ops.sin, [X], [T, None])


def test_a_tangent_is_broadcast_and_cast_as_its_primal(tangent):
    found = tangent(
        lambda x: ops.add(x, np.ones((2, 3), np.float32)), [X.astype("f2")], [T.astype("f2")]
    )
    np.testing.assert_array_equal(found, np.stack([T, T]), strict=True)


def test_an_operand_that_does_not_move_adds_no_nan(tangent):
    close(tangent(lambda x: ops.pow(x, np.full(3, 2, np.float32))), 2 * X * T)


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_linearity_is_never_assumed(lib, name):
    with pytest.raises(rt.GradError, match=f"^{name}: .*declare jvp="):
        rt.jvp(getattr(lib, name), [X], [T])


def test_every_framework_refuses_a_formula_that_is_not_linear(lib, tangent):
    with pytest.raises(rt.GradError, match=r"clipped: .*clip.*jvp="):
        tangent(lib.clipped)


def test_a_declared_jvp_is_used(lib, tangent):
    close(tangent(lib.told), 3 * X * X * T)
    close(tangent(lib.forward_only), 3 * X * X * T)
    close(tangent(lambda x: lib.pair(x, X).product), X * T)
    close(tangent(lambda x: lib.pair(X[0], x, x).total), 2 * T)
    close(tangent(lambda x: lib.doubles(X, x)[1]), 2 * T)
    with pytest.raises(rt.GradError, match=r"wrong_size: the tangent .* has shape \(2,\)"):
        rt.jvp(lib.wrong_size, [X], [T])


def test_a_missing_formula_raises_only_where_it_is_needed(lib, tangent):
    close(tangent(lambda x: lib.half(x, X)), X * T)
    with pytest.raises(rt.GradError, match="half: has no gradient formula for b"):
        tangent(lambda x: lib.half(X, x))


def test_complex_tangents_need_the_flag(lib, tangent):
    z, t = (X + 1j * T).astype("c8"), (T - 2j * X).astype("c8")
    close(tangent(lib.cube, [z], [t]), 3 * z * z * t)
    with pytest.raises(rt.GradError, match=r"real_cube: .*complex_grad"):
        tangent(lib.real_cube, [z], [t])


@pytest.mark.parametrize("name", ["cube", "told"])
def test_it_nests_with_itself_and_with_reverse_mode(lib, name):
    def f(x):
        return ops.sum(getattr(lib, name)(x))

    def slope(x):
        return rt.jvp(f, [x], [T])[1]

    close(rt.jvp(slope, [X], [T])[1], np.sum(6 * X * T * T))
    close(rt.GradOperation(slope)(X), 6 * X * T)
    close(rt.jit(rt.GradOperation(slope))(X), 6 * X * T)
    for module, array in [(jax, jnp.array), (torch.func, torch.tensor)]:
        close(module.jacfwd(module.jacfwd(f))(array(X)), np.diag(6 * X))
        close(module.jacrev(module.jacfwd(f))(array(X)), np.diag(6 * X))
        close(module.vmap(module.jacfwd(f))(array(np.stack([X, T]))), 3 * np.stack([X, T]) ** 2)


def test_a_hessian_is_forward_over_reverse(lib):
    def f(x):
        return ops.sum(lib.cube(lib.running(x)))

    lower = np.tril(np.ones((3, 3)))
    hessian = lower.T @ np.diag(6 * np.cumsum(X)) @ lower
    close(rt.jvp(rt.GradOperation(f), [X], [T])[1], hessian @ T)
    close(jax.hessian(f)(jnp.array(X)), hessian)
    close(torch.func.hessian(f)(torch.tensor(X)), hessian)


@pytest.mark.parametrize("inner", ["jacfwd", "jacrev"])
def test_a_constant_adds_no_nan_to_a_second_derivative(inner):
    for module, array in [(jax, jnp.array), (torch.func, torch.tensor)]:
        slope = getattr(module, inner)(lambda x: ops.sum(ops.pow(x, 3)))
        close(module.jacfwd(slope)(array(X)), np.diag(6 * X))


def test_an_inner_jvp_does_not_take_the_outer_tangent():
    def outer(x):
        return x * rt.jvp(lambda y: x + y, [x], [1.0])[1]

    assert rt.jvp(outer, [2.0], [1.0]) == (2, 1)


def test_arguments_and_results_may_be_nested():
    def f(weights, scale, count):
        return {"y": weights["w"] * scale, "others": (ops.argmax(weights["w"]), count, None)}

    result, tangent = rt.jvp(f, ({"w": X}, 2.0, 7), ({"w": T}, None, None))
    close(result["y"], 2 * X)
    close(tangent["y"], 2 * T)
    assert (result["others"], tangent["others"]) == ((2, 7, None), (0, 0, None))


def test_a_tangent_shares_no_memory_with_the_arguments():
    result, tangent = rt.jvp(lambda x: x, [X], [T])
    assert not (np.shares_memory(result, X) or np.shares_memory(tangent, T))
    close(tangent, T)


def test_a_large_tangent_lasts_until_its_last_use():
    def f(x, scale):
        y = x * scale
        return y, ops.sum(y * y + x) * scale

    x = np.linspace(0, 1, 1000)
    first, second = rt.jvp(f, [x, 2.0], [np.zeros(1000), 1.0])[1]
    close(first, x)
    close(second, np.sum(12 * x * x + x))


def test_a_stopped_value_has_no_tangent():
    close(rt.jvp(lambda x: ops.exp(ops.set_grad(x, None)) * x, [X], [T])[1], np.exp(X) * T)


def test_it_passes_through_a_subgraph():
    @rt.subgraph_fn("wave", "float32", None, 2)
    def wave(inputs, f, c):
        return [f("*", f(ops.sin, inputs[0]), inputs[1]), f(ops.exp, inputs[1])], [True, True]

    def slope(x):
        return rt.jvp(lambda x: wave(x, T), [x], [T])[1]

    close(slope(X), [np.cos(X) * T * T, np.zeros(3)])
    close(rt.jit(slope)(X)[0], np.cos(X) * T * T)
    close(rt.GradOperation(lambda x: ops.sum(slope(x)[0]))(X), -np.sin(X) * T * T)


def test_a_hand_written_gradient_has_no_forward_mode():
    class Double(rt.Function):
        def execute(self, x):
            return 2 * x

        def grad(self, dy):
            return 2 * dy

    with pytest.raises(rt.GradError, match=r"^Double: .*forward mode"):
        rt.jvp(Double.apply, [X], [T])


def test_an_unrecorded_gradient_is_not_taken_for_a_constant():
    with pytest.raises(rt.GradError, match="create_graph"):
        rt.jvp(lambda x: rt.grad(ops.sum(x * x), x), [X], [T])


@pytest.mark.parametrize(
    ("primals", "tangents", "words"),
    [
        (X, T, "must be tuples"),
        ([X], [T, T], r"only one has \[1\]"),
        ([X], [T[:2]], r"tangents\[0\] has shape \(2,\)"),
        ([X], [T * 1j], "is complex"),
        ([np.arange(3)], [T], "has dtype int64"),
        ([torch.ones(3)], [torch.ones(3)], "the framework's own"),
    ],
)
def test_bad_arguments_are_named(primals, tangents, words):
    with pytest.raises(rt.OpError, match=f"^jvp: .*{words}"):
        rt.jvp(ops.exp, primals, tangents)


FLIP = """
decl_opr("flip", inputs=["x"], shape="elementwise", dtypes="bfloat16", grad={"x": "flip(grad)"},
         kernel=lambda x: (x.view("uint16") ^ 0x8000).view(x.dtype))
"""


def test_a_kernel_that_is_written_for_bfloat16_is_tried_in_it(build_package):
    x = jnp.array([1, 2], "bfloat16")
    assert jax.jvp(build_package(FLIP).flip, (x,), (3 * x,))[1].tolist() == [-3, -6]
