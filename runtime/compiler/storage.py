"""The memory behind ``persistent_output_storage``."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from ..arrays.graph import GraphBuilder
from ..core.dtypes import NDArray
from ..core.kernels import loaded
from ..core.primitive import Primitive
from ..core.shapes import is_static
from ..dataflow.node import Node, Value
from ..utility.steering import PERSISTENT_STORAGE, VIRTUAL_DEP
from .program import Program, derive, results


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


STORE = Primitive(
    PERSISTENT_STORAGE.name,
    ["inp"],
    kernels={"default": loaded(lambda inp, *, storage: storage.store(inp))},
    shape=loaded(lambda inp, *, storage: inp),
    side_effect=True,
)

_shared: weakref.WeakKeyDictionary[GraphBuilder, dict[int, Storage]] = weakref.WeakKeyDictionary()


def attach(graph: GraphBuilder, node: Node) -> Node:
    key, storage = node.fields["share_key"], Storage()
    if key != -1:
        storage = _shared.setdefault(graph, {}).setdefault(key, storage)
    shape: Any
    shape, dtype = node.types[0]
    if is_static(shape):
        storage.reserve(math.prod(shape) * dtype.itemsize)
    return derive(node, STORE, fields={"storage": storage})


def bypass(program: Program) -> Program:
    """Have nodes read the value that was stored, and only outputs the storage itself.

    Another node or thread may overwrite the storage during the run.
    """
    twins: dict[Any, Any] = {}  # for each value in storage, an equal one that is not

    def rule(node: Node) -> list[Value] | None:
        operands = [twins.get(value, value) for value in node.inputs]
        stored = bool(operands) and operands[0] != node.inputs[0]
        if operands == node.inputs and node.op is not STORE:
            return None
        twin = derive(node, inputs=operands)
        if node.op is STORE:
            twins[twin, 0] = operands[0]
        elif stored and node.op.traits.observer:
            kept = derive(node, VIRTUAL_DEP, inputs=[node.inputs[0], Value(twin, 0)], fields={})
            twins[kept, 0] = operands[0]
            return results(kept)
        elif stored and node.call.aliases and not node.op.side_effect:
            twins.update(zip(results(node), results(twin), strict=True))
            return None
        return results(twin)

    return program.transform(rule) if any(n.op is STORE for n in program.nodes) else program
