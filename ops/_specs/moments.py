r"""Statistics

The centre and the spread of the elements along some axes. 16-bit floats are accumulated in
``float32`` and rounded once. :func:`var` and :func:`std` are right also where the squares would
overflow or vanish, except for ``float64`` on Dask, which needs a spread within
:math:`10^{\pm 150}`.
"""

import numpy as np
from _precision import FLOATING, REAL, cast, default_float, dtype_of, widened
from _reducing import AXIS, KEEPDIMS, count, reduction, same_shape, standard
from _scaling import centred, in_safe_units
from array_api_compat import is_dask_array

from opdsl.dsl import Doc, Field, decl_opr

CORRECTION = Field(
    "correction",
    float,
    0.0,
    "Subtracted from the number of elements: 0 for a whole population, 1 for a sample of one.",
    min=0,
)


def statistic(kernel):
    """Give a kernel integers as floats, and 16-bit floats as float32."""
    kernel = widened(kernel)
    return lambda x, *, xp, **fields: kernel(
        cast(x, default_float(dtype_of(x)), xp), **fields, xp=xp
    )


def numpy_mean(x, *, axis, keepdims):
    if x.size and x.dtype.char in "fd":
        total = np.add.reduce(x, axis, keepdims=keepdims)
        return total / (x.size // total.size)
    return statistic(standard("mean"))(x, axis=axis, keepdims=keepdims, xp=np)


def variance(x, axis, correction, keepdims, xp):
    if axis == ():  # PyTorch would give zeros, whatever the values and the correction
        x, axis, keepdims = x[..., None], -1, False
    return xp.var(x, axis=axis, correction=correction, keepdims=keepdims)


def spread(*, root):
    """The kernel of `var`, or with `root` of `std`."""

    def kernel(x, *, axis, correction, keepdims, xp):
        def measure(x, scale):
            found = variance(x, axis, correction, keepdims, xp)
            if isinstance(scale, float):
                return xp.sqrt(found) if root else found
            scale = xp.reshape(scale, found.shape)
            return xp.sqrt(found) / scale if root else found / scale / scale

        if is_dask_array(x):  # a scale takes a pass of its own, with every block kept in memory
            wide = cast(x, np.promote_types(x.dtype, np.float64), xp)
            return cast(measure(wide, 1.0), x.dtype, xp)
        return in_safe_units(measure, x, axis, xp)

    return statistic(kernel)


reduction(
    "mean",
    r"""The arithmetic mean, :math:`\frac{1}{n} \sum_i x_i`.

    Integers and booleans give ``float64``. The mean of no elements is NaN.
    """,
    kernel={"numpy": numpy_mean, "default": statistic(standard("mean"))},
    out_dtype=default_float,
    grad={
        "x": Doc(
            "_over_count(_spread(grad, x, axis=axis, keepdims=keepdims), axis=axis)",
            "Each element gets an equal share.",
        )
    },
    complex_grad=True,
    reference="_references.totals:mean",
    examples="""
    >>> mean(np.array([[1, 2], [3, 4]]), axis=1)
    array([1.5, 3.5])
    """,
    see_also=["sum", "var", "std"],
)

reduction(
    "var",
    r"""The variance: the mean squared distance from the mean.

    .. math:: y = \frac{1}{n - \mathrm{correction}} \sum_i (x_i - \bar{x})^2

    Integers and booleans give ``float64``. Unless ``correction`` is less than :math:`n`, the result
    is not finite.
    """,
    params=[AXIS, CORRECTION, KEEPDIMS],
    kernel=spread(root=False),
    dtypes=REAL,
    out_dtype=default_float,
    grad={
        "x": Doc(
            "_spread(2 * _widened(grad), x, axis=axis, keepdims=keepdims)"
            " * _deviation(_widened(x), axis=axis, correction=correction)",
            r"The slope is :math:`2 (x_i - \bar{x}) / (n - \mathrm{correction})`.",
        )
    },
    reference="_references.totals:var",
    examples="""
    >>> var(np.array([1.0, 2.0, 3.0]), correction=1)
    array(1.)
    """,
    see_also=["std", "mean"],
)

reduction(
    "std",
    "The standard deviation: the square root of :func:`var`.",
    params=[AXIS, CORRECTION, KEEPDIMS],
    kernel=spread(root=True),
    dtypes=REAL,
    out_dtype=default_float,
    grad={
        "x": Doc(
            """_spread(grad, x, axis=axis, keepdims=keepdims) * (
                _deviation(_widened(x), axis=axis, correction=correction)
                / _spread(where(result == 0, float('inf'), result), x, axis=axis, keepdims=keepdims)
            )""",
            "That of :func:`var`, over twice the result. Zero where all the elements are equal.",
        )
    },
    reference="_references.totals:std",
    examples="""
    >>> std(np.array([[1.0, 5.0], [2.0, 2.0]]), axis=1)
    array([2., 0.])
    """,
    see_also=["var", "mean", "layer_norm"],
)

# What the gradients are made of.


decl_opr(
    "OverCount",
    pyname="_over_count",
    desc="Divide by the number of elements along some axes, less a correction.",
    inputs=["x"],
    params=[AXIS, CORRECTION],
    kernel=widened(
        lambda x, *, axis, correction, xp: x / max(count(x.shape, axis) - correction, 0)
    ),
    shape=same_shape,
    dtypes=FLOATING,
    grad={"x": "_over_count(grad, axis=axis, correction=correction)"},
    complex_grad=True,
)


@widened
def deviation(x, *, axis, correction, xp):
    divisor = max(count(x.shape, axis) - correction, 0)
    return in_safe_units(lambda x, scale: centred(x, axis, xp) / (divisor * scale), x, axis, xp)


decl_opr(
    "Deviation",
    pyname="_deviation",
    desc="Half the slope of :func:`var`.",
    inputs=["x"],
    params=[AXIS, CORRECTION],
    kernel=deviation,
    shape=same_shape,
    dtypes="real floating",
    grad={"x": "_deviation(grad, axis=axis, correction=correction)"},
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
