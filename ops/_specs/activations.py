"""Activations

The element-wise non-linearities of neural networks. None overflows for large inputs. For 16-bit
floats they are computed in ``float32`` and rounded once.
"""

import math
from functools import partial

from _elementwise import elementwise
from _precision import INTEGER_OR_REAL, widened

from opdsl.dsl import Doc, decl_raw_opr

activation = partial(elementwise, dtypes="real floating")

activation(
    "relu",
    r"The rectified linear unit, :math:`\max(x, 0)`.",
    kernel=lambda x, *, xp: xp.maximum(x, 0),
    dtypes=INTEGER_OR_REAL,
    grad={"x": Doc("where(result <= 0, 0, grad)", "Zero at zero.")},
    examples="""
    >>> relu(np.array([-2.0, 0.0, 3.0]))
    array([0., 0., 3.])
    """,
    see_also=["softplus", "gelu_tanh", "clip"],
)


@widened
def sigmoid(x, *, xp):
    small = xp.exp(-xp.abs(x))
    return xp.where(x < 0, small, 1) / (1 + small)


activation(
    "sigmoid",
    "The logistic function, :math:`1 / (1 + e^{-x})`.",
    kernel=sigmoid,
    grad={"x": Doc("grad * (result * (1 - result))", "Zero where the result rounds to 0 or 1.")},
    reference="scipy.special:expit",
    examples="""
    >>> sigmoid(np.array([-1000.0, 0.0, 1000.0]))
    array([0. , 0.5, 1. ])
    """,
    see_also=["tanh", "softplus", "softmax"],
)

activation(
    "softplus",
    r"A smooth :func:`relu`, :math:`\ln(1 + e^x)`.",
    kernel=widened(lambda x, *, xp: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))),
    grad={"x": "grad * sigmoid(x)"},
    examples="""
    >>> softplus(np.array([-1000.0, 1000.0]))
    array([   0., 1000.])
    """,
    see_also=["relu", "sigmoid", "logaddexp"],
)

SCALE, CUBIC = math.sqrt(2 / math.pi), 0.044715
SATURATED = 10  # beyond this, the tanh below is exactly 1 or -1, and the cube could only overflow


@widened
def gelu_tanh(x, *, xp):
    near = xp.minimum(xp.maximum(x, -SATURATED), SATURATED)
    return 0.5 * x * (1 + xp.tanh(near * (SCALE + SCALE * CUBIC * near * near)))


activation(
    "gelu_tanh",
    r"""The Gaussian error linear unit, in its approximation by :func:`tanh`.

    .. math:: y = \frac{x}{2} \left(1 + \tanh\left(\sqrt{2/\pi} (x + 0.044715 x^3)\right)\right)
    """,
    kernel=gelu_tanh,
    grad={"x": Doc("grad * _gelu_tanh_slope(x)", "The exact slope of the formula above.")},
    examples="""
    >>> gelu_tanh(np.array([-1.0, 0.0, 1.0]))
    array([-0.15880801,  0.        ,  0.84119199])
    """,
    see_also=["relu", "softplus"],
)

decl_raw_opr(
    "_gelu_tanh_slope",
    desc="The derivative of ``gelu_tanh``.",
    inputs=["x"],
    body=[
        f"x = clip(_widened(x), -{SATURATED}, {SATURATED})",
        f"t = tanh({SCALE} * x * (1 + {CUBIC} * x * x))",
        f"output = 0.5 * (1 + t) * (1 + (1 - t) * {SCALE} * x * (1 + 3 * {CUBIC} * x * x))",
    ],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
