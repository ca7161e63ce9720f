"""Local rewrites. Each finds that a node's result is, bit for bit, a value that exists already.

So ``x * 0`` and ``x - x`` stay, for the sake of NaN, and ``x + 0.0`` for that of ``-0.0``.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..core.dtypes import NDArray
from ..core.shapes import is_static, wide_dimensions
from ..dataflow.node import Node, Value
from .program import PACKED, data_of, derive, operands_of, takes_buffers
from .sizes import Sizes


def simplify(node: Node, sizes: Sizes) -> Value | None:
    if len(node.types) == 1:
        for rewrite in _REWRITES:
            if (value := rewrite(node, sizes)) is not None and value.type == node.types[0]:
                return value
    return None


# For each ufunc, the operand that changes nothing, and the positions where it may stand.
_NEUTRAL: dict[np.ufunc | None, tuple[float, tuple[int, ...]]] = {
    np.add: (-0.0, (1, 0)),
    np.subtract: (0.0, (1,)),
    np.multiply: (1.0, (1, 0)),
    np.divide: (1.0, (1,)),
}


def _neutral_operand(node: Node, sizes: Sizes) -> Value | None:
    """``x * 1`` and the like. A complex product would turn an infinity into NaN."""
    neutral, positions = _NEUTRAL.get(node.call.ufunc, (0.0, ()))
    for position in positions if node.types[0].dtype.kind in "iuf" else ():
        data, other = data_of(node.inputs[position]), operands_of(node)[1 - position]
        if data is not None and (data.size == 1 or is_static(other.type.shape)):
            part = distinct_part(data)
            same = part.tobytes() == np.full(part.shape, neutral).astype(part.dtype).tobytes()
            if same and wide_dimensions(part.shape) < 2:  # else it would affect the result's layout
                return other
    return None


def _undone(node: Node, sizes: Sizes) -> Value | None:
    """``-(-x)``, ``~~x`` and two transpositions that cancel."""
    inner = node.inputs[0] and node.inputs[0].node if len(node.inputs) == 1 else None
    if not inner or inner.op.implementation is not node.op.implementation:
        return None
    involution = node.call.ufunc in (np.negative, np.invert, np.logical_not, np.conjugate)
    cancels = involution or node.op.traits.undoes(node.call, inner.call)
    return inner.inputs[0] if cancels else None


def _copy(node: Node, sizes: Sizes) -> Value | None:
    """Values never change, so a copy is the value itself. Results are copied as they leave."""
    cast = node.op.traits.casts(node.call)
    return node.inputs[0] if cast or node.call.ufunc is np.positive else None


def _same_shape(node: Node, sizes: Sizes) -> Value | None:
    """Giving a value the shape that it has, or checking a shape that is known."""
    if not (node.op.traits.reshapes(node.call) and node.call.aliases):  # a copy is row-major
        return None
    value, *others = operands_of(node)
    same = sizes.equal(value, others[0]) if others else is_static(value.type.shape)
    return value if same else None


_REWRITES: tuple[Callable[[Node, Sizes], Value | None], ...] = (
    _neutral_operand,
    _undone,
    _copy,
    _same_shape,
)


def distinct_part(data: NDArray) -> NDArray:
    """An array without the repeats that broadcasting made."""
    return data[(*[slice(None if stride else 1) for stride in data.strides], ...)]


def packed(value: Value, node: Node) -> Node | None:
    """What replaces `node`, whose result equals `value`; None if `value` itself will do.

    It keeps the memory layout of the eager call, which decides how a later sum or product rounds.
    """
    is_fresh = takes_buffers(value.node) or value.node.op is PACKED
    if node.call.aliases or is_fresh or not wide_dimensions(value.type.shape):
        return None
    pack = _as_a_ufunc if node.call.ufunc else _as_a_copy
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
