"""A program as straight-line Python. No text of the user's reaches the source."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays.graph import CONSTANT, INPUT
from ..core.dtypes import NDArray
from ..core.shapes import wide_dimensions
from ..dataflow.node import Node, Value
from ..errors import OpError, ShapeError
from .plan import owners_of
from .program import FUSED, Plan, Program, located, operands_of, results
from .storage import STORE


class Executable:
    """Runs a program on arrays of the right types. Each run in progress has its own buffers."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._plan = program.plan or Plan([], {})
        self._idle: list[list[NDArray]] = []
        source = _Source(program, self._plan)
        exec(compile("\n".join(source.lines), "<compiled graph>", "exec"), source.scope)
        self._function = source.scope.pop("run")  # in its own globals, it would form a cycle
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

    def release(self) -> None:
        """Free the buffers that no run is using."""
        self._idle.clear()


def _kind_of(error: Exception) -> type[OpError]:
    """A ufunc checks unknown shapes itself, and reports a mismatch as a plain ValueError."""
    return ShapeError if isinstance(error, ValueError) and "broadcast" in str(error) else OpError


class _Source:
    """One line for each node. A variable is rebound or deleted as soon as its value is dead."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self.scope: dict[str, Any] = {"asarray": np.asarray, "require": np.require}
        self.node_at: dict[int, Node] = {}
        self._plan = plan
        self._views = {view: f"buffers[{index}]" for index, view in enumerate(plan.views())}
        self._globals: dict[int, str] = {}
        parameters = {value: f"a{index}" for index, value in enumerate(program.inputs)}
        self._names: dict[Value | None, str] = {None: "None", **parameters}  # type: ignore[dict-item]
        self.lines = [f"def run(buffers, {', '.join(parameters.values())}):"]

        dying, free = _deaths(program), list[str]()
        for node in program.nodes:
            if node.op is CONSTANT:
                self._names[Value(node, 0)] = self._global(node.fields["value"])
                continue
            expression, is_list = self._expression(node)
            dead = [self._names[value] for value in dying[node] if value.node is not node]
            targets = []
            for value in results(node):
                name = (dead or free or [f"v{len(self._names)}"]).pop()
                targets.append(self._names.setdefault(value, name))
            dead += [self._names[value] for value in dying[node] if value.node is node]
            free += dead
            left = f"[{', '.join(targets)}]" if is_list else targets[0]
            self.lines.append(f"    {left} = {expression}{'; del ' * bool(dead)}{', '.join(dead)}")
            self.node_at[len(self.lines)] = node
        self.lines.append(
            f"    return ({''.join(f'{item}, ' for item in self._returned(program))})"
        )

    def _expression(self, node: Node) -> tuple[str, bool]:
        """The code for a node, and whether that gives a list of results."""
        operands = ", ".join([self._names[value] for value in node.inputs])
        if node.op.traits.fence:
            return self._names[node.inputs[0]], False
        if node.op is FUSED:
            buffers = ", ".join(map(self._buffer, results(node)))
            return f"{self._global(node.fields['region'])}.run(({operands},), ({buffers},))", True
        call, function = node.call, node.call.bare
        if function is None and call.is_static and call.pure_function:
            compute = functools.partial(call.compute, *call.fields.values())
            return f"{self._global(compute)}({operands})", call.only_result is None
        if function is None:
            return f"{self._global(call.run)}([{operands}])", True
        result = Value(node, 0)
        if result in self._plan.buffers:
            condition = self._if_row_major(node) if call.ufunc else ""
            operands += f", out={self._buffer(result)}{condition}"
        text = f"{self._global(function)}({operands})"
        return text if result.type.shape else f"asarray({text})", False

    def _if_row_major(self, node: Node) -> str:
        """NumPy lays a result out like its operands, and the order of a later sum follows that."""
        wide = [value for value in operands_of(node) if wide_dimensions(value.type.shape) > 1]
        whole = [value for value in wide if value.type.shape == node.types[0].shape]
        tests = [f"{self._names[value]}.flags.c_contiguous" for value in whole or wide]
        return f" if {(' or ' if whole else ' and ').join(tests)} else None" if tests else ""

    def _returned(self, program: Program) -> Iterator[str]:
        """A result is copied unless its memory is its own, or persistent storage."""
        owners, taken = owners_of(program), set()
        for value in program.outputs:
            name, owner = self._names[value], owners.get(value, value)
            op = owner.node.op
            if op is INPUT or op is CONSTANT or (owner in taken and op is not STORE):
                yield f"{name}.copy()"
            else:
                yield f"require({name}, requirements='W')" if value in owners else name
            taken.add(owner)

    def _buffer(self, value: Value) -> str:
        buffer = self._plan.buffers.get(value)
        return "None" if buffer is None else self._views[buffer, value.type]

    def _global(self, thing: object) -> str:
        name = self._globals.setdefault(id(thing), f"g{len(self._globals)}")
        self.scope[name] = thing
        return name


def _deaths(program: Program) -> defaultdict[Node, list[Value]]:
    """The computed values that each node is the last to need."""
    last_use = {v: node for node in program.nodes for v in (*results(node), *operands_of(node))}
    for value in (*program.inputs, *program.outputs):
        last_use.pop(value, None)
    dying = defaultdict[Node, list[Value]](list)
    for value, node in last_use.items():
        if value.node.op is not CONSTANT:
            dying[node].append(value)
    return dying
