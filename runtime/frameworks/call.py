"""One application of an operator, apart from its arrays: what every framework builds on."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import dispatch, dtypes, eager, rules
from ..dtypes import DType
from ..eager import NDArray
from ..errors import GradError, OpError, ShapeError, blame
from ..fields import static_key
from ..formulas import Needs, fit
from ..kernels import Implementation
from ..operator import Operator
from ..shapes import ArrayType
from . import symbolic_type

_BUILTINS = __name__.removesuffix("runtime.frameworks.call") + "ops."


class Framework(dispatch.Backend, ABC):
    """A backend whose arrays belong to another library."""

    key: str  # of its own kernels
    xp: Any  # its Array API namespace

    @abstractmethod
    def own_dtype(self, dtype: DType) -> Any: ...

    def scalar_type(self, value: Any) -> type | None:
        if type(value) in dispatch.backends:
            return None
        return super().scalar_type(value) or symbolic_type(value)

    def run(self, op: Operator, operands: Sequence[Any], fields: dict[str, Any]) -> Sequence[Any]:
        return self.run_call(Call(self, _frozen(op, op.implementation), fields), operands)

    @abstractmethod
    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]: ...

    def lift(self, owner: str, what: str, value: Any, peer: Any) -> Any:
        """What a kernel or formula gave, as one of this framework's arrays."""
        backend = dispatch.backend_of(value)
        if backend is self:
            return value
        if backend is not None and backend is not eager.BACKEND:
            raise OpError(owner, f"{what} is a {backend.name} array, where {self.name} is needed")
        return self.adopt(dispatch.as_numpy(owner, what, value), peer)


@functools.lru_cache(maxsize=2048)
def _frozen(op: Operator, implementation: Implementation) -> Operator:
    """A copy that `register_kernel` cannot reach, since what is compiled keeps its kernel."""
    return copy.copy(op)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each scalar within a field's value."""
    if type(value) is tuple:
        return tuple(map_leaves(function, item) for item in value)
    if type(value) is slice:
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    return function(value)


def first_present(operands: Sequence[Any]) -> Any:
    return next(operand for operand in operands if operand is not None)


class Call:
    """Equal calls compute the same, so a framework's caches may use one as a key."""

    def __init__(self, framework: Framework, op: Operator, fields: Mapping[str, Any]) -> None:
        self.framework = framework
        self.op = op
        self.fields = fields
        self.kernel = op.implementation.kernel(framework.key)

    @functools.cached_property
    def _key(self) -> Hashable:
        # A kept call holds the caller's own list or dict, which an equal one cannot stand in for.
        def leaf(value: Any) -> Any:
            return (type(value), id(value)) if isinstance(value, list | dict) else value

        return self.op.implementation, static_key(self.map_fields(leaf).fields)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._key == other._key

    def __repr__(self) -> str:
        return self.op.name

    def map_fields(self, function: Callable[[Any], Any]) -> Call:
        fields = {name: map_leaves(function, value) for name, value in self.fields.items()}
        return Call(self.framework, self.op, fields)

    @property
    def specific(self) -> bool:
        """Whether the kernel was given for this very framework."""
        return self.kernel.backend == self.framework.key

    @property
    def native(self) -> bool:
        """Whether the kernel takes the framework's arrays."""
        return self.specific or self.kernel.portable

    @property
    def builtin(self) -> bool:
        """Whether it is ours: its kernel writes to no input, and its formulas are linear."""
        return self.op.function is None or self.op.function.__module__.startswith(_BUILTINS)

    def declared(self, given: Sequence[ArrayType | None]) -> list[ArrayType] | None:
        """What the rules say of the results. A symbolic size cannot be a key to remember it by."""
        plain = all(type(size) is int for t in given if t is not None for size in t.shape)
        return (rules.recalled_types if plain else rules.result_types)(self.op, given, self.fields)

    def result_types(self, given: Sequence[ArrayType | None]) -> list[ArrayType]:
        """The declared types of the results, for a framework that cannot do without."""
        declared = self.declared(given)
        if declared is None:
            problem = f"declares no shape, which {self.framework.name} needs here; give it `shape`"
            raise ShapeError(self.op.name, problem)
        return [ArrayType(shape, self.framework.canonical(dtype)) for shape, dtype in declared]

    def run_natively(self, operands: Sequence[Any]) -> list[Any]:
        """Run the kernel on the framework's arrays, and hold it to the rules."""
        op, framework = self.op, self.framework
        given = dispatch.types_of(operands)
        expected = self.declared(given)
        keywords = {name: map_leaves(self._own, value) for name, value in self.fields.items()}
        if self.kernel.portable:
            keywords["xp"] = framework.xp
        try:
            returned = self.kernel.function(*operands, **keywords)
        except Exception as error:
            raise blame(op.name, error)  # noqa: B904
        results = [
            framework.lift(op.name, "its kernel's result", item, first_present(operands))
            for item in rules.split_results(op, returned)
        ]
        found = list(map(framework.type_of, results))
        rules.check_results(op, found, expected, given, self.fields, framework.canonical)
        return results

    def _own(self, value: Any) -> Any:
        return self.framework.own_dtype(value) if isinstance(value, np.dtype) else value

    def run_on_host(self, arrays: Sequence[NDArray | None]) -> list[NDArray]:
        """Run the NumPy kernel. Few are written for bfloat16, so they compute it in float32."""
        op, given = self.op, dispatch.types_of(arrays)
        narrow = [t is not None and t.dtype.name == "bfloat16" for t in given]
        named = any("bfloat16" in accepts for accepts in op.dtypes.values())
        if named or not any(narrow) or op.implementation.shape is None:
            return eager.run(op, arrays, self.fields)
        wide = [
            array.astype(np.float32) if widen and array is not None else array
            for array, widen in zip(arrays, narrow, strict=True)
        ]
        pairs = zip(eager.run(op, wide, self.fields), self.result_types(given), strict=True)
        return [result.astype(declared.dtype, copy=False) for result, declared in pairs]

    def differentiated_through(self, operands: Sequence[Any]) -> bool:
        """Whether the framework's own derivative of the kernel is the operator's gradient."""
        # For a built-in view the two agree, and only PyTorch's own lets it be written through.
        trusted = self.op.formulas is None or (self.op.view and self.builtin)
        if not (trusted and self.native) or self.op.side_effect:
            return False
        return all(t is None or t.dtype.kind != "c" for t in dispatch.types_of(operands))

    def flows(self, position: int, operand: Any) -> bool:
        """Whether a gradient may pass back to this operand."""
        inexact = operand is not None and dtypes.is_inexact(self.framework.type_of(operand).dtype)
        return inexact and self.op.gradient.flows(position, self.fields)

    def carries(self, index: int, result: Any) -> bool:
        """Whether a gradient may arrive at this result."""
        inexact = dtypes.is_inexact(self.framework.type_of(result).dtype)
        return inexact and self.op.carries_gradient(index)

    def pull_back(
        self,
        needs: Needs,
        types: Sequence[ArrayType | None],
        saved: Mapping[int, Any],
        grads: Sequence[Any],
        zeros: Callable[[ArrayType], Any],
    ) -> list[Any]:
        """The gradient of each operand that needs one, by the declared formulas.

        `types` covers the operands and then the results, and `saved` those whose data is read.
        """
        op, framework, count = self.op, self.framework, len(needs)
        wanted = {i: t for i, t in enumerate(types[:count]) if t is not None and needs[i]}
        if any(t is not None and t.dtype.kind == "c" for t in (*wanted.values(), *types[count:])):
            raise GradError(op.name, "gradients of complex values are not supported")

        def stand_in(position: int) -> Any:
            return None if (found := types[position]) is None else zeros(found)

        grads = [stand_in(count + i) if g is None else g for i, g in enumerate(grads)]
        reads = op.gradient.reads(needs, len(grads))
        values = {i: saved[i] if i in saved else stand_in(i) for i in reads}
        found = op.gradient.backward(values, grads, self.fields, needs)
        fitted: list[Any] = [None] * count
        for position, like in wanted.items():
            gradient = framework.lift(op.name, "a gradient", found[position], grads[0])
            fits = framework.type_of(gradient) == like
            fitted[position] = gradient if fits else fit(op, position, gradient, zeros(like))
        return fitted
