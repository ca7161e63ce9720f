"""Small steps of kernels that every backend can take."""

import math

import numpy as np
from _sizes import replaced
from array_api_compat import device, is_dask_array


def index_dtype(xp):
    return xp.__array_namespace_info__().default_dtypes()["indexing"]


def count_up(size, peer, xp):
    """0, 1, ... on the device of `peer`."""
    return xp.arange(size, dtype=index_dtype(xp), device=device(peer))


def fresh(x, xp):
    """A copy, where a kernel would otherwise return a view."""
    return xp.astype(x, x.dtype, copy=True)


def cut(x, axis, part):
    """Apply a slice or an int to one axis. The result is a view, and never a scalar."""
    return x[*[slice(None)] * (axis % x.ndim), part, ...]


def surround(x, axis, widths, value, xp):
    """Put borders of one value before and after `x` along an axis."""
    before, after = (
        xp.full(replaced(x.shape, axis, width), value, dtype=x.dtype, device=device(x))
        for width in widths
    )
    return xp.concat([before, x, after], axis=axis) if any(widths) else x


def reshape(x, shape, xp, copy=None):
    if not is_dask_array(x):
        return xp.reshape(x, shape, copy=copy)
    # Dask reshapes nothing that is empty, and in one step either merges axes or splits them.
    if x.size == 0:
        return xp.zeros(shape, dtype=x.dtype)
    try:
        return x.reshape(shape)
    except NotImplementedError:
        return x.ravel().reshape(shape)


def flatten(x, xp):
    return reshape(x, (math.prod(x.shape),), xp)


def per_block_on_dask(kernel):
    """A portable kernel for all but Dask, which runs it on NumPy blocks that it has made whole."""
    return {
        "numpy": lambda *arrays, **fields: kernel(*arrays, **fields, xp=np),
        "torch": kernel,
        "jax": kernel,
    }

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
