"""`inputs`, and the arguments that say more about each: `shape_only` and `domain`."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

from ..diagnostics import Problem
from ..model import Input, Operator, Type
from . import prose
from .arguments import Arguments, Given, read_all, shown
from .code import parse
from .fields import convert, plain, spelt_type
from .interface import input_names
from .names import Namespace, identifier

SHARED_SCALAR = "_mgb.SharedScalar"


def read_inputs(given: Given, parameters: Namespace, *, raw: bool) -> tuple[Input, ...]:
    inputs: list[Input] = []

    def read(item: Given) -> None:
        id, doc, arguments = prose.documented(item)
        name = identifier(id, "input", id.string().removeprefix("*"))
        parameters.claim(name, "an input", id)
        variadic = id.value != name
        typestr = arguments and arguments.read("typestr", Given.string, None)
        default = arguments.read("default", _read_default, None) if arguments else None
        if arguments and arguments.has("default"):
            default = default or "None"
        if variadic and item is not items[-1]:
            message = f"the variadic input {id.value!r} must be the last"
            id.report(Problem.PARAMETER_ORDER, message, "move it to the end of inputs")
        elif variadic and default is not None:
            message = f"the variadic input {id.value!r} cannot have a default"
            id.report(Problem.BAD_DEFAULT, message, "remove it: giving nothing is already allowed")
        elif not variadic and default is None and inputs and inputs[-1].default is not None:
            message = f"the input {name!r} has no default, but follows {inputs[-1].name!r}"
            help = "give it a default, or move it before the inputs that have one"
            id.report(Problem.PARAMETER_ORDER, f"{message}, which has one", help)
        type = _annotation(typestr, default) if raw and typestr else None
        inputs.append(Input(name, id.location, doc, variadic, default, typestr or None, type))

    items = given.items()
    read_all(items, read)
    return tuple(inputs)


def _read_default(given: Given) -> str:
    """Source text for a default that is itself source text, or a number."""
    value = plain(given.value)
    if type(value) in (bool, int, float):
        value = shown(value) if type(value) is int and abs(value) > 10**400 else repr(value)
    elif not isinstance(value, str):
        raise given.mistyped("source text or a number", f"put it in quotes: {shown(shown(value))}")
    try:
        tree = parse(value.strip(), "eval").tree
        text = ast.unparse(tree)
        _evaluate(text)
    except (SyntaxError, ValueError, TypeError):
        message = f"the default {shown(value)} is not a Python literal"
        help = f"a default is source text: a literal, inf, nan or {SHARED_SCALAR}(literal)"
        if value.isidentifier() or not value.strip():
            help = f"a default is source text, so a string needs its own quotes: {repr(value)!r}"
        raise given.refuse(Problem.BAD_DEFAULT, message, help) from None
    return text


class _NamedNumbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(float(node.id)) if node.id in ("inf", "nan") else node


def _evaluate(default: str) -> Any:
    node = ast.parse(default, mode="eval").body
    if isinstance(node, ast.Call) and ast.unparse(node.func) == SHARED_SCALAR and not node.keywords:
        (node,) = node.args
    return ast.literal_eval(_NamedNumbers().visit(node))


def _annotation(typestr: str, default: str | None) -> Type | None:
    """The type that `typestr` spells, unless the default shows that it means more."""
    type = spelt_type(typestr)
    if type is None or default is None:
        return type
    if default.startswith(SHARED_SCALAR):
        return None
    try:
        convert(_evaluate(default), type)
    except (ValueError, OverflowError):
        items = type.items if type.kind == "union" else (type,)
        return Type("union", (*items, Type("none"))) if default == "None" else None
    return type


def annotate_inputs(arguments: Arguments, op: Operator) -> tuple[Input, ...]:
    """The inputs, with what `shape_only` and `domain` say of them."""
    shape_only: set[str] = set()
    arguments.read("shape_only", lambda it: it.each(lambda k: input_names(k, op, shape_only)), ())
    domains = arguments.read("domain", lambda given: _read_domains(given, op), None) or {}
    return tuple(
        replace(each, shape_only=each.name in shape_only, domain=domains.get(each.name))
        for each in op.inputs
    )


def read_surrogate(given: Given, op: Operator) -> tuple[str, ...]:
    """`True` stands for all the inputs."""
    if isinstance(given.value, bool):
        return tuple(each.name for each in op.inputs if given.value)
    if not isinstance(given.value, (list, tuple)):
        raise given.mistyped("True, or a list of inputs")
    seen: set[str] = set()
    return sum(given.each(lambda key: input_names(key, op, seen)), ())


def _read_domains(given: Given, op: Operator) -> dict[str, tuple[float, float]]:
    if isinstance(given.value, (list, tuple)):
        return dict.fromkeys((each.name for each in op.inputs), _read_range(given))
    seen: set[str] = set()
    entries = read_all(
        given.entries(), lambda entry: (input_names(entry[0], op, seen), _read_range(entry[1]))
    )
    return {name: bounds for names, bounds in entries for name in names}


def _read_range(given: Given) -> tuple[float, float]:
    low, high = (plain(item.value) for item in given.pair("(low, high)"))
    if not all(type(each) in (int, float) and abs(each) <= 1e308 for each in (low, high)):
        raise given.mistyped("two finite numbers (low, high)")
    if low > high:
        message = f"the range {shown(given.value)} is empty"
        raise given.refuse(Problem.WRONG_VALUE, message, "write the lower bound first")
    return float(low), float(high)
