"""What changed between two registries, and whether it can break a caller."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..model import Operator, Registry, Struct
from .changes import Changes, compare_sets
from .operators import compare_operators
from .parameters import compare_parameters, struct_field
from .reach import Reach


@dataclass(frozen=True, slots=True)
class Change:
    """`operator` is a function's name, or "params.NAME" for a struct."""

    breaking: bool
    operator: str
    message: str


def compare(old: Registry, new: Registry) -> list[Change]:
    """The changes to what is public, the breaking ones first."""
    before, after = ({n: op for n, op in each.ops.items() if op.public} for each in (old, new))
    changes = []
    reaches = Reach(old), Reach(new)
    added = {name: op for name, op in after.items() if name not in before}
    renamed = _renamed([op for name, op in before.items() if name not in after], added.values())
    for name, op in before.items():
        if name in renamed:
            changes.append(Change(True, name, f"renamed to {renamed[name]}"))
        if successor := after.get(renamed.get(name, name)):
            found = compare_operators(op, successor, *reaches)
            changes += [Change(breaking, name, text) for breaking, text in dict.fromkeys(found)]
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


def _compare_structs(old: Struct | None, new: Struct | None) -> Changes:
    if old is None or new is None:
        yield (True, "removed") if new is None else (False, "added")
        return
    before, after = ([struct_field(each, f) for f in each.fields] for each in (old, new))
    yield from compare_parameters(before, after)
    yield from compare_sets(
        *(
            [f"constant {c.name} = {c.default!r}" for c in each.constants]
            + [f"enum {enum.name}" for enum in each.enums]
            for each in (old, new)
        )
    )
