"""The base classes of the structs and enums in a generated `params` module."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from ..errors import ParamError
from .fields import Field


class Choice(enum.StrEnum):
    """An enum whose members equal their names."""


class Combination(enum.Flag):
    """An enum whose members combine with ``|``."""


_Enum = TypeVar("_Enum", bound=enum.Enum)

_C_TYPES: dict[str, dict[str, Any]] = {
    "bool": {"type": bool},
    "int32": {"type": int, "min": -(2**31), "max": 2**31 - 1},
    "uint32": {"type": int, "min": 0, "max": 2**32 - 1},
    "uint64": {"type": int, "min": 0, "max": 2**64 - 1},
    "float32": {"type": float},
    "float64": {"type": float},
    "dtype": {"type": np.dtype},
}


class Struct:
    """Static attributes that travel together. A field is checked whenever it is set."""

    # By field: a function of the struct's name and a value, which gives the value to keep.
    _converters: ClassVar[dict[str, Callable[[str, Any], Any]]]
    _defaults: ClassVar[dict[str, str]]

    def __init_subclass__(cls, fields: Mapping[str, str | type[enum.Enum]] | None = None) -> None:
        if fields is not None:
            cls._converters = {name: _converter(name, type) for name, type in fields.items()}
            cls._defaults = {name: repr(value) for name, value in vars(cls()).items()}

    def serialize(self) -> dict[str, Any]:
        """The fields as a kernel gets them: a member by name, a combination as ``"A|B"``."""
        return as_keywords(self)

    def __setattr__(self, name: str, value: Any) -> None:
        struct = type(self)
        if name not in struct._converters:
            fields = ", ".join(struct._converters) or "none"
            raise ParamError(struct.__name__, f"has no field {name!r}; its fields are: {fields}")
        vars(self)[name] = struct._converters[name](struct.__name__, value)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in as_keywords(self).items())
        return f"{type(self).__name__}({fields})"


def as_keywords(struct: Struct) -> dict[str, Any]:
    return {name: _plain(value) for name, value in vars(struct).items()}


def is_default(struct: type[Struct], name: str, value: Any) -> bool:
    """Compares texts, by which NaN equals NaN and -0.0 differs from 0.0."""
    return repr(struct._converters[name](struct.__name__, value)) == struct._defaults[name]


def _plain(value: Any) -> Any:
    if isinstance(value, Combination):
        return "|".join(str(member._name_) for member in value) or value._name_ or ""
    return str(value) if isinstance(value, Choice) else value


def _converter(name: str, type: str | type[enum.Enum]) -> Callable[[str, Any], Any]:
    if isinstance(type, str):
        return Field(name, **_C_TYPES[type]).convert
    if issubclass(type, Combination):
        return functools.partial(_combination, type, name)
    return functools.partial(_member, type, name)


def _member(members: type[_Enum], field: str, owner: str, value: Any) -> _Enum:
    """A member, given as itself or by its name in any letter case."""
    if isinstance(value, members):
        return value
    known = members.__members__
    if isinstance(value, str):
        if value in known:
            return known[value]
        matches = {member for name, member in known.items() if name.lower() == value.lower()}
        if len(matches) == 1:
            return matches.pop()
    raise ParamError(owner, f"{field} must be one of {', '.join(known)}, got {value!r}")


def _combination(members: type[Combination], field: str, owner: str, value: Any) -> Combination:
    if isinstance(value, str):
        value = [name.strip() for name in value.split("|")] if value else []
    bits = 0
    for item in value if isinstance(value, tuple | list | set | frozenset) else [value]:
        bits |= _member(members, field, owner, item)._value_
    return members(bits)
