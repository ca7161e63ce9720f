"""The NumPy backend, which tensors, compiled functions and bridged frameworks also run on."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import dispatch, rules
from .dtypes import DType
from .errors import OpError, ParamError, blame
from .shapes import ArrayType

if TYPE_CHECKING:
    from .operator import Operator

NDArray: TypeAlias = np.ndarray[Any, Any]

_NONSTANDARD = {"argsort", "count_nonzero", "fft", "linalg", "sort", "take_along_axis"}


class _Namespace(ModuleType):
    """NumPy's Array API namespace.

    Importing array-api-compat's takes as long as importing NumPy, so that waits for a name where
    NumPy itself departs from the standard.
    """

    def __getattr__(self, name: str) -> Any:
        source: Any = np
        if name in _NONSTANDARD:
            import array_api_compat.numpy as source
        setattr(self, name, getattr(source, name))
        return getattr(self, name)


xp = _Namespace("numpy")


def read_only(array: NDArray) -> NDArray:
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # by keyword it takes twice as long
    return view


def run(
    op: Operator, operands: Sequence[NDArray | None], fields: Mapping[str, Any]
) -> list[NDArray]:
    """Run the NumPy kernel on operands of the right dtypes, and hold it to the rules."""
    expected = rules.recalled_types(op, dispatch.types_of(operands), fields)
    return settle(op, call_kernel(op, operands, fields), operands, fields, expected)


def settle(
    op: Operator,
    returned: Any,
    operands: Sequence[NDArray | None],
    fields: Mapping[str, Any],
    expected: Sequence[ArrayType] | None = None,
) -> list[NDArray]:
    """The checked results in what a kernel returned."""
    given = dispatch.types_of(operands)
    expected = expected or rules.recalled_types(op, given, fields)
    results = own_results(op, returned, operands)
    found = [ArrayType(result.shape, result.dtype) for result in results]
    rules.check_results(op, found, expected, given, fields)
    return results


def call_kernel(op: Operator, operands: Sequence[NDArray | None], fields: Mapping[str, Any]) -> Any:
    """What the kernel returns, unchecked. It can write to no operand but one that it may view."""
    kernel = op.implementation.kernel("numpy")
    guarded = [None if array is None else read_only(array) for array in operands]
    if op.view and operands and operands[0] is not None:
        guarded[0] = operands[0].view()
    try:
        if kernel.portable:
            return kernel.function(*guarded, **fields, xp=xp)
        return kernel.function(*guarded, **fields)
    except Exception as error:
        raise blame(op.name, error)  # noqa: B904


def own_results(op: Operator, returned: Any, operands: Sequence[NDArray | None]) -> list[NDArray]:
    """A kernel's results as arrays that share no memory, unless they are declared views."""
    results = []
    buffers = set()
    for item in rules.split_results(op, returned):
        if dispatch.backend_of(item) not in (None, BACKEND):
            raise OpError(op.name, f"its NumPy kernel returned a {type(item).__name__}")
        result = dispatch.as_numpy(op.name, "its kernel's result", item)
        if not (op.view and np.may_share_memory(result, operands[0])):
            # Operands are read-only to the kernel, and so is whatever shares their memory.
            buffer = id(result if result.base is None else result.base)
            if not result.flags.writeable or buffer in buffers:
                result = result.copy(order="K")
            buffers.add(buffer)
        results.append(result)
    return results


def check_writable(op: Operator, destinations: Sequence[NDArray]) -> None:
    if not all(destination.flags.writeable for destination in destinations):
        raise ParamError(op.name, "the destination is read-only")
    if any(np.shares_memory(a, b) for a, b in itertools.combinations(destinations, 2)):
        raise ParamError(op.name, "two destinations share memory")


class _NumPyBackend(dispatch.Backend):
    name = "NumPy"
    eager = True

    def adopt(self, constant: NDArray, peer: Any) -> NDArray:
        return constant

    def cast(self, array: NDArray, dtype: DType) -> NDArray:
        return array.astype(dtype)

    def run(self, op: Operator, operands: Sequence[Any], fields: dict[str, Any]) -> list[NDArray]:
        return run(op, operands, fields)

    def before_write(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        check_writable(op, destinations)
        return inputs

    def write_directly(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any]
    ) -> bool:
        if not (op.elementwise and op.implementation.has_kernel("numpy")) or op.fields:
            return False
        ufunc = op.implementation.kernel("numpy").ufunc
        # An error raised half way through would leave half a result.
        may_raise = "raise" in np.geterr().values() or destinations[0].dtype.kind != "f"
        if ufunc is None or may_raise or op.side_effect or dispatch.unbroadcastable:
            return False
        operands = dispatch.prepare(op, self, None, inputs)
        if rules.recalled_types(op, dispatch.types_of(operands), {}) != dispatch.types_of(
            destinations
        ):
            return False
        try:
            ufunc(*operands, out=np.asarray(destinations[0]), casting="no")
        except TypeError:
            return False
        return True

    def store(self, op: Operator, destination: NDArray, result: NDArray) -> None:
        # Cast first: an overflow that is set to raise must not leave half a result.
        np.copyto(destination, result.astype(destination.dtype, copy=False))


BACKEND = dispatch.backends[np.ndarray] = _NumPyBackend()
