"""What operators that work along axes have in common."""

import math

import numpy as np
from _onnx import exporting
from _precision import NUMBER, cast, dtype_of
from array_api_compat import is_jax_array
from numpy.lib.array_utils import normalize_axis_tuple

from opdsl.dsl import Doc, Field, decl_opr
from opdsl.runtime.core.dtypes import kind, native
from opdsl.runtime.core.foreign import differ, numpy_dtype, surely
from opdsl.runtime.core.shapes import known

Axes = int | tuple[int, ...] | None

AXIS = Field("axis", Axes, None, "The axis or axes to reduce. ``None`` means all.")
KEEPDIMS = Field("keepdims", bool, False, "Whether each reduced axis stays, with size one.")
DTYPE = Field(
    "dtype",
    np.dtype | None,
    None,
    "The dtype to compute in. By default, booleans and integers widen to 64 bits.",
)


def axes_of(axis, ndim):
    """The axes that a field names, checked and counted from the front."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim, "axis")


def count(shape, axis):
    """How many elements go into each result of a reduction."""
    return math.prod([shape[index] for index in axes_of(axis, len(shape))])


def reduced_shape(x, *, axis, keepdims, **fields):
    """The shape of ``x`` without the reduced axes, or with ``keepdims``, with ones for them."""
    axes = axes_of(axis, len(x))
    if keepdims:
        return tuple(1 if index in axes else size for index, size in enumerate(x))
    return tuple(size for index, size in enumerate(x) if index not in axes)


def chosen_shape(x, *, axis, keepdims):
    """The shape of ``x`` without the reduced axes, unless ``keepdims``. None may be empty."""
    if any(known(x[index]) and x[index] == 0 for index in axes_of(axis, len(x))):
        raise ValueError(f"there is no element to choose along axis {axis} of shape {x}")
    return reduced_shape(x, axis=axis, keepdims=keepdims)


def same_shape(x, *others, axis, **fields):
    """The shape of the input."""
    axes_of(axis, len(x))
    return x


def broadcasts_to(shape, target):
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        surely(size == 1) or not differ(size, wanted)
        for size, wanted in pairs
        if known(size) and known(wanted)
    )


def accumulator(x, *, dtype, **fields):
    """``dtype`` if it is given. Else that of ``x``, with booleans and integers at 64 bits."""
    if dtype is None:
        return np.dtype({"b": "int64", "i": "int64", "u": "uint64"}.get(kind(x), x))
    if kind(dtype) not in "iufc" or (kind(x) == "c" and kind(dtype) != "c"):
        raise TypeError(f"cannot accumulate {x} values in dtype {dtype}")
    return native(dtype)


def accumulate(function, x, dtype, xp):
    """Apply a running or total sum or product, with the result that `accumulator` declares.

    Integers wrap alike whether signed or not, and PyTorch can only add up the signed ones.
    """
    dtype = (
        accumulator(dtype_of(x), dtype=None)
        if dtype is None
        else native(np.dtype(numpy_dtype(dtype)))
    )
    wide = np.dtype("int64") if kind(dtype) in "iu" else np.promote_types(dtype, "float32")
    return cast(function(cast(cast(x, dtype, xp), wide, xp)), dtype, xp)


def reduction(name, desc, **keywords):
    defaults = {
        "inputs": [Doc("x", "The values to reduce.")],
        "params": [AXIS, KEEPDIMS],
        "shape": reduced_shape,
        "dtypes": NUMBER,
    }
    decl_opr(name, desc=desc, **defaults | keywords)


def standard(name):
    """The standard's reduction of this name. PyTorch's ONNX exporter needs the axes spelt out."""

    def kernel(x, *, axis, xp, **fields):
        return getattr(xp, name)(x, axis=axes_of(axis, x.ndim) if exporting(x) else axis, **fields)

    return kernel


def extremum(name):
    """The standard's `max` or `min`. On the CPU, JAX's own skip NaN from 4096 elements on."""
    reduce = standard(name)

    def kernel(x, *, xp, **fields):
        found = reduce(x, **fields, xp=xp)
        if is_jax_array(x) and kind(dtype_of(x)) == "f":
            return xp.where(xp.any(xp.isnan(x), **fields), xp.nan, found)
        return found

    return kernel


def direct(ufunc):
    """NumPy's own reduction, without the Python wrappers that cost as much again."""
    return lambda x, *, axis, keepdims: ufunc.reduce(x, axis, keepdims=keepdims)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
