"""The memory behind ``persistent_output_storage``."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from ..eager import NDArray
from ..graph import Graph, GraphNode
from ..kernels import loaded
from ..node import Value
from ..operator import Operator
from ..shapes import is_static
from ..utility import ASSERT_EQUAL, CALLBACK, PERSISTENT_STORAGE, TIMESTAMP, VIRTUAL_DEP
from .calls import is_view
from .program import Program, derive, results

# Side effects that only look at the value that they hand on.
OBSERVERS = frozenset({ASSERT_EQUAL, CALLBACK, TIMESTAMP})


class Storage:
    """Bytes that outlive a run. They move only when a larger value needs them."""

    def __init__(self) -> None:
        self.memory = np.empty(0, np.uint8)

    def reserve(self, size: int) -> NDArray:
        memory = self.memory
        if memory.size < size:
            memory = self.memory = np.empty(size, np.uint8)
        return memory

    def store(self, array: NDArray) -> NDArray:
        stored = np.ndarray(array.shape, array.dtype, self.reserve(array.nbytes))
        stored[...] = array
        return stored


STORE = Operator(
    PERSISTENT_STORAGE.name,
    ["inp"],
    kernels={"default": loaded(lambda inp, *, storage: storage.store(inp))},
    shape=loaded(lambda inp, *, storage: inp),
    side_effect=True,
)

_shared: weakref.WeakKeyDictionary[Graph, dict[int, Storage]] = weakref.WeakKeyDictionary()


def attach(graph: Graph, node: GraphNode) -> GraphNode:
    key, storage = node.fields["share_key"], Storage()
    if key != -1:
        storage = _shared.setdefault(graph, {}).setdefault(key, storage)
    shape: Any
    shape, dtype = node.types[0]
    if is_static(shape):
        storage.reserve(math.prod(shape) * dtype.itemsize)
    return derive(node, STORE, fields={"storage": storage})


def bypass(program: Program) -> Program:
    """Let only the outputs see storage, since another node or thread may overwrite it."""
    twins: dict[Any, Any] = {}  # for each value in storage, an equal one that is not

    def rule(node: GraphNode) -> list[Value] | None:
        operands = [twins.get(value, value) for value in node.inputs]
        stored = bool(operands) and operands[0] != node.inputs[0]
        if operands == node.inputs and node.op is not STORE:
            return None
        twin = derive(node, inputs=operands)
        if node.op is STORE:
            twins[twin, 0] = operands[0]
        elif stored and node.op in OBSERVERS:
            kept = derive(node, VIRTUAL_DEP, inputs=[node.inputs[0], Value(twin, 0)], fields={})
            twins[kept, 0] = operands[0]
            return results(kept)
        elif stored and is_view(node) and not node.op.side_effect:
            twins.update(zip(results(node), results(twin), strict=True))
            return None
        return results(twin)

    return program.transform(rule) if any(n.op is STORE for n in program.nodes) else program
