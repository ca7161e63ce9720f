"""How a call is written as the arguments of a schema, and read back.

What is read may come from a program that was saved with an earlier declaration. It then lacks
what has been added since, and has each field in the form of its earlier type.
"""

from __future__ import annotations

import functools
import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np
import torch

from ..core import dispatch
from ..core.fields import is_constant
from ..core.primitive import Primitive
from ..core.structs import as_keywords
from ..errors import DTypeError, ParamError
from . import torch_names
from .framework import map_leaves
from .torch_names import ABSENT, SIZE, spelt
from .torch_tensors import numpy_dtype, torch_dtype

# Which implementation runs. It is 0, for the current one, in all but compiled code.
BUILD = "opdsl_build"
_SIZES = "opdsl_sizes"
# PyTorch passes fields by keyword through functions that have parameters of these names.
_RESERVED = (BUILD, _SIZES, "self", "cls", "ctx", "keyset", "func", "op", "info", "in_dims", "fn")

_SCALARS = {bool: "bool", int: "int", float: "float", str: "str", np.dtype: "ScalarType"}
_LISTS = {"bool": "bool[]", "int": "SymInt[]", "float": "float[]"}
_REQUIRED = inspect.Parameter.empty

Arguments = tuple[list[Any], dict[str, Any]]


class Typed:
    """An argument for each input and field. A field whose type has no counterpart is text.

    With `members`, it takes a list for the variadic input.
    """

    def __init__(self, op: Primitive, *, members: bool) -> None:
        self._fixed = len(op.inputs) - op.variadic
        self._variadic = members
        self._inputs = [spelt(name, _RESERVED) for name in op.inputs[: self._fixed + members]]
        self._fields = {f.name: (spelt(f.name, _RESERVED), _type_of(f.type)) for f in op.fields}
        self.count = None if op.variadic_output else len(op.outputs) or 1
        defaults, inputs, keywords = defaults_of(op.live), list[str](), []
        self._omissible = [
            x or name in defaults for name, x in zip(op.inputs, op.optional, strict=True)
        ]
        for word, omissible in zip(self._inputs, self._omissible, strict=False):
            if len(inputs) == self._fixed:
                inputs.append(f"Tensor[] {word}")
            else:
                inputs.append(f"Tensor? {word}=None" if omissible else f"Tensor {word}")
        for field in op.fields:
            word, kind = self._fields[field.name]
            default = defaults.get(field.name, _REQUIRED)
            if default is not _REQUIRED and is_constant(default):
                default = _written(field.convert(op.name, default), kind, [])
            keywords.append(f"{kind or 'str'} {word}{_default(default)}")
        if not all(kind for _, kind in self._fields.values()):
            keywords.append(f"SymInt[]? {_SIZES}=None")
        tensors = ", ".join(["Tensor"] * (self.count or 0))
        self.returns = {None: "Tensor[]", 1: "Tensor"}.get(self.count, f"({tensors})")
        self.schema = (
            f"({', '.join([*inputs, '*', *keywords, f'int {BUILD}=0'])}) -> {self.returns}"
        )

    @property
    def by_position(self) -> str | None:
        """A schema with no keyword, which is quicker to call. None if a field is text."""
        inputs = [
            f"Tensor{'?' * x} {word}"
            for word, x in zip(self._inputs, self._omissible, strict=False)
        ]
        fields = [f"{kind} {word}" for word, kind in self._fields.values() if kind]
        whole = len(fields) == len(self._fields) and not self._variadic
        return f"({', '.join(inputs + fields)}) -> {self.returns}" if whole else None

    def holds(self, fields: Mapping[str, Any], operands: Sequence[Any]) -> bool:
        counted = len(operands) >= self._fixed if self._variadic else len(operands) == self._fixed
        if not counted or fields.keys() != self._fields.keys():
            return False
        return all(fits(fields[name]) for name, (_, kind) in self._fields.items() if kind)

    def write(self, op: Primitive, fields: Mapping[str, Any], operands: Sequence[Any]) -> Arguments:
        args, sizes = list(operands), list[Any]()
        if self._variadic:
            args[self._fixed :] = [args[self._fixed :]]
        pairs = self._fields.items()
        kwargs = {word: _written(fields[name], kind, sizes) for name, (word, kind) in pairs}
        return args, kwargs | ({_SIZES: sizes} if sizes else {})

    def read(self, op: Primitive, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """The operands and the fields."""
        rest = dict(kwargs)
        operands = [*args, *(rest.pop(word, None) for word in self._inputs[len(args) :])]
        if self._variadic:
            operands[self._fixed :] = operands[self._fixed] or ()
        sizes, fields = iter(rest.pop(_SIZES, None) or ()), {}
        for name, (word, kind) in self._fields.items():
            if word in rest:
                value = rest.pop(word)
                is_text = type(value) is str and kind not in ("str", "str?")
                fields[name] = _from_text(op, value, sizes) if is_text else from_torch(value)
        if unknown := rest.keys() - {BUILD}:
            raise ParamError(op.name, f"has no field {min(unknown)}")
        return completed(op, operands, fields)

    def pack(self, results: list[Any]) -> Any:
        return results if self.count is None else results[0] if self.count == 1 else tuple(results)

    def place(self, gradients: list[Any]) -> list[Any]:
        """The operands' gradients, as those of the positional arguments."""
        return [*gradients[: self._fixed], gradients[self._fixed :]]


class Untyped:
    """Holds any call, such as one with a static argument of the dialect or a huge integer."""

    count = None
    schema = (
        f"(Tensor?[] operands, *, str fields, SymInt[]? {_SIZES}=None, int {BUILD}=0) -> Tensor[]"
    )

    def write(self, op: Primitive, fields: Mapping[str, Any], operands: Sequence[Any]) -> Arguments:
        sizes: list[Any] = []
        pairs = ({field.name: ABSENT for field in op.fields} | dict(fields)).items()
        text = _written(tuple(pairs), None, sizes)
        return [list(operands)], {"fields": text, _SIZES: sizes or None}

    def read(self, op: Primitive, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        pairs = _from_text(op, kwargs["fields"], iter(kwargs.get(_SIZES) or ()))
        return completed(op, args[0], dict(pairs))

    def pack(self, results: list[Any]) -> Any:
        return results

    def place(self, gradients: list[Any]) -> list[Any]:
        return [gradients]


def completed(op: Primitive, operands: Sequence[Any], given: Mapping[str, Any]) -> Arguments:
    """The operands and the checked fields, with the default for each that is left out."""
    defaults, fields = defaults_of(op.live), {}
    for field in op.fields:
        value = given.get(field.name, defaults.get(field.name, _REQUIRED))
        if value is _REQUIRED:
            raise ParamError(
                op.name, f"the call must give the fields that have no default, such as {field.name}"
            )
        if value is not ABSENT:
            fields[field.name] = field.convert(op.name, value)
    fields |= {name: x for name, x in given.items() if name not in fields and x is not ABSENT}
    found = list(operands)
    for position, name in enumerate(op.inputs[: len(op.inputs) - op.variadic]):
        if name in defaults and position <= len(found):
            absent = position == len(found) or (
                found[position] is None and not op.optional[position]
            )
            if absent:
                found[position : position + 1] = [defaults[name]]
    if not all(x is None or hasattr(x, "requires_grad") for x in found):
        found = dispatch.cast_inputs(op, found)
    return found, fields


@functools.cache
def defaults_of(op: Primitive) -> dict[str, Any]:
    """By the name of each input and field that has one."""
    parameters = inspect.signature(op.function).parameters if op.function else {}
    found = {name: p.default for name, p in parameters.items() if p.default is not _REQUIRED}
    if op.random:  # Its seed is an operand, and is drawn before the call.
        del found["rng"]
    structs = getattr(op, "struct_of", {})  # in the dialect
    for field in op.fields:
        if field.type is object and field.name in structs:
            found[field.name] = as_keywords(structs[field.name]())[field.name]
    return found


def _type_of(annotation: Any) -> str | None:
    """The schema's type for a field's, if there is one."""
    kinds = set(_kinds(annotation))
    optional = "?" * ("None" in kinds)
    kinds.discard("None")
    if kinds <= {"int", "float", "Scalar"} and len(kinds) > 1:
        kinds = {"Scalar"}
    kind = kinds.pop() if len(kinds) == 1 else None
    return kind and kind + optional


def _kinds(annotation: Any) -> Iterator[str | None]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Literal):
        for member in map(type, arguments) if origin is Literal else arguments:
            yield from _kinds(member)
    elif origin is tuple:
        items = {kind for item in arguments if item is not ... for kind in _kinds(item)}
        yield _LISTS.get(items.pop() or "") if len(items) == 1 else None
    else:
        yield {**_SCALARS, complex: "Scalar", NoneType: "None"}.get(annotation or NoneType)


def fits(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(fits, value))
    if isinstance(value, np.dtype):
        try:
            return numpy_dtype(torch_dtype(value)) == value
        except DTypeError:
            return False
    return type(value) is not int or abs(value) < 2**62  # SymInt reserves the others


def _written(value: Any, kind: str | None, sizes: list[Any]) -> Any:
    """The argument for a field. Symbolic sizes within text are added to `sizes`."""

    def take_size(leaf: Any) -> Any:
        if not isinstance(leaf, torch.SymInt):
            return leaf
        sizes.append(leaf)
        return SIZE

    if kind is None:
        return torch_names.write(map_leaves(take_size, value))
    return to_torch(value)


def to_torch(value: Any) -> Any:
    if isinstance(value, np.dtype) and fits(value):
        return torch_dtype(value)
    return list(value) if type(value) is tuple else value


def _from_text(op: Primitive, text: str, sizes: Iterator[Any]) -> Any:
    def size(leaf: Any) -> Any:
        if leaf is SIZE and (leaf := next(sizes, None)) is None:
            raise ParamError(op.name, f"the sizes in {text} are not given")
        return leaf

    return map_leaves(size, torch_names.read(op.name, text))


def from_torch(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return numpy_dtype(value)
    return tuple(value) if isinstance(value, list) else value


def _default(value: Any) -> str:
    """A schema cannot spell every default. Nor may it spell 0.0, which it takes to equal -0.0."""
    if type(value) is str:
        return f"={json.dumps(value)}" if value.isascii() and value.isprintable() else ""
    if type(value) is float:
        return f"={value!r}" if value and math.isfinite(value) else ""
    whole = all(type(x) is int and fits(x) for x in (value if type(value) is list else [value]))
    return f"={value!r}" if whole or value is None or type(value) is bool else ""
