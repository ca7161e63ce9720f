"""Norms

The lengths of vectors and matrices. A norm is right also where the powers inside it would overflow
or vanish. That of no elements is zero, or infinite for a negative order.
"""

import math
from typing import Literal

import numpy as np
from _cases import cases, on
from _matrices import floating, largest, real_float
from _precision import widened
from _reducing import AXIS, KEEPDIMS, axes_of, extremum, reduced_shape
from _scaling import scale_for

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr

ORDER = Field("ord", float, 2.0, "The order :math:`p`: any number, ``inf`` or ``-inf``.")


def extreme(sizes, axis, ord, xp):
    """The magnitude that dominates a norm of this order."""
    if ord > 0:
        return largest(sizes, xp, axis)
    if 0 in sizes.shape:
        return largest(sizes, xp, axis) + math.inf
    return extremum("min")(sizes, axis=axis, keepdims=True, xp=xp)


def norm_of_sizes(sizes, axis, ord, xp):
    def total(x):
        return xp.sum(x, axis=axis, keepdims=True)

    if ord in (0, 1):
        return total(sizes if ord else xp.astype(sizes != 0, sizes.dtype))
    top = extreme(sizes, axis, ord, xp)
    if math.isinf(ord):
        return top
    scale = scale_for(top, xp)
    if ord == 2:
        return xp.sqrt(total(xp.square(sizes * scale))) / scale
    decided = (top == 0) | xp.isinf(top)
    sizes, unit = xp.where(decided, 1, sizes), xp.where(decided, 1, top)
    # Scaled, since JAX divides by way of the reciprocal, which is zero for the largest numbers.
    powers = (sizes * scale / (unit * scale) if ord > 0 else unit / sizes) ** abs(ord)
    return xp.where(decided, top, xp.where(decided, 1, total(powers)) ** (1 / ord) * unit)


def vector_norm(x, *, axis, keepdims, ord, xp):
    if math.isnan(ord):
        raise ValueError("ord must not be NaN")
    # A last axis of one, since PyTorch reads no axes as all of them.
    axes = (*axes_of(axis, x.ndim), x.ndim)
    measure = widened(lambda sizes, *, xp: norm_of_sizes(sizes, axes, ord, xp))
    found = measure(xp.abs(floating(x, xp))[..., None], xp=xp)
    return xp.squeeze(found, axis=-1 if keepdims else axes)


def norm_dtype(x, **fields):
    """The real dtype with the input's precision, or ``float64`` for integers."""
    return x if x.name == "bfloat16" else real_float(x)


decl_opr(
    "LinalgVectorNorm",
    pyname="linalg.vector_norm",
    desc=r"""The norm of the elements along some axes: :math:`(\sum_i |x_i|^p)^{1/p}`.

    The order ``inf`` gives the largest magnitude, ``-inf`` the smallest, and 0 counts the elements
    that are not zero.
    """,
    inputs=[Doc("x", "The vectors. Integers become ``float64``.")],
    params=[AXIS, KEEPDIMS, ORDER],
    kernel=vector_norm,
    shape=reduced_shape,
    dtypes="numeric",
    out_dtype=norm_dtype,
    grad={
        "x": Doc(
            "_spread(grad, x, axis=axis, keepdims=keepdims) * _norm_slope("
            "x, _spread(result, x, axis=axis, keepdims=keepdims), axis=axis, ord=ord)",
            "Zero where the norm is zero, and at an element that is zero. For an infinite order, "
            "elements that tie share the gradient equally.",
        )
    },
    complex_grad=True,
    reference="numpy.linalg:vector_norm",
    samples=cases(
        on((2, 3)),
        on((2, 3), axis=1, ord=3),
        on((2, 3, 2), axis=(0, -1), ord=1, keepdims=True),
        on((2, 3), axis=0, ord=math.inf),
        on((2, 3), axis=0, ord=-math.inf),
        on((3,), ord=-1.5),
        on((3,), ord=0),
        on((2,), axis=()),
        on(()),
        on((2, 0), axis=1),
    ),
    examples="""
    >>> linalg.vector_norm(np.array([3e200, 4e200])) / 1e200
    np.float64(5.0)
    """,
    see_also=["linalg.matrix_norm", "hypot"],
)

decl_raw_opr(
    "_norm_slope",
    desc="The slope of a norm, which is given with the shape of ``x``.",
    inputs=["x", "norm"],
    params=[AXIS, ORDER],
    body=[
        "x, norm = _widened(x), _widened(norm)",
        "if ord == 2:  # smooth at an element that is zero, as abs and sign are not",
        "    output = conj(x) / where(norm == 0, 1, norm) * (norm != 0)",
        "elif ord in (float('inf'), -float('inf')):",
        "    top = linalg.vector_norm(abs(x), axis=axis, keepdims=True, ord=ord)",
        "    taken = astype((abs(x) == top) | isnan(x), norm.dtype)",
        "    output = conj(sign(x)) * (taken / sum(taken, axis=axis, keepdims=True))",
        "elif ord in (0, 1):",
        "    output = conj(sign(x)) * ord",
        "else:",
        "    flat = (x == 0) | (norm == 0)",
        "    ratio = where(flat, 1, abs(x)) / where(flat, 1, norm)",
        "    output = where(flat, 0, conj(sign(x)) * pow(ratio, ord - 1))",
    ],
    samples=cases(on((3,), np.full(3, 2.0)), on((3,), np.full(3, 2.0), ord=3)),
)

decl_raw_opr(
    "linalg_matrix_norm",
    pyname="linalg.matrix_norm",
    desc="""The norm of each matrix.

    ================= ====================================================
    ``ord``           Norm
    ================= ====================================================
    ``"fro"``         The square root of the sum of the squared magnitudes
    ``"nuc"``         The sum of the singular values
    2, -2             The largest or smallest singular value
    1, -1             The largest or smallest sum of a column's magnitudes
    ``inf``, ``-inf`` The largest or smallest sum of a row's magnitudes
    ================= ====================================================

    Where singular values repeat or are zero, ``"nuc"``, 2 and -2 may have a kink. The gradient is
    then a subgradient: see :func:`linalg.svdvals`.
    """,
    inputs=[Doc("x", "Matrices of shape ``(..., m, n)``. Integers become ``float64``.")],
    params=[
        Field("keepdims", bool, False, "Whether the last two axes stay, with size one."),
        Field("ord", float | Literal["fro", "nuc"], "fro", "Which norm."),
    ],
    body=[
        "inf = float('inf')",
        "if ord == 'fro':",
        "    output = linalg.vector_norm(x, axis=(-2, -1))",
        "elif ord in ('nuc', 2, -2):",
        "    order = 1 if ord == 'nuc' else ord * inf",
        "    output = linalg.vector_norm(linalg.svdvals(x), axis=-1, ord=order)",
        "elif ord in (1, -1, inf, -inf):",
        "    sums = linalg.vector_norm(x, axis=-2 if ord in (1, -1) else -1, ord=1)",
        "    output = linalg.vector_norm(sums, axis=-1, ord=ord * inf)",
        "else:",
        "    raise ValueError(f'ord must be fro, nuc, 1, -1, 2, -2, inf or -inf, got {ord}')",
        "output = output[..., None, None] if keepdims else output",
    ],
    reference="_references.algebra:matrix_norm",
    samples=cases(
        on((2, 3)),
        *(on((2, 3, 2), ord=ord) for ord in (1, -1, 2, -2, math.inf, -math.inf)),
        on((2, 0)),
    ),
    examples="""
    >>> linalg.matrix_norm(np.array([[1, -2], [3, 4]]), ord=1)
    array(6.)
    """,
    see_also=["linalg.vector_norm", "linalg.svdvals"],
)
