"""Fused regions against NumPy, on both engines."""

import itertools
import warnings

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime.compiler.fusion.blocked import SMALL, Blocked
from opdsl.runtime.compiler.fusion.in_c import InC

LARGE = 40_001  # more than one block of either engine, and not a whole number of them


def way_for(engine, size):
    """Blocks would gain nothing on an array that fits in the cache."""
    return "unfused" if engine == "blocked NumPy" and size <= SMALL else engine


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
def test_special_values_give_numpys_bits(engine, ran, dtype, size):
    pairs = np.array(list(itertools.product(special_values(dtype), repeat=2)))
    x, y = (np.resize(column, size) for column in pairs.T)
    function = rt.trace(everything, x, y)
    assert function.op_names == ["fused"] and f"; {engine}," in function.explain()
    with np.errstate(all="ignore"):
        for got, want in zip(function(x, y), everything(x, y), strict=True):
            assert_same_bits(got, want)
    assert ran() == [way_for(engine, size)]
    assert np.finfo(dtype).smallest_subnormal * 2 > 0  # loading C has not switched them off


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [ops.tanh, lambda x: x**3])
def test_the_ulp_bound(engine, ran, dtype, function):
    rng = np.random.default_rng(0)
    spread = rng.normal(size=LARGE) * 10.0 ** rng.uniform(-6, 1.5, LARGE)
    x = np.concatenate([special_values(dtype), spread.astype(dtype)])
    fused = rt.jit(lambda x: function(-x))
    with np.errstate(all="ignore"):
        got, want = fused(x), function(-x)
        assert_same_bits(fused(x[5:42]), got[5:42])
    assert ran() == [engine, way_for(engine, 37)]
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


def is_column_major(array):
    return array.flags.f_contiguous and not array.flags.c_contiguous


@pytest.mark.parametrize("shape", [(3, 5), (7, 2100, 3), (250, 301), (2, 66_000)])
def test_any_layout_and_broadcast(engine, ran, shape):
    def function(x, y):
        return ops.where(x > y, x * y, 1 - y)

    graph = rt.Graph()
    inputs = [graph.input(name, [None] * len(shape), "float32") for name in "xy"]
    compiled = graph.compile(function(*inputs), steps=["fuse", "export"])
    for x, y in itertools.product(layouts(shape), repeat=2):
        x, y = (array[(None,) * (len(shape) - array.ndim)] for array in (x, y))
        got, want = compiled(x, y), function(x, y)
        assert np.array_equal(got, want) and got.flags.c_contiguous == want.flags.c_contiguous
        ways = ran()
        if not (is_column_major(x) or is_column_major(y)):
            assert ways == [way_for(engine, got.size)]


def test_column_major_operands_are_fused_unless_they_meet_row_major_ones(engine, ran):
    def function(x, y):
        return x * y + 1

    rows = np.random.default_rng(0).normal(size=(250, 301))
    columns = rows.copy("F")
    for other, way in (columns, engine), (rows[0], engine), (rows, "unfused"):
        got, want = rt.jit(function)(columns, other), function(columns, other)
        assert np.array_equal(got, want) and got.strides == want.strides
        assert ran() == [way]


def test_results_of_unknown_size_keep_their_own_shapes(engine, ran):
    graph = rt.Graph()
    x, y = (graph.input(name, (None,), "float64") for name in "xy")
    function = graph.compile([-x, -x + y])
    for size, way in (0, "unfused"), (1, way_for(engine, 1)), (LARGE, "unfused"):
        assert [result.shape for result in function([1], np.ones(size))] == [(1,), (size,)]
        assert ran() == [way]


def test_threads_change_nothing(needs_c, ran):
    x, column = np.random.default_rng(0).normal(size=(1501, 1499)), np.arange(1501.0)[:, None]
    function = rt.jit(lambda x, c: (x * x + c) * x - 1, config={"fuse.c": True, "fuse.threads": 3})
    np.testing.assert_array_equal(function(x, column), (x * x + column) * x - 1)
    assert ran() == ["C"]


def test_warnings_are_numpys(engine, ran):
    x = np.full(LARGE, np.nan, "float32")
    function = rt.trace(lambda x: ops.maximum(1 / x, ops.tanh(x) * (x < 1)), x)
    with warnings.catch_warnings(action="error"):
        function(x)
    assert ran()[0] == engine  # C reruns too, since it flags a comparison with NaN
    x[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        assert function(x)[-1] == np.inf
    assert len(caught) == 1
    assert ran() == [engine, "unfused"]


def test_other_dtypes_run_on_numpy(ran):
    x = np.arange(LARGE)
    function = rt.trace(lambda x, n: (x * 3 // 2) ** n, x, 2)
    assert "blocked NumPy" in function.explain()
    np.testing.assert_array_equal(function(x, 2), (x * 3 // 2) ** 2, strict=True)
    assert ran() == ["blocked NumPy"]
    with pytest.raises(ValueError, match="^pow: .*negative"):
        function(x, -1)
    assert ran() == ["blocked NumPy", "unfused"]


@pytest.mark.parametrize("error", [ValueError, IndexError])
def test_a_fault_in_an_engine_is_not_hidden(engine, monkeypatch, error):
    def fail(*args):
        raise error("a fault in the engine")

    monkeypatch.setattr(InC if engine == "C" else Blocked, "run", fail)
    with pytest.raises(error, match="^a fault in the engine$"):
        rt.jit(lambda x: x * x + 1)(np.ones(LARGE))


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda lib, x: lib.inlined(x), ["fused"]),
        (lambda lib, x: lib.declared(x, k=0.5), ["fused"]),
        (lambda lib, x: ops.sigmoid(ops.clip(x, -1, None)) + 1, ["fused"]),
        (lambda lib, x: -lib.centred(x * 2), ["multiply", "centred", "negative"]),
        (lambda lib, x: -lib.branching(x * 2), ["multiply", "branching", "negative"]),
        (lambda lib, x: -ops.identity(x * 2), ["multiply", "identity", "negative"]),
        (lambda lib, x: (y := x * x + 1) / ops.sum(y) - y, ["fused", "sum", "fused"]),
        (
            lambda lib, x: [y := x * 2, ops.callback_injector(x, id), -y][2],
            ["multiply", "callback_injector", "negative"],
        ),
    ],
)
def test_where_regions_end(lib, engine, ran, function, names):
    x = np.random.default_rng(0).normal(size=LARGE)
    compiled = rt.trace(lambda x: function(lib, x), x)
    assert compiled.op_names == names
    assert_same_bits(compiled(x), function(lib, x))
    assert ran() == [engine] * names.count("fused")


@pytest.mark.parametrize("shape", [(200, 300), (9000, 5), (5, 9000), (1, 1)])
def test_a_column_of_halves_as_exponent_gives_what_numpy_does(engine, ran, shape):
    def function(x, exponent):
        return (-x) ** exponent

    x, halves = np.resize([np.inf, 0.0], shape), np.full((shape[0], 1), 0.5)
    with np.errstate(invalid="ignore"):
        assert_same_bits(rt.jit(function)(x, halves), np.power(-x, halves))
    assert ran() == ["unfused"]
    assert_same_bits(rt.jit(function)(x, halves + 1), np.power(-x, halves + 1))
    assert ran()[0] == way_for(engine, x.size)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1003, 100_003])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.where(x != 0, 1 / x, 0), "divide by zero"),
        (lambda x: ops.where(x == 0, 0, ops.where(x > 0, 2 / x + 1, x)), "divide by zero"),
        (lambda x: ops.where(x >= 1, ops.sqrt(x - 1), 0), "invalid value"),
        (lambda x: ops.abs(1 / x) < -ops.abs(x), "divide by zero"),
        (lambda x: ops.copysign(x, ops.abs(1 / x)), "divide by zero"),
    ],
)
def test_an_error_in_a_discarded_value_is_raised(engine, ran, dtype, size, function, message):
    x = np.ones(size, dtype)
    x[size // 2] = 0
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=message):
        rt.jit(function)(x)
    assert ran()[0] == way_for(engine, size)
