"""The errors that calls, gradients and compiled functions raise."""

from __future__ import annotations

import functools
from typing import Any, Self


class OpError(Exception):
    """Base of every error about an operator. The message starts with the operator's name."""

    def __init__(self, *parts: str) -> None:
        self.args = parts

    def __str__(self) -> str:
        return ": ".join(map(str, self.args))

    def _within(self, operator: str) -> Self:
        if self.args[:1] != (operator,):
            self.args = (operator, *self.args)
        return self


class ShapeError(OpError, ValueError):
    """A shape breaks the operator's rule, or is needed where it is not known."""


class DTypeError(OpError, TypeError):
    """An operand or result has a dtype, or is a kind of array, that the operator cannot take."""


class ParamError(OpError, ValueError, TypeError):
    """A field, destination or other static argument has the wrong type or value."""


class GradError(OpError, RuntimeError):
    """A gradient cannot be computed, or a write would corrupt one."""


class NoKernelError(OpError, NotImplementedError):
    """The operator has no kernel for these arrays."""


class UnequalError(OpError, AssertionError):
    """``assert_equal`` found values that are too far apart."""


class _Refusal(OpError):
    """An error that a declaration calls for. Conformance tells it from a bug by its type.

    These types are private, so a traceback shows the public class that each derives from.
    """

    _key: str

    def __init_subclass__(cls) -> None:
        cls._key = cls.__name__
        cls.__name__ = cls.__qualname__ = cls.__bases__[-1].__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return _refusal, (self._key, *self.args), vars(self)


def _refusal(key: str, *parts: str) -> Any:
    return globals()[key](*parts)


class NoShapeRuleError(_Refusal, ShapeError):
    """The results' shapes are needed in advance, and the operator declares none."""


class UnknownSizeError(_Refusal, ShapeError):
    """Code asks for a size that is not known until a graph runs."""


class NegativeSizeError(_Refusal, ShapeError):
    """The shape rule gives a result a size below zero."""


class UnacceptedDTypeError(_Refusal, DTypeError):
    """An operand's dtype is not among those that the operator declares."""


class NoFormulaError(_Refusal, GradError):
    """A gradient is wanted for an input that has no formula."""


class ComplexGradientError(_Refusal, GradError):
    """A gradient would pass through a complex value."""


class NoForwardError(_Refusal, GradError):
    """Forward mode is wanted where it is not declared, and cannot be derived."""


class SideEffectError(_Refusal, OpError):
    """A framework cannot make an operator's side effect happen exactly once."""


class NotExportableError(_Refusal, NoKernelError):
    """An operator has no kernel that an ONNX model can hold."""


def blame(operator: str, error: Exception, kind: type[OpError] = OpError) -> OpError:
    """Name `operator` in an error from its author's code. The result is still of that type."""
    if isinstance(error, OpError):
        return error._within(operator)
    blamed = _combine(kind, type(error), operator, str(error) or type(error).__name__)
    vars(blamed).update(vars(error))
    blamed.__cause__ = error
    return blamed.with_traceback(error.__traceback__)


def _combine(kind: Any, cause: Any, *parts: str) -> OpError:
    try:
        return _combined_type(kind, cause)(*parts)
    except TypeError:  # the cause's type cannot be extended
        return OpError(*parts)


@functools.lru_cache(maxsize=128)
def _combined_type(kind: type[OpError], cause: type[Exception]) -> type[OpError]:
    if issubclass(kind, cause):
        return kind

    def reduce(self: OpError) -> tuple[Any, ...]:
        return _combine, (kind, cause, *self.args)

    name = f"{kind.__name__}[{cause.__name__}]"
    return type(name, (kind, cause), {"__reduce__": reduce, "__module__": __name__})
