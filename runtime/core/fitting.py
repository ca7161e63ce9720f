"""Giving a gradient the shape and dtype of its operand."""

from __future__ import annotations

from typing import Any

from ..errors import ComplexGradientError, GradError
from .backends import type_of
from .builtins import builtin
from .dtypes import DType
from .primitive import Primitive
from .shapes import broadcasts_to, is_static, may_equal, surely_equal


def fit(op: Primitive, position: int, gradient: Any, like: Any, broadcast: bool = True) -> Any:
    """Sum a gradient back to the shape of its operand `like`, and cast it to that dtype."""
    shape, wanted = type_of(gradient).shape, type_of(like)
    what = f"the gradient of {op.label(position)}"
    broadcast &= op.gradient.broadcasts
    if not (broadcasts_to if broadcast else may_equal)(wanted.shape, shape):
        raise GradError(op.name, f"{what} has shape {shape}, but must have {wanted.shape}")
    if broadcast and not (surely_equal(shape, wanted.shape) and is_static(shape)):
        gradient = builtin("_sum_like")(gradient, like)
    return in_dtype(op, gradient, wanted.dtype)


def in_dtype(op: Primitive, derivative: Any, dtype: DType) -> Any:
    """A real value takes the real part of a complex derivative."""
    kind = type_of(derivative).dtype.kind
    if "c" in (kind, dtype.kind) and not op.gradient.takes_complex:
        raise not_complex(op)
    if kind == "c" != dtype.kind:
        derivative = builtin("real")(derivative)
    fits = type_of(derivative).dtype == dtype
    return derivative if fits else builtin("astype")(derivative, dtype)


def not_complex(op: Primitive) -> GradError:
    problem = "gradients of complex values are not supported"
    if op.gradient.transposes:
        problem += "; declare complex_grad=True if its formulas hold for them"
    return ComplexGradientError(op.name, problem)
