"""What the text of a gradient formula shows of its linearity, which forward mode rests on.

The runtime decides, by tracing. This tells only the plain cases, for the reference.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache

from .model import Code, Formula, Operator

# Built-in operators that are linear in their first argument, and in either of their first two.
_LINEAR = frozenset(
    """astype broadcast_to conj cumulative_sum expand_dims flip imag matrix_transpose mean moveaxis
    negative permute_dims real repeat reshape roll squeeze sum take take_along_axis tile tril triu
    fft.fft fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifftn fft.ifftshift fft.ihfft fft.irfft
    fft.irfftn fft.rfft fft.rfftn linalg.diagonal
    _conj_if_complex _reshape_like _spread _sum_like _widened""".split()  # noqa: SIM905
)
_BILINEAR = frozenset({"matmul", "multiply", "tensordot", "vecdot"})


class Dependence(Enum):
    """How a value depends on the incoming gradient."""

    ZERO = auto()
    CONSTANT = auto()
    LINEAR = auto()
    UNKNOWN = auto()
    BLOCKED = auto()  # it passes through an operator that forward mode cannot


def dependence(
    formula: Formula, op: Operator, find: Callable[[str], Operator | None]
) -> Dependence:
    assert formula.code is not None
    own = {each.name for each in (*op.parameters, *op.outputs)}
    incoming = {"grad", *(f"grad_{output.name}" for output in op.outputs)} - own
    try:
        nodes = _nodes(f"({formula.code.source}\n)")
        value = next(node for node in nodes if isinstance(node, ast.expr))
        found = _Reader(incoming, find).read(value)
        traceable = all(_surely_traces(node, op, find) for node in nodes)
    except (SyntaxError, RecursionError):
        return Dependence.UNKNOWN
    return found if traceable or found is Dependence.BLOCKED else Dependence.UNKNOWN


@lru_cache(maxsize=256)
def _nodes(source: str) -> tuple[ast.AST, ...]:
    """Outermost first. Cached, as is `_names`: a table reads each formula for each framework."""
    return tuple(ast.walk(ast.parse(source)))


@lru_cache(maxsize=1024)
def _names(node: ast.AST) -> frozenset[str]:
    if isinstance(node, ast.Name):
        return frozenset([node.id])
    return frozenset().union(*map(_names, ast.iter_child_nodes(node)))


def _surely_traces(node: ast.AST, op: Operator, find: Callable[[str], Operator | None]) -> bool:
    """Forward mode traces a formula, so that must not need the data, nor a shape with no rule."""
    if isinstance(node, ast.Call):
        callee = find(name := ast.unparse(node.func))
        return callee is not None and (callee.shape is not None or name in _LINEAR)
    if isinstance(node, ast.IfExp | ast.BoolOp):
        test = node.test if isinstance(node, ast.IfExp) else node
        return _names(test) <= {field.name for field in op.fields}
    return True


def indexes_by_array(code: Code, op: Operator) -> bool:
    """Whether a formula or body of `op` has an `x[key]` whose key may hold an array."""
    source = textwrap.dedent(code.source) if code is op.body else f"({code.source}\n)"
    try:
        nodes = _nodes(source)
    except (SyntaxError, RecursionError):
        return False
    static = {"slice", *(field.name for field in op.fields)}

    def may_be_array(key: ast.AST) -> bool:
        if isinstance(key, ast.Slice | ast.Attribute):  # such as `x.ndim`
            return False
        if isinstance(key, ast.Name):
            return key.id not in static
        if isinstance(key, ast.List) and not any(isinstance(x, ast.Call) for x in key.elts):
            return True
        return any(map(may_be_array, ast.iter_child_nodes(key)))

    subscripts = (node for node in nodes if isinstance(node, ast.Subscript))
    return any(may_be_array(x.slice) for x in subscripts if not isinstance(x.value, ast.Attribute))


class _Reader:
    def __init__(self, incoming: set[str], find: Callable[[str], Operator | None]) -> None:
        self._incoming, self._find = incoming, find

    def read(self, node: ast.expr) -> Dependence:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "zeros_like":
            return Dependence.ZERO
        if not self._varies(node):
            is_zero = isinstance(node, ast.Constant) and node.value == 0
            return Dependence.ZERO if is_zero else Dependence.CONSTANT
        match node:
            case ast.Name():
                return Dependence.LINEAR
            case ast.UnaryOp(ast.USub() | ast.UAdd(), value) | ast.Attribute(value, "T" | "mT"):
                return self.read(value)
            case ast.Subscript(value, other) | ast.BinOp(value, ast.Div(), other):
                return self._scaled(value, other)
            case ast.BinOp(left, ast.Mult() | ast.MatMult(), right):
                return self._product(left, right)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._sum(left, right)
            case ast.IfExp(test, body, other) if not self._varies(test):
                found = self._sum(body, other)  # only one of them runs
                return Dependence.UNKNOWN if found is Dependence.BLOCKED else found
            case ast.Call(function, arguments, keywords):
                return self._call(ast.unparse(function), arguments, [k.value for k in keywords])
        return Dependence.UNKNOWN

    def _call(self, name: str, arguments: list[ast.expr], named: list[ast.expr]) -> Dependence:
        callee = self._find(name)
        if callee is None or any(map(self._varies, named)):
            return Dependence.UNKNOWN
        if name in _LINEAR:
            return self._scaled(*arguments)
        if name in _BILINEAR and len(arguments) == 2:
            return self._product(*arguments)
        if name == "where" and len(arguments) == 3 and not self._varies(arguments[0]):
            return self._sum(*arguments[1:])
        pairs = zip(callee.inputs, arguments, strict=False)
        moved = {i.name for i, x in pairs if not i.shape_only and self.read(x) is Dependence.LINEAR}
        return Dependence.BLOCKED if moved and _blocks(callee, moved) else Dependence.UNKNOWN

    def _varies(self, node: ast.expr) -> bool:
        return not self._incoming.isdisjoint(_names(node))

    def _scaled(self, value: ast.expr, *constants: ast.expr) -> Dependence:
        return Dependence.UNKNOWN if any(map(self._varies, constants)) else self.read(value)

    def _product(self, left: ast.expr, right: ast.expr) -> Dependence:
        return self._scaled(left, right) if self._varies(left) else self.read(right)

    def _sum(self, *terms: ast.expr) -> Dependence:
        found = set(map(self.read, terms)) - {Dependence.ZERO}
        if Dependence.BLOCKED in found:
            return Dependence.BLOCKED
        return Dependence.LINEAR if found == {Dependence.LINEAR} else Dependence.UNKNOWN


def _blocks(callee: Operator, moved: set[str]) -> bool:
    """Whether its kernel is opaque and has no formula, as a backward kernel's usually has not."""
    opaque = bool(callee.kernels) and all(kernel.portable is False for kernel in callee.kernels)
    return opaque and not moved <= callee.inputs_with_formula
