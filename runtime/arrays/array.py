"""What tensors and vars share: Python's operators, views, and inlining a portable kernel."""

from __future__ import annotations

import inspect
import math
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..core import dtypes, state
from ..core.backends import Backend
from ..core.builtins import builtin
from ..core.call import Call
from ..core.dtypes import DType, NDArray
from ..core.operator import Operator
from ..core.ownership import is_held
from ..core.shapes import ArrayType
from ..dataflow.node import Edge
from ..errors import ParamError, UnknownSizeError

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

# These catch any error from `__array__`, and answer False.
COMPARISONS = (np.array_equal, np.array_equiv)
_COMPARING = {inspect.unwrap(function).__code__ for function in COMPARISONS}


def is_being_compared() -> bool:
    """Whether one of `COMPARISONS` called the `__array__` that asks, even for a list's item."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code in _COMPARING


class _Operators(dict[str, Operator]):
    """The built-in operators by name. `x + y` has no defaults, so it calls one directly."""

    def __missing__(self, name: str) -> Operator:
        return self.setdefault(name, builtin(name)._operator)


_operators = _Operators()


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: _operators[name].call(*operands)


def _arithmetic(name: str) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The plain, reflected and augmented forms of a binary operator."""
    return (
        lambda self, other: _operators[name].call(self, other),
        lambda self, other: _operators[name].call(other, self),
        lambda self, other: _operators[name].update(self, other),
    )


def _comparison(name: str) -> Callable[..., Any]:
    def compare(self: Array, other: object) -> Any:
        foreign = other is None or isinstance(other, str)
        return NotImplemented if foreign else _operators[name].call(self, other)

    return compare


class Family:
    """A base and its views, by id, for as long as each lives."""

    def __init__(self, base: Array) -> None:
        self.members = weakref.WeakValueDictionary[int, Array]()
        # Those that have had a history, so that a write need not look at all the others.
        self._recorded = weakref.WeakValueDictionary[int, Array]()
        self.add(base)

    def add(self, member: Array) -> None:
        self.members[id(member)] = member
        self.note(member)

    def note(self, member: Array) -> None:
        """Call this whenever a member may have gained a history."""
        if member._value is not None:
            self._recorded[id(member)] = member

    def has_history(self) -> bool:
        return any(member._value is not None for member in self._recorded.values())


class Array:
    """A handle on a value. A write points the handle at a new value."""

    _value: Edge | None = None
    _is_view = False
    _family: Family | None = None
    _frozen: str | None = None  # if it is read-only, what error messages call it
    _taped = False  # whether it is a direct result of `tape`

    __array_ufunc__ = None  # so that `ndarray + tensor` comes here

    if TYPE_CHECKING:  # a tensor has it as a plain attribute, which is quicker to read

        @property
        def _type(self) -> ArrayType: ...

    def _alias(self) -> Array:
        """A second handle on the same value and memory."""
        raise NotImplementedError

    def _constant(self, data: NDArray) -> Array:
        """An array of the same kind that holds `data`."""
        raise NotImplementedError

    def _namespace(self) -> ModuleType:
        raise NotImplementedError

    def _become_view_of(self, source: Array) -> None:
        if source._family is None:
            source._family = Family(source)
        source._family.add(self)
        self._family, self._is_view, self._frozen = source._family, True, source._frozen

    def _has_relatives(self) -> bool:
        """Whether a write to this handle would change other live ones."""
        return self._family is not None and len(self._family.members) > 1

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each dimension."""
        return self._type.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._type.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements, or None if it is not known."""
        shape = self.shape
        return None if any(size is None for size in shape) else math.prod(shape)

    @property
    def device(self) -> str:
        """Always ``"cpu"``."""
        return "cpu"

    @property
    def T(self) -> Any:
        """The array with its axes reversed."""
        return builtin("permute_dims")(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Any:
        """The array with its last two axes swapped."""
        return builtin("matrix_transpose")(self)

    def flatten(self) -> Any:
        """A copy with one dimension."""
        return builtin("reshape")(self, (-1,), copy=True)

    def to_device(self, device: object, /, *, stream: object = None) -> Self:
        """The array itself, since the CPU is the only device."""
        if device != "cpu" or stream is not None:
            raise ParamError("to_device", f"the only device is 'cpu', got {device!r}")
        return self

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            problem = f"api_version must be one of {', '.join(API_VERSIONS)}, got {api_version!r}"
            raise ParamError("__array_namespace__", problem)
        return self._namespace()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        length = self._type.shape[0]
        if length is None:
            raise UnknownSizeError("len", "the first dimension is not known until the graph runs")
        return length

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return builtin("_getitem")(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        builtin("_setitem")(self, key, value)

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift")
    __neg__ = _forward("negative")
    __pos__ = _forward("positive")
    __abs__ = _forward("abs")
    __invert__ = _forward("bitwise_invert")
    __lt__ = _forward("less")
    __le__ = _forward("less_equal")
    __gt__ = _forward("greater")
    __ge__ = _forward("greater_equal")
    if TYPE_CHECKING:  # which tells a type checker the kind of an operator's result

        def __eq__(self, other: object) -> Self: ...  # type: ignore[override]

    else:
        __eq__ = _comparison("equal")
    __ne__ = _comparison("not_equal")
    __hash__ = object.__hash__


class ArrayBackend(Backend, ABC):
    """A backend whose calls become part of a dataflow."""

    def type_of(self, array: Array) -> ArrayType:
        return array._type

    def cast(self, array: Array, dtype: DType) -> Any:
        return builtin("astype")(array, dtype)

    def from_numpy(self, data: NDArray, peer: Array) -> Array:
        return peer._constant(data)

    def needs_gradient(self, array: Array) -> bool:
        recorded = array._value is not None and state.is_recording()
        return recorded and dtypes.is_inexact(array.dtype)

    def follows_kernel(self, call: Call) -> bool:
        return call.op.inlined

    @abstractmethod
    def link(self, call: Call, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """Make `results`, whatever they were before, the outputs of this call."""

    @abstractmethod
    def own(self, array: Any) -> Any:
        """The same value, in memory of its own."""

    def is_held(self, results: list[Any], index: int) -> bool:
        """Whether a write to a kernel's result could show elsewhere, as in a cache."""
        return is_held(results, index)

    def inline(self, call: Call, operands: Sequence[Any]) -> list[Any]:
        """Run the portable kernel on the operands themselves, so that its calls are recorded."""
        op, peer = call.op, next(operand for operand in operands if isinstance(operand, Array))
        arguments: list[Any] = [None] * len(operands)
        for position, operand in enumerate(operands):
            if operand is not None:
                source = self.lift(op.name, "an input", operand, peer)
                arguments[position] = view = source._alias()
                view._become_view_of(source)
                view._frozen = "an input of the kernel"
        kernel = op.implementation.portable
        assert kernel is not None
        with state.expanding(op.name):
            keywords = {**call.fields, "xp": peer._namespace()}
            results = call.run_on_own_arrays(kernel, arguments, keywords)
        held = [self.is_held(results, index) for index in range(len(results))]
        for index, result in enumerate(results):
            if call.aliases and result._family is arguments[0]._family:
                result._frozen = getattr(operands[0], "_frozen", None)
            elif result._is_view or held[index]:
                results[index] = self.own(result)
            if not op.is_differentiable(index):
                results[index] = self.own(results[index].detach())
        return results
