"""Extremes

The largest and the smallest element along some axes, and where each is.
"""

import math

import numpy as np
from _cases import cases, on
from _precision import REAL
from _reducing import (
    AXIS,
    KEEPDIMS,
    chosen_shape,
    direct,
    extremum,
    reduction,
)

from opdsl.dsl import Doc, Field, decl_raw_opr

ONE_AXIS = Field("axis", int | None, None, "The axis to search. ``None`` searches the flat array.")

SHARED_AMONG_TIES = {
    "x": Doc(
        "_share_among_ties(grad, x, result, axis=axis, keepdims=keepdims)",
        "Elements that tie share the gradient equally.",
    )
}


def searching(name):
    def kernel(x, *, axis, keepdims, xp):
        x = xp.astype(x, xp.uint8) if x.dtype == xp.bool else x  # PyTorch cannot search booleans
        if axis is not None:
            return getattr(xp, name)(x, axis=axis, keepdims=keepdims)
        # Flattened, or Dask would break a tie by the order of its blocks.
        index = getattr(xp, name)(xp.reshape(x, (math.prod(x.shape),)), axis=0)
        return xp.reshape(index, (1,) * x.ndim) if keepdims else index

    return kernel


reduction(
    "max",
    "The largest element, or NaN if there is one. An empty axis is an error.",
    kernel={"numpy": direct(np.maximum), "default": extremum("max")},
    shape=chosen_shape,
    dtypes=REAL,
    grad=SHARED_AMONG_TIES,
    reference="_references.totals:max",
    examples="""
    >>> max(np.array([[1, 7], [5, 2]]), axis=1)
    array([7, 5])
    """,
    see_also=["min", "argmax", "maximum", "logsumexp"],
)

reduction(
    "min",
    "The smallest element, or NaN if there is one. An empty axis is an error.",
    kernel={"numpy": direct(np.minimum), "default": extremum("min")},
    shape=chosen_shape,
    dtypes=REAL,
    grad=SHARED_AMONG_TIES,
    reference="_references.totals:min",
    examples="""
    >>> min(np.array([[1, 7], [5, 2]]), axis=1)
    array([1, 2])
    """,
    see_also=["max", "argmin", "minimum"],
)

reduction(
    "argmax",
    "The index of the largest element: the first one at a tie, and the first NaN if there is one.",
    params=[ONE_AXIS, KEEPDIMS],
    kernel=searching("argmax"),
    shape=chosen_shape,
    dtypes=REAL,
    out_dtype="int64",
    grad={"x": None},
    reference="_references.totals:argmax",
    examples="""
    >>> argmax(np.array([[1, 7, 7], [5, 2, 3]]), axis=1)
    array([1, 0])
    """,
    see_also=["argmin", "max"],
)

reduction(
    "argmin",
    "The index of the smallest element: the first one at a tie, and the first NaN if there is one.",
    params=[ONE_AXIS, KEEPDIMS],
    kernel=searching("argmin"),
    shape=chosen_shape,
    dtypes=REAL,
    out_dtype="int64",
    grad={"x": None},
    reference="_references.totals:argmin",
    examples="""
    >>> argmin(np.array([[4, 7], [5, 2]]))
    array(3)
    """,
    see_also=["argmax", "min"],
)

decl_raw_opr(
    "_share_among_ties",
    desc="Divide ``grad`` among the elements of ``x`` that ``extreme`` was taken from.",
    inputs=["grad", "x", "extreme"],
    params=[AXIS, KEEPDIMS],
    body=[
        "taken = (x == _spread(extreme, x, axis=axis, keepdims=keepdims)) | isnan(x)",
        "share = _widened(grad) / count_nonzero(taken, axis=axis, keepdims=keepdims)",
        "share = astype(share, grad.dtype)",
        "output = where(taken, _spread(share, x, axis=axis, keepdims=keepdims), 0)",
    ],
    samples=cases(on((2,), np.array([[1, 3, 3], [2, 0, 1]]), np.array([3, 2]), axis=1)),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
