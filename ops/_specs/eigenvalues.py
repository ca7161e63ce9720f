r"""Eigenvalues and singular values

LAPACK leaves each vector's sign, or its phase, to chance. Here the first element with
:math:`|v_i|^2 > 0.37 / n` is positive, so backends agree and gradients hold for any use of the
vectors. A matrix that is not finite gives NaN.
"""

import numpy as np
from _cases import cases, on
from _matrices import (
    FLOATS,
    MATRICES,
    SQUARE,
    adjoint,
    complex_float,
    decl_linalg,
    finite_only,
    hermitian_part,
    matrix_sizes,
    real_float,
    turns,
)
from _portable import fresh
from _precision import cast, default_float, dtype_of

from opdsl.dsl import Doc, Field, decl_raw_opr

SQUARES = cases(on((3, 3)), on((2, 2, 2)), on((1, 1)), on((0, 0)))
ROTATION, VALUES = np.array([[0.8, -0.6], [0.6, 0.8]]), np.array([2.0, 1.0])

KINK = """Where values repeat, each alone has a kink, and its gradient depends on the basis that was
    chosen. That of a symmetric function of them, such as their sum, is right. A second derivative
    is NaN there."""
TIES = """Where values repeat, their vectors are an arbitrary basis, which may differ between
    backends and has no derivative. A gradient through the vectors is then NaN, and so is any second
    derivative. If values are equal only up to rounding, that holds for their own vectors alone."""
EIGENVECTORS = Doc("eigenvectors", "Unit columns, one for each eigenvalue.")


def decl_values(name, formula, **keywords):
    """Declare `linalg.NAME`, and `_known_NAME` for when the vectors were computed too.

    That is a node for the values alone. In one node with the vectors, their gradient would be NaN
    wherever that of the vectors is.
    """
    decl_linalg(name, grad={"x": formula}, **keywords)
    decl_linalg(
        f"_known_{name}",
        lambda x, values, *, xp: fresh(values, xp),
        desc=f"Copy ``values``, which are ``linalg.{name}(x)``.",
        inputs=["x", "values"],
        shape=lambda x, values: values,
        dtypes={"values": FLOATS},
        out_dtype="values",
        grad={"x": formula, "values": None},
        samples=cases(),  # Its inputs must move together, so only its callers can be tested.
    )


# Hermitian matrices


@finite_only
def eigh(x, *, xp):
    values, vectors = xp.linalg.eigh(hermitian_part(x, xp))
    return values, vectors * turns(vectors, xp)


decl_linalg(
    "_eigh",
    eigh,
    desc="The factors of ``linalg.eigh``.",
    inputs=["x"],
    returns=["w", "v"],
    shape="(..., n, n) -> (..., n), (..., n, n)",
    out_dtype=[real_float, default_float],
    grad={"x": "_eigh_backward(grad_w, grad_v, w, conj(v))"},
    samples=SQUARES,
)

decl_raw_opr(
    "_eigh_backward",
    desc="The adjoint of ``_eigh``.",
    inputs=["dw", "dv", "w", "v"],
    body=[
        "along = matmul(_dagger(v), _hold_phase(dv, v, vecdot(v, dv, axis=-2)))",
        "inner = _over_gap(along, w[..., None, :] - w[..., None], w, _on_diagonal(v))",
        "whole = matmul(matmul(v, inner + _undiagonal(dw, v)), _dagger(v))",
        "output = (whole + _dagger(whole)) / 2",
    ],
    samples=cases(on((2,), (2, 2), VALUES, ROTATION)),
)

decl_raw_opr(
    "_recompose",
    desc="The transpose of taking ``values`` from the matrix ``u @ diag(values) @ vh``.",
    inputs=["values", "u", "vh"],
    body=["output = matmul(conj(u) * values[..., None, :], conj(vh))"],
    samples=cases(on((2,), (3, 2), (2, 4))),
)

decl_raw_opr(
    "linalg_eigh",
    pyname="linalg.eigh",
    desc=rf"""The eigenvalues and eigenvectors of Hermitian, or real symmetric, matrices.

    Both triangles are read: what is factored is :math:`(x + x^H) / 2`, so the gradient is
    Hermitian. Singular matrices are fine. The eigenvalues have the gradient of
    :func:`linalg.eigvalsh`.

    {TIES}
    """,
    inputs=[SQUARE],
    returns=[Doc("eigenvalues", "Real, in ascending order."), EIGENVECTORS],
    body=["w, v = _eigh(x)", "output = _known_eigvalsh(x, w), v"],
    samples=SQUARES,
    examples="""
    >>> linalg.eigh(np.array([[2, 1], [1, 2]])).eigenvectors.round(2)
    array([[ 0.71,  0.71],
           [-0.71,  0.71]])
    """,
    see_also=["linalg.eigvalsh", "linalg.eig", "linalg.svd"],
)

decl_values(
    "eigvalsh",
    Doc("_eigvalsh_backward(grad, x)", r"It is :math:`\bar{V} \mathrm{diag}(g) V^T`."),
    kernel=finite_only(lambda x, *, xp: xp.linalg.eigvalsh(hermitian_part(x, xp))),
    desc=rf"""The eigenvalues of Hermitian, or real symmetric, matrices, in ascending order.

    Both triangles are read: they are those of :math:`(x + x^H) / 2`. Singular matrices are fine.

    {KINK}
    """,
    inputs=[SQUARE],
    shape="(..., n, n) -> (..., n)",
    out_dtype=real_float,
    reference="_references.algebra:eigvalsh",
    samples=SQUARES,
    examples="""
    >>> linalg.eigvalsh(np.array([[2, 1], [1, 2]]))
    array([1., 3.])
    """,
    see_also=["linalg.eigh", "linalg.eigvals"],
)

decl_raw_opr(
    "_eigvalsh_backward",
    desc="The gradient of ``linalg.eigvalsh``.",
    inputs=["dw", "x"],
    body=["v = _eigh(x)[1]", "output = _recompose(dw, v, _dagger(v))"],
    samples=cases(on((3,), (3, 3))),
)

# Any square matrices


@finite_only
def eig(x, *, xp):
    # NumPy gives real arrays where it can.
    values, vectors = (cast(each, complex_float(dtype_of(x)), xp) for each in xp.linalg.eig(x))
    for part in xp.imag, xp.real:
        order = xp.argsort(part(values), axis=-1, stable=True)
        values = xp.take_along_axis(values, order, axis=-1)
        columns = xp.broadcast_to(order[..., None, :], vectors.shape)
        vectors = xp.take_along_axis(vectors, columns, axis=-1)
    return values, vectors * turns(vectors, xp)


decl_linalg(
    "_eig",
    eig,
    desc="The factors of ``linalg.eig``.",
    inputs=["x"],
    returns=["w", "v"],
    shape="(..., n, n) -> (..., n), (..., n, n)",
    out_dtype=[complex_float, complex_float],
    grad={"x": "_eig_backward(grad_w, grad_v, conj(w), conj(v))"},
    samples=SQUARES,
)

decl_raw_opr(
    "_eig_backward",
    desc="The adjoint of ``_eig``.",
    inputs=["dw", "dv", "w", "v"],
    body=[
        "along = vecdot(v, dv, axis=-2)",
        "turning = _hold_phase(dv, v, along) - v * real(along)[..., None, :]",
        "gaps = conj(w[..., None, :] - w[..., None])",
        "inner = _over_gap(matmul(_dagger(v), turning), gaps, w, _on_diagonal(v))",
        "output = _from_eigenbasis(inner + _undiagonal(dw, v), _dagger(v))",
    ],
    samples=cases(on((2,), (2, 2), VALUES, ROTATION)),
)

decl_raw_opr(
    "_from_eigenbasis",
    desc="``inv(rows) @ x @ rows``, or NaN if the eigenvectors ``rows`` are no basis.",
    inputs=["x", "rows"],
    body=[
        "s = linalg.svdvals(rows)",
        "output = _solve_unless(rows, matmul(x, rows), any(_is_noise(s, s[..., :1]), axis=-1))",
    ],
    samples=cases(on((2, 2), ROTATION)),
)

decl_raw_opr(
    "_eigvals_backward",
    desc="The gradient of ``linalg.eigvals``.",
    inputs=["dw", "x"],
    body=["v = _eig(x)[1]", "output = _from_eigenbasis(_undiagonal(dw, v), matrix_transpose(v))"],
    samples=cases(on((3,), (3, 3))),
)

DEFECTIVE = """Singular matrices are fine. A defective one, which has too few eigenvectors, has no
    derivative: the gradient is NaN, or huge if rounding has split the repeated eigenvalue."""
ORDERED = "Always complex. They ascend by real part, then by imaginary part, as computed."

decl_raw_opr(
    "linalg_eig",
    pyname="linalg.eig",
    desc=f"""The eigenvalues and right eigenvectors of square matrices.

    The eigenvalues have the gradient of :func:`linalg.eigvals`.
    {DEFECTIVE}

    {TIES}
    """,
    inputs=[SQUARE],
    returns=[Doc("eigenvalues", ORDERED), EIGENVECTORS],
    body=["w, v = _eig(x)", "output = _known_eigvals(x, w), v"],
    samples=SQUARES,
    examples="""
    >>> linalg.eig(np.array([[3, 1], [0, 2]])).eigenvalues
    array([2.+0.j, 3.+0.j])
    """,
    see_also=["linalg.eigvals", "linalg.eigh"],
)

decl_values(
    "eigvals",
    Doc("_eigvals_backward(grad, x)", r"It is :math:`V^{-T} \mathrm{diag}(g) V^T`."),
    desc=f"""The eigenvalues of square matrices, as :func:`linalg.eig` gives them.

    {ORDERED}
    {DEFECTIVE}

    {KINK}
    """,
    inputs=[SQUARE],
    # LAPACK's routine for the values alone rounds otherwise, and could order them otherwise than
    # the vectors that their gradient needs.
    kernel=lambda x, *, xp: eig(x, xp=xp)[0],
    shape="(..., n, n) -> (..., n)",
    out_dtype=complex_float,
    reference="_references.algebra:eigvals",
    samples=SQUARES,
    examples="""
    >>> linalg.eigvals(np.array([[0, -1], [1, 0]]))
    array([0.-1.j, 0.+1.j])
    """,
    see_also=["linalg.eig", "linalg.eigvalsh"],
)

# Any matrices

FULL = Field("full_matrices", bool, True, "Whether ``U`` and ``Vh`` are square.")
RECTANGLES = cases(
    on((3, 2)),
    on((2, 3, 3)),
    on((2, 3)),
    on((4, 2), full_matrices=False),
    on((2, 4), full_matrices=False),
    on((0, 1)),
)


def svd_shape(x, *, full_matrices):
    """``(..., m, k), (..., k), (..., k, n)``, with ``k = min(m, n)``; or with square factors."""
    batch, m, n, k = matrix_sizes(x)
    columns, rows = (m, n) if full_matrices else (k, k)
    return [(*batch, m, columns), (*batch, k), (*batch, rows, n)]


@finite_only
def svd(x, *, full_matrices, xp):
    u, s, vh = xp.linalg.svd(x, full_matrices=full_matrices)
    k, right = s.shape[-1], turns(adjoint(vh, xp), xp)
    left = xp.concat([right[..., :k], turns(u[..., k:], xp)], axis=-1)
    return u * left, s, vh * adjoint(right, xp)


decl_linalg(
    "_svd",
    svd,
    desc="The factors of ``linalg.svd``.",
    inputs=["x"],
    params=[FULL],
    returns=["u", "s", "vh"],
    shape=svd_shape,
    out_dtype=[default_float, real_float, default_float],
    grad={
        "x": "_svd_backward(grad_u, grad_s, _dagger(grad_vh), conj(u), s, matrix_transpose(vh),"
        " full_matrices=full_matrices)"
    },
    samples=RECTANGLES,
)

decl_raw_opr(
    "_svd_backward",
    desc="The adjoint of ``_svd``.",
    inputs=["du", "ds", "dv", "u", "s", "v"],
    params=[FULL],
    body=[
        "if full_matrices:",
        "    du, dv = _fold_complement(du, u, s), _fold_complement(dv, v, s)",
        "    u, v = _resize(u, s), _resize(v, s)",
        "dv = _hold_phase(dv, v, vecdot(u, du, axis=-2) + vecdot(v, dv, axis=-2))",
        "j, k = matmul(_dagger(u), du), matmul(_dagger(v), dv)",
        "row, column, same = s[..., None, :], s[..., None], _on_diagonal(j)",
        "together = _over_gap(j, row - column, s, same) + _over_gap(k, row - column, s, same)",
        "apart = _over_gap(j - k - _dagger(j - k), row + column, s, zeros_like(same))",
        "inner = (together + _dagger(together) + apart) / 2 + _undiagonal(ds, j)",
        "left = matmul(u, inner) + _off_span(du - matmul(u, j), s)",
        "output = matmul(left, _dagger(v)) + matmul(u, _dagger(_off_span(dv - matmul(v, k), s)))",
    ],
    # A batch, since the sizes of the matrices are tied, and no one of them may vary alone.
    samples=cases(
        on((2, 2, 2), (2, 2), (2, 2, 2), *(np.stack([x, x]) for x in (ROTATION, VALUES, ROTATION)))
    ),
)

decl_raw_opr(
    "_off_span",
    desc="Divide what lies outside the singular vectors' span by ``s``, unless they span all.",
    inputs=["rest", "s"],
    body=[
        "spanned = _resize(ones_like(s)[..., None], rest, axis=-2) == 1",
        "output = _over_gap(rest, s[..., None, :], s, all(spanned, axis=-2, keepdims=True))",
    ],
    samples=cases(on((3, 2), VALUES)),
)

decl_raw_opr(
    "linalg_svd",
    pyname="linalg.svd",
    desc=f"""The singular value decomposition: ``x`` is ``(U * S) @ Vh``, in ``min(m, n)`` vectors.

    The rows of ``Vh`` settle the signs. ``S`` has the gradient of :func:`linalg.svdvals`.

    {TIES}
    A singular value of zero counts as repeated. The gradient is also NaN if it reaches the vectors
    that ``full_matrices`` adds, unless there is only one.
    """,
    inputs=[MATRICES],
    params=[FULL],
    returns=[
        Doc("U", "The left singular vectors, as columns."),
        Doc("S", "The singular values: real, in descending order."),
        Doc("Vh", "The right singular vectors, conjugated, as rows."),
    ],
    body=[
        "u, s, vh = _svd(x, full_matrices=full_matrices)",
        "output = u, _known_svdvals(x, s), vh",
    ],
    samples=RECTANGLES,
    examples="""
    >>> U, S, Vh = linalg.svd(np.array([[3, 0], [0, -4], [0, 0]]), full_matrices=False)
    >>> U.shape, S
    ((3, 2), array([4., 3.]))
    """,
    see_also=["linalg.svdvals", "linalg.pinv", "linalg.eigh"],
)


def svdvals_shape(x):
    """The leading sizes, then ``min(m, n)``."""
    return svd_shape(x, full_matrices=False)[1]


decl_values(
    "svdvals",
    Doc(
        "_recompose(grad, *_svd(x, full_matrices=False)[::2])",
        r"It is :math:`\bar{U} \mathrm{diag}(g) V^T`.",
    ),
    kernel=finite_only(lambda x, *, xp: xp.linalg.svdvals(x)),
    desc=f"""The singular values, in descending order.

    {KINK}
    A value of zero, as a singular matrix has, is a kink too, and gets a subgradient.
    """,
    inputs=[MATRICES],
    shape=svdvals_shape,
    out_dtype=real_float,
    reference="_references.algebra:svdvals",
    samples=cases(on((3, 2)), on((2, 3, 3)), on((2, 4)), on((0, 2))),
    examples="""
    >>> linalg.svdvals(np.array([[3, 0], [0, -4]]))
    array([4., 3.])
    """,
    see_also=["linalg.svd", "linalg.matrix_norm", "linalg.matrix_rank"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
