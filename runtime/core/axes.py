"""The keyword ``axis``. It is moved last around a call, so nothing below this knows of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import ShapeError, blame
from .backends import as_numpy, is_host_data
from .builtins import builtin
from .fields import Field
from .primitive import Primitive

AXIS = Field("axis", int)


class Axis(NamedTuple):
    """The positions of the declared inputs, and of the outputs, that have the axis."""

    inputs: Collection[int]
    outputs: Collection[int]


NO_AXIS = Axis((), ())


def apply_along(
    op: Primitive,
    having: Axis,
    axis: int,
    apply: Callable[[list[Any]], Sequence[Any]],
    operands: Sequence[Any],
) -> tuple[Any, ...]:
    """As for a gufunc, `axis` counts in each array's own dimensions."""
    moved = list(operands)
    for position, operand in enumerate(operands):
        # A seed is no declared input, and the members of a variadic one count as the last.
        declared = min(position, len(op.inputs) - 1) - op.random
        if operand is not None and declared in having.inputs:
            moved[position] = _moved(op, op.label(position), operand, axis, -1)
    try:
        results = apply(moved)
    except ShapeError as error:
        error.add_note(f"These are the shapes after axis {axis} has been moved last.")
        raise
    return tuple(
        _moved(op, "the result", result, -1, axis) if index in having.outputs else result
        for index, result in enumerate(results)
    )


def _moved(op: Primitive, label: str, array: Any, source: int, destination: int) -> Any:
    if on_host := is_host_data(array):
        array = as_numpy(op.name, label, array)
    rank = array.ndim
    axis = destination if source == -1 else source  # the one that the caller gave
    if not -rank <= axis < rank:
        raise blame(op.name, np.exceptions.AxisError(axis, rank, label), ShapeError)
    if source % rank == destination % rank:
        return array
    return (np.moveaxis if on_host else builtin("moveaxis"))(array, source, destination)
