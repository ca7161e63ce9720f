"""Kernels that read or add at integer indices, where the backends differ most."""

import math

import numpy as np
from _portable import count_up, flatten, index_dtype, reshape
from _sizes import replaced
from array_api_compat import is_dask_array, is_jax_array


def positions(like, *, xp):
    return reshape(count_up(math.prod(like.shape), like, xp), like.shape, xp)


def take(x, indices, *, axis, xp):
    if axis is None:
        x, axis = flatten(x, xp), 0
    if indices.ndim != 1:  # Dask takes only a vector, and torch would read a 0-d index on the host
        taken = take(x, flatten(indices, xp), axis=axis, xp=xp)
        return reshape(taken, replaced(x.shape, axis, *indices.shape), xp)
    return _pick(x, [slice(None)] * x.ndim, axis, indices, xp)


def take_along_axis(x, indices, *, axis, xp):
    if is_dask_array(x):
        return _dask_take_along_axis(x, indices, axis)
    grid = [
        xp.reshape(count_up(size, x, xp), replaced((1,) * x.ndim, other, size))
        for other, size in enumerate(x.shape)
    ]
    return _pick(x, grid, axis, indices, xp)


def _dask_take_along_axis(x, indices, axis):
    import dask.array as da

    axes = tuple(range(x.ndim))
    operands = (x, replaced(axes, axis, x.ndim), indices, axes)
    meta = np.empty((0,) * x.ndim, x.dtype)
    return da.blockwise(np.take_along_axis, axes, *operands, concatenate=True, meta=meta, axis=axis)


def _pick(x, key, axis, indices, xp):
    """Index `x` with `indices` at one place of `key`. Torch's `take` would raise no IndexError."""
    size = x.shape[axis]

    # JAX and Dask do not check. This is local, so that it is pickled whole for Dask's workers.
    def checked(values):
        outside = values[(values < -size) | (values >= size)]
        if outside.size:
            raise IndexError(f"index {outside[0]} is out of range for axis {axis} of size {size}")
        return values

    if is_dask_array(x):
        indices = indices.map_blocks(checked, meta=indices)
    key[axis] = xp.astype(indices, index_dtype(xp), copy=False)
    if not is_jax_array(x):
        return x[tuple(key)]

    import jax

    if not isinstance(indices, jax.core.Tracer):
        checked(np.asarray(indices))
    return x.at[tuple(key)].get(mode="fill")


# Each adds into a buffer with one place to spare, which takes what goes to position -1.


def _numpy_scatter_add(values, positions, like):
    total = np.zeros(like.size + 1, values.dtype)
    np.add.at(total, positions.ravel(), np.broadcast_to(values, positions.shape).ravel())
    return total[:-1].reshape(like.shape)


def _torch_scatter_add(values, positions, like):
    size = like.numel()
    places = positions.long().flatten() % (size + 1)
    total = values.new_zeros(size + 1).index_add(0, places, values.expand_as(positions).flatten())
    return total[:-1].reshape(like.shape)


def _jax_scatter_add(values, positions, like, *, xp):
    return xp.zeros(like.size + 1, values.dtype).at[positions].add(values)[:-1].reshape(like.shape)


scatter_add = {"numpy": _numpy_scatter_add, "torch": _torch_scatter_add, "jax": _jax_scatter_add}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
