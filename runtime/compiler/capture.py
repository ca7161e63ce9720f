"""From a graph to the program that the pipeline starts with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..arrays.graph import INPUT, GraphBuilder
from ..arrays.tensor import refuse_loss_value
from ..dataflow.node import Node, Value, ancestors
from ..errors import OpError
from ..utility.gradients import VIRTUAL_LOSS
from ..utility.steering import PERSISTENT_STORAGE
from . import hints, storage
from .program import Program, derive, located, results


def capture(
    graph: GraphBuilder, inputs: Sequence[Value], outputs: Sequence[Value], effects: Iterable[Node]
) -> Program:
    return lower(collect(graph, inputs, outputs, effects))


def collect(
    graph: GraphBuilder, inputs: Sequence[Value], outputs: Sequence[Value], effects: Iterable[Node]
) -> Program:
    """What the outputs and effects depend on, in the order of declaration."""
    found = ancestors([*(value.node for value in outputs), *effects])
    nodes = [node for node in found if node.op is not INPUT]
    return Program(graph, inputs, nodes, outputs, hints.collect(nodes))


def lower(program: Program) -> Program:
    """Drop markers, pin kernels and attach storage. This happens whichever steps are run."""

    def rule(node: Node) -> Sequence[Any] | None:
        if node.op.traits.marker:
            return node.inputs[: len(node.types)]
        if node.op is VIRTUAL_LOSS:
            try:
                refuse_loss_value()
            except OpError as error:
                raise located(node, error) from None
        if node.op is PERSISTENT_STORAGE:
            return results(storage.attach(program.graph, node))
        return results(derive(node, node.op.pinned)) if node.types else None

    return storage.bypass(program.transform(rule))
