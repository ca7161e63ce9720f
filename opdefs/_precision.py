"""The dtype that a kernel computes in, the same on every backend."""

import functools

import numpy as np

from opdsl.runtime.core.backends import type_of
from opdsl.runtime.core.dtypes import is_inexact

INTEGER_OR_REAL = ("integral", "real floating")
REAL = ("bool", *INTEGER_OR_REAL)
NUMBER = ("bool", "numeric")
FLOATING = ("real floating", "complex floating")


def dtype_of(x):
    """Any backend's dtype, as NumPy's."""
    return type_of(x).dtype


def cast(x, dtype, xp):
    """Cast to a NumPy dtype, or to the one that stands in for it, as in 32-bit JAX."""
    if dtype_of(x) == dtype:
        return x
    return xp.astype(x, xp.result_type(getattr(xp, dtype.name, dtype)))


def smallest_float(*dtypes):
    """That of the input; for booleans and integers, the smallest floating one that holds them."""
    return dtypes[0] if is_inexact(dtypes[0]) else np.promote_types(dtypes[0], np.float16)


def default_float(*dtypes, **fields):
    """That of the input, or ``float64`` for booleans and integers."""
    return dtypes[0] if is_inexact(dtypes[0]) else np.dtype(np.float64)


def is_half(x):
    return x.dtype.itemsize == 2 and is_inexact(dtype_of(x))


def widened(kernel):
    """Run a kernel in float32 if its first input is a 16-bit float, and round once at the end."""

    @functools.wraps(kernel)
    def run(x, *others, xp, **fields):
        if not is_half(x):
            return kernel(x, *others, **fields, xp=xp)
        return xp.astype(kernel(xp.astype(x, xp.float32), *others, **fields, xp=xp), x.dtype)

    return run
