"""Establishing that traced formulas are linear in the incoming gradient.

Each step that the gradient passes through must be linear in it: by that operator's own formulas,
which must not depend on what they differentiate, and by its values. Formulas alone would not do,
since those of `floor`, or of a straight-through estimator, are constant too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..arrays.graph import CONSTANT
from ..core.dtypes import NDArray, is_inexact
from ..core.ndarrays import finfo
from ..core.primitive import Primitive
from ..core.rules import host_dtype
from ..core.shapes import ArrayType
from ..dataflow.node import Node, Value, ancestors
from ..errors import OpError

_SAMPLE_SIZE = 8


class NotLinear(Exception):
    """Says what the formulas do that forward mode cannot be derived from."""


def require_linear(outputs: Sequence[Value], incoming: Collection[Value]) -> None:
    varying, zero = set(incoming), set[Value]()
    for node in ancestors((value.node for value in outputs), data_inputs):
        results = {Value(node, index) for index in range(len(node.types))} - varying
        if not varying.isdisjoint(data_inputs(node)):
            _require_linear_step(node, varying, zero)
            varying |= results
        elif _gives_zeros(node, zero):
            zero |= results
    if not all(value in varying or value in zero for value in outputs):
        raise NotLinear("gives a value that does not depend on the gradient")


def data_inputs(node: Node) -> list[Value | None]:
    """The operands, with None for each of which only the type is read."""
    op = node.op
    return [None if op.input_at(i) in op.shape_only else x for i, x in enumerate(node.inputs)]


def _require_linear_step(node: Node, varying: Collection[Value], zero: Collection[Value]) -> None:
    call, op, operands = node.call, node.op, data_inputs(node)
    problem = NotLinear(f"passes the gradient to {op.name}, which is not linear in it")
    moved = tuple(x in varying for x in operands)
    pullback = call.pullback(moved)
    if not all(call.flows[position] for position in pullback.positions):
        raise problem
    if len(pullback.carrying) < pullback.results or op.side_effect or not node.recorded:
        raise problem
    try:
        _ = pullback.backward
    except OpError:
        raise NotLinear(f"passes the gradient to {op.name}, which has no gradient for it") from None
    read = op.gradient.depends_on(moved, pullback.results)
    if any(position >= len(moved) or moved[position] for position in read):
        raise problem
    if op.stock and not op.elementwise:
        # An operand that is no coefficient is added, or placed beside the gradient.
        added = [
            x for i, x in enumerate(operands) if call.flows[i] and not moved[i] and i not in read
        ]
        if op.traits.offsets(call) or not all(x in zero for x in added):
            raise problem
    elif not _seems_linear(
        node, moved, {i for i, x in enumerate(operands) if x in zero and not moved[i]}
    ):
        raise problem


def _gives_zeros(node: Node, zero: Collection[Value]) -> bool:
    if node.op is CONSTANT:
        return is_inexact(node.types[0].dtype) and not node.fields["value"].any()
    if node.op.traits.zeros(node.call):
        return is_inexact(node.types[0].dtype)
    if not (node.op.stock and any(x in zero for x in data_inputs(node))):
        return False
    try:
        _require_linear_step(node, zero, zero)
    except NotLinear:
        return False
    return True


def _seems_linear(node: Node, moved: Sequence[bool], zero: Collection[int]) -> bool:
    """Whether the kernel's results scale and add with the moved operands, on random values."""
    rng = np.random.default_rng(0)
    types = [t and _sample_type(node.op, t) for t in node.operand_types]
    types[: node.op.random] = node.operand_types[: node.op.random]  # a seed keeps its shape
    positions = [i for i, moves in enumerate(moved) if moves]

    def draw(low: float, high: float) -> list[Any]:
        return [t and _sample(rng, t, i in zero, low, high) for i, t in enumerate(types)]

    tame, wide, first, second = draw(0.25, 1), draw(-8, 8), draw(-1, 1), draw(-1, 1)
    large = 2.0 ** min(finfo(first[i].dtype).maxexp // 4 for i in positions)

    def run(others: Sequence[Any], a: float, b: float = 0) -> Sequence[NDArray]:
        """The results where the moved operands are `a * first + b * second`."""
        arrays = list(others)
        for i in positions:
            arrays[i] = np.asarray(a * first[i] + b * second[i], first[i].dtype)
        return node.call.on(types).run(arrays)

    def scales_and_adds(others: Sequence[Any]) -> bool:
        # Rounding does not disturb a power of two, however ill-conditioned the operator is. The
        # factors show a kink, a bound or a threshold. A sum is rounded, but shows a median.
        runs = [run(others, *ab) for ab in [(1,), (-large,), (1 / large,), (0, 1), (1, 1)]]
        return all(
            _agree(y, grown / -large) and _agree(y / large, shrunk) and _agree(y + z, both, 1 / 16)
            for y, grown, shrunk, z, both in zip(*runs, strict=True)
        )

    # A fault may show only for other operands of another sign or size, or for integers other than
    # 0. Those may also lie outside the kernel's domain, which says nothing.
    with np.errstate(all="ignore"):
        with contextlib.suppress(OpError):
            if any(y[np.isfinite(y)].any() for y in run(wide, 0)):
                return False
        with contextlib.suppress(OpError):
            if (ones := _with_integer_ones(tame)) and not scales_and_adds(ones):
                return False
        try:
            return scales_and_adds(tame)
        except OpError as error:
            problem = f"passes the gradient to {node.op.name}, which could not be tried ({error})"
            raise NotLinear(problem) from None


def _with_integer_ones(arrays: Sequence[Any]) -> list[Any] | None:
    """None if there is no integer, or if an axis is too short for the index 1."""
    integral = [x is not None and x.dtype.kind in "iu" for x in arrays]
    sizes = [size for x in arrays if x is not None and is_inexact(x.dtype) for size in x.shape]
    if not any(integral) or min(sizes, default=2) < 2:
        return None
    return [np.ones_like(x) if one else x for x, one in zip(arrays, integral, strict=True)]


def _sample_type(op: Primitive, type: ArrayType) -> ArrayType:
    sizes = (_SAMPLE_SIZE if size is None else size for size in type.shape)
    shape = (_SAMPLE_SIZE,) if op.elementwise else tuple(sizes)
    return ArrayType(shape, host_dtype(op, type.dtype))


def _sample(
    rng: np.random.Generator, type: ArrayType, zero: bool, low: float, high: float
) -> NDArray:
    if type.dtype.kind == "b" and not zero:
        return np.resize([True, False], type.shape)
    if zero or not is_inexact(type.dtype):  # 0 is the one index that is always in bounds
        return np.zeros(*type)
    real, imaginary = rng.uniform(low, high, np.array([2, *type.shape]))
    return np.asarray(real + 1j * imaginary if type.dtype.kind == "c" else real, type.dtype)


def _agree(expected: NDArray, found: NDArray, tolerance: float = 0) -> bool:
    finite = np.isfinite(expected) & np.isfinite(found)
    if not finite.any():
        return not finite.size
    limits = finfo(expected.dtype)
    size = max(np.abs(expected[finite]).max(), limits.smallest_normal)
    error = np.abs(found[finite] - expected[finite]).max()
    return bool(error <= max(tolerance, 16 * limits.eps) * size)
