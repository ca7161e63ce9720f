"""Finding the regions, and an order in which to run them, in linear time.

A node's stage counts the times that a path to it enters or leaves a region. Neighbours of one
stage and shape form a region, and running stage after stage respects every dependency.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...graph import CONSTANT, GraphNode
from ...node import Node
from ..calls import is_view
from ..plan import bytes_of
from ..program import operands_of
from .elementwise import Expander

# Reordering keeps values alive for longer, so it happens only within windows of this size.
_WINDOW_BYTES = 1 << 22
_WINDOW_NODES = 4096


def schedule(nodes: Sequence[GraphNode], expander: Expander) -> list[list[GraphNode]]:
    """The nodes in groups. A group of several is a region."""
    groups = [[node] for node in nodes if node.op is CONSTANT]
    operators = [node for node in nodes if node.op is not CONSTANT]
    fusible: set[Node] = set(filter(expander.can_fuse, operators))
    for window in _windows(operators, fusible):
        groups += _grouped(window, fusible)
    return groups


def _windows(nodes: Sequence[GraphNode], fusible: set[Node]) -> Iterator[list[GraphNode]]:
    """Cut the nodes up. A side effect stands alone, so that nothing moves past it."""
    window: list[GraphNode] = []
    held = 0
    for node in nodes:
        if node not in fusible:
            types = [value.type for value in operands_of(node) if value.node in fusible]
            held += sum(map(bytes_of, types if is_view(node) else [*types, *node.types]))
        full = held > _WINDOW_BYTES or len(window) == _WINDOW_NODES
        if full or node.op.side_effect:
            yield from (window, [node])
            window, held = [], 0
        else:
            window.append(node)
    yield window


def _grouped(window: list[GraphNode], fusible: set[Node]) -> list[list[GraphNode]]:
    stages: dict[Node, int] = {}
    parents: dict[Node, Node] = {}  # a forest with one tree for each group

    def root(node: Node) -> Node:
        while (parent := parents[node]) is not node:
            parents[node] = node = parents[parent]
        return node

    for node in window:
        sources = [value.node for value in operands_of(node) if value.node in stages]
        alike = [
            source
            for source in sources
            if node in fusible
            and source in fusible
            and source.types[0].shape == node.types[0].shape
        ]
        stage = max((stages[source] + (source not in alike) for source in sources), default=0)
        stages[node], parents[node] = stage, node
        for source in alike:
            if stages[source] == stage:
                parents[root(node)] = root(source)
    groups: dict[Node, list[GraphNode]] = {}
    for node in window:
        groups.setdefault(root(node), []).append(node)
    return sorted(groups.values(), key=lambda group: stages[group[0]])
