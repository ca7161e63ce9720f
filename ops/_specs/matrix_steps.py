"""Steps that the gradients of factorizations share.

Those gradients are written as adjoints, with conjugate transposes, as the literature has them.
Given conjugated factors, an adjoint is the plain transpose that a formula must be.
"""

import numpy as np
from _cases import cases, on
from _matrices import FLOATS, decl_linalg, pivots, resized
from _portable import fresh
from _precision import dtype_of
from _sizes import replaced

from opdsl.dsl import Field, decl_opr, decl_raw_opr

ROTATION = np.array([[0.8, -0.6], [0.6, 0.8]])

decl_raw_opr(
    "_dagger",
    desc="The conjugate transpose.",
    inputs=["x"],
    body=["output = conj(matrix_transpose(x))"],
    samples=cases(on((2, 3))),
)

decl_raw_opr(
    "_mirror_lower",
    desc="The Hermitian matrix that has the lower triangle of ``x``.",
    inputs=["x"],
    body=["half = where(_on_diagonal(x), x / 2, tril(x))", "output = half + _dagger(half)"],
    samples=cases(on((3, 3))),
)

decl_linalg(
    "_resize",
    lambda x, like, *, axis, xp: fresh(resized(x, axis, like.shape[axis], xp), xp),
    desc="Cut ``x`` or fill it up with zeros, to the size of ``like`` along one axis.",
    inputs=["x", "like"],
    shape_only=["like"],
    params=[Field("axis", int, -1, min=-2, max=-1)],
    shape=lambda x, like, *, axis: replaced(x, axis, like[axis]),
    dtypes={"x": FLOATS},
    out_dtype="x",
    grad={"x": "_resize(grad, x, axis=axis)"},
    samples=cases(on((2, 3), (3, 2)), on((2, 3), (3, 2), axis=-2)),
)

decl_opr(
    "IsNoise",
    pyname="_is_noise",
    desc="Whether ``x`` is no more than the rounding of a factorization of the size ``scale``.",
    inputs=["x", "scale"],
    kernel=lambda x, scale, *, xp: xp.abs(x) <= 10 * float(np.finfo(dtype_of(x)).eps) * scale,
    shape="elementwise",
    dtypes={"x": FLOATS, "scale": ("float32", "float64")},
    out_dtype="bool",
    grad={},
)

decl_opr(
    "UndefinedAt",
    pyname="_undefined_at",
    desc="Pass a gradient on, with NaN where it is not zero and yet there is no derivative.",
    inputs=["x", "mask"],
    kernel=lambda x, mask, *, xp: xp.where(mask & (x != 0), xp.nan, x),
    shape="elementwise",
    dtypes={"x": FLOATS, "mask": "bool"},
    out_dtype="x",
    grad={"x": "_undefined_at(grad, mask)", "mask": None},
    complex_grad=True,
    samples=cases(on((2, 3), np.zeros(3, bool))),
)

decl_raw_opr(
    "_over_gap",
    desc="""Divide by the gaps between a matrix's ``values``, with zero where ``skip`` holds.

    A gap of zero gives NaN even for ``x`` zero, since the true slope is then the limit of 0 / 0. A
    gap that is only rounding gives NaN unless ``x`` is zero.
    """,
    inputs=["x", "gap", "values", "skip"],
    body=[
        "scale = linalg.vector_norm(values, axis=-1, ord=float('inf'))[..., None, None]",
        "x = _undefined_at(where(skip, 0, x), _is_noise(gap, scale))",
        "spoilt = where((gap == 0) & ~skip, float('nan'), ones_like(scale))",
        "output = x / where(skip | (gap == 0), 1, gap) * spoilt",
    ],
    samples=cases(on((2, 2), ROTATION, (2,), np.eye(2, dtype=bool))),
)

decl_raw_opr(
    "_solve_unless",
    desc="Solve, with NaN rather than an error for the matrices that are marked ``singular``.",
    inputs=["a", "b", "singular"],
    body=[
        "singular = singular[..., None, None]",
        "spoilt = where(singular, float('nan'), ones_like(singular, dtype=a.dtype))",
        "output = linalg.solve(where(singular, _on_diagonal(a), a), b) * spoilt",
    ],
    samples=cases(on(ROTATION, (2, 3), np.array(False))),
)

decl_linalg(
    "_pivots",
    pivots,
    desc="Mark the element of each unit column that its sign or phase was chosen by.",
    inputs=["vectors"],
    shape="(..., m, n) -> (..., m, n)",
    dtypes=FLOATS,
    out_dtype="bool",
    grad={},
)

decl_raw_opr(
    "_hold_phase",
    desc="""Add to the gradient ``dv`` of unit columns what comes of keeping their pivots real.

    ``along`` is the gradient's component along each column. The sum no longer depends on phases.
    """,
    inputs=["dv", "vectors", "along"],
    body=[
        "chosen = _pivots(vectors)",
        "turn = (along - conj(along))[..., None, :] / 2",
        "output = dv - where(chosen, turn, 0) / where(chosen, real(vectors), 1)",
    ],
    samples=cases(on((2, 2), ROTATION, (2,))),
)

decl_raw_opr(
    "_fold_complement",
    desc="""From the gradient of a full basis, that of its first columns, as many as ``like`` has.

    The rest span the complement, and move with it. If they are several, they are an arbitrary
    choice, which has no derivative.
    """,
    inputs=["dq", "q", "like"],
    body=[
        "extra = _resize(ones_like(like), q)[..., None, :] == 0",
        "several = count_nonzero(extra, axis=-1, keepdims=True) > 1",
        "rest = _undefined_at(where(extra, dq, 0), several)",
        "rest = _hold_phase(rest, q, vecdot(q, rest, axis=-2))",
        "output = _resize(dq, like) - matmul(q, matmul(_dagger(rest), _resize(q, like)))",
    ],
    samples=cases(on((2, 2), ROTATION, (1,))),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
