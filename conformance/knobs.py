"""What may vary between the calls of an operator, and the settings to try for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import is_accepted
from .case import Tier
from .subject import Subject
from .verdicts import bfloat16


class Knob(NamedTuple):
    kind: str
    name: str = ""


@dataclass(frozen=True, eq=False)
class Setting:
    """`promised`: the declaration names it, so some call with it must work.

    `guessed`: the declaration cannot say whether it is valid, so the kernel may refuse it.
    `edge`: too degenerate to help another setting find a valid call.
    `incidental`: allowed only because nothing forbids it, so any backend may refuse it.
    """

    value: Any
    label: str
    tier: Tier = Tier.REST
    promised: bool = False
    guessed: bool = False
    edge: bool = False
    incidental: bool = False


SHAPES, CORE, MEMBERS, DATA, MIX = map(Knob, ("shapes", "core", "members", "data", "mix"))

_MAIN_DTYPES = ("float64", "float32", "int64", "bool", "complex128")
_OTHER_DTYPES = ("int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64", "complex64")
_LARGEST_BOUND = 64  # a field may be a size


def knobs(subject: Subject) -> dict[Knob, list[Setting]]:
    """The first setting of each knob is the one to start from."""
    op = subject.op
    arrays = [each for each in op.inputs if takes_array(each)]
    found = {Knob("field", f.name): list(_field_settings(subject, f)) for f in fields_of(subject)}
    for each in arrays:
        if each.default is not None:
            states = [(True, f"with {each.name}"), (False, f"without {each.name}")]
            found[Knob("given", each.name)] = [
                Setting(given, label, Tier.CHOICE, promised=not op.raw)
                for given, label in (states[::-1] if op.raw else states)
            ]
    if not arrays:
        return found
    found[SHAPES] = list(_shape_settings(op, several=len(arrays) > 1 or arrays[-1].variadic))
    if isinstance(op.shape, model.Signature):
        found[CORE] = [
            Setting((3, 4, 5, 2, 6), "small core dimensions"),
            Setting((8, 6, 10, 12, 4), "large core dimensions", Tier.EDGE),
            Setting((3,), "equal core dimensions"),
            Setting((1,), "core dimensions of 1", guessed=True, edge=True),
            Setting((0,), "empty core dimensions", Tier.EDGE, guessed=True, edge=True),
        ]
    if arrays[-1].variadic:
        found[MEMBERS] = [
            Setting(count, f"{count} of {arrays[-1].name}", Tier.EDGE, guessed=count == 1)
            for count in (2, 1, 3)
        ]
    found[DATA] = [
        Setting("spread", "values of both signs"),
        Setting("positive", "positive values"),
        Setting("ties", "ties and zeros", Tier.CHOICE, guessed=True),
    ]
    for names, accepts in dtype_groups(op):
        found[Knob("dtype", names[0])] = list(dtype_settings(names, accepts))
    if len(arrays) > 1 and subject.primitive:
        found[MIX] = [Setting(None, "arrays"), Setting("float32", "mixed precision", edge=True)]
        if op.shape == "elementwise":
            found[MIX].append(Setting("scalar", "a Python scalar", edge=True))
    return found


def takes_array(input: model.Input) -> bool:
    """A raw operator's input is taken for an array unless its type or default says otherwise."""
    return input.type is None and input.default in (None, "None")


def fields_of(subject: Subject) -> Iterator[model.Field]:
    """Every argument that is not an array, as a field."""
    op = subject.op
    for each in op.inputs:
        if not takes_array(each):
            yield model.Field(each.name, each.type or model.Type("object"), each.location)
    yield from op.fields
    for param in op.dialect.params if op.dialect else ():
        struct = subject.registry.structs[param.struct]
        for field, enum in itertools.product(struct.fields, struct.enums):
            if field.name in param.keywords and field.type == enum.name:
                choices = tuple(member.name for member in enum.members)
                yield model.Field(field.name, model.Type("literal", choices=choices), op.location)


def dtype_groups(op: model.Operator) -> list[tuple[tuple[str, ...], tuple[str, ...] | None]]:
    """The inputs that vary together, with what they accept; None where that is not declared."""
    declared = {name for group in op.dtypes for name in group.inputs}
    rest = tuple(i.name for i in op.inputs if takes_array(i) and i.name not in declared)
    groups = [(group.inputs, group.accepts) for group in op.dtypes]
    return [*groups, (rest, None)] if rest else [*groups]


def dtype_settings(names: tuple[str, ...], accepts: tuple[str, ...] | None) -> Iterator[Setting]:
    # Unless it is named, bfloat16 is left to the checks of precision and of the frameworks.
    halves = ["float16", *["bfloat16"] * ("bfloat16" in (accepts or ()) and bfloat16() is not None)]
    for name in _MAIN_DTYPES if accepts is None else (*_MAIN_DTYPES, *_OTHER_DTYPES, *halves):
        dtype = np.dtype(name)
        if is_accepted(dtype, accepts or ["any"]):
            # The Array API standard, whose kinds these are, has no float16.
            named = accepts is not None and (name != "float16" or name in accepts)
            yield Setting(
                dtype,
                f"{name} for {', '.join(names)}",
                Tier.EDGE if name in _MAIN_DTYPES else Tier.REST,
                promised=named,
                incidental=not named and name not in ("float64", "float32"),
            )


def _shape_settings(op: model.Operator, *, several: bool) -> Iterator[Setting]:
    """Each value gives the inputs their leading dimensions; the last serves all further inputs."""
    free = not isinstance(op.shape, str | model.Signature)
    if isinstance(op.shape, model.Signature):
        yield Setting([(2,)], "one leading dimension")
    yield Setting([(2, 3)], "two dimensions")
    yield Setting([(64,) if op.shape == "elementwise" else (5,)], "one dimension")
    yield Setting([(3, 2, 4)], "three dimensions")
    if several:
        yield Setting([(2, 1), (3,)], "broadcasting", Tier.CHOICE)
        yield Setting([(2, 3), (3,)], "a lower rank after the first input")
        yield Setting([(3,), (4, 2, 1)], "a higher rank after the first input")
        yield Setting([(2,), (1,)], "a size of 1 after the first input")
        yield Setting([(2, 3), ()], "0-d after the first input", guessed=free)
    if free:
        yield Setting([(3, 3)], "square matrices")
        yield Setting([(2, 2, 4, 4)], "four dimensions")
    if free and several:
        yield Setting([(2, 3), (3, 4), (4,)], "the shapes of a matrix product")
        yield Setting([(3, 2, 4), (4,)], "one value for each column")
        yield Setting([(2, 3), (2,)], "one value for each row")
    yield Setting([(1, 1)], "sizes of 1", guessed=free, edge=True)
    # NumPy alone lets a 0-d array have an axis, so a kernel may work on one by accident.
    by_accident = op.shape is None
    yield Setting([()], "0-d inputs", Tier.EDGE, guessed=free, edge=True, incidental=by_accident)
    yield Setting([(2, 0)], "empty matrices", Tier.EDGE, guessed=free, edge=True)
    yield Setting([(0,)], "empty vectors", guessed=free, edge=True)


def _field_settings(subject: Subject, field: model.Field) -> Iterator[Setting]:
    parameter = subject.signature.parameters[field.name]
    defaults = [] if parameter.default is parameter.empty else [parameter.default]
    promised = [*defaults, *_choices(field.type)]
    bounded = field.min is not None or field.max is not None
    values = {repr(value): value for value in (*promised, *_guesses(field.type, field))}
    for index, (text, value) in enumerate(values.items()):
        chosen = text in map(repr, promised)
        sure = chosen or (bounded and (type(value) is float or value in (field.min, field.max)))
        tier = Tier.CHOICE if chosen else Tier.EDGE if index < 3 else Tier.REST
        yield Setting(value, f"{field.name}={text}", tier, promised=chosen, guessed=not sure)


def _choices(type: model.Type) -> Iterator[Any]:
    """The values that a type lists one by one."""
    yield from {"bool": (False, True), "none": (None,)}.get(type.kind, type.choices)
    for member in type.items if type.kind == "union" else ():
        yield from _choices(member)


def _guesses(type: model.Type, field: model.Field) -> list[Any]:
    items = [[*_choices(item), *_guesses(item, field)] for item in type.items]
    match type.kind:
        case "int" | "float":
            return _numbers(type.kind, field)
        case "complex":
            return [0.5 + 1.5j]
        case "dtype":
            return [np.dtype(name) for name in _MAIN_DTYPES]
        case "union":
            return [
                value for row in itertools.zip_longest(*items) for value in row if value is not None
            ]
        case "sequence":
            few = items[0][:3]
            pairs = [*itertools.permutations(few, 2), *zip(few[:1], few[:1], strict=True)]
            return [*zip(items[0][:4]), *pairs, ()]
        case "tuple" if all(items):
            return [
                tuple(values[(start + i * step) % len(values)] for i, values in enumerate(items))
                for start, step in itertools.product(range(3), range(2))
            ]
    return []


def _numbers(kind: str, field: model.Field) -> list[Any]:
    low = -math.inf if field.min is None else field.min
    high = math.inf if field.max is None else field.max
    bounds = [bound for bound in (low, high) if math.isfinite(bound)]
    numbers: list[Any]
    if kind == "int":
        numbers = [1, 0, 2, -1, 3, *(int(b) for b in bounds if abs(b) <= _LARGEST_BOUND)]
        fallback = [math.ceil(low) if math.isfinite(low) else math.floor(min(high, 0))]
    else:
        # A negative threshold or epsilon is rarely meant, so that takes a sign from the spec.
        negative = any(isinstance(n, int | float) and n < 0 for n in (field.default, *bounds))
        middle = [sum(bounds) / 2] if len(bounds) == 2 else []
        numbers, fallback = [0.7, 1.9, *[-0.4] * negative, *middle, *map(float, bounds)], []
    return [number for number in numbers if low <= number <= high] or fallback
