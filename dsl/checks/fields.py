"""`Field`: its type, its range, and a default that fits both."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from ...common.fields import Conversion, Mismatch, outside_range
from ..diagnostics import Problem, listed
from ..model import Constant, Field, Type
from . import prose
from .arguments import Form, Given, Refused, shown
from .dtypes import dtype_name
from .names import Namespace, identifier, reserved

_FORM = Form(("name", "type", "default", "doc"), ("min", "max", "positional"), ("name", "type"))
_PLAIN: dict[Any, Type] = {
    None: Type("none"),
    NoneType: Type("none"),
    bool: Type("bool"),
    int: Type("int"),
    float: Type("float"),
    complex: Type("complex"),
    str: Type("str"),
    object: Type("object"),
    Any: Type("object"),
}
_HINTS = {type.kind: hint for hint, type in _PLAIN.items() if hint not in (None, Any)}
_TYPES = (
    "use int, float, complex, bool, str, np.dtype, Literal[...], tuple[...], Callable or object, "
    "or a union of these and None"
)


def read_field(given: Given, parameters: Namespace) -> Field:
    arguments = given.arguments(_FORM)
    name = arguments.require("name", lambda name: identifier(name, "field"))
    named = arguments["name"]
    parameters.claim(name, "a field", named)
    if name == "xp":
        reserved(named, "a field", name, "a portable kernel gets its namespace under that name")
    type = _PLAIN[object]
    with suppress(Refused):
        type = arguments.require("type", _read_type)
    low, high = (arguments.read(key, _read_bound, None) for key in ("min", "max"))
    for key in ("min", "max"):
        if arguments.has(key) and not {"int", "float", "object"} & set(_kinds(type)):
            message = f"{key} is for numbers, and {name!r} is {describe(type)}"
            arguments[key].report(Problem.WRONG_VALUE, message, f"remove {key}")
    if low is not None and high is not None and low > high:
        message = f"no value of {name!r} lies between min={low} and max={high}"
        arguments["min"].report(Problem.WRONG_VALUE, message, "swap min and max")
        low = high = None

    default = None
    if "default" in arguments and arguments.sound("type", "default"):
        default = _read_default(arguments["default"], name, type, low, high)
    return Field(
        name,
        type,
        named.location,
        required="default" not in arguments,
        default=default,
        doc=arguments.read("doc", prose.text, None),
        min=low,
        max=high,
        positional=arguments.read("positional", Given.flag, False),
    )


def _read_type(given: Given) -> Type:
    hint = given.value
    origin, items = get_origin(hint) or hint, get_args(hint)
    if origin is Literal and items:
        if all(type(item) in (str, int, bool, NoneType) and _printable(item) for item in items):
            return Type("literal", choices=items)
        help = "a Literal holds strings, integers, True, False or None"
    elif items and (origin is Union or origin is UnionType):
        return Type("union", tuple(_read_type(given.part(item)) for item in items))
    elif origin is tuple and len(items) == 2 and items[1] is ...:
        return Type("sequence", (_read_type(given.part(items[0])),))
    elif origin is tuple and items:
        return Type("tuple", tuple(_read_type(given.part(item)) for item in items))
    elif origin is Callable:
        return Type("callable")
    elif hint is not None and not isinstance(origin, type):
        help = "write the type itself, without quotes" if isinstance(hint, str) else _TYPES
    elif origin in _PLAIN:
        return _PLAIN[origin]
    elif (origin.__module__, origin.__name__) == ("numpy", "dtype"):
        return Type("dtype")
    else:
        is_sequence = origin in (list, tuple, Sequence)
        help = (
            "write tuple[int, ...] or the like, which takes a list too" if is_sequence else _TYPES
        )
    raise given.refuse(Problem.BAD_FIELD_TYPE, f"a field cannot have the type {shown(hint)}", help)


def _read_bound(given: Given) -> int | float | None:
    value = plain(given.value)
    if type(value) is float and value == (-math.inf if given.label == "min" else math.inf):
        return None
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
        raise given.mistyped("a finite number")
    bound: int | float = value
    return bound


def _read_default(
    given: Given, name: str, type: Type, low: float | None, high: float | None
) -> Constant:
    try:
        value = convert(given.value, type)
    except (ValueError, OverflowError, RecursionError):
        message = f"the default of {name!r} must be {describe(type)}, not {shown(given.value)}"
        help = "change the default or the type"
        if given.value is None:
            help = "add '| None' to the type, or give no default to make the field required"
        elif callable(given.value) and "callable" in _kinds(type):
            message = f"the default of {name!r} is a function, and only a constant can be stored"
            help = "declare 'Callable | None' with the default None, and let the kernel choose"
        given.report(Problem.BAD_DEFAULT, message, help)
        return None
    if broken := outside_range(value, low, high):
        limit = f"min={low}" if broken[0] == "min" else f"max={high}"
        message = f"the default of {name!r}, {shown(value)}, is outside {limit}"
        given.report(Problem.BAD_DEFAULT, message, "change the default or the range")
    return value


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python one."""
    is_numpy = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    return value.item() if is_numpy and hasattr(value, "item") else value


def convert(value: Any, to: Type) -> Constant:
    """The value as a kernel would get it. Raises ValueError if it is not of the type."""
    try:
        return _constant(Conversion(plain, _dtype).to(_hint(to))(value))
    except Mismatch:
        raise ValueError(value) from None


def _hint(type: Type) -> Any:
    items = tuple(map(_hint, type.items))
    generic: dict[str, Callable[[], Any]] = {
        "literal": lambda: Literal[type.choices],
        "union": lambda: Union[items],  # noqa: UP007
        "sequence": lambda: GenericAlias(tuple, (*items, ...)),
        "tuple": lambda: GenericAlias(tuple, items),
        "dtype": lambda: _DType,
        "callable": lambda: Callable[..., Any],
    }
    return generic[type.kind]() if type.kind in generic else _HINTS[type.kind]


class _DType:
    """Stands for `np.dtype`, so that a build need not import NumPy."""


def _dtype(value: Any) -> str:
    if name := dtype_name(plain(value), aliases=True):
        return name
    raise Mismatch


def _constant(value: Any) -> Constant:
    """The value, if it can be written as source text."""
    if type(value) is tuple:
        return tuple(map(_constant, value))
    scalar: Constant = plain(value)
    if type(scalar) not in _HINTS.values() or type(scalar) is object or not _printable(scalar):
        raise Mismatch
    return scalar


def describe(type: Type) -> str:
    if type.kind == "literal":
        return f"one of {listed(type.choices)}"
    if type.kind == "union":
        return " or ".join(map(describe, type.items))
    if type.kind == "sequence":
        return f"a tuple, each item {describe(type.items[0])}"
    if type.kind == "tuple":
        return f"a tuple of {' and '.join(map(describe, type.items))}"
    articles = {"none": "None", "int": "an int", "object": "a constant or a tuple of constants"}
    return articles.get(type.kind, f"a {type.kind}")


def spelt_type(typestr: str) -> Type | None:
    """The type that free text such as "int or None" spells, if it spells one."""
    by_name = {kind.__name__: _PLAIN[kind] for kind in (bool, int, float, complex, str)}
    by_name["None"] = _PLAIN[None]
    items = []
    for word in re.split(r"\s+or\s+|\s*\|\s*", typestr.strip()):
        match = re.fullmatch(r"(?:list|tuple) of (\w+?)s?|tuple\[(\w+), *\.\.\.\]", word)
        item = by_name.get(match[1] or match[2] if match else word)
        if item is None:
            return None
        items.append(Type("sequence", (item,)) if match else item)
    return items[0] if len(items) == 1 else Type("union", tuple(items))


def is_integer(type: Type) -> bool:
    if type.kind == "literal":
        return all(isinstance(choice, int) for choice in type.choices)
    return type.kind == "int"


def _printable(value: object) -> bool:
    """Whether the value can be written as source text in UTF-8."""
    if isinstance(value, str):
        return not re.search("[\ud800-\udfff]", value)
    return not isinstance(value, int) or value.bit_length() <= 4096


def _kinds(type: Type) -> Iterator[str]:
    yield type.kind
    for item in type.items:
        yield from _kinds(item)
