"""A program as straight-line Python. No text of the user's reaches the source."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from ..eager import NDArray
from ..errors import OpError, ShapeError
from ..graph import CONSTANT, INPUT, GraphNode
from ..node import Node, Value
from ..shapes import Shape, is_static
from .calls import checked, is_matrix_product, ufunc_of
from .plan import Plan, owners_of
from .program import FENCES, FUSED, Program, located, operands_of, results
from .storage import STORE


class Executable:
    """Runs a program on arrays of the right types. Each run in progress has its own buffers."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._plan = program.plan or Plan([], {})
        self._idle: list[list[NDArray]] = []
        source = _Source(program, self._plan)
        exec(compile("\n".join(source.lines), "<compiled graph>", "exec"), source.scope)
        self._function = source.scope.pop("run")  # left there, it would form a cycle
        self._node_at = source.node_at

    def run(self, *arrays: NDArray) -> tuple[NDArray, ...]:
        try:
            buffers = self._idle.pop()
        except IndexError:
            buffers = self._plan.allocate()
        try:
            return self._function(buffers, *arrays)  # type: ignore[no-any-return]
        except Exception as error:
            frame = error.__traceback__ and error.__traceback__.tb_next
            node = frame and self._node_at.get(frame.tb_lineno)
            if node is None or node.op is FUSED:  # a region knows which of its nodes failed
                raise
            raise located(node, error, _kind_of(error))  # noqa: B904
        finally:
            self._idle.append(buffers)


def _kind_of(error: Exception) -> type[OpError]:
    """A ufunc is left to check the shapes that were not known."""
    return ShapeError if isinstance(error, ValueError) and "broadcast" in str(error) else OpError


class _Source:
    def __init__(self, program: Program, plan: Plan) -> None:
        self.scope: dict[str, Any] = {"asarray": np.asarray, "require": np.require}
        self.node_at: dict[int, GraphNode] = {}
        self._plan = plan
        self._views = {view: f"buffers[{index}]" for index, view in enumerate(plan.views())}
        self._globals: dict[int, str] = {}
        self._names: dict[Value | None, str] = {None: "None"}
        self.lines = [f"def run(buffers, {self._define(program.inputs)}):"]
        dying = self._deaths(program)
        for node in program.nodes:
            if node.op is CONSTANT:
                self._names[Value(node, 0)] = self._global(node.fields["value"])
                continue
            line = f"    {self._statement(node)}"
            if node in dying:
                line += f"; del {', '.join([self._names[value] for value in dying[node]])}"
            self.lines.append(line)
            self.node_at[len(self.lines)] = node
        self.lines.append(f"    return ({''.join(self._returned(program))})")

    def _deaths(self, program: Program) -> dict[Node, list[Value]]:
        """The values that each node is the last to need, where that frees memory."""
        last_use = {v: node for node in program.nodes for v in (*results(node), *operands_of(node))}
        for value in program.outputs:
            last_use.pop(value, None)
        dying = defaultdict(list)
        for value, node in last_use.items():
            held = value in self._plan.buffers and spread(value.type.shape) < 2
            if value.node.op is not CONSTANT and value.node.op is not INPUT and not held:
                dying[node].append(value)
        return dying

    def _statement(self, node: GraphNode) -> str:
        operands = [self._names[value] for value in node.inputs]
        targets = self._define(results(node))
        if node.op in FENCES:
            return f"{targets} = {operands[0]}"
        if node.op is FUSED:
            out = "".join(f"{self._buffer(value)}, " for value in results(node))
            region = self._global(node.fields["region"])
            return f"[{targets}] = {region}.run(({', '.join(operands)},), ({out}))"
        function = np.matmul if is_matrix_product(node) else ufunc_of(node)
        if function is None:
            return f"[{targets}] = {self._global(checked(node))}({', '.join(operands)})"
        result = Value(node, 0)
        if result in self._plan.buffers:
            condition = "" if function is np.matmul else self._if_row_major(node)
            operands.append(f"out={self._buffer(result)}{condition}")
        call = f"{self._global(function)}({', '.join(operands)})"
        return f"{targets} = {call if result.type.shape else f'asarray({call})'}"

    def _if_row_major(self, node: Node) -> str:
        """NumPy lays a result out like its operands, and the order of a later sum follows that."""
        wide = [value for value in operands_of(node) if spread(value.type.shape) > 1]
        whole = [value for value in wide if value.type.shape == node.types[0].shape]
        tests = [f"{self._names[value]}.flags.c_contiguous" for value in whole or wide]
        return f" if {(' or ' if whole else ' and ').join(tests)} else None" if tests else ""

    def _returned(self, program: Program) -> list[str]:
        """A result is copied unless its memory is its own, or persistent storage."""
        owners, taken, items = owners_of(program), set(), []
        for value in program.outputs:
            name, owner = self._names[value], owners.get(value, value)
            if owner.node.op in (INPUT, CONSTANT) or (
                owner in taken and owner.node.op is not STORE
            ):
                name = f"{name}.copy()"
            elif value in owners:
                name = f"require({name}, requirements='W')"
            taken.add(owner)
            items.append(f"{name}, ")
        return items

    def _buffer(self, value: Value) -> str:
        buffer = self._plan.buffers.get(value)
        return "None" if buffer is None else self._views[buffer, value.type]

    def _define(self, values: Any) -> str:
        for value in values:
            self._names[value] = f"v{len(self._names)}"
        return ", ".join([self._names[value] for value in values])

    def _global(self, thing: object) -> str:
        name = self._globals.setdefault(id(thing), f"g{len(self._globals)}")
        self.scope[name] = thing
        return name


def spread(shape: Shape) -> int:
    """How many dimensions have a part in the layout."""
    return sum(size != 1 for size in shape) if is_static(shape) else len(shape)
