"""Checking the arguments of a utility operator, and applying its primitive."""

from __future__ import annotations

from typing import Any

from ..core.backends import choose
from ..core.fields import Field
from ..core.operator import Operator
from ..errors import ParamError


def apply(op: Operator, *inputs: Any, **fields: Any) -> Any:
    return op.apply(inputs, fields)[0]


def in_framework(owner: str, *values: Any) -> bool:
    """Whether the arrays are those of PyTorch, JAX or Dask."""
    return choose(owner, values)[0].key != "numpy"


def checked(owner: str, name: str, type: Any, value: Any, **limits: float) -> Any:
    return Field(name, type, **limits).convert(owner, value)


def listed(owner: str, name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple) or not values:
        raise ParamError(owner, f"{name} must be a non-empty list, got {values!r}")
    return list(values)


def function_of(owner: str, name: str, value: Any) -> Any:
    if not callable(value):
        raise ParamError(owner, f"{name} must be callable, got {value!r}")
    return value
