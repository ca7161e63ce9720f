"""What can be proved about shapes with unknown dimensions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ..core.markers import EXPECT_SHAPE
from ..core.shapes import is_static
from ..dataflow.node import Node, Value
from .program import operands_of, results

_MOST_SOURCES = 8  # keeps the work for each node constant


class Sizes:
    """Describes each shape as the broadcast of its sources: known shapes, or other values."""

    def __init__(self, inputs: Iterable[Value]) -> None:
        self._sources: dict[Value, frozenset[Hashable]] = {}
        self._unsettled = {value.node for value in inputs if not is_static(value.type.shape)}

    def is_settled(self, value: Value) -> bool:
        """Whether no shape on the way to `value` is left to be checked at run time."""
        return value.node not in self._unsettled

    def equal(self, left: Value, right: Value) -> bool:
        same_rank = len(left.type.shape) == len(right.type.shape)
        return same_rank and self._sources_of(left) == self._sources_of(right)

    def note(self, node: Node) -> None:
        """Learn from a node that will run."""
        operands = operands_of(node)
        static = all(is_static(type.shape) for type in node.types)
        if static and all(map(self.is_settled, operands)):
            return
        self._unsettled.add(node)
        if (model := node.op.traits.shape_from) is not None:
            operands = [operands[model]]
        elif not node.op.elementwise and node.op is not EXPECT_SHAPE:
            return
        sources = frozenset().union(*map(self._sources_of, operands))
        if len(sources) <= _MOST_SOURCES:
            proved = operands if node.op is EXPECT_SHAPE else []
            self._sources.update(dict.fromkeys([*results(node), *proved], sources))

    def _sources_of(self, value: Value) -> frozenset[Hashable]:
        shape = value.type.shape
        if is_static(shape):
            return frozenset([shape] if any(size != 1 for size in shape) else [])
        return self._sources.get(value) or frozenset([value])
