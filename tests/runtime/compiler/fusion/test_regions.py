"""Fused regions against NumPy, on both engines."""

import itertools
import warnings

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

LARGE = 40_001  # more than one block of either engine, and not a whole number of them


def assert_same_bits(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    assert np.array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2.5, 3, 90, info.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def everything(x, y):
    unary = "negative abs square reciprocal sqrt floor ceil trunc sign exp log isnan isinf signbit"
    binary = "add subtract multiply divide copysign maximum minimum remainder atan2 equal not_equal"
    x, y = -x, ops.abs(x) * 0 + y
    less, more = x < y, x >= y
    return [
        *(getattr(ops, name)(x) for name in unary.split()),
        *(getattr(ops, name)(x, y) for name in [*binary.split(), "less_equal", "greater"]),
        *(less & more, less | more, less ^ more, ~less, less == more, x**2, x * y + x),
        *(ops.astype(value, to) for value in (x, less) for to in ("float32", "float64", "bool")),
        ops.where(less, x, y),
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [484, LARGE])
def test_special_values_give_numpys_bits(engine, dtype, size):
    pairs = np.array(list(itertools.product(special_values(dtype), repeat=2)))
    x, y = (np.resize(column, size) for column in pairs.T)
    function = rt.trace(everything, x, y)
    assert function.op_names == ["fused"] and f"; {engine}," in function.explain()
    with np.errstate(all="ignore"):
        for got, want in zip(function(x, y), everything(x, y), strict=True):
            assert_same_bits(got, want)
    assert np.finfo(dtype).smallest_subnormal * 2 > 0  # loading C has not switched them off


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [ops.tanh, lambda x: x**3])
def test_the_ulp_bound(engine, dtype, function):
    rng = np.random.default_rng(0)
    spread = rng.normal(size=LARGE) * 10.0 ** rng.uniform(-6, 1.5, LARGE)
    x = np.concatenate([special_values(dtype), spread.astype(dtype)])
    fused = rt.jit(lambda x: function(-x))
    with np.errstate(all="ignore"):
        got, want = fused(x), function(-x)
        assert_same_bits(fused(x[5:42]), got[5:42])
    finite = np.isfinite(want) & (want != 0)
    assert_same_bits(got[~finite], want[~finite])
    np.testing.assert_array_max_ulp(got[finite], want[finite], 4)


def layouts(shape):
    base = np.random.default_rng(0).normal(size=[2 * size for size in shape]).astype("float32")
    part = base[tuple(map(slice, shape))]
    misaligned = np.ndarray(shape, "float32", bytearray(part.nbytes + 1), 1)
    misaligned[...] = part
    every_other = base[(slice(None, None, 2),) * len(shape)]
    vectors = [part[..., :1].copy(), part[0].copy(), part[:1, ..., :1], part[:, :1]]
    return [part.copy(), part.copy("F"), part, np.flip(part), every_other, misaligned, *vectors]


@pytest.mark.parametrize("shape", [(3, 5), (7, 2100, 3), (250, 301), (2, 66_000)])
def test_any_layout_and_broadcast(engine, shape):
    def function(x, y):
        return ops.where(x > y, x * y, 1 - y)

    graph = rt.Graph()
    inputs = [graph.input(name, [None] * len(shape), "float32") for name in "xy"]
    compiled = graph.compile(function(*inputs), steps=["fuse", "export"])
    for x, y in itertools.product(layouts(shape), repeat=2):
        x, y = (array[(None,) * (len(shape) - array.ndim)] for array in (x, y))
        got, want = compiled(x, y), function(x, y)
        assert np.array_equal(got, want) and got.flags.c_contiguous == want.flags.c_contiguous


def test_results_of_unknown_size_keep_their_own_shapes(engine):
    graph = rt.Graph()
    x, y = (graph.input(name, (None,), "float64") for name in "xy")
    function = graph.compile([-x, -x + y])
    for size in 0, 1, LARGE:
        assert [result.shape for result in function([1], np.ones(size))] == [(1,), (size,)]


def test_threads_change_nothing(needs_c):
    x, column = np.random.default_rng(0).normal(size=(1501, 1499)), np.arange(1501.0)[:, None]
    function = rt.jit(lambda x, c: (x * x + c) * x - 1, config={"fuse.threads": 3})
    np.testing.assert_array_equal(function(x, column), (x * x + column) * x - 1)


def test_warnings_are_numpys(engine):
    x = np.full(LARGE, np.nan, "float32")
    function = rt.trace(lambda x: ops.maximum(1 / x, ops.tanh(x) * (x < 1)), x)
    with warnings.catch_warnings(action="error"):
        function(x)
    x[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        assert function(x)[-1] == np.inf
    assert len(caught) == 1


def test_other_dtypes_run_on_numpy():
    x = np.arange(LARGE)
    function = rt.trace(lambda x, n: (x * 3 // 2) ** n, x, 2)
    assert "blocked NumPy" in function.explain()
    np.testing.assert_array_equal(function(x, 2), (x * 3 // 2) ** 2, strict=True)
    with pytest.raises(ValueError, match="^pow: .*negative"):
        function(x, -1)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda lib, x: lib.inlined(x), ["fused"]),
        (lambda lib, x: lib.declared(x, k=0.5), ["fused"]),
        (lambda lib, x: ops.sigmoid(ops.clip(x, -1, None)) + 1, ["fused"]),
        (lambda lib, x: -lib.centred(x * 2), ["multiply", "centred", "negative"]),
        (lambda lib, x: -ops.identity(x * 2), ["multiply", "identity", "negative"]),
        (lambda lib, x: (y := x * x + 1) / ops.sum(y) - y, ["fused", "sum", "fused"]),
        (
            lambda lib, x: [y := x * 2, ops.callback_injector(x, id), -y][2],
            ["multiply", "callback_injector", "negative"],
        ),
    ],
)
def test_where_regions_end(lib, engine, function, names):
    x = np.random.default_rng(0).normal(size=LARGE)
    compiled = rt.trace(lambda x: function(lib, x), x)
    assert compiled.op_names == names
    assert_same_bits(compiled(x), function(lib, x))
