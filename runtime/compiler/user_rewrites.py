"""The caller's own rewrites, which are written with ordinary operators on vars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ..arrays.graph import CONSTANT, INPUT, GraphBuilder, Var
from ..core.dtypes import NDArray
from ..core.rules import as_list
from ..core.shapes import may_equal
from ..core.state import changed
from ..dataflow.node import Node, Value
from ..errors import DTypeError, OpError, ParamError, ShapeError
from .capture import lower
from .program import FUSED, Program, data_of, is_listed, place_of, unpacked


class CallView:
    """One call of an operator, as a rewrite sees it."""

    def __init__(self, graph: GraphBuilder, node: Node) -> None:
        self._graph = graph
        self._node = node
        self.name = node.op.name
        self.function = node.op.function
        self.fields = dict(node.fields)
        self.inputs = tuple(None if value is None else Var(graph, value) for value in node.inputs)

    def producer(self, position: int) -> CallView | None:
        """The call that computes an input; None for a constant or an input of the graph."""
        value = (operand := self._node.inputs[position]) and unpacked(operand)
        if value is None or value.node.op in (INPUT, CONSTANT):
            return None
        return CallView(self._graph, value.node)

    def constant(self, position: int) -> NDArray | None:
        """The value of an input, if it is a constant."""
        return data_of(self._node.inputs[position])

    def __repr__(self) -> str:
        return f"<call of {self.name}>"


Rewrite: TypeAlias = Callable[[CallView], Any]


def apply_rewrite(program: Program, rewrite: Rewrite) -> Program:
    """Run the rewrite once on each call, but not on the calls that it adds, so this ends."""
    graph, owner = program.graph, f"rewrite {getattr(rewrite, '__name__', rewrite)}"

    def rule(node: Node) -> list[Value] | None:
        if node.op is FUSED or not is_listed(node.op):
            return None
        try:
            with changed(origin=node.origin, label=node.label):
                returned = rewrite(CallView(graph, node))
            return None if returned is None else _replacement(graph, node, returned)
        except OpError as error:
            error._within(owner)
            raise

    return lower(program.transform(rule))


def _replacement(graph: GraphBuilder, node: Node, returned: Any) -> list[Value]:
    given = as_list(returned)
    what = f"{node.op.name} {place_of(node)}"
    if len(given) != len(node.types):
        raise ParamError(f"gave {len(given)} values for the {len(node.types)} of {what}")
    replacements = [item if isinstance(item, Var) else graph.constant(item) for item in given]
    for var, type in zip(replacements, node.types, strict=True):
        if var.graph is not graph:
            raise ParamError(f"gave a var of a different graph for {what}")
        if var.dtype != type.dtype or not may_equal(var._type.shape, type.shape):
            kind = ShapeError if var.dtype == type.dtype else DTypeError
            raise kind(f"gave {var._type} for {what}, which is {type}")
    return [var._value for var in replacements]
