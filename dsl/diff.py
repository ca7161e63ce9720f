"""What changed between two registries, and whether it can break a caller."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from .checks.c_values import RANGES
from .checks.fields import convert, describe
from .checks.structs import python_type
from .diagnostics import listed
from .dtype_names import expanded, takes_complex
from .model import (
    Constant,
    Dialect,
    Operator,
    OutDType,
    Registry,
    Signature,
    Struct,
    StructField,
    Type,
)
from .prototypes import native_functions

# Whether it breaks callers, and what happened.
_Changes: TypeAlias = Iterator[tuple[bool, str]]


@dataclass(frozen=True, slots=True)
class Change:
    """`operator` is a function's name, or "params.NAME" for a struct."""

    breaking: bool
    operator: str
    message: str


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
    dtypes: tuple[str, ...] = ("any",)

    def __str__(self) -> str:
        return f"{self.role} {self.name!r}"


def compare(old: Registry, new: Registry) -> list[Change]:
    """The changes to what is public, the breaking ones first."""
    before, after = ({n: op for n, op in each.ops.items() if op.public} for each in (old, new))
    changes = []
    added = {name: op for name, op in after.items() if name not in before}
    renamed = _renamed([op for name, op in before.items() if name not in after], added.values())
    for name, op in before.items():
        if name in renamed:
            changes.append(Change(True, name, f"renamed to {renamed[name]}"))
        if successor := after.get(renamed.get(name, name)):
            found = _compare_operators(op, successor, old.structs, new.structs)
            changes += [Change(breaking, name, message) for breaking, message in found]
        else:
            changes.append(Change(True, name, "removed"))
    changes += [Change(False, name, "added") for name in added.keys() - renamed.values()]

    for name in old.structs.keys() | new.structs.keys():
        found = _compare_structs(old.structs.get(name), new.structs.get(name))
        changes += [Change(breaking, f"params.{name}", message) for breaking, message in found]
    return sorted(changes, key=lambda change: (not change.breaking, change.operator))


def _renamed(removed: Sequence[Operator], added: Iterable[Operator]) -> dict[str, str]:
    """Pairs operators that have one declared name or one description."""

    def marks(op: Operator) -> list[object]:
        return [op.declared_name, *([(op.desc.value,)] if op.desc else [])]

    candidates = {mark: op.name for op in added for mark in marks(op)}
    origins = {candidates[m]: op.name for op in removed for m in marks(op) if m in candidates}
    return {old: new for new, old in origins.items()}


def _compare_operators(
    old: Operator, new: Operator, before: Mapping[str, Struct], after: Mapping[str, Struct]
) -> _Changes:
    yield from _compare_parameters(_parameters(old, before), _parameters(new, after))
    was, now = ({p.name: p.struct for p in (op.dialect or Dialect()).params} for op in (old, new))
    for name in was:
        if now.get(name, was[name]) != was[name]:
            yield True, f"the struct of {name!r} changed from {was[name]} to {now[name]}"
    if _outputs(old) != _outputs(new):
        named_only = not old.outputs and len(new.outputs) == 1 and not new.outputs[0].variadic
        named_only = named_only and _picked(old) == _picked(new)
        yield not named_only, f"outputs changed from {_outputs(old)} to {_outputs(new)}"
    if _out_dtype(old) != _out_dtype(new):
        yield True, f"output dtype changed from {_out_dtype(old)} to {_out_dtype(new)}"
    yield from _compare_shapes(old, new)
    yield from _compare_sets(_abilities(old, new), _abilities(new, old))
    yield from _compare_natives(old, new)
    if old.view != new.view:
        yield True, f"the result {'now may share' if new.view else 'no longer shares'} memory"
    if old.side_effect != new.side_effect:
        yield old.side_effect, f"side_effect changed to {new.side_effect}"
    if old.version != new.version:
        yield False, f"version changed from {old.version} to {new.version}"
    if new.deprecated and not old.deprecated:
        yield False, f"deprecated: {new.deprecated}"


def _compare_natives(old: Operator, new: Operator) -> _Changes:
    """Callers see no difference, but whoever installs the package needs these to build it."""
    was, now = (list(native_functions(op)) for op in (old, new))
    if bool(was) != bool(now):
        yield False, f"the kernel is {'now' if now else 'no longer'} native"
    before, after = ({name for each in side for name in each.libraries} for side in (was, now))
    if after - before:
        yield False, f"the kernel now links to {listed(sorted(after - before))}"


def _compare_structs(old: Struct | None, new: Struct | None) -> _Changes:
    if old is None or new is None:
        yield (True, "removed") if new is None else (False, "added")
        return
    before, after = ([_struct_field(each, f) for f in each.fields] for each in (old, new))
    yield from _compare_parameters(before, after)
    yield from _compare_sets(
        *(
            [f"constant {c.name} = {c.default!r}" for c in each.constants]
            + [f"enum {enum.name}" for enum in each.enums]
            for each in (old, new)
        )
    )


def _compare_sets(old: Sequence[str], new: Sequence[str]) -> _Changes:
    yield from ((True, f"{each} removed") for each in old if each not in new)
    yield from ((False, f"{each} added") for each in new if each not in old)


def _compare_parameters(old: Sequence[_Parameter], new: Sequence[_Parameter]) -> _Changes:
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


def _compare_parameter(old: _Parameter, new: _Parameter) -> _Changes:
    if old.role != new.role:
        yield True, f"{old} is now {'a' if new.role == 'field' else 'an'} {new.role}"
        return
    if old.kind != new.kind:
        yield (old.kind, new.kind) != ("keyword-only", "positional"), f"{old} is now {new.kind}"
    elif old.default is not None and new.default is None:
        yield True, f"{old} is now required"
    if old.default is None and new.default is not None:
        yield False, f"{old} now has the default {new.default}"
    elif new.default not in (None, old.default, f"{old.default}.0"):
        yield True, f"default of {old} changed from {old.default} to {new.default}"

    if old.type and new.type and not (_covers(new.type, old.type) and _covers(old.type, new.type)):
        narrowed = not _covers(new.type, old.type)
        noun = "choices" if old.type.kind == new.type.kind == "literal" else "type"
        how = f"from {describe(old.type)} to {describe(new.type)}"
        yield narrowed, f"{noun} of {old} {_verb(narrowed)} {how}"
    if (old.low, old.high) != (new.low, new.high):
        narrowed = new.low > old.low or new.high < old.high
        how = f"from [{old.low}, {old.high}] to [{new.low}, {new.high}]"
        yield narrowed, f"range of {old} {_verb(narrowed)} {how}"
    before, after = (set(expanded(each.dtypes)) for each in (old, new))
    if before != after:
        how = f"from {listed(old.dtypes)} to {listed(new.dtypes)}"
        yield not before <= after, f"dtypes of {old} {_verb(not before <= after)} {how}"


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


def _parameters(op: Operator, structs: Mapping[str, Struct]) -> list[_Parameter]:
    dtypes = {name: group.accepts for group in op.dtypes for name in group.inputs}
    found = [
        _Parameter(
            each.name,
            "input",
            "variadic" if each.variadic else "positional",
            each.default,
            each.type,
            dtypes=dtypes.get(each.name, ("any",)),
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
    if op.dialect:
        for param in op.dialect.params:
            struct = structs[param.struct]
            fields = (field for field in struct.fields if field.name in param.keywords)
            found += [replace(_struct_field(struct, each), kind="keyword-only") for each in fields]
        taken = {each.name for each in found}
        options = (name for name in op.dialect.keywords if name not in taken)
        found += [_Parameter(name, "option", "keyword-only", "None") for name in options]
    return found


def _struct_field(struct: Struct, field: StructField) -> _Parameter:
    low, high = RANGES.get(field.type, (-math.inf, math.inf))
    type = python_type(struct, field)
    return _Parameter(field.name, "field", "positional", repr(field.default), type, low, high)


def _picked(op: Operator) -> tuple[int, ...] | None:
    return op.dialect.outputs if op.dialect else None


def _outputs(op: Operator) -> str:
    names = ", ".join("*" * each.variadic + each.name for each in op.outputs)
    text = f"({names})" if names else "an unnamed result"
    return f"{text} picked as {list(picked)}" if (picked := _picked(op)) else text


def _out_dtype(op: Operator) -> str:
    lone = len(op.inputs) == 1 and not op.inputs[0].variadic
    if op.out_dtype is None or (lone and op.out_dtype == (OutDType("input", op.inputs[0].name),)):
        return "the promoted one"
    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    names = [
        ("that of " * (rule.kind == "input") + rule.name)
        if isinstance(rule, OutDType)
        else "a function's"
        for rule in rules
    ]
    return names[0] if len(set(names)) == 1 else ", ".join(names)


def _compare_shapes(old: Operator, new: Operator) -> _Changes:
    before, after = (
        repr(op.shape.text if isinstance(op.shape, Signature) else op.shape)
        if isinstance(op.shape, (Signature, str))
        else op.shape and "a function"
        for op in (old, new)
    )
    if before == after:
        return
    if before is None or after is None:
        portable = any(kernel.portable for kernel in new.kernels) and new.formulas is None
        yield (False, "shape rule added") if after else (not portable, "shape rule removed")
        return
    breaking = True
    if isinstance(old.shape, Signature) and isinstance(new.shape, Signature):
        count = min(len(old.inputs), len(new.inputs))
        (was_leading, was_core), (leading, core) = (
            _outline(op, shape, count) for op, shape in ((old, old.shape), (new, new.shape))
        )
        if (was_leading, was_core) == (leading, core):
            return
        breaking = was_core != core or not was_leading <= leading
    yield breaking, f"shape rule changed from {before} to {after}"


def _outline(op: Operator, signature: Signature, inputs: int) -> tuple[set[int], str]:
    """The groups that take leading dimensions, and the rest with its dimensions numbered."""
    groups = (*signature.inputs[:inputs], *signature.outputs)
    names = {field.name: field.name for field in op.fields}
    core = re.sub(
        r"[^\W\d]\w*",
        lambda match: names.setdefault(match[0], f"#{len(names) - len(op.fields)}"),
        "; ".join(
            [*(", ".join(group.core) for group in groups), *map("<=".join, signature.bounds)]
        ),
    )
    return {i for i, group in enumerate(groups) if group.leading}, core


def _abilities(op: Operator, other: Operator) -> list[str]:
    """What callers can rely on, leaving out what follows from a change to the inputs."""
    runs = op.kernels or op.body or op.bound
    found = [f"variant {name!r}" for name in op.variants] + ["implementation"] * bool(runs)
    derived = op.formulas is None and (op.raw or op.bound or any(k.portable for k in op.kernels))
    covered = {name for each in op.formulas or () if each.code for name in each.inputs}
    shared = {each.name for each in other.inputs}
    for each in op.inputs:
        if each.name in shared and (derived or each.name in covered):
            found.append(f"gradient for {each.name!r}")
    # A gradient that follows from other operators takes complex values, where formulas may not.
    inherited = derived and (other.complex_grad or (other.formulas and takes_complex(other)))
    found += ["complex gradient"] * bool(op.complex_grad or inherited)
    return found + ["jvp"] * (op.jvp is not None)
