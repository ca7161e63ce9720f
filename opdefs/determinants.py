"""Determinants

The determinant, and its logarithm for matrices whose determinant would overflow or vanish.
"""

import numpy as np
from _cases import cases, on
from _matrices import (
    FLOATS,
    SQUARE,
    decl_linalg,
    finite_only,
    floating,
    largest,
    on_diagonal,
    real_float,
)
from _onnx import exporting
from _precision import default_float
from array_api_compat import is_numpy_array

from opdsl.dsl import Doc, decl_raw_opr

SAMPLES = cases(on((3, 3)), on((2, 4, 4)), on((1, 1)), on((0, 0)))


def det(x, *, xp):
    x = floating(x, xp)
    if is_numpy_array(x) or exporting(x):  # ONNX has no slogdet
        return xp.linalg.det(x)
    # As NumPy does. PyTorch's product of the pivots may vanish or overflow on the way, and JAX's
    # formulas for up to three rows cancel.
    sign, logabsdet = xp.linalg.slogdet(x)
    return sign * xp.exp(logabsdet)


decl_linalg(
    "det",
    det,
    desc="The determinant. That of a singular matrix is zero, up to rounding.",
    inputs=[SQUARE],
    shape="(..., n, n) -> (...)",
    grad={
        "x": Doc(
            "grad[..., None, None] * _cofactors(x)",
            "The cofactors. The first and second derivatives are right at singular matrices too, "
            "and higher ones are NaN there.",
        )
    },
    reference="_references.algebra:det",
    samples=SAMPLES,
    examples="""
    >>> linalg.det(np.array([[2, 1], [0, 1]]))
    array(2.)
    """,
    see_also=["linalg.slogdet"],
)


def slogdet(x, *, xp):
    sign, logabsdet = xp.linalg.slogdet(floating(x, xp))
    # Each library makes up another sign for a determinant that is NaN.
    return xp.where(xp.isnan(logabsdet), xp.full_like(sign, xp.nan), sign), logabsdet


decl_linalg(
    "slogdet",
    slogdet,
    desc="""The determinant as ``sign * exp(logabsdet)``.

    A singular matrix gives 0 and ``-inf``, or a very negative logarithm if rounding hides that.
    Where the logarithm is NaN, so is the sign.
    """,
    inputs=[SQUARE],
    returns=[
        Doc("sign", "1, -1 or 0; for a complex matrix, a number of magnitude 1 or 0."),
        Doc("logabsdet", "The natural logarithm of the determinant's magnitude."),
    ],
    shape="(..., n, n) -> (...), (...)",
    out_dtype=[default_float, real_float],
    grad={
        "x": Doc(
            "(grad_logabsdet + (grad_sign * sign - conj(grad_sign * sign)) / 2)[..., None, None]"
            " * matrix_transpose(_inverse_unless(x, sign == 0))",
            "The transposed inverse, or NaN where ``sign`` is zero.",
        )
    },
    reference="_references.algebra:slogdet",
    samples=SAMPLES,
    examples="""
    >>> sign, logabsdet = linalg.slogdet(np.array([[0, 1], [1, 0]]))
    >>> sign, logabsdet
    (array(-1.), array(0.))
    """,
    see_also=["linalg.det"],
)

decl_raw_opr(
    "_inverse_unless",
    desc="Invert, with NaN for the matrices that are marked ``singular``.",
    inputs=["x", "singular"],
    body=["output = _solve_unless(x, astype(_on_diagonal(x), x.dtype), singular)"],
    samples=cases(on((3, 3), np.array(False))),
)

# The derivatives of det. They come from the singular values, with no division by any.


def balancing(x, xp):
    """A function that scales rows and columns so as to even out `x` and keep its determinant.

    Without it the small singular values of a badly scaled matrix would be lost in rounding.
    """

    def roots(sizes, axis):
        """Those of the scales, which themselves may lie beyond the dtype's range."""
        top = largest(sizes, xp, axis)
        logs = xp.log(xp.where(top == 0, 1, top)) / 2
        return xp.exp(xp.sum(logs, axis=(-2, -1), keepdims=True) / max(x.shape[-1], 1) - logs)

    rows = roots(xp.abs(x), -1)
    both = rows * roots(xp.abs(x) * rows * rows, -2)
    return lambda matrix: matrix * both * both


def product_without(values, omit, xp):
    """The products of the rows `values`, each without the elements that `omit` sums."""
    zeros = xp.astype(values == 0, values.dtype)
    logs, zeros = (omit(terms) for terms in (xp.log(values + zeros), zeros))
    return xp.exp(xp.where(zeros > 0, -xp.inf, logs))


def factored(x, xp):
    """The balancing, the factors of the balanced matrix, and the phase of its determinant."""
    balanced = balancing(x, xp)
    u, s, vh = xp.linalg.svd(balanced(x), full_matrices=False)
    sign = xp.linalg.slogdet(u)[0] * xp.linalg.slogdet(vh)[0]
    return balanced, xp.conj(u), s[..., None, :], xp.conj(vh), sign[..., None, None]


@finite_only
def cofactors(x, *, xp):
    balanced, u, s, vh, sign = factored(x, xp)
    others = product_without(s, lambda t: xp.sum(t, axis=-1, keepdims=True) - t, xp)
    return balanced(sign * xp.matmul(u * others, vh))


@finite_only
def cofactor_slope(x, step, *, xp):
    balanced, u, s, vh, sign = factored(x, xp)
    same = on_diagonal(x, xp)
    pairs = product_without(
        s, lambda t: xp.where(same, -xp.inf, xp.sum(t, axis=-1, keepdims=True) - t - t.mT), xp
    )
    b = xp.matmul(xp.matmul(u.mT, balanced(step)), vh.mT)
    diagonal = xp.sum(pairs * xp.linalg.diagonal(b)[..., None, :], axis=-1, keepdims=True)
    inner = xp.where(same, diagonal, -pairs * b.mT)
    return balanced(sign * xp.matmul(xp.matmul(u, inner), vh))


decl_linalg(
    "_cofactors",
    cofactors,
    desc="The slope of the determinant.",
    inputs=["x"],
    shape="(..., n, n) -> (..., n, n)",
    dtypes=FLOATS,
    grad={"x": "_cofactor_slope(x, grad)"},
    samples=SAMPLES,
)

decl_linalg(
    "_cofactor_slope",
    cofactor_slope,
    desc="How the cofactors change along ``step``: the determinant's Hessian times it.",
    inputs=["x", "step"],
    shape="(..., n, n), (..., n, n) -> (..., n, n)",
    dtypes=FLOATS,
    grad={"x": "_cofactor_curvature(x, step, grad)", "step": "_cofactor_slope(x, grad)"},
    samples=cases(on((3, 3), (3, 3)), on(np.eye(3) + 1, (2, 3, 3))),
)

decl_raw_opr(
    "_cofactor_curvature",
    desc="The determinant's third derivative, along two steps.",
    inputs=["x", "first", "second"],
    body=[
        "s = linalg.svdvals(x)",
        "singular = any(_is_noise(s, s[..., :1]), axis=-1)",
        "inverse = _inverse_unless(x, singular)",
        "a, b = matmul(inverse, first), matmul(inverse, second)",
        "both = matmul(a, b) + matmul(b, a)",
        "ta, tb, tboth = [linalg.trace(each)[..., None, None] for each in (a, b, both)]",
        "inner = matmul(both - tb * a - ta * b, inverse) + (ta * tb - tboth / 2) * inverse",
        "output = linalg.det(x)[..., None, None] * matrix_transpose(inner)",
    ],
    samples=cases(on((3, 3), (3, 3), (3, 3))),
)
