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


def _on_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    def helper(*args: Any, **kwargs: Any) -> Any:
        given = [arg.dtype if isinstance(arg, Array | np.ndarray) else arg for arg in args]
        return function(*given, **kwargs)

    return functools.wraps(function, updated=())(helper)


def _result_type(*arrays_and_dtypes: Any) -> dtypes.DType:
    return dtypes.promote(
        type(item) if type(item) in dtypes.WEAK else np.dtype(item) for item in arrays_and_dtypes
    )


_EXTRAS: dict[str, Any] = {
    **{name: np.dtype(name) for name in _DTYPES},
    **{name: getattr(np, name) for name in ("e", "inf", "nan", "newaxis", "pi", "isdtype")},
    **{name: _on_dtypes(getattr(np, name)) for name in ("can_cast", "finfo", "iinfo")},
    "result_type": _on_dtypes(_result_type),
    "broadcast_shapes": broadcast,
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
            return self._constant(result) if isinstance(result, np.ndarray) else result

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
