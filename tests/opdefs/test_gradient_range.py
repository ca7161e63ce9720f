"""Gradients keep their value at the ends of each dtype's range, in long sums and at infinities."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

from opdsl import ops
from opdsl import runtime as rt

DTYPES = {name: jnp.dtype(name) for name in ("float16", "bfloat16", "float32", "float64")}
HALVES = ["float16", "bfloat16"]
INF = np.inf


def on_tensors(function, arrays, dout):
    tensors = [rt.Tensor(array, requires_grad=True) for array in arrays]
    return [each.numpy() for each in rt.grad(function(*tensors), tensors, dout=dout)]


def in_a_graph(function, arrays, dout):
    graph = rt.Graph()
    inputs = [graph.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)]
    return graph.compile(rt.grad(function(*inputs), inputs, dout=dout))(*arrays)


def on_torch(function, arrays, dout):
    dtype = getattr(torch, dout.dtype.name)
    dout, *tensors = (torch.tensor(a.astype(float)).to(dtype) for a in (dout, *arrays))
    result = function(*(each.requires_grad_() for each in tensors))
    found = torch.autograd.grad(result, tensors, dout)
    return [each.double().numpy().astype(arrays[0].dtype) for each in found]


def on_jax(function, arrays, dout):
    with jax.enable_x64(dout.dtype == np.float64):
        found = jax.jit(lambda dout, *arrays: jax.vjp(function, *arrays)[1](dout))(dout, *arrays)
    return [np.asarray(each) for each in found]


@pytest.fixture(params=[on_tensors, in_a_graph, on_torch, on_jax])
def pull_back(request):
    return request.param


def logistic(x):
    return 1 / (1 + np.exp(-x))


# The textbook slopes, for a precision in which their squares cannot overflow.
SLOPES = {
    "abs": np.sign,
    "square": lambda x: 2 * x,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "reciprocal": lambda x: -1 / x**2,
    "exp": np.exp,
    "expm1": np.exp,
    "log": lambda x: 1 / x,
    "log1p": lambda x: 1 / (1 + x),
    "log2": lambda x: 1 / (x * np.log(2)),
    "log10": lambda x: 1 / (x * np.log(10)),
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: np.cos(x) ** -2,
    "asin": lambda x: ((1 - x) * (1 + x)) ** -0.5,
    "acos": lambda x: -(((1 - x) * (1 + x)) ** -0.5),
    "atan": lambda x: 1 / (1 + x**2),
    "sinh": np.cosh,
    "cosh": np.sinh,
    "tanh": lambda x: np.cosh(x) ** -2,
    "asinh": lambda x: (x**2 + 1) ** -0.5,
    "acosh": lambda x: ((x - 1) * (x + 1)) ** -0.5,
    "atanh": lambda x: 1 / ((1 - x) * (1 + x)),
    "sigmoid": lambda x: logistic(x) * logistic(-x),
    "softplus": logistic,
    "multiply": lambda x, y: (y, x),
    "divide": lambda x, y: (1 / y, -x / y**2),
    "pow": lambda x, y: (y * x ** (y - 1), x**y * np.log(x)),
    "hypot": lambda x, y: (x / np.hypot(x, y), y / np.hypot(x, y)),
    "atan2": lambda x, y: (y / (x**2 + y**2), -x / (x**2 + y**2)),
    "logaddexp": lambda x, y: (logistic(x - y), logistic(y - x)),
    "copysign": lambda x, y: (np.sign(x) * np.sign(y), 0 * y),
}
# Their formulas read the result, so where that saturates only the absolute error is small.
SATURATING = {"tanh", "sigmoid"}


def values_of(dtype):
    info = jnp.finfo(dtype)
    exponents = np.linspace(info.minexp, info.maxexp - 1, 24).astype(int)
    eps, top = float(info.eps), float(info.max)
    sizes = [*np.ldexp(1.3, exponents), top, 0.1, 1 - eps, 1 + eps, 2, 9, 258]
    return np.array([*sizes, *np.negative(sizes)]).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SLOPES)
@np.errstate(all="ignore")
def test_slopes_at_every_size(name, dtype):
    """Wherever the result and the slope are normal numbers."""
    if dtype == "float64" and np.finfo(np.longdouble).maxexp <= 1024:
        pytest.skip("there is no wider precision here")
    function, info = getattr(ops, name), jnp.finfo(dtype)
    count = getattr(getattr(np, name, None), "nin", 1)
    arrays = list(np.array([*itertools.product(values_of(DTYPES[dtype]), repeat=count)]).T)
    wide = [array.astype(float).astype(np.longdouble) for array in arrays]
    slopes = SLOPES[name](*wide)

    def is_normal(x):
        return (abs(x) >= float(info.tiny)) & (abs(x) <= float(info.max) * 0.99)

    judged = is_normal(function(*arrays).astype(float))
    if name == "pow":  # the limits that its page gives
        x, y = wide
        judged &= is_normal(x ** (y - 1)) & ((x > 0) | (abs(y) < 2**24))
    floor = 2 * float(info.eps) * (name in SATURATING)
    # An exponential magnifies the rounding of its exponent by as much as the exponent's size.
    rtol = float(info.eps) * (4 if dtype in HALVES or count == 1 else info.maxexp)
    for pull_back in on_tensors, on_torch:
        found = pull_back(function, arrays, np.ones_like(arrays[0]))
        for got, slope in zip(found, slopes if count > 1 else [slopes], strict=True):
            wrong = ~(abs(got.astype(float) - slope) <= rtol * abs(slope) + floor)
            assert np.transpose(arrays)[wrong & judged & is_normal(slope)].tolist() == []


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_a_large_complex_number_keeps_its_slope(name):
    z = np.array([3e22 + 1e22j, -3e22 + 1e22j, 1e22 - 3e22j], "complex64")
    dout = np.full_like(z, 1e20)
    wide = torch.tensor(z.astype(complex), requires_grad=True)
    (expected,) = torch.autograd.grad(getattr(torch, name)(wide), wide, torch.tensor(dout))
    (found,) = on_tensors(getattr(ops, name), [z], dout)
    np.testing.assert_allclose(found, expected.numpy(force=True), 1e-5)


N = 6000
ZEROS = np.zeros(N, int)
LABELS = np.arange(N) % 3

# Ours, PyTorch's, the shape of the input, and the incoming gradient.
LONG = {
    "take": (lambda x: ops.take(x, ZEROS), lambda x: x[ZEROS], (2,), 1),
    "take_along_axis": (lambda x: ops.take_along_axis(x, ZEROS), lambda x: x[ZEROS], (2,), 1),
    "tile": (lambda x: ops.tile(x, N), lambda x: x.tile(N), (2,), 1),
    "repeat": (lambda x: ops.repeat(x, N), lambda x: x.repeat_interleave(N), (2,), 1),
    "pad": (lambda x: ops.pad(x, N, "edge"), lambda x: x.expand(2 * N + 1), (1,), 1),
    "broadcast": (lambda x: ops.add(x, np.zeros((N, 1), bool)), lambda x: x.expand(N, 2), (2,), 1),
    "cumulative_sum": (ops.cumulative_sum, lambda x: x.cumsum(0), (N,), 1),
    "var": (ops.var, lambda x: x.var(correction=0), (70_000,), 40_000),
    "std": (ops.std, lambda x: x.std(correction=0), (70_000,), 40_000),
    "logsumexp": (ops.logsumexp, lambda x: x.logsumexp(0), (700_000,), 40_000),
    "log_softmax": (ops.log_softmax, lambda x: x.log_softmax(0), (100,), 1000),
    "cross_entropy": (
        lambda x: ops.cross_entropy(x, np.tile(LABELS, 100)),
        lambda x: functional.cross_entropy(x, torch.tensor(LABELS).tile(100)),
        (100 * N, 3),
        40_000,
    ),
    "avg_pool2d": (
        lambda x: ops.avg_pool2d(x, (1, 300), 1),
        lambda x: functional.avg_pool2d(x, (1, 300), 1),
        (1, 1, 600),
        1,
    ),
    "conv2d": (
        lambda w: ops.conv2d(ops.broadcast_to(ops.ones_like(w), (N, 1, 1, 1)), w),
        lambda w: w.expand(N, 1, 1, 1),
        (1, 1, 1, 1),
        1,
    ),
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", LONG)
def test_16_bits_are_rounded_once(pull_back, name, dtype):
    ours, theirs, shape, size = LONG[name]
    x = np.random.default_rng(0).normal(size=shape).astype(DTYPES[dtype])
    wide = torch.tensor(x.astype(float), requires_grad=True)
    result = theirs(wide)
    dout = np.full(result.shape, size, x.dtype)
    expected = torch.autograd.grad(result, wide, torch.tensor(dout.astype(float)))[0].numpy()
    (found,) = pull_back(ours, [x], dout)
    assert found.dtype == x.dtype
    error = abs(found.astype(float) - expected).max() / abs(expected).max()
    assert error <= 3 * float(jnp.finfo(dtype).eps)


def test_many_ties_share_a_gradient(pull_back):
    (found,) = pull_back(ops.max, [np.ones(2**17, "float16")], np.array(1024, "float16"))
    assert set(found.tolist()) == {2**-7}


def test_a_product_of_others_may_pass_beyond_16_bits(pull_back):
    x = np.array([2**-7, 2**-7, 2**10, 2**10], "float16")
    assert pull_back(ops.prod, [x], np.ones((), "float16"))[0].tolist() == [8192] * 2 + [1 / 16] * 2


@pytest.mark.parametrize("pull_back", [on_tensors, in_a_graph])
@pytest.mark.parametrize("use", [lambda x: x, lambda x: x[:1], lambda x: x[ZEROS[:1]]])
@pytest.mark.parametrize("before", [lambda x: x, ops.positive])
def test_the_gradients_of_many_uses_add_up(pull_back, use, before):
    def function(x):
        x = before(x)
        return ops.stack([use(x) for _ in range(300)])

    x = np.ones(1, DTYPES["bfloat16"])
    (found,) = pull_back(function, [x], np.ones((300, 1), x.dtype))
    assert (found.dtype, found.tolist()) == (x.dtype, [300])


def derivatives_on(backend, function, point):
    """The gradient and the Hessian of a function of a vector."""
    if backend == "jax":
        both = jax.jit(lambda x: (jax.grad(function)(x), jax.jacrev(jax.grad(function))(x)))
        return map(np.array, both(jnp.array(point)))
    lift, grad = rt.Tensor, rt.grad
    if backend == "torch":
        lift = torch.tensor

        def grad(y, x, create_graph):
            return torch.autograd.grad(y, x, create_graph=create_graph, materialize_grads=True)[0]

    x = lift(point, requires_grad=True)
    first = grad(function(x), x, create_graph=True)
    second = [grad(each, x, create_graph=True).detach().numpy() for each in first]
    return first.detach().numpy(), np.array(second)


def masked(x, *offsets):
    return ops.add(x, np.array(offsets, "float32"))


ZERO, BEND = [[0, 0], [0, 0]], [[0.25, -0.25], [-0.25, 0.25]]
SPECIAL = {
    "an empty branch": (
        lambda x: ops.logaddexp(ops.logsumexp(masked(x, -INF, -INF)), x[0]),
        [1, 0],
        ZERO,
    ),
    "an empty pair": (
        lambda x: ops.logaddexp(ops.logaddexp(x[0] - INF, x[1] - INF), x[0]),
        [1, 0],
        ZERO,
    ),
    "an empty row": (
        lambda x: ops.logsumexp(ops.logsumexp(masked(x, [-INF, -INF], [0, 0]), axis=1)),
        [0.5, 0.5],
        BEND,
    ),
    "an infinite score": (lambda x: ops.logsumexp(masked(x, INF, 0)), [1, 0], ZERO),
    "two infinite scores": (lambda x: ops.logsumexp(masked(x, INF, INF)), [0.5, 0.5], BEND),
    "an infinite pair": (lambda x: ops.logaddexp(x[0] + INF, x[1] + INF), [0.5, 0.5], ZERO),
    "atan2": (lambda x: ops.atan2(x[0], x[1]), [0, 0], ZERO),
    "hypot": (lambda x: ops.hypot(x[0], x[1]), [0, 0], ZERO),
    "std": (ops.std, [0, 0], ZERO),
    "pow": (lambda x: ops.pow(x[0], 1) + ops.pow(x[1], 2), [1, 0], [[0, 0], [0, 2]]),
}


@pytest.mark.parametrize("backend", ["tensor", "torch", "jax"])
@pytest.mark.parametrize("name", SPECIAL)
def test_two_orders_at_special_points(backend, name):
    function, *expected = SPECIAL[name]
    assert [each.tolist() for each in derivatives_on(backend, function, [0.0, 0.0])] == expected


@pytest.mark.parametrize("function", [ops.logsumexp, lambda x: ops.logaddexp(x[0], x[1])])
@np.errstate(invalid="ignore")
def test_nan_is_not_masked(function):
    assert np.isnan(on_tensors(function, [np.array([np.nan, -INF])], np.ones(()))).all()


SYMBOLS = """
def declare(name, formula):
    decl_opr(name, inputs=["x"], params=[Field("n", int, 1)], kernel=lambda x, *, n, xp: x + 0,
             shape="(...) -> (...)", grad={"x": formula})

declare("power", "grad * x ** (n // 2)  # the exponent is a plain 0")
declare("steps", "grad * (x // 2 + x % 3) * [1, 2][n % 2]")
declare("product", "grad * (x @ ones_like(x, dtype='int32'))")
"""


@pytest.fixture(scope="module")
def symbols(build_package):
    return build_package(SYMBOLS)


@pytest.mark.parametrize("backend", ["tensor", "torch", "jax"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("power", ([1, 1], ZERO)),
        ("steps", ([0, 8], [[2, 0], [0, 2]])),
        ("product", ([5, 5], [[1, 1]] * 2)),
    ],
)
def test_the_symbols_in_a_formula_are_our_operators(symbols, backend, name, expected):
    found = derivatives_on(backend, lambda x: ops.sum(getattr(symbols, name)(x)), [0.0, 5.0])
    assert tuple(each.tolist() for each in found) == expected
