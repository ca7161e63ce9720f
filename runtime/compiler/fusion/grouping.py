"""Finding the regions, and an order in which to run them, in linear time.

Each node gets a stage, which rises along every edge that cannot lie inside a region. Neighbours
of one stage form a region, and running stage after stage respects every dependency.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...graph import CONSTANT, INPUT, GraphNode
from ...node import Node
from ..calls import is_view
from ..plan import bytes_of
from ..program import Program, operands_of
from .elementwise import Expander

# Reordering keeps values alive for longer, so it happens only within windows of this size.
_WINDOW_BYTES = 1 << 22
_WINDOW_NODES = 4096


def schedule(program: Program, expander: Expander) -> list[list[GraphNode]]:
    """The nodes in groups. A group of several is a region."""
    operators = [node for node in program.nodes if node.op is not CONSTANT]
    outputs = {value.node for value in program.outputs}
    grouper = _Grouper(operators, set(filter(expander.can_fuse, operators)), outputs)
    groups = [[node] for node in program.nodes if node.op is CONSTANT]
    return groups + [group for window in grouper.windows() for group in grouper.groups(window)]


class _Grouper:
    def __init__(self, nodes: Sequence[GraphNode], fusible: set[Node], outputs: set[Node]) -> None:
        self._nodes = nodes
        self._fusible = fusible
        self._outputs = outputs
        self._sources: dict[Node, list[Node]] = {}
        self._users: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            sources = dict.fromkeys([value.node for value in operands_of(node)])
            self._sources[node] = [s for s in sources if s.op is not CONSTANT and s.op is not INPUT]
            for source in self._sources[node]:
                self._users[source].append(node)

    def windows(self) -> Iterator[list[GraphNode]]:
        """Cut the nodes up. A side effect stands alone, so that nothing moves past it."""
        window: list[GraphNode] = []
        held = 0
        for node in self._nodes:
            if node not in self._fusible:
                types = [s.types[0] for s in self._sources[node] if s in self._fusible]
                held += sum(map(bytes_of, types if is_view(node) else [*types, *node.types]))
            if node.op.side_effect or held > _WINDOW_BYTES or len(window) == _WINDOW_NODES:
                yield from (window, [node])
                window, held = [], 0
            else:
                window.append(node)
        yield window

    def groups(self, window: list[GraphNode]) -> list[list[GraphNode]]:
        stages = self._stages(window)
        parents: dict[Node, Node] = {node: node for node in window}  # one tree for each group

        def root(node: Node) -> Node:
            while (parent := parents[node]) is not node:
                parents[node] = node = parents[parent]
            return node

        for node in window:
            for source in self._sources[node]:
                if stages.get(source) == stages[node]:
                    parents[root(node)] = root(source)
        groups: dict[Node, list[GraphNode]] = {}
        for node in window:
            groups.setdefault(root(node), []).append(node)
        return sorted(groups.values(), key=lambda group: stages[group[0]])

    def _stages(self, window: list[GraphNode]) -> dict[Node, int]:
        """As early as can be, unless a node can join its users and keep no more values alive."""
        stages: dict[Node, int] = {}
        for node in window:
            inside = [source for source in self._sources[node] if source in stages]
            stages[node] = max([stages[s] + (not self._joins(s, node)) for s in inside], default=0)
        for node in reversed(window):
            users = self._users[node]
            movable = users and node not in self._outputs and len(self._sources[node]) < 2
            if movable and all(user in stages and self._joins(node, user) for user in users):
                stages[node] = min(stages[user] for user in users)
        return stages

    def _joins(self, source: Node, user: Node) -> bool:
        both = source in self._fusible and user in self._fusible
        return both and source.types[0].shape == user.types[0].shape
