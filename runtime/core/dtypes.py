"""Kinds of dtype, and promotion. Every backend's dtypes are described as NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]

# A Python scalar is weak: it has only a kind, and takes its precision from its neighbours.
WEAK: dict[type, DType] = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def kind(dtype: DType) -> str:
    """NumPy's kind letter, counting bfloat16 as floating."""
    letter = dtype.kind
    return "f" if letter == "V" and dtype.name == "bfloat16" else letter


def native(dtype: DType) -> DType:
    """The dtype in this machine's byte order, in which kernels get their operands."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_inexact(dtype: DType) -> bool:
    return kind(dtype) in "fc"


def is_accepted(dtype: DType, accepts: Iterable[str]) -> bool:
    return any(
        kind(dtype) in _KINDS[entry] if entry in _KINDS else entry in ("any", dtype.name)
        for entry in accepts
    )


def promote(dtypes: Iterable[DType | type]) -> DType:
    """NumPy 2's promotion of dtypes and weak scalar types; float64 for none at all."""
    dtypes = list(dtypes)
    strong = [dtype for dtype in dtypes if not isinstance(dtype, type)]
    weak = [dtype for dtype in dtypes if isinstance(dtype, type)]
    if not strong:
        return np.result_type(*weak or [float])
    result = strong[0] if all(dtype == strong[0] for dtype in strong) else _promote(strong)
    for scalar in weak:
        if _RANKS[WEAK[scalar].kind] > _RANKS.get(kind(result), -1):
            result = np.result_type(result, scalar())
    return result


def _promote(dtypes: list[DType]) -> DType:
    try:
        return np.result_type(*dtypes)
    except TypeError:  # NumPy has no rule for bfloat16 beside float16 or a wide integer
        widened = [np.dtype("float32") if kind(d) != d.kind else d for d in dtypes]
        return np.result_type(*widened)


def scalar_dtype(scalars: list[type], neighbours: list[DType], accepts: tuple[str, ...]) -> DType:
    """The dtype for scalars with no array in their group: the nearest one that is accepted."""
    default = promote(scalars)
    wider = [np.dtype(name) for name in np.typecodes["All"] if np.dtype(name).kind in _RANKS]
    wider = [dtype for dtype in wider if _RANKS[dtype.kind] >= _RANKS[default.kind] > 0]
    wider.sort(key=lambda dtype: (_RANKS[dtype.kind], dtype not in WEAK.values(), -dtype.itemsize))
    candidates = [promote([*neighbours, *scalars]), default, *wider]
    return next((dtype for dtype in candidates if is_accepted(dtype, accepts)), default)


@functools.cache
def can_store(result: DType, destination: DType) -> bool:
    """NumPy's ``same_kind`` casting."""
    same = kind(result) == kind(destination) == "f"
    return same or bool(np.can_cast(result, destination, "same_kind"))


def wraps(array: NDArray, cast: NDArray) -> bool:
    """Whether integers changed in a cast to fewer bits, as JAX asks for without x64."""
    narrowed = cast.dtype.kind in "iu" and cast.itemsize < array.itemsize
    return narrowed and bool((array != cast).any())
