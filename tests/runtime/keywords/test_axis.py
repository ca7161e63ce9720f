import inspect

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from opdsl import ops
from opdsl import runtime as rt

X = np.arange(24, dtype="float32").reshape(2, 3, 4) ** 2
KINDS = {
    "numpy": np.array,
    "list": lambda x: list(x),
    "tensor": rt.Tensor,
    "torch": torch.tensor,
    "jax": jnp.asarray,
    "dask": lambda x: da.from_array(x, chunks=2),
}


@pytest.fixture(params=["running", "native_running", "inlined_running"])
def running(request, lib):
    return getattr(lib, request.param)


@pytest.mark.parametrize("kind", KINDS)
def test_every_axis_on_every_kind_of_array(running, kind):
    for axis in (0, 1, 2, -1, -3, np.int64(-2)):
        assert_array_equal(running(KINDS[kind](X), axis=axis), np.cumsum(X, axis))


def test_the_declared_axis_is_the_default(lib):
    assert_array_equal(lib.running(X), np.cumsum(X, -1))
    assert_array_equal(lib.native_running(X), np.cumsum(X, 0))
    assert inspect.signature(lib.native_running).parameters["axis"].default == 0
    assert "The axis of ``x``" in lib.native_running.__doc__


def test_arrays_without_the_axis_stay_as_they_are(lib):
    x, gain = X.astype(float), np.arange(8.0).reshape(2, 4)
    y, total = lib.fir(x, np.array([1.0, -1.0]), gain, axis=1)
    assert_array_equal(y, -np.diff(x, axis=1) * gain[:, None])
    assert_array_equal(total, x.sum(1) * gain)


def test_the_axis_counts_in_each_array_as_for_a_gufunc(lib):
    for other, axis in [(X[:, 0], 0), (X[0], -2), (X[:1], 1)]:
        assert_allclose(lib.dot(X, other, axis=axis), np.vecdot(X, other, axis=axis))


def test_a_bounded_size_and_a_raw_operator(lib):
    assert_array_equal(lib.positives([1, -2, 3]), [1, 3])
    assert_array_equal(lib.twice(X, axis=1), X.cumsum(1).cumsum(1))


@pytest.mark.parametrize("axis", [3, -4])
def test_an_axis_out_of_range_names_the_operator_and_input(lib, axis):
    with pytest.raises(rt.ShapeError, match=f"^running: x: axis {axis} is out of bounds") as caught:
        lib.running(X, axis=axis)
    assert isinstance(caught.value, np.exceptions.AxisError)


@pytest.mark.parametrize("axis", [None, 1.0, True, (0,), "0"])
def test_an_axis_must_be_an_integer(lib, axis):
    with pytest.raises(rt.ParamError, match="^running: axis must be int"):
        lib.running(X, axis=axis)


@pytest.mark.parametrize("kind", ["numpy", "tensor", "torch"])
def test_variants_write_along_the_axis(lib, running, kind):
    x, out = KINDS[kind](X), KINDS[kind](np.zeros_like(X))
    assert running(x, axis=1, out=out) is out
    assert getattr(lib, f"{running.__name__}_")(x, axis=1) is x
    assert_array_equal(out, X.cumsum(1))
    assert_array_equal(x, X.cumsum(1))


def test_vmap_keeps_the_members_apart(running):
    for vmap, convert in [(jax.vmap, jnp.asarray), (torch.vmap, torch.tensor)]:
        assert_array_equal(vmap(lambda x: running(x, axis=0))(convert(X)), X.cumsum(1))


def test_formulas_see_the_axis_last(running):
    expected = np.flip(np.flip(X, 1).cumsum(1), 1)

    def loss(x, weights=X):
        return (running(x, axis=1) * weights).sum()

    assert_array_equal(jax.jit(jax.grad(loss))(X), expected)
    assert_array_equal(torch.func.grad(loss)(torch.tensor(X), torch.tensor(X)), expected)
    graph = rt.Graph()
    x = graph.input("x", (None, 3, None), "float32")
    assert running(x, axis=1).shape == (None, 3, None)
    gradient = rt.GradOperation(lambda x: ops.sum(running(x, axis=1) * X))
    assert_array_equal(rt.jit(gradient)(X), expected)


def test_torch_compiles_any_axis(lib):
    compiled = torch.compile(lib.running, backend="aot_eager", fullgraph=True)
    for axis in (0, 1, -1):
        assert_array_equal(compiled(torch.tensor(X), axis=axis), X.cumsum(axis))
