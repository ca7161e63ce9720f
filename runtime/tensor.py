"""Eager arrays that record what is needed for their gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from . import dispatch, dtypes, eager
from .array import Array, ArrayBackend
from .eager import NDArray
from .errors import GradError, OpError, ParamError, ShapeError
from .formulas import placeholder
from .graph import infer
from .node import Node, Value
from .operator import Operator
from .shapes import ArrayType
from .state import state

_LEAF = Operator("Tensor")


class Leaf(Node):
    """Where the history of a tensor that requires a gradient starts."""

    __slots__ = ("grad",)
    grad: Tensor | None


# Data kept for the backward pass, its tensor's count of writes, and that count back then. Last is
# an operand's history: a second derivative passes through even an operand that has no first.
Saved: TypeAlias = tuple[NDArray, list[int], int, Value | None]


class Record(Node):
    """A call on tensors. Its inputs are None where no gradient is wanted."""

    __slots__ = ("needs", "saved")
    needs: tuple[bool, ...]
    saved: dict[int, Saved]


class Tensor(Array):
    """An array whose operators run at once, and are recorded for gradients.

    It holds a copy of ``data``. Only a real floating tensor can require a gradient.
    """

    _data: NDArray
    _writes: list[int] | None = None
    # Whether this was computed from something that requires a gradient, without being recorded.
    _severed = False

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        source = data._data if isinstance(data, Tensor) else data
        self._data = np.array(dispatch.as_numpy("Tensor", "data", source))
        if requires_grad:
            if dtypes.kind(self.dtype) != "f":
                problem = f"only real floating data can require a gradient, got {self.dtype}"
                raise GradError("Tensor", problem)
            leaf = Leaf(_LEAF, (), {}, (self._type,))
            leaf.grad = None
            self._value = Value(leaf, 0)

    @property
    def requires_grad(self) -> bool:
        """Whether gradients pass back through this tensor."""
        return self._value is not None

    @property
    def grad(self) -> Tensor | None:
        """What ``backward`` has added up for a tensor made with ``requires_grad``, or None.

        Set it to None to start again.
        """
        return None if self._leaf is None else self._leaf.grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and not (isinstance(value, Tensor) and value._type == self._type):
            raise GradError("Tensor", f"grad must be None or a Tensor of type {self._type}")
        if self._leaf is not None:
            self._leaf.grad = value
        elif value is not None:
            raise GradError("Tensor", "only a tensor made with requires_grad=True keeps a grad")

    def numpy(self) -> NDArray:
        """A read-only view of the data."""
        return eager.read_only(self._data)

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        if self._data.size != 1:
            raise ShapeError("Tensor", f"only one element makes a scalar, got shape {self.shape}")
        return self._data.item()

    def detach(self) -> Tensor:
        """The same memory, with no history."""
        detached = wrap(self._data, self._counter)
        detached._frozen = self._frozen
        return detached

    def backward(self, dout: Any = None) -> None:
        """Add this tensor's gradient to ``grad`` of each tensor made with ``requires_grad``.

        A tensor that is not a scalar needs ``dout``, the gradient that arrives at it.
        """
        from .autodiff import backward

        backward(self, dout)

    @property
    def _type(self) -> ArrayType:
        return ArrayType(self._data.shape, self._data.dtype)

    @property
    def _leaf(self) -> Leaf | None:
        node = self._value and self._value.node
        return node if isinstance(node, Leaf) else None

    @property
    def _counter(self) -> list[int]:
        """The count of writes to this memory, made on demand since most tensors need none."""
        if self._writes is None:
            self._writes = [0]
        return self._writes

    def _alias(self) -> Any:
        alias = wrap(self._data, self._counter)
        alias._value, alias._severed = self._value, self._severed
        return alias

    def _constant(self, data: NDArray) -> Any:
        return wrap(data.copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if self._value is not None and state.recording:
            problem = "NumPy would drop this tensor's gradient; call .numpy() if that is meant"
            raise GradError("Tensor", problem)
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._data.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return self._data.__index__()

    def __reduce__(self) -> tuple[type[Self], tuple[NDArray, bool]]:
        if self.requires_grad and self._leaf is None:
            raise GradError("Tensor", "a copy would lose this tensor's history; detach() it first")
        return type(self), (self._data, self.requires_grad)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        text = np.array2string(self._data, separator=", ", prefix="Tensor(")
        dtype = "" if self.dtype in dtypes.WEAK.values() else f", dtype={self.dtype}"
        return f"Tensor({text}{dtype}{', requires_grad=True' * self.requires_grad})"


def refuse_loss_value(*args: object, **fields: object) -> NoReturn:
    raise OpError("virtual_loss", "has no value to read or compile; only take its gradient")


class Valueless(Tensor):
    """A virtual loss, or what is computed from one: it has a history, but no data."""

    _data = property(refuse_loss_value)

    def __init__(self, type: ArrayType) -> None:
        self._declared = type

    @property
    def _type(self) -> ArrayType:
        return self._declared

    def __repr__(self) -> str:
        return "<virtual loss>"


def wrap(data: NDArray, counter: list[int] | None = None) -> Tensor:
    """A tensor that takes over `data`."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    if counter is not None:
        tensor._writes = counter
    return tensor


def _data_of(operand: Any) -> Any:
    return operand._data if isinstance(operand, Tensor) else operand


def _requires_grad(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand._value is not None


def save(reads: Mapping[int, bool], values: Sequence[Any]) -> dict[int, Saved]:
    """What a gradient will read of a call's operands and results."""
    saved = {}
    for position, with_data in reads.items():
        value = values[position]
        if with_data and isinstance(value, Tensor):
            counter = value._writes or value._counter
            saved[position] = value._data, counter, counter[0], value._value
        elif value is not None:  # nothing counts the writes to a NumPy array, so it is copied
            data = value.copy() if with_data else placeholder(value.shape, value.dtype)
            saved[position] = data, [0], 0, None
    return saved


def results_of(
    op: Operator, operands: Sequence[Any], fields: dict[str, Any], arrays: Sequence[NDArray]
) -> list[Tensor]:
    """Make recorded tensors of what the kernel gave."""
    results = list(map(wrap, arrays))
    for result in results if op.view else ():
        if np.may_share_memory(result._data, _data_of(operands[0])):
            if isinstance(operands[0], Tensor):
                result._writes = operands[0]._counter
                result._become_view_of(operands[0])
            else:
                result._data = result._data.copy()
    BACKEND.link(op, operands, fields, results)
    return results


class _TensorBackend(ArrayBackend):
    name = "opdsl Tensor"
    eager = True

    def adopt(self, constant: NDArray, peer: Any) -> NDArray:
        return constant

    def own(self, array: Tensor) -> Any:
        return dispatch.builtin("astype")(array, array.dtype, copy=True)

    def run(self, op: Operator, operands: Sequence[Any], fields: dict[str, Any]) -> Sequence[Any]:
        if op.inlined:
            return self.inline(op, operands, fields)
        if Valueless in map(type, operands) and not op.side_effect:
            results = list(map(Valueless, infer(op, dispatch.types_of(operands), fields)))
            self.link(op, operands, fields, results)
            return results
        return results_of(
            op, operands, fields, eager.run(op, list(map(_data_of, operands)), fields)
        )

    def link(
        self, op: Operator, operands: Sequence[Any], fields: dict[str, Any], results: Sequence[Any]
    ) -> None:
        gradient = op.gradient
        edges: list[Value | None] = [None] * len(operands)
        severed = False
        for position, operand in enumerate(operands):
            if isinstance(operand, Tensor) and gradient.flows(position, fields):
                edges[position] = operand._value
                severed |= operand._severed
        needs = tuple([edge is not None for edge in edges])
        record = None
        if state.recording and True in needs:
            record = Record(op, edges, fields, [result._type for result in results])
            record.needs = needs
            record.saved = save(gradient.reads(needs, len(results)), [*operands, *results])
        for index, result in enumerate(results):
            carries = dtypes.is_inexact(result.dtype) and op.carries_gradient(index)
            result._value = Value(record, index) if carries and record is not None else None
            result._severed = carries and record is None and (severed or True in needs)

    def before_write(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        eager.check_writable(op, list(map(_data_of, destinations)))
        tensors = [tensor for tensor in destinations if isinstance(tensor, Tensor)]
        for tensor in tensors:
            if tensor._frozen:
                raise ParamError(op.name, f"cannot write to {tensor._frozen}")
        relatives = [other for tensor in tensors for other in tensor._relatives()]
        involved = [*destinations, *inputs, *relatives]
        if not (state.recording and any(map(_requires_grad, involved))):
            return inputs
        if not inplace:
            problem = "out= cannot be used with a tensor that requires a gradient"
        elif not tensors:
            problem = "a NumPy array cannot take a result that requires a gradient"
        elif relatives or tensors[0]._is_view:
            what = "a view" if tensors[0]._is_view else "a base that has live views"
            problem = f"cannot write to {what} while gradients are recorded"
        elif tensors[0]._leaf is not None:
            problem = "cannot write to a leaf tensor that requires a gradient"
        else:
            return self._protect(op, tensors[0], inputs)
        raise GradError(op.name, f"{problem}; use the plain operator, or no_grad()")

    def _protect(self, op: Operator, destination: Tensor, inputs: Sequence[Any]) -> list[Any]:
        """Copy each input that the write would change and a needed formula reads."""
        reads = op.gradient.reads(tuple(map(_requires_grad, inputs)), 1)
        protected = list(inputs)
        for position, operand in enumerate(inputs):
            shared = isinstance(operand, Tensor) and operand._counter is destination._counter
            if shared and (op.inlined or op.bound or op.view or reads.get(position)):
                protected[position] = wrap(operand._data.copy())
                protected[position]._value = operand._value
        return protected

    def can_resize(self, destination: Any) -> bool:
        plain = isinstance(destination, Tensor) and not destination.requires_grad
        return plain and destination.size == 0 and not destination._relatives()

    def store(self, op: Operator, destination: Any, result: Any) -> None:
        if not isinstance(destination, Tensor):
            eager.BACKEND.store(op, destination, _data_of(result))
            return
        if _requires_grad(result) and result.dtype != destination.dtype:
            result = self.cast(result, destination.dtype)
        if destination.shape != result.shape:
            destination._data = np.empty(result.shape, destination.dtype)
        eager.BACKEND.store(op, destination._data, _data_of(result))
        destination._counter[0] += 1
        destination._taped = False
        if state.recording:
            destination._value = getattr(result, "_value", None)
        destination._severed = getattr(result, "_severed", False)


BACKEND = dispatch.backends[Tensor] = _TensorBackend()
