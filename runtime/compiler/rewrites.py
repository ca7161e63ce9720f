"""Local rewrites. Each finds that a node's result is, bit for bit, a value that exists already.

So ``x * 0`` and ``x - x`` stay, for the sake of NaN, and ``x + 0.0`` for that of ``-0.0``.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..eager import NDArray
from ..node import Node, Value
from ..shapes import is_static
from .calls import builtin_name, ufunc_of
from .layout import spread
from .program import SHAPE_CHECKS, data_of, operands_of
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
    neutral, positions = _NEUTRAL.get(ufunc_of(node), (0.0, ()))
    for position in positions if node.types[0].dtype.kind in "iuf" else ():
        data, other = data_of(node.inputs[position]), operands_of(node)[1 - position]
        if data is not None and (data.size == 1 or is_static(other.type.shape)):
            part = distinct_part(data)
            same = part.tobytes() == np.full(part.shape, neutral).astype(part.dtype).tobytes()
            if same and spread(part.shape) < 2:  # or it would have a say in the layout
                return other
    return None


def _undone(node: Node, sizes: Sizes) -> Value | None:
    """``-(-x)``, ``~~x`` and two transpositions that cancel."""
    inner = node.inputs[0] and node.inputs[0].node if len(node.inputs) == 1 else None
    if not inner or inner.op.implementation is not node.op.implementation:
        return None
    if builtin_name(node) == "permute_dims":
        first, second = inner.fields["axes"], node.fields["axes"]
        cancels = all(first[axis] % len(first) == index for index, axis in enumerate(second))
    else:
        involution = ufunc_of(node) in (np.negative, np.invert, np.logical_not, np.conjugate)
        cancels = involution or builtin_name(node) == "matrix_transpose"
    return inner.inputs[0] if cancels else None


def _copy(node: Node, sizes: Sizes) -> Value | None:
    """Values never change, so a copy is the value itself. Results are copied as they leave."""
    cast = builtin_name(node) == "astype" and node.fields["device"] is None
    return node.inputs[0] if cast or ufunc_of(node) is np.positive else None


def _same_shape(node: Node, sizes: Sizes) -> Value | None:
    """Giving a value the shape that it has, or checking a shape that is known."""
    name = builtin_name(node)
    spreads_plainly = name == "_spread" and (node.fields["axis"] is None or node.fields["keepdims"])
    like = name in ("_sum_like", "_reshape_like") or spreads_plainly
    if not (like or name in ("reshape", "broadcast_to") or node.op in SHAPE_CHECKS):
        return None
    if node.fields.get("copy") is True:  # which gives a row-major result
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
