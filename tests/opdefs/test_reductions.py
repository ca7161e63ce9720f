import inspect
import itertools
from functools import partial

import array_api_strict as strict
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from array_api_compat import torch as standard_torch

from opdsl import ops
from opdsl import runtime as rt

SMOOTH = ["sum", "prod", "mean", "var", "std", "max", "min"]
REDUCTIONS = [*SMOOTH, "all", "any", "argmax", "argmin", "count_nonzero"]
RUNNING = ["cumulative_sum", "cumulative_prod"]
DTYPES = ["bool", "uint8", "int16", "float32", "float64", "complex64"]
CHOICES = {
    "axis": [None, 0, -1, (0, 2), ()],
    "keepdims": [False, True],
    "include_initial": [False, True],
    "correction": [0, 0.5],
    "dtype": [None, "complex128"],
}
WITH_ZEROS = np.array([[2.0, 0.0, 3.0, -1.0, 4.0], [0.0, 5.0, 0.0, 2.0, 3.0], [1, 2, 3, 4, 5]])


def pair(name, **fields):
    return (
        lambda x: getattr(ops, name)(x, **fields),
        lambda x: getattr(standard_torch, name)(x, **fields),
    )


@pytest.mark.parametrize("name", REDUCTIONS + RUNNING)
def test_signature_is_the_standards(name):
    def described(function):
        first, *keywords = inspect.signature(function).parameters.values()
        return first.name, [(each.name, each.kind, each.default) for each in keywords]

    assert described(getattr(ops, name)) == described(getattr(strict, name))


@pytest.mark.parametrize("name", REDUCTIONS + RUNNING)
def test_values_are_the_standards(name):
    keywords = list(inspect.signature(getattr(strict, name)).parameters)[1:]
    data = np.random.default_rng(0).integers(0, 4, (2, 3, 4))
    compared = 0
    for dtype, *choice in itertools.product(DTYPES, *map(CHOICES.get, keywords)):
        x, fields = data.astype(dtype), dict(zip(keywords, choice, strict=True))
        theirs = {k: getattr(strict, v) if isinstance(v, str) else v for k, v in fields.items()}
        try:
            expected = np.from_dlpack(getattr(strict, name)(strict.asarray(x), **theirs))
        except (TypeError, ValueError):
            continue
        np.testing.assert_allclose(getattr(ops, name)(x, **fields), expected, 1e-6, strict=True)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (-2, False), ((2, 0), True)])
def test_gradients_are_torchs(name, axis, keepdims, matches_torch):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    matches_torch(*pair(name, axis=axis, keepdims=keepdims), x)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min"])
def test_gradients_of_reducing_nothing_away(name, matches_torch):
    matches_torch(*pair(name), 1.5)
    matches_torch(*pair(name, axis=()), [1.5, 2.0])
    matches_torch(*pair(name, axis=1), np.zeros((0, 2)))


@pytest.mark.parametrize("name", ["sum", "prod", *RUNNING])
def test_gradients_along_an_empty_axis(name, matches_torch):
    matches_torch(*pair(name, axis=1), np.zeros((2, 0)))


@pytest.mark.parametrize("name", ["var", "std"])
def test_correction_reaches_the_gradient(name, matches_torch):
    matches_torch(*pair(name, axis=0, correction=1), WITH_ZEROS)


def test_std_of_equal_values_has_a_zero_gradient(matches_torch):
    matches_torch(*pair("std", axis=1), [[2.0, 2.0], [1.0, 3.0]], order=1)


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("axis", [None, 1])
def test_ties_share_the_gradient(name, axis, matches_torch):
    matches_torch(*pair(name, axis=axis), [[1.0, 3.0, 3.0], [1.0, 1.0, 3.0]])


def test_a_nan_takes_the_gradient_of_max():
    x = rt.Tensor([1.0, np.nan], requires_grad=True)
    assert rt.grad(ops.max(x), x).numpy().tolist() == [0, 1]


@pytest.mark.parametrize("name", RUNNING)
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("include_initial", [False, True])
def test_running_gradients_are_torchs(name, axis, include_initial, matches_torch):
    x = np.random.default_rng(0).normal(size=(2, 7))
    matches_torch(*pair(name, axis=axis, include_initial=include_initial), x)


def test_products_are_exact_at_zeros_to_the_third_order(matches_torch):
    def written_out(x):
        return torch.stack(list(itertools.accumulate(x.T, torch.mul)), dim=1)

    matches_torch(lambda x: ops.cumulative_prod(x, axis=1), written_out, WITH_ZEROS, order=3)
    matches_torch(
        lambda x: ops.prod(x, axis=1), lambda x: written_out(x)[:, -1], WITH_ZEROS, order=3
    )


def test_booleans_are_counted_and_averaged():
    flags = np.array([True, False, True, True])
    np.testing.assert_array_equal(ops.sum(flags), np.int64(3), strict=True)
    np.testing.assert_array_equal(ops.mean(flags), np.float64(0.75), strict=True)


def test_half_floats_do_not_stall_or_overflow():
    assert ops.sum(np.ones((4096, 2), np.float16), axis=0).tolist() == [4096, 4096]
    x = rt.Tensor(np.ones(2**17, np.float16), requires_grad=True)
    assert ops.mean(x).item() == 1
    assert set(rt.grad(ops.mean(x), x).numpy().tolist()) == {2**-17}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.sum(np.ones(2), axis=1), rt.ShapeError, "sum.*out of bounds"),
        (lambda: ops.mean(np.ones(2), axis=(0, -1)), rt.ShapeError, "mean.*repeated axis"),
        (lambda: ops.max(np.ones((2, 0)), axis=1), rt.ShapeError, "max.*no element"),
        (lambda: ops.argmin(np.ones(0)), rt.ShapeError, "argmin.*no element"),
        (lambda: ops.cumulative_sum(np.ones((2, 2))), rt.ShapeError, "needs an axis"),
        (lambda: ops.sum(np.array([1j]), dtype="float64"), rt.DTypeError, "cannot accumulate"),
        (lambda: ops._sum_like(np.ones((2, 3)), np.ones(2)), rt.ShapeError, "cannot sum"),
    ],
)
def test_bad_calls_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("convert", [torch.tensor, jnp.asarray, partial(da.from_array, chunks=2)])
@pytest.mark.parametrize(
    ("name", "x", "fields"),
    [
        ("argmax", [[0, 0, 1, 0], [1, 0, 0, 0]], {"keepdims": True}),
        ("argmin", [[1, 1, np.nan, 0], [np.nan, 0, 1, 1]], {}),
        ("all", [1j, 2], {}),
        ("any", [1j, 0], {}),
        ("count_nonzero", [0, 2], {"axis": ()}),
        ("var", [1, np.nan], {"axis": ()}),
        ("std", [1, 2, 4], {"correction": 0.5}),
        ("sum", np.uint8([200, 200]), {}),
        ("sum", [1.5, 1.5], {"dtype": "int8"}),
        ("cumulative_prod", np.uint8([20, 20]), {"include_initial": True}),
    ],
)
def test_frameworks_agree_with_numpy_where_their_own_functions_do_not(name, x, fields, convert):
    found = getattr(ops, name)(convert(np.array(x)), **fields)
    np.testing.assert_allclose(np.asarray(found), getattr(np, name)(np.array(x), **fields), 1e-6)


@pytest.mark.parametrize("name", ["std", "var"])
def test_equal_elements_get_no_gradient_although_their_mean_is_rounded(name):
    x = rt.Tensor([0.1, 0.1, 0.1], requires_grad=True)
    assert rt.grad(getattr(ops, name)(x), x).numpy().tolist() == [0, 0, 0]
