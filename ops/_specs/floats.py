"""Rounding and floating point

Rounding to whole numbers, and the special values and representation of floats. Rounding keeps the
dtype, so integers pass unchanged.
"""

import _onnx
from _elementwise import STEP, elementwise, predicate
from _precision import INTEGER_OR_REAL, dtype_of

from opdsl.dsl import Doc
from opdsl.runtime.core.dtypes import is_inexact


def rounding(name, desc, **keywords):
    elementwise(name, desc, grad=STEP, **{"dtypes": INTEGER_OR_REAL} | keywords)


rounding(
    "floor",
    r"Round down, :math:`\lfloor x \rfloor`.",
    examples="""
    >>> floor(np.array([-1.5, 1.5]))
    array([-2.,  1.])
    """,
    see_also=["ceil", "trunc", "round"],
)

rounding(
    "ceil",
    r"Round up, :math:`\lceil x \rceil`.",
    examples="""
    >>> ceil(np.array([-1.5, 1.5]))
    array([-1.,  2.])
    """,
    see_also=["floor", "trunc", "round"],
)

rounding(
    "trunc",
    "Round towards zero.",
    examples="""
    >>> trunc(np.array([-1.5, 1.5]))
    array([-1.,  1.])
    """,
    see_also=["floor", "ceil", "round"],
)

rounding(
    "round",
    """Round to the nearest whole number, and a half to the even one.

    The two parts of a complex number are rounded separately.
    """,
    kernel=lambda x, *, xp: xp.round(x) if is_inexact(dtype_of(x)) else xp.positive(x),
    dtypes="numeric",
    complex_grad=True,
    examples="""
    >>> round(np.array([0.5, 1.5, 2.5, 2.6]))
    array([0., 2., 2., 3.])
    """,
    see_also=["floor", "ceil", "trunc"],
)

predicate(
    "isnan",
    "Whether each element is NaN, or has a part that is.",
    examples="""
    >>> isnan(np.array([1.0, np.inf, np.nan]))
    array([False, False,  True])
    """,
    see_also=["isinf", "isfinite"],
)

predicate(
    "isinf",
    "Whether each element is infinite, or has a part that is.",
    examples="""
    >>> isinf(np.array([1.0, -np.inf, np.nan]))
    array([False,  True, False])
    """,
    see_also=["isnan", "isfinite"],
)

predicate(
    "isfinite",
    "Whether each element is neither infinite nor NaN.",
    examples="""
    >>> isfinite(np.array([1.0, np.inf, np.nan]))
    array([ True, False, False])
    """,
    see_also=["isnan", "isinf"],
)

predicate(
    "signbit",
    "Whether the sign bit is set. Unlike ``x < 0``, this tells ``-0.0`` from ``0.0``.",
    dtypes="real floating",
    for_onnx=_onnx.signbit,
    examples="""
    >>> signbit(np.array([-1.0, -0.0, 0.0]))
    array([ True,  True, False])
    """,
    see_also=["sign", "copysign"],
)

elementwise(
    "copysign",
    "Join the magnitude of one number to the sign of another.",
    inputs=[Doc("x1", "Gives the magnitude."), Doc("x2", "Gives the sign bit.")],
    dtypes="real floating",
    grad={
        "x1": Doc("grad * (sign(x1) * sign(result))", "Zero at zero."),
        "x2": Doc("zeros_like(x2)", "Zero, also where the sign flips."),
    },
    for_onnx=_onnx.copysign,
    examples="""
    >>> copysign(np.array([1.0, -2.0]), np.array([-0.0, 5.0]))
    array([-1.,  2.])
    """,
    see_also=["sign", "signbit", "abs"],
)

elementwise(
    "nextafter",
    "The neighbouring float, in the direction of another.",
    inputs=[Doc("x1", "Where to start."), Doc("x2", "What to step towards.")],
    dtypes=("real floating", "bfloat16"),  # named, or Dask would take a step of float32
    grad={
        "x1": Doc("grad", "The step is ignored, so this holds also where there is none to take."),
        "x2": "zeros_like(x2)",
    },
    for_onnx=_onnx.nextafter,
    examples="""
    >>> nextafter(np.array([1.0]), 2.0) - 1
    array([2.22044605e-16])
    """,
    see_also=["copysign"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
