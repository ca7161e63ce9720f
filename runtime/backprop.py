"""Reverse-mode differentiation: the one walk that serves tensors and graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any

import numpy as np

from . import dispatch, dtypes
from .array import Array
from .errors import GradError, ShapeError
from .formulas import Needs, fit
from .graph import graph_of
from .markers import expect_shape
from .node import Node, Value, ancestors
from .state import changed
from .tensor import Leaf, Record


class Pass(ABC):
    """One backward pass. Subclasses say what kind of array the formulas are run on."""

    # Whether the gradients get a history of their own.
    records = True
    # A tensor's record holds only the inputs that want a gradient.
    edges_of = attrgetter("inputs")

    def __init__(self, target: Any) -> None:
        self.target = target
        self.node: Node | None = None  # the one being differentiated
        # Inside a getter of `set_grad`: the one value whose gradient may be asked for.
        self.lookup: dict[Value, Any] | None = None

    @abstractmethod
    def recall(self, node: Node, position: int, with_data: bool) -> Any:
        """One of a node's operands or results."""

    @abstractmethod
    def like(self, value: Value) -> Any:
        """An array with the shape and dtype of `value`."""

    @abstractmethod
    def lift(self, array: np.ndarray[Any, Any]) -> Any: ...

    def is_severed(self, wanted: Collection[Value]) -> bool:
        """Whether zeros would be wrong for a target that no gradient left."""
        return self.target._value is None and self.target._severed

    @abstractmethod
    def release(self, gradient: Any) -> Any:
        """A gradient as users get it: an array that nothing else shares."""

    def shield(self, gradient: Any) -> Any:
        """A gradient as formulas get it: other nodes may hold it too, so they cannot write."""
        shielded = gradient._alias()
        shielded._frozen = "an incoming gradient"
        return shielded

    def accept(self, owner: str, gradient: Any) -> Any:
        """A gradient from a formula, a callback or the caller, as this pass's kind of array."""
        if gradient is None:
            raise GradError(owner, "its formula gave None in place of a gradient")
        dispatch.choose(owner, [self.target, gradient])
        if isinstance(gradient, Array):
            graph_of(owner, [self.target, gradient])
            return gradient
        return self.lift(dispatch.as_numpy(owner, "a gradient", gradient))

    def add(self, left: Any, right: Any) -> Any:
        return dispatch.builtin("add")(left, right)

    def zeros(self, value: Value) -> Any:
        return dispatch.builtin("zeros_like")(self.like(value))

    def around(self, node: Node) -> AbstractContextManager[None]:
        return nullcontext()

    def run(self, dout: Any, wanted: Collection[Value] | None) -> dict[Value, Any]:
        """The gradients that reach the `wanted` values; None wants those of all leaves."""
        root = self.target._value
        with changed(recording=self.records, backward=self):
            gradients = {root: self._seed(dout)}
            if root is None:
                return {}
            nodes = ancestors([root.node], self.edges_of)
            leaves = {Value(node, 0) for node in nodes if type(node) is Leaf}
            wanted = leaves if wanted is None else wanted
            live: dict[Node, Needs]
            if leaves and leaves == wanted:  # all that was recorded is needed
                live = {node: node.needs for node in nodes if type(node) is Record}
            else:
                live = self._on_paths_from(wanted, nodes)
            self.walk(reversed(live.items()), gradients, wanted)
            return {value: gradients[value] for value in wanted if value in gradients}

    def walk(
        self,
        steps: Iterable[tuple[Node, Needs]],
        gradients: dict[Any, Any],
        wanted: Collection[Value],
    ) -> None:
        for node, needs in steps:
            outputs = [(node, index) for index in range(len(node.types))]
            grads = [gradients.get(v) if v in wanted else gradients.pop(v, None) for v in outputs]
            self.node = node
            for edge, gradient in self._through(node, grads, needs):
                earlier = gradients.get(edge)
                gradients[edge] = gradient if earlier is None else self.add(earlier, gradient)

    def _on_paths_from(self, wanted: Collection[Value], nodes: Sequence[Node]) -> dict[Node, Needs]:
        """The nodes that depend on a wanted value, and through which of their operands."""
        live: dict[Node, Needs] = {}
        for node in nodes:
            needs = tuple(
                [
                    edge is not None
                    and (
                        edge in wanted or (edge[0] in live and edge[0].op.carries_gradient(edge[1]))
                    )
                    for edge in self.edges_of(node)
                ]
            )
            if True in needs:
                live[node] = needs
        return live

    def _seed(self, dout: Any) -> Any:
        shape, dtype = self.target._type
        check_real("the target", self.target)
        if dout is None:
            if shape != ():
                raise GradError("grad", f"the target has shape {shape}, not (), so it needs dout")
            return self.lift(np.ones((), dtype))
        seed = self.accept("grad", dout)
        if dtypes.kind(seed.dtype) == "c":
            raise GradError("grad", "dout is complex, and complex gradients are not supported")
        seed = self.exact("grad", "dout", seed, self.target, "the target")
        return seed if seed.dtype == dtype else dispatch.builtin("astype")(seed, dtype)

    def exact(self, owner: str, what: str, gradient: Any, like: Any, where: str) -> Any:
        """A hand-written gradient, which must have the shape of `like`."""
        try:
            return expect_shape(self.accept(owner, gradient), like, owner, what, where)
        except ShapeError as error:
            raise GradError(*error.args) from None

    def _through(self, node: Node, grads: list[Any], needs: Needs) -> list[tuple[Value, Any]]:
        """Pass the gradients of a node's results back to its operands."""
        op, rule = node.op, node.op.gradient
        arrived = False
        for index, gradient in enumerate(grads):
            reached = gradient is not None and op.carries_gradient(index)
            grads[index] = self.shield(gradient) if reached else None
            arrived |= reached
        if not arrived:
            return []
        edges = [(i, edge) for i, edge in enumerate(node.inputs) if needs[i] and edge is not None]
        for _, edge in edges:
            if edge.type.dtype.kind == "c":
                raise GradError(op.name, "gradients of complex values are not supported")
        with self.around(node):
            if rule.wants_zeros and len(grads) > 1:
                grads = [
                    self.zeros(Value(node, i)) if g is None else g for i, g in enumerate(grads)
                ]
            reads = rule.reads(needs, len(grads))
            values = {i: self.recall(node, i, with_data) for i, with_data in reads.items()}
            found = rule.backward(values, grads, node.fields, needs)
            return [
                (edge, self.fit(node, position, edge, found[position]))
                for position, edge in edges
                if found[position] is not None
            ]

    def fit(self, node: Node, position: int, edge: Value, gradient: Any) -> Any:
        op = node.op
        broadcast = position not in getattr(node, "unbroadcast", ())
        return fit(op, position, self.accept(op.name, gradient), self.like(edge), broadcast)


def check_real(what: str, array: Array) -> None:
    if dtypes.kind(array.dtype) != "f":
        node = array._value and array._value.node
        source = f" (from {node.op.name})" if node else ""
        problem = (
            f"{what}{source} has dtype {array.dtype}; only real floating values have gradients"
        )
        raise GradError("grad", problem)
