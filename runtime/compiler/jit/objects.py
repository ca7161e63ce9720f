"""Reading, copying and changing any Python object, as a dict from its places to their values."""

from __future__ import annotations

import copy
import dataclasses
import functools
import gc
import sys
import sysconfig
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeAlias

from ....common.root import other_runtime
from ...core.state import generated_modules
from .names import names_in

# How a value is reached (ITEM, ATTRIBUTE or GLOBAL), and by which key or name.
Place: TypeAlias = tuple[str, Any]
Contents: TypeAlias = dict[Place, Any]
ITEM, ATTRIBUTE, GLOBAL = "[{!r}]", ".{}", "{}"

MISSING, COPY = object(), object()
CONTAINERS = (tuple, list, deque, dict, set, frozenset)
_TRANSPARENT = (*CONTAINERS, SimpleNamespace, CellType, FunctionType, MethodType, functools.partial)
# Objects that lead to one other object, which is no attribute of theirs, and how to get it.
_TARGETS: dict[type, Callable[[Any], Any]] = {
    BuiltinMethodType: lambda method: method.__self__,
    ContextVar: lambda variable: variable.get(None),
    MappingProxyType: lambda proxy: gc.get_referents(proxy)[0],
    threading.local: vars,
    weakref.ref: lambda reference: reference(),
}
HANDLES = tuple(_TARGETS)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OPDSL = __name__.partition(".")[0]


def is_generated(module: str | None) -> bool:
    """Whether it is generated, or part of the runtime that a standalone package carries."""
    package = sys.modules.get((module or "").rpartition(".")[0])
    return (
        module in generated_modules or "._opdsl" in (module or "") or bool(other_runtime(package))
    )


@functools.lru_cache(maxsize=1024)
def is_library(module: str | None) -> bool:
    """Whether the module is installed or generated, rather than part of the user's program."""
    top = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    ours = top == _OPDSL or is_generated(module)
    return ours or top in sys.stdlib_module_names or file.startswith(_INSTALLED)


def is_standard(kind: type) -> bool:
    """Whether it is a class of Python's own that is more than a container, such as a logger."""
    plain = issubclass(kind, _TRANSPARENT) or dataclasses.is_dataclass(kind)
    return not plain and kind.__module__.partition(".")[0] in sys.stdlib_module_names


def can_copy(value: object) -> bool:
    kind = type(value)
    shared = isinstance(value, (type, ModuleType, set, frozenset, *HANDLES))
    return not (shared or is_standard(kind) or hasattr(kind, "__del__"))


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return tuple(
        name
        for name, member in members
        if type(member) is MemberDescriptorType
        and name not in ("__dict__", "__weakref__", "__vectorcalloffset__")
    )


def _attribute(value: object, name: str) -> Any:
    """What is stored under this name. No property or `__getattr__` runs."""
    try:
        return object.__getattribute__(value, name)
    except (AttributeError, ValueError):  # the latter: an empty cell
        return MISSING


def places(value: Any) -> Iterator[tuple[str, Callable[[Any], Any], Collection[Any]]]:
    """Each way into an object, with the function that reads a key there, and what has the keys.

    That is a tuple if the keys are fixed, and else a live container, for `keys_of`.
    """
    if isinstance(value, dict):
        yield ITEM, dict.get.__get__(value), value
    elif isinstance(value, set | frozenset):
        yield ITEM, value.__contains__, value
    elif isinstance(value, tuple | list | deque):
        yield ITEM, value.__getitem__, (*range(len(value)),) if isinstance(value, tuple) else value
    if type(value) in CONTAINERS:
        return
    kind: type = type(value)
    if issubclass(type(value), HANDLES):
        target = next(_TARGETS[base] for base in kind.__mro__ if base in _TARGETS)
        yield ITEM, lambda _: target(value), (0,)
        return
    stored = functools.partial(_attribute, value)
    if isinstance(value, FunctionType):
        closure = value.__closure__ or ()
        yield ITEM, closure.__getitem__, (*range(len(closure)),)
        yield ATTRIBUTE, value.__getattribute__, ("__defaults__", "__kwdefaults__")
        names = names_in(value.__code__).mentioned & value.__globals__.keys()
        yield GLOBAL, value.__globals__.get, tuple(sorted(names))
    elif isinstance(value, CellType):
        yield ATTRIBUTE, stored, ("cell_contents",)
    elif isinstance(value, type):
        yield ITEM, value.__bases__.__getitem__, (*range(len(value.__bases__)),)
    elif not isinstance(value, ModuleType):
        yield ATTRIBUTE, stored, _slots(kind)
    attributes = vars(value) if isinstance(value, type) else _attribute(value, "__dict__")
    if attributes is not MISSING and not isinstance(value, MethodType):
        yield ATTRIBUTE, attributes.get, attributes


def keys_of(keys: Collection[Any]) -> Collection[Any]:
    return range(len(keys)) if isinstance(keys, list | deque) else tuple(keys)


def read(value: Any) -> Contents:
    return {
        (way, key): item
        for way, get, keys in places(value)
        for key in keys_of(keys)
        if (item := get(key)) is not MISSING
    }


def write(target: Any, changes: Contents) -> None:
    """Set the places to these values, or delete them where the value is MISSING.

    Where a list or deque changes at all, `changes` holds all its items. A dict takes their order.
    """
    items = {key: item for (way, key), item in changes.items() if way == ITEM}
    if items and isinstance(target, list | deque):
        target.clear()
        target.extend(item for item in items.values() if item is not MISSING)
    for key, item in items.items() if isinstance(target, dict | set) else ():
        if isinstance(target, set):
            (target.discard if item is MISSING else target.add)(key)
        elif item is MISSING:
            target.pop(key, None)
        else:
            target[key] = item
    owner: Any = type if isinstance(target, type) else object  # past a frozen class's own methods
    for (way, key), item in changes.items():
        if way == GLOBAL and item is MISSING:
            del target.__globals__[key]
        elif way == GLOBAL:
            target.__globals__[key] = item
        elif way == ATTRIBUTE and item is MISSING:
            owner.__delattr__(target, key)
        elif way == ATTRIBUTE:
            owner.__setattr__(target, key, item)


def changes(target: object, before: Contents, after: Contents) -> Contents:
    """What `write` needs to turn the one into the other."""
    found = {place: item for place, item in after.items() if before.get(place, MISSING) is not item}
    found = {place: MISSING for place in before if place not in after} | found
    if isinstance(target, list | deque) and any(way == ITEM for way, _ in found):
        return {place: item for place, item in after.items() if place[0] == ITEM} | found
    return found


class Copier:
    """Copies objects, with other values in some places, and keeps what they share shared.

    `replace` gives what stands for a value, or COPY to have it copied.
    """

    def __init__(self, replace: Callable[[Any], Any]) -> None:
        self._replace = replace
        self.copies: dict[int, Any] = {}  # by the id of the original

    def __call__(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        replaced = self._replace(value)
        if replaced is not COPY:
            return replaced
        if isinstance(value, tuple):
            made: Any = tuple.__new__(type(value), map(self, value))
        elif isinstance(value, MethodType):
            made = MethodType(self(value.__func__), self(value.__self__))
        elif isinstance(value, functools.partial):
            keywords = {key: self(item) for key, item in value.keywords.items()}
            made = type(value)(self(value.func), *map(self, value.args), **keywords)
        else:
            return self._refilled(value)
        return self.copies.setdefault(id(value), made)

    def _refilled(self, value: Any) -> Any:
        """The copy exists before it is filled, since its contents may lead back to it."""
        if isinstance(value, FunctionType):
            return self._function(value)
        made = self.copies[id(value)] = _blank(value)
        write(made, {place: self(item) for place, item in read(value).items()})
        return made

    def _function(self, value: FunctionType) -> FunctionType:
        cells = value.__closure__ or ()
        fresh = [c for c in cells if id(c) not in self.copies and self._replace(c) is COPY]
        self.copies.update({id(cell): CellType() for cell in fresh})
        closure = tuple(self.copies.get(id(cell), cell) for cell in cells)
        # The functions of one module share their globals, and so do their copies.
        scope = self.copies.setdefault(id(value.__globals__), dict(value.__globals__))
        made = self.copies[id(value)] = FunctionType(value.__code__, scope, closure=closure)
        for old, new in [*((cell, self.copies[id(cell)]) for cell in fresh), (value, made)]:
            write(new, {place: self(item) for place, item in read(old).items() if place[0] != ITEM})
        return made


def _blank(value: Any) -> Any:
    if isinstance(value, CONTAINERS):
        return copy.copy(value)  # which keeps a deque's limit, or a default dict's factory
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace.__new__(type(value))
    return CellType() if isinstance(value, CellType) else object.__new__(type(value))
