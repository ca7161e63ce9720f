"""Kernels that read or add at integer indices, where the backends differ most."""

import math

import numpy as np
from _sizes import replaced
from array_api_compat import device, is_jax_array


def index_dtype(xp):
    return xp.__array_namespace_info__().default_dtypes()["indexing"]


def count_up(size, peer, xp):
    """0, 1, ... on the device of `peer`."""
    return xp.arange(size, dtype=index_dtype(xp), device=device(peer))


def positions(like, *, xp):
    return xp.reshape(count_up(math.prod(like.shape), like, xp), like.shape)


def take(x, indices, *, axis, xp):
    if axis is None:
        x, axis = xp.reshape(x, (-1,)), 0
    return _pick(x, [slice(None)] * x.ndim, axis, indices, xp)


def take_along_axis(x, indices, *, axis, xp):
    grid = [
        xp.reshape(count_up(size, x, xp), replaced((1,) * x.ndim, other, size))
        for other, size in enumerate(x.shape)
    ]
    return _pick(x, grid, axis, indices, xp)


def _pick(x, key, axis, indices, xp):
    """Index `x` with `indices` at one place of `key`. Unlike `take`, this raises IndexError."""
    key[axis] = xp.astype(indices, index_dtype(xp), copy=False)
    if not is_jax_array(x):
        return x[tuple(key)]

    import jax

    size = x.shape[axis]
    if not isinstance(indices, jax.core.Tracer):
        values = np.asarray(indices)
        for index in values[(values < -size) | (values >= size)][:1]:
            raise IndexError(f"index {index} is out of range for axis {axis} of size {size}")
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
