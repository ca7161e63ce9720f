"""Helpers for NumPy's arrays."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

import numpy as np

from .dtypes import DType, NDArray, kind

_NONSTANDARD = {"argsort", "count_nonzero", "fft", "linalg", "sort", "take_along_axis"}
_ZERO = bytes(64)
_CACHE_LINE = 64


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


def dtype_of(item: Any) -> Any:
    """The dtype of an array. A dtype, or what names one, is given back."""
    return item if isinstance(item, type) else getattr(item, "dtype", item)


class _FloatInfo:
    """NumPy's `finfo` in Python's floats, which do not widen the arrays that they meet."""

    def __init__(self, info: Any) -> None:
        self._info = info
        for name in dir(info):
            if not name.startswith("_"):
                value = getattr(info, name)
                setattr(self, name, value.item() if isinstance(value, np.generic) else value)

    def __repr__(self) -> str:
        return repr(self._info)


@functools.cache
def _float_info(dtype: DType) -> _FloatInfo:
    library = np if kind(dtype) == dtype.kind else importlib.import_module("ml_dtypes")
    return _FloatInfo(library.finfo(dtype))


def finfo(type: Any, /) -> Any:
    return _float_info(np.result_type(dtype_of(type)))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(dtype_of(type))


xp = _Namespace("numpy")
vars(xp).update(finfo=finfo, iinfo=iinfo)


def read_only(array: NDArray) -> NDArray:
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # by keyword it takes twice as long
    return view


def differs(array: NDArray, copy: NDArray) -> bool:
    """Whether either has changed since the copy was made. Bytes tell NaNs and zeros apart."""
    return array.shape != copy.shape or array.tobytes() != copy.tobytes()


@functools.lru_cache(maxsize=256)
def placeholder(shape: tuple[int, ...], dtype: DType) -> NDArray:
    """Stands in for a value of which only the shape and dtype are read. It takes no memory."""
    return np.ndarray(shape, dtype, _ZERO, 0, (0,) * len(shape))


@functools.lru_cache(maxsize=1024)
def loop_dtypes(ufunc: np.ufunc, *given: DType) -> tuple[DType, ...] | None:
    """The dtypes of the operands and the one result in the loop that NumPy would choose."""
    try:
        return ufunc.resolve_dtypes((*given, None)) if ufunc.nout == 1 else None
    except (TypeError, ValueError):
        return None


def aligned(size: int) -> NDArray:
    """Bytes that start on a cache line, which wide vectors read and write faster."""
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size]
