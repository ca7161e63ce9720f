"""A program's schedule and buffers, as text."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator

from ..dataflow.node import Node, Value
from .plan import owners_of
from .program import FUSED, PACKED, Program, data_of, operands_of, place_of, results
from .storage import STORE


def describe(program: Program) -> Iterator[str]:
    names = {value: value.node.fields["name"] for value in program.inputs}
    yield f"inputs: {', '.join(f'{name} {value.type}' for value, name in names.items()) or 'none'}"
    yield "schedule:"
    owners = owners_of(program)
    for node in program.calls:
        memory = dict.fromkeys(_memory(program, owners, value) for value in results(node))
        line = f"  {_call(node, names)} -> {', '.join(memory)}"
        if node.op is FUSED:
            region = node.fields["region"]
            yield f"{line}; {region.describe()}"
            pairs = zip(region.program.inputs, operands_of(node), strict=True)
            inner = {value: _name(operand, names) for value, operand in pairs}
            for member in region.program.calls:
                yield f"      {_call(member, inner, 't')}; {place_of(member)}"
        else:
            yield f"{line}; {place_of(node)}"
    yield f"outputs: {', '.join(_name(value, names) for value in program.outputs) or 'none'}"
    if program.plan is None:
        yield "buffers: not planned"
    else:
        sizes = program.plan.sizes
        yield f"buffers: {len(sizes)}, {sum(sizes)} bytes in all"
        yield from (f"  buffer {index}: {size} bytes" for index, size in enumerate(sizes))


def _call(node: Node, names: dict[Value, str], prefix: str = "%") -> str:
    arguments = [_name(value, names) for value in node.inputs]
    if node.op not in (FUSED, PACKED, STORE):
        arguments += [f"{key}={reprlib.repr(value)}" for key, value in node.fields.items()]
    for value in results(node):
        names[value] = f"{prefix}{len(names)}"
    targets = ", ".join(f"{names[value]} {value.type}" for value in results(node))
    return f"{targets} = {node.op.name}({', '.join(arguments)})"


def _name(value: Value | None, names: dict[Value, str]) -> str:
    if value is None or value in names:
        return "None" if value is None else names[value]
    data = data_of(value)
    return str(data) if data is not None and not data.ndim else f"constant {value.type}"


def _memory(program: Program, owners: dict[Value, Value], value: Value) -> str:
    if value in owners:
        return "view"
    if value.node.op is STORE:
        return "persistent storage"
    buffer = program.plan and program.plan.buffers.get(value)
    return "dynamic storage" if buffer is None else f"buffer {buffer}"
