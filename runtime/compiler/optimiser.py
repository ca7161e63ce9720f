"""The step ``opt``: do less work, for results that are bit for bit the same."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..arrays.graph import CONSTANT
from ..core.dtypes import NDArray
from ..core.fields import static_key
from ..core.ndarrays import placeholder
from ..dataflow.node import Node, Value
from . import rewrites as local
from .fusion.elementwise import primitive_of
from .plan import bytes_of
from .program import (
    FUSED,
    PACKED,
    Program,
    constant,
    data_of,
    derive,
    has_constant_fields,
    operands_of,
    results,
    unpacked,
)
from .sizes import Sizes
from .user_rewrites import Rewrite, apply_rewrite

# A constant up to this size is worth keeping, even if its operands were smaller.
_SMALL_BYTES = 1 << 18


def opt(
    program: Program, *, rewrites: Sequence[Rewrite] = (), whole_graph: bool = True
) -> dict[str, Any]:
    """Simplify, then make one pass for each of the caller's `rewrites`.

    Folding constants and merging equal calls belong to `whole_graph`.
    """
    program = program.transform(_Simplifier(program, whole_graph))
    for rewrite in rewrites:
        program = apply_rewrite(program, rewrite)
        program = program.transform(_Simplifier(program, whole_graph))
    return {"program": program}


class _Simplifier:
    """One pass is enough, since a node's operands are in their final form when it is visited."""

    def __init__(self, program: Program, whole_graph: bool) -> None:
        self._whole_graph = whole_graph
        self._sizes = Sizes(program.inputs)
        self._constants: dict[Hashable, Value] = {}
        self._calls: dict[Hashable, Node] = {}

    def __call__(self, original: Node) -> Sequence[Value] | None:
        if original.op is CONSTANT:
            return [self._shared(Value(original, 0))]
        node = self._without_shape_operands(original) if original.op.shape_only else original
        if any(v.node.op is PACKED for v in operands_of(node)) and primitive_of(node):
            node = derive(node, inputs=[value and unpacked(value) for value in node.inputs])
        if not (node.op.side_effect or node.op.traits.fence or node.op is FUSED):
            if (simpler := local.simplify(node, self._sizes)) is not None:
                if (packed := local.packed(simpler, node)) is None:
                    return [simpler]
                node = packed
            if self._whole_graph and (values := self._folded(node) or self._earlier(node)):
                return values
        self._sizes.note(node)
        return None if node is original else results(node)

    def _without_shape_operands(self, node: Node) -> Node:
        """Where only a known shape is read, the value need not be computed or kept."""
        inputs = list(node.inputs)
        for position, value in enumerate(inputs):
            unread = node.op.input_at(position) in node.op.shape_only
            if unread and value is not None and self._sizes.is_settled(value):
                inputs[position] = self._shared(constant(node, placeholder(*value.type)))
        return derive(node, inputs=inputs)

    def _folded(self, node: Node) -> list[Value] | None:
        operands = list(map(data_of, node.inputs))
        pairs = zip(operands, node.inputs, strict=True)
        if any(data is None and value is not None for data, value in pairs):
            return None
        held = [data.nbytes for data in operands if data is not None and 0 not in data.strides]
        grows = any(bytes_of(type) > max([_SMALL_BYTES, *held]) for type in node.types)
        fields_are_fixed = node.op is PACKED or has_constant_fields(node)
        if (grows and not node.call.aliases) or not fields_are_fixed:
            return None
        try:
            with np.errstate(all="raise"):
                arrays = node.call.run(operands)
        except Exception:  # leave errors and floating-point warnings to be raised at run time
            return None
        return [self._shared(constant(node, array.view())) for array in arrays]

    def _earlier(self, node: Node) -> list[Value] | None:
        key = node.op.implementation, *node.inputs, static_key(node.fields)
        earlier = self._calls.setdefault(key, node)
        return None if earlier is node else results(earlier)

    def _shared(self, value: Value) -> Value:
        """The first constant with the same bits and layout."""
        data: NDArray = value.node.fields["value"]
        distinct = local.distinct_part(data)
        content = distinct.tobytes() if distinct.nbytes <= _SMALL_BYTES else value
        return self._constants.setdefault((value.type, data.strides, content), value)
