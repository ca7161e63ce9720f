"""The dataflow that tensors record and graphs are made of."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from .shapes import ArrayType

if TYPE_CHECKING:
    from .operator import Operator

serials = itertools.count()


class Node:
    """One application of an operator. It points only backwards, so nothing forms a cycle.

    `serial` grows with time, which makes it a topological order.
    """

    __slots__ = ("__weakref__", "fields", "inputs", "op", "serial", "types")

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[Value | None],
        fields: dict[str, Any],
        types: Sequence[ArrayType],
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.fields = fields
        self.types = types
        self.serial = next(serials)


class Value(NamedTuple):
    """One result of a node."""

    node: Node
    output: int

    @property
    def type(self) -> ArrayType:
        return self.node.types[self.output]


def ancestors(
    roots: Iterable[Node], follow: Callable[[Node], Sequence[Value | None]] = attrgetter("inputs")
) -> list[Node]:
    """The roots and all the nodes that they depend on, oldest first."""
    found = set(roots)
    stack = list(found)
    while stack:
        for value in follow(stack.pop()):
            if value is not None and value[0] not in found:
                found.add(value[0])
                stack.append(value[0])
    return sorted(found, key=attrgetter("serial"))
