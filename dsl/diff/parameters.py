"""Changes to what a caller passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..checks.c_values import RANGES
from ..checks.fields import convert, describe
from ..checks.structs import python_type
from ..dtype_names import NAMES
from ..model import Constant, Operator, Struct, StructField, Type
from .changes import Changes
from .reach import Reach


@dataclass(frozen=True, slots=True)
class _Parameter:
    """Anything that a caller passes. `default` is its text, or None if it is required."""

    name: str
    role: Literal["input", "field", "option"]
    kind: Literal["positional", "variadic", "keyword-only"]
    default: str | None
    type: Type | None = None
    low: float = -math.inf
    high: float = math.inf
    dtypes: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.role} {self.name!r}"


def parameters_of(op: Operator, reach: Reach) -> list[_Parameter]:
    found = [
        _Parameter(
            each.name,
            "input",
            "variadic" if each.variadic else "positional",
            each.default,
            each.type,
            dtypes=reach.dtypes(op, each.name),
        )
        for each in op.inputs
    ]
    found += [
        _Parameter(
            field.name,
            "field",
            "positional" if field.positional else "keyword-only",
            None if field.required else repr(field.default),
            field.type,
            -math.inf if field.min is None else field.min,
            math.inf if field.max is None else field.max,
        )
        for field in sorted(op.fields, key=lambda field: not field.positional)
    ]
    if op.axis is not None:
        found.append(_Parameter("axis", "field", "keyword-only", repr(op.axis), Type("int")))
    if op.dialect:
        for param in op.dialect.params:
            struct = reach.registry.structs[param.struct]
            fields = (field for field in struct.fields if field.name in param.keywords)
            found += [replace(struct_field(struct, each), kind="keyword-only") for each in fields]
        taken = {each.name for each in found}
        options = (name for name in op.dialect.keywords if name not in taken)
        found += [_Parameter(name, "option", "keyword-only", "None") for name in options]
    return found


def struct_field(struct: Struct, field: StructField) -> _Parameter:
    low, high = RANGES.get(field.type, (-math.inf, math.inf))
    type = python_type(struct, field)
    return _Parameter(field.name, "field", "positional", repr(field.default), type, low, high)


def compare_parameters(old: Sequence[_Parameter], new: Sequence[_Parameter]) -> Changes:
    before, after = ({each.name: each for each in side} for side in (old, new))
    for was, now in zip(old, new, strict=False):
        if was.name not in after and now.name not in before and was.role == now.role:
            yield True, f"{was} renamed to {now.name!r}"
            before[now.name] = replace(before.pop(was.name), name=now.name)
            old = [before[now.name] if each is was else each for each in old]
    for name, was in before.items():
        yield from (
            _compare_parameter(was, after[name]) if name in after else [(True, f"{was} removed")]
        )
    for now in new:
        if now.name not in before:
            required = now.default is None and now.kind != "variadic"
            yield required, f"{'required' if required else 'optional'} {now} added"

    order = [each.name for each in new if each.kind != "keyword-only"]
    kept = [each.name for each in old if each.kind != "keyword-only" and each.name in order]
    if order[: len(kept)] != kept:
        yield True, f"arguments reordered from ({', '.join(kept)}) to ({', '.join(order)})"


def _compare_parameter(old: _Parameter, new: _Parameter) -> Changes:
    if old.role != new.role:
        yield True, f"{old} is now {'a' if new.role == 'field' else 'an'} {new.role}"
        return
    if old.kind != new.kind:
        yield (old.kind, new.kind) != ("keyword-only", "positional"), f"{old} is now {new.kind}"
    elif old.default is not None and new.default is None:
        yield True, f"{old} is now required"
    if old.default is None and new.default is not None:
        yield False, f"{old} now has the default {new.default}"
    yield from compare_defaults(old, new)
    yield from compare_values(old, new)


def compare_defaults(old: _Parameter, new: _Parameter) -> Changes:
    if old.default is not None and new.default not in (None, old.default, f"{old.default}.0"):
        yield True, f"default of {old} changed from {old.default} to {new.default}"


def compare_values(old: _Parameter, new: _Parameter) -> Changes:
    if old.type and new.type and not (_covers(new.type, old.type) and _covers(old.type, new.type)):
        narrowed = not _covers(new.type, old.type)
        noun = "choices" if old.type.kind == new.type.kind == "literal" else "type"
        how = f"from {describe(old.type)} to {describe(new.type)}"
        yield narrowed, f"{noun} of {old} {_verb(narrowed)} {how}"
    if (old.low, old.high) != (new.low, new.high):
        narrowed = new.low > old.low or new.high < old.high
        how = f"from [{old.low}, {old.high}] to [{new.low}, {new.high}]"
        yield narrowed, f"range of {old} {_verb(narrowed)} {how}"
    yield from compare_dtypes(str(old), old.dtypes, new.dtypes)


def compare_dtypes(subject: str, old: frozenset[str], new: frozenset[str]) -> Changes:
    for narrowed, differing in [(True, old - new), (False, new - old)]:
        if differing:
            names = ", ".join(name for name in NAMES if name in differing)
            how = "no longer takes" if narrowed else "now takes"
            yield narrowed, f"dtypes of {subject} {_verb(narrowed)}: it {how} {names}"


def _verb(narrowed: bool) -> str:
    return "narrowed" if narrowed else "widened"


def _covers(wide: Type, narrow: Type) -> bool:
    """Whether every value of the type `narrow` is accepted for `wide`."""
    if narrow.kind == "union":
        return all(_covers(wide, item) for item in narrow.items)
    if narrow.kind == "literal":
        return all(_accepts(wide, choice) for choice in narrow.choices)
    if narrow.kind in ("none", "bool"):
        values = [None] if narrow.kind == "none" else [False, True]
        return all(_accepts(wide, value) for value in values)
    if wide.kind == "union":
        return any(_covers(item, narrow) for item in wide.items)
    if wide.kind == "sequence" and narrow.kind in ("sequence", "tuple"):
        return all(_covers(wide.items[0], item) for item in narrow.items)
    if wide.kind == narrow.kind:
        return len(wide.items) == len(narrow.items) and all(map(_covers, wide.items, narrow.items))
    wider = {"int": ("float", "complex"), "float": ("complex",)}
    return wide.kind in ("object", *wider.get(narrow.kind, ()))


def _accepts(type: Type, value: Constant) -> bool:
    try:
        convert(value, type)
    except ValueError:
        return False
    return True
