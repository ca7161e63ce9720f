"""The standard's functions that make, rearrange, multiply and search arrays."""

import array_api_compat.torch
import array_api_strict
import dask.array as da
import jax
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt


def arrays(*inputs):
    """A tuple is the shape of random floats."""
    rng = np.random.default_rng(1)
    return [np.asarray(rng.normal(size=x) if isinstance(x, tuple) else x) for x in inputs]


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def run(call, xp, *operands):
    """`call` is an expression of `xp`'s functions and the operands a, b and c."""
    names = {name: getattr(xp, name) for name in dir(array_api_strict) if hasattr(xp, name)}
    dtypes = {name: np.dtype(name) for name in ("bool", "int8", "uint8", "float32", "float64")}
    return listed(eval(call, dtypes | names | dict(zip("abc", operands, strict=False))))


TIES = [[2.0, 1.0, 2.0, 1.0], [0.0, 0.0, -1.0, 0.0]]
SPECIAL = [np.nan, 1.0, -np.inf, np.nan, np.inf, 1.0]

DIFFERENTIABLE = [
    ("astype(a, float64)", ()),
    ("tril(a, k=-1)", (2, 3, 4)),
    ("triu(a, k=1)", (4, 3)),
    ("meshgrid(a, b, c)", (2,), (3,), (4,)),
    ("meshgrid(a, b, indexing='ij')", (2,), (3,)),
    ("meshgrid(a)", (2,)),
    ("reshape(a, (4, -1))", (2, 3, 2)),
    ("reshape(a, (), copy=True)", (1, 1)),
    ("reshape(a, (-1, 3))", (2, 0)),
    ("expand_dims(a, (0, -1))", (2, 3)),
    ("expand_dims(a, axis=-1)", ()),
    ("squeeze(a, (0, -1))", (1, 3, 1)),
    ("permute_dims(a, (1, 2, 0))", (2, 3, 4)),
    ("moveaxis(a, (0, -1), (1, 0))", (2, 3, 4, 5)),
    ("flip(a)", (2, 3)),
    ("flip(a, axis=-1)", (2, 3)),
    ("broadcast_to(a, (2, 4, 3))", (4, 1)),
    ("broadcast_to(a, (2, 0))", ()),
    ("broadcast_arrays(a, b, c)", (2, 1), (3,), ()),
    ("concat([a, b, a], axis=-1)", (2, 3), (2, 0)),
    ("concat((a, b), axis=None)", (2, 3), ()),
    ("stack([a, b, a], axis=-2)", (2, 3), (2, 3)),
    ("unstack(stack([a, b], axis=1), axis=1)", (3,), (3,)),
    ("tile(a, (2, 1, 3))", (2, 3)),
    ("tile(a, (2,))", (2, 3)),
    ("tile(a, (0, 2))", (2, 3)),
    ("repeat(a, 2)", (2, 3)),
    ("repeat(a, b, axis=-1)", (2, 3), [2, 0, 3]),
    ("repeat(a, b, axis=0)", (2, 3), [2]),
    ("roll(a, 4)", (2, 3)),
    ("roll(a, (1, -5), axis=(1, 0))", (4, 3)),
    ("diff(a, n=2, axis=0)", (5, 2)),
    ("diff(a, prepend=b, append=c)", (2, 3), (2, 1), (2, 2)),
    ("take(a, b)", (4,), [3, -1, 0]),
    ("take(a, b)", (4,), [0]),
    ("take(a, b, axis=-2)", (2, 3, 2), [2, 2, -3]),
    ("take(a, b, axis=1)", (2, 3), np.zeros(0, int)),
    ("take_along_axis(a, b)", (2, 3), [[2, 2], [-1, 0]]),
    ("take_along_axis(a, b, axis=0)", (3, 1), [[2, 2, 0]]),
    ("matmul(a, b)", (2, 3), (3, 4)),
    ("matmul(a, b)", (3,), (3,)),
    ("matmul(a, b)", (3,), (2, 3, 4)),
    ("matmul(a, b)", (2, 4, 3), (3,)),
    ("matmul(a, b)", (2, 1, 2, 3), (4, 3, 2)),
    ("matmul(a, b)", (2, 0), (0, 3)),
    ("matrix_transpose(a)", (2, 3, 4)),
    ("vecdot(a, b)", (2, 1, 3), (4, 3)),
    ("vecdot(a, b, axis=-2)", (3, 2), (4, 3, 1)),
    ("tensordot(a, b)", (2, 3, 4), (3, 4, 5)),
    ("tensordot(a, b, axes=0)", (2,), (3, 2)),
    ("tensordot(a, b, axes=([3, 0, 1], [1, -1, 0]))", (2, 3, 5, 4), (3, 4, 6, 2)),
    ("sort(a, axis=0)", (4, 3)),
    ("sort(a)", TIES),
    ("sort(a, descending=True)", TIES),
]

OTHERS = [
    ("asarray([[1, 2.5]])",),
    ("asarray(True)",),
    ("asarray(a), asarray(a, dtype=float32)", (2, 3)),
    ("asarray([1, 255], dtype=uint8)",),
    ("from_dlpack(a)", (2, 3)),
    ("astype(a, int8)", [1.7, -2.9]),
    ("astype(a, bool)", [0.0, np.nan, -2.0]),
    ("zeros(3), ones((2, 0), dtype=int8), ones((), dtype=bool)",),
    ("full((2,), 3), full(2, True), full((), 1j), full((1,), -0.0, dtype=float32)",),
    ("zeros_like(a), ones_like(a, dtype=bool), full_like(a, 7)", [1, 2]),
    ("arange(5), arange(2, 1), arange(5, -5, -3), arange(0, 1, 0.1), arange(3, dtype=float32)",),
    ("arange(2.0), arange(1, 2, 1e300), arange(2**60, 2**60 + 3)",),
    ("linspace(0, 1, 7), linspace(1, 2j, 3, endpoint=False), linspace(2, 3, 0, dtype=float32)",),
    ("eye(3), eye(2, 4, k=1, dtype=bool), eye(3, 2, k=-5)",),
    ("concat([a, b])", np.int8([1]), np.uint8([200])),
    ("vecdot(a, b)", [1j, 2 + 1j], [3 - 1j, 1j]),
    ("matmul(a, b)", np.int8([[1, 2]]), np.int16([3, 400])),
    ("argsort(a), argsort(a, descending=True), argsort(a, axis=0)", TIES),
    ("sort(a), sort(a, descending=True), argsort(a, descending=True)", SPECIAL),
    ("searchsorted(a, b), searchsorted(a, b, side='right')", [1.0, 2.0, 2.0], [[2.0], [9.0]]),
    ("searchsorted(a, b, sorter=c)", [3, 1, 2], [0, 2, 4], [1, 2, 0]),
    ("searchsorted(a, 1.5)", [1.0, 2.0]),
    ("nonzero(a)", TIES),
    ("nonzero(a)", (2, 0)),
    ("repeat(a, 2), roll(a, 1), concat([a], axis=None), tensordot(a, a, axes=0)", (0, 3)),
    ("isin(a, b), isin(a, 2)", [[1, 2], [3, 2]], [0, 2, 3]),
    ("unique_all(a)", TIES),
    ("unique_all(a)", SPECIAL),
    ("unique_all(a)", [True, False, True]),
    ("unique_all(a)", [1j, 1, 1j, -1j]),
    ("unique_all(a)", ()),
    ("unique_all(a)", (0, 2)),
    ("*unique_counts(a), *unique_inverse(a)", [[3, 1], [3, 2]]),
]


def each(cases):
    return pytest.mark.parametrize(
        ("call", "inputs"), [pytest.param(call, arrays(*rest), id=call) for call, *rest in cases]
    )


@each(DIFFERENTIABLE + OTHERS)
def test_values_agree_with_the_standard(call, inputs):
    expected = run(f"({call})", array_api_strict, *map(array_api_strict.asarray, inputs))
    found = run(f"({call})", ops, *inputs)
    for got, wanted in zip(found, map(np.from_dlpack, expected), strict=True):
        assert type(got) is np.ndarray
        np.testing.assert_allclose(got, wanted, rtol=1e-12, strict=True)


@each([case for case in DIFFERENTIABLE + OTHERS if len(case) > 1])
def test_dask_agrees_with_numpy_however_it_is_chunked(call, inputs):
    expected = run(f"({call})", ops, *inputs)
    for chunks in 1, 2, -1:
        found = run(f"({call})", ops, *(da.from_array(x, chunks) for x in inputs))
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got.compute(scheduler="sync"), wanted, strict=True)


@each(DIFFERENTIABLE)
def test_gradients_agree_with_torch(call, inputs, matches_torch):
    def through(xp):
        # The sine gives a linear function derivatives of every order.
        return lambda *operands: xp.concat(
            [xp.sin(result) for result in run(call, xp, *operands)], axis=None
        )

    matches_torch(through(ops), through(array_api_compat.torch), *inputs, order=3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("asarray([300], dtype=uint8)", OverflowError, "300"),
        ("asarray([[1], [1, 2]])", ValueError, "inhomogeneous"),
        ("asarray([1], copy=False)", ValueError, "copy"),
        ("asarray(a, dtype=float32, copy=False)", ValueError, "needs a copy"),
        ("asarray(['1'])", rt.DTypeError, "numbers"),
        ("zeros((2, -1))", rt.ParamError, "at least 0"),
        ("ones(2, device='cuda')", rt.ParamError, "cpu"),
        ("zeros_like(a, device='cuda')", ValueError, "cuda"),
        ("arange(0, 3, 0)", rt.ShapeError, "step"),
        ("meshgrid(a)", rt.ShapeError, "one dimension"),
        ("tril(a[0])", rt.ShapeError, "2 dimensions"),
        ("reshape(a, (4, -1))", rt.ShapeError, r"\(2, 3\)"),
        ("reshape(a, (-1, -1))", rt.ShapeError, r"\(-1, -1\)"),
        ("reshape(a.T, 6, copy=False)", ValueError, "copy"),
        ("expand_dims(a, 3)", IndexError, "axis 3"),
        ("squeeze(a, 0)", rt.ShapeError, "size 1"),
        ("permute_dims(a, (0, -2))", rt.ShapeError, "repeated"),
        ("moveaxis(a, (0, 1), 0)", rt.ShapeError, "length"),
        ("flip(a, axis=2)", IndexError, "axis 2"),
        ("broadcast_to(a, (3,))", rt.ShapeError, "broadcast"),
        ("concat([])", rt.ShapeError, "at least one"),
        ("concat([a, a.T])", rt.ShapeError, "except along axis 0"),
        ("stack([a, a[0]])", rt.ShapeError, "equal"),
        ("repeat(a, [1, 2], axis=1)", rt.ShapeError, "3 counts"),
        ("repeat(a, [1, -2], axis=0)", ValueError, "negative"),
        ("roll(a, (1, 2))", rt.ShapeError, "length"),
        ("diff(a[0, 0])", IndexError, "axis"),
        ("take(a, [3], axis=1)", IndexError, "3"),
        ("take(a, [0.0])", rt.DTypeError, "integral"),
        ("take_along_axis(a, [[-4]])", IndexError, "-4"),
        ("matmul(a, a)", rt.ShapeError, "3 columns, 2 rows"),
        ("matmul(a, 2.0)", rt.ShapeError, "needs a dimension"),
        ("vecdot(a, a[:, :1])", rt.ShapeError, "differ along"),
        ("tensordot(a, a, axes=1)", rt.ShapeError, "do not match"),
        ("sort(a * 1j)", rt.DTypeError, "complex"),
        ("searchsorted(a, a)", rt.ShapeError, "1 dimension"),
        ("nonzero(a[0, 0])", rt.ShapeError, "dimension"),
    ],
)
def test_a_bad_call_names_the_operator_and_the_cause(call, error, message):
    with pytest.raises(error, match=f"^{call.partition('(')[0]}: .*{message}") as raised:
        run(call, ops, np.zeros((2, 3)))
    assert isinstance(raised.value, rt.OpError)


@pytest.mark.parametrize(
    ("call", "shares"),
    [
        ("asarray(a)", True),
        ("asarray(a, copy=True)", False),
        ("from_dlpack(a)", True),
        ("astype(a, float64)", False),
        ("astype(a, float64, copy=False)", True),
        ("reshape(a, (3, 2))", True),
        ("reshape(a, (3, 2), copy=True)", False),
        ("unstack(a)[1]", True),
        ("concat([a])", False),
        ("roll(a, 0)", False),
        ("tile(a, (1,))", False),
        ("diff(a, n=0)", False),
        ("meshgrid(a[0])[0]", False),
    ],
)
def test_only_a_view_shares_memory(call, shares):
    x = np.zeros((2, 3))
    assert np.shares_memory(run(call, ops, x)[0], x) == shares


@pytest.mark.parametrize("repeats", [np.int64(2), [2], np.array([2, 2])])
def test_counts_that_are_not_traced_give_a_known_size(repeats):
    result = jax.jit(lambda x: ops.repeat(x, repeats))(np.array([1, 2]))
    assert result.tolist() == [1, 1, 2, 2]


def test_isin_can_be_inverted():  # array-api-strict ignores the keyword
    assert ops.isin([1.5, 2.0, np.nan], [2, np.nan], invert=True).tolist() == [True, False, True]


def test_from_dlpack_takes_any_exporter():
    data = np.arange(3)
    result = ops.from_dlpack(array_api_strict.asarray(data))
    assert type(result) is np.ndarray
    assert np.shares_memory(result, data)


def test_empty_arrays_are_repeatable():
    np.full(64, 7.0)  # leaves memory for the allocator to hand out again
    assert not ops.empty(64).any()
    assert not ops.empty_like(np.ones(64)).any()


def test_a_unique_value_passes_its_gradient_to_its_first_occurrence():
    x = rt.Tensor([3.0, 1.0, 3.0, 2.0], requires_grad=True)
    for values in ops.unique_values(x), ops.unique_counts(x).values, ops.unique_all(x).values:
        assert values.numpy().tolist() == [1, 2, 3]
        assert rt.grad(values, x, dout=np.array([4.0, 5, 6])).numpy().tolist() == [6, 4, 0, 5]


def test_a_graph_infers_every_size_that_can_be_known():
    graph = rt.Graph()
    x, y = graph.input("x", (None, 3), "float32"), graph.input("y", (2, None), "float64")
    assert ops.concat([x, y], axis=1).shape == (2, None)
    assert ops.stack([x, y]).shape == (2, 2, 3)
    assert ops.reshape(x, (-1, 1, 3)).shape == (None, 1, 3)
    assert ops.matmul(y, x).shape == (2, 3)
    assert ops.pad(x, 1).shape == (None, 5)
    assert ops.top_k(x, 4, axis=0).indices.shape == (4, 3)
    with pytest.raises(rt.ShapeError, match="unstack: the number of results must be known"):
        ops.unstack(x)


@pytest.mark.parametrize("array", [np.asarray, torch.asarray, jax.numpy.asarray, da.asarray])
@pytest.mark.parametrize("value", [-1, 256, np.nan])
def test_a_fill_value_never_wraps_around(array, value):
    x = array(np.ones(1, np.uint8))
    with pytest.raises(rt.DTypeError, match="^pad: .* does not fit uint8"):
        ops.pad(x, 1, constant_values=value)
    with pytest.raises(rt.DTypeError, match="^full_like: .* does not fit uint8"):
        ops.full_like(x, value)
    with pytest.raises(rt.DTypeError, match="^full: .* does not fit uint8"):
        ops.full(1, value, dtype=x.dtype)
    assert np.asarray(ops.pad(x, 1, constant_values=255)).tolist() == [255, 1, 255]
