"""Convolution, pooling, padding and top_k."""

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

from opdsl import ops
from opdsl import runtime as rt

FRAMEWORKS = [torch.tensor, jnp.asarray, lambda array: da.from_array(array, chunks=3)]


def random_convolution(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    groups, depth, filters = rng.integers(1, 4, 3).tolist()
    settings = {"stride": pair(1, 3), "padding": pair(0, 2), "dilation": pair(1, 3)}
    shapes = (2, groups * depth, *pair(7, 9)), (groups * filters, depth, *pair(1, 3))
    arrays = [rng.normal(size=shape) for shape in (*shapes, groups * filters)]
    return arrays, settings | {"groups": groups}


@pytest.mark.parametrize("seed", range(12))
def test_conv2d_agrees_with_torch(seed, matches_torch):
    arrays, settings = random_convolution(seed)
    matches_torch(
        lambda *operands: ops.sin(ops.conv2d(*operands, **settings)),
        lambda *operands: torch.sin(functional.conv2d(*operands, **settings)),
        *arrays[: 2 + seed % 2],
        atol=1e-8,
    )


@pytest.mark.parametrize("seed", range(3))
def test_conv2d_and_its_gradients_are_the_same_on_each_framework(seed):
    arrays, settings = random_convolution(seed)
    arrays = [array.astype("float32") for array in arrays]

    def loss(*operands, conv2d=ops.conv2d):
        return (conv2d(*operands, **settings) ** 2).mean()

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    value = loss(*tensors, conv2d=functional.conv2d)
    expected = torch.autograd.grad(value, tensors)
    for lift in FRAMEWORKS:
        assert float(loss(*map(lift, arrays))) == pytest.approx(value.item(), rel=1e-5)
    on_jax = jax.jit(jax.grad(loss, (0, 1, 2)))(*arrays)
    for found in torch.autograd.grad(loss(*tensors), tensors), on_jax:
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 5, 4), (0, 2, 5, 4)])
def test_conv2d_takes_one_image_or_none(shape, matches_torch):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=size) for size in (shape, (3, 2, 2, 2), 3)]
    matches_torch(ops.conv2d, functional.conv2d, *arrays, order=1)


WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": (3, 2), "stride": (1, 3), "padding": (0, 1)},
    {"kernel_size": 3, "stride": 2, "ceil_mode": True},
    {"kernel_size": 2, "stride": (2, 4), "padding": 1, "ceil_mode": True},
    {"kernel_size": (7, 6)},
]


@pytest.mark.parametrize(
    ("name", "window"),
    [
        *(("max_pool2d", window) for window in WINDOWS),
        ("max_pool2d", {"kernel_size": 2, "stride": 1, "padding": 1, "dilation": (2, 3)}),
        *(("avg_pool2d", window) for window in WINDOWS),
        *(("avg_pool2d", window | {"count_include_pad": False}) for window in WINDOWS),
    ],
    ids=str,
)
def test_pooling_agrees_with_torch_also_at_ties(name, window, matches_torch):
    x = np.random.default_rng(0).integers(-3, 1, (2, 2, 7, 6)).astype(float)
    matches_torch(
        lambda x: ops.sin(getattr(ops, name)(x, **window)),
        lambda x: torch.sin(getattr(functional, name)(x, **window)),
        x,
    )


def test_the_border_is_never_the_largest(matches_torch):
    x = np.array([[[-np.inf, -np.inf], [np.nan, -1.0]]])
    window = {"kernel_size": 2, "stride": 1, "padding": 1}
    pools = (lambda x, xp=xp: xp.max_pool2d(x, **window) for xp in (ops, functional))
    matches_torch(*pools, x, order=1)
    assert ops.max_pool2d(np.int8([[-128]]), 3, padding=1).tolist() == [[-128]]


def test_a_mean_in_half_precision_does_not_overflow():
    assert ops.avg_pool2d(np.full((2, 2), 60000, np.float16), 2).tolist() == [[60000]]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("widths", [2, (0, 7), ((1, 0), (0, 0), (2, 3))])
def test_pad_agrees_with_numpy(mode, widths, matches_torch):
    x = np.random.default_rng(0).normal(size=(1, 2, 3))
    sources = torch.tensor(np.pad(np.arange(1, 7).reshape(x.shape), widths, mode))
    matches_torch(
        lambda x: ops.sin(ops.pad(x, widths, mode, constant_values=1.5)),
        lambda x: torch.sin(functional.pad(x.flatten(), (1, 0), value=1.5)[sources]),
        x,
    )


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("k", "axis"), [(2, -1), (4, 0), (0, 1)])
def test_top_k_agrees_with_torch(k, axis, largest, matches_torch):
    x = np.random.default_rng(0).normal(size=(4, 5))
    indices = ops.top_k(x, k, axis=axis, largest=largest).indices
    np.testing.assert_array_equal(indices, torch.tensor(x).topk(k, axis, largest).indices)
    matches_torch(
        lambda x: ops.sin(ops.top_k(x, k, axis=axis, largest=largest).values),
        lambda x: torch.sin(x.topk(k, axis, largest).values),
        x,
    )


@pytest.mark.parametrize("lift", [np.asarray, *FRAMEWORKS])
def test_every_backend_orders_ties_and_nan_alike(lift):
    x = lift(np.float32([1, np.nan, 0.0, 1, -0.0, np.inf, np.nan]))
    ordered = ops.sort(x)
    found = {
        "largest": ops.top_k(x, 5).indices,
        "smallest": ops.top_k(x, 3, largest=False).indices,
        "left": ops.searchsorted(ordered, x),
        "right": ops.searchsorted(ordered, x, side="right"),
        "counts": ops.unique_counts(x).counts,
        "isin": ops.isin(x, x),
    }
    assert {name: np.asarray(result).tolist() for name, result in found.items()} == {
        "largest": [1, 6, 5, 0, 3],
        "smallest": [2, 4, 0],
        "left": [2, 5, 0, 2, 0, 4, 5],
        "right": [4, 7, 2, 4, 2, 5, 7],
        "counts": [2, 2, 1, 1, 1],
        "isin": [True, False, True, True, True, True, False],
    }


IMAGES, FILTERS = np.zeros((1, 4, 5, 5)), np.zeros((6, 2, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv2d(IMAGES, FILTERS), "conv2d: x has 4 channels"),
        (lambda: ops.conv2d(IMAGES, FILTERS[:, :1], groups=4), "6 filters do not divide"),
        (lambda: ops.conv2d(IMAGES, FILTERS, [1.0], groups=2), r"bias must have shape \(6,\)"),
        (lambda: ops.conv2d(IMAGES, FILTERS, groups=2, dilation=3), "a window spans 7"),
        (lambda: ops.conv2d(IMAGES, FILTERS, groups=2, stride=0), "stride must be at least 1"),
        (lambda: ops.max_pool2d(IMAGES, 6), "max_pool2d: a window spans 6"),
        (lambda: ops.avg_pool2d(IMAGES, 2, padding=2), "more than half"),
        (lambda: ops.pad(IMAGES, ((1, 1), (2, 2))), "pad: .* or 4 pairs"),
        (lambda: ops.pad(np.zeros(0), 1, "edge"), "empty axis"),
        (lambda: ops.top_k(IMAGES, 6), "top_k: k is 6"),
    ],
)
def test_a_bad_call_says_what_is_wrong(call, message):
    with pytest.raises(rt.OpError, match=message):
        call()
