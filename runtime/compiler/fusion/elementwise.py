"""Which nodes can be fused: three kinds of primitive, and portable kernels made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ...fields import static_key
from ...graph import BACKEND, CONSTANT, Graph, GraphNode
from ...node import Node, Value
from ...shapes import is_static
from ...state import changed
from ..calls import builtin_name, has_plain_fields, kernel_of, ufunc_of
from ..capture import capture
from ..program import Program, operands_of, types_of

# From this many elements on, the work outweighs the calls.
LARGE = 1 << 12


def primitive_of(node: Node) -> Callable[..., Any] | None:
    """A ufunc, `np.where` or `np.astype`, if that is all that the node does."""
    if (ufunc := ufunc_of(node)) is not None:
        return ufunc
    if builtin_name(node) == "astype" and node.fields["device"] is None:
        dtypes = [operands_of(node)[0].type.dtype, node.types[0].dtype]
        return np.astype if all(dtype.kind in "biuf" for dtype in dtypes) else None
    if node.op.elementwise and kernel_of(node) is np.where and not node.fields:
        given = [type and type.dtype for type in (*types_of(node), *node.types)]
        return np.where if given == [np.dtype(bool), *[node.types[0].dtype] * 3] else None
    return None


class Expander:
    """Looks inside the portable kernels of element-wise operators, once for each signature."""

    def __init__(self) -> None:
        self._insides: dict[Hashable, Program | None] = {}

    def can_fuse(self, node: Node) -> bool:
        return primitive_of(node) is not None or self._inside(node) is not None

    def pays_alone(self, node: Node) -> bool:
        """Whether a node with no neighbour to join has enough inside to be a region."""
        inside = None if primitive_of(node) else self._inside(node)
        if inside is None or len(inside.op_names) < 2:
            return False
        shape: Any = node.types[0].shape
        return is_static(shape) and math.prod(shape) >= LARGE

    def expand(self, program: Program) -> Program:
        """The same program in primitives alone."""

        def rule(node: GraphNode) -> list[Value] | None:
            inside = None if primitive_of(node) else self._inside(node)
            return None if inside is None else inside.applied(operands_of(node))

        return program.transform(rule)

    def _inside(self, node: Node) -> Program | None:
        op = node.op
        if not (op.elementwise and len(node.types) == 1 and has_plain_fields(node)):
            return None
        key = (op.implementation, *types_of(node), static_key(node.fields))
        if key not in self._insides:
            self._insides[key] = None  # which is also the answer for a kernel that calls itself
            self._insides[key] = self._trace(node)
        return self._insides[key]

    def _trace(self, node: Node) -> Program | None:
        kernel = kernel_of(node)
        if kernel is None or kernel is not node.op.implementation.portable:
            return None
        graph = Graph()
        graph._effects = []
        operands = [type and graph.input(str(i), *type) for i, type in enumerate(types_of(node))]
        try:
            with changed(tracing=graph):
                (result,) = BACKEND.inline(node.op, operands, node.fields)
        except Exception:  # it needs real arrays, and gets them when it runs on its own
            return None
        inside = capture(graph, list(graph._inputs.values()), [result._value], graph._effects)
        fusible = inside.op_names and all(map(self._stands_for_numpy, inside.nodes))
        return self.expand(inside) if fusible else None

    def _stands_for_numpy(self, inner: Node) -> bool:
        """Unfused, the kernel would call NumPy, whatever is registered for an operator."""
        if inner.op is CONSTANT:
            return not inner.types[0].shape
        return builtin_name(inner) is not None and self.can_fuse(inner)
