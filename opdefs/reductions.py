"""Reductions

Operators that combine the elements along some axes into one. 16-bit floats are accumulated in
``float32`` and rounded once.
"""

from functools import partial

import numpy as np
from _cases import cases, on
from _precision import FLOATING, cast, is_half, widened
from _reducing import (
    AXIS,
    DTYPE,
    KEEPDIMS,
    accumulate,
    accumulator,
    axes_of,
    broadcasts_to,
    direct,
    reduced_shape,
    reduction,
    standard,
)

from opdsl.dsl import Doc, decl_opr, decl_raw_opr
from opdsl.runtime.core.foreign import surely
from opdsl.runtime.core.shapes import surely_equal
from opdsl.runtime.core.traits import always, with_traits


def keeps_float(call):
    """Whether NumPy's own reduction has the precision and the dtype that are declared."""
    dtype = call.result_types[0].dtype
    return call.operand_types[0].dtype == dtype and dtype.char in "fd"


def totalling(name, ufunc):
    def portable(x, *, axis, dtype, keepdims, xp):
        total = getattr(xp, name)
        return accumulate(lambda x: total(x, axis=axis, keepdims=keepdims), x, dtype, xp)

    def numpy(x, *, axis, dtype, keepdims):
        if dtype is None and x.dtype.char in "fd":
            return ufunc.reduce(x, axis, keepdims=keepdims)
        return portable(x, axis=axis, dtype=dtype, keepdims=keepdims, xp=np)

    def bare(call):
        if keeps_float(call):
            return partial(ufunc.reduce, axis=call.fields["axis"], keepdims=call.fields["keepdims"])
        return None

    return {"numpy": with_traits(numpy, bare=bare), "default": portable}


def on_nonzero(name):
    """JAX would take the truth of a complex number from its real part alone."""
    return lambda x, *, xp, **fields: getattr(xp, name)(x != 0, **fields)


reduction(
    "sum",
    "Add up the elements. The sum of none is zero, and that of booleans counts the true ones.",
    params=[AXIS, DTYPE, KEEPDIMS],
    kernel=totalling("sum", np.add),
    out_dtype=accumulator,
    grad={
        "x": Doc(
            "_spread(grad, x, axis=axis, keepdims=keepdims)",
            "Each element gets the gradient of the sum that it went into.",
        )
    },
    complex_grad=True,
    reference="_references.totals:sum",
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
            "_spread(grad, x, axis=axis, keepdims=keepdims) * _product_of_others(x, axis=axis)",
            "The product of the other elements. It needs no division, so it is exact at zeros.",
        )
    },
    complex_grad=True,
    reference="_references.totals:prod",
    examples="""
    >>> prod(np.array([[1, 2], [3, 4]]), axis=0)
    array([3, 8])
    """,
    see_also=["sum", "cumulative_prod"],
)

reduction(
    "all",
    "Whether every element is true or not zero. With no elements, that holds.",
    kernel={"numpy": direct(np.logical_and), "default": on_nonzero("all")},
    out_dtype="bool",
    grad={"x": None},
    reference="_references.totals:all",
    examples="""
    >>> all(np.array([[True, False], [True, True]]), axis=1)
    array([False,  True])
    """,
    see_also=["any", "logical_and"],
)

reduction(
    "any",
    "Whether at least one element is true or not zero.",
    kernel={"numpy": direct(np.logical_or), "default": on_nonzero("any")},
    out_dtype="bool",
    grad={"x": None},
    reference="_references.totals:any",
    examples="""
    >>> any(np.array([[0, 3], [0, 0]]), axis=1)
    array([ True, False])
    """,
    see_also=["all", "logical_or", "count_nonzero"],
)

reduction(
    "count_nonzero",
    "How many elements are true or not zero. NaN counts.",
    kernel=lambda x, *, xp, **fields: cast(xp.sum(x != 0, **fields), np.dtype("int64"), xp),
    out_dtype="int64",
    grad={"x": None},
    reference="_references.totals:count_nonzero",
    examples="""
    >>> count_nonzero(np.array([[0, 3, 4], [0, 0, 5]]), axis=1)
    array([2, 1])
    """,
    see_also=["any", "sum"],
)

# What the gradients are made of.


def summed_shape(x, like):
    if not broadcasts_to(like, x):
        raise ValueError(f"cannot sum shape {x} back to {like}")
    return like


def summed_axes(shape, like):
    extra = len(shape) - len(like)
    return (*range(extra), *[axis for axis, size in enumerate(like, extra) if surely(size == 1)])


def must_sum(call):
    given, wanted = call.operand_types[0].shape, call.result_types[0].shape
    pairs = zip(given, wanted, strict=False)
    return len(given) != len(wanted) or not all(
        a is None or b is None or surely(a == b) for a, b in pairs
    )


def bare_sum_like(call):
    if not (must_sum(call) and keeps_float(call) and call.is_static):
        return None
    shape = call.result_types[0].shape
    axes = summed_axes(call.operand_types[0].shape, shape)
    return lambda x, like: np.add.reduce(x, axes).reshape(shape)


def sum_like(x, like, *, xp):
    if surely_equal(x.shape, like.shape):
        return x
    axes = summed_axes(x.shape, like.shape)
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
    return x if surely_equal(x.shape, like.shape) else xp.broadcast_to(x, like.shape)


decl_opr(
    "SumLike",
    pyname="_sum_like",
    desc="Undo broadcasting: sum ``x`` back to the shape of ``like``.",
    inputs=["x", "like"],
    shape_only=["like"],
    kernel=with_traits(
        sum_like, copies=must_sum, bare=bare_sum_like, reshapes=always, shape_from=1
    ),
    shape=summed_shape,
    dtypes={"x": FLOATING},
    out_dtype="x",
    view=True,
    grad={"x": "_spread(grad, x)"},
    complex_grad=True,
    samples=cases(on((2, 3), (3,)), on((2, 3), (2, 1)), on((2, 3), (2, 3)), on((2, 0), ())),
)

decl_opr(
    "Spread",
    pyname="_spread",
    desc="Broadcast the result of a reduction of ``like`` back to the shape of ``like``.",
    inputs=["x", "like"],
    shape_only=["like"],
    params=[AXIS, KEEPDIMS],
    kernel=with_traits(
        spread,
        reshapes=lambda call: call.fields["axis"] is None or call.fields["keepdims"],
        shape_from=1,
    ),
    shape=spread_shape,
    out_dtype="x",
    view=True,
    grad={"x": "grad if axis is None else sum(grad, axis=axis, keepdims=keepdims)"},
    complex_grad=True,
    samples=cases(
        on((2,), (2, 3), axis=-1), on((1, 3), (2, 3), axis=0, keepdims=True), on((), (2, 0))
    ),
)

decl_raw_opr(
    "_product_of_others",
    desc="For each element, the product of all the others that a reduction takes with it.",
    inputs=["x"],
    params=[AXIS],
    body=[
        "axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis",
        "x = _widened(x)",
        "output = ones_like(x)",
        "for each in axes:",
        "    after = flip(_product_before(flip(x, axis=each), axis=each), axis=each)",
        "    output = output * _product_before(x, axis=each) * after",
        "    x = prod(x, axis=each, keepdims=True)",
    ],
)
