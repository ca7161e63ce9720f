"""What tensors and vars share: Python's operators, views, and inlining a portable kernel."""

from __future__ import annotations

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import dispatch, rules, state
from .dispatch import builtin
from .dtypes import DType
from .errors import ParamError, ShapeError, blame
from .node import Value
from .shapes import ArrayType

if TYPE_CHECKING:
    from .namespace import Namespace
    from .operator import Operator


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: builtin(name)(*operands)


def _arithmetic(name: str) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """The plain, reflected and augmented forms of a binary operator."""
    return (
        lambda self, other: builtin(name)(self, other),
        lambda self, other: builtin(name)(other, self),
        lambda self, other: builtin(name)._operator.update(self, other),
    )


def _comparison(name: str) -> Callable[..., Any]:
    def compare(self: Array, other: object) -> Any:
        foreign = other is None or isinstance(other, str)
        return NotImplemented if foreign else builtin(name)(self, other)

    return compare


class Array:
    """A handle on a value. A write points the handle at a new value."""

    _value: Value | None = None
    _is_view = False
    _family: weakref.WeakValueDictionary[int, Array] | None = None  # a base and its views
    _frozen: str | None = None  # what this is, if it must not be written to
    _taped = False

    __array_ufunc__ = None  # so that `ndarray + tensor` comes here

    @property
    def _type(self) -> ArrayType:
        raise NotImplementedError

    def _alias(self) -> Self:
        """A second handle on the same value and memory."""
        raise NotImplementedError

    def _constant(self, data: np.ndarray[Any, Any]) -> Self:
        """An array of the same kind that holds `data`."""
        raise NotImplementedError

    def _view(self) -> Self:
        view = self._alias()
        view._become_view_of(self)
        return view

    def _become_view_of(self, source: Array) -> None:
        if source._family is None:
            source._family = weakref.WeakValueDictionary()
            source._family[id(source)] = source
        source._family[id(self)] = self
        self._family, self._is_view, self._frozen = source._family, True, source._frozen

    def _relatives(self) -> list[Array]:
        """The other live handles that a write to this one would change."""
        return [other for other in (self._family or {}).values() if other is not self]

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

    def __array_namespace__(self, *, api_version: str | None = None) -> Namespace:
        from .namespace import namespace_of

        return namespace_of(self, api_version)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        length = self._type.shape[0]
        if length is None:
            raise ShapeError("len", "the first dimension is not known until the graph runs")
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
    __eq__ = _comparison("equal")
    __ne__ = _comparison("not_equal")
    __hash__ = object.__hash__


class ArrayBackend(dispatch.Backend, ABC):
    """A backend whose calls become nodes."""

    def type_of(self, array: Array) -> ArrayType:
        return array._type

    def cast(self, array: Array, dtype: DType) -> Any:
        return builtin("astype")(array, dtype)

    @abstractmethod
    def link(
        self, op: Operator, operands: Sequence[Any], fields: dict[str, Any], results: Sequence[Any]
    ) -> None:
        """Make `results` the outputs of a new node."""

    @abstractmethod
    def own(self, array: Any) -> Any:
        """The same value, in memory of its own."""

    def inline(self, op: Operator, operands: Sequence[Any], fields: dict[str, Any]) -> list[Any]:
        """Run the portable kernel on the operands themselves, so that its insides are recorded."""
        peer = next(operand for operand in operands if isinstance(operand, Array))
        given = dispatch.types_of(operands)
        expected = rules.recalled_types(op, given, fields)

        def lift(value: Any, label: str) -> Array:
            if isinstance(value, Array):
                return value
            return peer._constant(dispatch.as_numpy(op.name, label, value))

        arguments = [None if x is None else lift(x, "an input")._view() for x in operands]
        for argument in arguments:
            if argument is not None:
                argument._frozen = "an input of the kernel"
        kernel = op.implementation.portable
        assert kernel is not None
        try:
            with state.expanding(op.name):
                returned = kernel(*arguments, **fields, xp=peer.__array_namespace__())
        except Exception as error:
            raise blame(op.name, error)  # noqa: B904
        results = [lift(item, "its kernel's result") for item in rules.split_results(op, returned)]
        rules.check_results(op, [result._type for result in results], expected, given, fields)
        viewed = arguments[0]._family if op.view and arguments[0] is not None else None
        taken = set()
        for index, result in enumerate(results):
            if viewed is not None and result._family is viewed:
                result._frozen = getattr(operands[0], "_frozen", None)
            elif result._is_view or id(result) in taken:
                results[index] = self.own(result)
            taken.add(id(result))
            if not op.carries_gradient(index):
                results[index] = self.own(results[index].detach())  # type: ignore[attr-defined]
        return results
