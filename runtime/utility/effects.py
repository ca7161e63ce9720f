"""The utility operators with side effects: comparing, timing and calling back."""

from __future__ import annotations

import functools
import time
from typing import Any

import numpy as np

from ..core.dtypes import NDArray
from ..core.foreign import torch_is_compiling
from ..core.markers import passing
from ..core.shapes import ArrayType, Shape, broadcast
from ..core.state import state
from ..errors import ParamError, ShapeError, UnequalError
from .arguments import apply, checked, function_of

_observer = functools.partial(passing, observer=True, shape_from=0)


def _compare(expect: NDArray, get: NDArray, *start: int, maxerr: float, verbose: bool) -> None:
    """For a block of a larger array, `start` is its position in the last dimensions."""
    expect, get = np.broadcast_arrays(expect, get)
    differs = expect != get
    # Python's integers neither wrap nor round.
    exact = expect.dtype.kind in "biu" and get.dtype.kind in "biu"
    wide = object if exact else np.result_type(expect, get, np.float64)
    e, g = expect[differs].astype(wide), get[differs].astype(wide)
    with np.errstate(all="ignore"):
        errors = (abs(e - g) / np.maximum(1, np.minimum(abs(e), abs(g)))).astype(float)
    if verbose:
        print(f"assert_equal: largest error {errors.max(initial=0):g}")
    if (bad := ~(errors <= maxerr)).any():
        first = int(bad.argmax())
        index = tuple(np.argwhere(differs)[first].tolist())
        place = tuple(np.add(index, [0] * (len(index) - len(start)) + list(start)).tolist())
        raise UnequalError(
            f"at index {place}, expected {expect[index]} but got {get[index]}: the error is "
            f"{errors[first]:g} there and {errors.max():g} at most, above maxerr {maxerr:g}"
        )


def _comparable(expect: Shape, get: Shape, **fields: Any) -> Shape:
    broadcast(expect, get)
    return expect


def _compare_block(expect: NDArray, get: NDArray, *places: NDArray, **fields: Any) -> NDArray:
    try:
        _compare(expect, get, *(int(each[0]) for each in places if each.size), **fields)
    except UnequalError as error:
        raise error._within("assert_equal") from None
    return expect


def _compare_lazily(expect: Any, get: Any, **fields: Any) -> Any:
    """Dask may run a task many times, which does a comparison no harm."""
    import dask.array as da

    if np.isnan(expect.size) or np.isnan(get.size):
        raise ShapeError("needs known sizes; call compute_chunk_sizes() on its inputs")
    axes = tuple(range(-expect.ndim, 0))
    # An axis along which `expect` broadcasts gets a name of its own, so Dask joins `get` there.
    shared = [axis for axis in axes if expect.shape[axis] != 1]
    others = tuple(axis if axis in shared else -axis for axis in range(-get.ndim, 0))
    arguments = [expect, axes, get, others]
    for axis in axes:
        arguments += [da.arange(expect.shape[axis], chunks=(expect.chunks[axis],)), (axis,)]
    meta = np.empty((0,) * expect.ndim, expect.dtype)
    return da.blockwise(_compare_block, axes, *arguments, concatenate=True, meta=meta, **fields)


ASSERT_EQUAL = _observer(
    "assert_equal",
    ["expect", "get"],
    effect=_compare,
    shape=_comparable,
    kernels={"dask": _compare_lazily},
)


def assert_equal(expect: Any, get: Any, *, maxerr: float = 1e-4, verbose: bool = False) -> Any:
    maxerr = checked("assert_equal", "maxerr", float, maxerr, min=0)
    verbose = checked("assert_equal", "verbose", bool, verbose)
    return apply(ASSERT_EQUAL, expect, get, maxerr=maxerr, verbose=verbose)


_process_clock: list[float] = []


def _stamp(input: NDArray, *, dest: NDArray, dest_off: int) -> None:
    clock = _process_clock if state.clock is None else state.clock
    now = time.perf_counter()
    if not clock:
        clock.append(now)
    dest[dest_off] = now - clock[0]


TIMESTAMP = _observer("timestamp", ["input"], effect=_stamp)


def timestamp(input: Any, dest: Any, dest_off: Any) -> Any:
    if not isinstance(dest, np.ndarray):
        if torch_is_compiling():
            problem = "torch.compile makes a tensor of dest; call it under torch.compiler.disable"
            raise ParamError("timestamp", problem)
        raise ParamError("timestamp", f"dest must be a NumPy array, got {type(dest).__name__}")
    if dest.ndim != 1 or dest.dtype.kind != "f" or not dest.flags.writeable:
        got = f"{'' if dest.flags.writeable else 'read-only '}{ArrayType(dest.shape, dest.dtype)}"
        raise ParamError("timestamp", f"dest must be a writable 1-D float array, got {got}")
    dest_off = checked("timestamp", "dest_off", int, dest_off, min=0, max=len(dest) - 1)
    return apply(TIMESTAMP, input, dest=dest, dest_off=dest_off)


class CallbackValue:
    """What the callback of ``callback_injector`` gets."""

    def __init__(self, data: NDArray) -> None:
        self._data = data.copy()  # a compiled function goes on to reuse the buffer
        self.shape = data.shape
        self.dtype = data.dtype

    def get_value(self) -> NDArray:
        return self._data.copy()


CALLBACK = _observer("callback_injector", ["src"], effect=lambda src, *, cb: cb(CallbackValue(src)))


def callback_injector(src: Any, cb: Any) -> Any:
    return apply(CALLBACK, src, cb=function_of("callback_injector", "cb", cb))
