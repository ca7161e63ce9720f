"""Arithmetic

The operators behind ``+``, ``-``, ``*``, ``/``, ``//``, ``%`` and ``**``, and their relatives.
Operands are broadcast against each other and promoted to one dtype by NumPy's rules, under which
a Python scalar takes the precision of the array beside it.
"""

import _onnx
import numpy as np
from _elementwise import by_kind, elementwise, floating, predicate
from _precision import FLOATING, INTEGER_OR_REAL, NUMBER, REAL, default_float

from opdsl.dsl import Doc
from opdsl.runtime.core.traits import with_traits

DIVISION = [Doc("x1", "The dividend."), Doc("x2", "The divisor.")]


def not_both_bool(x1, x2):
    """The common dtype, which must not be bool."""
    if x1 == np.bool:
        raise TypeError("cannot subtract one boolean from another; use logical_xor")
    return x1


def real_part(x):
    """The dtype of ``x``; for a complex one, the real dtype of the same precision."""
    return np.finfo(x).dtype if x.kind == "c" else x


elementwise(
    "add",
    "Add two arrays, as ``x1 + x2`` does.",
    dtypes=NUMBER,
    grad={"x1": "grad", "x2": "grad"},
    complex_grad=True,
    examples="""
    >>> add(np.array([[1.0], [2.0]]), np.array([10.0, 20.0]))
    array([[11., 21.],
           [12., 22.]])
    """,
    see_also=["subtract", "sum"],
)

elementwise(
    "subtract",
    "Subtract one array from another, as ``x1 - x2`` does.",
    dtypes=NUMBER,
    out_dtype=not_both_bool,
    grad={"x1": "grad", "x2": "-grad"},
    complex_grad=True,
    examples="""
    >>> subtract(np.array([5, 7]), 2)
    array([3, 5])
    """,
    see_also=["add", "negative"],
)

elementwise(
    "multiply",
    "Multiply two arrays element by element, as ``x1 * x2`` does.",
    dtypes=NUMBER,
    grad={"x1": "grad * x2", "x2": "grad * x1"},
    complex_grad=True,
    examples="""
    >>> multiply(np.array([1.0, 2.5], dtype=np.float32), 2.0)
    array([2., 5.], dtype=float32)
    """,
    see_also=["divide", "prod"],
)

floating(
    "divide",
    "Divide one array by another, as ``x1 / x2`` does. Integers give ``float64``.",
    inputs=DIVISION,
    out_dtype=default_float,
    grad={"x1": "grad / x2", "x2": "-grad * result / x2"},
    complex_grad=True,
    domain={"x2": (1, 4)},
    examples="""
    >>> divide(np.array([1, 2, 3]), 2)
    array([0.5, 1. , 1.5])
    """,
    see_also=["floor_divide", "multiply", "reciprocal"],
)

elementwise(
    "floor_divide",
    r"""Divide and round down, as ``x1 // x2`` does: :math:`\lfloor x_1 / x_2 \rfloor`.

    What an integer divided by zero gives is left to the backend.
    """,
    inputs=DIVISION,
    dtypes=INTEGER_OR_REAL,
    grad={"x1": Doc("zeros_like(x1)", "Zero, also at the jumps."), "x2": "zeros_like(x2)"},
    domain={"x2": (1, 4)},
    for_onnx=_onnx.floor_divide,
    examples="""
    >>> floor_divide(np.array([7, -7]), 2)
    array([ 3, -4])
    """,
    see_also=["divide", "remainder"],
)

elementwise(
    "remainder",
    r"""What :func:`floor_divide` leaves over, as ``x1 % x2`` gives it.

    The result has the sign of the divisor.

    .. math:: y = x_1 - x_2 \lfloor x_1 / x_2 \rfloor
    """,
    inputs=DIVISION,
    dtypes=INTEGER_OR_REAL,
    grad={"x1": Doc("grad", "The jumps are ignored."), "x2": "-grad * floor_divide(x1, x2)"},
    domain={"x2": (1, 4)},
    for_onnx=_onnx.remainder,
    examples="""
    >>> remainder(np.array([7, -7]), 3)
    array([1, 2])
    """,
    see_also=["floor_divide"],
)

elementwise(
    "pow",
    """Raise to a power, as ``x1 ** x2`` does: :math:`x_1^{x_2}`.

    An integer to a negative integer power is an error in NumPy, and undefined on other backends.
    """,
    inputs=[Doc("x1", "The base."), Doc("x2", "The exponent.")],
    grad={
        "x1": Doc(
            "grad * (x2 * pow(where((x2 != 0) | _is_invertible(x1), x1, 1), _widened(x2) - 1))",
            """Zero where the exponent is zero, whatever the base. ``x1 ** (x2 - 1)`` must be in
            range, and for a negative base, ``x2 - 1`` must not round.""",
        ),
        "x2": Doc(
            "grad * result * log(where((x1 == 0) & (real(x2) >= 0), 1, x1))",
            "Zero where the base is zero and the exponent is not negative.",
        ),
    },
    complex_grad=True,
    domain={"x1": (0.5, 3), "x2": (0, 3)},
    examples="""
    >>> pow(np.array([2.0, 9.0]), np.array([3.0, 0.5]))
    array([8., 3.])
    """,
    see_also=["square", "sqrt", "exp"],
)

predicate(
    "_is_invertible",
    "Whether ``1 / x`` is sure to be finite.",
    kernel=lambda x, *, xp: xp.abs(x) >= xp.finfo(x.dtype).smallest_normal,
    dtypes=FLOATING,
    variants=[],
)

elementwise(
    "negative",
    "Flip the sign, as ``-x`` does.",
    grad={"x": "-grad"},
    complex_grad=True,
    examples="""
    >>> negative(np.array([1, -2]))
    array([-1,  2])
    """,
    see_also=["positive", "subtract"],
)

elementwise(
    "positive",
    "Copy the values unchanged, as ``+x`` does.",
    grad={"x": "grad"},
    complex_grad=True,
    examples="""
    >>> positive(np.array([1, -2]))
    array([ 1, -2])
    """,
    see_also=["negative"],
)

elementwise(
    "abs",
    "The absolute value :math:`|x|`, which for a complex number is its magnitude.",
    out_dtype=real_part,
    grad={"x": Doc("grad * _conj_if_complex(sign(x))", "Zero at zero.")},
    complex_grad=True,
    examples="""
    >>> abs(np.array([-1.5, 0.0, 2.0]))
    array([1.5, 0. , 2. ])
    """,
    see_also=["sign", "hypot"],
)

elementwise(
    "sign",
    "The sign :math:`x / |x|`, which is zero at zero.",
    kernel={
        "numpy": with_traits(np.sign, flat_if_real=True),
        "torch": lambda x: x.sgn().where(~x.isnan(), x),  # array-api-compat's fails under vmap
        "default": lambda x, *, xp: xp.sign(x),
    },
    grad={
        "x": Doc(
            "_sign_backward(grad, x)",
            "Zero for real ``x``, and at zero. A complex sign changes with the angle of ``x``.",
        )
    },
    complex_grad=True,
    examples="""
    >>> sign(np.array([-3.0, 0.0, 0.5]))
    array([-1.,  0.,  1.])
    """,
    see_also=["abs", "signbit", "copysign"],
)

by_kind(
    "_sign_backward",
    "The gradient of ``sign``.",
    inputs=["grad", "x"],
    real="zeros_like(x)",
    complex="imag(grad * sign(x)) / where(x == 0, float('inf'), abs(x)) * (1j * conj(sign(x)))",
)

elementwise(
    "square",
    "The square, :math:`x^2`.",
    grad={"x": "grad * x * 2"},
    complex_grad=True,
    examples="""
    >>> square(np.array([-3, 4]))
    array([ 9, 16])
    """,
    see_also=["sqrt", "pow"],
)

floating(
    "sqrt",
    r"The square root, :math:`\sqrt{x}`. It is NaN for a negative real number.",
    grad={"x": Doc("grad / (2 * result)", "Infinite at zero.")},
    complex_grad=True,
    domain={"x": (0.25, 4)},
    examples="""
    >>> sqrt(np.array([4.0, 6.25]))
    array([2. , 2.5])
    """,
    see_also=["square", "pow", "hypot"],
)

elementwise(
    "reciprocal",
    "The reciprocal, :math:`1 / x`.",
    dtypes=FLOATING,
    grad={"x": "-grad * result * result"},
    complex_grad=True,
    domain={"x": (0.25, 4)},
    examples="""
    >>> reciprocal(np.array([2.0, -0.25]))
    array([ 0.5, -4. ])
    """,
    see_also=["divide"],
)

floating(
    "hypot",
    r"The length :math:`\sqrt{x_1^2 + x_2^2}`, computed so that the squares cannot overflow.",
    dtypes=REAL,
    grad={
        "x1": Doc(
            "grad * (x1 / where(result == 0, float('inf'), result))",
            "Zero at the origin, to any order.",
        ),
        "x2": "grad * (x2 / where(result == 0, float('inf'), result))",
    },
    for_onnx=_onnx.hypot,
    examples="""
    >>> hypot(np.array([3.0, 5.0]), np.array([4.0, 12.0]))
    array([ 5., 13.])
    """,
    see_also=["atan2", "sqrt"],
)

elementwise(
    "real",
    "The real part. A real array gives a copy of itself.",
    kernel=lambda x, *, xp: xp.positive(xp.real(x)),
    out_dtype=real_part,
    grad={"x": "grad"},
    complex_grad=True,
    variants=["out"],
    examples="""
    >>> real(np.array([1 + 2j, 3 - 4j]))
    array([1., 3.])
    """,
    see_also=["imag", "conj"],
)

elementwise(
    "imag",
    "The imaginary part of a complex array.",
    kernel=lambda x, *, xp: xp.positive(xp.imag(x)),
    dtypes="complex floating",
    out_dtype=real_part,
    grad={"x": "-1j * grad"},
    complex_grad=True,
    variants=["out"],
    examples="""
    >>> imag(np.array([1 + 2j, 3 - 4j]))
    array([ 2., -4.])
    """,
    see_also=["real", "conj"],
)

elementwise(
    "conj",
    "The complex conjugate, :math:`a - bi` for :math:`a + bi`. Real values stay as they are.",
    grad={"x": "_conj_if_complex(grad)"},
    complex_grad=True,
    examples="""
    >>> conj(np.array([1 + 2j, 3 - 4j]))
    array([1.-2.j, 3.+4.j])
    """,
    see_also=["real", "imag"],
)

by_kind("_conj_if_complex", "``conj``, without a copy of real values.", real="x", complex="conj(x)")

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
