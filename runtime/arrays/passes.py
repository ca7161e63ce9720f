"""The arrays that a backward pass runs on: NumPy's, tensors with a history, or vars."""

from __future__ import annotations

import functools
import operator
from abc import ABC
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ...common.locks import fork_safe_lock
from ..core.backends import as_numpy, choose
from ..core.builtins import builtin
from ..core.dtypes import NDArray
from ..core.markers import ASSUMED
from ..core.ndarrays import placeholder, read_only
from ..core.pullback import Pullback
from ..core.shapes import ArrayType
from ..core.state import changed, state
from ..dataflow.backprop import Arrived, Pass, Steps, running_pass
from ..dataflow.node import Edge, Leaf, Node, Record, Value, Vertex, ancestors
from ..errors import GradError
from .array import Array
from .graph import INPUT, Var, graph_of
from .tensor import Tensor, wrap

_accumulating = fork_safe_lock()


def backward(target: Tensor, dout: Any) -> None:
    if (outer := running_pass()) is not None and outer.lookup is not None:
        raise GradError("set_grad", "backward() cannot be called inside its getter")
    if target._value is None:
        raise refuse_unrecorded("backward")
    walk = NumPyPass(target)
    found = walk.run(dout, None)
    with _accumulating:  # NumPy lets another thread in between the read and the write
        for (leaf, _), gradient in found.items():
            assert isinstance(leaf, Leaf)
            leaf.grad = walk.hand_out(gradient if leaf.grad is None else leaf.grad._data + gradient)


def refuse_unrecorded(owner: str) -> GradError:
    return GradError(
        owner,
        "the target has no recorded history: nothing in it requires a gradient, or it comes from "
        "no_grad(), or from a gradient taken without create_graph=True",
    )


class _ArrayPass(Pass, ABC):
    def accept(self, owner: str, gradient: Any) -> Any:
        if gradient is None:
            raise GradError(owner, "its formula gave None in place of a gradient")
        choose(owner, [self.target, gradient])
        if isinstance(gradient, Array):
            graph_of(owner, [self.target, gradient])
            return gradient
        return self.lift(as_numpy(owner, "a gradient", gradient))

    def shield(self, gradient: Any) -> Any:
        shielded = gradient._alias()
        shielded._frozen = "an incoming gradient"
        return shielded


class NumPyPass(_ArrayPass):
    """For tensors, where the gradients need no history."""

    records = False
    plain = np.ndarray
    add = staticmethod(operator.add)  # type: ignore[assignment]

    def recall(self, vertex: Record, pullback: Pullback) -> list[Any]:
        values = pullback.placeholders.copy()
        for position, data, counter, version, _ in vertex.saved:
            if counter[0] != version and position in pullback.saves:
                raise _modified(pullback, position, counter[0], version)
            values[position] = read_only(data) if pullback.may_write else data
        return values

    def like(self, edge: Edge, type: ArrayType) -> NDArray:
        return placeholder(*type)

    def lift(self, array: NDArray) -> NDArray:
        return array

    def zeros_of(self, type: ArrayType) -> NDArray:
        return placeholder(*type)

    def unslice(self, like: NDArray, parts: Sequence[Any], keys: Sequence[Any]) -> Any:
        """The kernel alone, as resolving a call with so many operands costs more than it does."""
        kernel = builtin("_unslice")._operator.implementation.kernel("numpy").function
        return kernel(like, *parts, keys=keys)

    def hand_out(self, gradient: NDArray) -> Tensor:
        tensor = wrap(np.array(gradient))
        tensor._severed = True
        return tensor

    def shield(self, gradient: Any) -> NDArray:
        return read_only(np.asarray(gradient))

    def accept(self, owner: str, gradient: Any) -> Any:
        gradient = super().accept(owner, gradient)
        return gradient._data if isinstance(gradient, Tensor) else gradient


class TensorPass(_ArrayPass):
    def recall(self, vertex: Record, pullback: Pullback) -> list[Any]:
        values: list[Any] = [data if data is None else wrap(data) for data in pullback.placeholders]
        for position, data, counter, version, history in vertex.saved:
            if counter[0] != version and position in pullback.saves:
                raise _modified(pullback, position, counter[0], version)
            values[position] = tensor = wrap(data, counter)
            output = position - len(vertex.inputs)
            tensor._value = (vertex, output) if output in pullback.carrying else history
        for position in pullback.assumed_constant:
            first = wrap(placeholder(*pullback.types[len(vertex.inputs)]))
            first._value = vertex, 0
            values[position] = _assumed(pullback, position, values[position], first)
        for tensor in values:
            if tensor is not None:
                tensor._frozen = "a value saved for a gradient"
        return values

    def like(self, edge: Edge, type: ArrayType) -> Tensor:
        return wrap(placeholder(*type))

    def lift(self, array: NDArray) -> Tensor:
        return wrap(array.copy())

    def hand_out(self, gradient: Tensor) -> Any:
        return builtin("astype")(gradient, gradient.dtype, copy=True)


def _assumed(pullback: Pullback, position: int, constant: Any, first_result: Any) -> Any:
    """The constant, with a warning for any later pass that goes on from it to the operands."""
    warn = functools.partial(pullback.warn_of_constant, position)
    return ASSUMED.apply([constant, first_result], {"warn": warn})[0]


def _modified(pullback: Pullback, position: int, version: int, saved_at: int) -> GradError:
    what = pullback.op.label(position) if position < len(pullback.needs) else "its result"
    return GradError(
        pullback.op.name,
        f"its gradient needs {what}, which was modified in place after the call "
        f"(version {version}, saved at {saved_at})",
    )


class GraphPass(_ArrayPass):
    edges_of = attrgetter("edges")

    def walk(self, steps: Steps, arrived: Arrived, kept: Collection[Vertex]) -> None:
        def attributed() -> Iterator[tuple[Node, Pullback]]:
            """Give the nodes that each step adds the origin of the node that it differentiates."""
            for node, pullback in steps:
                assert isinstance(node, Node)
                name = node.origin.within or node.op.name
                within = name if name.startswith("gradient of") else f"gradient of {name}"
                state.origin = node.origin._replace(within=within)
                yield node, pullback

        with changed(origin=None, label=None):
            super().walk(attributed(), arrived, kept)

    def recall(self, vertex: Node, pullback: Pullback) -> list[Var | None]:
        values = [*vertex.inputs, *(Value(vertex, index) for index in range(pullback.results))]
        found = [value and Var(self.target.graph, value) for value in values]
        for i in pullback.assumed_constant:
            found[i] = _assumed(pullback, i, found[i], found[len(vertex.inputs)])
        return found

    def like(self, edge: Any, type: ArrayType) -> Var:
        return Var(self.target.graph, Value(*edge))

    def lift(self, array: NDArray) -> Any:
        return self.target.graph.constant(array)

    def is_severed(self, wanted: Collection[Edge]) -> bool:
        """Whether `no_grad` cut the target off from every input, and from a wanted value."""
        root = [self.target._value.node]
        recorded = ancestors(root, self.edges_of)
        lost = set(ancestors(root, attrgetter("possible_edges"))).difference(recorded)
        return all(n.op is not INPUT for n in recorded) and any(n in lost for n, _ in wanted)

    def hand_out(self, gradient: Var) -> Var:
        return gradient._alias()
