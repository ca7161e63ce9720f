"""Linear systems

Solutions, inverses and ranks. These run each framework's own LAPACK routines, in single or double
precision.
"""

import numpy as np
from _cases import cases, on
from _matrices import (
    FACTORABLE,
    MATRICES,
    SQUARE,
    adjoint,
    decl_linalg,
    finite_only,
    floating,
    largest,
    square_size,
)
from _precision import INTEGER_OR_REAL, dtype_of
from _scaling import scale_for
from _sizes import differ

from opdsl.dsl import Doc, decl_raw_opr
from opdsl.runtime.core.shapes import broadcast

SINGULAR = """If elimination meets a pivot of exactly zero, the call raises the framework's
    ``LinAlgError``. JAX cannot, and gives infinities or NaN. A matrix that is singular only up to
    rounding gives huge numbers with no correct digit: :func:`linalg.matrix_rank` tells, and
    :func:`linalg.pinv` copes.
    """


def solve_shape(x1, x2):
    """``(..., n, n), (..., n, k) -> (..., n, k)``, or ``(..., n, n), (n) -> (..., n)``."""
    if not x2 or differ(square_size(x1), x2[-2:][0]):
        raise ValueError(f"x2 must have as many rows as x1, got shapes {x1} and {x2}")
    return (*broadcast(x1[:-2], x2[:-2]), *x2[-2:])


def solve(x1, x2, *, xp):
    if x2.ndim == 1:
        return solve(x1, x2[:, None], xp=xp)[..., 0]
    # With one dimension fewer than x1, PyTorch may take x2 for a stack of vectors.
    # Its vmap needs equal ranks too.
    x1, x2 = x1[(None,) * (x2.ndim - x1.ndim)], x2[(None,) * (x1.ndim - x2.ndim)]
    return xp.linalg.solve(floating(x1, xp), floating(x2, xp))


decl_linalg(
    "solve",
    solve,
    desc=f"""Find ``y`` such that ``x1 @ y`` is ``x2``. The leading axes broadcast.

    {SINGULAR}""",
    inputs=[
        Doc("x1", "Matrices of shape ``(..., n, n)``. Integers become ``float64``."),
        Doc("x2", "Right-hand sides of shape ``(..., n, k)``, or one vector of ``n``."),
    ],
    shape=solve_shape,
    grad={
        # Two formulas, so that the one for x2 reads no result, which shows that it is linear in x2.
        "x1": """(
            -_solve_transposed(x1, grad, True)[..., None] * result[..., None, :] if x2.ndim == 1
            else -matmul(_solve_transposed(x1, grad, False), matrix_transpose(result))
        )""",
        "x2": "_solve_transposed(x1, grad, x2.ndim == 1)",
    },
    reference="_references.algebra:solve",
    samples=cases(
        on((3, 3), (3, 2)),
        on((2, 3, 3), (3,)),
        on((2, 2, 2), (2, 2)),
        on((2, 2), (3, 2, 1)),
        on((0, 0), (0, 2)),
    ),
    examples="""
    >>> linalg.solve(np.array([[2, 0], [1, 1]]), np.array([2, 4]))
    array([1., 3.])
    """,
    see_also=["linalg.inv", "linalg.pinv"],
)

decl_raw_opr(
    "_solve_transposed",
    desc="Solve with the transpose of ``a``.",
    inputs=["a", "b", Doc("vector", "Whether ``b`` holds vectors.", "bool", "False")],
    body=[
        "found = linalg.solve(matrix_transpose(a), b[..., None] if vector else b)",
        "output = found[..., 0] if vector else found",
    ],
    samples=cases(on((3, 3), (3, 2))),
)

decl_linalg(
    "inv",
    lambda x, *, xp: xp.linalg.inv(floating(x, xp)),
    desc=f"""Invert square matrices.

    {SINGULAR}""",
    inputs=[SQUARE],
    shape="(..., n, n) -> (..., n, n)",
    grad={"x": "-matmul(matmul(matrix_transpose(result), grad), matrix_transpose(result))"},
    reference="_references.algebra:inv",
    samples=cases(on((3, 3)), on((2, 2, 2)), on((0, 0))),
    examples="""
    >>> linalg.inv(np.array([[2, 0], [1, 1]]))
    array([[ 0.5,  0. ],
           [-0.5,  1. ]])
    """,
    see_also=["linalg.solve", "linalg.pinv"],
)

WITH_TOLERANCE = {
    "inputs": [
        MATRICES,
        Doc(
            "rtol",
            """A singular value counts as zero unless it exceeds this times the largest. A number,
            or one for each matrix. By default, ``max(m, n)`` times the dtype's epsilon.""",
            default="None",
        ),
    ],
    "dtypes": {"x": FACTORABLE, "rtol": INTEGER_OR_REAL},
    "samples": cases(
        on((3, 2)),
        on((2, 2, 3)),
        on((3, 3)),
        on(np.array([[3.0, 1.0], [1.0, 1.0], [0.5, 0.0]]), np.array(0.5)),
        on((2, 3, 3), np.array([1e-4, 0.9])),
        on((0, 2)),
    ),
}


def kept(values, x, rtol, xp):
    """Which singular values count."""
    if rtol is None:
        default = max(x.shape[-2:]) * float(np.finfo(dtype_of(values)).eps)
        return values > default * largest(values, xp)
    return values > xp.astype(rtol, values.dtype)[..., None] * largest(values, xp)


def scaled(x, xp):
    """`x * scale` and that scale, with which the largest singular value cannot overflow."""
    x = floating(x, xp)
    scale = scale_for(largest(xp.abs(x), xp, (-2, -1)), xp)
    return x * scale, scale


def pinv(x, rtol, *, xp):
    x, scale = scaled(x, xp)
    u, s, vh = finite_only(lambda x, *, xp: xp.linalg.svd(x, full_matrices=False))(x, xp=xp)
    counts = (kept(s, x, rtol, xp) & (s != 0))[..., None]
    rows = xp.where(counts, adjoint(u, xp) / xp.where(counts, s[..., None], 1), 0)
    return xp.matmul(adjoint(vh, xp), rows) * scale


decl_linalg(
    "pinv",
    pinv,
    desc="""The Moore-Penrose pseudo-inverse, which gives least-squares solutions of least norm.

    Singular matrices and repeated singular values are fine. A matrix that is not finite gives NaN.
    """,
    shape="(..., m, n), (...) -> (..., n, m)",
    grad={
        "x": Doc(
            "_pinv_backward(grad, conj(x), conj(result)) if rtol is None else"
            " _pinv_backward(grad, conj(x), conj(result)) + _cutoff_backward(grad, conj(x), rtol)",
            "The number of singular values that count is held fixed; where it changes, the result "
            "jumps. With ``rtol``, a second derivative is NaN where :func:`linalg.svd` has none.",
        ),
        "rtol": None,
    },
    reference="_references.algebra:pinv",
    examples="""
    >>> linalg.pinv(np.array([[2, 0], [0, 0], [0, 0]]))
    array([[0.5, 0. , 0. ],
           [0. , 0. , 0. ]])
    """,
    see_also=["linalg.inv", "linalg.svd", "linalg.matrix_rank"],
    **WITH_TOLERANCE,
)

decl_raw_opr(
    "_pinv_backward",
    desc="The adjoint of ``linalg.pinv``, if the singular values that it drops are zero.",
    inputs=["dp", "x", "p"],
    body=[
        "ph, dh = _dagger(p), _dagger(dp)",
        "left = matmul(dh, matmul(p, ph))",
        "right = matmul(ph, matmul(p, dh))",
        "left, right = left - matmul(x, matmul(p, left)), right - matmul(right, matmul(p, x))",
        "# At full rank these are rounding errors, times the square of the condition number.",
        "rank = sum(real(x * matrix_transpose(p)), axis=(-2, -1), keepdims=True) + 0.5",
        "rows, columns = (sum(ones_like(real(x)), axis=i, keepdims=True) for i in (-2, -1))",
        "output = where(rank > rows, 0, left) + where(rank > columns, 0, right)",
        "output = output - matmul(ph, matmul(dp, ph))",
    ],
    samples=cases(on((2, 3), (3, 2), (2, 3))),
)

decl_raw_opr(
    "_cutoff_backward",
    desc="What the dropped singular values add to that adjoint, as their vectors turn.",
    inputs=["dp", "x", "rtol"],
    body=[
        "u, s, vh = _svd(x, full_matrices=False)",
        "top = linalg.vector_norm(s, axis=-1, keepdims=True, ord=float('inf'))",
        "kept = s > astype(rtol, s.dtype)[..., None] * top",
        "mixed = kept[..., None] & ~kept[..., None, :]",
        "large = where(mixed, s[..., None], 1)",
        "ratio = where(mixed, s[..., None, :], 0) / large",
        "weight = ratio / (1 - ratio * ratio) / large / large",
        "w = matmul(vh, matmul(dp, u))",
        "inner = w * (weight + matrix_transpose(weight))",
        "inner = inner + _dagger(w) * (weight * ratio + matrix_transpose(weight * ratio))",
        "output = matmul(u, matmul(inner, vh))",
    ],
    samples=cases(on((2, 2), np.array([[3.0, 1.0], [1.0, 1.0]]), np.array(0.5))),
)


def matrix_rank(x, rtol, *, xp):
    x, _ = scaled(x, xp)
    values = finite_only(lambda x, *, xp: xp.linalg.svdvals(x))(x, xp=xp)
    rank = xp.sum(kept(values, x, rtol, xp), axis=-1)
    return xp.where(xp.any(xp.isnan(values), axis=-1), -1, rank)


decl_linalg(
    "matrix_rank",
    matrix_rank,
    desc="""Count the singular values of each matrix that are not negligible.

    A matrix that is not finite has no rank, and gives -1.
    """,
    shape="(..., m, n), (...) -> (...)",
    out_dtype="int64",
    grad={"x, rtol": None},
    reference="_references.algebra:matrix_rank",
    examples="""
    >>> linalg.matrix_rank(np.array([[1, 2], [2, 4]]))
    array(1)
    """,
    see_also=["linalg.svdvals", "linalg.pinv"],
    **WITH_TOLERANCE,
)
