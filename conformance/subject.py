"""An operator under test: its declaration beside its generated function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..dsl import model
from ..runtime import dispatch, eager, rules
from ..runtime.eager import NDArray
from ..runtime.operator import Operator, operator_of
from ..runtime.shapes import ArrayType
from ..runtime.utility import BINDINGS
from .case import Case, leaves
from .verdicts import Inapplicable, Skip


class KernelCall(NamedTuple):
    """What the kernel gets for a case, and what the rules expect of it."""

    operands: list[Any]
    fields: dict[str, Any]
    expected: list[ArrayType] | None


@dataclass(eq=False)
class Subject:
    op: model.Operator
    registry: model.Registry
    package: ModuleType
    repeatable: bool = True

    @cached_property
    def function(self) -> Callable[..., Any]:
        return getattr(self.package, self.op.name)  # type: ignore[no-any-return]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def primitive(self) -> Operator | None:
        """The runtime's operator, where the function does nothing but run its kernel."""
        op = self.op
        return None if op.raw or op.bound or op.dialect else operator_of(self.function)

    @property
    def utility(self) -> bool:
        """Whether it is one of the runtime's own, bound to the declaration or to its body."""
        op = self.op
        inputs = tuple(each.name for each in op.inputs)
        return op.bound or bool(op.dialect and BINDINGS.get(op.name, [None])[0] == inputs)

    def input_at(self, position: int) -> model.Input:
        return self.op.inputs[min(position, len(self.op.inputs) - 1)]

    def call(self, case: Case, arrays: Iterable[Any] | None = None) -> list[Any]:
        """The arrays that the function returns, given `arrays` in place of the case's own."""
        case = case.copy() if arrays is None else case.with_arrays(arrays)
        return arrays_in(self.function(*case.inputs, **case.fields))

    def reference(self, case: Case) -> list[NDArray]:
        """The results on NumPy arrays, which every other way of calling must give too."""
        results = self.call(case)
        if not results:
            raise Inapplicable("it returns no array")
        if not self.repeatable:
            raise Skip("it has a side effect, and each call gives other results")
        return results

    def transposed(self, case: Case) -> list[NDArray]:
        """The case's arrays in column order, unless it refuses them as the layout check reports."""
        try:
            self.call(case, [array.copy(order="F") for array in case.arrays])
        except Exception:
            return case.copy().arrays
        return [array.copy(order="F") for array in case.arrays]

    def prepare(self, case: Case) -> KernelCall:
        """Apply the declared rules, which raise if they refuse the case."""
        op = self.primitive
        assert op is not None
        bound = self.signature.bind(*case.inputs, **case.fields)
        bound.apply_defaults()
        names = [*op.inputs, *(field.name for field in op.fields)]
        inputs, fields = op.parse([bound.arguments[name] for name in names])
        operands = dispatch.prepare(op, eager.BACKEND, None, inputs)
        expected = rules.result_types(op, dispatch.types_of(operands), fields)
        return KernelCall(operands, fields, expected)

    def run_unguarded(self, operands: Sequence[Any], fields: dict[str, Any]) -> list[Any]:
        """Run the bare kernel. The runtime would refuse its writes and copy its aliases."""
        assert self.primitive is not None
        kernel = self.primitive.implementation.kernel("numpy")
        namespace = {"xp": eager.xp} if kernel.portable else {}
        return arrays_in(kernel.function(*operands, **fields, **namespace))


def arrays_in(returned: Any) -> list[Any]:
    found = (
        np.asarray(leaf) if isinstance(leaf, np.generic) else leaf for leaf in leaves(returned)
    )
    return [leaf for leaf in found if dispatch.is_array(leaf)]
