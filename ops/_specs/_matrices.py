"""What the operators of the linalg extension share."""

import functools

import numpy as np
from _portable import count_up, per_block_on_dask, surround
from _precision import cast, default_float, dtype_of
from _reducing import extremum
from _sizes import common
from array_api_compat import device

from opdsl.dsl import Doc, decl_opr
from opdsl.runtime.core.shapes import known

FLOATS = ("float32", "float64", "complex64", "complex128")  # all that LAPACK has
FACTORABLE = ("integral", *FLOATS)

MATRICES = Doc("x", "Matrices of shape ``(..., m, n)``. Integers become ``float64``.")
SQUARE = Doc("x", "Matrices of shape ``(..., n, n)``. Integers become ``float64``.")


def decl_linalg(name, kernel, **keywords):
    """Declare `linalg.NAME`, or a private operator, whose kernel needs whole matrices."""
    defaults = {
        "pyname": name if name.startswith("_") else f"linalg.{name}",
        "kernel": per_block_on_dask(kernel),
        "dtypes": FACTORABLE,
        "out_dtype": default_float,
    }
    if any(keywords["grad"].values()):
        defaults["complex_grad"] = True
    decl_opr(f"Linalg{name.title().replace('_', '')}", **defaults | keywords)


def real_float(*dtypes, **fields):
    """The real dtype with the input's precision, or ``float64`` for integers."""
    return np.finfo(default_float(*dtypes)).dtype


def complex_float(*dtypes, **fields):
    """The complex dtype with the input's precision, or ``complex128`` for integers."""
    return np.promote_types(default_float(*dtypes), np.complex64)


def matrix_sizes(x):
    """From a shape: the leading sizes, the rows, the columns and the lesser of those two."""
    if len(x) < 2:
        raise ValueError(f"x must have at least 2 dimensions, got shape {x}")
    *batch, m, n = x
    return batch, m, n, min(m, n) if known(m) and known(n) else None


def square_size(x):
    _, m, n, _ = matrix_sizes(x)
    return common([m, n], lambda: f"the matrices must be square, got shape {x}")


def floating(x, xp):
    return cast(x, default_float(dtype_of(x)), xp)


def adjoint(x, xp):
    return xp.conj(xp.matrix_transpose(x))


def hermitian_part(x, xp):
    """Exactly `x` if that is Hermitian, even where `x + x` would overflow."""
    return x + (adjoint(x, xp) - x) / 2


def on_diagonal(x, xp, offset=0):
    """A mask of one diagonal of the matrices `x`."""
    rows, columns = (count_up(size, x, xp) for size in x.shape[-2:])
    return rows[:, None] + offset == columns


def resized(x, axis, size, xp):
    """Cut one of the last two axes to a size, or fill it up with zeros."""
    x = x[..., :size] if axis == -1 else x[..., :size, :]
    return surround(x, axis, (0, size - x.shape[axis]), 0, xp)


def finite_only(kernel):
    """Give NaN for a matrix that is not finite, where LAPACK may raise, or return numbers."""

    @functools.wraps(kernel)
    def run(x, *others, xp, **fields):
        x = floating(x, xp)
        finite = xp.all(xp.isfinite(x), axis=(-2, -1))

        def spoil(y):
            mask = xp.reshape(finite, (*finite.shape, *[1] * (y.ndim - finite.ndim)))
            return xp.where(mask, y, xp.full((), xp.nan, dtype=y.dtype, device=device(y)))

        found = kernel(xp.where(finite[..., None, None], x, 0), *others, **fields, xp=xp)
        return tuple(map(spoil, found)) if isinstance(found, tuple) else spoil(found)

    return run


def phase(x, xp):
    """The sign of each element, with one for zero."""
    x = xp.where(x == 0, 1, x)
    return x / xp.abs(x)


def pivots(vectors, *, xp):
    """Marks the first large element of each unit column.

    The largest would not do: symmetry often makes two equal, and rounding would then choose.
    The bound is below one, so that some element passes it, and is no simple fraction.
    """
    large = xp.abs(vectors) ** 2 * vectors.shape[-2] > 0.37
    return large & (xp.cumulative_sum(xp.astype(large, xp.int32), axis=-2) == 1)


def turns(vectors, xp):
    """The factor that makes the pivot of each unit column positive."""
    chosen = xp.sum(xp.where(pivots(vectors, xp=xp), vectors, 0), axis=-2, keepdims=True)
    return xp.conj(phase(chosen, xp))


def largest(sizes, xp, axis=-1):
    """The largest of some magnitudes, or zero if there are none. The axes stay."""
    if 0 in sizes.shape:
        return xp.sum(sizes, axis=axis, keepdims=True)
    return extremum("max")(sizes, axis=axis, keepdims=True, xp=xp)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
