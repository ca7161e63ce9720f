"""Arrays that a field of type `object` holds, and that no gradient would reach."""

from __future__ import annotations

import gc
import logging
from collections.abc import Iterable, Mapping
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ..errors import GradError
from .backends import Backend, backend_of
from .primitive import Primitive
from .state import warn

# From these, the whole program can be reached.
_NOT_SEARCHED = (type, ModuleType, FrameType, CodeType, logging.Logger)


def check_fields(op: Primitive, fields: Mapping[str, Any], followed: Backend | None = None) -> None:
    """Refuse a field that needs a gradient, unless the kernel is `followed` by its backend."""
    for name in op.object_fields:
        seen: set[int] = set()
        functions: list[Any] = []
        problem = f"no gradient reaches the field {name}, but it holds an array that requires one"
        advice = "make that an input, or detach it"
        if _needs_gradient([fields.get(name)], followed, seen, functions):
            raise GradError(op.name, f"{problem}; {advice}")
        while functions:  # A callback may well leave alone what it can reach, so this only warns.
            if _needs_gradient(_captured(functions.pop()), followed, seen, functions):
                warn(f"{op.name}: {problem}, in a function; if the kernel uses it, {advice}")
                break


def _needs_gradient(
    values: Iterable[Any], followed: Backend | None, seen: set[int], functions: list[Any]
) -> bool:
    """Search containers and attributes, and add the functions among them to `functions`."""
    while values:
        holders = []
        for value in filter(gc.is_tracked, values):  # which skips numbers and NumPy's arrays
            if id(value) in seen or isinstance(value, _NOT_SEARCHED):
                continue
            seen.add(id(value))
            if isinstance(value, FunctionType | MethodType):
                functions.append(value)
            elif (backend := backend_of(value)) is None:
                holders.append(value)
            elif backend is not followed and backend.needs_gradient(value):
                return True
        values = gc.get_referents(*holders)
    return False


def _captured(function: FunctionType | MethodType) -> list[Any]:
    if isinstance(function, MethodType):
        return [function.__self__, function.__func__]
    named = map(function.__globals__.get, function.__code__.co_names)
    data = [value for value in named if not isinstance(value, FunctionType)]  # not whole libraries
    return [*data, function.__closure__, function.__defaults__, function.__kwdefaults__]
