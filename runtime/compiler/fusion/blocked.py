"""The engine that needs no compiler: NumPy's calls, on blocks that stay in the cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import NDArray
from ...core.ndarrays import aligned
from ..program import Program, operands_of
from .elementwise import primitive_of
from .recipe import Recipe

# Up to this many elements, whole arrays stay in the cache anyway.
SMALL = 1 << 15
_BLOCK_BYTES = 1 << 18


class Blocked:
    def __init__(self, program: Program) -> None:
        self._recipe = recipe = Recipe(program, [[node] for node in program.calls], in_place=True)
        self._length = _BLOCK_BYTES // max(value.type.dtype.itemsize for value in recipe.blocks)
        self._calls = [
            (
                _writer(primitive_of(node)),
                [recipe.blocks[v] for v in operands_of(node)],
                recipe.blocks[r],
            )
            for (node,), _, (r,) in recipe.steps
        ]

    def run(self, operands: Sequence[NDArray], outputs: Sequence[NDArray]) -> int:
        """Fill the outputs, and give NumPy's flags for the floating-point errors on the way."""
        shape, flags = outputs[0].shape, [0]
        arrays = [
            array.reshape(()) if array.size == 1 else np.broadcast_to(array, shape)
            for array in (*operands, *self._recipe.constants)
        ]
        scratch = [
            aligned(self._length * dtype.itemsize).view(dtype) for dtype in self._recipe.scratch
        ]
        with np.errstate(all="call", call=lambda _, flag: flags.append(flags.pop() | flag)):
            for key in _blocks(shape, self._length):
                blocks = [array[key] if array.ndim else array for array in (*arrays, *outputs)]
                like = blocks[-1]
                blocks += [np.ndarray(like.shape, memory.dtype, memory) for memory in scratch]
                for function, sources, target in self._calls:
                    function(*[blocks[source] for source in sources], out=blocks[target])
        return flags[0]


def _writer(primitive: Any) -> Callable[..., Any]:
    if primitive is np.where:
        return lambda *operands, out: np.copyto(out, np.where(*operands))
    if primitive is np.astype:
        return lambda operand, out: np.copyto(out, operand, "unsafe")
    return primitive  # type: ignore[no-any-return]


def _blocks(shape: tuple[int, ...], length: int) -> Iterator[tuple[Any, ...]]:
    """Keys that cut an array into blocks of at most `length` elements: whole rows, if those fit."""
    axis, row = len(shape) - 1, 1
    while axis and row * shape[axis] <= length:
        axis, row = axis - 1, row * shape[axis]
    rows = length // row
    for index in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], rows):
            yield (*index, slice(start, start + rows))
