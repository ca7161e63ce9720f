"""The one dispatch point. It finds the backend that owns a call, and prepares the operands."""

from __future__ import annotations

import functools
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import dtypes, frameworks, rules
from .dtypes import WEAK, DType
from .errors import DTypeError, OpError, ParamError, ShapeError, blame
from .shapes import ArrayType, may_equal
from .state import state

if TYPE_CHECKING:
    from .operator import Operator


class Backend(ABC):
    """One kind of array, and how operators run on it."""

    name: str
    eager = False  # whether it runs NumPy kernels at once

    def type_of(self, array: Any) -> ArrayType:
        return ArrayType(array.shape, array.dtype)

    def canonical(self, dtype: DType) -> DType:
        """The dtype that stands in for `dtype` here."""
        return dtype

    def scalar_type(self, value: Any) -> type | None:
        """The type of the Python scalar that `value` is, or stands for while it is traced."""
        return type(value) if type(value) in WEAK else None

    @abstractmethod
    def adopt(self, constant: np.ndarray[Any, Any], peer: Any) -> Any:
        """Make a NumPy operand fit to stand beside `peer`, an array of this backend."""

    @abstractmethod
    def cast(self, array: Any, dtype: DType) -> Any: ...

    @abstractmethod
    def run(self, op: Operator, operands: Sequence[Any], fields: dict[str, Any]) -> Sequence[Any]:
        """The results for operands that are adopted and cast. Shapes are not yet checked."""

    def before_write(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        """Refuse the write, or give the inputs to compute it from."""
        raise ParamError(op.name, f"cannot write to a destination among {self.name} arrays")

    def write_directly(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any]
    ) -> bool:
        """Compute straight into the destinations, if that is possible and certain to fit."""
        return False

    def can_resize(self, destination: Any) -> bool:
        return False

    def store(self, op: Operator, destination: Any, result: Any) -> None:
        """Write a result whose shape and dtype are known to fit. It may be a NumPy array."""
        raise NotImplementedError


# Each backend adds its array type as its module is imported.
backends: dict[type, Backend] = {}

# The ids of the live results of `mark_no_broadcast_elemwise`.
unbroadcastable: dict[int, weakref.ref[Any]] = {}


def backend_of(value: object) -> Backend | None:
    """The backend of an array; None for a list, a scalar or anything else."""
    return backends.get(type(value)) or _find_backend(value)


def _find_backend(value: object) -> Backend | None:
    if value is None or type(value) in WEAK:
        return None
    for kind, backend in tuple(backends.items()):  # another thread may be adding one
        if isinstance(value, kind):
            return backend
    return frameworks.backend_of(value)


def is_array(value: object) -> bool:
    return backend_of(value) is not None


def type_of(array: Any) -> ArrayType:
    backend = backend_of(array)
    return ArrayType(array.shape, array.dtype) if backend is None else backend.type_of(array)


def types_of(operands: Iterable[Any]) -> list[ArrayType | None]:
    return [None if operand is None else type_of(operand) for operand in operands]


def is_eager(values: Iterable[Any]) -> bool:
    return all(backend is None or backend.eager for backend in map(backend_of, values))


def any_symbolic(args: Iterable[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a var is among a call's arguments, or in a list among them."""
    for argument in (*args, *kwargs.values()):
        for value in argument if isinstance(argument, tuple | list) else (argument,):
            if getattr(type(value), "_symbolic", False):
                return True
    return False


def choose(name: str, values: Iterable[Any]) -> tuple[Backend, Any]:
    """The backend that owns a call, and one of its arrays. NumPy arrays join any other."""
    chosen = numpy = backends[np.ndarray]
    peer = None
    for value in values:
        backend = backend_of(value)
        if backend is not None and backend is not numpy and backend is not chosen:
            if peer is not None:
                raise DTypeError(name, f"cannot mix {chosen.name} and {backend.name} arrays")
            chosen, peer = backend, value
    return chosen, peer


def apply(op: Operator, inputs: Sequence[Any], fields: dict[str, Any]) -> tuple[Any, ...]:
    """Apply an operator to flat inputs of any kind, with fields that are already checked."""
    if op.bound:
        from .utility import call_bound

        return (call_bound(op, inputs, fields),)
    backend, peer = choose(op.name, inputs)
    if op.side_effect and peer is None and state.tracing is not None:
        # Run now, it would happen once, and not at each call of the compiled function.
        return state.tracing._apply(op, inputs, fields)
    if op.side_effect and peer is None and frameworks.torch_is_compiling():
        raise OpError(op.name, "has a side effect, which PyTorch can keep only for a tensor input")
    results = tuple(backend.run(op, prepare(op, backend, peer, inputs), fields))
    if unbroadcastable and op.elementwise:
        from .utility import refuse_broadcast

        return refuse_broadcast(op, inputs, results)
    return results


def prepare(op: Operator, backend: Backend, peer: Any, inputs: Sequence[Any]) -> list[Any]:
    """Turn each input into an array of the backend, in the dtype that the kernel expects."""
    scalars = list(map(backend.scalar_type, inputs))
    values = [x if scalars[i] else _operand(op, i, x) for i, x in enumerate(inputs)]
    try:
        given = [
            None if value is None else scalar or type_of(value).dtype
            for value, scalar in zip(values, scalars, strict=True)
        ]
    except DTypeError as error:
        raise error._within(op.name) from None
    for position, target in enumerate(rules.operand_dtypes(op, given)):
        if target is None:
            continue
        value, target = values[position], backend.canonical(target)
        if type(value) is np.ndarray or type(value) in WEAK:
            try:
                constant = np.asarray(value, dtype=target)
            except OverflowError:
                problem = f"{op.label(position)} is {value}, which does not fit {target}"
                raise DTypeError(op.name, problem) from None
            if type(value) is np.ndarray and dtypes.wraps(value, constant):
                raise DTypeError(op.name, f"{op.label(position)} does not fit {target}")
            values[position] = backend.adopt(constant, peer)
        elif scalars[position] or given[position] != target:
            values[position] = backend.cast(value, target)
    return values


def _operand(op: Operator, position: int, value: Any) -> Any:
    if value is None:
        if op.optional[min(position, len(op.inputs) - 1)]:
            return None
    elif backend_of(value) not in (None, backends[np.ndarray]):
        return value
    return as_numpy(op.name, op.label(position), value)


def as_numpy(owner: str, label: str, value: Any) -> np.ndarray[Any, Any]:
    """Convert data to a plain NumPy array, unless that would lose something."""
    if type(value) is not np.ndarray:
        _refuse_lossy(owner, label, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise blame(owner, error, ShapeError)  # noqa: B904
    if array.dtype.hasobject or (array.dtype.kind in "SU" and array is not value):
        got = f"dtype {array.dtype}" if array is value else type(value).__name__
        raise DTypeError(owner, f"{label} must be an array of numbers, got {got}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _refuse_lossy(owner: str, label: str, value: Any, depth: int = 0) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise DTypeError(owner, f"{label} is a masked array, and its mask would be lost")
    if isinstance(value, list | tuple) and depth < 64:  # NumPy's limit on dimensions
        if not WEAK.keys() >= set(map(type, value)):
            for item in value:
                _refuse_lossy(owner, label, item, depth + 1)
    elif depth and (backend := backend_of(value)) not in (None, backends[np.ndarray]):
        assert backend is not None
        raise DTypeError(owner, f"{label} is a list of {backend.name} arrays; stack them first")


def write(
    op: Operator,
    destinations: Sequence[Any],
    inputs: Sequence[Any],
    fields: dict[str, Any],
    *,
    inplace: bool,
) -> None:
    """Apply an operator and write its results: all of them, or none."""
    for destination in destinations or [None]:
        _refuse_lossy(op.name, "the destination", destination)
        if not is_array(destination):
            got = type(destination).__name__
            raise ParamError(op.name, f"the destination must be an array, got {got}")
    backend, _ = choose(op.name, [*destinations, *inputs])
    inputs = backend.before_write(op, destinations, inputs, inplace=inplace)
    if backend.write_directly(op, destinations, inputs):
        return
    results = apply(op, inputs, fields)
    if len(results) != len(destinations):
        problem = f"needs {len(results)} destinations, got {len(destinations)}"
        raise ParamError(op.name, problem)
    for destination, result in zip(destinations, results, strict=True):
        (shape, dtype), room = type_of(result), type_of(destination)
        resized = not inplace and backend.can_resize(destination)
        if not may_equal(shape, room.shape) and not resized:
            problem = f"the result has shape {shape}, but the destination has {room.shape}"
            raise ShapeError(op.name, problem)
        if not dtypes.can_store(dtype, room.dtype):
            problem = f"cannot cast the {dtype} result to the destination's {room.dtype}"
            raise DTypeError(op.name, problem)
    if op.view and len(results) > 1:  # one result may be another's destination
        results = tuple(builtin("astype")(result, type_of(result).dtype) for result in results)
    for destination, result in zip(destinations, results, strict=True):
        backend.store(op, destination, result)


@functools.cache
def builtin(name: str) -> Any:
    """A function of `opdsl.ops`, which is itself built on this runtime."""
    from .. import ops

    return getattr(ops, name)
