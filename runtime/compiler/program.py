"""What the steps work on: a graph's nodes in the order that they run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays.graph import CONSTANT, GraphBuilder
from ..core.dtypes import NDArray
from ..core.fields import is_constant
from ..core.kernels import loaded
from ..core.ndarrays import aligned
from ..core.primitive import Primitive
from ..core.shapes import ArrayType, Shape
from ..core.traits import with_traits
from ..dataflow.node import Node, Value, ancestors
from ..errors import OpError, blame

# Gives the values that replace a node's results, or None to keep the node.
Rule: TypeAlias = Callable[[Node], Sequence[Value] | None]

# Stands for the element-wise nodes of its field "region".
FUSED = Primitive("fused")
# Stands for a call that would only copy its operand. Its field "pack" makes that copy only if the
# operand is not contiguous, where the copy's layout would differ.
PACKED = Primitive(
    "packed",
    ["x"],
    kernels={
        "default": loaded(
            with_traits(
                lambda x, *, pack: pack(x), bare=lambda call: call.fields["pack"], shape_from=0
            )
        )
    },
    shape=loaded(lambda x, *, pack: x),
    view=True,
)


def is_listed(op: Primitive) -> bool:
    """Whether users see it as an operator of their program."""
    return not (op is CONSTANT or op is PACKED or op.traits.shape_check)


class Hint(NamedTuple):
    """`arguments` is what the hint suggests for the inputs, by name."""

    shape: Shape
    place: str
    arguments: dict[str, Shape]


class Plan(NamedTuple):
    """The bytes in each buffer, and the buffer of each value that has one."""

    sizes: list[int]
    buffers: dict[Value, int]

    def views(self) -> list[tuple[int, ArrayType]]:
        """Each way in which a buffer is used."""
        return list(dict.fromkeys((buffer, value.type) for value, buffer in self.buffers.items()))

    def allocate(self) -> list[NDArray]:
        """The memory for one run at a time: an array for each of `views`."""
        memory = list(map(aligned, self.sizes))
        return [np.ndarray(*type, memory[buffer]) for buffer, type in self.views()]  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Immutable. `nodes` holds the constants but not the inputs."""

    graph: GraphBuilder
    inputs: Sequence[Value]
    nodes: Sequence[Node]
    outputs: Sequence[Value]
    hints: Sequence[Hint] = ()
    plan: Plan | None = None

    @property
    def calls(self) -> list[Node]:
        """The nodes other than constants."""
        return [node for node in self.nodes if node.op is not CONSTANT]

    @property
    def op_names(self) -> list[str]:
        """The operators that run, in order."""
        return [node.op.name for node in self.nodes if is_listed(node.op)]

    def transform(self, rule: Rule, inputs: Sequence[Value] | None = None) -> Program:
        """Offer each node to `rule`, with its operands already replaced, and drop what is unused.

        New nodes that a replacement depends on take the place of the one that it replaces.
        """
        inputs = self.inputs if inputs is None else inputs
        renamed: dict[Any, Any] = dict(zip(self.inputs, inputs, strict=True))
        placed: dict[Node, None] = dict.fromkeys(value.node for value in inputs)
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
        def open_region(node: Node) -> list[Value] | None:
            return node.fields["region"].program.applied(node.inputs) if node.op is FUSED else None

        return self.transform(open_region) if any(n.op is FUSED for n in self.nodes) else self

    def __repr__(self) -> str:
        return f"<program: {', '.join(self.op_names)}>"


def _needed(nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Node]:
    used = {value.node for value in outputs}
    kept = []
    for node in reversed(nodes):
        if node in used or node.op.side_effect or node.op.traits.shape_check:
            kept.append(node)
            used.update([value.node for value in node.inputs if value is not None])
    return kept[::-1]


def derive(
    node: Node,
    op: Primitive | None = None,
    *,
    inputs: Sequence[Value | None] | None = None,
    fields: dict[str, Any] | None = None,
    types: Sequence[ArrayType] | None = None,
) -> Node:
    """A changed copy of a node, whose errors still name the line that made the original."""
    return Node(
        op or node.op,
        node.inputs if inputs is None else inputs,
        node.fields if fields is None else fields,
        node.types if types is None else types,
        like=node,
    )


def takes_buffers(node: Node) -> bool:
    """Whether the node can write its results to memory that it is given."""
    return node.op is FUSED or node.call.takes_buffer


def has_constant_fields(node: Node) -> bool:
    return all(map(is_constant, node.fields.values()))


def results(node: Node) -> list[Value]:
    return [Value(node, index) for index in range(len(node.types))]


def operands_of(node: Node) -> list[Value]:
    """The operands that are present."""
    return [value for value in node.inputs if value is not None]


def constant(like: Node, data: NDArray) -> Value:
    data.setflags(write=False)
    types = [ArrayType(data.shape, data.dtype)]
    return Value(derive(like, CONSTANT, inputs=[], fields={"value": data}, types=types), 0)


def unpacked(value: Value) -> Value:
    """An equal value, in whatever layout."""
    return operands_of(value.node)[0] if value.node.op is PACKED else value


def data_of(value: Value | None) -> NDArray | None:
    """The array, if the value is a constant."""
    return value.node.fields["value"] if value and value.node.op is CONSTANT else None


def place_of(node: Node) -> str:
    """Where the user made a node."""
    file, line, within = node.origin
    parts = [repr(node.label)] if node.label else []
    parts += [f"in {within}"] if within and within != node.op.name else []
    return " ".join([*parts, f"at {file}:{line}"])


def located(node: Node, error: Exception, kind: type[OpError] = OpError) -> OpError:
    """`error`, naming the node's operator and the line that made it."""
    blamed = blame(node.op.name, error, kind)
    blamed.args = (*blamed.args[:-1], f"{blamed.args[-1]} (node made {place_of(node)})")
    return blamed
