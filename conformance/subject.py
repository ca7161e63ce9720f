"""An operator under test: its declaration beside its generated function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..dsl import model
from ..runtime import utility
from ..runtime.arrays.array import Array
from ..runtime.core import dispatch
from ..runtime.core.backends import is_array, types_of
from ..runtime.core.call import resolve_cast
from ..runtime.core.dtypes import NDArray
from ..runtime.core.host import HOST
from ..runtime.core.kernels import Native
from ..runtime.core.ndarrays import xp
from ..runtime.core.operator import Operator, operator_of
from ..runtime.core.shapes import ArrayType
from .case import Case, leaves
from .verdicts import Inapplicable, Skip


class KernelCall(NamedTuple):
    """What the kernel gets for a case, and what the rules expect of it."""

    operands: list[Any]
    fields: dict[str, Any]
    expected: Sequence[ArrayType] | None


@dataclass(eq=False)
class Subject:
    """A standalone `package` takes no tensors or vars, so `on_opdsl` is its ordinary form."""

    op: model.Operator
    registry: model.Registry
    package: ModuleType
    on_opdsl: ModuleType
    repeatable: bool = True

    @cached_property
    def function(self) -> Callable[..., Any]:
        return attrgetter(self.op.name)(self.package)  # type: ignore[no-any-return]

    @cached_property
    def _function_on_opdsl(self) -> Callable[..., Any]:
        return attrgetter(self.op.name)(self.on_opdsl)  # type: ignore[no-any-return]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def primitive(self) -> Operator | None:
        """The runtime's operator, where the function does nothing but run its kernel."""
        op = self.op
        return None if op.raw or op.bound or op.dialect else operator_of(self._function_on_opdsl)

    @property
    def utility(self) -> bool:
        """Whether it is one of the runtime's own, bound to the declaration or to its body."""
        op = self.op
        inputs = tuple(each.name for each in op.inputs)
        return op.bound or bool(op.dialect and utility.inputs_of(op.name) == inputs)

    def input_at(self, position: int) -> model.Input:
        return self.op.inputs[min(position, len(self.op.inputs) - 1)]

    def call(self, case: Case, arrays: Iterable[Any] | None = None) -> list[Any]:
        """The arrays that the function returns, given `arrays` in place of the case's own."""
        case = case.copy() if arrays is None else case.with_arrays(arrays)
        ours = any(
            isinstance(leaf, Array) for leaf in leaves([*case.inputs, *case.fields.values()])
        )
        function = self._function_on_opdsl if ours else self.function
        return arrays_in(function(*case.inputs, **case.fields))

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
        call, operands = dispatch.prepare(op, HOST, None, inputs, fields)
        return KernelCall(operands, fields, call.result_types)

    def run_unguarded(self, operands: Sequence[Any], fields: dict[str, Any]) -> list[Any]:
        """Run the bare kernel. The runtime would refuse its writes and copy its aliases."""
        assert self.primitive is not None
        kernel = self.primitive.implementation.kernel("numpy")
        if isinstance(kernel.function, Native):  # whose inputs are const, and outputs its own
            return resolve_cast(self.primitive, types_of(operands), fields).run(operands)
        namespace = {"xp": xp} if kernel.portable else {}
        return arrays_in(kernel.function(*operands, **fields, **namespace))


def arrays_in(returned: Any) -> list[Any]:
    found = (
        np.asarray(leaf) if isinstance(leaf, np.generic) else leaf for leaf in leaves(returned)
    )
    return [leaf for leaf in found if is_array(leaf)]
