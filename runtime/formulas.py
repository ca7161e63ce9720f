"""Gradient rules. The same ones serve tensors, graphs and every framework."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import dispatch, dtypes
from .errors import GradError, blame
from .kernels import Memo
from .shapes import Shape, is_static, may_equal

if TYPE_CHECKING:
    from .operator import Operator

# For each operand, whether its gradient is wanted.
Needs: TypeAlias = tuple[bool, ...]


class Gradient(ABC):
    """How gradients pass back through one operator.

    A call's values are numbered: its operands first, then its results.
    """

    # Whether a gradient may have more dimensions than its operand, to be summed away.
    broadcasts = False
    # Whether a result that no gradient reached has zeros for one, rather than None.
    wants_zeros = False

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        """False for an operand that is declared not to be differentiable."""
        return True

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        """The values that `backward` looks at: True for the data, False for the type alone."""
        return {}

    @abstractmethod
    def backward(
        self,
        values: Mapping[int, Any],
        grads: Sequence[Any],
        fields: Mapping[str, Any],
        needs: Needs,
    ) -> Sequence[Any]:
        """A gradient, or None for no gradient, for each operand."""


class Formula:
    """The gradient of `inputs`, or None where they have none.

    The function's parameters name the values that it reads. It needs the data of `saves`.
    """

    def __init__(
        self, inputs: Sequence[str], function: Callable[..., Any] | None, saves: Sequence[str] = ()
    ) -> None:
        self.inputs = inputs
        self.function = function
        self.saves = saves


# Where a formula's argument comes from: which of (values, grads, fields), and the key or keys.
_Source: TypeAlias = tuple[int, int | str | range]
VALUES, GRADS, FIELDS = range(3)


class Schedule:
    """The formulas to run for one pattern of wanted gradients, with their names resolved."""

    def __init__(self) -> None:
        self.calls: list[tuple[Callable[..., Any], list[_Source], list[int | range]]] = []
        self.reads: dict[int, bool] = {}
        self.missing: list[str] = []


class Formulas(Gradient):
    """The gradient that a spec declares."""

    broadcasts = True
    wants_zeros = True

    def __init__(self, op: Operator, formulas: Sequence[Formula]) -> None:
        self._op = op
        self._formulas = formulas
        excluded = [name for f in formulas if f.function is None for name in f.inputs]
        self._excluded = {*excluded, *op.shape_only}
        self._schedules = Memo()

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return self._op.input_at(position) not in self._excluded

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        return self.schedule(needs, results).reads

    def backward(
        self,
        values: Mapping[int, Any],
        grads: Sequence[Any],
        fields: Mapping[str, Any],
        needs: Needs,
    ) -> Sequence[Any]:
        schedule, name = self.schedule(needs, len(grads)), self._op.name
        if schedule.missing:
            raise GradError(name, f"has no gradient formula for {', '.join(schedule.missing)}")
        pools: tuple[Any, ...] = (values, grads, fields)
        found: list[Any] = [None] * len(needs)
        for function, sources, targets in schedule.calls:
            arguments = [
                tuple(pools[pool][i] for i in key) if type(key) is range else pools[pool][key]
                for pool, key in sources
            ]
            try:
                result = function(*arguments)
            except Exception as error:
                raise blame(f"gradient of {name}", error, GradError)  # noqa: B904
            items = [result] if len(targets) == 1 else self._unpack(result, len(targets))
            for target, item in zip(targets, items, strict=True):
                if isinstance(target, range):
                    found[target.start :] = self._unpack(item, len(target))
                else:
                    found[target] = item
        for position, needed in enumerate(needs):
            if needed and found[position] is None:
                raise GradError(name, f"its formula gave None for {self._op.label(position)}")
        return found

    def _unpack(self, result: Any, count: int) -> Sequence[Any]:
        if not isinstance(result, tuple | list) or len(result) != count:
            got = len(result) if isinstance(result, tuple | list) else type(result).__name__
            raise GradError(self._op.name, f"a formula must give {count} gradients, got {got}")
        return result

    def schedule(self, needs: Needs, results: int) -> Schedule:
        key, schedules = (needs, results), self._schedules
        return schedules.get(key) or schedules.keep(key, self._resolve(needs, results))

    def _resolve(self, needs: Needs, results: int) -> Schedule:
        op, schedule = self._op, Schedule()
        scope = self._scope(len(needs), results)
        wanted = {op.input_at(position) for position, needed in enumerate(needs) if needed}
        covered = {name for formula in self._formulas for name in formula.inputs}
        schedule.missing = [name for name in op.inputs if name in wanted - covered]
        for formula in self._formulas:
            if formula.function is None or wanted.isdisjoint(formula.inputs):
                continue
            code = formula.function.__code__
            names = code.co_varnames[: code.co_argcount]
            targets: list[Any] = [scope[name][1] for name in formula.inputs]
            schedule.calls.append((formula.function, [scope[name] for name in names], targets))
            for name in names:
                pool, key = scope[name]
                if pool == VALUES:
                    for position in key if isinstance(key, range) else [int(key)]:
                        saved = schedule.reads.get(position, False) or name in formula.saves
                        schedule.reads[position] = saved
        return schedule

    def _scope(self, operands: int, results: int) -> dict[str, _Source]:
        op = self._op
        first = next((index for index in range(results) if op.carries_gradient(index)), 0)
        several = results != 1 or op.variadic_output
        scope: dict[str, _Source] = {
            "grad": (GRADS, first),
            "grads": (GRADS, range(results)),
            "result": (VALUES, range(operands, operands + results) if several else operands),
        }
        for name, key in _positions(op.outputs, op.variadic_output, 0, results):
            scope[f"grad_{name}"] = (GRADS, key)
        for name, key in [
            *_positions(op.outputs, op.variadic_output, operands, results),
            *_positions(op.inputs, op.variadic, 0, operands),
        ]:
            scope[name] = (VALUES, key)
        return scope | {field.name: (FIELDS, field.name) for field in op.fields}


def _positions(
    names: Sequence[str], variadic: bool, start: int, count: int
) -> list[tuple[str, int | range]]:
    keys: list[int | range] = list(range(start, start + len(names)))
    if variadic:
        keys[-1] = range(start + len(names) - 1, start + count)
    return list(zip(names, keys, strict=True))


def fit(op: Operator, position: int, gradient: Any, like: Any, broadcast: bool = True) -> Any:
    """Sum a gradient back to the shape of its operand `like`, and cast it to that dtype."""
    (shape, dtype), wanted = dispatch.type_of(gradient), dispatch.type_of(like)
    what = f"the gradient of {op.label(position)}"
    if "c" in (dtype.kind, wanted.dtype.kind):
        raise GradError(op.name, f"{what} is complex, and complex gradients are not supported")
    broadcast &= op.gradient.broadcasts
    if not (_sums_to if broadcast else may_equal)(shape, wanted.shape):
        raise GradError(op.name, f"{what} has shape {shape}, but must have {wanted.shape}")
    if broadcast and (shape != wanted.shape or not is_static(shape)):
        gradient = dispatch.builtin("_sum_like")(gradient, like)
    if dtype != wanted.dtype:
        gradient = dispatch.builtin("astype")(gradient, wanted.dtype)
    return gradient


def _sums_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) >= len(target) and all(
        size is None or wanted is None or wanted == 1 or size == wanted for size, wanted in pairs
    )


_ZERO = bytes(64)


@functools.lru_cache(maxsize=256)
def placeholder(shape: tuple[int, ...], dtype: dtypes.DType) -> np.ndarray[Any, Any]:
    """Stands in for a value of which only the shape and dtype are read. It takes no memory."""
    return np.ndarray(shape, dtype, _ZERO, 0, (0,) * len(shape))
