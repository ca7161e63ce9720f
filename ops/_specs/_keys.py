"""Python's index keys, as plain data that a field can hold.

A key's entry is an int, None, "...", a slice as (start, stop, step), or "indices" or "mask" for
the next of the operator's index arrays.
"""

from typing import Literal

import numpy as np
from _sizes import differ

from opdsl.runtime.core.shapes import broadcast, known

Bound = int | None
Key = tuple[int | None | Literal["...", "indices", "mask"] | tuple[Bound, Bound, Bound], ...]


def numpy_key(key, arrays=()):
    """The key as NumPy takes it. It always has an ellipsis, so that no result is a scalar."""
    arrays = map(_unwrapped, arrays)

    def entry(part):
        if isinstance(part, str):
            return ... if part == "..." else next(arrays)
        return slice(*part) if isinstance(part, tuple) else part

    return tuple(map(entry, _with_ellipsis(key)))


def _unwrapped(array):
    """NumPy would cast the largest unsigned indices to negative ones, and count from the end."""
    if array.dtype == np.uint64 and (largest := array.max(initial=0)) > np.iinfo(np.intp).max:
        raise IndexError(f"index {largest} is out of range")
    return array


def indexed_shape(x, *arrays, key):
    """The shape of `x[key]`, by NumPy's rules."""
    key, arrays = _with_ellipsis(key), iter(arrays)
    shapes = [next(arrays) if part in ("indices", "mask") else None for part in key]
    widths = [
        len(shape) if part == "mask" else int(part not in (None, "..."))
        for part, shape in zip(key, shapes, strict=True)
    ]
    if key.count("...") > 1:
        raise IndexError("an index can have only one ellipsis")
    if sum(widths) > len(x):
        raise IndexError(f"too many indices for shape {x}: {sum(widths)}")
    widths[key.index("...")] = len(x) - sum(widths)

    kept, picks, axis = [], {}, 0
    for place, (part, shape, width) in enumerate(zip(key, shapes, widths, strict=True)):
        sizes = x[axis : axis + width]
        if part is None:
            kept.append(1)
        elif part == "...":
            kept += sizes
        elif isinstance(part, tuple):
            kept.append(_slice_length(slice(*part), *sizes))
        else:
            picks[place] = (len(kept), _picked_shape(part, shape, sizes, axis))
        axis += width
    if not picks:
        return tuple(kept)
    # The arrays' axes stand where the arrays did if those are side by side, and else come first.
    start = picks[min(picks)][0] if max(picks) - min(picks) < len(picks) else 0
    try:
        picked = broadcast(*(shape for _, shape in picks.values()))
    except ValueError as error:
        raise IndexError(f"the index arrays' {error}") from None
    return (*kept[:start], *picked, *kept[start:])


def picked_ranges(key, shape):
    """For a key with no arrays: the indices that it picks on each axis, or None for all."""
    key = [part for part in _with_ellipsis(key) if part is not None]
    at = key.index("...")
    key[at : at + 1] = [(None, None, None)] * (len(shape) - len(key) + 1)
    parts = (part if isinstance(part, tuple) else (part, part + 1 or None, 1) for part in key)
    return [
        None if part == (None, None, None) else range(size)[slice(*part)]
        for part, size in zip(parts, shape, strict=True)
    ]


def _with_ellipsis(key):
    return key if "..." in key else (*key, "...")


def _slice_length(part, size):
    if part.step == 0:
        raise ValueError("a slice's step must not be 0")
    if not known(size) or part == slice(None):
        return size
    return len(range(*part.indices(size)))


def _picked_shape(part, shape, sizes, axis):
    if part == "indices":
        return shape
    if part == "mask":
        if any(map(differ, shape, sizes)):
            raise IndexError(f"a mask of shape {shape} does not fit sizes {sizes} at axis {axis}")
        return (None,)
    (size,) = sizes
    if known(size) and not -size <= part < size:
        raise IndexError(f"index {part} is out of range for axis {axis} of size {size}")
    return ()

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
