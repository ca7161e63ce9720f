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
from ..runtime.core import dispatch, seeds
from ..runtime.core.backends import is_array, types_of
from ..runtime.core.call import resolve_cast
from ..runtime.core.dtypes import NDArray
from ..runtime.core.host import HOST
from ..runtime.core.kernels import Native
from ..runtime.core.native import NativeKernel
from ..runtime.core.ndarrays import xp
from ..runtime.core.operator import Operator, operator_of
from ..runtime.core.randomness import seed_for
from ..runtime.core.shapes import ArrayType
from . import keywords, watch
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
    load_reference: Callable[[], Callable[..., Any]]
    thorough: bool = False
    repeatable: bool = True
    gives_numbers: bool = True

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

    @property
    def generated(self) -> bool:
        """Whether its calls follow from the declaration, so that any other data is as valid."""
        return self.op.samples is None and not self.utility

    @property
    def elementwise(self) -> bool:
        return self.op.shape == "elementwise"

    @property
    def native(self) -> NativeKernel | None:
        """Its kernel for NumPy's arrays, if that is in C or C++."""
        if not (self.primitive and self.primitive.implementation.runs_on_numpy):
            return None
        function = self.primitive.implementation.kernel("numpy").function
        return function if isinstance(function, NativeKernel) else None

    def name_of(self, case: Case, position: int) -> str:
        """The input that holds one of the case's arrays."""
        return self.input_at(case.owners[position]).name

    def is_in_domain(self, case: Case, position: int, values: NDArray) -> NDArray:
        """For each value, whether one of the case's arrays may hold it."""
        domain = self.input_at(case.owners[position]).domain
        if domain is None:
            return np.ones(values.shape, bool)
        reals = values.real.astype(float)
        return np.asarray((domain[0] < reals) & (reals < domain[1]))

    def input_at(self, position: int) -> model.Input:
        return self.op.inputs[min(position, len(self.op.inputs) - 1)]

    def operand_name(self, position: int) -> str:
        """A random operator's kernel has the seed before its inputs."""
        position -= self.op.random
        return self.input_at(position).name if position >= 0 else "rng"

    def call(self, case: Case, arrays: Iterable[Any] | None = None) -> list[Any]:
        """The arrays that the function returns, given `arrays` in place of the case's own."""
        case = case.copy() if arrays is None else case.with_arrays(arrays)
        ours = any(
            isinstance(leaf, Array) for leaf in leaves([*case.inputs, *case.fields.values()])
        )
        function = self._function_on_opdsl if ours else self.function
        watch.beat()
        try:
            return arrays_in(function(*case.inputs, **case.fields))
        finally:
            watch.beat()

    def attempt(self, case: Case) -> list[NDArray] | None:
        """The results on NumPy, or None if the call raises."""
        try:
            return self.call(case)
        except Exception:
            return None

    def propose(self, case: Case) -> list[NDArray] | None:
        """`attempt` a case that is still being made. A hang or a crash is reported with it."""
        watch.begin(case)
        return self.attempt(case)

    def reference(self, case: Case) -> list[NDArray]:
        """The results on NumPy arrays, which every other way of calling must give too."""
        results = self.call(case)
        if not results:
            raise Inapplicable("it returns no array")
        if not self.repeatable:
            raise Skip("it has a side effect, and each call gives other results")
        if not self.gives_numbers:
            raise Skip("all its results are NaN; give it a `domain`")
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
        assert self.primitive is not None
        inputs, fields = self.arguments(case)
        call, operands = dispatch.prepare(self.primitive, HOST, None, inputs, fields)
        return KernelCall(operands, fields, call.result_types)

    def arguments(self, case: Case) -> tuple[Sequence[Any], dict[str, Any]]:
        """The operands and the fields, before any rule is applied."""
        op = self.primitive
        assert op is not None
        given = self._by_name(keywords.along(self.op, case, -1))
        if op.random:
            given["rng"] = seed_for(op.name, given["rng"], ())
        names = [*op.inputs, *(field.name for field in op.fields)]
        return op.parse([given[name] for name in names])

    def _by_name(self, case: Case) -> dict[str, Any]:
        bound = self.signature.bind(*case.inputs, **case.fields)
        bound.apply_defaults()
        return bound.arguments

    def kernel_arguments(self, case: Case) -> tuple[list[Any], dict[str, Any]]:
        """What an opaque kernel gets. With no kernel, the function's own arguments."""
        if self.primitive:
            operands, fields, _ = self.prepare(case)
            inputs = operands[self.op.random :]
        else:
            given = self._by_name(case)
            inputs = [
                value
                for each in self.op.inputs
                for value in (given[each.name] if each.variadic else [given[each.name]])
            ]
            fields = {field.name: given[field.name] for field in self.op.fields}
        if self.op.random:
            seed = seeds.as_number(seed_for(self.op.name, case.fields["rng"], ()))
            fields = {**fields, "rng": np.random.default_rng(seed)}
        return inputs, fields

    def run_native(
        self, operands: Sequence[Any], fields: dict[str, Any], empty: Callable[..., NDArray]
    ) -> list[NDArray]:
        """Run the native kernel, with outputs that `empty` makes from a shape and a dtype."""
        assert self.primitive is not None and self.native is not None
        call = resolve_cast(self.primitive, types_of(operands), fields)
        compute = self.native.on_host(call.expected, empty)
        return arrays_in(compute(*call.fields.values(), *operands))

    def run_unguarded(self, operands: Sequence[Any], fields: dict[str, Any]) -> list[Any]:
        """Run the bare kernel. The runtime would refuse its writes and copy its aliases."""
        assert self.primitive is not None
        kernel = self.primitive.implementation.kernel("numpy")
        if isinstance(kernel.function, Native):  # whose inputs are const, and outputs its own
            return resolve_cast(self.primitive, types_of(operands), fields).run(operands)
        watch.beat()
        namespace = {"xp": xp} if kernel.portable else {}
        return arrays_in(kernel.function(*operands, **fields, **namespace))


def arrays_in(returned: Any) -> list[Any]:
    found = (
        np.asarray(leaf) if isinstance(leaf, np.generic) else leaf for leaf in leaves(returned)
    )
    return [leaf for leaf in found if is_array(leaf)]
