"""The rules and kernels that the Fourier transforms share."""

import math
from typing import NamedTuple

import numpy as np
from _portable import fresh, per_block_on_dask
from _precision import cast, dtype_of
from array_api_compat import device, is_torch_array
from numpy.lib.array_utils import normalize_axis_tuple

from opdsl.runtime.core.dtypes import is_inexact
from opdsl.runtime.core.shapes import known


def complex_dtype(x, **fields):
    """``complex64`` for floating inputs of single precision or less, and else ``complex128``."""
    return np.promote_types(x, np.complex64) if is_inexact(x) else np.dtype(np.complex128)


def real_dtype(x, **fields):
    """``float32`` for floating inputs of single precision or less, and else ``float64``."""
    return np.finfo(complex_dtype(x)).dtype


def requested(ndim, *, s=None, axes=None, n=None, axis=None, norm=None):
    """The length asked for along each transformed axis, or -1, from either kind of fields."""
    if axis is not None:
        s, axes = None if n is None else (n,), (axis,)
    if axes is None:
        axes = range(-(ndim if s is None else len(s)), 0)
    axes = normalize_axis_tuple(axes, ndim)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s and axes must have one length, got {len(s)} and {len(axes)}")
    return dict(zip(axes, s or (-1,) * len(axes), strict=True))


class Transform(NamedTuple):
    """`half` is the side with only half of a symmetric spectrum: "input", "output" or None."""

    name: str
    half: str | None

    def lengths(self, shape, fields):
        """The length of the signal along each transformed axis."""
        asked = requested(len(shape), **fields)
        if self.half and not asked:
            raise ValueError("needs an axis to transform")
        found = {axis: shape[axis] if n == -1 else n for axis, n in asked.items()}
        if self.half == "input" and asked[last := list(asked)[-1]] == -1:
            found[last] = 2 * (shape[last] - 1)
        for axis, n in found.items():
            if known(n) and n < 1:
                raise ValueError(f"the signal needs a point along axis {axis}, but would have {n}")
        return found

    def shape(self, x, **fields):
        sizes = self.lengths(x, fields)
        if self.half == "output":
            last = list(sizes)[-1]
            sizes[last] = sizes[last] // 2 + 1
        return tuple(sizes.get(axis, size) for axis, size in enumerate(x))

    def dtype(self, x):
        return (real_dtype if self.half == "input" else complex_dtype)(x)

    def compute(self, x, *, xp, **fields):
        lengths = self.lengths(x.shape, fields)
        x = cast(x, (real_dtype if self.half == "output" else complex_dtype)(dtype_of(x)), xp)
        if 0 in x.shape:  # which PyTorch refuses
            zeros = xp.zeros(self.shape(x.shape, **fields), dtype=x.dtype, device=device(x))
            return cast(zeros.real, self.dtype(dtype_of(x)), xp)
        if not lengths:
            return fresh(x, xp)
        if "s" in fields:  # The libraries differ on -1, and on `s` without `axes`.
            fields |= {"s": tuple(lengths.values()), "axes": tuple(lengths)}
        result = getattr(xp.fft, self.name)(x, **fields)
        return result.resolve_conj() if is_torch_array(result) else result  # `ihfft` is lazy

    def on_dask(self, x, **fields):
        """Only the transformed axes are made whole."""
        from dask.array import blockwise

        axes = requested(x.ndim, **fields)
        shape = self.shape(x.shape, **fields)
        new = {x.ndim + axis: shape[axis] for axis in axes}
        kept = [x.ndim * (axis in axes) + axis for axis in range(x.ndim)]
        if not math.isnan(x.size) and x.size:
            x = x.rechunk(dict.fromkeys(axes, -1))
        meta = np.empty((0,) * x.ndim, self.dtype(x.dtype))

        def run(block):
            return self.compute(np.asarray(block), **fields, xp=np)

        indices = tuple(range(x.ndim))
        return blockwise(run, kept, x, indices, new_axes=new, concatenate=True, meta=meta)

    def kernels(self):
        return {**per_block_on_dask(self.compute), "dask": self.on_dask}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
