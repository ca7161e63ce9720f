"""Triangular factors

The Cholesky and QR factorizations. The triangle's diagonal is real and not negative, so for a
matrix of full rank every backend gives the same factors.
"""

from typing import Literal

import numpy as np
from _cases import cases, on
from _matrices import (
    MATRICES,
    SQUARE,
    adjoint,
    decl_linalg,
    floating,
    hermitian_part,
    matrix_sizes,
    phase,
    turns,
)
from _precision import default_float

from opdsl.dsl import Doc, Field, decl_raw_opr

DEFINITE = np.array([[4.0, 1.0, -0.5], [1.0, 3.0, 0.3], [-0.5, 0.3, 2.0]])


def cholesky(x, *, upper, xp):
    lower = xp.linalg.cholesky(hermitian_part(floating(x, xp), xp))
    return adjoint(lower, xp) if upper else lower


decl_linalg(
    "cholesky",
    cholesky,
    desc=r"""Factor Hermitian positive definite matrices as :math:`L L^H`, with :math:`L` lower.

    Both triangles are read: what is factored is :math:`(x + x^H) / 2`. If that is singular or
    indefinite, the call raises the framework's ``LinAlgError``. JAX cannot, and gives NaN.
    """,
    inputs=[SQUARE],
    params=[Field("upper", bool, False, "Whether to give :math:`L^H` instead.")],
    shape="(..., n, n) -> (..., n, n)",
    grad={
        "x": Doc(
            "_cholesky_backward(_dagger(grad), matrix_transpose(result)) if upper"
            " else _cholesky_backward(grad, conj(result))",
            "It is Hermitian, so a step along it keeps ``x`` so.",
        )
    },
    reference="_references.algebra:cholesky",
    samples=cases(on(DEFINITE), on(np.stack([DEFINITE, DEFINITE + 1]), upper=True), on((0, 0))),
    examples="""
    >>> linalg.cholesky(np.array([[4, 2], [2, 10]]))
    array([[2., 0.],
           [1., 3.]])
    """,
    see_also=["linalg.solve", "linalg.eigh"],
)

decl_raw_opr(
    "_cholesky_backward",
    desc="The adjoint of ``linalg.cholesky``.",
    inputs=["dl", "lower"],
    body=[
        "upper = _dagger(lower)",
        "half = linalg.solve(upper, _mirror_lower(matmul(upper, tril(dl))))",
        "whole = linalg.solve(upper, _dagger(half))",
        "output = (whole + _dagger(whole)) / 4",
    ],
    samples=cases(on((3, 3), np.tril(DEFINITE))),
)


def qr_shape(x, *, mode):
    """``(..., m, k)`` and ``(..., k, n)``: ``k`` is ``min(m, n)``, or ``m`` if complete."""
    batch, m, n, least = matrix_sizes(x)
    k = m if mode == "complete" else least
    return [(*batch, m, k), (*batch, k, n)]


def qr(x, *, mode, xp):
    q, r = xp.linalg.qr(floating(x, xp), mode=mode)
    # LAPACK's signs jump at every triangular matrix, such as the identity.
    signs = phase(xp.linalg.diagonal(r), xp)[..., None, :]
    signs = xp.concat([signs, turns(q[..., signs.shape[-1] :], xp)], axis=-1)
    return q * signs, xp.triu(r * adjoint(signs, xp))


decl_linalg(
    "qr",
    qr,
    desc="""Factor matrices as ``Q @ R``: orthonormal columns times an upper triangle.

    The diagonal of ``R`` is not negative, where NumPy's own function leaves the signs to LAPACK. A
    singular matrix has factors too, but they are not unique, and backends may differ.
    """,
    inputs=[MATRICES],
    params=[
        Field("mode", Literal["reduced", "complete"], "reduced", "If complete, ``Q`` is square.")
    ],
    returns=[Doc("Q", "The orthonormal columns."), Doc("R", "The upper triangle.")],
    shape=qr_shape,
    out_dtype=[default_float, default_float],
    grad={
        "x": Doc(
            "_qr_backward(grad_Q, grad_R, conj(x), conj(Q), conj(R), mode == 'complete')",
            "NaN if the first ``min(m, n)`` columns are dependent, up to rounding. Also NaN if it "
            "reaches the columns that ``complete`` adds and they are several, and so arbitrary.",
        )
    },
    samples=cases(
        on((3, 2)), on((2, 3, 3)), on((2, 4)), on((4, 2)), on((2, 3), mode="complete"), on((0, 2))
    ),
    examples="""
    >>> linalg.qr(np.array([[3, 5], [4, 0]])).R
    array([[5., 3.],
           [0., 4.]])
    """,
    see_also=["linalg.svd", "linalg.cholesky"],
)

decl_raw_opr(
    "_qr_backward",
    desc="The adjoint of ``linalg.qr``. The columns past a square only multiply ``q``.",
    inputs=["dq", "dr", "x", "q", "r", Doc("complete", "Whether ``q`` is.", "bool", "False")],
    body=[
        "diagonal = linalg.diagonal(r)",
        "if complete:",
        "    dq, q = _fold_complement(dq, q, diagonal), _resize(q, diagonal)",
        "    dr, r = [_resize(each, diagonal[..., None], axis=-2) for each in (dr, r)]",
        "square = _resize(r, q)",
        "beyond = where(_resize(ones_like(diagonal), r)[..., None, :] == 0, dr, 0)",
        "dq = dq + matmul(x, _dagger(beyond))",
        "inner = matmul(square, _dagger(triu(_resize(dr, q)))) - matmul(_dagger(dq), q)",
        "singular = any(_is_noise(diagonal, linalg.vector_norm(square, axis=-2)), axis=-1)",
        "first = _solve_unless(square, _dagger(dq + matmul(q, _mirror_lower(inner))), singular)",
        "output = _resize(_dagger(first), x) + matmul(q, beyond)",
    ],
    samples=cases(on((3, 3), (3, 3), (3, 3), (3, 3), np.triu(DEFINITE))),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
