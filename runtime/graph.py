"""Symbolic arrays, whose operators become the nodes of a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from . import dispatch, dtypes, rules
from .array import Array, ArrayBackend
from .eager import NDArray
from .errors import DTypeError, GradError, OpError, ParamError, ShapeError
from .fields import Field
from .node import Node, Value
from .operator import Operator
from .shapes import ArrayType, guarded, is_static
from .state import Origin, changed, origin, state

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from .compiler import CompiledFunction
    from .namespace import Namespace

# The nodes without operands. Their fields are "name" and "value".
INPUT = Operator("input")
CONSTANT = Operator("constant")


class GraphNode(Node):
    """A node whose inputs are all its operands; None is an optional one that is absent."""

    __slots__ = ("label", "origin", "recorded", "unbroadcast")

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[Value | None],
        fields: dict[str, Any],
        types: Sequence[ArrayType],
    ) -> None:
        super().__init__(op, inputs, fields, types)
        self.origin: Origin = origin()
        self.label = state.label
        self.recorded = state.recording
        self.unbroadcast: Sequence[int] = ()  # the operands that are held to the result's shape

    @property
    def edges(self) -> Sequence[Value | None]:
        """For each operand, the value that a gradient would pass back to."""
        return self.possible_edges if self.recorded else [None] * len(self.inputs)

    @property
    def possible_edges(self) -> Sequence[Value | None]:
        """What `edges` would be if `no_grad` had not been in force."""
        flows = self.op.gradient.flows
        return [
            value
            if value is not None and dtypes.is_inexact(value.type.dtype) and flows(i, self.fields)
            else None
            for i, value in enumerate(self.inputs)
        ]


def labelled(name: str | None) -> AbstractContextManager[None]:
    """Label the nodes that are made inside."""
    return changed(label=name)


class Graph:
    """A computation that is described first, then compiled and run."""

    def __init__(self) -> None:
        self._inputs: dict[str, Value] = {}
        # While a function is traced: the calls to keep although no output depends on them.
        self._effects: list[GraphNode] | None = None
        self._namespace: Namespace | None = None

    def input(self, name: str, shape: Iterable[int | None], dtype: DTypeLike) -> Var:
        """Declare the next argument of the compiled function. None is an unknown dimension."""
        if not isinstance(name, str) or name in self._inputs:
            raise ParamError("Graph.input", f"the name must be a new string, got {name!r}")
        try:
            sizes = tuple(None if size is None else operator.index(size) for size in shape)
        except TypeError:
            sizes = (-1,)
        if any(size is not None and size < 0 for size in sizes):
            problem = f"the shape of {name} must hold sizes or None, got {shape!r}"
            raise ShapeError("Graph.input", problem)
        checked = Field("dtype", np.dtype).convert("Graph.input", dtype)
        node = GraphNode(INPUT, (), {"name": name}, [ArrayType(sizes, checked)])
        self._inputs[name] = Value(node, 0)
        var = Var(self, self._inputs[name])
        var._frozen = f"the argument {name} of a traced function or graph"
        return var

    def constant(self, value: Any) -> Var:
        """A var that holds a copy of ``value``."""
        data = np.array(dispatch.as_numpy("Graph.constant", "the value", value))
        data.setflags(write=False)
        node = GraphNode(CONSTANT, (), {"value": data}, [ArrayType(data.shape, data.dtype)])
        return Var(self, Value(node, 0))

    def compile(
        self,
        outputs: Var | Sequence[Var],
        *,
        steps: Sequence[Any] = (),
        opts: Sequence[Any] = (),
        config: Mapping[str, Any] | Callable[[Any], Any] | None = None,
    ) -> CompiledFunction:
        """A function from this graph's inputs to ``outputs``: one array, or a tuple for a list.

        ``steps`` names the pipeline's steps to run, or with ``Not`` to leave out. ``opts`` are
        further rewrites. ``config`` is a dict for ``configure``, or a function of the definition.
        """
        from .compiler import compile_graph

        return compile_graph(self, outputs, steps=steps, opts=opts, config=config)

    def _apply(
        self, op: Operator, inputs: Sequence[Any], fields: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Add a node here even if no input is a var."""
        peer = self.constant(0)
        dispatch.choose(op.name, [peer, *inputs])
        graph_of(op.name, [peer, *inputs])
        with changed(tracing=self):
            return tuple(BACKEND.run(op, dispatch.prepare(op, BACKEND, peer, inputs), fields))

    @property
    def grad_target(self) -> Any:
        """The target whose gradient is being built, for the getter of ``set_grad``."""
        if state.backward is None:
            raise GradError("set_grad", "there is a grad_target only while a gradient is built")
        return state.backward.target


class Var(Array):
    """A value in a graph. It has a shape and a dtype, but no data until the graph runs."""

    _value: Value
    _symbolic = True

    def __init__(self, graph: Graph, value: Value) -> None:
        self.graph = graph
        self._value = value

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each dimension, or None where it is not known."""
        shape = self._type.shape
        return shape if state.origin is None else guarded(shape)

    @property
    def name(self) -> str | None:
        """The name of an input, or the label that a call's ``name`` option gave."""
        node = self._value.node
        assert isinstance(node, GraphNode)
        return node.fields["name"] if node.op is INPUT else node.label

    def detach(self) -> Var:
        """The same value, through which no gradient passes."""
        from .markers import DETACH

        return DETACH.call(self)  # type: ignore[no-any-return]

    @property
    def _type(self) -> ArrayType:
        return self._value.type

    def _alias(self) -> Any:
        return Var(self.graph, self._value)

    def _constant(self, data: NDArray) -> Any:
        return self.graph.constant(data)

    def _refuse_value(self, *args: object, **kwargs: object) -> NoReturn:
        raise DTypeError(
            self._value.node.op.name,
            "a traced value has no data yet, so `if`, float() and NumPy cannot use it; "
            "use operators such as where",
        )

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __array__ = _refuse_value

    def __repr__(self) -> str:
        return f"<Var {self.name or self._value.node.op.name}: {self._type}>"


def infer(
    op: Operator, types: Sequence[ArrayType | None], fields: dict[str, Any]
) -> list[ArrayType]:
    """The types of the results: by the declared rules, else by tracing the portable kernel."""
    declared = rules.recalled_types(op, types, fields)
    if declared is not None:
        return declared
    if op.implementation.portable is None or not any(types):
        op.implementation.kernel("numpy")  # having no kernel at all is the better complaint
        raise ShapeError(op.name, "declares no shape, so it runs only eagerly; give it `shape`")
    scratch = Graph()
    operands = [t and scratch.input(str(i), *t) for i, t in enumerate(types)]
    with changed(tracing=scratch):
        return [result._type for result in BACKEND.inline(op, operands, fields)]


def graph_of(name: str, values: Iterable[Any]) -> Graph | None:
    graphs = {value.graph for value in values if isinstance(value, Var)}
    if len(graphs) > 1:
        raise ParamError(name, "its vars belong to two different graphs")
    return graphs.pop() if graphs else None


class _GraphBackend(ArrayBackend):
    name = "opdsl Var"

    def adopt(self, constant: NDArray, peer: Var) -> Var:
        return peer.graph.constant(constant)

    def own(self, array: Var) -> Any:
        return array._alias()  # values never change, so a new handle is as good as a copy

    def run(self, op: Operator, operands: Sequence[Any], fields: dict[str, Any]) -> Sequence[Any]:
        graph = graph_of(op.name, operands) or state.tracing
        assert graph is not None
        if op.inlined and any(operand is not None for operand in operands):
            return self.inline(op, operands, fields)
        types = infer(op, [None if var is None else var._type for var in operands], fields)
        node = self._add(graph, op, operands, fields, types)
        results = [Var(graph, Value(node, index)) for index in range(len(types))]
        for result in results if op.view and fields.get("copy") is not True else ():
            result._become_view_of(operands[0])
        return results

    def link(
        self, op: Operator, operands: Sequence[Any], fields: dict[str, Any], results: Sequence[Any]
    ) -> None:
        graph = graph_of(op.name, [*operands, *results])
        assert graph is not None
        node = self._add(graph, op, operands, fields, [result._type for result in results])
        for index, result in enumerate(results):
            result._value = Value(node, index)

    def _add(
        self,
        graph: Graph,
        op: Operator,
        operands: Sequence[Any],
        fields: dict[str, Any],
        types: Sequence[ArrayType],
    ) -> GraphNode:
        node = GraphNode(op, [None if v is None else v._value for v in operands], fields, types)
        if op.side_effect and graph._effects is not None:
            graph._effects.append(node)
        return node

    def before_write(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        graph_of(op.name, [*destinations, *inputs])
        if len(set(map(id, destinations))) < len(destinations):
            raise ParamError(op.name, "two destinations share memory")
        for destination in destinations:
            if not isinstance(destination, Var):
                raise ParamError(op.name, "cannot write a traced value to a NumPy array")
            if destination._frozen:
                raise ParamError(op.name, f"cannot write to {destination._frozen}")
            if destination._relatives():
                problem = "a live view or base of the traced destination would miss the write"
                raise OpError(op.name, problem)
        return inputs

    def store(self, op: Operator, destination: Var, result: Any) -> None:
        from .markers import OVERWRITE, expect_shape

        if not isinstance(result, Var):
            result = destination.graph.constant(result)
        if result.dtype != destination.dtype:
            result = self.cast(result, destination.dtype)
        if not is_static(result._type.shape + destination._type.shape):
            result = expect_shape(result, destination, op.name, "the result", "the destination")
        if not state.recording:  # as for a tensor, the write leaves the history as it was
            with changed(recording=True):
                result = OVERWRITE.call(result, destination)
        destination._value = result._value
        destination._taped = False


BACKEND = dispatch.backends[Var] = _GraphBackend()
