"""An operator's shape and dtype rules, applied to the types of its operands."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DTypeError, NegativeSizeError, OpError, ShapeError, UnacceptedDTypeError, blame
from . import dtypes
from .dtypes import DType
from .kernels import Loader
from .primitive import Primitive
from .shapes import Shape, Signature, broadcast, known, with_unknowns


def operand_dtypes(op: Primitive, given: Sequence[DType | type | None]) -> list[DType | None]:
    """The dtype that each operand reaches the kernel in. A Python type stands for a scalar."""
    strong = [dtype for dtype in given[op.random :] if isinstance(dtype, np.dtype)]
    neighbours = strong if op.elementwise else []
    targets: list[Any] = list(given)
    try:
        for names, accepts in op.dtypes.items():
            group = [i for i, d in enumerate(given) if d is not None and op.input_at(i) in names]
            if group:
                target = _group_dtype(op, {i: targets[i] for i in group}, neighbours, accepts)
                kinds = {getattr(targets[position], "kind", None) for position in group}
                if kinds == {"i", "u"} and op.traits.mixes_signs:
                    continue
                for position in group:
                    targets[position] = target
        scalars = [dtype for dtype in targets if isinstance(dtype, type)]
        for position, dtype in enumerate(targets):
            if isinstance(dtype, type):
                company: list[Any] = [*neighbours, *scalars] if op.elementwise else [dtype]
                targets[position] = dtypes.promote(company)
    except TypeError as error:
        raise blame(op.name, error, DTypeError)  # noqa: B904
    return targets


def _group_dtype(
    op: Primitive,
    members: Mapping[int, DType | type],
    neighbours: list[DType],
    accepts: tuple[str, ...],
) -> DType:
    wanted = " or ".join(accepts)
    for position, dtype in members.items():
        if isinstance(dtype, np.dtype) and not dtypes.is_accepted(dtype, accepts):
            problem = f"{op.label(position)} has dtype {dtype}, but must be {wanted}"
            raise UnacceptedDTypeError(problem)
    scalars = [dtype for dtype in members.values() if isinstance(dtype, type)]
    if len(scalars) == len(members):
        target = dtypes.scalar_dtype(scalars, neighbours, accepts)
    else:
        target = dtypes.promote(members.values())
    if not dtypes.is_accepted(target, accepts):
        names = " and ".join(map(op.label, members))
        raise UnacceptedDTypeError(f"the common dtype of {names} is {target}, but must be {wanted}")
    return target


def result_shapes(
    op: Primitive, shapes: Sequence[Shape | None], fields: Mapping[str, Any]
) -> list[Shape]:
    rule = op.implementation.shape
    assert rule is not None
    labels, shapes = list(map(op.label, range(op.random, len(shapes)))), shapes[op.random :]
    try:
        if isinstance(rule, str):
            return [broadcast(*(s for s in shapes if s is not None))] * (len(op.outputs) or 1)
        if isinstance(rule, Signature):
            found: Any = rule.infer(labels, shapes, fields)
        else:
            arguments = [None if shape is None else with_unknowns(shape) for shape in shapes]
            found = op.implementation.load(rule)(*arguments, **fields)
        results = _as_shapes(op, found)
    except Exception as error:
        raise blame(op.name, error, ShapeError)  # noqa: B904
    for shape in results:
        if any(size is not None and size < 0 for size in shape):
            given = ", ".join([*map(str, shapes), *(f"{k}={v!r}" for k, v in fields.items())])
            raise NegativeSizeError(op.name, f"the result would have shape {shape}, given {given}")
    return results


def _as_shapes(op: Primitive, found: Any) -> list[Shape]:
    if not isinstance(found, tuple | list):
        raise ShapeError(f"its shape rule must return a shape, but gave {found!r}")
    several = isinstance(found[0], tuple | list) if found else op.variadic_output
    shapes = [tuple(map(_as_size, shape)) for shape in (found if several else [found])]
    check_count(op, len(shapes), "its shape rule")
    return shapes


def _as_size(size: Any) -> int | None:
    if not known(size):
        return None
    # A framework's symbolic size passes as it is, since asking for its value would fix it.
    return operator.index(size) if isinstance(size, np.generic | float | str) else size  # type: ignore[arg-type]


def host_dtype(op: Primitive, dtype: DType) -> DType:
    """The dtype in which the NumPy kernel gets a framework's operand.

    Few kernels are written for bfloat16, so they compute in float32 unless `dtypes` names it.
    """
    if dtype.name != "bfloat16" or op.traits.observer:  # which shows the value as it is
        return dtype
    named = any(dtype.name in accepts for accepts in op.dtypes.values())
    return dtype if named else np.dtype("float32")


def result_dtypes(
    op: Primitive, given: Sequence[DType | None], fields: Mapping[str, Any], count: int
) -> list[DType]:
    def evaluate(rule: str | int | Loader) -> Any:
        if isinstance(rule, str):
            return rule
        if isinstance(rule, int):
            return given[rule]
        return op.implementation.load(rule)(*given, **fields)

    rule, given = op.implementation.out_dtype, given[op.random :]
    try:
        if rule is None:
            return [dtypes.promote(dtype for dtype in given if dtype is not None)] * count
        found = [evaluate(entry) for entry in rule] if isinstance(rule, tuple) else evaluate(rule)
        found = as_list(found)
        if any(dtype is None for dtype in found):
            raise DTypeError("its out_dtype rule gave no dtype")
        if len(found) == 1 or op.variadic_output:
            found = (found + found[-1:] * count)[:count]
        if len(found) != count:
            raise DTypeError(f"its out_dtype rule gave {len(found)} dtypes for {count} results")
        return [np.dtype(dtype) for dtype in found]
    except Exception as error:
        raise blame(op.name, error, DTypeError)  # noqa: B904


def as_list(given: Any) -> list[Any]:
    """The items of a tuple or list; anything else is one item."""
    return list(given) if isinstance(given, tuple | list) else [given]


def split_results(op: Primitive, returned: Any) -> list[Any]:
    """A kernel's return value, as one item for each result."""
    single = len(op.outputs) <= 1 and not op.variadic_output
    numbers = (
        single and isinstance(returned, list) and not any(hasattr(x, "shape") for x in returned)
    )
    results = list(returned) if isinstance(returned, tuple | list) and not numbers else [returned]
    if any(result is None for result in results):
        raise OpError(op.name, "its kernel returned None in place of an array")
    check_count(op, len(results), "its kernel")
    return results


def check_count(op: Primitive, count: int, source: str) -> None:
    declared = len(op.outputs)
    if declared and (count < declared - 1 if op.variadic_output else count != declared):
        names = ", ".join(op.outputs)
        raise ShapeError(op.name, f"{source} gave {count} results, but it returns {names}")
