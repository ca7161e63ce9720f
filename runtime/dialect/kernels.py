"""Kernels that take static arguments among their arrays, or the dtype that the caller wants.

Every backend calls a kernel as `kernel(*arrays, **fields)`. So those two travel as fields, under
keys that no real field can have, and are put back in place just before the kernel runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..core import backends, dtypes
from ..core.kernels import Implementation, Loader, has_parameter

ARGUMENTS = "<arguments>"
DTYPE = "<dtype>"


class _Operand:
    """Marks the place of an array among the static arguments."""


def take_arrays(value: Any, arrays: list[Any]) -> Any:
    """`value` with marks in place of its arrays, which are appended to `arrays`."""
    if backends.is_array(value):
        arrays.append(value)
        return _Operand
    if type(value) in (list, tuple):
        return type(value)([take_arrays(item, arrays) for item in value])
    return value


def put_back(value: Any, arrays: Iterator[Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([put_back(item, arrays) for item in value])
    return next(arrays) if value is _Operand else value


class Adapted(Implementation):
    """Hands a kernel, and its rules, their arguments as the dialect promises."""

    def __init__(self, given: Implementation, *, has_out_dtype: bool) -> None:
        follows_caller = has_out_dtype and given.shape is not None and given.out_dtype is None
        out_dtype = _callers_dtype if follows_caller else given.out_dtype
        super().__init__(given.name, given.kernels, given.shape, out_dtype)
        self._has_out_dtype = has_out_dtype

    def load(self, loader: Loader) -> Callable[..., Any]:
        if loader is _callers_dtype:
            return self._result_dtype
        function = super().load(loader)
        wants_dtype = self._has_out_dtype and has_parameter(function, "dtype")

        @functools.wraps(function, updated=())
        def adapted(*operands: Any, **fields: Any) -> Any:
            dtype = fields.pop(DTYPE, None)
            if ARGUMENTS in fields:
                operands = put_back(fields.pop(ARGUMENTS), iter(operands))
            return function(*operands, **({"dtype": dtype} if wants_dtype else {}) | fields)

        return adapted

    def _result_dtype(self, *given: Any, **fields: Any) -> Any:
        """A kernel that takes `dtype` gives that dtype. Any other's result is cast afterwards."""
        told = self.runs_on_numpy and has_parameter(self.kernel("numpy").function, "dtype")
        if told and fields.get(DTYPE) is not None:
            return fields[DTYPE]
        return dtypes.promote(dtype for dtype in given if dtype is not None)


def _callers_dtype() -> Callable[..., Any]:
    raise AssertionError("only a mark: `Adapted.load` gives the rule")
