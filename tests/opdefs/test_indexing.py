"""Python's indexing of tensors and vars, with NumPy as the oracle."""

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

SHAPE = (3, 4, 2, 3)


def random_key(rng):
    """Up to five entries of any kind. NumPy refuses about half of the keys."""

    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-5, 6))

    makers = [
        lambda: int(rng.integers(-3, 3)),
        lambda: slice(bound(), bound(), rng.choice([None, 1, 2, -1, -2])),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: rng.integers(-2, 2, rng.choice([0, 1, 2, 2, 2])).tolist(),
        lambda: rng.integers(-2, 2, [(), (2,), (3, 1)][rng.integers(3)]),
        lambda: rng.random([(3,), (4,), (3, 4), (2, 3)][rng.integers(4)]) < 0.5,
        lambda: bool(rng.random() < 0.8),
    ]
    return tuple(makers[rng.integers(len(makers))]() for _ in range(rng.integers(6)))


def keys(seed, valid):
    rng = np.random.default_rng(seed)
    for key in (random_key(rng) for _ in range(150)):
        try:
            np.empty(SHAPE)[key]
        except IndexError:
            if not valid:
                yield key
        else:
            if valid:
                yield key


def in_a_graph(function, *arrays):
    graph = rt.Graph()
    inputs = [graph.input(f"x{i}", [None] * a.ndim, a.dtype) for i, a in enumerate(arrays)]
    return graph.compile(function(*inputs), steps=[rt.Not("fuse")])(*arrays)


def on_tensors(function, *arrays):
    return [y.numpy() for y in function(*(rt.Tensor(a, a.dtype.kind == "f") for a in arrays))]


@pytest.mark.parametrize("mode", [on_tensors, in_a_graph])
@pytest.mark.parametrize("seed", range(3))
def test_reading_and_its_gradient_follow_numpy(seed, mode):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=SHAPE)
    for key in keys(seed, valid=True):
        dout, expected = rng.normal(size=x[key].shape), np.zeros(SHAPE)
        np.add.at(expected, key, dout)

        def read(x, key=key, dout=dout):
            return [x[key], rt.grad(x[key], x, dout=dout)]

        value, gradient = mode(read, x)
        np.testing.assert_array_equal(value, x[key], err_msg=repr(key), strict=True)
        np.testing.assert_allclose(gradient, expected, err_msg=repr(key))


@pytest.mark.parametrize("mode", [on_tensors, in_a_graph])
@pytest.mark.parametrize("seed", range(3))
def test_writing_and_its_gradients_follow_numpy(seed, mode):
    rng = np.random.default_rng(seed)
    x, dout = rng.normal(size=(2, *SHAPE))
    for key in keys(seed, valid=True):
        value, expected = rng.normal(size=x[key].shape[rng.integers(2) :]), x.copy()
        expected[key] = value

        def write(x, value, key=key):
            y = x * 1
            y[key] = value
            return [y, *rt.grad(y, [x, value], dout=dout)]

        y, *gradients = mode(write, x, value)
        np.testing.assert_array_equal(y, expected, err_msg=repr(key))
        # The numbers are all different, so each element of the result shows where it came from.
        for source, gradient in zip((x, value), gradients, strict=True):
            wanted = np.sum((source[..., None] == y.ravel()) * dout.ravel(), axis=-1)
            np.testing.assert_allclose(gradient, wanted, atol=1e-12, err_msg=repr(key))


@pytest.mark.parametrize("seed", range(3))
def test_what_numpy_refuses_is_an_index_error(seed):
    for key in keys(seed, valid=False):
        with pytest.raises(IndexError) as raised:
            rt.Tensor(np.zeros(SHAPE))[key]
        assert isinstance(raised.value, rt.OpError)
        with pytest.raises(IndexError):
            in_a_graph(lambda x, key=key: x[key], np.zeros(SHAPE))


@pytest.mark.parametrize("key", [1.0, "a", [0.5], np.ones(1), slice(0.5, 2), slice(0, 2, 0)])
def test_a_key_that_is_not_an_index_is_refused(key):
    with pytest.raises(rt.OpError):
        rt.Tensor([1, 2, 3])[key]


def test_higher_derivatives_agree_with_torch(matches_torch):
    def program(x, value, rows):
        y = x * x
        y[1:, 0] = value * value
        y[y > 1] = 0.5
        y[...] = y
        return y[rows, ::2] * x[None, -1, 1:3] * y[rows, rows][..., None]

    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3, 4)), rng.normal(size=2), [2, 0, 2]
    matches_torch(program, program, *inputs, order=3)


def test_basic_indexing_gives_a_view_and_arrays_give_a_copy():
    x = rt.Tensor(np.zeros((2, 3)))
    view, copy = x[1, ::-1], x[[1]]
    view[0] = 5
    copy[...] = 7
    x[0] += 1
    assert x.numpy().tolist() == [[1, 1, 1], [0, 0, 5]]


def test_an_assigned_value_is_cast_as_numpy_does():
    x = rt.Tensor(np.zeros(3, np.uint8))
    x[:2] = [1, 2]
    x[2] = rt.Tensor(3.9)
    with pytest.raises(OverflowError):
        x[0] = 300
    with pytest.raises(rt.ShapeError, match=r"shape \(2,\) to elements of shape \(3,\)"):
        x[:] = [1, 2]
    assert x.numpy().tolist() == [1, 2, 3]


def test_a_graph_infers_the_shape_of_an_index():
    graph = rt.Graph()
    x, rows = graph.input("x", (None, 5, 6), "float32"), graph.input("rows", (2, None), "int32")
    assert x[0, 1:, None, ::-4].shape == (4, 1, 2)
    assert x[rows, :, 0].shape == (2, None, 5)
    assert x[..., np.arange(6) > 2].shape[:2] == (None, 5)
    with pytest.raises(IndexError, match="index 5 is out of range for axis 1 of size 5"):
        x[:, 5]


@pytest.mark.parametrize("lift", [np.asarray, torch.tensor, jnp.asarray, da.from_array])
def test_small_unsigned_indices_are_not_masks(lift):
    indices = lift(np.array([1, 1, 0], np.uint8))
    assert np.asarray(ops.take(lift(np.array([5, 6, 7])), indices)).tolist() == [6, 6, 5]
