"""Which nodes can be fused: three kinds of primitive, and portable kernels made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ...arrays.graph import CONSTANT, GraphBuilder, trace_kernel
from ...core.fields import static_key
from ...core.shapes import is_static
from ...dataflow.node import Node, Value
from ..capture import capture
from ..program import Program, has_constant_fields, operands_of

# From this many elements on, arithmetic takes longer than the overhead of NumPy's calls.
LARGE = 1 << 12


def primitive_of(node: Node) -> Callable[..., Any] | None:
    """A ufunc, `np.where` or `np.astype`, if that is all that the node does."""
    if (ufunc := node.call.ufunc) is not None:
        return ufunc
    if node.op.traits.casts(node.call):
        dtypes = [operands_of(node)[0].type.dtype, node.types[0].dtype]
        return np.astype if all(dtype.kind in "biuf" for dtype in dtypes) else None
    if node.op.elementwise and node.call.pure_function is np.where and not node.fields:
        given = [type and type.dtype for type in (*node.operand_types, *node.types)]
        return np.where if given == [np.dtype(bool), *[node.types[0].dtype] * 3] else None
    return None


class Expander:
    """Looks inside the portable kernels of element-wise operators, once for each signature."""

    def __init__(self) -> None:
        self._insides: dict[Hashable, Program | None] = {}

    def can_fuse(self, node: Node) -> bool:
        return primitive_of(node) is not None or self._inside(node) is not None

    def pays_alone(self, node: Node) -> bool:
        """Whether one node is worth fusing alone: its kernel makes several calls on much data."""
        inside = None if primitive_of(node) else self._inside(node)
        if inside is None or len(inside.op_names) < 2:
            return False
        shape: Any = node.types[0].shape
        return is_static(shape) and math.prod(shape) >= LARGE

    def expand(self, program: Program) -> Program:
        """The same program in primitives alone."""

        def rule(node: Node) -> list[Value] | None:
            inside = None if primitive_of(node) else self._inside(node)
            return None if inside is None else inside.applied(operands_of(node))

        return program.transform(rule)

    def _inside(self, node: Node) -> Program | None:
        op = node.op
        if not (op.elementwise and len(node.types) == 1 and has_constant_fields(node)):
            return None
        key = (op.implementation, *node.operand_types, static_key(node.fields))
        if key not in self._insides:
            self._insides[key] = None  # stops a kernel that calls itself from recursing
            self._insides[key] = self._trace(node)
        return self._insides[key]

    def _trace(self, node: Node) -> Program | None:
        kernel = node.call.pure_function
        if kernel is None or kernel is not node.op.implementation.portable:
            return None
        graph = GraphBuilder()
        graph._effects = []
        try:
            (result,) = trace_kernel(node.call, graph)
        except Exception:  # it cannot be traced, so it runs unfused on real arrays
            return None
        inside = capture(graph, list(graph._inputs.values()), [result._value], graph._effects)
        fusible = inside.op_names and all(map(self._stands_for_numpy, inside.nodes))
        return self.expand(inside) if fusible else None

    def _stands_for_numpy(self, inner: Node) -> bool:
        """Whether it computes what the unfused kernel would, which calls NumPy directly."""
        if inner.op is CONSTANT:
            return not inner.types[0].shape
        return inner.op.stock and self.can_fuse(inner)
