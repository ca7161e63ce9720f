"""The element-wise operators, in Python's own numbers."""

import cmath
import math
import operator

import numpy as np


def _analytic(name):
    return lambda x: getattr(cmath if isinstance(x, complex) else math, name)(x)


def _extreme(choose):
    return lambda a, b: math.nan if a != a or b != b else choose(a, b)


def _clip(x, low, high):
    x = x if low is None else _extreme(max)(x, low)
    return x if high is None else _extreme(min)(x, high)


def _round(x):
    return complex(round(x.real), round(x.imag)) if isinstance(x, complex) else round(x)


def _logaddexp(a, b):
    top = _extreme(max)(a, b)
    return top if math.isinf(top) else top + math.log(math.exp(a - top) + math.exp(b - top))


_ANALYTIC = ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh")
_FUNCTIONS = {
    **{name: _analytic(name) for name in (*_ANALYTIC, *_INVERSES, "isnan", "isinf", "isfinite")},
    **{n: getattr(math, n) for n in ("atan2", "hypot", "copysign", "floor", "ceil", "trunc")},
    "expm1": lambda x: cmath.exp(x) - 1 if isinstance(x, complex) else math.expm1(x),
    "log1p": lambda x: cmath.log(1 + x) if isinstance(x, complex) else math.log1p(x),
    "log2": lambda x: cmath.log(x, 2) if isinstance(x, complex) else math.log2(x),
    "logaddexp": _logaddexp,
    "add": lambda a, b: a | b if isinstance(a, bool) else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": lambda a, b: math.pow(a, b) if isinstance(a, float) else a**b,
    "negative": operator.neg,
    "positive": operator.pos,
    "abs": abs,
    "sign": lambda x: x / abs(x) if isinstance(x, complex) or x != x else (x > 0) - (x < 0),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "conj": lambda x: x.conjugate(),
    "round": _round,
    "signbit": lambda x: math.copysign(1, x) < 0,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "where": lambda condition, a, b: a if condition else b,
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "clip": _clip,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.not_,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": lambda x: not x if isinstance(x, bool) else ~x,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "relu": lambda x: _extreme(max)(x, 0),
    "softplus": lambda x: _logaddexp(x, 0),
    "gelu_tanh": lambda x: (
        x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
}


def reference_for(name):
    """The keyword `reference` for the operator of this name, if Python can compute it."""

    def on_numbers(*numbers):
        try:
            return _FUNCTIONS[name](*numbers)
        except (ValueError, ArithmeticError):  # Python raises where IEEE 754 gives NaN or inf
            return getattr(np, name)(*numbers)

    def reference(*arrays):
        return np.frompyfunc(on_numbers, len(arrays), 1)(*arrays)

    return {"reference": reference} if name in _FUNCTIONS else {}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
