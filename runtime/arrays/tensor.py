"""Eager arrays that record what is needed for their gradients."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn, Self

import numpy as np

from ..core import dtypes
from ..core.backends import as_numpy, choose
from ..core.builtins import builtin
from ..core.dispatch import prepare
from ..core.dtypes import NDArray
from ..core.ndarrays import read_only
from ..core.shapes import ArrayType, interned_type
from ..core.state import state, warn
from ..dataflow.node import Leaf, ancestors
from ..errors import GradError, OpError, ParamError, ShapeError, blame
from .array import Array, is_being_compared
from .namespace import Namespace

_DROPS = "{} drops this tensor's gradient; use opdsl's operators, or detach() it if that is meant"


class Tensor(Array):
    """An array whose operators run at once, and are recorded for gradients.

    It holds a copy of ``data``. Only a real floating tensor can require a gradient.
    """

    _data: NDArray
    _type: ArrayType
    _writes: list[int] | None = None
    # Whether this was computed from something that requires a gradient, without being recorded.
    _severed = False

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        source = data._data if isinstance(data, Tensor) else data
        self._data = np.array(as_numpy("Tensor", "data", source))
        self._type = interned_type(self._data.shape, self._data.dtype)
        if requires_grad:
            if not dtypes.is_inexact(self.dtype):
                problem = (
                    f"only real floating or complex data can require a gradient, got {self.dtype}"
                )
                raise GradError("Tensor", problem)
            self._value = Leaf(), 0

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
        return read_only(self._data)

    def item(self) -> Any:
        """The only element, as a Python scalar, through which no gradient passes."""
        if self._is_being_differentiated():
            warn(_DROPS.format("item()"))
        return self._scalar()

    def detach(self) -> Tensor:
        """The same memory, with no history."""
        detached = wrap(self._data, self._counter)
        detached._frozen = self._frozen
        return detached

    def backward(self, dout: Any = None) -> None:
        """Add this tensor's gradient to ``grad`` of each tensor made with ``requires_grad``.

        A tensor that is not a scalar needs ``dout``, the gradient that arrives at it.
        """
        from .passes import backward

        backward(self, dout)

    @property
    def _leaf(self) -> Leaf | None:
        node = self._value and self._value[0]
        return node if isinstance(node, Leaf) else None

    @property
    def _counter(self) -> list[int]:
        """The count of writes to this memory, made on demand since most tensors need none."""
        if self._writes is None:
            self._writes = [0]
        return self._writes

    def _scalar(self) -> Any:
        if self._data.size != 1:
            raise ShapeError("Tensor", f"only one element makes a scalar, got shape {self.shape}")
        return self._data.item()

    def _is_being_differentiated(self) -> bool:
        """Whether it has a history inside a portable kernel, or from a GradOperation's variable."""
        if self._value is None or not state.recording:
            return False
        if state.origin is not None:
            return True
        variables = set(state.differentiating)
        return bool(variables) and not variables.isdisjoint(ancestors([self._value[0]]))

    def _number(self, conversion: str) -> Any:
        """The scalar for a conversion that Python may make unasked, as in `math.sin(x)`."""
        if self._is_being_differentiated():
            raise GradError("Tensor", _DROPS.format(conversion))
        number = self._scalar()
        if self._value is not None and state.recording:
            warn(_DROPS.format(conversion))
        return number

    def _alias(self) -> Tensor:
        alias = wrap(self._data, self._counter)
        alias._value, alias._severed = self._value, self._severed
        return alias

    def _constant(self, data: NDArray) -> Tensor:
        return wrap(data.copy())

    def _namespace(self) -> ModuleType:
        return _NAMESPACE

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if self._value is not None and state.recording and not is_being_compared():
            problem = "NumPy would drop this tensor's gradient; call .numpy() if that is meant"
            raise GradError("Tensor", problem)
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(
        self,
        /,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if stream is not None:
            raise ParamError("Tensor", f"the CPU has no streams, got stream={stream!r}")
        options: dict[str, Any] = {"max_version": max_version, "dl_device": dl_device}
        # PyTorch ignores DLPack's read-only flag, and JAX refuses an array that has it.
        if copy is not False:
            return np.array(self, order="C").__dlpack__(**options)
        if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "torch":
            problem = "PyTorch gets a copy, since its writes would not be counted; omit copy=False"
            raise blame("Tensor", BufferError(problem))
        if max_version is None or max_version[0] < 1:
            problem = "only DLPack 1 can share memory read-only; pass max_version, or allow a copy"
            raise blame("Tensor", BufferError(problem))
        return np.asarray(self).__dlpack__(copy=False, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def __iter__(self) -> Iterator[Any]:
        return self._rows(len(self))

    def _rows(self, count: int) -> Iterator[Any]:
        """`self[0]`, `self[1]` and so on. They have one type, so one resolved call serves all."""
        if count:
            op = builtin("_slice")._operator
            call, operands = prepare(op, *choose(op.name, [self]), [self], {"key": (0,)})
            for index in range(count):
                yield call.backend.run(call.with_fields({"key": (index,)}), operands)[0]

    def __bool__(self) -> bool:
        return bool(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    # Without these two, `math` would call float(), although a step has no gradient to drop.
    def __floor__(self) -> int:
        return math.floor(float(self.detach()))

    def __ceil__(self) -> int:
        return math.ceil(float(self.detach()))

    def __float__(self) -> float:
        return float(self._number("float(), which the math module calls too,"))

    def __complex__(self) -> complex:
        return complex(self._number("complex()"))

    def __index__(self) -> int:
        return self._data.__index__()

    def __reduce__(self) -> tuple[type[Self], tuple[NDArray, bool]]:
        if self.requires_grad and self._leaf is None:
            raise GradError("Tensor", "a copy would lose this tensor's history; detach() it first")
        return type(self), (self._data, self.requires_grad)

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else str(self)

    def __repr__(self) -> str:
        text = np.array2string(self._data, separator=", ", prefix="Tensor(")
        dtype = "" if self.dtype in dtypes.WEAK.values() else f", dtype={self.dtype}"
        return f"Tensor({text}{dtype}{', requires_grad=True' * self.requires_grad})"


_NAMESPACE = Namespace(Tensor)


def refuse_loss_value(*args: object, **fields: object) -> NoReturn:
    raise OpError("virtual_loss", "has no value to read or compile; only take its gradient")


class Valueless(Tensor):
    """A virtual loss, or what is computed from one: it has a history, but no data."""

    _data = property(refuse_loss_value)

    def __init__(self, type: ArrayType) -> None:
        self._type = type

    def __repr__(self) -> str:
        return "<virtual loss>"


def wrap(data: NDArray, counter: list[int] | None = None) -> Tensor:
    """A tensor that takes over `data`."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    tensor._type = interned_type(data.shape, data.dtype)
    if counter is not None:
        tensor._writes = counter
    return tensor
