"""Symbolic arrays, whose operators become the nodes of a graph."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ..core import dispatch
from ..core.backends import as_numpy, backends, choose
from ..core.call import Call, resolve_cast
from ..core.dtypes import NDArray
from ..core.fields import Field
from ..core.markers import DETACH, OVERWRITE, expect_shape
from ..core.primitive import Primitive
from ..core.randomness import drawing
from ..core.shapes import ArrayType, is_static, with_unknowns
from ..core.state import changed, state, warn
from ..dataflow.backprop import running_pass
from ..dataflow.node import Node, Value
from ..errors import DTypeError, GradError, NoShapeRuleError, OpError, ParamError, ShapeError
from .array import COMPARISONS, Array, ArrayBackend, is_being_compared
from .namespace import Namespace

# The nodes without operands. Their fields are "name" and "value".
INPUT = Primitive("input")
CONSTANT = Primitive("constant")


class GraphBuilder:
    """Makes the nodes of one graph. `rt.Graph` is one that can also compile them."""

    def __init__(self) -> None:
        self._inputs: dict[str, Value] = {}
        # While a function is traced: the calls to keep although no output depends on them.
        self._effects: list[Node] | None = None
        self._namespace: ModuleType | None = None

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
        node = Node(INPUT, (), {"name": name}, [ArrayType(sizes, checked)])
        self._inputs[name] = Value(node, 0)
        var = Var(self, self._inputs[name])
        var._frozen = f"the argument {name} of a traced function or graph"
        return var

    def constant(self, value: Any) -> Var:
        """A var that holds a copy of ``value``."""
        data = np.array(as_numpy("Graph.constant", "the value", value))
        data.setflags(write=False)
        node = Node(CONSTANT, (), {"value": data}, [ArrayType(data.shape, data.dtype)])
        return Var(self, Value(node, 0))

    def _apply(
        self, op: Primitive, inputs: Sequence[Any], fields: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Add a node here even if no input is a var."""
        peer = self.constant(0)
        choose(op.name, [peer, *inputs])
        graph_of(op.name, [peer, *inputs])
        with changed(tracing=self):
            return tuple(VARS.run(*dispatch.prepare(op, VARS, peer, inputs, fields)))

    def _draw(self, name: str, generator: Any) -> Any:
        """A seed for the random operator `name`, which is new at each run."""
        return self._apply(drawing(name), [], {"generator": generator})[0]

    @property
    def grad_target(self) -> Any:
        """The target whose gradient is being built, for the getter of ``set_grad``."""
        if (walk := running_pass()) is None:
            raise GradError("set_grad", "there is a grad_target only while a gradient is built")
        return walk.target


class Var(Array):
    """A value in a graph. It has a shape and a dtype, but no data until the graph runs."""

    _value: Value
    _symbolic = True

    def __init__(self, graph: GraphBuilder, value: Value) -> None:
        self.graph: Any = graph  # an `rt.Graph`, wherever a user meets the var
        self._value = value

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each dimension, or None where it is not known."""
        shape = self._type.shape
        return shape if state.origin is None else with_unknowns(shape)

    @property
    def name(self) -> str | None:
        """The name of an input, or the label that a call's ``name`` option gave."""
        node = self._value.node
        return node.fields["name"] if node.op is INPUT else node.label

    def detach(self) -> Var:
        """The same value, through which no gradient passes."""
        return DETACH.call_generally(self)  # type: ignore[no-any-return]

    @property
    def _type(self) -> ArrayType:
        return self._value.type

    def _alias(self) -> Var:
        return Var(self.graph, self._value)

    def _constant(self, data: NDArray) -> Any:
        return self.graph.constant(data)

    def _namespace(self) -> ModuleType:
        graph: GraphBuilder = self.graph
        graph._namespace = graph._namespace or Namespace(graph.constant)
        return graph._namespace

    def _refuse_value(self, *args: object, **kwargs: object) -> NoReturn:
        raise DTypeError(
            self._value.node.op.name,
            "a traced value has no data yet, so `if`, float() and NumPy cannot use it; "
            "use operators such as where",
        )

    __bool__ = __int__ = __float__ = __complex__ = __index__ = _refuse_value

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        if is_being_compared():  # inside a list, where `__array_function__` is not asked
            warn("a traced value has no data yet, so NumPy takes it to be unequal to anything")
        self._refuse_value()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in COMPARISONS:
            self._refuse_value()
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    def __repr__(self) -> str:
        return f"<Var {self.name or self._value.node.op.name}: {self._type}>"


def result_types(call: Call) -> Sequence[ArrayType]:
    """The types of the results: by the declared rules, else by tracing the portable kernel."""
    op = call.op
    if call.result_types is not None:
        return call.result_types
    if op.implementation.portable is None or not any(call.operand_types):
        op.implementation.kernel("numpy")  # raises the more useful error if there is no kernel
        problem = "declares no shape, so it runs only eagerly; give it `shape`"
        raise NoShapeRuleError(op.name, problem)
    return [result._type for result in trace_kernel(call, GraphBuilder())]


def trace_kernel(call: Call, scratch: GraphBuilder) -> list[Var]:
    """The results of the portable kernel, on new inputs of `scratch`."""
    types = call.operand_types
    operands = [t and scratch.input(str(i), *t) for i, t in enumerate(types)]
    with changed(tracing=scratch):
        return VARS.inline(resolve_cast(call.op, types, call.fields, backend=VARS), operands)


def graph_of(name: str, values: Iterable[Any]) -> Any:
    """The one graph of the vars among `values`, or None."""
    graphs = {value.graph for value in values if isinstance(value, Var)}
    if len(graphs) > 1:
        raise ParamError(name, "its vars belong to two different graphs")
    return graphs.pop() if graphs else None


class _VarBackend(ArrayBackend):
    name = "opdsl Var"

    def adopt(self, constant: NDArray, peer: Var) -> Any:
        return peer.graph.constant(constant)

    def own(self, array: Var) -> Var:
        return array._alias()  # values never change, so a new handle is as good as a copy

    def run(self, call: Call, operands: Sequence[Any]) -> list[Var]:
        graph: Any = graph_of(call.op.name, operands) or state.tracing
        if call.op.inlined and any(call.operand_types):
            results = self.inline(call, operands)
        else:
            node = self._add(graph, call, operands, result_types(call))
            results = [Var(graph, Value(node, index)) for index in range(len(node.types))]
            for result in results if call.op.view and node.call.aliases else ():
                result._become_view_of(operands[0])
        for position, where in call.unbroadcast.items():  # for the sizes that are not known yet
            for result in results:
                held = expect_shape(result, operands[position], call.op.name, "the result", where)
                result._value = held._value
        return results

    def link(self, call: Call, operands: Sequence[Var | None], results: Sequence[Var]) -> None:
        graph = graph_of(call.op.name, [*operands, *results])
        node = self._add(graph, call, operands, [result._type for result in results])
        for index, result in enumerate(results):
            result._value = Value(node, index)

    def _add(
        self,
        graph: GraphBuilder,
        call: Call,
        operands: Sequence[Var | None],
        types: Sequence[ArrayType],
    ) -> Node:
        inputs = [None if var is None else var._value for var in operands]
        # Until the graph is compiled, `register_kernel` still reaches the node's operator.
        node = Node(call.op.live, inputs, call.fields, list(types))
        node.unbroadcast = call.unbroadcast
        if call.op.side_effect and graph._effects is not None:
            graph._effects.append(node)
        return node

    def before_write(
        self, op: Primitive, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        graph_of(op.name, [*destinations, *inputs])
        if len(set(map(id, destinations))) < len(destinations):
            raise ParamError(op.name, "two destinations share memory")
        for destination in destinations:
            if not isinstance(destination, Var):
                raise ParamError(op.name, "cannot write a traced value to a NumPy array")
            if destination._frozen:
                raise ParamError(op.name, f"cannot write to {destination._frozen}")
            if destination._has_relatives():
                problem = "a live view or base of the traced destination would miss the write"
                raise OpError(op.name, problem)
        return inputs

    def store(self, op: Primitive, destination: Var, result: Any) -> None:
        if not isinstance(result, Var):
            result = destination.graph.constant(result)
        if result.dtype != destination.dtype:
            result = self.cast(result, destination.dtype)
        if not is_static(result._type.shape + destination._type.shape):
            result = expect_shape(result, destination, op.name, "the result", "the destination")
        if not state.recording:  # as for a tensor, the write leaves the history as it was
            with changed(recording=True):
                result = OVERWRITE.call_generally(result, destination)
        destination._value = result._value
        destination._taped = False


VARS = backends[Var] = _VarBackend()
