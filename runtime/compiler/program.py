"""What the steps work on: a graph's nodes in the order that they run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ..eager import NDArray
from ..errors import OpError, blame
from ..graph import CONSTANT, Graph, GraphNode
from ..kernels import loaded
from ..markers import EXPECT_SHAPE
from ..node import Node, Value, ancestors, serials
from ..operator import Operator
from ..shapes import ArrayType
from ..utility import IDENTITY, REQUIRE_DYNAMIC_STORAGE, SHAPE_PROMISE, VIRTUAL_DEP

if TYPE_CHECKING:
    from .hints import Hint
    from .plan import Plan

# Gives the values that replace a node's results, or None to keep the node.
Rule: TypeAlias = Callable[[GraphNode], Sequence[Value] | None]

# Stands for the element-wise nodes of its field "region".
FUSED = Operator("fused")
# These only compare shapes, and are never dropped.
SHAPE_CHECKS = frozenset({SHAPE_PROMISE, EXPECT_SHAPE})
# Stands for a call that would only copy its operand: its field "pack" does so if that has gaps.
PACKED = Operator(
    "packed",
    ["x"],
    kernels={"default": loaded(lambda x, *, pack: pack(x))},
    shape=loaded(lambda x, *, pack: x),
    view=True,
)
# These do not count as operators.
UNLISTED = SHAPE_CHECKS | {CONSTANT, PACKED}
# These hand on their first operand, and are there to be left alone.
FENCES = frozenset({IDENTITY, VIRTUAL_DEP, REQUIRE_DYNAMIC_STORAGE})


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Immutable. `nodes` holds the constants but not the inputs."""

    graph: Graph
    inputs: Sequence[Value]
    nodes: Sequence[GraphNode]
    outputs: Sequence[Value]
    hints: Sequence[Hint] = ()
    plan: Plan | None = None

    @property
    def op_names(self) -> list[str]:
        """The operators that run, in order."""
        return [node.op.name for node in self.nodes if node.op not in UNLISTED]

    def transform(self, rule: Rule, inputs: Sequence[Value] | None = None) -> Program:
        """Offer each node to `rule`, with its operands already replaced, and drop what is unused.

        New nodes that a replacement depends on take the place of the one that it replaces.
        """
        inputs = self.inputs if inputs is None else inputs
        renamed: dict[Any, Any] = dict(zip(self.inputs, inputs, strict=True))
        placed: dict[Any, None] = dict.fromkeys(value.node for value in inputs)
        start = len(placed)

        def unplaced(values: Iterable[Value | None]) -> list[Value]:
            return [value for value in values if value is not None and value.node not in placed]

        for old in self.nodes:
            operands = [renamed.get(value, value) for value in old.inputs]
            node = old if operands == old.inputs else derive(old, inputs=operands)
            values = rule(node)
            if values is None:
                placed[node] = None
                values = results(node) if node is not old else ()
            elif fresh := unplaced(values):
                found = ancestors({value.node for value in fresh}, lambda n: unplaced(n.inputs))
                placed.update(dict.fromkeys(found))
            for index, value in enumerate(values):
                renamed[old, index] = value
        outputs = [renamed.get(value, value) for value in self.outputs]
        nodes = _needed(list(placed)[start:], outputs)
        return Program(self.graph, inputs, nodes, outputs, self.hints)

    def applied(self, operands: Sequence[Any]) -> list[Value]:
        """The outputs of a copy of this program that reads `operands`."""
        return list(self.transform(lambda node: results(derive(node)), operands).outputs)

    def unfused(self) -> Program:
        def open_region(node: GraphNode) -> list[Value] | None:
            return node.fields["region"].program.applied(node.inputs) if node.op is FUSED else None

        return self.transform(open_region) if any(n.op is FUSED for n in self.nodes) else self

    def __repr__(self) -> str:
        return f"<program: {', '.join(self.op_names)}>"


def _needed(nodes: Sequence[GraphNode], outputs: Sequence[Value]) -> list[GraphNode]:
    used = {value.node for value in outputs}
    kept = []
    for node in reversed(nodes):
        if node in used or node.op.side_effect or node.op in SHAPE_CHECKS:
            kept.append(node)
            used.update([value.node for value in node.inputs if value is not None])
    return kept[::-1]


def derive(
    node: GraphNode,
    op: Operator | None = None,
    *,
    inputs: Sequence[Value | None] | None = None,
    fields: dict[str, Any] | None = None,
    types: Sequence[ArrayType] | None = None,
) -> GraphNode:
    """A changed copy of a node, which is still blamed on the line that made the original."""
    new = object.__new__(GraphNode)
    new.op = op or node.op
    new.inputs = node.inputs if inputs is None else inputs
    new.fields = node.fields if fields is None else fields
    new.types = node.types if types is None else types
    new.serial = next(serials)
    new.origin, new.label, new.recorded = node.origin, node.label, node.recorded
    return new


def results(node: Node) -> list[Value]:
    return [Value(node, index) for index in range(len(node.types))]


def operands_of(node: Node) -> list[Value]:
    """The operands that are present."""
    return [value for value in node.inputs if value is not None]


def types_of(node: Node) -> list[ArrayType | None]:
    return [None if value is None else value.type for value in node.inputs]


def constant(like: GraphNode, data: NDArray) -> Value:
    data.setflags(write=False)
    types = [ArrayType(data.shape, data.dtype)]
    return Value(derive(like, CONSTANT, inputs=[], fields={"value": data}, types=types), 0)


def unpacked(value: Value) -> Value:
    """An equal value, in whatever layout."""
    return operands_of(value.node)[0] if value.node.op is PACKED else value


def data_of(value: Value | None) -> NDArray | None:
    """The array, if the value is a constant."""
    known = value is not None and value.node.op is CONSTANT
    return value.node.fields["value"] if value is not None and known else None


def place_of(node: GraphNode) -> str:
    """Where the user made a node."""
    file, line, within = node.origin
    parts = [repr(node.label)] if node.label else []
    parts += [f"in {within}"] if within and within != node.op.name else []
    return " ".join([*parts, f"at {file}:{line}"])


def located(node: GraphNode, error: Exception, kind: type[OpError] = OpError) -> OpError:
    """`error`, naming the node's operator and the line that made it."""
    blamed = blame(node.op.name, error, kind)
    blamed.args = (*blamed.args[:-1], f"{blamed.args[-1]} (node made {place_of(node)})")
    return blamed
