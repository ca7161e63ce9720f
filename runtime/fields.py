"""Checking and converting an operator's static attributes."""

from __future__ import annotations

import functools
import operator
import reprlib
from collections.abc import Callable
from numbers import Complex, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from . import frameworks
from .errors import OpError, ParamError
from .shapes import Unknown


class Field:
    def __init__(
        self, name: str, type: Any, *, min: float | None = None, max: float | None = None
    ) -> None:
        self.name = name
        self.type = type
        self.min = min
        self.max = max

    @functools.cached_property
    def _convert(self) -> Callable[[Any], Any]:
        return _converter(self.type)

    def convert(self, owner: str, value: Any) -> Any:
        """The value as kernels see it."""
        if self.name == "shape" and isinstance(value, tuple | list):
            traced = [frameworks.symbolic_type(size) is int for size in value]
            if any(traced):  # as ints, they would tie what a framework compiles to one shape
                plain = [1 if kept else size for kept, size in zip(traced, value, strict=True)]
                sizes = zip(traced, value, self.convert(owner, plain), strict=True)
                return tuple(size if kept else checked for kept, size, checked in sizes)
        try:
            converted = self._convert(value)
        except OpError as error:
            raise error._within(owner) from None
        except (TypeError, ValueError, OverflowError):
            got = f"{reprlib.repr(value)} ({type(value).__name__})"
            problem = f"{self.name} must be {_describe(self.type)}, got {got}"
            raise ParamError(owner, problem) from None
        if self.min is not None or self.max is not None:
            for item in converted if isinstance(converted, tuple) else [converted]:
                self._check_range(owner, item)
        return converted

    def _check_range(self, owner: str, value: Any) -> None:
        if isinstance(value, tuple):
            for item in value:
                self._check_range(owner, item)
        elif isinstance(value, int | float):
            # Written with `not`, so that NaN is outside every range.
            if self.min is not None and not value >= self.min:
                raise ParamError(owner, f"{self.name} must be at least {self.min}, got {value}")
            if self.max is not None and not value <= self.max:
                raise ParamError(owner, f"{self.name} must be at most {self.max}, got {value}")


def static_key(value: Any) -> Any:
    """A key that is equal only for values that no kernel can tell apart: not 0.0 and -0.0."""
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    if isinstance(value, tuple | list):
        return type(value), *map(static_key, value)
    if isinstance(value, dict):
        return type(value), *map(static_key, value.items())
    if isinstance(value, slice):
        return slice, static_key((value.start, value.stop, value.step))
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return type(value), value


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _plain(value: Any) -> Any:
    if isinstance(value, Unknown):
        value._refuse()
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _scalar(accepted: type, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def converter(value: Any) -> Any:
        value = _plain(value)
        if not isinstance(value, accepted) or isinstance(value, bool) != (accepted is bool):
            raise TypeError
        return convert(value)

    return converter


def _real(value: Any) -> float:
    if not (isinstance(value, Real) or frameworks.symbolic_type(value)):
        raise TypeError
    return float(value)


def _dtype(value: Any) -> np.dtype[Any]:
    if value is None or isinstance(value, np.ndarray | np.generic | tuple | list):
        raise TypeError
    dtype: np.dtype[Any] = np.dtype(frameworks.numpy_dtype(value))
    if dtype.hasobject:
        raise TypeError
    return dtype


# A union tries its members in this order, so that a value keeps the narrowest type that fits.
_SCALARS: dict[Any, Callable[[Any], Any]] = {
    NoneType: _scalar(NoneType, lambda value: None),
    bool: _scalar(bool, bool),
    int: _scalar(object, operator.index),
    float: _scalar(object, _real),
    complex: _scalar(Complex, complex),
    str: _scalar(str, str.__str__),
    np.dtype: _dtype,
    object: lambda value: value,
}


def _converter(annotation: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        choices = [(_converter(type(choice)), choice) for choice in arguments]
        return _first([functools.partial(_choose, *pair) for pair in choices])
    if origin in (Union, UnionType):
        order = list(_SCALARS)
        members = sorted(arguments, key=lambda item: order.index(item) if item in order else -1)
        return _first([_converter(member) for member in members])
    if origin is tuple:
        variadic = arguments[-1:] == (...,)
        items = [_converter(item) for item in arguments if item is not ...]
        return functools.partial(_tuple, items, variadic)
    return _SCALARS[origin or annotation or NoneType]


def _choose(convert: Callable[[Any], Any], choice: Any, value: Any) -> Any:
    if convert(value) != choice:
        raise ValueError
    return choice


def _tuple(items: list[Callable[[Any], Any]], variadic: bool, value: Any) -> tuple[Any, ...]:
    value = _plain(value)
    if not isinstance(value, tuple | list | range):
        raise TypeError
    converters = items * len(value) if variadic else items
    return tuple(convert(item) for convert, item in zip(converters, value, strict=True))


def _first(converters: list[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    def converter(value: Any) -> Any:
        for convert in converters:
            try:
                return convert(value)
            except OpError:
                raise
            except (TypeError, ValueError):
                continue
        raise TypeError

    return converter


def _describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is tuple:
        return f"tuple[{', '.join(map(_describe, arguments))}]"
    names = {...: "...", None: "None", NoneType: "None"}
    return names.get(annotation) or str(annotation.__name__)
