"""Running a region: on an engine where that gives NumPy's result, else node by node."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ....common.locks import cached_property
from ...core.dtypes import NDArray
from ...core.shapes import is_static, wide_dimensions
from ...dataflow.node import Value
from ..executable import Executable
from ..program import Program, operands_of
from ..rewrites import distinct_part
from .blocked import SMALL, Blocked
from .elementwise import LARGE, Expander, primitive_of
from .in_c import LONG_ROW, InC
from .settings import Settings
from .toolchain import Unavailable

_Engine: TypeAlias = InC | Blocked
_Shape: TypeAlias = tuple[int, ...]

_FLAGS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}


class Region:
    """Element-wise nodes of one shape. Each way of running them is built when first needed."""

    def __init__(self, program: Program, expander: Expander, settings: Settings) -> None:
        self.program = program
        self._expander = expander
        self._settings = settings
        shape: Any = program.outputs[0].type.shape
        static = all(is_static(value.type.shape) for value in program.inputs)
        self._shape: _Shape | None = shape if static else None
        self._dtypes = [value.type.dtype for value in program.outputs]
        self._wide = [
            i for i, value in enumerate(program.inputs) if wide_dimensions(value.type.shape) > 1
        ]
        self._in_c: dict[tuple[bool, bool], InC | str] = {}

    def run(
        self, operands: Sequence[NDArray], buffers: Sequence[NDArray | None]
    ) -> Sequence[NDArray]:
        """The results. They may be in `buffers`, which holds an array or None for each."""
        shape = self._common_shape(operands) if self._shape is None else self._shape
        if shape is None:
            return self._plain.run(*operands)
        for index in self._exponents:
            if _repeats_a_half(operands[index], shape):
                return self._plain.run(*operands)
        for index in self._wide:
            if not (operands[index].flags.c_contiguous or _is_row_major(operands[index])):
                return self._run_transposed(shape, operands) or self._plain.run(*operands)
        engine = self._fixed_engine if shape is self._shape else self._engine(*_extent(shape))
        return self._run_on(engine, shape, operands, buffers) or self._plain.run(*operands)

    def describe(self) -> str:
        """How it runs."""
        engine = self._c_engine(*_extent((LARGE, 1) if self._shape is None else self._shape))
        if isinstance(engine, str):
            return f"blocked NumPy, since {engine}"
        count = engine.generated_loops
        return f"C, with {count} generated loop{'s' * (count != 1)}"

    def _run_transposed(self, shape: _Shape, operands: Sequence[NDArray]) -> list[NDArray]:
        """NumPy lays a result out like its operands, and the order of a later sum follows that."""
        others = {a.shape for a in operands if a.shape != shape or not a.flags.f_contiguous}
        if sum(map(wide_dimensions, others)) > 1:
            return []
        flipped = [array[(None,) * (len(shape) - array.ndim)].T for array in operands]
        engine, buffers = self._engine(math.prod(shape), 1), [None] * len(self._dtypes)
        return [output.T for output in self._run_on(engine, shape[::-1], flipped, buffers)]

    def _run_on(
        self,
        engine: _Engine | None,
        shape: _Shape,
        operands: Sequence[NDArray],
        buffers: Sequence[Any],
    ) -> list[NDArray]:
        """The results, or none if there is no engine.

        An engine cannot tell which node an error or a warning comes from, so the nodes are run
        again, one by one, to report it. The results of that rerun are never used.
        """
        if engine is None:
            return []
        outputs = [
            np.empty(shape, dtype) if buffer is None else buffer
            for buffer, dtype in zip(buffers, self._dtypes)  # noqa: B905 (it costs time)
        ]
        try:
            flags = engine.run(operands, outputs)
        except Exception:  # a ufunc may raise any type of error for its data
            self._plain.run(*operands)
            raise  # no node fails on its own, so the fault is the engine's
        if flags and any(flags & _FLAGS[k] and mode != "ignore" for k, mode in np.geterr().items()):
            self._plain.run(*operands)
        return outputs

    def _engine(self, size: int, row: int) -> _Engine | None:
        engine = self._c_engine(size, row) if size else ""
        if not isinstance(engine, str):
            return engine
        return self._blocked if size > SMALL else None

    def _c_engine(self, size: int, row: int) -> InC | str:
        """The engine, or why there is none."""
        key = large, by_rows = size >= LARGE, row >= LONG_ROW
        if key not in self._in_c:
            try:
                engine = InC(self._expanded, self._settings, generate_all=large, by_rows=by_rows)
                self._in_c[key] = engine
            except Unavailable as reason:
                self._in_c[key] = str(reason)
        return self._in_c[key]

    def _common_shape(self, operands: Sequence[NDArray]) -> _Shape | None:
        """The shape of all results; None if an unknown size makes them differ, or is wrong."""
        try:
            shapes = {_broadcast(*{operands[i].shape for i in reach}) for reach in self._reaches}
        except ValueError:
            return None
        return shapes.pop() if len(shapes) == 1 else None

    @cached_property
    def _fixed_engine(self) -> _Engine | None:
        assert self._shape is not None
        return self._engine(*_extent(self._shape))

    @cached_property
    def _reaches(self) -> list[list[int]]:
        """For each result, the inputs that it depends on."""
        inputs = self.program.inputs
        masks = {value: 1 << index for index, value in enumerate(inputs)}
        for node in self.program.nodes:
            reached = [masks[value] for value in operands_of(node)]
            masks[Value(node, 0)] = functools.reduce(operator.or_, reached)
        distinct = {masks[value] for value in self.program.outputs}
        return [[index for index in range(len(inputs)) if mask >> index & 1] for mask in distinct]

    @cached_property
    def _exponents(self) -> list[int]:
        """The inputs that are arrays of exponents."""
        program = self._expanded
        powers = [node for node in program.calls if primitive_of(node) is np.power]
        exponents = {operands_of(node)[1] for node in powers}
        return [i for i, v in enumerate(program.inputs) if v in exponents and v.type.shape]

    @cached_property
    def _expanded(self) -> Program:
        return self._expander.expand(self.program)

    @cached_property
    def _blocked(self) -> Blocked:
        return Blocked(self._expanded)

    @cached_property
    def _plain(self) -> Executable:
        # Unplanned, or each region would hold on to memory of its own.
        return Executable(self.program)


_broadcast = functools.lru_cache(256)(np.broadcast_shapes)


def _extent(shape: _Shape) -> tuple[int, int]:
    """The number of elements in all, and in a row."""
    return math.prod(shape), shape[-1] if shape else 1


def _repeats_a_half(exponent: NDArray, shape: _Shape) -> bool:
    """Whether NumPy's loop for `pow` may see 0.5 as a scalar, and so take a square root.

    That differs at -inf and -0.0, and whether it happens depends on how the arrays are cut up.
    """
    distinct = distinct_part(exponent)
    return distinct.size < max(math.prod(shape), 2) and bool((distinct == 0.5).any())


def _is_row_major(array: NDArray) -> bool:
    pairs = zip(array.shape, array.strides, strict=True)
    strides = [abs(stride) for size, stride in pairs if size > 1 and stride]
    return strides == sorted(strides, reverse=True)
