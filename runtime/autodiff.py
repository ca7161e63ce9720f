"""Reverse-mode differentiation: one engine for tensors and graphs."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any, overload

import numpy as np

from . import dispatch, dtypes
from .array import Array
from .eager import read_only
from .errors import GradError, ShapeError
from .formulas import Formulas, Needs, fit, placeholder
from .graph import INPUT, GraphNode, Var, graph_of
from .markers import expect_shape
from .node import Node, Value, ancestors
from .state import changed, state
from .tensor import Leaf, Record, Saved, Tensor, wrap

_accumulating = threading.Lock()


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
        _check_real("the target", self.target)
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


def _calculate(node: Any, calls: Sequence[Any], gradient: Any) -> list[Any] | None:
    """Each operand's edge and gradient; None if a value is stale, or a gradient does not fit."""
    scope: dict[Any, Any] = {None: gradient, **node.fields}
    for position, (data, counter, version, _) in node.saved.items():
        if counter[0] == version:
            scope[position] = data
    found = []
    try:
        for function, keys, position in calls:
            result = function(*map(scope.__getitem__, keys))
            source, output = edge = node.inputs[position]
            if (result.shape, result.dtype) != source.types[output] or result.dtype.kind != "f":
                return None
            found.append((edge, result))
    except Exception:
        return None
    return found


class _NumPyPass(Pass):
    """For tensors, where the gradients need no history."""

    records = False

    def walk(
        self, steps: Iterable[Any], gradients: dict[Any, Any], wanted: Collection[Value]
    ) -> None:
        """A shortcut through plain arithmetic. Anything else, or any doubt, goes the long way."""
        for node, needs in steps:
            output = (node, 0)
            gradient, rule = gradients.get(output), node.op.gradient
            calls = type(rule) is Formulas and rule.schedule(needs, len(node.types)).arithmetic
            found = _calculate(node, calls, gradient) if calls and gradient is not None else None
            if not found:
                super().walk([(node, needs)], gradients, wanted)
                continue
            if output not in wanted:
                del gradients[output]
            for edge, gradient in found:
                earlier = gradients.get(edge)
                gradients[edge] = gradient if earlier is None else np.asarray(earlier + gradient)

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

    def fit(self, node: Node, position: int, edge: Value, gradient: Any) -> Any:
        if type(gradient) is np.ndarray and (gradient.shape, gradient.dtype) == edge.type:
            return gradient
        return super().fit(node, position, edge, gradient)


class _TensorPass(Pass):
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


class _GraphPass(Pass):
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


def _check_real(what: str, array: Array) -> None:
    if dtypes.kind(array.dtype) != "f":
        node = array._value and array._value.node
        source = f" (from {node.op.name})" if node else ""
        problem = (
            f"{what}{source} has dtype {array.dtype}; only real floating values have gradients"
        )
        raise GradError("grad", problem)


def _refuse_unrecorded(owner: str) -> GradError:
    return GradError(
        owner,
        "the target has no recorded history: nothing in it requires a gradient, or it comes from "
        "no_grad(), or from a gradient taken without create_graph=True",
    )


@overload
def grad(target: Any, wrt: Array, *, dout: Any = None, create_graph: bool = False) -> Any: ...
@overload
def grad(
    target: Any, wrt: Sequence[Array], *, dout: Any = None, create_graph: bool = False
) -> list[Any]: ...
def grad(target: Any, wrt: Any, *, dout: Any = None, create_graph: bool = False) -> Any:
    """The gradient of ``target`` with respect to ``wrt``: one for one array, a list for a list.

    Both are tensors, or vars of one graph. A target that is not a scalar needs ``dout``, the
    gradient that arrives at it. ``create_graph`` records a tensor's gradient, so that it can be
    differentiated in turn; a var's always can.
    """
    if not isinstance(wrt, list | tuple):
        return grad(target, [wrt], dout=dout, create_graph=create_graph)[0]
    kind = Var if isinstance(target, Var) else Tensor
    for array in (target, *wrt):
        if not isinstance(array, kind):
            got = ", ".join(type(array).__name__ for array in (target, *wrt))
            raise GradError(
                "grad", f"the target and wrt must be all Tensors or all Vars, got {got}"
            )
    graph_of("grad", [target, *wrt])
    if state.backward is not None and state.backward.lookup is not None:
        return _look_up(state.backward, target, wrt, dout)
    for array in wrt:
        _check_real("wrt", array)
        if array._value is None:
            raise GradError("grad", "wrt does not require a gradient; make it with requires_grad")
    if isinstance(target, Var):
        walk: Pass = _GraphPass(target)
    else:
        walk = _TensorPass(target) if create_graph else _NumPyPass(target)
    values = [array._value for array in wrt]
    found = walk.run(dout, set(values))
    if not found and walk.is_severed(values):
        raise _refuse_unrecorded("grad")
    with changed(recording=walk.records):
        return [walk.release(found[v] if v in found else walk.zeros(v)) for v in values]


def _look_up(walk: Pass, target: Array, wrt: Sequence[Array], dout: Any) -> list[Any]:
    assert walk.lookup is not None
    same = target._value == walk.target._value and dout is None
    if not same or any(array._value not in walk.lookup for array in wrt):
        raise GradError(
            "set_grad",
            "inside its getter, grad() gives only the gradient of graph.grad_target with respect "
            "to this operator's own output",
        )
    return [walk.release(walk.lookup[array._value]) for array in wrt if array._value]


def backward(target: Tensor, dout: Any) -> None:
    if state.backward is not None and state.backward.lookup is not None:
        raise GradError("set_grad", "backward() cannot be called inside its getter")
    if target._value is None:
        raise _refuse_unrecorded("backward")
    walk = _NumPyPass(target)
    found = walk.run(dout, None)
    with _accumulating:  # NumPy lets another thread in between the read and the write
        for (leaf, _), gradient in found.items():
            assert isinstance(leaf, Leaf)
            total = gradient if leaf.grad is None else walk.add(leaf.grad._data, gradient)
            leaf.grad = walk.release(total)
