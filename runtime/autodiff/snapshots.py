"""The caller's NumPy arrays that a `Function` keeps. Nothing counts the writes to them."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..arrays.array import Array
from ..core.dtypes import NDArray
from ..core.ndarrays import differs, read_only
from ..errors import GradError


class Snapshots:
    """Copies of the arrays that `instance` keeps, where they share memory with those in `passed`.

    The instance keeps the originals for as long as they are unchanged, so `grad` can write to them.
    """

    def __init__(self, instance: object, passed: Iterable[Any]) -> None:
        self._instance = instance
        callers = list(_arrays(passed, _items))
        self._copies = [
            (array, read_only(array.copy(order="K")))
            for array in (_arrays([instance], _referents) if callers else ())
            if any(np.may_share_memory(array, other) for other in callers)
        ]

    def restore(self) -> None:
        """Give the instance a copy in place of each array that has been overwritten."""
        old = {id(array): copy for array, copy in self._copies if differs(array, copy)}
        if not old:
            return
        attributes = vars(self._instance)
        attributes.update({name: _replaced(value, old) for name, value in attributes.items()})
        if any(id(array) in old for array in _arrays([self._instance], _referents)):
            problem = "a NumPy array that execute() kept was overwritten after the call"
            raise GradError(type(self._instance).__name__, f"{problem}; keep a copy of it")


def _arrays(roots: Iterable[Any], inside: Callable[[Any], Iterable[Any]]) -> Iterator[NDArray]:
    stack, seen = list(roots), {}
    while stack:
        value = stack.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, np.ndarray):
                yield value
            else:
                stack += inside(value)


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _referents(value: Any) -> Iterable[Any]:
    """What an object holds, short of the globals through which it would reach everything."""
    if isinstance(value, FunctionType):
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    return () if isinstance(value, type | ModuleType | Array) else gc.get_referents(value)


def _replaced(value: Any, new: dict[int, NDArray], outer: tuple[int, ...] = ()) -> Any:
    """Containers are made anew, since they may be the caller's."""
    if id(value) in outer or not any(id(array) in new for array in _arrays([value], _items)):
        return value
    items = [_replaced(item, new, (*outer, id(value))) for item in _items(value)]
    if type(value) is dict:
        return dict(zip(value, items, strict=True))
    if type(value) in (list, tuple) or hasattr(value, "_make"):
        return getattr(value, "_make", type(value))(items)
    return new.get(id(value), value)
