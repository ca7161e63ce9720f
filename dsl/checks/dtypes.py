"""`dtypes` and `out_dtype`."""

from __future__ import annotations

from typing import Any

from ..diagnostics import Problem, suggest
from ..dtype_names import KINDS, NAMES
from ..model import DTypeGroup, Operator, OutDType, SpecCallable
from .arguments import Given, read_all, shown
from .interface import check_output_count, input_names
from .kernels import read_rule


def dtype_name(value: Any, *, aliases: bool = False) -> str | None:
    """The name of a dtype or scalar type. `aliases` allows NumPy's other spellings, as "f4"."""
    if isinstance(value, str) and (value in NAMES or not aliases):
        return value if value in NAMES else None
    if not isinstance(value, (str, type)) and not type(value).__module__.startswith("numpy"):
        return None
    import numpy as np

    try:
        name = np.dtype(value).name
    except (TypeError, ValueError, SyntaxError):
        return None
    return name if name in NAMES else None


def read_dtypes(given: Given, op: Operator) -> tuple[DTypeGroup, ...]:
    if not isinstance(given.value, dict):
        accepts = _accepted(given)
        names = tuple(each.name for each in op.inputs)
        return (DTypeGroup(names, accepts),) if names else ()
    seen: set[str] = set()
    return read_all(
        given.entries(),
        lambda entry: DTypeGroup(input_names(entry[0], op, seen), _accepted(entry[1])),
    )


def _accepted(given: Given) -> tuple[str, ...]:
    def read(item: Given) -> str:
        if isinstance(item.value, str) and item.value in KINDS:
            return item.value
        return _named(item, "dtype or kind", [*KINDS, *NAMES])

    if not isinstance(given.value, (list, tuple)):
        return (read(given),)
    if not given.value:
        raise given.refuse(Problem.BAD_DTYPE, "dtypes accepts nothing", "name a dtype or a kind")
    return tuple(dict.fromkeys(given.each(read)))


def _named(given: Given, what: str, known: list[str]) -> str:
    if name := dtype_name(given.value):
        return name
    help = suggest(dtype_name(given.value, aliases=True) or shown(given.value).strip("'"), known)
    raise given.refuse(Problem.BAD_DTYPE, f"unknown {what} {shown(given.value)}", help)


def read_out_dtype(
    given: Given, op: Operator, file: str
) -> SpecCallable | tuple[OutDType | SpecCallable, ...]:
    inputs = [each.name for each in op.inputs]

    def read(item: Given, position: int | None) -> OutDType | SpecCallable:
        if callable(item.value) and not isinstance(item.value, type):
            return read_rule(item, op, file, "out_dtype", position)
        if isinstance(item.value, str) and item.value.removeprefix("*") in inputs:
            return OutDType("input", item.value.removeprefix("*"))
        return OutDType("dtype", _named(item, "dtype or input", [*inputs, *NAMES]))

    if not isinstance(given.value, (list, tuple)):
        rule = read(given, None)
        return rule if isinstance(rule, SpecCallable) else (rule,)
    rules = read_all(list(enumerate(given.items())), lambda item: read(item[1], item[0]))
    check_output_count(given, op, len(rules), "dtype")
    return rules
