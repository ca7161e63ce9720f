"""Keeping the memory layout that eager calls give. The rounding of a sum or product follows it."""

from __future__ import annotations

import numpy as np

from ..eager import NDArray
from ..graph import GraphNode
from ..node import Value
from ..shapes import Shape
from .calls import is_view, takes_buffers, ufunc_of
from .program import PACKED, derive


def spread(shape: Shape) -> int:
    """How many dimensions have a part in the layout."""
    return len(shape) - shape.count(1)


def packed(value: Value, node: GraphNode) -> GraphNode | None:
    """What replaces `node`, whose result equals `value`; None if `value` itself will do."""
    is_fresh = takes_buffers(value.node) or value.node.op is PACKED
    if is_view(node) or is_fresh or not spread(value.type.shape):
        return None
    pack = _as_a_ufunc if ufunc_of(node) else _as_a_copy
    return derive(node, PACKED, inputs=[value], fields={"pack": pack})


def _as_a_copy(array: NDArray) -> NDArray:
    return array if array.flags.forc else array.copy(order="K")


def _as_a_ufunc(array: NDArray) -> NDArray:
    """This differs from a copy where the array is broadcast."""
    if array.flags.forc:
        return array
    result: NDArray = np.nditer([array, None]).operands[1]
    result[...] = array
    return result
