"""Values at the ends of their dtypes on every backend, against Python's exact arithmetic."""

import bisect
import operator
import statistics
from decimal import Decimal

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt


def on(lift):
    return lambda function, *arrays: function(*map(lift, arrays))


BACKENDS = {
    "numpy": on(np.asarray),
    "tensor": on(rt.Tensor),
    "jit": lambda function, *arrays: rt.jit(lambda *given: function(*given))(*arrays),
    "torch": on(torch.tensor),
    "dask": on(lambda array: da.from_array(array, chunks=3)),
    "jax": on(jnp.asarray),
    "jax.jit": lambda function, *arrays: jax.jit(function)(*arrays),
}


@pytest.fixture(params=BACKENDS)
def run(request):
    with jax.enable_x64():
        yield lambda *call: np.asarray(BACKENDS[request.param](*call))


def extremes(dtype):
    info = np.iinfo(dtype)
    near = {
        sign * 2**bits + step for sign in (1, -1) for bits in (0, 31, 53, 63) for step in (-1, 0, 1)
    }
    return np.array(sorted(n for n in {*near, info.max} if info.min <= n <= info.max), dtype)


COMPARISONS = {
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
}


def assert_compared_exactly(run, *dtypes):
    x, y = map(extremes, dtypes)
    left, right = x.tolist(), y.tolist()
    for ours, python in COMPARISONS.items():
        assert run(ours, x[:, None], y).tolist() == [[python(a, b) for b in right] for a in left]
    assert run(ops.isin, x, y[1::2]).tolist() == [a in right[1::2] for a in left]
    found = run(lambda x, y: ops.isin(x, y, invert=True), x, y)
    assert found.tolist() == [a not in right for a in left]
    for side in "left", "right":
        found = run(lambda x, y, side=side: ops.searchsorted(x, y, side=side), x, y)
        assert found.tolist() == [getattr(bisect, f"bisect_{side}")(left, b) for b in right]


@pytest.mark.parametrize("dtypes", [("i8", "u8"), ("u8", "i8"), ("i1", "u8"), ("u1", "i4")])
def test_signed_and_unsigned_integers_are_compared_exactly(run, dtypes):
    assert_compared_exactly(run, *dtypes)


@pytest.mark.parametrize("dtypes", [("i4", "u4"), ("u4", "i4")])
def test_so_they_are_in_32_bit_jax(dtypes):
    with jax.enable_x64(False):
        assert_compared_exactly(BACKENDS["jax.jit"], *dtypes)


def test_a_fused_comparison_is_exact():
    x = np.arange(40_001) + 2**60
    function = rt.trace(lambda x, y: x + 1 > y, x, x.astype("u8"))
    assert function.op_names == ["fused"] and function(x, x.astype("u8")).all()


def test_a_search_among_large_unsigned_integers(run):
    x = extremes("u8")
    assert run(ops.searchsorted, x, x).tolist() == list(range(len(x)))


def test_bounds_of_the_other_signedness_round_nothing(run):
    x, y = extremes("i8"), extremes("u8")
    found = run(lambda x, y: ops.clip(x, max=y), x[:, None], y)
    assert found.tolist() == [[min(a, b) for b in y.tolist()] for a in x.tolist()]


def test_signed_bounds_of_unsigned_integers_round_nothing():
    x, y = extremes("i8"), extremes("u8")
    found = ops.clip(y[:, None], x)
    assert found.tolist() == [[max(b, a) for a in x.tolist()] for b in y.tolist()]


OUTSIDE = [np.array([0, 3]), np.array([0, -4]), np.array([0, 2**64 - 1], "u8")]


@pytest.mark.parametrize("indices", OUTSIDE)
@pytest.mark.parametrize("take", [ops.take, ops.take_along_axis])
def test_an_index_out_of_range_raises(run, take, indices):
    with pytest.raises((IndexError, jax.errors.JaxRuntimeError), match=f"{take.__name__}: index"):
        run(take, np.arange(3.0), indices)


@pytest.mark.parametrize("labels", OUTSIDE)
def test_a_label_out_of_range_raises(run, labels):
    with pytest.raises((rt.OpError, jax.errors.JaxRuntimeError), match="cross_entropy: "):
        run(ops.cross_entropy, np.ones((2, 3)), labels)


@pytest.mark.parametrize("dtype", ["i1", "u1", "u8"])
def test_an_axis_may_be_longer_than_the_indices_can_count(run, dtype):
    assert run(ops.take, np.arange(300), np.array([0, 127], dtype)).tolist() == [0, 127]


@pytest.mark.parametrize("key", [2**64 - 1, [2**64 - 1], OUTSIDE[-1], np.uint64(2**64 - 1)])
def test_a_huge_key_does_not_count_from_the_end(key):
    x = rt.Tensor([1, 2, 3])
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        x[key]
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        x[key] = 0


def rows_of_every_size(dtype):
    info = np.finfo(dtype)
    sizes = np.ldexp(1.0, np.linspace(info.minexp + 8, info.maxexp - 1, 40).astype(int))
    rng = np.random.default_rng(0)
    return (sizes[:, None] * rng.uniform(-1.9, 1.9, (40, 7))).astype(dtype)


def exact(row, eps=0):
    """The deviations from the mean, and the root of the variance."""
    values = [Decimal(value) for value in row.tolist()]
    root = (statistics.pvariance(values) + Decimal(eps)).sqrt()
    return np.array([value - statistics.mean(values) for value in values]), root


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("eps", [0, 1e-5])
def test_layer_norm_at_every_size(run, dtype, eps):
    x = rows_of_every_size(dtype)
    wanted = np.array([np.divide(*exact(row, eps)) for row in x], float)
    found = run(lambda x: ops.layer_norm(x, eps=eps), x)
    error = abs(found - wanted).max(axis=1) / abs(wanted).max(axis=1)
    assert found.dtype == dtype and error.max() < 16 * np.finfo(dtype).eps


def test_layer_norm_of_equal_features_is_zero_at_every_size(run):
    assert not run(ops.layer_norm, rows_of_every_size("float32")[:, :1].repeat(7, axis=1)).any()


def test_std_and_var_at_every_size(run):
    x = rows_of_every_size("float32")
    found = run(lambda x: ops.std(x, axis=1), x)
    np.testing.assert_allclose(found, [float(exact(row)[1]) for row in x], rtol=1e-6)
    x = np.float32([1e19, -1e19] * 6)  # whose squares fit, but not their sum
    np.testing.assert_allclose(run(ops.var, x), 1e38, rtol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.layer_norm, lambda x: torch.nn.functional.layer_norm(x, (7,))),
        (lambda x: ops.std(x, axis=1, keepdims=True), lambda x: x.std(1, False, True)),
    ],
)
@np.errstate(over="ignore")  # in the weighted result, which is not used
def test_their_gradients_at_every_size(ours, theirs):
    x, weights = rows_of_every_size("float32"), np.arange(7, dtype="float32") ** 2
    narrow, wide = rt.Tensor(x, requires_grad=True), torch.tensor(x).double().requires_grad_()
    found = rt.grad(ours(narrow) * weights, narrow, dout=np.ones_like(x)).numpy()
    (wanted,) = torch.autograd.grad((theirs(wide) * torch.tensor(weights)).sum(), wide)
    assert (abs(found - wanted.numpy()).max(1) / abs(wanted.numpy()).max(1)).max() < 1e-5


@pytest.mark.parametrize("ends", [{"prepend": [0.0]}, {"append": 5}])
def test_no_differences_leave_the_array_as_it_is(run, ends):
    assert run(lambda x: ops.diff(x, n=0, **ends), np.array([1.0, 2.0])).tolist() == [1, 2]


@pytest.mark.parametrize("backend", ["numpy", "tensor", "jit", "dask"])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_the_other_byte_order(backend, dtype):
    x = np.arange(6, dtype=dtype)
    for function in ops.sum, ops.sort, ops.flip, ops.std, ops.exp, lambda x: ops.concat([x, x]):
        found = BACKENDS[backend](function, x.astype(x.dtype.newbyteorder()))
        np.testing.assert_allclose(np.asarray(found), function(x), rtol=1e-6, strict=True)
    swapped = x.dtype.newbyteorder()
    assert np.asarray(BACKENDS[backend](lambda x: ops.sum(x, dtype=swapped), x)) == 15
