"""Kernels that read or add at integer indices, where the backends differ most."""

import math

import numpy as np
from _portable import count_up, flatten, reshape
from _precision import widened
from _signs import may_wrap, saturated
from _sizes import replaced
from array_api_compat import is_dask_array, is_jax_array, is_numpy_array

from opdsl.runtime.core.bounds import Bounds


def positions(like, *, xp):
    return reshape(count_up(math.prod(like.shape), like, xp), like.shape, xp)


def checked(values, bounds):
    """Integers that raise if one is out of bounds: now, or when they are computed.

    PyTorch's are left to its own indexing, since reading them would stall a device or a trace.
    """
    if is_dask_array(values):
        return values.map_blocks(bounds.check, meta=values)
    if is_jax_array(values):
        from opdsl.runtime.frameworks.jax_bounds import within

        return within(values, bounds)
    return bounds.check(values) if is_numpy_array(values) else values


def as_indices(name, indices, shape, axis, xp):
    """Signed indices, of which one that is out of range will raise.

    NumPy and PyTorch check for themselves, but only after a cast that may wrap.
    """
    wraps_on_host = is_numpy_array(indices) and may_wrap(indices, xp)
    if wraps_on_host or is_dask_array(indices) or is_jax_array(indices):
        size = shape[axis]
        problem = f"index {{}} is out of range for axis {axis} of size {size}"
        indices = checked(indices, Bounds(name, -size, size, problem))
    return saturated(indices, xp)


def numpy_take(x, indices, *, axis):
    if indices.dtype != np.intp:
        shape = (x.size,) if axis is None else x.shape
        indices = as_indices("take", indices, shape, axis or 0, np)
    return x.take(indices, axis)


def take(x, indices, *, axis, xp):
    if axis is None:
        x, axis = flatten(x, xp), 0
    if indices.ndim != 1:  # Dask takes only a vector, and torch would read a 0-d index on the host
        taken = take(x, flatten(indices, xp), axis=axis, xp=xp)
        return reshape(taken, replaced(x.shape, axis, *indices.shape), xp)
    return _pick(x, [slice(None)] * x.ndim, axis, as_indices("take", indices, x.shape, axis, xp))


def take_along_axis(x, indices, *, axis, xp):
    return pick_along_axis(x, as_indices("take_along_axis", indices, x.shape, axis, xp), axis, xp)


def pick_along_axis(x, indices, axis, xp):
    """`take_along_axis`, for indices that need no check."""
    if is_dask_array(x):
        return _dask_take_along_axis(x, indices, axis)
    grid = [
        xp.reshape(count_up(size, x, xp), replaced((1,) * x.ndim, other, size))
        for other, size in enumerate(x.shape)
    ]
    return _pick(x, grid, axis, indices)


def _dask_take_along_axis(x, indices, axis):
    import dask.array as da

    axes = tuple(range(x.ndim))
    operands = (x, replaced(axes, axis, x.ndim), indices, axes)
    meta = np.empty((0,) * x.ndim, x.dtype)
    return da.blockwise(np.take_along_axis, axes, *operands, concatenate=True, meta=meta, axis=axis)


def _pick(x, key, axis, indices):
    """Index `x` with `indices` at one place of `key`. Torch's `take` would raise no IndexError."""
    key[axis] = indices
    # jax.export and shard_map cannot raise, so let them give NaN rather than another element.
    return x.at[tuple(key)].get(mode="fill") if is_jax_array(x) else x[tuple(key)]


# Each adds into a buffer with one place to spare, which takes what goes to position -1.


@widened
def _numpy_scatter_add(values, positions, like, *, xp):
    total = np.zeros(like.size + 1, values.dtype)
    np.add.at(total, positions.ravel(), np.broadcast_to(values, positions.shape).ravel())
    return total[:-1].reshape(like.shape)


@widened
def _torch_scatter_add(values, positions, like, *, xp):
    size = like.numel()
    places = positions.long().flatten() % (size + 1)
    total = values.new_zeros(size + 1).index_add(0, places, values.expand_as(positions).flatten())
    return total[:-1].reshape(like.shape)


@widened
def _jax_scatter_add(values, positions, like, *, xp):
    return xp.zeros(like.size + 1, values.dtype).at[positions].add(values)[:-1].reshape(like.shape)


scatter_add = {
    "numpy": lambda *arrays: _numpy_scatter_add(*arrays, xp=np),
    "torch": _torch_scatter_add,
    "jax": _jax_scatter_add,
}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
