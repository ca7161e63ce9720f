"""All that a function can reach: a key for what it reads, and the objects and arrays on the way."""

from __future__ import annotations

import array
import dataclasses
import io
import operator
import pickle
import random
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import BuiltinMethodType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from ...core import seeds
from ...core.backends import as_numpy, is_host_data
from ...core.dtypes import NDArray
from ...core.fields import Identity, is_constant, static_key
from ...core.foreign import is_instance
from ...core.structs import Struct
from ...errors import ParamError
from . import objects
from .names import Names, names_in
from .objects import ATTRIBUTE, CONTAINERS, GLOBAL, HANDLES, ITEM, MISSING, Contents, Place

# By the id of an object among the surroundings: that object, and its places that are not watched.
Ignored: TypeAlias = Mapping[int, tuple[object, Collection[Place] | None]]

_ATOMS = frozenset({NoneType, bool, int, str, bytes})
_BUFFERS = bytearray, array.array
# Code that uses one of these may reach an attribute without naming it.
_BY_ANY_NAME = {"getattr", "setattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_RUNTIME = __name__.partition(".compiler")[0]
_OPAQUE_MODULES = tuple(f"{_RUNTIME}.{layer}." for layer in ("core", "arrays", "compiler"))
# In a larger container among the surroundings, only the members' identities are watched.
_MOST_MEMBERS = 1000


class ForeignArray(Exception):
    """An argument is an array that brings its own way of running operators."""


def is_data(value: object) -> bool:
    """Whether it can be an input of a graph. Other subclasses of `ndarray` redefine operators."""
    plain = type(value) in (np.ndarray, np.memmap) or isinstance(value, np.inexact)
    return plain and value.dtype.kind not in "OSUV"  # type: ignore[attr-defined]


def is_alone(value: object) -> bool:
    return type(value) is np.ndarray or is_data(value)


def as_input(value: Any) -> NDArray:
    plain = type(value) is np.ndarray and value.dtype.isnative
    return value if plain else as_numpy("jit", "an argument", value)


def is_generator(value: object) -> bool:
    return isinstance(value, random.Random) or seeds.is_generator(value)


def _has_hidden_state(value: object) -> bool:
    is_buffer = isinstance(value, (np.ndarray, *_BUFFERS))
    return is_buffer or is_generator(value) or not is_host_data(value)


def _is_opaque_iterator(value: object) -> bool:
    """Whether `next` changes it where no attribute shows. A file is more likely written to."""
    is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
    return is_iterator and objects.is_standard(type(value))


def fingerprint(value: Any) -> Any:
    """What changes when an array, a buffer or a random generator does."""
    if isinstance(value, np.ndarray) and value.base is None and not value.flags.writeable:
        return Identity(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, _BUFFERS):
        return bytes(value)
    if is_instance(value, "torch", "Generator"):
        return Identity(value), value.get_state().numpy().tobytes()
    if is_generator(value):
        return Identity(value), pickle.dumps(value)
    # Our tensors and PyTorch's count their writes, and the other arrays cannot be written to.
    return Identity(value), *getattr(value, "_counter", ()), getattr(value, "_version", 0)


class Survey:
    """`things` lists each object, array and other changeable value, in the order of the key.

    An argument, with all that it holds, is surveyed in full. A function or class leads to the
    *surroundings*: closures, globals and class attributes. There only the attributes that some
    code names are followed.
    """

    def __init__(self, outer: Survey | None = None) -> None:
        self.alone: list[Any] = []
        self.things: list[Any] = []
        self.numbers: dict[int, int] = {}  # by id
        self.contents: dict[int, Contents] = {}  # of each object, by its number
        self.arrays: list[int] = []
        self.direct: set[int] = set()  # the arrays that are passed in plain containers
        self.watched: list[int] = []  # those that have a fingerprint, but are no data
        self.roots: list[Any] = []  # the functions and classes among the arguments
        self.ambient: set[int] = set()  # the objects among the surroundings
        self.has_iterator = False
        self._outer = {} if outer is None else outer.numbers

    def argument(self, value: Any) -> Any:
        """The key of one argument. An array that is given alone is always an input of its own."""
        if type(value) is not np.ndarray or not value.dtype.isnative or value.dtype.hasobject:
            if not is_alone(value):
                return self._visit(value, True, ambient=False)
            value = as_input(value)
        self.alone.append(value)
        return value.shape, value.dtype

    def _visit(self, value: Any, direct: bool, *, ambient: bool, shallow: bool = False) -> Any:
        kind: Any = type(value)
        if kind in _ATOMS:
            return kind, value
        if id(value) in self.numbers:
            return "again", self.numbers[id(value)]
        if id(value) in self._outer:
            return "argument", self._outer[id(value)]
        if is_data(value):
            return self._note(value, self.arrays, direct=direct)
        if isinstance(value, Enum):  # its class leads to what its methods read
            return static_key(value), self._visit(kind, False, ambient=ambient)
        if is_constant(value) or isinstance(value, np.generic | range):
            return static_key(value)
        if direct and (isinstance(value, np.ndarray) or not is_host_data(value)):
            raise ForeignArray
        if isinstance(value, FunctionType | type | ModuleType):
            if not ambient:
                self.roots.append(value)
            return self._enter(value, False, True) if ambient and self._follows(value) else value
        if direct and kind is bytearray:
            problem = f"an argument that is not an array must be hashable, got {kind.__name__}"
            raise ParamError("jit", problem)
        if kind not in CONTAINERS and _has_hidden_state(value):
            return self._note(value, self.watched)
        if issubclass(kind, HANDLES) and not shallow:
            return self._enter(value, False, ambient)
        self.has_iterator |= kind not in CONTAINERS and _is_opaque_iterator(value)
        if objects.is_standard(kind) and kind.__hash__ not in (None, object.__hash__):
            return static_key(value)  # such as a path
        opaque = kind.__module__.startswith(_OPAQUE_MODULES)
        if opaque or (shallow and objects.is_standard(kind)) or not [*objects.places(value)]:
            return static_key(value)
        return self._enter(value, direct, ambient, shallow)

    def _note(self, value: Any, numbers: list[int], direct: bool = False) -> Any:
        number = self.numbers[id(value)] = len(self.things)
        self.things.append(value)
        numbers.append(number)
        if direct:
            self.direct.add(number)
        return type(value)

    def _enter(self, value: Any, direct: bool, ambient: bool, shallow: bool = False) -> Any:
        kind: Any = type(value)
        number = len(self.things)
        self.numbers[id(value)] = number
        self.things.append(value)
        self.contents[number] = contents = self.read(value, ambient)
        if ambient:
            self.ambient.add(number)
            if len(contents) > _MOST_MEMBERS:
                return kind, *contents, *map(Identity, contents.values())
        plain = _plain_places(value, contents) if direct and objects.can_copy(value) else ()
        shallow |= objects.is_standard(kind) and not issubclass(kind, (type, ModuleType, *HANDLES))
        key: list[Any] = [kind]
        for place, item in contents.items():
            part = self._visit(item, place in plain, ambient=ambient, shallow=shallow)
            key += place[0], static_key(place[1]), part
        if kind not in CONTAINERS:
            key.append(self._visit(kind, False, ambient=ambient))
            # An object that equals only itself may be looked up by that, in a dict or with `is`.
            if kind.__hash__ is object.__hash__ or kind is BuiltinMethodType:
                key.append(value)
        return tuple(key)

    def read(self, value: Any, ambient: bool) -> Contents:
        return objects.read(value)

    def _follows(self, value: Any) -> bool:
        return False


def _plain_places(value: object, contents: Contents) -> Collection[Place]:
    """The places of a tuple, list, dict, dataclass or namespace: its arrays must be inputs."""
    if isinstance(value, tuple | list | dict | SimpleNamespace | Struct):
        return contents
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {(ATTRIBUTE, field.name) for field in fields}


class Surroundings(Survey):
    """The survey of a function and of the roots among its arguments. It is kept between calls."""

    def __init__(self, fn: Any, arguments: Survey, ignored: Ignored, names: Names) -> None:
        self.names = names
        self._ignored = ignored
        self._home = str(getattr(fn, "__module__", "")).partition(".")[0]
        known = None
        while known != self.names.mentioned:  # new code may name attributes that were passed by
            known = self.names.mentioned
            super().__init__(arguments)
            self._probes: list[tuple[Callable[[Any], Any], Any, Any]] = []
            self._sizes: list[tuple[Collection[Any], int]] = []
            self._rows: list[tuple[Iterable[Any], tuple[Any, ...]]] = []
            key = [self._visit(fn, False, ambient=False)]
            key += [self._visit(root, False, ambient=True) for root in self.roots + arguments.roots]
        self.key = _Key(key)
        self._getters, self._keys, self._values = zip(*self._probes or [(id, 0, id)], strict=True)
        self._sized, self._lengths = zip(*self._sizes or [((), 0)], strict=True)
        # If it leads to an argument, the next call's may be another.
        self._reusable = arguments.numbers.keys().isdisjoint(map(id, self._values))
        self._outer = {}

    def is_current(self, arguments: Survey) -> bool:
        """Whether every place still holds the very object that it held, and none is an argument."""
        return (
            self._reusable
            and tuple(map(len, self._sized)) == self._lengths
            and all(map(operator.is_, map(operator.call, self._getters, self._keys), self._values))
            and not (self._rows and any(_differ(*pair) for pair in self._rows))
            and self.numbers.keys().isdisjoint(arguments.numbers)
        )

    def _follows(self, value: Any) -> bool:
        if isinstance(value, FunctionType):
            return not objects.is_generated(value.__module__)
        return self.is_users(value.__name__ if isinstance(value, ModuleType) else value.__module__)

    def is_users(self, module: str) -> bool:
        at_home = module.partition(".")[0] == self._home and not module.startswith(_RUNTIME)
        return at_home or not objects.is_library(module)

    def read(self, value: Any, ambient: bool) -> Contents:
        own_code = isinstance(value, FunctionType) and self.is_users(
            value.__globals__.get("__name__", "")
        )
        if own_code:
            self.names |= names_in(value.__code__)
        ignored = self._ignored.get(id(value), (None, ()))[1] if ambient else ()
        matters = self._filter(value, ambient)
        if ignored is None:
            return {}
        contents = {}
        for way, get, keys in objects.places(value):
            if way == GLOBAL and not own_code:
                continue
            if not isinstance(keys, tuple):
                self._sizes.append((keys, len(keys)))
            if way == ITEM and isinstance(value, OrderedDict) and not ignored:
                self._rows.append((value, tuple(value)))  # its order may change alone
            is_long = type(value) in (dict, list) and len(keys) > _MOST_MEMBERS
            if is_long and ambient and not ignored:
                # Comparing whole rows is much faster than looking up each key.
                rows = [value, value.values()] if isinstance(value, dict) else [value]
                self._rows += [(row, tuple(row)) for row in rows]
                return objects.read(value)
            for key in objects.keys_of(keys):
                if (way, key) not in ignored and (way != ATTRIBUTE or matters(key, get(key))):
                    self._probes.append((get, key, item := get(key)))
                    contents[way, key] = item
        return {place: item for place, item in contents.items() if item is not MISSING}

    def _filter(self, value: Any, ambient: bool) -> Callable[[str, Any], bool]:
        """Which attributes of this object the function may read."""
        names = self.names.mentioned
        if isinstance(value, type):
            return lambda name, item: name in names or _is_implicit(name, item)
        is_code = isinstance(value, FunctionType | ModuleType)
        by_name = self.is_users(type(value).__module__) and names.isdisjoint(_BY_ANY_NAME)
        if ambient and (is_code or by_name):
            return lambda name, item: name in names or name.endswith("defaults__")
        return lambda name, item: True


def _differ(row: Iterable[Any], earlier: Iterable[Any]) -> bool:
    return any(map(operator.is_not, row, earlier))


def _is_implicit(name: str, item: object) -> bool:
    """Whether a class attribute counts although no code names it: an operator's method, or data."""
    if isinstance(item, FunctionType):
        return name.startswith("__") and not name.endswith("init__")
    return not name.startswith("_") and not hasattr(item, "__get__")


class _Key:
    """A long key that is hashed once."""

    def __init__(self, parts: Sequence[Hashable]) -> None:
        self._parts = tuple(parts)
        self._hash = hash(self._parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts
