"""An operator's shape and dtype rules, applied to the types of its operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import dtypes
from .dtypes import DType
from .errors import DTypeError, OpError, ShapeError, blame
from .fields import static_key
from .kernels import Loader
from .shapes import ArrayType, Shape, Signature, broadcast, guarded, known, may_equal

if TYPE_CHECKING:
    from .operator import Operator


def operand_dtypes(op: Operator, given: Sequence[DType | type | None]) -> list[DType | None]:
    """The dtype that each operand reaches the kernel in. A Python type stands for a scalar."""
    key = (*map(type, given), *given)  # the types too, since float64 == float
    answers = op.implementation.answers
    return answers.get(key) or answers.keep(key, _operand_dtypes(op, given))


def _operand_dtypes(op: Operator, given: Sequence[DType | type | None]) -> list[DType | None]:
    strong = [dtype for dtype in given if isinstance(dtype, np.dtype)]
    neighbours = strong if op.elementwise else []
    targets: list[Any] = list(given)
    try:
        for names, accepts in op.dtypes.items():
            group = [i for i, d in enumerate(given) if d is not None and op.input_at(i) in names]
            if group:
                target = _group_dtype(op, {i: targets[i] for i in group}, neighbours, accepts)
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
    op: Operator,
    members: Mapping[int, DType | type],
    neighbours: list[DType],
    accepts: tuple[str, ...],
) -> DType:
    wanted = " or ".join(accepts)
    for position, dtype in members.items():
        if isinstance(dtype, np.dtype) and not dtypes.is_accepted(dtype, accepts):
            raise DTypeError(f"{op.label(position)} has dtype {dtype}, but must be {wanted}")
    scalars = [dtype for dtype in members.values() if isinstance(dtype, type)]
    if len(scalars) == len(members):
        target = dtypes.scalar_dtype(scalars, neighbours, accepts)
    else:
        target = dtypes.promote(members.values())
    if not dtypes.is_accepted(target, accepts):
        names = " and ".join(map(op.label, members))
        raise DTypeError(f"the common dtype of {names} is {target}, but must be {wanted}")
    return target


def result_types(
    op: Operator, types: Sequence[ArrayType | None], fields: Mapping[str, Any]
) -> list[ArrayType] | None:
    """What the declared rules say of the results, or None where no shape is declared."""
    if op.implementation.shape is None:
        return None
    shapes = result_shapes(op, [None if t is None else t.shape for t in types], fields)
    found = result_dtypes(op, [None if t is None else t.dtype for t in types], fields, len(shapes))
    return list(map(ArrayType, shapes, found))


def recalled_types(
    op: Operator, types: Sequence[ArrayType | None], fields: Mapping[str, Any]
) -> list[ArrayType] | None:
    """`result_types`, remembered. Sizes must be plain ints or None."""
    if len(fields) != len(op.fields):  # undeclared statics, such as a callback, must not be kept
        return result_types(op, types, fields)
    key = (tuple(types), *map(static_key, fields.values()))
    answers = op.implementation.answers
    return answers.get(key) or answers.keep(key, result_types(op, types, fields))


def result_shapes(
    op: Operator, shapes: Sequence[Shape | None], fields: Mapping[str, Any]
) -> list[Shape]:
    rule = op.implementation.shape
    assert rule is not None
    try:
        if isinstance(rule, str):
            return [broadcast(*(s for s in shapes if s is not None))] * (len(op.outputs) or 1)
        if isinstance(rule, Signature):
            found: Any = rule.infer(list(map(op.label, range(len(shapes)))), shapes, fields)
        else:
            arguments = [None if shape is None else guarded(shape) for shape in shapes]
            found = op.implementation.load(rule)(*arguments, **fields)
        results = _as_shapes(op, found)
    except Exception as error:
        raise blame(op.name, error, ShapeError)  # noqa: B904
    for shape in results:
        if any(size is not None and size < 0 for size in shape):
            given = ", ".join([*map(str, shapes), *(f"{k}={v!r}" for k, v in fields.items())])
            raise ShapeError(op.name, f"the result would have shape {shape}, given {given}")
    return results


def _as_shapes(op: Operator, found: Any) -> list[Shape]:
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


def result_dtypes(
    op: Operator, given: Sequence[DType | None], fields: Mapping[str, Any], count: int
) -> list[DType]:
    def evaluate(rule: str | int | Loader) -> Any:
        if isinstance(rule, str):
            return rule
        if isinstance(rule, int):
            return given[rule]
        return op.implementation.load(rule)(*given, **fields)

    rule = op.implementation.out_dtype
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


def split_results(op: Operator, returned: Any) -> list[Any]:
    """A kernel's return value, as one item for each result."""
    single = len(op.outputs) <= 1 and not op.variadic_output
    numbers = single and isinstance(returned, list) and not any(map(_has_shape, returned))
    results = list(returned) if isinstance(returned, tuple | list) and not numbers else [returned]
    if any(result is None for result in results):
        raise OpError(op.name, "its kernel returned None in place of an array")
    check_count(op, len(results), "its kernel")
    return results


def _has_shape(value: object) -> bool:
    return hasattr(value, "shape")


def check_count(op: Operator, count: int, source: str) -> None:
    declared = len(op.outputs)
    if declared and (count < declared - 1 if op.variadic_output else count != declared):
        names = ", ".join(op.outputs)
        raise ShapeError(op.name, f"{source} gave {count} results, but it returns {names}")


def check_results(
    op: Operator,
    found: Sequence[ArrayType],
    expected: Sequence[ArrayType] | None,
    given: Sequence[ArrayType | None],
    fields: Mapping[str, Any],
    canonical: Callable[[DType], DType] = lambda dtype: dtype,
) -> None:
    """Refuse results that contradict the rules. `canonical` is how a backend narrows dtypes."""
    if expected is None:
        if op.implementation.out_dtype is None:
            return
        declared = result_dtypes(op, [t and t.dtype for t in given], fields, len(found))
        expected = [ArrayType(t.shape, dtype) for t, dtype in zip(found, declared, strict=True)]
    if len(found) != len(expected):
        problem = f"its kernel gave {len(found)} results, but its shape rule has {len(expected)}"
        raise ShapeError(op.name, problem)
    for index, (result, rule) in enumerate(zip(found, expected, strict=True)):
        if not may_equal(result.shape, rule.shape):
            problem = f"shape {result.shape}, but its shape rule says {rule.shape}"
            raise ShapeError(op.name, f"its kernel gave {_result_name(op, index)} {problem}")
        if result.dtype != canonical(rule.dtype):
            problem = f"dtype {result.dtype}, but its out_dtype rule says {rule.dtype}"
            raise DTypeError(op.name, f"its kernel gave {_result_name(op, index)} {problem}")


def _result_name(op: Operator, index: int) -> str:
    return op.outputs[min(index, len(op.outputs) - 1)] if op.outputs else "the result"
