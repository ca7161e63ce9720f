"""The step ``fuse``: run connected element-wise operators in one pass over memory.

`grouping` finds the regions and `region` runs one. It has two engines, `in_c` and `blocked`,
which both follow a `recipe`. `loops` writes the C, and `toolchain` builds and caches it.
"""

from __future__ import annotations

from typing import Any

from ...dataflow.node import Node, Value
from ..program import FUSED, Program, derive, operands_of, results
from .elementwise import Expander
from .grouping import schedule
from .region import Region
from .settings import Settings


def fuse(program: Program, *, c: bool | None = None, threads: int | None = None) -> dict[str, Any]:
    """Replace each region by one node. Where `c` or `threads` is None, the environment decides."""
    settings, expander = Settings.read(c, threads), Expander()
    program = program.unfused()
    groups = schedule(program, expander)
    group_of: dict[Node, int] = {
        node: index for index, group in enumerate(groups) for node in group
    }
    leaving = set(program.outputs)
    for node in program.nodes:
        leaving.update(v for v in operands_of(node) if group_of.get(v.node) != group_of[node])

    nodes: list[Node] = []
    renamed: dict[Any, Any] = {}
    for group in groups:
        node, outputs = group[0], results(group[0])
        if len(group) > 1 or expander.pays_alone(node):
            read = [v for member in group for v in operands_of(member)]
            inputs = list(dict.fromkeys(v for v in read if group_of.get(v.node) != group_of[node]))
            outputs = [Value(member, 0) for member in group if (member, 0) in leaving]
            region = Region(Program(program.graph, inputs, group, outputs), expander, settings)
            types = [value.type for value in outputs]
            node = derive(node, FUSED, inputs=inputs, fields={"region": region}, types=types)
        nodes.append(derive(node, inputs=[renamed.get(value, value) for value in node.inputs]))
        renamed.update(zip(outputs, results(nodes[-1]), strict=True))
    outputs = [renamed.get(value, value) for value in program.outputs]
    return {"program": Program(program.graph, program.inputs, nodes, outputs, program.hints)}
