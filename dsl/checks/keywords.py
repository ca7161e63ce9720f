"""`axis` and `random`, each of which adds a keyword to the operator's function."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from math import inf

from ..diagnostics import Problem
from ..model import Dimensions, Field, Operator, Signature, Type
from .arguments import Arguments, Given
from .code import Snippet, calls

_MOST_DIMENSIONS = 64  # NumPy's limit
_EXAMPLE = "write a signature like '(..., n) -> (..., n)'"


def read_random(given: Given, op: Operator) -> bool:
    if given.flag():
        _check_room(given, op, "rng")
    return given.flag()


def read_axis(given: Given, op: Operator) -> int:
    if type(given.value) is not int or not -_MOST_DIMENSIONS <= given.value < _MOST_DIMENSIONS:
        raise given.mistyped("the default axis, a small integer", "write axis=-1")
    _check_room(given, op, "axis")
    return given.value


def _check_room(given: Given, op: Operator, keyword: str) -> None:
    if op.dialect:
        message = f"a declaration in MegEngine's dialect cannot have {given.label}="
        raise given.refuse(Problem.WRONG_VALUE, message, "use Field, and no body or conversion")
    if any(each.name == keyword for each in (*op.parameters, *op.outputs)):
        message = f"{given.label}= adds the keyword {keyword!r}, but that name is taken"
        help = f"remove or rename the input, field or output {keyword!r}"
        raise given.refuse(Problem.RESERVED_NAME, message, help)


def check_formula(snippet: Snippet, op: Operator, callees: Mapping[str, Operator]) -> None:
    """A formula must say which draw it means, and it sees the axis last."""
    for call, name in calls(snippet, callees):
        if callees[name].random and _lacks(call, "rng"):
            problem = "without rng, so it would make a new draw"
            help = "pass rng=rng to replay this call's draw, or return the draw as an output"
            help = help if op.random else "declare random=True here too, and pass rng=rng"
        elif op.axis is not None and callees[name].axis not in (None, -1) and _lacks(call, "axis"):
            problem = f"along its default axis {callees[name].axis}, but sees the axis last"
            help = "pass axis=-1"
        else:
            continue
        message = f"{snippet.what} calls {name} {problem}"
        snippet.report(call.lineno, Problem.BAD_GRADIENT, message, help, name)


def check_body(snippet: Snippet, op: Operator, callees: Mapping[str, Operator]) -> None:
    """Warns of draws that the caller cannot seed, or that repeat one another."""
    given: set[str] = set()
    for call, name in calls(snippet, [name for name in callees if callees[name].random]):
        rng = next((ast.unparse(each.value) for each in call.keywords if each.arg == "rng"), None)
        if _lacks(call, "rng") and not op.random:
            problem = "but a caller cannot seed it, nor give it the key that JAX needs"
        elif rng in given and not (op.random and rng == "rng"):
            problem = f"with rng={rng} again, so both calls may draw the same numbers"
        else:
            given.update([rng] if rng else [])
            continue
        message = f"the body calls the random operator {name} {problem}"
        help = "declare random=True, and pass rng=rng: each call then gets a stream of its own"
        snippet.report(call.lineno, Problem.UNSEEDED, message, help, name)


def _lacks(call: ast.Call, keyword: str) -> bool:
    given = (each.value for each in call.keywords if each.arg in (keyword, None))
    return all(ast.unparse(value) == "None" for value in given)


def check_axis(op: Operator, arguments: Arguments) -> None:
    """Checks `axis` against the shape, and warns of a field that stands in for it."""
    if not arguments.sound("shape", "axis", "inputs", "params"):
        return
    if op.axis is None:
        for field in op.fields:
            _check_field(field, op, arguments)
    elif obstacle := _obstacle(op):
        arguments["axis"].report(Problem.BAD_SHAPE, f"axis= needs {obstacle[0]}", obstacle[1])


def _obstacle(op: Operator) -> tuple[str, str] | None:
    shape = op.shape
    if not isinstance(shape, Signature):
        return "a shape signature, which tells the arrays that have the axis", _EXAMPLE
    if any(group.leading and len(group.core) > 1 for group in (*shape.inputs, *shape.outputs)):
        help = "for several dimensions, move them in a raw operator"
        return "at most one dimension after each '...'", help
    sizes = {shape.inputs[position].core[0] for position in shape.along_axis[0]}
    if not sizes:
        return "an input with one dimension after '...'", _EXAMPLE
    if len(sizes) > 1:
        help = "write an input that lacks the axis without '...', as in '(..., n), (k) -> (..., n)'"
        return f"one dimension to be the axis, but inputs have {' and '.join(sorted(sizes))}", help
    return None


def _check_field(field: Field, op: Operator, arguments: Arguments) -> None:
    """vmap and Dask treat each index of the leading dimensions as a call of its own."""
    if not _names_an_axis(field):
        return
    if op.shape == "elementwise":
        core, what = 0, "shape='elementwise' treats every element alone"
    elif isinstance(op.shape, Signature) and all(group.leading for group in op.shape.outputs):
        core = max(map(_core_rank, op.shape.inputs))
        what = "the shape's '...' stands for dimensions that the kernel treats one index at a time"
    else:
        return
    if any(low < -core or high >= 0 for low, high in _ranges(field, field.type)):
        message = (
            f"the field {field.name!r} can name a leading dimension, but {what}: "
            "vmap would mix the members of a batch, and Dask would work block by block"
        )
        help = (
            "declare axis=-1 beside a signature like '(..., n) -> (..., n)' in place of the field, "
            "or give shape as a function"
        )
        span = field.location, len(field.name) + 2
        arguments.add(Problem.LEADING_AXIS, message, help, span)


def _names_an_axis(field: Field) -> bool:
    """`dim` may be a size, and `spin_axis` one of x, y and z. For those the default tells."""
    if field.name in ("axis", "axes") or (field.name, field.default) == ("dim", 0):
        return True
    negative = type(field.default) is int and field.default < 0
    return negative and bool(re.fullmatch(r"(\w+_)?(axis|axes|dims?)\d*", field.name))


def _core_rank(group: Dimensions) -> int:
    return len(group.core) if group.leading else 0


def _ranges(field: Field, kind: Type) -> Iterator[tuple[float, float]]:
    """The lowest and highest of the integers that each part of the field's type allows."""
    if kind.kind in ("int", "object"):
        yield -inf if field.min is None else field.min, inf if field.max is None else field.max
    yield from ((choice, choice) for choice in kind.choices if type(choice) is int)
    for item in kind.items:
        yield from _ranges(field, item)
