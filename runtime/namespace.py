"""The Array API namespace of tensors and vars: `opdsl.ops`, with dtypes, constants and helpers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from . import dtypes
from .array import Array
from .errors import ParamError
from .graph import Var
from .shapes import broadcast
from .tensor import Tensor

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
_DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]
# These may get no array to tell them which kind to make.
_CREATION = {
    "arange",
    "asarray",
    "empty",
    "eye",
    "from_dlpack",
    "full",
    "linspace",
    "ones",
    "zeros",
}


def _dtype_of(item: Any) -> Any:
    return item.dtype if isinstance(item, Array | np.ndarray) else item


def can_cast(from_: Any, to: Any, /) -> bool:
    return np.can_cast(_dtype_of(from_), to)


def finfo(type: Any, /) -> Any:
    return np.finfo(_dtype_of(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype_of(type))


def result_type(*arrays_and_dtypes: Any) -> dtypes.DType:
    if not arrays_and_dtypes:
        raise ParamError("result_type", "needs at least one array or dtype")
    return dtypes.promote(
        type(item) if type(item) in dtypes.WEAK else np.dtype(_dtype_of(item))
        for item in arrays_and_dtypes
    )


def broadcast_shapes(*shapes: tuple[Any, ...]) -> tuple[Any, ...]:
    return broadcast(*shapes)


_EXTRAS: dict[str, Any] = {
    **{name: np.dtype(name) for name in _DTYPES},
    **{name: getattr(np, name) for name in ("e", "inf", "nan", "newaxis", "pi", "isdtype")},
    **{each.__name__: each for each in (can_cast, finfo, iinfo, result_type, broadcast_shapes)},
    "__array_api_version__": _VERSIONS[-1],
    "__array_namespace_info__": np.__array_namespace_info__,
}


class Namespace(ModuleType):
    def __init__(self, constant: Callable[[Any], Array]) -> None:
        super().__init__("opdsl.ops")
        vars(self).update(_EXTRAS)
        self._constant = constant

    def __getattr__(self, name: str) -> Any:
        from .. import ops

        if name not in ops.__all__:
            raise AttributeError(f"the Array API namespace of opdsl has no {name!r}")
        function = getattr(ops, name)
        return self._creating(function) if name in _CREATION else function

    def __dir__(self) -> list[str]:
        from .. import ops

        return [*_EXTRAS, *ops.__all__]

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


_FOR_TENSORS = Namespace(Tensor)


def namespace_of(array: Array, api_version: str | None) -> Namespace:
    if api_version is not None and api_version not in _VERSIONS:
        problem = f"api_version must be one of {', '.join(_VERSIONS)}, got {api_version!r}"
        raise ParamError("__array_namespace__", problem)
    if not isinstance(array, Var):
        return _FOR_TENSORS
    graph = array.graph
    if graph._namespace is None:
        graph._namespace = Namespace(graph.constant)
    return graph._namespace
