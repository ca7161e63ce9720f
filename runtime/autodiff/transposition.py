"""Forward mode for one call, derived from its gradient formulas.

Where they are linear in the incoming gradient, their own gradient is the derivative itself. So
they are traced and differentiated once, and the calls that remain run on any kind of array.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..arrays.graph import CONSTANT, INPUT, GraphBuilder, Var
from ..arrays.passes import GraphPass
from ..core import dispatch
from ..core.builtins import builtin
from ..core.fitting import fit
from ..core.formulas import Forward
from ..core.pullback import Pullback
from ..core.shapes import ArrayType, is_static
from ..core.state import changed, expanding
from ..dataflow.node import Node, Value, ancestors
from ..errors import NoForwardError, OpError
from .linearity import NotLinear, data_inputs, require_linear


def derived_forward(pullback: Pullback, fields: Mapping[str, Any], on_host: bool) -> Forward:
    name, graph = pullback.op.name, GraphBuilder()
    _ = pullback.backward  # which raises where there is no formula
    try:
        with changed(tracing=graph, recording=True, label=None), expanding(f"jvp of {name}"):
            tangents = _transposed(pullback, fields, graph)
    except NotLinear as error:
        problem = f"its gradient formula {error}"
    except OpError as error:
        problem = f"its gradient formula cannot be traced ({error})"
    else:
        return _written_out(pullback, tangents, on_host)
    raise NoForwardError(name, f"forward mode cannot be derived, since {problem}; declare jvp=")


def _transposed(
    pullback: Pullback, fields: Mapping[str, Any], graph: GraphBuilder
) -> list[Value | None]:
    """The results' tangents, in terms of inputs such as "values 0" and "tangents 1"."""
    op, count = pullback.op, len(pullback.needs)
    types = [t and _without_symbols(t) for t in pullback.types]
    values: list[Any] = [t and graph.input(f"values {i}", *t) for i, t in enumerate(types)]
    grads = [builtin("zeros_like")(result) for result in values[count:]]
    incoming = {grads[index]._value: index for index in pullback.carrying}
    found = pullback.backward(values, grads, fields)
    walk, seeds = GraphPass(grads[0]), []
    for i in pullback.positions:
        if not pullback.is_declined(i, found[i]):
            gradient = fit(op, i, walk.accept(op.name, found[i]), values[i])
            seeds.append((gradient._value, graph.input(f"tangents {i}", *types[i])))
    require_linear([value for value, _ in seeds], incoming)
    tangents: list[Value | None] = [None] * pullback.results
    for value, tangent in walk.spread(seeds, incoming).items():
        assert isinstance(tangent, Var)
        tangents[incoming[value]] = tangent._value
    return tangents


def _without_symbols(type: ArrayType) -> ArrayType:
    """A framework's symbolic size becomes an unknown one."""
    return ArrayType(tuple(n if isinstance(n, int) else None for n in type.shape), type.dtype)


def _written_out(pullback: Pullback, outputs: Sequence[Value | None], on_host: bool) -> Forward:
    """One Python function that makes the calls on which `outputs` depend."""
    scope: dict[str, Any] = {}
    lines = ["def forward(values, tangents, zeros):"]

    def named(constant: Any) -> str:
        scope[name := f"k{len(scope)}"] = constant
        return name

    def computed(node: Node) -> list[Value | None]:
        """The operands, but for those that zeros can stand in for."""
        pairs = zip(node.inputs, data_inputs(node), strict=True)
        return [x if x and not is_static(x.type.shape) else data for x, data in pairs]

    def spelled(value: Value | None) -> str:
        if value is None:
            return "None"
        node = value.node
        if node.op is CONSTANT:
            return named(node.fields["value"])
        if node.op is not INPUT:
            return f"n{node.serial}_{value.output}"
        pool, index = node.fields["name"].split()
        item = f"{pool}[{index}]"
        if pool == "tangents" or int(index) in pullback.saves:
            return item
        return f"(zeros({named(pullback.types[int(index)])}) if {item} is None else {item})"

    for node in ancestors((value.node for value in outputs if value), computed):
        if node.op not in (INPUT, CONSTANT):
            arguments = ", ".join(
                f"zeros({named(x.type)})" if x and not needed else spelled(needed)
                for x, needed in zip(node.inputs, computed(node), strict=True)
            )
            results = ", ".join(spelled(Value(node, i)) for i in range(len(node.types)))
            if on_host and node.call.is_static and node.call.bare:
                lines.append(f"{results} = {named(node.call.bare)}({arguments})")
            else:
                lines.append(f"[{results}] = {named(_applier(node))}([{arguments}])")
    lines.append(f"return [{', '.join(map(spelled, outputs))}]")
    exec(compile("\n    ".join(lines), f"<jvp of {pullback.op.name}>", "exec"), scope)
    return scope["forward"]  # type: ignore[no-any-return]


def _applier(node: Node) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return functools.partial(dispatch.apply, node.op, fields=node.fields)
