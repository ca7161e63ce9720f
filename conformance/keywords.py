"""Calls of operators that have the keywords `rng` and `axis`.

With a fixed seed a random operator is a pure function, so the checks need to know little of it.
Rules, kernels and references see the axis last, wherever the caller has it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import NDArray
from .case import Case

SEED = 7


def with_field(case: Case, name: str, value: object) -> Case:
    return replace(case, fields={**case.fields, name: value})


def seeded(op: model.Operator, case: Case) -> Case:
    """With an integer for `rng`, since a generator would give another draw at each call."""
    if not op.random or isinstance(case.fields.get("rng"), int):
        return case
    return with_field(case, "rng", SEED)


def axis_of(op: model.Operator, case: Case) -> int:
    return -1 if op.axis is None else case.fields.get("axis", op.axis)


def along(op: model.Operator, case: Case, axis: int) -> Case:
    """The same call, on arrays that have the operator's axis at `axis`."""
    if (current := axis_of(op, case)) == axis:
        return case
    assert isinstance(op.shape, model.Signature)
    having, last = op.shape.along_axis[0], len(op.inputs) - 1
    inputs = (
        np.moveaxis(np.asarray(x), current, axis).copy()
        if x is not None and min(position, last) in having
        else x
        for position, x in enumerate(case.inputs)
    )
    return with_field(replace(case, inputs=tuple(inputs)), "axis", axis)


def as_returned(op: model.Operator, case: Case, results: Sequence[NDArray]) -> list[NDArray]:
    """Results that have the axis last, as the case's own call returns them."""
    if (axis := axis_of(op, case)) == -1:
        return list(results)
    assert isinstance(op.shape, model.Signature)
    having = op.shape.along_axis[1]
    return [np.moveaxis(y, -1, axis) if i in having else y for i, y in enumerate(results)]
