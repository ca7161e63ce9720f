"""Running totals

Sums and products that keep every partial result along an axis.
"""

from typing import Literal

import _onnx
from _cases import cases, on
from _portable import cut
from _precision import FLOATING, NUMBER
from _reducing import DTYPE, accumulate, accumulator, same_shape
from _sizes import replaced, size_along

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr


def running_shape(x, *, axis, dtype, include_initial):
    """The shape of ``x``. ``include_initial`` adds one to the size along ``axis``."""
    if axis is None and len(x) != 1:
        raise ValueError(f"x has shape {x}, so it needs an axis")
    return replaced(x, axis or 0, size_along(x, axis or 0) + int(include_initial))


def running(name, desc, *, for_onnx=None, **keywords):
    function = _onnx.standard(name, for_onnx)

    def kernel(x, *, axis, dtype, include_initial, xp):
        def run(x):
            return function(x, axis=axis or 0, include_initial=include_initial, xp=xp)

        return accumulate(run, x, dtype, xp)

    decl_opr(
        name,
        desc=desc,
        inputs=[Doc("x", "The values, with at least one dimension.")],
        params=[
            Field("axis", int | None, None, "The axis to run along. Optional if there is but one."),
            DTYPE,
            Field("include_initial", bool, False, "Whether to start with the total of nothing."),
        ],
        kernel=kernel,
        shape=running_shape,
        dtypes=NUMBER,
        out_dtype=accumulator,
        **keywords,
    )


running(
    "cumulative_sum",
    r"The running sum, :math:`y_i = \sum_{j \le i} x_j`.",
    grad={
        "x": Doc(
            "_cumulative_sum_backward(grad, axis=axis or 0, initial=include_initial)",
            "The running sum of the incoming gradient, from the far end.",
        )
    },
    complex_grad=True,
    reference="_references.totals:cumulative_sum",
    examples="""
    >>> cumulative_sum(np.array([1, 2, 3]))
    array([1, 3, 6])
    >>> cumulative_sum(np.array([1, 2, 3]), include_initial=True)
    array([0, 1, 3, 6])
    """,
    see_also=["sum", "cumulative_prod"],
)

running(
    "cumulative_prod",
    r"The running product, :math:`y_i = \prod_{j \le i} x_j`.",
    grad={
        "x": Doc(
            "_cumulative_prod_backward(grad, x, axis=axis or 0, initial=include_initial)",
            "It needs no division, so it is exact at zeros, to any order.",
        )
    },
    complex_grad=True,
    for_onnx=_onnx.cumulative_prod,
    reference="_references.totals:cumulative_prod",
    examples="""
    >>> cumulative_prod(np.array([[1, 2, 3], [4, 5, 6]]), axis=1)
    array([[  1,   2,   6],
           [  4,  20, 120]])
    """,
    see_also=["prod", "cumulative_sum"],
)


# What the gradients are made of.

ALONG = Field("axis", int, -1)
STEP = Field("step", Literal[1, -1], 1)
INITIAL = Field("initial", bool, False)
LINKS = cases(
    on((5,), (5,)), on((2, 6), (2, 6), step=-1), on((3, 2), (3, 2), axis=0), on((0,), (0,))
)


def shift(x, *, axis, step, fill, xp):
    def part(start, stop):
        return cut(x, axis, slice(start, stop))

    if step > 0:
        return xp.concat([xp.full_like(part(0, step), fill), part(0, -step)], axis=axis)
    return xp.concat([part(-step, None), xp.full_like(part(0, -step), fill)], axis=axis)


def recurrence(a, b, *, axis, step, xp):
    """Each round doubles the reach of every element, so there are log2(n) of them."""
    # An ONNX model keeps no condition on a size, so there the length must be a fixed one.
    length = int(b.shape[axis]) if _onnx.exporting(b) else b.shape[axis]
    while True:
        b = b + a * shift(b, axis=axis, step=step, fill=0, xp=xp)
        if 2 * abs(step) >= length:
            return b
        a = a * shift(a, axis=axis, step=step, fill=0, xp=xp)
        step *= 2


decl_opr(
    "Shift",
    pyname="_shift",
    desc="Move the elements one place along an axis, and fill the place that is left.",
    inputs=["x"],
    params=[ALONG, STEP, Field("fill", int, 0)],
    kernel=shift,
    shape=same_shape,
    dtypes=FLOATING,
    grad={"x": "_shift(grad, axis=axis, step=-step)"},
    complex_grad=True,
)

decl_opr(
    "Recurrence",
    pyname="_recurrence",
    desc="Solve ``y[i] = b[i] + a[i] * y[i - step]`` along an axis, for inputs of one shape.",
    inputs=["a", "b"],
    params=[ALONG, STEP],
    kernel=recurrence,
    shape=same_shape,
    dtypes=FLOATING,
    grad={
        "a": "_adjoint(a, grad, axis=axis, step=step) * _shift(result, axis=axis, step=step)",
        "b": "_adjoint(a, grad, axis=axis, step=step)",
    },
    complex_grad=True,
    samples=LINKS,
)

decl_raw_opr(
    "_adjoint",
    desc="The transpose of ``_recurrence`` in ``b``: the same links, walked the other way.",
    inputs=["a", "b"],
    params=[ALONG, STEP],
    body=["output = _recurrence(_shift(a, axis=axis, step=-step), b, axis=axis, step=-step)"],
    samples=LINKS,
)

decl_raw_opr(
    "_product_before",
    desc="For each element, the product of those before it.",
    inputs=["x"],
    params=[ALONG],
    body=["output = cumulative_prod(_shift(x, axis=axis, fill=1), axis=axis)"],
)

WITHOUT_INITIAL = (
    "grad = grad[(*[slice(None)] * (axis % grad.ndim), slice(1, None))] if initial else grad"
)

decl_raw_opr(
    "_cumulative_sum_backward",
    desc="The running sums of ``grad``, from the end.",
    inputs=["grad"],
    params=[ALONG, INITIAL],
    body=[
        WITHOUT_INITIAL,
        "output = flip(cumulative_sum(flip(grad, axis=axis), axis=axis), axis=axis)",
    ],
    samples=cases(on((2, 3)), on((4, 2), axis=0, initial=True)),
)

decl_raw_opr(
    "_cumulative_prod_backward",
    desc="The gradient of ``cumulative_prod``. It does not divide, so ``x`` may hold zeros.",
    inputs=["grad", "x"],
    params=[ALONG, INITIAL],
    body=[
        WITHOUT_INITIAL,
        "x = _widened(x)",
        "output = _product_before(x, axis=axis) * _adjoint(x, grad, axis=axis)",
    ],
    samples=cases(on((2, 3), (2, 3)), on((4, 2), (3, 2), axis=0, initial=True)),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
