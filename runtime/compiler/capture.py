"""From a graph to the program that the pipeline starts with."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import OpError
from ..graph import INPUT, Graph, GraphNode
from ..node import Value, ancestors
from ..operator import Operator
from ..tensor import refuse_loss_value
from ..utility import PERSISTENT_STORAGE, VIRTUAL_LOSS
from . import hints, storage
from .program import Program, derive, located, results


def capture(
    graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value], effects: Iterable[GraphNode]
) -> Program:
    return lower(collect(graph, inputs, outputs, effects))


def collect(
    graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value], effects: Iterable[GraphNode]
) -> Program:
    """What the outputs and effects depend on, in the order of declaration."""
    found: list[Any] = ancestors([*(value.node for value in outputs), *effects])
    nodes = [node for node in found if node.op is not INPUT]
    return Program(graph, inputs, nodes, outputs, hints.collect(nodes))


def lower(program: Program) -> Program:
    """Settle what must hold whichever steps run: markers go, and kernels and storage are fixed."""

    @functools.cache
    def pinned(op: Operator) -> Operator:
        # `register_kernel` reaches an operator through its function, and so misses the copy.
        return op if op.function is None else copy.copy(op)

    def rule(node: GraphNode) -> Sequence[Any] | None:
        if node.op.marker:
            return node.inputs[: len(node.types)]
        if node.op is VIRTUAL_LOSS:
            try:
                refuse_loss_value()
            except OpError as error:
                raise located(node, error) from None
        if node.op is PERSISTENT_STORAGE:
            return results(storage.attach(program.graph, node))
        return results(derive(node, pinned(node.op))) if node.types else None

    return storage.bypass(program.transform(rule))
