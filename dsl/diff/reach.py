"""How an operator's bodies and formulas use the other operators of its library.

A private operator is no part of the interface, but its limits are those of whatever calls it.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from ..calls import bound_arguments, called_operator, dotted
from ..dtype_names import NAMES, accepted
from ..model import Code, Operator, OutDType, Registry

_Names = frozenset[str]
_NONE: _Names = frozenset()


@dataclass(frozen=True, slots=True)
class Use:
    """One call.

    For each parameter that is given, `origins` has the caller's parameters that decide its dtype,
    or a field's value. `by_dtype` says that a test of a dtype decides whether the call is made.
    """

    callee: Operator
    origins: Mapping[str, _Names]
    by_dtype: bool


class Reach:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._dtypes: dict[tuple[str, str], _Names] = {}

    def body_uses(self, op: Operator) -> list[Use]:
        return self._uses(op, op.body, {}) if op.body else []

    def derivative_uses(self, op: Operator) -> list[Use]:
        """Gradients and results count as having the dtype of the inputs that a formula serves.

        A tangent has that of its input.
        """
        tangents = {f"tangent_{each.name}": frozenset([each.name]) for each in op.inputs}
        given = [(x.code, dict.fromkeys(x.reads, frozenset(x.inputs))) for x in op.formulas or ()]
        given += [(x.code, tangents) for x in op.jvp or ()]
        return [use for code, names in given if code for use in self._uses(op, code, names)]

    def dtypes(self, op: Operator, input: str) -> _Names:
        """The dtypes of this input that neither `op` nor an operator in its body refuses."""
        key = op.name, input
        if key not in self._dtypes:
            self._dtypes[key] = frozenset(accepted(op, input))  # what a recursive call sees
            self._dtypes[key] &= self.accepted(self.body_uses(op), input)
        return self._dtypes[key]

    def accepted(self, uses: list[Use], input: str) -> _Names:
        """The dtypes of the caller's input that all take, of the calls made for any dtype."""
        return frozenset(NAMES).intersection(*self._limits(uses, input, by_dtype=False))

    def chosen(self, uses: list[Use], input: str) -> _Names:
        """The dtypes that one takes, of the calls among which a dtype chooses."""
        return _NONE.union(*self._limits(uses, input, by_dtype=True))

    def _limits(self, uses: list[Use], input: str, *, by_dtype: bool) -> Iterator[_Names]:
        for use in uses:
            for each in use.callee.inputs if use.by_dtype == by_dtype else ():
                if input in use.origins.get(each.name, ()):
                    yield self.dtypes(use.callee, each.name)

    def _uses(self, op: Operator, code: Code, given: Mapping[str, _Names]) -> list[Use]:
        if self.registry.ops.keys().isdisjoint(code.operators):
            return []
        return list(_Flow(self.registry, op, code, given).uses())


class _Flow:
    """Follows each parameter through the statements of one piece of code, in their order."""

    def __init__(
        self, registry: Registry, op: Operator, code: Code, given: Mapping[str, _Names]
    ) -> None:
        self._registry, self._code = registry, code
        self._callee = partial(called_operator, registry, code)
        self._inputs = frozenset(each.name for each in op.inputs)
        self._names = {**given, **{each.name: frozenset([each.name]) for each in op.parameters}}
        self._from_dtypes = {"dtype"}  # the names and attributes whose value follows from a dtype

    def uses(self) -> Iterator[Use]:
        return self._walk(ast.parse(self._code.source.strip()), branch=False, by_dtype=False)

    def _walk(self, node: ast.AST, *, branch: bool, by_dtype: bool) -> Iterator[Use]:
        test = getattr(node, "test", None) or getattr(node, "subject", None)
        branch = branch or test is not None or isinstance(node, ast.For | ast.Try)
        by_dtype = by_dtype or (test is not None and self._reads_dtype(test))
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
            self._assign([loop.target], loop.iter, keep=True)
        if isinstance(node, ast.arg):  # of a nested function, which may be given any input
            self._names[node.arg] = self._inputs
        for child in ast.iter_child_nodes(node):
            yield from self._walk(child, branch=branch, by_dtype=by_dtype)
        match node:
            case ast.Call() if (callee := self._callee(node)) and callee.name in self._registry.ops:
                yield Use(callee, self._arguments(node, callee), by_dtype)
            case ast.Assign(targets=targets, value=value):
                self._assign(targets, value, keep=branch)
            case ast.AugAssign(target=target, value=value):
                self._assign([target], value, keep=True)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._assign([target], value, keep=branch)

    def _assign(self, targets: list[ast.expr], value: ast.expr, *, keep: bool) -> None:
        """With `keep`, a name may still hold what it held."""
        found: dict[str, _Names] = {}
        for target in targets:
            parts, values = getattr(target, "elts", [target]), getattr(value, "elts", [])
            values = values if len(values) == len(parts) > 1 else [value] * len(parts)
            found |= {dotted(x): self._origins(y) for x, y in zip(parts, values, strict=True)}
        for name, origins in found.items():
            self._names[name] = origins | self._names.get(name, _NONE) if keep else origins
        if self._reads_dtype(value):
            self._from_dtypes.update(found)

    def _reads_dtype(self, node: ast.AST) -> bool:
        words = (getattr(each, "attr", None) or dotted(each) for each in ast.walk(node))
        return not self._from_dtypes.isdisjoint(words)

    def _arguments(self, call: ast.Call, callee: Operator) -> dict[str, _Names]:
        found = defaultdict[str, _Names](frozenset)
        for argument, name in bound_arguments(call, callee).items():
            found[name] |= self._origins(argument)
        return dict(found)

    def _origins(self, node: ast.AST) -> _Names:
        match node:
            case ast.Name(id=name):
                return self._names.get(name, _NONE)
            case ast.Compare() | ast.Attribute(attr="shape" | "ndim" | "size"):
                return _NONE
            case ast.Call(func=ast.Name(id="len" | "range")):
                return _NONE
            case ast.Subscript(value=value):
                return self._origins(value)
            case ast.IfExp(body=body, orelse=other):
                return self._origins(body) | self._origins(other)
            case ast.Call() if callee := self._callee(node):
                given = self._arguments(node, callee)
                return _NONE.union(*(given.get(name, _NONE) for name in _decisive(callee, given)))
            case ast.Call(func=ast.Attribute(attr="astype"), args=[dtype, *_]):
                return self._origins(dtype)
        return _NONE.union(*map(self._origins, ast.iter_child_nodes(node)))


def _decisive(op: Operator, given: Mapping[str, _Names]) -> list[str]:
    """The parameters from which a call's results take their dtype."""
    if "dtype" in given:
        return ["dtype"]
    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else ()
    if fixed := [rule for rule in rules if isinstance(rule, OutDType)]:
        return [rule.name for rule in fixed if rule.kind == "input"]
    masks = {name for group in op.dtypes if group.accepts == ("bool",) for name in group.inputs}
    return [each.name for each in op.inputs if each.name not in masks]
