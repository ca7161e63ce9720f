"""Running a kernel over dimensions that it does not know of, as far as its shape rule allows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core.backends import types_of
from ..core.call import Call, first_present
from ..core.shapes import ArrayType, Signature, broadcast, with_unknowns
from ..errors import ShapeError


def leading_ranks(call: Call) -> list[int | None]:
    """For each operand, how many of its first dimensions the kernel treats one index at a time.

    None where the operand cannot have any. Those dimensions broadcast, and lead every result.
    """
    rule, seed = call.op.implementation.shape, list[int | None]([None] * call.op.random)
    ranks = [t and len(t.shape) for t in call.operand_types[len(seed) :]]
    if rule == "elementwise":
        return seed + ranks
    if not isinstance(rule, Signature) or not _leads_every_result(rule):
        return [None] * len(call.operand_types)
    cores = map(rule.core, range(len(ranks)))
    return seed + [
        rank - len(core) if batched and rank is not None else None
        for rank, (batched, core) in zip(ranks, cores, strict=True)
    ]


def _leads_every_result(rule: Signature) -> bool:
    sizes = with_unknowns((None,) * rule.outputs.__code__.co_argcount)
    return all(group and group[0] is ... for group in rule.outputs(*sizes))


def member_types(arrays: Sequence[Any], depth: int) -> list[ArrayType | None]:
    return [t and ArrayType(t.shape[depth:], t.dtype) for t in types_of(arrays)]


def run_batched(
    call: Call,
    run: Callable[[list[Any]], Sequence[Any]],
    arrays: Sequence[Any],
    depth: int,
    xp: Any,
) -> Sequence[Any]:
    """Map `run` over the first `depth` dimensions of the arrays, which broadcast.

    `call` is that of one member of the batch. It takes one run if only operands with leading
    dimensions vary, and else a loop. A random operator always loops, or its members would
    continue one stream rather than each start their own.
    """
    batch = broadcast(*(array.shape[:depth] for array in arrays if array is not None))
    leading = leading_ranks(call)
    fixed = [a for a, rank in zip(arrays, leading, strict=True) if a is not None and rank is None]
    shared = all(size == 1 for array in fixed for size in array.shape[:depth])
    loops = call.op.side_effect or call.op.random
    if shared and any(rank is not None for rank in leading) and not loops:
        return run(list(_aligned(arrays, leading, batch, xp)))
    if 0 in batch:
        device = first_present(arrays).device
        return [
            xp.empty((*batch, *shape), dtype=call.backend.own_dtype(dtype), device=device)
            for shape, dtype in call.require_result_types()
        ]
    members = [
        run([None if array is None else _member(array, index) for array in arrays])
        for index in itertools.product(*map(range, batch))
    ]
    if len({tuple(result.shape for result in results) for results in members}) > 1:
        raise ShapeError(call.op.name, "the members of a batch give results of different shapes")
    columns = zip(*members, strict=True)
    return [xp.reshape(xp.stack(column), (*batch, *column[0].shape)) for column in columns]


def _aligned(
    arrays: Sequence[Any], leading: Sequence[int | None], batch: tuple[int, ...], xp: Any
) -> Iterator[Any]:
    """Give each operand the whole batch or none, and pad its leading dimensions to one length."""
    depth, longest = len(batch), max(rank for rank in leading if rank is not None)
    for array, rank in zip(arrays, leading, strict=True):
        if rank is None:
            yield None if array is None else _member(array, (0,) * depth)
        else:
            padded = array[(slice(None),) * depth + (None,) * (longest - rank) + (...,)]
            yield xp.broadcast_to(padded, (*batch, *padded.shape[depth:]))


def _member(array: Any, index: tuple[int, ...]) -> Any:
    return array[(*(i % size for i, size in zip(index, array.shape, strict=False)), ...)]
