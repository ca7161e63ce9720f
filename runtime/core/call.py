"""A resolved call: all that follows from an operator, its operands' types and its fields.

Eager calls, the fast path, tensors, graphs, the compiler and the frameworks read this record, and
decide none of it themselves. It is also the only place that runs a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from ...common.locks import cached_property
from ..errors import DTypeError, NoKernelError, NoShapeRuleError, blame
from . import dtypes, rules
from .backends import Backend, backends, types_of
from .dtypes import DType, NDArray
from .fields import field_key
from .formulas import Needs
from .guarded import guarded
from .kernels import Kernel, Native
from .ndarrays import loop_dtypes
from .primitive import Primitive
from .pullback import Pullback
from .results import Expected
from .shapes import ArrayType, NoBroadcastType, is_static, require_shape

# None stands for an optional input that is absent.
Types: TypeAlias = Sequence[ArrayType | None]
# An operand before any cast. A Python type stands for a scalar, whose dtype is weak.
Given: TypeAlias = ArrayType | type | None

_FLOAT64 = np.dtype("float64")


def resolve(
    op: Primitive, backend: Backend, given: Sequence[Given], fields: dict[str, Any]
) -> Call:
    """The call for operands as the caller gives them. Its operand types say what to cast to."""

    def cast(fields: dict[str, Any]) -> Call:
        targets = cast_targets(op, backend, given)
        types: list[Any] = [
            t and (type(t)(t.shape, target) if isinstance(t, tuple) else ArrayType((), target))
            for t, target in zip(given, targets, strict=True)
        ]
        return Call(op, backend, types, fields)

    return _remembered(op, backend, given, fields, "uncast", cast)


def cast_targets(op: Primitive, backend: Backend, given: Sequence[Given]) -> list[Any]:
    found = rules.operand_dtypes(op, [t.dtype if isinstance(t, tuple) else t for t in given])
    return [None if dtype is None else backend.canonical(dtype) for dtype in found]


def resolve_cast(
    op: Primitive,
    types: Types,
    fields: dict[str, Any],
    results: Sequence[ArrayType] | None = None,
    backend: Backend | None = None,
) -> Call:
    """The call for operands that are cast already. Given `results`, the rules are not asked."""
    owner, known = backend or backends[ndarray], None if results is None else tuple(results)
    make = lambda fields: Call(op, owner, types, fields, known)  # noqa: E731
    return _remembered(op, owner, [*types, *(known or ())], fields, known and len(known), make)


def call_key(op: Primitive, fields: Mapping[str, Any]) -> Hashable:
    """Equal for calls that run the same code, whatever their operands."""
    return op.implementation, *fields, *map(field_key, fields.values())


def _remembered(
    op: Primitive,
    backend: Backend,
    types: Sequence[Given],
    fields: dict[str, Any],
    variant: Hashable,
    make: Callable[[dict[str, Any]], Call],
) -> Call:
    # Do not cache a call with a framework's symbolic size, which cannot be a key, or with an
    # undeclared field, such as a callback, which the cache would keep alive.
    sizes = {type(size) for t in types if isinstance(t, tuple) for size in t.shape}
    if not sizes <= {int, type(None)} or len(fields) != len(op.fields):
        return make(fields)
    setting = backend, backend.canonical(_FLOAT64), variant  # JAX can switch 64 bits on and off
    ruled, calls = op.ruled(fields), op.implementation.calls
    key = setting, *types, *map(type, types), call_key(op, ruled)
    call: Call = calls.get(key) or calls.keep(key, make(ruled))
    return call if ruled is fields else call.with_fields(fields)


class Call:
    """`operand_types` are those after the casts. `result_types` is None with no shape rule.

    Calls that differ only in fields which no rule reads share everything but `fields`.
    """

    __slots__ = ("__dict__", "fields")

    def __init__(
        self,
        op: Primitive,
        backend: Backend,
        operand_types: Types,
        fields: dict[str, Any],
        result_types: tuple[ArrayType, ...] | None = None,
    ) -> None:
        self.op = op.pinned
        self.backend = backend
        self.operand_types = tuple(operand_types)
        self.fields = fields
        self.result_types = self._by_the_rules() if result_types is None else result_types
        # Whether a result may share the first operand's memory.
        viewable = op.view and bool(operand_types) and operand_types[0] is not None
        self.aliases = viewable and fields.get("copy") is not True and not op.traits.copies(self)
        alone = self.result_types and len(self.result_types) == 1 and not op.variadic_output
        self.only_result = self.result_types[0] if self.result_types and alone else None
        self.expected = Expected(
            self.op, backend, self.operand_types, fields, self.result_types, self.aliases
        )
        self._pullbacks: dict[Needs, Pullback] = {}

    def __repr__(self) -> str:
        return self.op.name

    def with_fields(self, fields: dict[str, Any]) -> Call:
        twin = object.__new__(Call)
        twin.__dict__, twin.fields = self.__dict__, fields
        return twin

    def on(self, types: Types) -> Call:
        """The same operator and fields, on NumPy arrays of other types."""
        return resolve_cast(self.op, types, self.fields)

    def giving(self, results: Sequence[ArrayType]) -> Call:
        """The same call with these result types, which may be more precise than the rules."""
        if self.result_types == tuple(results):
            return self
        return resolve_cast(self.op, self.operand_types, self.fields, results, self.backend)

    # Types

    def _by_the_rules(self) -> tuple[ArrayType, ...] | None:
        op, types = self.op, self.operand_types
        if op.implementation.shape is None:
            return None
        shapes = rules.result_shapes(op, [t and t.shape for t in types], self.fields)
        found = rules.result_dtypes(op, [t and t.dtype for t in types], self.fields, len(shapes))
        for position, where in self.unbroadcast.items():
            operand: Any = types[position]
            require_shape(shapes[0], operand.shape, op.name, "the result", where)
        return tuple(map(ArrayType, shapes, map(self.backend.canonical, found)))

    @property
    def unbroadcast(self) -> dict[int, str]:
        """The operands that must have the results' shape, each with its name in an error."""
        types = self.operand_types if self.op.elementwise else ()
        return {
            i: f"{self.op.label(i)}, which mark_no_broadcast_elemwise forbids to broadcast,"
            for i, operand in enumerate(types)
            if isinstance(operand, NoBroadcastType)
        }

    def require_result_types(self) -> tuple[ArrayType, ...]:
        if self.result_types is None:
            problem = f"declares no shape, which {self.backend.name} needs here; give it `shape`"
            raise NoShapeRuleError(self.op.name, problem)
        return self.result_types

    # Gradients

    @cached_property
    def flows(self) -> tuple[bool, ...]:
        """For each operand, whether a gradient may pass back to it."""
        return tuple(
            t is not None and dtypes.is_inexact(t.dtype) and self.op.gradient.flows(i, self.fields)
            for i, t in enumerate(self.operand_types)
        )

    def carries(self, index: int, dtype: DType) -> bool:
        """Whether a gradient may arrive at this result."""
        return dtypes.is_inexact(dtype) and self.op.is_differentiable(index)

    def pullback(self, needs: Needs) -> Pullback:
        """How gradients pass back to the operands that need them."""
        if needs not in self._pullbacks:
            results = self.require_result_types()
            carrying = [i for i, result in enumerate(results) if self.carries(i, result.dtype)]
            types = (*self.operand_types, *results)
            self._pullbacks[needs] = Pullback(self.op, types, needs, carrying)
        return self._pullbacks[needs]

    # The kernel

    @cached_property
    def kernel(self) -> Kernel:
        return self.op.implementation.kernel(self.backend.key)

    @cached_property
    def pure_function(self) -> Callable[..., Any] | None:
        """The kernel, if there is one and it does nothing but compute."""
        try:
            return None if self.op.side_effect else self.kernel.function
        except NoKernelError:  # which is reported when the call runs
            return None

    @cached_property
    def ufunc(self) -> np.ufunc | None:
        """The element-wise ufunc that is the whole kernel, if it gives just the declared result."""
        function = self.pure_function if self.op.elementwise else None
        plain = isinstance(function, np.ufunc) and not function.signature
        return function if plain and self._is_a_loop_of(function) else None  # type: ignore[return-value]

    @cached_property
    def takes_buffer(self) -> bool:
        """Whether `bare` can write the result to a given `out`."""
        if self.pure_function is not np.matmul or not self._is_a_loop_of(np.matmul):
            return self.ufunc is not None
        left, right, result = (t.shape for t in (*self.operand_types, self.only_result) if t)
        fits = len(left) == len(right) == 2 and left[1] == right[0] and is_static(left + right)
        return fits and result == (left[0], right[1])

    def _is_a_loop_of(self, ufunc: Any) -> bool:
        if self.fields or None in self.operand_types or self.only_result is None:
            return False
        loop = loop_dtypes(ufunc, *(t.dtype for t in self.operand_types if t))
        return loop is not None and loop[-1] == self.only_result.dtype

    @cached_property
    def bare(self) -> Callable[..., Any] | None:
        """A NumPy function that is known to obey the rules here, and so needs no guard or check.

        It gives a scalar in place of a 0-d array.
        """
        return self.pure_function if self.takes_buffer else self.op.traits.bare(self)

    @cached_property
    def is_static(self) -> bool:
        """Whether every size of the operands is known, so that they have passed the rules."""
        return all(is_static(t.shape) for t in self.operand_types if t is not None)

    def run(self, arrays: Sequence[NDArray | None], out: NDArray | None = None) -> list[NDArray]:
        """The checked results of the NumPy kernel. `out` is for a call that `takes_buffer`."""
        if not self.is_static:
            results = self.on(types_of(arrays)).run(arrays, out)
            self.expected.check(types_of(results))
            return results
        if self.bare is None:
            return rules.as_list(self.compute(*self.fields.values(), *arrays))
        try:
            return [np.asarray(self.bare(*arrays) if out is None else self.bare(*arrays, out=out))]
        except Exception as error:
            raise blame(self.op.name, error)  # noqa: B904

    @cached_property
    def compute(self) -> Callable[..., Any]:
        """`run` for known sizes: from the fields' values and the operands to packed results."""
        function, _, portable = self.kernel
        if isinstance(function, Native):
            return function.on_host(self.expected)
        return guarded(
            self.op.name,
            function,
            tuple(self.fields),
            self.operand_types,
            portable=portable,
            stock=self.op.stock,
            repeatable=not self.op.side_effect,
            first_is_viewed=self.aliases,
            expected=self.only_result,
            settle=self.expected.settle,
        )

    def run_on_own_arrays(
        self, function: Callable[..., Any], operands: Sequence[Any], keywords: Mapping[str, Any]
    ) -> list[Any]:
        """The checked results of a kernel that takes the backend's own arrays."""
        try:
            returned = function(*operands, **keywords)
        except Exception as error:
            raise blame(self.op.name, error)  # noqa: B904
        peer = first_present(operands)
        results = [
            self.backend.lift(self.op.name, "its kernel's result", item, peer)
            for item in rules.split_results(self.op, returned)
        ]
        self.expected.check(list(map(self.backend.type_of, results)))
        return results


def as_operand(op: Primitive, position: int, dtype: DType, value: Any) -> NDArray:
    """A Python scalar or NumPy data in `dtype`, unless it does not fit."""
    try:
        constant = np.asarray(value, dtype)
    except OverflowError:
        problem = f"{op.label(position)} is {value}, which does not fit {dtype}"
        raise DTypeError(op.name, problem) from None
    if constant is not value and type(value) is ndarray and dtypes.wraps(value, constant):
        raise DTypeError(op.name, f"{op.label(position)} does not fit {dtype}")
    return constant


def first_present(operands: Sequence[Any]) -> Any:
    return next(operand for operand in operands if operand is not None)
