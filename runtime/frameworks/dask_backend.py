"""Operators on Dask's arrays. Nothing is computed until the caller asks."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import array_api_compat.dask.array
import dask.array as da
import numpy as np
from dask.tokenize import tokenize

from ...common.builds import build_of
from ..core import seeds
from ..core.backends import as_numpy, backends, types_of
from ..core.builtins import builtin
from ..core.call import Call, resolve_cast
from ..core.dtypes import DType, NDArray, native
from ..core.foreign import hooks
from ..core.operator import operator_of
from ..core.primitive import Primitive
from ..core.shapes import ArrayType
from ..errors import DTypeError, OpError, ShapeError, SideEffectError
from .batching import leading_ranks
from .framework import (
    Framework,
    has_own_kernel,
    native_kernel,
    run_in_framework,
    run_on_host,
    stays_in_framework,
)


class _WithOurExtensions(ModuleType):
    """Dask's namespace, but with the built-in operators in `fft` and `linalg`.

    Dask's own extensions are partial, and take only certain chunks and no batches.
    """

    def __init__(self, original: ModuleType, ours: ModuleType | None = None) -> None:
        super().__init__(original.__name__)
        self._original = original
        if ours:
            vars(self).update({name: getattr(ours, name) for name in ours.__all__})

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        if name in ("fft", "linalg"):
            found = vars(self)[name] = _WithOurExtensions(found, builtin(name))
        return found


_USERS_NAMESPACE = _WithOurExtensions(array_api_compat.dask.array)


class _DaskBackend(Framework):
    name = "Dask"
    key = "dask"
    xp = array_api_compat.dask.array

    def type_of(self, array: da.Array) -> ArrayType:
        shape = tuple(None if math.isnan(size) else int(size) for size in array.shape)
        return ArrayType(shape, array.dtype)

    def adopt(self, constant: NDArray, peer: da.Array) -> Any:
        return da.from_array(constant.copy(), chunks="auto" if constant.size else -1)

    def namespace_for(self, call: Call) -> Any:
        # The kernel of a built-in operator would call itself.
        return self.xp if call.op.builtin or has_own_kernel(call) else _USERS_NAMESPACE

    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        if not hasattr(da.Array, "copy"):  # nor has that mode much else that kernels use
            problem = "Dask's array.query-planning mode is not supported"
            raise OpError(call.op.name, f"{problem}; turn it off before importing dask.array")
        if call.op.side_effect and not has_own_kernel(call):
            problem = "has a side effect, but Dask may run a task many times or never"
            raise SideEffectError(call.op.name, f"{problem}; compute its inputs first")
        operands = [None if array is None else _without_empty_chunks(array) for array in operands]
        if not all(array is None or array.dtype.isnative for array in operands):
            operands = [None if x is None else x.astype(native(x.dtype)) for x in operands]
            call = resolve_cast(call.op, types_of(operands), call.fields, backend=self)
        if has_own_kernel(call) or (stays_in_framework(call) and _suits_portable_kernel(call)):
            return [result.copy() for result in run_in_framework(call, operands)]
        return _map_blocks(call, operands)


def _without_empty_chunks(array: da.Array) -> Any:
    """A copy, which a kernel may assign to. Many of Dask's functions fail on empty chunks."""
    if math.isnan(array.size) or not any(0 in sizes for sizes in array.chunks):
        return array.copy()
    if not array.size:
        return da.empty(array.shape, dtype=array.dtype, chunks=-1)
    return array.rechunk(tuple(tuple(filter(None, sizes)) for sizes in array.chunks))


def _suits_portable_kernel(call: Call) -> bool:
    if native_kernel(call.op, "numpy"):
        return False
    if call.op.elementwise and not call.op.implementation.kernel("numpy").portable:
        return False  # NumPy's own is one task for each block, where the portable may be several
    return call.is_static  # it would read an unknown size as NaN, and give wrong results


def _map_blocks(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Run the NumPy kernel on each block of the leading dimensions, with the others whole."""
    # A portable kernel needs no rule: its types follow from tracing it.
    types = hooks.trace_types(call) if stays_in_framework(call) else call.require_result_types()
    leading = [rank or 0 for rank in leading_ranks(call)]
    depth = max(leading)
    blocks = tuple(f"block {axis}" for axis in range(depth))
    arguments: list[Any] = []
    for position, (operand, rank) in enumerate(zip(operands, leading, strict=True)):
        if operand is None:
            arguments += [None, None]
        else:
            whole = [f"whole {position} {axis}" for axis in range(rank, operand.ndim)]
            arguments += [_fit_in_memory(operand, rank), (*blocks[depth - rank :], *whole)]
    fields = {name: _snapshot(value) for name, value in call.fields.items()}
    unsized = _unsized_axes(call.op, operands, leading)
    task = _Task(call.op, fields, unsized, [result.dtype for result in types])
    meta = np.empty((0,) * depth)
    options = {"concatenate": True, "meta": meta, "token": call.op.name}
    if call.op.random:
        arguments, options = _with_block_numbers(arguments, blocks, options)
    packed = da.blockwise(task, blocks, *arguments, **options)
    results = []
    for index, (shape, dtype) in enumerate(types):
        sizes = {f"new {i}": math.nan if n is None else n for i, n in enumerate(shape[depth:])}
        meta = np.empty((0,) * len(shape), dtype)
        taken = (packed, blocks, index, None)
        axes = (*blocks, *sizes)
        results.append(da.blockwise(operator.getitem, axes, *taken, new_axes=sizes, meta=meta))
    return results


def _with_block_numbers(
    arguments: list[Any], blocks: tuple[str, ...], options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Give each task the number of its block, after its operands. Each then has its own stream."""
    chunks, arguments[::2] = da.unify_chunks(*arguments)
    counts = [len(chunks[axis]) for axis in blocks]
    numbers = da.from_array(np.arange(math.prod(counts)).reshape(counts), chunks=1)
    kept = {"align_arrays": False, "adjust_chunks": {axis: chunks[axis] for axis in blocks}}
    return [*arguments, numbers, blocks], options | kept


def _snapshot(value: Any) -> Any:
    """A field as it is now, which is what names the task: the caller may change it later."""
    try:
        return copy.deepcopy(value)
    except Exception:  # it holds a lock, a file or the like
        return value


def _fit_in_memory(array: da.Array, rank: int) -> Any:
    """Make all but the first `rank` dimensions whole, and split those if the blocks grow big."""
    if math.isnan(array.size) or not array.size or math.prod(array.numblocks[rank:]) == 1:
        return array
    merged = array.rechunk(dict.fromkeys(range(rank, array.ndim), -1))
    chosen = array.rechunk(("auto",) * rank + (-1,) * (array.ndim - rank))
    return max(merged, chosen, key=lambda option: option.npartitions)


def _unsized_axes(
    op: Primitive, operands: Sequence[Any], leading: Sequence[int]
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


@dataclass(eq=False)
class _Task:
    """What a worker runs on one block of each operand."""

    op: Primitive
    fields: dict[str, Any]
    unsized: list[list[tuple[int, int]]]
    dtypes: list[DType]  # which the lazy results declare

    def __call__(self, *blocks: Any) -> list[NDArray]:
        op = self.op
        if op.random:
            seed, *inputs, number = blocks
            blocks = seeds.moved(seed, "block", np.asarray(number).item()), *inputs
        arrays: list[Any] = [
            None if block is None else as_numpy(op.name, op.label(position), block)
            for position, block in enumerate(blocks)
        ]
        if any(len({arrays[i].shape[axis] for i, axis in group}) > 1 for group in self.unsized):
            raise ShapeError(op.name, _UNALIGNED)
        results = run_on_host(resolve_cast(op, types_of(arrays), self.fields), arrays)
        for result, dtype in zip(results, self.dtypes, strict=True):
            if result.dtype != dtype:
                problem = f"a block is {result.dtype}, but its array is {dtype}"
                raise DTypeError(op.name, f"{problem}; has the worker another build?")
        return results

    def __reduce__(self) -> tuple[Callable[..., _Task], tuple[Any, ...]]:
        # The operator travels as its function's name, with what register_kernel has done to it.
        op = self.op
        return _restore, (op.function or op, op.registered, self.fields, self.unsized, self.dtypes)

    def __dask_tokenize__(self) -> str:
        # A cluster or a cache reuses results by token, and a name outlives a build.
        function = self.op.function
        build = build_of(function.__module__.rpartition(".")[0]) if function else None
        return tokenize(build and build.digests, self.__reduce__()[1])


def _restore(function: Any, registered: Any, *others: Any) -> _Task:
    return _Task((operator_of(function) or function).replayed(registered), *others)


DASK = backends[da.Array] = _DaskBackend()
