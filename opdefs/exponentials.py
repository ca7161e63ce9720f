"""Exponentials and logarithms

Integers give the smallest floating dtype that holds them, as in NumPy. The logarithm of a negative
real number is NaN.
"""

from math import log

import _onnx
from _elementwise import floating
from _precision import REAL

from opdsl.dsl import Doc, decl_raw_opr

POSITIVE = {"x": (0.25, 4)}

floating(
    "exp",
    "The exponential, :math:`e^x`.",
    grad={"x": "grad * result"},
    complex_grad=True,
    examples="""
    >>> exp(np.array([0.0, 1.0]))
    array([1.        , 2.71828183])
    """,
    see_also=["expm1", "log"],
)

floating(
    "expm1",
    "The exponential less one, :math:`e^x - 1`, accurate also near zero.",
    grad={"x": "grad * exp(x)"},
    complex_grad=True,
    for_onnx=_onnx.expm1,
    examples="""
    >>> expm1(np.array([1e-20]))
    array([1.e-20])
    """,
    see_also=["exp", "log1p"],
)

floating(
    "log",
    r"The natural logarithm, :math:`\ln x`.",
    grad={"x": "grad / x"},
    complex_grad=True,
    domain=POSITIVE,
    examples="""
    >>> log(np.array([1.0, np.e]))
    array([0., 1.])
    """,
    see_also=["exp", "log1p", "log2", "log10"],
)

floating(
    "log1p",
    r"The logarithm of one more, :math:`\ln(1 + x)`, accurate also near zero.",
    grad={"x": "grad / (1 + x)"},
    complex_grad=True,
    domain={"x": (-0.75, 4)},
    for_onnx=_onnx.log1p,
    examples="""
    >>> log1p(np.array([1e-20]))
    array([1.e-20])
    """,
    see_also=["log", "expm1"],
)

floating(
    "log2",
    r"The logarithm to base two, :math:`\log_2 x`.",
    grad={"x": f"grad / (x * {log(2)})"},
    complex_grad=True,
    domain=POSITIVE,
    examples="""
    >>> log2(np.array([0.5, 8.0]))
    array([-1.,  3.])
    """,
    see_also=["log", "log10"],
)

floating(
    "log10",
    r"The logarithm to base ten, :math:`\log_{10} x`.",
    grad={"x": f"grad * {1 / log(10)} / x"},
    complex_grad=True,
    domain=POSITIVE,
    examples="""
    >>> log10(np.array([0.1, 1000.0]))
    array([-1.,  3.])
    """,
    see_also=["log", "log2"],
)

floating(
    "logaddexp",
    r"Add two numbers given as logarithms, :math:`\ln(e^{x_1} + e^{x_2})`, without overflow.",
    dtypes=REAL,
    grad={
        "x1": Doc(
            "grad * _weight(x1, x2)",
            """The slope is the :func:`sigmoid` of ``x1 - x2``. It is zero for ``-inf``, even if
            both are, and a half if both are ``inf``.""",
        ),
        "x2": "grad * _weight(x2, x1)",
    },
    for_onnx=_onnx.logaddexp,
    examples="""
    >>> logaddexp(np.array([1000.0]), 1000.0)
    array([1000.69314718])
    """,
    see_also=["logsumexp", "softplus"],
)

decl_raw_opr(
    "_weight",
    desc="The slope of ``logaddexp(a, b)`` in ``a``, with no difference of equal infinities.",
    inputs=["a", "b"],
    body=[
        "tied = isinf(a) & (a == b)",
        "output = sigmoid(_widened(where(tied & (a > 0), 0, a)) - where(tied, 0, _widened(b)))",
    ],
)
