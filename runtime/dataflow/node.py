"""The vertices of a dataflow: `Leaf` and `Record` for tensors, and `Node` for graphs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..core.call import Call, resolve_cast
from ..core.dtypes import NDArray
from ..core.primitive import Primitive
from ..core.pullback import Pullback
from ..core.shapes import ArrayType
from ..core.state import Origin, origin, state

serials = itertools.count()

_Node = TypeVar("_Node", bound="Vertex")


class Vertex:
    """One call in a dataflow. It points only backwards, so nothing forms a cycle.

    `serial` grows with time, which makes it a topological order.
    """

    __slots__ = ("__weakref__", "fields", "inputs", "serial")
    inputs: Sequence[Edge | None]
    fields: dict[str, Any]
    serial: int

    @property
    def call(self) -> Call:
        raise NotImplementedError


# A vertex, and the number of one of its results.
Edge: TypeAlias = tuple[Vertex, int]


# A value that is kept for the backward pass: its position in the call, its data, its tensor's count
# of writes, that count at the time, and its history. A second derivative needs the history even of
# an operand that has no first.
Saved: TypeAlias = tuple[int, NDArray, list[int], int, Edge | None]


class Leaf(Vertex):
    """Where the history of a tensor that requires a gradient starts."""

    __slots__ = ("grad",)

    def __init__(self) -> None:
        self.inputs = ()
        self.serial = next(serials)
        self.grad: Any = None


class Record(Vertex):
    """A call on tensors. Its inputs are None where no gradient is wanted."""

    __slots__ = ("call", "pullback", "saved")
    call: Call
    pullback: Pullback
    saved: list[Saved] | tuple[()]


class Node(Vertex):
    """A vertex of a graph. Its inputs are all its operands; None is an absent optional one."""

    __slots__ = ("_call", "label", "op", "origin", "recorded", "types", "unbroadcast")
    inputs: Sequence[Value | None]

    def __init__(
        self,
        op: Primitive,
        inputs: Sequence[Value | None],
        fields: dict[str, Any],
        types: Sequence[ArrayType],
        like: Node | None = None,
    ) -> None:
        """A node that replaces `like` takes its origin and label, for error messages."""
        self.op = op
        self.inputs = inputs
        self.fields = fields
        self.types = types
        self.serial = next(serials)
        self.origin: Origin = like.origin if like else origin()
        self.label: str | None = like.label if like else state.label
        self.recorded: bool = like.recorded if like else state.recording
        self.unbroadcast: Iterable[int] = ()  # the operands that must have the result's shape
        self._call: Call | None = None

    @property
    def call(self) -> Call:
        if self._call is None:
            self._call = resolve_cast(self.op, self.operand_types, self.fields, self.types)
        return self._call

    @property
    def operand_types(self) -> list[ArrayType | None]:
        return [value and value.type for value in self.inputs]

    @property
    def edges(self) -> Sequence[Value | None]:
        """For each operand, the value that a gradient would pass back to."""
        return self.possible_edges if self.recorded else [None] * len(self.inputs)

    @property
    def possible_edges(self) -> Sequence[Value | None]:
        """What `edges` would be if `no_grad` had not been in force."""
        pairs = zip(self.inputs, self.call.flows if self.inputs else (), strict=True)
        return [value if flows else None for value, flows in pairs]


class Value(NamedTuple):
    """One result of a node."""

    node: Node
    output: int

    @property
    def type(self) -> ArrayType:
        return self.node.types[self.output]


def ancestors(
    roots: Iterable[_Node], follow: Callable[[_Node], Iterable[Any]] = attrgetter("inputs")
) -> list[_Node]:
    """The roots and all that they depend on, oldest first."""
    found = set(roots)
    listed = list(found)
    for vertex in listed:
        for edge in follow(vertex):
            if edge is not None and (source := edge[0]) not in found:
                found.add(source)
                listed.append(source)
    listed.sort(key=attrgetter("serial"))
    return listed
