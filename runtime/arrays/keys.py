"""Parsing the key of `x[key]`, where `x` is a tensor or a var."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import backends, dtypes
from ..errors import DTypeError, blame


def split_key(key: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """A key's entries as plain data, and its index arrays.

    An entry is an int, None, "...", a slice's three bounds, or "indices" or "mask" for an array.
    """
    entries: list[Any] = []
    arrays = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice):
            entries.append((part.start, part.stop, part.step))
        elif part is ...:
            entries.append("...")
        elif part is None or _is_integer(part):
            entries.append(part)
        else:
            arrays.append(_index_array(part))
            entries.append("mask" if backends.type_of(arrays[-1]).dtype == bool else "indices")
    return tuple(entries), arrays


def _is_integer(part: object) -> bool:
    mask_or_array = isinstance(part, bool | np.bool_) or backends.is_array(part)
    return hasattr(part, "__index__") and not mask_or_array


def _index_array(part: Any) -> Any:
    if not backends.is_array(part):
        part = backends.as_numpy("indexing", "an index", part)
        part = part if part.size else part.astype(np.intp)  # NumPy takes `[]` for floats
    dtype = backends.type_of(part).dtype
    if dtypes.kind(dtype) not in "biu":
        problem = f"an index must hold integers or booleans, got {dtype}"
        raise blame("indexing", IndexError(problem), DTypeError)
    return part
