"""`shape`: "elementwise", a signature or a function."""

from __future__ import annotations

import ast
import itertools
import keyword
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from ..diagnostics import Problem, closest, counted, suggest
from ..model import Dimensions, Operator, Signature, SpecCallable
from .arguments import Given, Refused, shown
from .code import parse
from .fields import is_integer
from .interface import check_output_count, output_count
from .kernels import read_rule

_EXAMPLE = "a signature reads like '(..., m, k), (..., k, n) -> (..., m, n)'"
_ARITHMETIC = (
    *(ast.Expression, ast.Name, ast.Load, ast.BinOp, ast.UnaryOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub),
)


class _Malformed(Exception):
    """A signature's text is wrong. The arguments are the problem and, perhaps, help."""


def read_shape(
    given: Given, op: Operator, file: str
) -> Literal["elementwise"] | Signature | SpecCallable:
    if callable(given.value):
        return read_rule(given, op, file, "shape")
    if not isinstance(given.value, str):
        raise given.mistyped("'elementwise', a signature or a function", _EXAMPLE)
    if given.value != "elementwise":
        return _read_signature(given, op)
    if not op.inputs and given.owner.sound("inputs"):
        raise _refuse(given, "is 'elementwise', but there is no input", "give a function")
    return "elementwise"


def _refuse(given: Given, problem: str, help: str = _EXAMPLE, word: str = "") -> Refused:
    return given.refuse(Problem.BAD_SHAPE, f"the shape {problem}", help, word)


def _read_signature(given: Given, op: Operator) -> Signature:
    text = " ".join(given.string().split())
    if text.count("->") != 1:
        help = "did you mean 'elementwise'?" if closest(text, ["elementwise"]) else _EXAMPLE
        raise _refuse(given, f"{shown(text)} is not a signature with one '->'", help)
    try:
        inputs, outputs = map(_groups, text.split("->"))
        outputs, bounds = _take_bounds(outputs) if "<=" in text else (outputs, {})
    except _Malformed as error:
        raise _refuse(given, *error.args) from None
    arguments = given.owner
    if arguments.sound("inputs") and len(inputs) != len(op.inputs):
        found, needed = counted(len(inputs), "group"), counted(len(op.inputs), "input")
        problem = f"has {found} before '->', but the operator has {needed}"
        help = "write one group for each input; () is a scalar"
        raise _refuse(given, problem, help if op.inputs else "start it with '->'")
    if output_count(op) is None:
        raise _refuse(given, "cannot tell how many outputs there are", "give a function")
    check_output_count(given, op, len(outputs), "output group")

    fields = {field.name: field for field in op.fields}
    bound = [size for group in inputs for size in group.core if not size.isdigit()]
    for size in bound:
        if not _is_name(size):
            problem = f"has {shown(size)} in an input, where only a name or a number may stand"
            raise _refuse(given, problem, "only outputs may do arithmetic or have a bound")
        if size in fields:
            problem = f"has an input dimension {size!r}, which is also a field's name"
            raise _refuse(given, problem, "rename the dimension", size)
    if any(group.leading for group in outputs) and not any(group.leading for group in inputs):
        raise _refuse(given, "has '...' in an output, but in no input")
    known = [*bound, *(name for name, field in fields.items() if is_integer(field.type))]
    sizes = [*(x for group in outputs for x in group.core if x not in bounds), *bounds.values()]
    used = {name for size in sizes for name in parse(size, "eval").free}
    for name in bounds:
        if name in bound or name in fields:
            problem = f"bounds {name!r}, which is already an input's dimension or a field"
            raise _refuse(given, problem, "give the bounded size a name of its own", name)
        if name in used:
            problem = f"computes with {name!r}, which only the kernel's result tells"
            raise _refuse(given, problem, "a bounded size stands alone: bound the other one too")
        if any(group.leading for group in inputs):
            problem = f"has both '...' and the bounded size {name!r}"
            raise _refuse(given, problem, "each item would have a size of its own: remove '...'")
    for name in sorted(used.difference(known)) if arguments.sound("params") else ():
        problem = f"has a dimension {name!r} that no input binds"
        help = suggest(name, known, "use a dimension of an input, or an integer field")
        if name in fields:
            problem, help = (
                f"uses the field {name!r}, which is not always an int",
                "give a function",
            )
        given.report(Problem.BAD_SHAPE, f"the shape {problem}", help, name)
    return Signature(text, inputs, outputs, tuple(bounds.items()))


def _take_bounds(outputs: Sequence[Dimensions]) -> tuple[tuple[Dimensions, ...], dict[str, str]]:
    """The outputs with only `k` for each `k <= n`, and the bounds in order of first appearance."""
    split = [[size.partition(" <= ") for size in group.core] for group in outputs]
    bounds: dict[str, str] = {}
    for name, _, bound in itertools.chain(*split):
        if bound and bounds.setdefault(name, bound) != bound:
            raise _Malformed(f"gives {name!r} two bounds", f"write only {name} the second time")
    groups = tuple(
        Dimensions(group.leading, tuple(name for name, _, _ in sizes))
        for group, sizes in zip(outputs, split, strict=True)
    )
    return groups, {name: bounds[name] for x in groups for name in x.core if name in bounds}


@lru_cache(maxsize=1024)
def _groups(side: str) -> tuple[Dimensions, ...]:
    groups = []
    for group in _split(side):
        if not (group.startswith("(") and group.endswith(")")):
            raise _Malformed(f"has {shown(group)} where a group in parentheses belongs")
        sizes = _split(group[1:-1])
        leading = sizes[:1] == ["..."]
        groups.append(Dimensions(leading, tuple(map(_size, sizes[leading:]))))
    return tuple(groups)


def _split(text: str) -> list[str]:
    """At the commas outside parentheses. The last may have nothing after it."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(r"[(),]", text):
        depth += {"(": 1, ")": -1, ",": 0}[match[0]]
        if match[0] == "," and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return parts + [last] if (last := text[start:].strip()) else parts


def _is_name(size: str) -> bool:
    return size.isidentifier() and not keyword.iskeyword(size) and not size.startswith("__")


def _size(text: str) -> str:
    if text == "...":
        raise _Malformed("has '...' after another dimension", "'...' comes first in a group")
    if "<" in text or ">" in text:
        name, _, bound = map(str.strip, text.partition("<="))
        if not _is_name(name) or not bound or "<" in bound:
            help = "a size that depends on the data is a new name with a bound: (k <= n)"
            raise _Malformed(f"has a dimension {shown(text)} that is not a bounded size", help)
        return f"{_size(name)} <= {_size(bound)}"
    try:
        parsed = parse(text, "eval")
    except SyntaxError as error:
        raise _Malformed(f"has a dimension {shown(text)} that is invalid: {error.msg}") from None
    for node in parsed.nodes:
        if not (
            type(node.value) is int if isinstance(node, ast.Constant) else type(node) in _ARITHMETIC
        ):
            help = "a dimension is made of names, whole numbers and + - * // % **"
            raise _Malformed(f"has a dimension {shown(text)} that is not an integer", help)
    if not parsed.free and text.startswith("-"):
        raise _Malformed(f"has the negative dimension {text}", "for any size, give a function")
    return parsed.normalised
