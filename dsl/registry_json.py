"""`registry.json`: the registry as strict JSON, and back. The model's classes are its schema."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from .model import Constant, Field, Group, Operator, Registry, Struct, StructField

FORMAT_VERSION = 2

_Decoder = Callable[[Any], Any]


class RegistryError(ValueError):
    """The text is not a registry that this version can read."""


def dumps(registry: Registry) -> str:
    """One line for each record: a diff then shows which changed, and `json` stays in C."""
    encode = json.JSONEncoder(default=_encode_record, allow_nan=False, check_circular=False).encode

    def block(brackets: str, rows: Iterable[str]) -> str:
        body = ",\n    ".join(rows)
        return f"{brackets[0]}\n    {body}\n  {brackets[1]}" if body else brackets

    ops, structs = (
        block("{}", (f"{encode(name)}: {encode(record)}" for name, record in records.items()))
        for records in (registry.ops, registry.structs)
    )
    groups = block("[]", map(encode, registry.groups))
    return (
        f'{{\n  "format_version": {FORMAT_VERSION},\n  "groups": {groups},\n'
        f'  "ops": {ops},\n  "structs": {structs}\n}}\n'
    )


def loads(text: str) -> Registry:
    """Reads what `dumps` wrote. The sources are not part of it."""
    try:
        data = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise RegistryError(f"not a registry, since it is not JSON: {error}") from None
    version = data.get("format_version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise RegistryError('not a registry: it has no valid "format_version"')
    if version > FORMAT_VERSION:
        raise RegistryError(
            f"the registry has format_version {version}, which is newer than the "
            f"{FORMAT_VERSION} that this opdsl reads; upgrade opdsl"
        )
    try:
        registry = Registry(
            ops={name: _decoder(Operator)(op) for name, op in data["ops"].items()},
            groups=tuple(map(_decoder(Group), data["groups"])),
            structs={name: _decoder(Struct)(each) for name, each in data["structs"].items()},
            sources={},
        )
        for op in registry.ops.values():
            for param in op.dialect.params if op.dialect else ():
                if param.struct not in registry.structs:
                    raise KeyError(param.struct)
    except KeyError as error:
        raise RegistryError(f"the registry is damaged: {error} is missing") from None
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise RegistryError(f"the registry is damaged: {error}") from None
    return registry


@cache
def builtin_registry() -> Registry:
    """The registry of `opdsl.ops`. It is empty until that package has been generated."""
    path = Path(__file__).parent.parent / "ops" / "registry.json"
    return loads(path.read_text("utf-8")) if path.exists() else Registry({}, (), {}, {})


def _encode_record(record: Any) -> dict[str, Any]:
    data: dict[str, Any] = record.__dict__
    if type(record) in (Field, StructField):
        return data | {"default": _encode_constant(record.default)}
    return data


def _encode_constant(value: Constant) -> object:
    if isinstance(value, tuple):
        return [_encode_constant(item) for item in value]
    if isinstance(value, complex):
        return {"complex": [_encode_constant(value.real), _encode_constant(value.imag)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


def _decode_constant(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decode_constant, data))
    if isinstance(data, dict):
        if "complex" in data:
            return complex(*map(_decode_constant, data["complex"]))
        return float(data["float"])
    return data


@cache
def _decoder(hint: Any) -> _Decoder:
    """A function that turns JSON data into a value of the type `hint`, or raises."""
    if hint is Any:
        return _decode_constant
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    arguments = {get_origin(option): get_args(option) for option in options}
    choices, items = arguments.get(Literal, ()), arguments.get(tuple)
    records: list[Any] = [option for option in options if dataclasses.is_dataclass(option)]

    def decode(data: Any) -> Any:
        if type(data) in options or data in choices:
            return data
        if items and isinstance(data, list):
            if items[-1] is ...:
                return tuple(map(_decoder(items[0]), data))
            return tuple(_decoder(item)(each) for item, each in zip(items, data, strict=True))
        for record in records:
            if isinstance(data, dict) and _required(record) <= data.keys():
                fields = _field_decoders(record)
                return record(**{key: fields[key](data[key]) for key in data if key in fields})
        raise ValueError(f"{json.dumps(data)[:60]} is out of place")

    return decode


@cache
def _field_decoders(record: Any) -> dict[str, _Decoder]:
    hints = get_type_hints(record, localns={"Constant": Any})
    return {field.name: _decoder(hints[field.name]) for field in dataclasses.fields(record)}


@cache
def _required(record: Any) -> frozenset[str]:
    fields = dataclasses.fields(record)
    return frozenset(field.name for field in fields if field.default is dataclasses.MISSING)
