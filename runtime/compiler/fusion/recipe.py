"""A region as steps on numbered blocks. A scratch block is reused once its value is dead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...arrays.graph import CONSTANT
from ...core.dtypes import DType
from ...dataflow.node import Node, Value
from ..program import Program, operands_of


class Step(NamedTuple):
    """Nodes that run as one loop. `results` are those of their values that others need."""

    nodes: Sequence[Node]
    operands: list[Value]
    results: list[Value]


class Recipe:
    """Blocks are numbered: the inputs, the constants, the outputs, then the scratch.

    With `in_place`, a step may write over an operand that it is the last to read.
    """

    def __init__(
        self, program: Program, batches: Sequence[Sequence[Node]], *, in_place: bool = False
    ) -> None:
        constants = [Value(node, 0) for node in program.nodes if node.op is CONSTANT]
        self.constants = tuple(value.node.fields["value"] for value in constants)
        self.sources = [*program.inputs, *constants]
        self.blocks = {value: i for i, value in enumerate([*self.sources, *program.outputs])}
        self.scratch: list[DType] = []
        self.steps: list[Step] = []

        arrays = len(self.blocks)
        last_use = {v: i for i, nodes in enumerate(batches) for n in nodes for v in operands_of(n)}
        free: defaultdict[DType, list[int]] = defaultdict(list)

        def release(operands: list[Value], index: int) -> None:
            for value in operands:
                if last_use[value] == index and self.blocks[value] >= arrays:
                    free[value.type.dtype].append(self.blocks[value])

        for index, nodes in enumerate(batches):
            read = dict.fromkeys(value for node in nodes for value in operands_of(node))
            operands = [value for value in read if value.node not in nodes]
            made = [Value(node, 0) for node in nodes]
            results = [value for value in made if value in self.blocks or last_use[value] > index]
            self.steps.append(Step(nodes, operands, results))
            if in_place:
                release(operands, index)
            for value in results:
                if value not in self.blocks:
                    dtype = value.type.dtype
                    if not free[dtype]:
                        free[dtype].append(arrays + len(self.scratch))
                        self.scratch.append(dtype)
                    self.blocks[value] = free[dtype].pop()
            if not in_place:
                release(operands, index)
