"""Which values a field's type and range admit, and what a kernel gets for them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from numbers import Complex, Real
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

Converter: TypeAlias = Callable[[Any], Any]

# What each scalar type accepts, and how it converts that.
_SCALARS: dict[Any, tuple[type, Converter]] = {
    NoneType: (NoneType, lambda value: None),
    bool: (bool, bool),
    int: (object, operator.index),
    float: (Real, float),
    complex: (Complex, complex),
    str: (str, str.__str__),
}


class Mismatch(Exception):
    """A value is not of the field's type."""


class Conversion(NamedTuple):
    """`plain` turns an array library's scalar into Python's, and `dtype` converts a dtype."""

    plain: Converter
    dtype: Converter

    def to(self, annotation: Any) -> Converter:
        """The function that converts a value to this type, or raises `Mismatch`."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Literal:
            choices = [(self.to(type(choice)), choice) for choice in arguments]
            return _first([functools.partial(_choose, *pair) for pair in choices])
        if origin in (Union, UnionType):
            members = [self.to(member) for member in sorted(arguments, key=_width)]
            return _first(members, frozenset({NoneType, int}.intersection(arguments)))
        if origin is tuple:
            items = [self.to(item) for item in arguments if item is not ...]
            return functools.partial(self._tuple, items, ... in arguments)
        if annotation is object:
            return lambda value: value
        if origin is Callable:
            return _callable
        scalar = _SCALARS.get(annotation or NoneType)
        return self.dtype if scalar is None else functools.partial(self._scalar, *scalar)

    def _scalar(self, accepted: type, convert: Converter, value: Any) -> Any:
        value = self.plain(value)
        if not isinstance(value, accepted) or isinstance(value, bool) != (accepted is bool):
            raise Mismatch
        try:
            return convert(value)
        except (TypeError, ValueError, OverflowError):
            raise Mismatch from None

    def _tuple(self, items: list[Converter], any_length: bool, value: Any) -> tuple[Any, ...]:
        value = self.plain(value)
        if not isinstance(value, tuple | list | range):
            raise Mismatch
        converters = items * len(value) if any_length else items
        if len(converters) != len(value):
            raise Mismatch
        return tuple(convert(item) for convert, item in zip(converters, value, strict=True))


def _width(annotation: Any) -> int:
    """A union tries its narrowest member first, so 2 stays real in `complex | float`."""
    if get_origin(annotation) in (Literal, tuple):
        return -1
    scalars = list(_SCALARS)
    if annotation in scalars:
        return scalars.index(annotation)
    # `np.float32` is a dtype before it is a callable.
    return len(scalars) + (get_origin(annotation) is Callable) + 2 * (annotation is object)


def _callable(value: Any) -> Any:
    if not callable(value):
        raise Mismatch
    return value


def _choose(convert: Converter, choice: Any, value: Any) -> Any:
    if convert(value) != choice:
        raise Mismatch
    return choice


def _first(converters: list[Converter], unchanged: frozenset[Any] = frozenset()) -> Converter:
    """The first conversion that succeeds. A value of a class in `unchanged` needs none."""

    def converter(value: Any) -> Any:
        if type(value) in unchanged:
            return value
        for convert in converters:
            try:
                return convert(value)
            except Mismatch:
                continue
        raise Mismatch

    return converter


def outside_range(value: Any, low: float | None, high: float | None) -> tuple[str, float] | None:
    """The limit ("min" or "max") that a number within a converted value breaks, and that number."""
    if isinstance(value, tuple):
        return next(filter(None, (outside_range(item, low, high) for item in value)), None)
    if isinstance(value, int | float) and not isinstance(value, bool):
        # Written with `not`, so that NaN is outside every range.
        if low is not None and not value >= low:
            return "min", value
        if high is not None and not value <= high:
            return "max", value
    return None
