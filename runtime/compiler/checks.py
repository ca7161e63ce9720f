"""The steps ``infer`` and ``validate``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..arrays import graph
from ..arrays.graph import CONSTANT
from ..core.call import resolve_cast
from ..core.shapes import ArrayType, may_equal, merge_shapes
from ..dataflow.node import Node, Value
from ..errors import DTypeError, NoKernelError, OpError, ShapeError
from .program import Program, derive, is_listed, located, place_of, results


def infer(program: Program) -> dict[str, Any]:
    """Apply every operator's rules again, to carry what is known of the inputs' shapes forward."""

    def rule(node: Node) -> list[Value] | None:
        if node.op is CONSTANT:
            return None
        try:
            found = list(graph.result_types(resolve_cast(node.op, node.operand_types, node.fields)))
            if found == node.types:
                return None
            return results(derive(node, types=_narrowed(node, found)))
        except OpError as error:
            raise located(node, error) from error.__cause__

    return {"program": program.unfused().transform(rule)}


def _narrowed(node: Node, found: list[ArrayType]) -> list[ArrayType]:
    problem = f"its rules now give {_listed(found)}, but the graph has {_listed(node.types)}"
    pairs = list(zip(found, node.types, strict=False))
    if len(found) != len(node.types) or not all(may_equal(a.shape, b.shape) for a, b in pairs):
        raise ShapeError(problem)
    if any(new.dtype != old.dtype for new, old in pairs):
        raise DTypeError(problem)
    return [ArrayType(merge_shapes(new.shape, old.shape), old.dtype) for new, old in pairs]


def _listed(types: Sequence[ArrayType]) -> str:
    return ", ".join(map(str, types))


def validate(program: Program, resources: Mapping[str, Any]) -> None:
    """Report at once all that cannot run, or that the resources forbid."""
    found = list(_problems(program.unfused(), resources))
    if found:
        kind = NoKernelError if any(kind is NoKernelError for kind, _ in found) else OpError
        lines = dict.fromkeys(line for _, line in found)
        count = f"{len(lines)} problem{'s' * (len(lines) > 1)}"
        raise kind("validate", "\n  ".join([f"the graph has {count}", *lines]))


def _problems(
    program: Program, resources: Mapping[str, Any]
) -> Iterator[tuple[type[OpError], str]]:
    allowed, accepts = resources.get("operation_whitelist"), resources.get("validate_abstract")
    if allowed is not None:
        allowed = {allowed} if isinstance(allowed, str) else set(allowed)
    for node in program.nodes:
        op = node.op
        if not is_listed(op):
            continue
        if not op.implementation.runs_on_numpy:
            yield NoKernelError, f"{op.name} has no kernel ({place_of(node)})"
        # A private operator also goes by the name of the public one that it is part of.
        names = {op.name, *[node.origin.within] * op.name.startswith("_")}
        if allowed is not None and names.isdisjoint(allowed):
            yield OpError, f"{op.name} is not in operation_whitelist ({place_of(node)})"
    if accepts is not None:
        inputs = [value.node for value in program.inputs]
        for node in (*inputs, *program.nodes):
            name = f"input {node.fields['name']}" if node.op is graph.INPUT else node.op.name
            for type in node.types:
                if verdict := _rejection(accepts, type):
                    yield OpError, f"{name} gives {type}, {verdict} ({place_of(node)})"


def _rejection(accepts: Callable[..., object], type: ArrayType) -> str | None:
    """The check rejects by a false result other than None, or by raising."""
    try:
        verdict = accepts(*type)
    except Exception as error:
        return f"which validate_abstract rejects: {error!r}"
    return None if verdict is None or verdict else "which validate_abstract rejects"
