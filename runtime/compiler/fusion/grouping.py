"""Finding the regions, and an order in which to run them, in linear time.

Each node gets a stage, which rises along every edge that cannot lie inside a region. Neighbours
of one stage form a region, and running stage after stage respects every dependency.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...arrays.graph import CONSTANT, INPUT
from ...dataflow.node import Node
from ..plan import bytes_of
from ..program import Program, operands_of
from .elementwise import Expander

# Reordering keeps values alive for longer, so it happens only within windows of this size.
_WINDOW_BYTES = 1 << 22
_WINDOW_NODES = 4096


def schedule(program: Program, expander: Expander) -> list[list[Node]]:
    """The nodes in groups. A group of several is a region."""
    grouper = _Grouper(program, expander)
    groups = [[node] for node in program.nodes if node.op is CONSTANT]
    return groups + [group for window in grouper.windows() for group in grouper.groups(window)]


class _Grouper:
    def __init__(self, program: Program, expander: Expander) -> None:
        self._nodes = program.calls
        self._fusible = set(filter(expander.can_fuse, self._nodes))
        self._outputs = {value.node for value in program.outputs}
        self._sources: dict[Node, list[Node]] = {}
        self._users: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in self._nodes:
            sources = dict.fromkeys([value.node for value in operands_of(node)])
            self._sources[node] = [s for s in sources if s.op is not CONSTANT and s.op is not INPUT]
            for source in self._sources[node]:
                self._users[source].append(node)

    def windows(self) -> Iterator[list[Node]]:
        """Split the nodes into runs. A side effect stands alone, so that nothing moves past it."""
        window: list[Node] = []
        held = 0
        for node in self._nodes:
            if node not in self._fusible:
                types = [s.types[0] for s in self._sources[node] if s in self._fusible]
                held += sum(map(bytes_of, types if node.call.aliases else [*types, *node.types]))
            if node.op.side_effect or held > _WINDOW_BYTES or len(window) == _WINDOW_NODES:
                yield from (window, [node])
                window, held = [], 0
            else:
                window.append(node)
        yield window

    def groups(self, window: list[Node]) -> list[list[Node]]:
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
        groups: dict[Node, list[Node]] = {}
        for node in window:
            groups.setdefault(root(node), []).append(node)
        return sorted(groups.values(), key=lambda group: stages[group[0]])

    def _stages(self, window: list[Node]) -> dict[Node, int]:
        """Each node's earliest stage, or its users' if it can join them at no cost in memory."""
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
