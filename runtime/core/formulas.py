"""Gradient rules. The same ones serve tensors, graphs and every framework."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ...common.locks import cached_property
from ..errors import GradError, NoFormulaError, NoForwardError, blame
from .kernels import Memo
from .shapes import ArrayType, parameters_of

if TYPE_CHECKING:
    from .primitive import Primitive

# For each operand, whether its gradient is wanted.
Needs: TypeAlias = tuple[bool, ...]
# From a call's values, its results' gradients and its fields to each operand's gradient, or None.
Backward: TypeAlias = Callable[[list[Any], list[Any], Mapping[str, Any]], Sequence[Any]]
# Makes zeros of a type, as the kind of array that a rule runs on.
Zeros: TypeAlias = Callable[[ArrayType], Any]
# From a call's values and its operands' tangents to each result's tangent. None is zero.
Forward: TypeAlias = Callable[[Sequence[Any], Sequence[Any], Zeros], Sequence[Any]]

# The code of a formula that is one name, such as "grad", which needs no call.
_IDENTITY = (lambda value: value).__code__.co_code


class Gradient(ABC):
    """How gradients pass back through one operator.

    A call's values are numbered: its operands first, then its results.
    """

    # Whether a gradient may have more dimensions than its operand, to be summed away.
    broadcasts = False
    # Whether a result that no gradient reached has zeros for one, rather than None.
    wants_zeros = False
    # Whether `backward` may give None, for no gradient, to an operand that needs one.
    may_decline = True
    # Whether it holds for complex values, and whether it is then the plain transpose, as in JAX.
    takes_complex = False
    transposes = False

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        """False for an operand that is declared not to be differentiable."""
        return True

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        """The values that the rules look at: True for the data, False for the type alone."""
        return {}

    def depends_on(self, needs: Needs, results: int) -> Collection[int]:
        """The values whose data the gradient depends on."""
        return [position for position, data in self.reads(needs, results).items() if data]

    def may_write(self, needs: Needs, results: int) -> bool:
        """False if it is certain that `backward` writes to none of its arguments."""
        return True

    @abstractmethod
    def backward(self, needs: Needs, results: int) -> Backward:
        """The function for such calls. Values that are not read are None."""

    def forward(self, name: str, fields: Mapping[str, Any]) -> Forward | None:
        """Forward mode for a call of the operator `name`; None has it follow from formulas."""
        raise NoForwardError(
            name, "a hand-written gradient has no forward mode; declare an operator"
        )


class Formula(NamedTuple):
    """The gradient of `inputs`, or None where they have none.

    The function's parameters name the values that it reads. It needs the data of `saves`.
    """

    inputs: Sequence[str]
    function: Callable[..., Any] | None
    saves: Sequence[str] = ()


class _Schedule:
    """The formulas to run for one pattern of wanted gradients, written out as one function."""

    _TEMPLATE = """
def backward(values, grads, fields):
    try:
        {calls}
    except Exception as error:
        raise blame(owner, error, GradError)
    {splits}
    return {found}
"""

    def __init__(self, op: Primitive, formulas: Sequence[Formula], needs: Needs, results: int):
        wanted = {op.input_at(position) for position, needed in enumerate(needs) if needed}
        covered = {name for formula in formulas for name in formula.inputs}
        self.missing = [name for name in op.inputs if name in wanted - covered]
        self.reads: dict[int, bool] = {}
        self.may_write = False
        self._op, self._operands = op, len(needs)
        self._places = places(op, len(needs), results)
        self._needed = [
            (formula, formula.function)
            for formula in formulas
            if formula.function is not None and not wanted.isdisjoint(formula.inputs)
        ]
        for formula, function in self._needed:
            self._note(formula, function)
        self.depends_on = [position for position, data in self.reads.items() if data]
        for formula in op.jvp or ():
            if formula.function is not None:
                self._note(formula, formula.function)

    def _note(self, formula: Formula, function: Callable[..., Any]) -> None:
        # Plain arithmetic, with no name and no nested code, can write to nothing.
        code = function.__code__
        self.may_write |= bool(code.co_names) or type(code) in map(type, code.co_consts)
        for name in parameters_of(function):
            pool, key = self._places[name]
            for place in () if pool != "values" else key if isinstance(key, range) else [key]:
                self.reads[place] = self.reads.get(place, False) or name in formula.saves

    @cached_property
    def backward(self) -> Backward:
        op = self._op

        def argument(name: str) -> str:
            pool, key = self._places[name]
            several = isinstance(key, range)
            return f"tuple({pool}[{key.start}:{key.stop}])" if several else f"{pool}[{key!r}]"

        calls, splits, found = [], [], ["None"] * self._operands
        for i, (formula, function) in enumerate(self._needed):
            inputs = formula.inputs
            callee = "" if function.__code__.co_code == _IDENTITY else f"formulas[{i}]"
            calls.append(f"g{i} = {callee}({', '.join(map(argument, parameters_of(function)))})")
            splits += [f"g{i} = split(g{i}, {len(inputs)})"] if len(inputs) > 1 else []
            for j, name in enumerate(inputs):
                item, key = f"g{i}[{j}]" if len(inputs) > 1 else f"g{i}", self._places[name][1]
                if isinstance(key, range):
                    found[key.start :] = [f"*split({item}, {len(key)})"]
                else:
                    found[key] = item
        text = self._TEMPLATE.format(
            calls="; ".join(calls) or "pass",
            splits="; ".join(splits),
            found=f"({', '.join(found)},)",
        )
        scope: dict[str, Any] = {
            "GradError": GradError,
            "__package__": __package__,
            "blame": blame,
            "formulas": [function for _, function in self._needed],
            "owner": f"gradient of {op.name}",
            "split": functools.partial(split, op.name, "gradients"),
        }
        exec(compile(text, f"<gradient of {op.name}>", "exec"), scope)
        return scope["backward"]  # type: ignore[no-any-return]


class Formulas(Gradient):
    """The gradient that a spec declares."""

    broadcasts = True
    wants_zeros = True
    may_decline = False
    transposes = True

    def __init__(self, op: Primitive, formulas: Sequence[Formula]) -> None:
        self._op = op
        self.takes_complex = op.complex_grad
        self._formulas = formulas
        excluded = [name for f in formulas if f.function is None for name in f.inputs]
        self._excluded = {*excluded, *op.shape_only}
        self._schedules = Memo()

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return self._op.input_at(position) not in self._excluded

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        return self._schedule(needs, results).reads

    def depends_on(self, needs: Needs, results: int) -> Collection[int]:
        return self._schedule(needs, results).depends_on

    def may_write(self, needs: Needs, results: int) -> bool:
        return self._schedule(needs, results).may_write

    def backward(self, needs: Needs, results: int) -> Backward:
        schedule = self._schedule(needs, results)
        if schedule.missing:
            raise no_formula(self._op, schedule.missing)
        return schedule.backward

    def forward(self, name: str, fields: Mapping[str, Any]) -> None:
        return None

    def _schedule(self, needs: Needs, results: int) -> _Schedule:
        key, known = (needs, results), self._schedules
        return known.get(key) or known.keep(key, _Schedule(self._op, self._formulas, *key))


def no_formula(op: Primitive, inputs: Sequence[str]) -> GradError:
    return NoFormulaError(op.name, f"has no gradient formula for {', '.join(inputs)}")


def split(owner: str, what: str, given: Any, count: int) -> Sequence[Any]:
    """What a formula gives for several inputs, or for a variadic one."""
    if not isinstance(given, tuple | list) or len(given) != count:
        got = len(given) if isinstance(given, tuple | list) else type(given).__name__
        raise GradError(owner, f"a formula must give {count} {what}, got {got}")
    return given


def places(op: Primitive, operands: int, results: int) -> dict[str, tuple[str, Any]]:
    """For each name that a formula may use: the pool that holds it, and its place there."""
    first = next((index for index in range(results) if op.is_differentiable(index)), 0)
    several = results != 1 or op.variadic_output
    found: dict[str, tuple[str, Any]] = {
        "grad": ("grads", first),
        "grads": ("grads", range(results)),
        "result": ("values", range(operands, operands + results) if several else operands),
    }
    for name, key in _numbered(op.inputs, op.variadic, 0, operands):
        found[f"tangent_{name}"] = "tangents", key
    for name, key in _numbered(op.outputs, op.variadic_output, 0, results):
        found[f"grad_{name}"] = "grads", key
    for name, key in [
        *_numbered(op.outputs, op.variadic_output, operands, results),
        *_numbered(op.inputs, op.variadic, 0, operands),
    ]:
        found[name] = "values", key
    return found | {field.name: ("fields", field.name) for field in op.fields}


def _numbered(
    names: Sequence[str], variadic: bool, start: int, count: int
) -> list[tuple[str, int | range]]:
    keys: list[int | range] = list(range(start, start + len(names)))
    if variadic:
        keys[-1] = range(start + len(names) - 1, start + count)
    return list(zip(names, keys, strict=True))
