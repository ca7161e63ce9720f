"""The arrays that a backward pass runs on: NumPy's, tensors with a history, or vars."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

import numpy as np

from . import dispatch, dtypes
from .backprop import Pass
from .eager import read_only
from .errors import GradError
from .fastpath import backward_step
from .formulas import placeholder
from .graph import INPUT, GraphNode, Var
from .node import Node, Value, ancestors
from .state import changed
from .tensor import Record, Saved, Tensor, wrap


def _saved(node: Node, position: int, with_data: bool) -> Saved | None:
    assert isinstance(node, Record)
    saved = node.saved.get(position)
    if saved is not None and with_data and saved[1][0] != saved[2]:
        what = node.op.label(position) if position < len(node.inputs) else "its result"
        raise GradError(
            node.op.name,
            f"its gradient needs {what}, which was modified in place after the call "
            f"(version {saved[1][0]}, saved at {saved[2]})",
        )
    return saved


class NumPyPass(Pass):
    """For tensors, where the gradients need no history."""

    records = False

    def walk(
        self, steps: Iterable[Any], gradients: dict[Any, Any], wanted: Collection[Value]
    ) -> None:
        for node, needs in steps:
            shortcut = len(node.types) == 1 and backward_step(node.op, needs)
            if not shortcut:
                super().walk([(node, needs)], gradients, wanted)
                continue
            output = (node, 0)
            gradient = gradients.get(output) if output in wanted else gradients.pop(output, None)
            if gradient is not None:
                shortcut(self, node, gradient, gradients)

    def recall(self, node: Node, position: int, with_data: bool) -> Any:
        saved = _saved(node, position, with_data)
        return None if saved is None else read_only(saved[0])

    def like(self, value: Value) -> Any:
        return placeholder(*value.type)

    def lift(self, array: np.ndarray[Any, Any]) -> Any:
        return array

    def release(self, gradient: Any) -> Tensor:
        released = wrap(np.array(gradient))
        released._severed = True
        return released

    def shield(self, gradient: Any) -> Any:
        return read_only(np.asarray(gradient))

    def accept(self, owner: str, gradient: Any) -> Any:
        gradient = super().accept(owner, gradient)
        return gradient._data if isinstance(gradient, Tensor) else gradient

    def add(self, left: Any, right: Any) -> Any:
        return np.asarray(left + right)


class TensorPass(Pass):
    def recall(self, node: Node, position: int, with_data: bool) -> Any:
        saved = _saved(node, position, with_data)
        if saved is None:
            return None
        tensor = wrap(saved[0], saved[1])
        tensor._frozen = "a value saved for a gradient"
        output = position - len(node.inputs)
        if output < 0:
            tensor._value = saved[3]
        elif dtypes.is_inexact(tensor.dtype) and node.op.carries_gradient(output):
            tensor._value = Value(node, output)
        return tensor

    def like(self, value: Value) -> Any:
        return wrap(placeholder(*value.type))

    def lift(self, array: np.ndarray[Any, Any]) -> Any:
        return wrap(array.copy())

    def release(self, gradient: Any) -> Any:
        return dispatch.builtin("astype")(gradient, gradient.dtype, copy=True)


class GraphPass(Pass):
    edges_of = attrgetter("edges")

    def recall(self, node: Node, position: int, with_data: bool) -> Any:
        output = position - len(node.inputs)
        value = node.inputs[position] if output < 0 else Value(node, output)
        return None if value is None else self.like(value)

    def like(self, value: Value) -> Any:
        return Var(self.target.graph, value)

    def lift(self, array: np.ndarray[Any, Any]) -> Any:
        return self.target.graph.constant(array)

    def is_severed(self, wanted: Collection[Value]) -> bool:
        """Whether `no_grad` cut the target off from every input, and from a wanted value."""
        root = [self.target._value.node]
        recorded = ancestors(root, self.edges_of)
        lost = set(ancestors(root, attrgetter("possible_edges"))).difference(recorded)
        return all(n.op is not INPUT for n in recorded) and any(v.node in lost for v in wanted)

    def release(self, gradient: Any) -> Any:
        return gradient._alias()

    def around(self, node: Node) -> AbstractContextManager[None]:
        assert isinstance(node, GraphNode)
        name = node.origin.within or node.op.name
        within = name if name.startswith("gradient of") else f"gradient of {name}"
        return changed(origin=node.origin._replace(within=within), label=None)
