"""``subgraph`` and ``subgraph_fn``: a small graph as one operator."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..arrays.graph import Var
from ..arrays.passes import GraphPass
from ..autodiff.grad import grad
from ..core import dispatch, dtypes
from ..core.backends import as_numpy, choose, is_host_data, require_own_arrays, type_of
from ..core.builtins import builtin
from ..core.fields import Field
from ..core.formulas import Backward, Forward, Gradient, Needs, Zeros
from ..core.kernels import loaded
from ..core.operator import Operator
from ..core.randomness import seed_for
from ..core.rules import as_list
from ..core.seeds import SEED
from ..core.shapes import ArrayType
from ..core.state import changed
from ..dataflow.forward import push
from ..dataflow.node import Node
from ..errors import GradError, OpError, ParamError
from ..utility.gradients import virtual_loss
from ..utility.steering import PERSISTENT_STORAGE
from .capture import collect, lower
from .pipeline import PipelineDefinition
from .program import Program
from .standard import Graph, run_pipeline, standard_pipeline
from .tracing import Cache, as_var, run_traced

_Function: TypeAlias = Callable[..., tuple[Any, ...]]
# The name of a random operator, and its generator or None.
_Draw: TypeAlias = tuple[str, Any]


def _named(name: str) -> Callable[..., Any]:
    return lambda *args: builtin(name)(*args)


# What `f` takes for an operator, by the string and the number of arguments.
_SHORTHANDS: dict[tuple[str, int], Callable[..., Any]] = {
    ("-", 1): _named("negative"),
    ("abs", 1): _named("abs"),
    ("exp", 1): _named("exp"),
    ("log1p", 1): _named("log1p"),
    ("relu", 1): _named("relu"),
    ("+", 2): _named("add"),
    ("-", 2): _named("subtract"),
    ("*", 2): _named("multiply"),
    ("/", 2): _named("divide"),
    ("//", 2): _named("floor_divide"),
    ("**", 2): _named("pow"),
    ("max", 2): _named("maximum"),
    ("min", 2): _named("minimum"),
    ("switch_gt0", 2): lambda x, y: builtin("where")(x > 0, y, 0),
    ("abs_grad", 2): lambda x, y: builtin("where")(x > 0, y, -y),
    ("fma3", 3): lambda a, b, c: a * b + c,
    ("cond_leq_mov", 3): lambda x, y, z: builtin("where")(x <= y, z, 0),
    ("fma4", 4): lambda a, b, c, d: a * b + c * d,
}

_numbers = itertools.count()


def subgraph_fn(
    name: str,
    dtype: Any,
    device: Any,
    nr_inputs: int,
    gopt_level: int | None = None,
    jit_fusion: bool = False,
    custom_grad: bool = False,
) -> Callable[[Callable[..., Any]], _Function]:
    """Decorate ``body(inputs, f, c)`` to get one operator on arrays, tensors and vars.

    In the body, ``f(op, *args)`` applies an operator and ``c(value)`` is a constant of ``dtype``.
    It returns ``(outputs, outputs_has_grad)``. With ``custom_grad`` it yields the outputs, is sent
    their gradients, and yields those of the inputs. The function always returns a tuple.
    """
    name = Field("name", str).convert("subgraph", name)
    dtype = None if dtype is None else Field("dtype", np.dtype).convert(name, dtype)
    count = Field("nr_inputs", int, min=0).convert(name, nr_inputs)
    level = Field("gopt_level", int | None, min=0, max=2).convert(name, gopt_level)
    if device is not None and not str(device).lower().startswith(("cpu", "xpu")):
        raise ParamError(name, f"device must be None or 'cpu', got {device!r}")
    if jit_fusion and level is not None:
        raise ParamError(name, "give jit_fusion or gopt_level, not both")
    pipeline = standard_pipeline.configure(
        {"opt": bool(level or jit_fusion), "opt.whole_graph": level != 1, "fuse": bool(jit_fusion)}
    )

    arguments = name, dtype, None, count, level, jit_fusion, custom_grad
    return lambda body: _Subgraph(
        _Declared(name, dtype, body, bool(custom_grad), pipeline), count, arguments
    )


def subgraph(
    name: str,
    dtype: Any,
    device: Any,
    nr_inputs: int,
    gopt_level: int | None = None,
    jit_fusion: bool = False,
    custom_grad: bool = False,
) -> Callable[[Callable[..., Any]], Callable[[], _Function]]:
    """Like ``subgraph_fn``, but the decorated name is a factory: call it to get the function."""
    decorate = subgraph_fn(name, dtype, device, nr_inputs, gopt_level, jit_fusion, custom_grad)

    def decorate_as_factory(body: Callable[..., Any]) -> Callable[[], _Function]:
        function = decorate(body)

        def factory() -> _Function:
            return function

        _stand_for(factory, body, name)
        return factory

    return decorate_as_factory


class _Subgraph:
    """What ``subgraph_fn`` makes of a body. It is pickled without its traces."""

    __qualname__: str

    def __init__(self, declared: _Declared, count: int, arguments: tuple[Any, ...]) -> None:
        self._declared, self._count, self._arguments = declared, count, arguments
        self._cache: Cache[tuple[Operator, list[_Draw]]] = Cache()
        _stand_for(self, declared.body, declared.name)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        declared, name = self._declared, self._declared.name
        if len(inputs) != self._count:
            raise ParamError(name, f"takes {self._count} inputs, got {len(inputs)}")
        require_own_arrays(name, choose(name, inputs)[0])
        operands = list(map(declared.operand, inputs))
        types = tuple(map(type_of, operands))
        op, draws = self._cache.get(types, lambda: declared.trace(types))
        return dispatch.apply(op, operands + [seed_for(*draw, operands) for draw in draws], {})

    def __reduce__(self) -> str | tuple[Any, ...]:
        body = self._declared.body
        named: object = sys.modules.get(self.__module__)
        for part in self.__qualname__.split("."):
            named = getattr(named, part, None)
        if named is self and self.__module__ != "__main__":  # a worker has another `__main__`
            return self.__qualname__
        if named is not body and getattr(named, "_body", None) is body:
            # Pickle finds a function by its name, which the decorator has given to its result.
            body.__qualname__ = f"{self.__qualname__}._body"
        return _decorated, (self._arguments, body)


def _decorated(arguments: tuple[Any, ...], body: Callable[..., Any]) -> _Function:
    return subgraph_fn(*arguments)(body)


def _stand_for(result: Any, body: Callable[..., Any], name: str) -> None:
    result.__name__ = result.__qualname__ = name
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        with suppress(AttributeError):
            setattr(result, attribute, getattr(body, attribute))
    result._body = body


class _Body(Graph):
    """The seeds that it draws become further inputs, since its gradient computes it again."""

    def __init__(self, types: Sequence[ArrayType]) -> None:
        super().__init__()
        self.operands = [_input(self, type) for type in types]
        self.draws: list[_Draw] = []
        self.is_complete = False  # A custom gradient is traced later, and draws for itself.

    def _draw(self, name: str, generator: Any) -> Any:
        if self.is_complete:
            return super()._draw(name, generator)
        self.draws.append((name, generator))
        self.operands.append(_input(self, SEED))
        return self.operands[-1]


class _Declared(NamedTuple):
    name: str
    dtype: dtypes.DType | None
    body: Callable[..., Any]
    custom_grad: bool
    pipeline: PipelineDefinition

    def operand(self, value: Any) -> Any:
        if type(value) in dtypes.WEAK and self.dtype is not None:
            return np.asarray(value, dtypes.promote([self.dtype, type(value)]))
        if is_host_data(value):
            return as_numpy(self.name, "an input", value)
        return value

    def trace(self, types: Sequence[ArrayType]) -> tuple[Operator, list[_Draw]]:
        graph = _Body(types)

        def c(value: Any, dtype: Any = self.dtype, device: Any = None) -> Var:
            return graph.constant(np.asarray(value, dtype))

        try:
            with changed(recording=True):
                returned = run_traced(graph, self.body, list(graph.operands), _apply, c)
                if inspect.isgenerator(returned) != self.custom_grad:
                    raise ParamError("the body must be a generator with custom_grad, and only then")
                read = self._with_custom_grad if self.custom_grad else self._plain
                return read(graph, returned).operator, graph.draws
        except OpError as error:
            error._within(self.name)
            raise

    def _plain(self, graph: _Body, returned: Any) -> _Part:
        pair = isinstance(returned, tuple | list) and len(returned) == 2
        if not pair or not all(isinstance(item, tuple | list) for item in returned):
            raise ParamError("the body must return two lists: (outputs, outputs_has_grad)")
        outputs, flags = self._outputs(graph, returned[0]), returned[1]
        if len(flags) != len(outputs):
            raise ParamError(f"got {len(outputs)} outputs but {len(flags)} outputs_has_grad")
        return _Part(
            self.name, self.pipeline, graph.operands, outputs, flags=list(map(bool, flags))
        )

    def _with_custom_grad(self, graph: _Body, body: Any) -> _Part:
        outputs = self._outputs(graph, run_traced(graph, next, body, None))
        forward = _Part(self.name, self.pipeline, graph.operands, outputs)
        graph.is_complete, count = True, len(graph.operands) - len(graph.draws)
        try:
            found = run_traced(graph, body.send, list(forward.incoming))
        except StopIteration:
            found = None
        if not isinstance(found, tuple | list) or len(found) != count:
            got = len(found) if isinstance(found, tuple | list) else repr(found)
            raise GradError(f"the body must yield {count} gradients, got {got}")
        forward.custom = [None if g is None else as_var(self.name, graph, g) for g in found]
        forward.backward_effects = graph._effects or []
        return forward

    def _outputs(self, graph: Graph, outputs: Any) -> list[Var]:
        if not isinstance(outputs, tuple | list) or not outputs:
            raise ParamError(f"the outputs must be a non-empty list, got {outputs!r}")
        return [as_var(self.name, graph, output) for output in outputs]


def _input(graph: Graph, type: ArrayType) -> Var:
    return graph.input(f"input{next(_numbers)}", *type)


def _apply(op: Any, *args: Any, nr_out: int | None = None, **fields: Any) -> Any:
    """The `f` of a body."""
    function = _SHORTHANDS.get((op, len(args))) if isinstance(op, str) else op
    if not callable(function):
        known = ", ".join(text for text, count in _SHORTHANDS if count == len(args)) or "none"
        raise ParamError(f"f has no operator {op!r} of {len(args)} arguments (there are: {known})")
    returned = function(*args, **fields)
    if nr_out is None:
        return returned
    found = as_list(returned)
    if len(found) != nr_out:
        name = getattr(op, "__name__", op)
        raise ParamError(f"nr_out is {nr_out}, but {name} gives {len(found)} results")
    return found


class _Part(Gradient):
    """Some of a traced graph as an operator. Its gradient is another part of the same graph."""

    broadcasts = True
    wants_zeros = True

    def __init__(
        self,
        name: str,
        pipeline: PipelineDefinition,
        inputs: list[Var],
        outputs: list[Var],
        *,
        flags: Sequence[bool] | None = None,
        program: Program | None = None,
    ) -> None:
        self._pipeline, self._inputs, self._outputs = pipeline, inputs, outputs
        self._graph = graph = outputs[0].graph
        self._backwards: dict[Needs, tuple[Operator | None, list[int]]] = {}
        self._forwards: dict[Needs, Operator] = {}
        self.incoming = [_input(graph, output._type) for output in outputs]
        self.custom: list[Var | None] | None = None
        self.backward_effects: list[Node] = []
        program = lower(program or _collect(inputs, outputs, graph._effects or []))
        compiled = functools.cache(lambda: run_pipeline(pipeline, program, tuple))
        shapes = [output._type.shape for output in outputs]
        self.operator = Operator(
            name,
            ["*inputs"],
            outputs=["*outputs"],
            kernels={"numpy": loaded(lambda *arrays: compiled()._run(arrays, nested=True))},
            shape=loaded(lambda *given: shapes),
            out_dtype=loaded(lambda *given: [output.dtype for output in outputs]),
            formulas=self,
            differentiable=flags,
            side_effect=any(node.op.side_effect for node in program.nodes),
        )

    @property
    def takes_complex(self) -> bool:  # type: ignore[override]
        return self.custom is None

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        return dict.fromkeys(range(len(needs)), True)

    def backward(self, needs: Needs, results: int) -> Backward:
        if needs not in self._backwards:
            self._backwards[needs] = self._differentiate(needs)
        op, positions = self._backwards[needs]

        def backward(values: list[Any], grads: list[Any], fields: object) -> list[Any]:
            gradients = dispatch.apply(op, values[: len(needs)] + grads, {}) if op else ()
            found = dict(zip(positions, gradients, strict=True))
            return [found.get(position) for position in range(len(needs))]

        return backward

    def forward(self, name: str, fields: Mapping[str, Any]) -> Forward | None:
        if self.custom is not None:
            return super().forward(name, fields)

        def forward(values: Sequence[Any], tangents: Sequence[Any], zeros: Zeros) -> Sequence[Any]:
            needs = tuple(tangent is not None for tangent in tangents)
            if needs not in self._forwards:
                self._forwards[needs] = self._linearize(needs)
            operands = [*values[: len(needs)], *compress(tangents, needs)]
            return dispatch.apply(self._forwards[needs], operands, {})

        return forward

    def _linearize(self, needs: Needs) -> Operator:
        """The operator from inputs and the tangents of some to the outputs' tangents."""
        seeds = {x._value: _input(self._graph, x._type) for x in compress(self._inputs, needs)}
        walk, roots = GraphPass(self._outputs[0]), [output._value for output in self._outputs]
        with changed(recording=True, tracing=self._graph):
            found = push(walk, seeds, roots)
            tangents = [found[y] if y in found else walk.zeros(y, y.type) for y in roots]
        inputs = [*self._inputs, *seeds.values()]
        return self._part(
            f"jvp of {self.operator.name}", inputs, tangents, self._graph._effects or []
        )

    def _differentiate(self, needs: Needs) -> tuple[Operator | None, list[int]]:
        """The operator from inputs and output gradients to gradients, and their positions."""
        positions = [position for position, needed in enumerate(needs) if needed]
        if self.custom is None:
            found, effects = self._derived(positions), self._graph._effects or []
        else:
            given = {i: gradient for i in positions if (gradient := self.custom[i]) is not None}
            positions, found, effects = list(given), list(given.values()), self.backward_effects
        if not found:
            return None, []
        name, inputs = f"gradient of {self.operator.name}", self._inputs + self.incoming
        return self._part(name, inputs, found, effects), positions

    def _part(
        self, name: str, inputs: list[Var], found: list[Var], effects: list[Node]
    ) -> Operator:
        program = _collect(inputs, found, effects)
        repeated = (node not in effects for node in program.nodes if node.op.side_effect)

        def without_repeats(node: Node) -> Sequence[Any] | None:
            """The forward values are computed again, but their side effects have happened."""
            if not node.op.side_effect or not next(repeated):
                return None
            if not node.op.traits.observer and node.op is not PERSISTENT_STORAGE:
                raise GradError(name, f"it would repeat the side effect of {node.op.name}")
            return node.inputs[:1]

        program = program.transform(without_repeats)
        return _Part(name, self._pipeline, inputs, found, program=program).operator

    def _derived(self, positions: list[int]) -> list[Var]:
        pairs = [
            (output, self.incoming[index])
            for index, output in enumerate(self._outputs)
            if self.operator.is_differentiable(index) and dtypes.is_inexact(output.dtype)
        ]
        with changed(recording=True, backward=None):
            loss = virtual_loss(*zip(*pairs, strict=True))
            return run_traced(self._graph, grad, loss, [self._inputs[i] for i in positions])  # type: ignore[no-any-return]


def _collect(inputs: list[Var], outputs: list[Var], effects: list[Node]) -> Program:
    values = [[var._value for var in group] for group in (inputs, outputs)]
    return collect(outputs[0].graph, values[0], values[1], effects)
