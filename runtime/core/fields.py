"""Checking and converting an operator's static attributes."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from numbers import Number
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from ...common.fields import Conversion, Converter, Mismatch, outside_range
from ...common.locks import cached_property
from ..errors import OpError, ParamError
from . import foreign
from .shapes import Unknown

# The commonest values, which are spared the slower tests. Each is its own key.
_SIMPLE = frozenset({NoneType, bool, int, str})


class Field:
    def __init__(
        self, name: str, type: Any, *, min: float | None = None, max: float | None = None
    ) -> None:
        self.name = name
        self.type = type
        self.min = min
        self.max = max

    @cached_property
    def _convert(self) -> Converter:
        return Conversion(_plain, _dtype).to(self.type)

    @cached_property
    def _as_they_are(self) -> frozenset[Any]:
        """The classes whose every value is valid, and needs no conversion."""
        members = (
            get_args(self.type) if get_origin(self.type) in (Union, UnionType) else [self.type]
        )
        numbers = {int, float} if self.min is None and self.max is None else set()
        return frozenset({NoneType, bool, str, *numbers}.intersection(members))

    @property
    def takes_objects(self) -> bool:
        return _names_object(self.type)

    def convert(self, owner: str, value: Any) -> Any:
        """The value as kernels see it."""
        if type(value) in self._as_they_are:
            return value
        if self.name == "shape" and isinstance(value, tuple | list):
            traced = [foreign.symbolic_type(size) is int for size in value]
            if any(traced):  # as ints, they would tie what a framework compiles to one shape
                plain = [1 if kept else size for kept, size in zip(traced, value, strict=True)]
                sizes = zip(traced, value, self.convert(owner, plain), strict=True)
                return tuple(size if kept else checked for kept, size, checked in sizes)
        try:
            converted = self._convert(value)
        except OpError as error:
            raise error._within(owner) from None
        except Mismatch:
            got = f"{reprlib.repr(value)} ({type(value).__name__})"
            problem = f"{self.name} must be {_describe(self.type)}, got {got}"
            raise ParamError(owner, problem) from None
        if self.min is None and self.max is None:
            return converted
        if broken := outside_range(converted, self.min, self.max):
            limit = f"at least {self.min}" if broken[0] == "min" else f"at most {self.max}"
            raise ParamError(owner, f"{self.name} must be {limit}, got {broken[1]}")
        return converted


def _names_object(annotation: Any) -> bool:
    if annotation is object or get_origin(annotation) is Callable:
        return True
    return any(map(_names_object, get_args(annotation)))


def is_constant(value: Any) -> bool:
    """False for an object that may change after a call has been given it."""
    if type(value) in _SIMPLE:
        return True
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return value is ... or isinstance(value, Number | str | slice | np.dtype)


def field_key(value: Any) -> Any:
    """A cache key for a field's value. A mutable value matches only the very same object."""
    if type(value) in _SIMPLE:
        return type(value), value
    return static_key(value) if is_constant(value) else (id(value), static_key(value))


def static_key(value: Any) -> Any:
    """A key that is equal only for values that no kernel can tell apart: not 0.0 and -0.0."""
    if type(value) in _SIMPLE:
        return type(value), value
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
        return Identity(value)
    return type(value), value


class Identity:
    """A key that equals only one for the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


def _plain(value: Any) -> Any:
    if type(value) in _SIMPLE or type(value) is tuple:
        return value
    if isinstance(value, Unknown):
        value._refuse()
    if (traced := foreign.symbolic_type(value)) is not None:
        try:
            return traced(value)
        except (TypeError, ValueError):  # JAX's symbolic sizes have no value
            raise Mismatch from None
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _dtype(value: Any) -> np.dtype[Any]:
    if value is None or isinstance(value, np.ndarray | np.generic | tuple | list):
        raise Mismatch
    name = foreign.numpy_dtype(value)
    try:
        dtype: np.dtype[Any] = np.dtype(name)
    except (TypeError, ValueError):
        raise Mismatch from None
    if dtype.hasobject:
        raise Mismatch
    return dtype


def _describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is tuple:
        return f"tuple[{', '.join(map(_describe, arguments))}]"
    if origin is Callable:
        return "a callable"
    names = {...: "...", None: "None", NoneType: "None"}
    return names.get(annotation) or str(annotation.__name__)
