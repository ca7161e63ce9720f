"""The step ``plan``: which results go to which of a few reused buffers."""

from __future__ import annotations

import bisect
import dataclasses
import math
from typing import Any

from ..core.shapes import ArrayType, is_static
from ..dataflow.node import Value
from ..utility.steering import REQUIRE_DYNAMIC_STORAGE
from .program import Plan, Program, operands_of, results, takes_buffers


def bytes_of(type: ArrayType) -> int:
    """An unknown dimension is taken to be long."""
    sizes = [1 << 20 if size is None else size for size in type.shape]
    return math.prod(sizes) * type.dtype.itemsize


def owners_of(program: Program) -> dict[Value, Value]:
    """For each view, the value whose memory it may share."""
    owners: dict[Value, Value] = {}
    for node in program.nodes:
        if node.call.aliases:
            source = operands_of(node)[0]
            owners.update(dict.fromkeys(results(node), owners.get(source, source)))
    return owners


def plan(program: Program) -> dict[str, Any]:
    """Give a buffer to each result of known shape that does not leave the run."""
    owners = owners_of(program)
    dynamic = [operands_of(n)[0] for n in program.nodes if n.op is REQUIRE_DYNAMIC_STORAGE]
    unplanned = {owners.get(value, value) for value in (*program.outputs, *dynamic)}
    last_use = {
        owners.get(value, value): node
        for node in program.nodes
        for value in (*results(node), *operands_of(node))
    }
    pool = _Pool()
    for node in program.nodes:
        operands = operands_of(node)
        touched = dict.fromkeys(owners.get(value, value) for value in (*operands, *results(node)))
        dying = [value for value in touched if last_use[value] is node]
        # A ufunc may overwrite an operand as it reads it.
        spare = [v for v in dying if v in pool.live and v in operands] if node.call.ufunc else []
        for result in results(node) if takes_buffers(node) else ():
            if result in unplanned or not is_static(result.type.shape):
                continue
            if same := [value for value in spare if value.type == result.type]:
                pool.hand_over(same[0], result)
            else:
                pool.take(result)
        for value in dying:
            pool.release(value)
    return {"program": dataclasses.replace(program, plan=pool.plan)}


class _Pool:
    def __init__(self) -> None:
        self.plan = Plan([], {})
        self.live: dict[Value, int] = {}
        self._free: list[tuple[int, int]] = []  # size and buffer, ascending

    def take(self, value: Value) -> None:
        """Use the smallest free buffer that fits, else enlarge the largest, else add one."""
        size, sizes = bytes_of(value.type), self.plan.sizes
        if not self._free:
            self._free.append((0, len(sizes)))
            sizes.append(0)
        at = min(bisect.bisect_left(self._free, (size, 0)), len(self._free) - 1)
        _, buffer = self._free.pop(at)
        sizes[buffer] = max(sizes[buffer], size)
        self.live[value] = self.plan.buffers[value] = buffer

    def hand_over(self, old: Value, new: Value) -> None:
        self.live[new] = self.plan.buffers[new] = self.live.pop(old)

    def release(self, value: Value) -> None:
        if (buffer := self.live.pop(value, None)) is not None:
            bisect.insort(self._free, (self.plan.sizes[buffer], buffer))
