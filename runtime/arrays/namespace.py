"""The Array API namespace of tensors and vars: `opdsl.ops`, with dtypes, constants and helpers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.ndarrays import dtype_of, finfo, iinfo
from ..core.shapes import broadcast
from ..errors import ParamError
from .array import API_VERSIONS, Array

_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
_DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]
# These may have no array argument, so the namespace makes their result a tensor or a var.
_CREATION = {
    "arange",
    "asarray",
    "empty",
    "eye",
    "fftfreq",
    "from_dlpack",
    "full",
    "linspace",
    "ones",
    "rfftfreq",
    "zeros",
}


def can_cast(from_: Any, to: Any, /) -> bool:
    return np.can_cast(dtype_of(from_), to)


def result_type(*arrays_and_dtypes: Any) -> dtypes.DType:
    if not arrays_and_dtypes:
        raise ParamError("result_type", "needs at least one array or dtype")
    return dtypes.promote(
        type(item) if type(item) in dtypes.WEAK else np.dtype(dtype_of(item))
        for item in arrays_and_dtypes
    )


def broadcast_shapes(*shapes: tuple[Any, ...]) -> tuple[Any, ...]:
    return broadcast(*shapes)


class _Info(np.__array_namespace_info__):  # type: ignore[misc]
    def devices(self) -> tuple[str, ...]:  # type: ignore[override]
        """NumPy gives a list, as the standard did before 2025."""
        return tuple(super().devices())


_EXTRAS: dict[str, Any] = {
    **{name: np.dtype(name) for name in _DTYPES},
    **{name: getattr(np, name) for name in ("e", "inf", "nan", "newaxis", "pi", "isdtype")},
    **{each.__name__: each for each in (can_cast, finfo, iinfo, result_type, broadcast_shapes)},
    "__array_api_version__": API_VERSIONS[-1],
    "__array_namespace_info__": _Info,
}


class Namespace(ModuleType):
    """Stands for `opdsl.ops` or, given an `extension`, for that submodule of it."""

    def __init__(
        self, constant: Callable[[Any], Array], extension: ModuleType | None = None
    ) -> None:
        super().__init__(extension.__name__ if extension else "opdsl.ops")
        self._extras = {} if extension else _EXTRAS
        vars(self).update(self._extras)
        self._constant = constant
        self._extension = extension

    def _functions(self) -> ModuleType:
        from ... import ops

        return self._extension or ops

    def __getattr__(self, name: str) -> Any:
        functions = self._functions()
        if name not in functions.__all__:
            raise AttributeError(f"the Array API namespace of opdsl has no {name!r}")
        found = getattr(functions, name)
        if isinstance(found, ModuleType):
            return vars(self).setdefault(name, Namespace(self._constant, found))
        return self._creating(found) if name in _CREATION else found

    def __dir__(self) -> list[str]:
        return [*self._extras, *self._functions().__all__]

    def _creating(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def create(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if isinstance(result, Array):
                return result
            if kwargs.get("copy") is False:
                raise ParamError(function.__name__, "a tensor or var must copy data from outside")
            return self._constant(np.asarray(result))

        return create
