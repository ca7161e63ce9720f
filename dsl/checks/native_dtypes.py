"""The combinations of dtypes that a native kernel is compiled for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..diagnostics import Problem
from ..dtype_names import expanded
from ..model import Constant, Field, NativeFunction, Operator, OutDType, SpecCallable
from .arguments import Given
from .dtypes import dtype_name

MAX_COMBINATIONS = 256
_MOST_CASES = 64  # of fields' values, and of absent inputs

_Inputs = Sequence[str | None]


def read_combinations(kernel: Given, op: Operator) -> tuple[tuple[str, ...], ...]:
    """The dtypes of the inputs and then the outputs, for every call that the operator accepts."""
    arguments = kernel.owner
    choices = [expanded(group.accepts) for group in op.dtypes]
    if (count := math.prod(map(len, choices))) > MAX_COMBINATIONS:
        message = (
            f"dtypes allows {count} combinations, and a native kernel is compiled for "
            f"{MAX_COMBINATIONS} at most"
        )
        help = "name fewer dtypes, or let inputs share one with a key such as 'a, b'"
        raise arguments["dtypes"].refuse(Problem.LIMIT, message, help)
    group_of = {name: i for i, group in enumerate(op.dtypes) for name in group.inputs}
    combinations = [
        tuple(chosen[group_of[each.name]] for each in op.inputs)
        for chosen in itertools.product(*choices)
    ]
    rule = arguments["out_dtype"].value if op.out_dtype else None
    optional = [(True, False) if each.default == "None" else (True,) for each in op.inputs]
    variants: list[tuple[str, ...]] = []
    failure: Exception | None = None
    for present in itertools.islice(itertools.product(*optional), _MOST_CASES):
        # An absent input has no dtype, so any variant that fits the others will do.
        mask = [*present, *[True] * (len(op.outputs) or 1)]
        served = {tuple(itertools.compress(each, mask)) for each in variants}
        for inputs, fields in itertools.product(combinations, _field_cases(op)):
            given = [dtype if there else None for dtype, there in zip(inputs, present, strict=True)]
            try:
                variant = (*inputs, *_outputs(op, rule, given, fields))
            except Exception as error:  # A call with these dtypes raises it too.
                failure = failure or error
                continue
            if (seen := tuple(itertools.compress(variant, mask))) not in served:
                served.add(seen)
                variants.append(variant)
    if not variants:
        message = f"out_dtype fails for every combination of dtypes: {failure!r}"
        help = "for a native kernel it is called during the build, with the fields' defaults"
        raise arguments["out_dtype"].refuse(Problem.BAD_DTYPE, message, help)
    return tuple(variants)


def is_typed_by_inputs(op: Operator, function: NativeFunction) -> bool:
    """Whether the dtypes of the required inputs settle those of the outputs."""
    if op.fields and _computes_dtypes(op):  # the build tries only some values of a field
        return False
    required = [each.default != "None" for each in op.inputs]
    pairs = {
        (tuple(itertools.compress(variant, required)), variant[len(required) :])
        for variant in function.variants
    }
    return len(pairs) == len(dict(pairs))


def _computes_dtypes(op: Operator) -> bool:
    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    return any(isinstance(rule, SpecCallable) for rule in rules)


def _field_cases(op: Operator) -> list[dict[str, Constant]]:
    """The fields to try an `out_dtype` function with."""
    if not _computes_dtypes(op):
        return [{}]
    values = {field.name: _values(field) for field in op.fields}
    if math.prod(map(len, values.values())) <= _MOST_CASES:
        return [dict(zip(values, x, strict=True)) for x in itertools.product(*values.values())]
    usual = {name: each[0] for name, each in values.items()}
    return [usual | {name: value} for name, each in values.items() for value in each]


def _values(field: Field) -> list[Constant]:
    default = [] if field.required else [field.default]
    if choices := (False, True) if field.type.kind == "bool" else field.type.choices:
        return list(dict.fromkeys([*default, *choices]))
    number = next(x for x in (field.min, field.max, 1) if x is not None)
    return default or [{"int": number, "float": float(number), "str": ""}[field.type.kind]]


def _outputs(op: Operator, given: Any, inputs: _Inputs, fields: dict[str, Constant]) -> list[str]:
    count = len(op.outputs) or 1
    if op.out_dtype is None:
        return [promoted([dtype for dtype in inputs if dtype])] * count
    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    values = given if isinstance(given, (list, tuple)) else [given]
    of_input = {each.name: dtype for each, dtype in zip(op.inputs, inputs, strict=True)}
    found: list[str | None] = []
    for rule, value in zip(rules, values, strict=True):
        if isinstance(rule, OutDType):
            found.append(of_input[rule.name] if rule.kind == "input" else rule.name)
        else:
            found += _call(value, inputs, fields)
    if None in found or len(found) not in (1, count):
        raise ValueError("it must give a numeric or boolean dtype for each output")
    return list(filter(None, found)) * (count // len(found))


def _call(function: Any, inputs: _Inputs, fields: dict[str, Constant]) -> Iterator[str | None]:
    import numpy as np

    with suppress(ImportError):  # without it there is no array of bfloat16 either
        import ml_dtypes  # noqa: F401

    result = function(*(dtype and np.dtype(dtype) for dtype in inputs), **fields)
    for each in result if isinstance(result, (list, tuple)) else [result]:
        yield None if each is None else dtype_name(np.dtype(each))


def promoted(dtypes: Sequence[str]) -> str:
    """NumPy's promotion, as the runtime extends it to bfloat16."""
    names = set(dtypes)
    if len(names) == 1:
        return dtypes[0]
    if "bfloat16" in names:
        if names <= {"bfloat16", "bool", "int8", "uint8"}:
            return "bfloat16"
        names = names - {"bfloat16"} | {"float32"}
    import numpy as np

    return np.result_type(*sorted(names)).name
