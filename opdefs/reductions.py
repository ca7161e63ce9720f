"""Reductions and statistics

Operators that combine the elements along some axes into one. Sums and means of 16-bit floats are
taken in ``float32`` and rounded once.
"""

import numpy as np
from _precision import NUMBER, REAL, cast, default_float, dtype_of, is_half, widened
from _reducing import (
    AXIS,
    DTYPE,
    KEEPDIMS,
    accumulate,
    accumulator,
    axes_of,
    broadcasts_to,
    chosen_shape,
    count,
    reduced_shape,
    same_shape,
)

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr

CORRECTION = Field(
    "correction",
    float,
    0.0,
    "Subtracted from the number of elements: 0 for a whole population, 1 for a sample of one.",
    min=0,
)
ONE_AXIS = Field("axis", int | None, None, "The axis to search. ``None`` searches the flat array.")


def reduction(name, desc, **keywords):
    defaults = {
        "inputs": [Doc("x", "The values to reduce.")],
        "params": [AXIS, KEEPDIMS],
        "shape": reduced_shape,
        "dtypes": NUMBER,
    }
    decl_opr(name, desc=desc, **defaults | keywords)


def standard(name):
    """The standard's function of this name, as a kernel."""
    return lambda x, *, xp, **fields: getattr(xp, name)(x, **fields)


def direct(ufunc):
    """NumPy's own reduction, without the Python wrappers that cost as much again."""
    return lambda x, *, axis, keepdims: ufunc.reduce(x, axis, keepdims=keepdims)


def totalling(name, ufunc):
    def portable(x, *, axis, dtype, keepdims, xp):
        total = getattr(xp, name)
        return accumulate(lambda x: total(x, axis=axis, keepdims=keepdims), x, dtype, xp)

    def numpy(x, *, axis, dtype, keepdims):
        if dtype is None and x.dtype.char in "fd":
            return ufunc.reduce(x, axis, keepdims=keepdims)
        return portable(x, axis=axis, dtype=dtype, keepdims=keepdims, xp=np)

    return {"numpy": numpy, "default": portable}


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


def searching(name):
    def kernel(x, *, axis, keepdims, xp):
        x = xp.astype(x, xp.uint8) if x.dtype == xp.bool else x  # PyTorch cannot search booleans
        return getattr(xp, name)(x, axis=axis, keepdims=keepdims)

    return kernel


reduction(
    "sum",
    "Add up the elements. The sum of none is zero, and that of booleans counts the true ones.",
    params=[AXIS, DTYPE, KEEPDIMS],
    kernel=totalling("sum", np.add),
    out_dtype=accumulator,
    grad={"x": "_spread(grad, x, axis=axis, keepdims=keepdims)"},
    examples="""
    >>> x = np.array([[1, 2], [3, 4]])
    >>> sum(x)
    array(10)
    >>> sum(x, axis=1, keepdims=True)
    array([[3],
           [7]])
    """,
    see_also=["mean", "prod", "cumulative_sum"],
)

reduction(
    "prod",
    "Multiply the elements together. The product of none is one.",
    params=[AXIS, DTYPE, KEEPDIMS],
    kernel=totalling("prod", np.multiply),
    out_dtype=accumulator,
    grad={
        "x": Doc(
            "_spread(grad, x, axis=axis, keepdims=keepdims) * _product_of_others(x, axis)",
            "It needs no division, so it is exact at zeros, to any order.",
        )
    },
    examples="""
    >>> prod(np.array([[1, 2], [3, 4]]), axis=0)
    array([3, 8])
    """,
    see_also=["sum", "cumulative_prod"],
)

reduction(
    "mean",
    r"""The arithmetic mean, :math:`\frac{1}{n} \sum_i x_i`.

    Integers and booleans give ``float64``. The mean of no elements is NaN.
    """,
    kernel={"numpy": numpy_mean, "default": statistic(standard("mean"))},
    out_dtype=default_float,
    grad={"x": "_over_count(_spread(grad, x, axis=axis, keepdims=keepdims), axis=axis)"},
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
    kernel=statistic(standard("var")),
    dtypes=REAL,
    out_dtype=default_float,
    grad={"x": "_weighted_deviation(2 * grad, x, axis, correction, keepdims)"},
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
    kernel=statistic(lambda x, *, xp, **fields: xp.sqrt(xp.var(x, **fields))),
    dtypes=REAL,
    out_dtype=default_float,
    grad={
        "x": Doc(
            "_weighted_deviation("
            "grad / where(result == 0, float('inf'), result), x, axis, correction, keepdims)",
            "Zero where all the elements are equal.",
        )
    },
    examples="""
    >>> std(np.array([[1.0, 5.0], [2.0, 2.0]]), axis=1)
    array([2., 0.])
    """,
    see_also=["var", "mean", "layer_norm"],
)

SHARED_AMONG_TIES = {
    "x": Doc(
        "_share_among_ties(grad, x, result, axis, keepdims)",
        "Elements that tie share the gradient equally.",
    )
}

reduction(
    "max",
    "The largest element, or NaN if there is one. An empty axis is an error.",
    kernel={"numpy": direct(np.maximum), "default": standard("max")},
    shape=chosen_shape,
    dtypes=REAL,
    grad=SHARED_AMONG_TIES,
    examples="""
    >>> max(np.array([[1, 7], [5, 2]]), axis=1)
    array([7, 5])
    """,
    see_also=["min", "argmax", "maximum", "logsumexp"],
)

reduction(
    "min",
    "The smallest element, or NaN if there is one. An empty axis is an error.",
    kernel={"numpy": direct(np.minimum), "default": standard("min")},
    shape=chosen_shape,
    dtypes=REAL,
    grad=SHARED_AMONG_TIES,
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
    examples="""
    >>> argmin(np.array([[4, 7], [5, 2]]))
    array(3)
    """,
    see_also=["argmax", "min"],
)

reduction(
    "all",
    "Whether every element is true or not zero. With no elements, that holds.",
    kernel={"numpy": direct(np.logical_and), "default": standard("all")},
    out_dtype="bool",
    grad={"x": None},
    examples="""
    >>> all(np.array([[True, False], [True, True]]), axis=1)
    array([False,  True])
    """,
    see_also=["any", "logical_and"],
)

reduction(
    "any",
    "Whether at least one element is true or not zero.",
    kernel={"numpy": direct(np.logical_or), "default": standard("any")},
    out_dtype="bool",
    grad={"x": None},
    examples="""
    >>> any(np.array([[0, 3], [0, 0]]), axis=1)
    array([ True, False])
    """,
    see_also=["all", "logical_or", "count_nonzero"],
)

reduction(
    "count_nonzero",
    "How many elements are true or not zero. NaN counts.",
    kernel=lambda x, *, xp, **fields: xp.sum(x != 0, **fields),
    out_dtype="int64",
    grad={"x": None},
    examples="""
    >>> count_nonzero(np.array([[0, 3, 4], [0, 0, 5]]), axis=1)
    array([2, 1])
    """,
    see_also=["any", "sum"],
)


# What the gradients are made of. Those that are primitives read sizes when they run.


def summed_shape(x, like):
    if not broadcasts_to(like, x):
        raise ValueError(f"cannot sum shape {x} back to {like}")
    return like


def sum_like(x, like, *, xp):
    if x.shape == like.shape:
        return x
    extra = x.ndim - like.ndim
    axes = (*range(extra), *[axis for axis, size in enumerate(like.shape, extra) if size == 1])
    if type(x) is np.ndarray and not is_half(x):
        return np.add.reduce(x, axes).reshape(like.shape)
    return xp.reshape(widened(standard("sum"))(x, axis=axes, xp=xp), like.shape)


def spread_shape(x, like, *, axis, keepdims):
    target = like if axis is None else reduced_shape(like, axis=axis, keepdims=keepdims)
    if not broadcasts_to(x, target):
        raise ValueError(f"cannot spread shape {x} over {like}")
    return like


def spread(x, like, *, axis, keepdims, xp):
    if axis is not None and not keepdims:
        axes = axes_of(axis, like.ndim)
        x = x[tuple(None if index in axes else slice(None) for index in range(like.ndim))]
    return x if x.shape == like.shape else xp.broadcast_to(x, like.shape)


def sums(rng):
    for shape, like in [((2, 3), (3,)), ((2, 3), (2, 1)), ((2, 3), (2, 3)), ((2, 0), ())]:
        yield [rng.normal(size=shape), np.zeros(like)], {}


def spreads(rng):
    for shape, fields in [((), {}), ((2,), {"axis": -1}), ((1, 3), {"axis": 0, "keepdims": True})]:
        yield [rng.normal(size=shape), np.zeros((2, 3))], fields


decl_opr(
    "SumLike",
    pyname="_sum_like",
    desc="Undo broadcasting: sum ``x`` back to the shape of ``like``.",
    inputs=["x", "like"],
    shape_only=["like"],
    kernel=sum_like,
    shape=summed_shape,
    dtypes={"x": ("real floating", "complex floating")},
    out_dtype="x",
    view=True,
    grad={"x": "_spread(grad, x)"},
    samples=sums,
)

decl_opr(
    "Spread",
    pyname="_spread",
    desc="Broadcast the result of a reduction of ``like`` back to the shape of ``like``.",
    inputs=["x", "like"],
    shape_only=["like"],
    params=[AXIS, KEEPDIMS],
    kernel=spread,
    shape=spread_shape,
    out_dtype="x",
    view=True,
    grad={"x": "grad if axis is None else sum(grad, axis=axis, keepdims=keepdims)"},
    samples=spreads,
)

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
    dtypes="real floating",
    grad={"x": "_over_count(grad, axis=axis, correction=correction)"},
)

decl_raw_opr(
    "_weighted_deviation",
    desc="Half the gradient of :func:`var`, where ``weight`` arrives at its result.",
    inputs=["weight", "x", "axis", "correction", "keepdims"],
    body=[
        "deviation = x - mean(x, axis=axis, keepdims=True)",
        "weighted = _spread(weight, x, axis=axis, keepdims=keepdims) * deviation",
        "output = _over_count(weighted, axis=axis, correction=correction)",
    ],
)

decl_raw_opr(
    "_share_among_ties",
    desc="Divide ``grad`` among the elements of ``x`` that ``extreme`` was taken from.",
    inputs=["grad", "x", "extreme", "axis", "keepdims"],
    body=[
        "taken = (x == _spread(extreme, x, axis=axis, keepdims=keepdims)) | isnan(x)",
        "share = grad / sum(taken, axis=axis, dtype=grad.dtype, keepdims=keepdims)",
        "output = where(taken, _spread(share, x, axis=axis, keepdims=keepdims), 0)",
    ],
)

decl_raw_opr(
    "_product_of_others",
    desc="For each element, the product of all the others that a reduction takes with it.",
    inputs=["x", "axis"],
    body=[
        "axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis",
        "output = 1",
        "for each in axes:",
        "    after = flip(_product_before(flip(x, axis=each), each), axis=each)",
        "    output = output * _product_before(x, each) * after",
        "    x = prod(x, axis=each, keepdims=True)",
    ],
)
