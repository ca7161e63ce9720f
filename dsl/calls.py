"""Reading a call of an operator in a body or a formula."""

from __future__ import annotations

import ast

from .model import Code, Operator, Registry
from .registry_json import builtin_registry


def dotted(node: ast.AST) -> str:
    """The text of `name` or `name.attribute`, and "" for anything else."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=name), attr=attribute):
            return f"{name}.{attribute}"
    return ""


def called_operator(registry: Registry, code: Code, node: ast.AST) -> Operator | None:
    """The operator that this node of `code` calls, if it is such a call."""
    name = dotted(node.func) if isinstance(node, ast.Call) else ""
    if name not in code.operators:
        return None
    return registry.ops.get(name) or builtin_registry().ops.get(name)


def bound_arguments(call: ast.Call, callee: Operator) -> dict[ast.expr, str]:
    """Each argument, with the name of the parameter that it goes to."""
    names = [each.name for each in callee.inputs]
    if names and callee.inputs[-1].variadic:
        names += names[-1:] * len(call.args)
    names += [field.name for field in callee.fields if field.positional]
    positional = dict(zip(call.args, names, strict=False))
    return positional | {each.value: each.arg for each in call.keywords if each.arg}
