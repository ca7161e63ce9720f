"""Trigonometry

The circular and hyperbolic functions, and their inverses. Angles are in radians. Integers give the
smallest floating dtype that holds them, as in NumPy. A real input outside a function's domain
gives NaN. On a branch cut, a complex gradient is that of the side on which the result lies.
"""

import _onnx
from _elementwise import by_kind, floating
from _precision import REAL

from opdsl.dsl import Doc, decl_raw_opr

INSIDE_UNIT_INTERVAL = {"x": (-0.9, 0.9)}

floating(
    "sin",
    r"The sine, :math:`\sin x`.",
    grad={"x": "grad * cos(x)"},
    complex_grad=True,
    examples="""
    >>> sin(np.array([0.0, np.pi / 2]))
    array([0., 1.])
    """,
    see_also=["asin", "cos", "tan"],
)

floating(
    "cos",
    r"The cosine, :math:`\cos x`.",
    grad={"x": "-grad * sin(x)"},
    complex_grad=True,
    examples="""
    >>> cos(np.array([0.0, np.pi]))
    array([ 1., -1.])
    """,
    see_also=["acos", "sin", "tan"],
)

floating(
    "tan",
    r"The tangent, :math:`\sin x / \cos x`.",
    grad={"x": "grad * (1 + result * result)"},
    complex_grad=True,
    domain={"x": (-1.3, 1.3)},
    examples="""
    >>> tan(np.array([0.0, np.pi / 4]))
    array([0., 1.])
    """,
    see_also=["atan", "sin", "cos"],
)

floating(
    "asin",
    r"The inverse sine, from :math:`[-1, 1]` to :math:`[-\pi/2, \pi/2]`.",
    grad={
        "x": Doc(
            "grad / _cos_of_asin(x)",
            r"The slope is :math:`1 / \sqrt{1 - x^2}`, and infinite at -1 and 1.",
        )
    },
    complex_grad=True,
    domain=INSIDE_UNIT_INTERVAL,
    examples="""
    >>> asin(np.array([0.0, 1.0]))
    array([0.        , 1.57079633])
    """,
    see_also=["sin", "acos"],
)

floating(
    "acos",
    r"The inverse cosine, from :math:`[-1, 1]` to :math:`[0, \pi]`.",
    grad={
        "x": Doc(
            "-grad / _cos_of_asin(x)",
            r"The slope is :math:`-1 / \sqrt{1 - x^2}`, and infinite at -1 and 1.",
        )
    },
    complex_grad=True,
    domain=INSIDE_UNIT_INTERVAL,
    examples="""
    >>> acos(np.array([1.0, -1.0]))
    array([0.        , 3.14159265])
    """,
    see_also=["cos", "asin"],
)

floating(
    "atan",
    r"The inverse tangent, with values in :math:`[-\pi/2, \pi/2]`.",
    grad={
        "x": Doc(
            "grad / _cosh_of_asinh(x) / _cosh_of_asinh(x)", "The slope is :math:`1 / (1 + x^2)`."
        )
    },
    complex_grad=True,
    examples="""
    >>> atan(np.array([0.0, 1.0]))
    array([0.        , 0.78539816])
    """,
    see_also=["tan", "atan2"],
)

floating(
    "atan2",
    r"The angle of the point :math:`(x_2, x_1)`, with values in :math:`[-\pi, \pi]`.",
    inputs=[Doc("x1", "The vertical coordinate."), Doc("x2", "The horizontal coordinate.")],
    dtypes=REAL,
    grad={
        "x1": Doc(
            "grad * _over_squared_radius(x2, x1)",
            "The slope is :math:`x_2 / (x_1^2 + x_2^2)`, and zero at the origin, to any order.",
        ),
        "x2": Doc(
            "-grad * _over_squared_radius(x1, x2)",
            "The slope is :math:`-x_1 / (x_1^2 + x_2^2)`, and zero at the origin, to any order.",
        ),
    },
    for_onnx=_onnx.atan2,
    examples="""
    >>> atan2(np.array([1.0, 1.0]), np.array([1.0, -1.0]))
    array([0.78539816, 2.35619449])
    """,
    see_also=["atan", "hypot"],
)

decl_raw_opr(
    "_over_squared_radius",
    desc="``a / (a*a + b*b)`` without the squares, which would overflow. Zero at the origin.",
    inputs=["a", "b"],
    body=[
        "radius = hypot(a, b)",
        "flat = (radius == 0) | isinf(radius)",
        "radius = where(flat, 1, radius)",
        "output = where(flat, 0, a) / radius / radius",
    ],
)

floating(
    "sinh",
    "The hyperbolic sine, :math:`(e^x - e^{-x}) / 2`.",
    grad={"x": "grad * cosh(x)"},
    complex_grad=True,
    examples="""
    >>> sinh(np.array([0.0, np.log(2)]))
    array([0.  , 0.75])
    """,
    see_also=["asinh", "cosh", "tanh"],
)

floating(
    "cosh",
    "The hyperbolic cosine, :math:`(e^x + e^{-x}) / 2`.",
    grad={"x": "grad * sinh(x)"},
    complex_grad=True,
    examples="""
    >>> cosh(np.array([0.0, np.log(2)]))
    array([1.  , 1.25])
    """,
    see_also=["acosh", "sinh", "tanh"],
)

floating(
    "tanh",
    r"The hyperbolic tangent, :math:`\sinh x / \cosh x`.",
    grad={"x": Doc("grad * (1 - result * result)", "Zero where the result rounds to -1 or 1.")},
    complex_grad=True,
    examples="""
    >>> tanh(np.array([0.0, np.log(2), 100.0]))
    array([0. , 0.6, 1. ])
    """,
    see_also=["atanh", "sigmoid"],
)

floating(
    "asinh",
    r"The inverse hyperbolic sine, :math:`\ln(x + \sqrt{x^2 + 1})`.",
    grad={"x": Doc("grad / _cosh_of_asinh(x)", r"The slope is :math:`1 / \sqrt{x^2 + 1}`.")},
    complex_grad=True,
    examples="""
    >>> asinh(np.array([0.0, 0.75]))
    array([0.        , 0.69314718])
    """,
    see_also=["sinh"],
)

floating(
    "acosh",
    r"The inverse hyperbolic cosine, :math:`\ln(x + \sqrt{x^2 - 1})` for :math:`x \ge 1`.",
    grad={
        "x": Doc(
            "grad / _sinh_of_acosh(x)",
            r"The slope is :math:`1 / \sqrt{x^2 - 1}`, and infinite at 1.",
        )
    },
    complex_grad=True,
    domain={"x": (1.1, 4)},
    examples="""
    >>> acosh(np.array([1.0, 1.25]))
    array([0.        , 0.69314718])
    """,
    see_also=["cosh"],
)

floating(
    "atanh",
    r"The inverse hyperbolic tangent, :math:`\frac{1}{2} \ln \frac{1 + x}{1 - x}`.",
    grad={"x": Doc("grad / (1 - x) / (1 + x)", "Infinite at -1 and 1.")},
    complex_grad=True,
    domain=INSIDE_UNIT_INTERVAL,
    examples="""
    >>> atanh(np.array([0.0, 0.6]))
    array([0.        , 0.69314718])
    """,
    see_also=["tanh"],
)

# What the gradients of the inverse functions divide by. None squares x, which could overflow.
#
# On a cut, the sign of a zero picks the side, and complex arithmetic does not keep that sign. So a
# complex root takes its own sign from the function's result.

decl_raw_opr(
    "_aligned",
    desc="``root`` or ``-root``, whichever is nearer to ``estimate``.",
    inputs=["root", "estimate"],
    body=["output = where(real(conj(sign(root)) * estimate) < 0, -root, root)"],
)

by_kind(
    "_cos_of_asin",
    "The root of ``1 - x * x``.",
    real="sqrt((1 - x) * (1 + x))",
    complex="_aligned(sqrt(1 - x) * sqrt(1 + x), cos(asin(x)))",
    domain=INSIDE_UNIT_INTERVAL,
)

by_kind(
    "_cosh_of_asinh",
    "The root of ``x * x + 1``.",
    real="hypot(x, 1)",
    complex="_aligned(sqrt(1 - 1j * x) * sqrt(1 + 1j * x), cosh(asinh(x)))",
)

by_kind(
    "_sinh_of_acosh",
    "The root of ``x * x - 1``.",
    real="sqrt(abs(x) - 1) * sqrt(abs(x) + 1)",
    complex="_aligned(sqrt(x - 1) * sqrt(x + 1), sinh(acosh(x)))",
    domain={"x": (1.1, 4)},
)
