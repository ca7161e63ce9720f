"""Operators on Dask's arrays. Nothing is computed until the caller asks."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.dask.array
import dask.array as da
import numpy as np

from .. import dispatch
from ..dtypes import DType
from ..eager import NDArray
from ..errors import OpError, ShapeError
from ..graph import infer
from ..operator import Operator, operator_of
from ..shapes import ArrayType, is_static
from .batching import leading_ranks
from .call import Call, Framework


class _DaskBackend(Framework):
    name = "Dask"
    key = "dask"
    xp = array_api_compat.dask.array

    def type_of(self, array: Any) -> ArrayType:
        shape = tuple(None if math.isnan(size) else int(size) for size in array.shape)
        return ArrayType(shape, array.dtype)

    def own_dtype(self, dtype: DType) -> DType:
        return dtype

    def adopt(self, constant: NDArray, peer: Any) -> Any:
        return da.from_array(constant.copy(), chunks="auto" if constant.size else -1)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.astype(dtype)

    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        if call.op.side_effect and not call.specific:
            problem = "has a side effect, but Dask may run a task many times or never"
            raise OpError(call.op.name, f"{problem}; compute its inputs first")
        operands = [None if array is None else _without_empty_chunks(array) for array in operands]
        if call.specific or (call.native and _suits_portable_kernel(call.op, operands)):
            return [result.copy() for result in call.run_natively(operands)]
        return _map_blocks(call, operands)


def _without_empty_chunks(array: Any) -> Any:
    """Many of Dask's own functions fail on those. It is a new handle, as assignment changes one."""
    if math.isnan(array.size) or not any(0 in sizes for sizes in array.chunks):
        return array.copy()
    if not array.size:
        return da.empty(array.shape, dtype=array.dtype, chunks=-1)
    return array.rechunk(tuple(tuple(filter(None, sizes)) for sizes in array.chunks))


def _suits_portable_kernel(op: Operator, operands: Sequence[Any]) -> bool:
    if op.elementwise and not op.implementation.kernel("numpy").portable:
        return False  # NumPy's own is one task for each block, where the portable may be several
    # It would read an unknown size as NaN, and compute on with that.
    return all(t is None or is_static(t.shape) for t in dispatch.types_of(operands))


def _map_blocks(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Run the NumPy kernel on each block of the leading dimensions, with the others whole."""
    given = dispatch.types_of(operands)
    # A portable kernel needs no rule: its types follow from tracing it.
    types = infer(call.op, given, dict(call.fields)) if call.native else call.result_types(given)
    ranks = [None if operand is None else operand.ndim for operand in operands]
    leading = [rank or 0 for rank in leading_ranks(call, ranks)]
    depth = max(leading)
    blocks = tuple(f"block {axis}" for axis in range(depth))
    arguments: list[Any] = []
    for position, (operand, rank) in enumerate(zip(operands, leading, strict=True)):
        if operand is None:
            arguments += [None, None]
        else:
            whole = [f"whole {position} {axis}" for axis in range(rank, operand.ndim)]
            arguments += [_fit_in_memory(operand, rank), (*blocks[depth - rank :], *whole)]
    task = _Task(call, _unsized_axes(call.op, operands, leading))
    meta = np.empty((0,) * depth)
    packed = da.blockwise(task, blocks, *arguments, concatenate=True, meta=meta, token=call.op.name)
    results = []
    for index, (shape, dtype) in enumerate(types):
        sizes = {f"new {i}": math.nan if n is None else n for i, n in enumerate(shape[depth:])}
        meta = np.empty((0,) * len(shape), dtype)
        taken = (packed, blocks, index, None)
        axes = (*blocks, *sizes)
        results.append(da.blockwise(operator.getitem, axes, *taken, new_axes=sizes, meta=meta))
    return results


def _fit_in_memory(array: Any, rank: int) -> Any:
    """Make all but the first `rank` dimensions whole, and split those if the blocks grow big."""
    if math.isnan(array.size) or not array.size or math.prod(array.numblocks[rank:]) == 1:
        return array
    merged = array.rechunk(dict.fromkeys(range(rank, array.ndim), -1))
    chosen = array.rechunk(("auto",) * rank + (-1,) * (array.ndim - rank))
    return max(merged, chosen, key=lambda option: option.npartitions)


def _unsized_axes(
    op: Operator, operands: Sequence[Any], leading: Sequence[int]
) -> list[list[tuple[int, int]]]:
    """The (operand, axis) pairs whose blocks Dask will pair up without knowing their sizes."""
    groups = []
    for back in range(1, max(leading) + 1):
        pairs = [(i, rank - back) for i, rank in enumerate(leading) if rank >= back]
        chunks = {(i, a): operands[i].chunks[a] for i, a in pairs if operands[i].shape[a] != 1}
        unknown = [any(map(math.isnan, sizes)) for sizes in chunks.values()]
        if any(unknown) and len(chunks) > 1:
            if not all(unknown) or len(set(map(len, chunks.values()))) > 1:
                raise ShapeError(op.name, _UNALIGNED)
            groups.append(list(chunks))
    return groups


_UNALIGNED = "chunks of unknown size do not line up; call compute_chunk_sizes() on its inputs"


class _Task:
    """What a worker runs on one block of each operand."""

    def __init__(self, call: Call, unsized: list[list[tuple[int, int]]]) -> None:
        self._call = call
        self._unsized = unsized

    def __call__(self, *blocks: Any) -> list[NDArray]:
        op = self._call.op
        arrays: list[Any] = [
            None if block is None else dispatch.as_numpy(op.name, op.label(position), block)
            for position, block in enumerate(blocks)
        ]
        if any(len({arrays[i].shape[axis] for i, axis in group}) > 1 for group in self._unsized):
            raise ShapeError(op.name, _UNALIGNED)
        return self._call.run_on_host(arrays)

    def __reduce__(self) -> tuple[Callable[..., _Task], tuple[Any, ...]]:
        # The operator travels as its function's name, with what register_kernel has done to it.
        op = self._call.op
        return _restore, (op.function or op, op.registered, self._call.fields, self._unsized)


def _restore(function: Any, registered: Any, fields: Any, unsized: Any) -> _Task:
    op = copy.copy(operator_of(function) or function)
    for arguments in registered:
        op.register(*arguments)
    return _Task(Call(BACKEND, op, fields), unsized)


BACKEND = dispatch.backends[da.Array] = _DaskBackend()
