"""A function's annotations for type checkers, where the reference says only `Array`.

A raw operator may take and give any value. So its input or result is typed as an array only where
its body shows that it is one, and a valid call is never refused.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from functools import partial

from ..calls import bound_arguments, called_operator
from ..model import Operator, Registry
from . import dialect
from .signature import Parameter, parameters, plain_result, result_class
from .source import Spell

_ARRAY_ATTRIBUTES = ("shape", "dtype", "ndim", "size", "T", "mT")


class _Value(IntEnum):
    """What an expression gives. Arithmetic on two of these gives the greater."""

    PLAIN = 0  # a literal or a field
    ARRAY = 1  # of the kind of the typed inputs
    UNKNOWN = 2


class Types:
    """The types of a registry's functions."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._raw: dict[int, tuple[frozenset[str], bool]] = {}

    def parameters(self, op: Operator, *, inplace: bool, spell: Spell) -> Iterator[Parameter]:
        # Each `Array` is replaced below. Spelling that name would import it.
        plain = parameters(
            op, self.registry, inplace=inplace, spell=lambda x: x if x == "Array" else spell(x)
        )
        kind = "ArrayT" if self.is_generic(op) else "Any"
        for position, each in enumerate(plain):
            if inplace and position == 0 and each.kind == "positional":
                type = spell(kind)
            elif each.name in self.arrays(op):
                generic = "Operands" if each.kind == "variadic" else "Operand"
                type = f"{spell(generic)}[{spell(kind)}]"
            elif each.name == "out" and "out" in op.variants:
                type = plain_result(op, spell(kind), spell)
                if type == spell(kind):  # as for NumPy's ufuncs, a lone one may be in a tuple
                    type += f" | {spell('tuple')}[{type}]"
            elif each.annotation.startswith("Array") and position < len(op.inputs):
                type = spell("Any")
            else:
                yield each
                continue
            yield replace(each, annotation=type + " | None" * (each.default == "None"))

    def result(self, op: Operator, spell: Spell) -> str:
        if self.is_generic(op):
            array = spell("ArrayT")
        else:
            numpy_only = not (op.inputs or op.raw or op.dialect or op.random)
            array = spell("NDArray" if numpy_only else "Any")
        name = result_class(op)
        return f"{spell(name)}[{array}]" if name else plain_result(op, array, spell)

    def arrays(self, op: Operator) -> frozenset[str]:
        """The inputs that must be arrays."""
        if op.dialect and (op.raw or op.dialect.canonize or dialect.body_code(op)):
            return frozenset()
        return self._read(op)[0] if op.raw else frozenset(each.name for each in op.inputs)

    def is_generic(self, op: Operator) -> bool:
        """Whether the results are arrays of the operands' kind. `comp_graph=` changes that."""
        if op.dialect:
            return False
        return self._read(op)[1] if op.raw else bool(op.inputs or "out" in op.variants)

    def _read(self, op: Operator) -> tuple[frozenset[str], bool]:
        if id(op) not in self._raw:
            self._raw[id(op)] = frozenset(), False  # what a recursive call sees
            if op.body:
                body = _Body(op, self)
                self._raw[id(op)] = body.arrays, bool(body.arrays) and body.gives_arrays()
        return self._raw[id(op)]


def _gives_tuple(op: Operator) -> bool:
    return len(op.outputs) > 1 or any(output.variadic for output in op.outputs)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str | bytes)


class _Body:
    """What a raw operator's body does with its inputs."""

    def __init__(self, op: Operator, types: Types) -> None:
        assert op.body
        self._op, self._types = op, types
        self._callee = partial(called_operator, types.registry, op.body)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._names = defaultdict[str, list[ast.Name]](list)
        for node in (pending := list[ast.AST]([ast.parse(op.body.source)])):
            for child in ast.iter_child_nodes(node):
                self._parents[child] = node
                pending.append(child)
            if isinstance(node, ast.Name):
                self._names[node.id].append(node)
        untyped = (x for x in op.inputs if not x.typestr and x.default in (None, "None"))
        self.arrays = frozenset(x.name for x in untyped if self._is_array(x.name, x.default))
        self._values = {each.name: _Value.PLAIN for each in op.fields}
        self._values |= {x.name: _Value.PLAIN if x.type else _Value.UNKNOWN for x in op.inputs}
        self._values |= dict.fromkeys(self.arrays, _Value.ARRAY)
        self._visited: set[str] = set()

    def gives_arrays(self) -> bool:
        if not _gives_tuple(self._op):
            return self._variable("output") is _Value.ARRAY
        assigned = [self._parents[name] for name in self._stores("output")]
        return all(isinstance(x, ast.Assign) and self._are_arrays(x.value) for x in assigned)

    def _is_array(self, name: str, default: str | None) -> bool:
        loads = (x for x in self._names[name] if isinstance(x.ctx, ast.Load))
        uses = {self._needs_array(node, optional=default is not None) for node in loads}
        return True in uses and False not in uses

    def _needs_array(self, node: ast.Name, *, optional: bool) -> bool | None:
        """True if this use needs an array, and False if it suggests another kind of value."""
        parent = self._parents[node]
        call = self._parents[parent] if isinstance(parent, ast.keyword | ast.Starred) else parent
        if isinstance(call, ast.Call) and (callee := self._callee(call)):
            argument = parent if isinstance(parent, ast.Starred) else node
            name = bound_arguments(call, callee).get(argument)
            if name not in self._types.arrays(callee):
                return False
            there = next(each for each in callee.inputs if each.name == name)
            variadic = any(x.name == node.id and x.variadic for x in self._op.inputs)
            # Else the value might also be None, or a list of arrays.
            fits = (optional or there.default is None) and there.variadic == variadic
            return fits or None
        match parent:
            case ast.Attribute(attr=attribute):
                return attribute in _ARRAY_ATTRIBUTES
            case ast.BinOp(left=left, right=right):
                return not (_is_text(left) or _is_text(right))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Invert()):
                return True
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return None if optional else False
            case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
                return True
            case ast.Subscript(value=value) | ast.Assign(value=value) | ast.AugAssign(value=value):
                return None if value is node else False
            case ast.IfExp(test=test):
                return False if test is node else None
            case ast.List() | ast.Tuple() | ast.Call(func=ast.Name(id="len")):
                return None
        return False

    def _stores(self, name: str) -> list[ast.Name]:
        return [node for node in self._names[name] if isinstance(node.ctx, ast.Store)]

    def _variable(self, name: str) -> _Value:
        """What all the assignments to a name agree on."""
        if name not in self._visited:
            self._visited.add(name)
            found = {self._values[name]} if name in self._values else set()
            for node in sorted(self._stores(name), key=lambda x: (x.lineno, x.col_offset)):
                found.add(self._assigned(node))
                self._values[name] = max(found) if len(found) == 1 else _Value.UNKNOWN
        return self._values.get(name, _Value.UNKNOWN)

    def _assigned(self, target: ast.Name) -> _Value:
        match parent := self._parents[target]:
            case ast.Assign(value=value):
                return self._value(value)
            case ast.AugAssign(value=value):
                return max(self._variable(target.id), self._value(value))
            case ast.Tuple() if isinstance(assignment := self._parents[parent], ast.Assign):
                return _Value.ARRAY if self._are_arrays(assignment.value) else _Value.UNKNOWN
        return _Value.UNKNOWN

    def _are_arrays(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Tuple | ast.List):
            return all(self._value(item) is _Value.ARRAY for item in node.elts)
        return self._called(node) is _Value.ARRAY

    def _called(self, node: ast.expr) -> _Value:
        """What each result of an operator's call is."""
        callee = self._callee(node)
        if not isinstance(node, ast.Call) or callee is None or not self._types.is_generic(callee):
            return _Value.UNKNOWN
        arrays = self._types.arrays(callee)
        operands = [each for each, name in bound_arguments(node, callee).items() if name in arrays]
        operands = [x for each in operands for x in getattr(each, "elts", [each])]
        found = max(map(self._value, operands), default=_Value.PLAIN)
        return found or _Value.UNKNOWN  # of plain values alone, it is NumPy's whatever came in

    def _value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Constant() | ast.Attribute(attr="shape" | "dtype" | "ndim" | "size"):
                return _Value.PLAIN
            case ast.Name(id=name):
                return self._variable(name)
            case (
                ast.BinOp(left=left, right=right)
                | ast.Compare(
                    left=left,
                    ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()],
                    comparators=[right],
                )
            ):
                return max(self._operand(left), self._operand(right))
            case ast.UnaryOp(op=op, operand=operand) if not isinstance(op, ast.Not):
                return self._value(operand)
            case ast.Starred(value=value) | ast.Attribute(value=value, attr="T" | "mT"):
                return self._value(value)
            case ast.IfExp(body=body, orelse=other):
                found = {self._value(body), self._value(other)}
                return max(found) if len(found) == 1 else _Value.UNKNOWN
            case ast.Subscript(value=value, slice=index):
                # A slice of an operator's several results is a tuple.
                picks_one = self._callee(value) and not isinstance(index, ast.Slice)
                return self._called(value) if picks_one else self._operand(value)
        callee = self._callee(node)
        return _Value.UNKNOWN if callee and _gives_tuple(callee) else self._called(node)

    def _operand(self, node: ast.expr) -> _Value:
        """A variadic input is a tuple, so arithmetic on it, or a slice of it, is no array."""
        variadic = self._op.inputs[-1].variadic and self._op.inputs[-1].name
        is_tuple = isinstance(node, ast.Name) and node.id == variadic
        return _Value.UNKNOWN if is_tuple else self._value(node)
