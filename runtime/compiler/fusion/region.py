"""Running a region: on an engine where that gives NumPy's result, else node by node."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...eager import NDArray
from ...node import Value
from ...shapes import is_static
from ..executable import Executable, spread
from ..plan import plan
from ..program import Program, operands_of
from .blocked import BLOCK, Blocked
from .elementwise import LARGE, Expander
from .native import Native
from .settings import Settings
from .toolchain import Unavailable

_ERRORS = {1: "divide", 2: "over", 4: "under", 8: "invalid"}


class Region:
    """Element-wise nodes of one shape. Each way of running them is built when first needed."""

    def __init__(self, program: Program, expander: Expander, settings: Settings) -> None:
        self.program = program
        self._expander = expander
        self._settings = settings
        shape: Any = program.outputs[0].type.shape
        static = all(is_static(value.type.shape) for value in program.inputs)
        self._shape: tuple[int, ...] | None = shape if static else None
        self._dtypes = [value.type.dtype for value in program.outputs]
        self._wide = [i for i, value in enumerate(program.inputs) if spread(value.type.shape) > 1]
        self._natives: dict[bool, Native | str] = {}

    def run(self, operands: Sequence[NDArray], buffers: Sequence[Any]) -> Sequence[NDArray]:
        """The results. They may be in `buffers`, which holds an array or None for each."""
        shape = self._common_shape(operands) if self._shape is None else self._shape
        engine = None if shape is None else self._engine(math.prod(shape))
        if shape is None or engine is None:
            return self._plain.run(*operands)
        for index in self._wide:
            if not (operands[index].flags.c_contiguous or _is_row_major(operands[index])):
                return self._run_transposed(engine, shape, operands)
        outputs = [
            np.empty(shape, dtype) if buffer is None else buffer
            for buffer, dtype in zip(buffers, self._dtypes)  # noqa: B905 (it costs time)
        ]
        return outputs if self._succeeds(engine, operands, outputs) else self._plain.run(*operands)

    def _run_transposed(
        self, engine: Native | Blocked, shape: tuple[int, ...], operands: Sequence[NDArray]
    ) -> Sequence[NDArray]:
        """NumPy lays a result out like its operands, and the order of a later sum follows that."""
        flipped = [array[(None,) * (len(shape) - array.ndim)].T for array in operands]
        if all(map(_is_row_major, flipped)):
            outputs = [np.empty(shape[::-1], dtype) for dtype in self._dtypes]
            if self._succeeds(engine, flipped, outputs):
                return [output.T for output in outputs]
        return self._plain.run(*operands)

    def _succeeds(
        self, engine: Native | Blocked, operands: Sequence[NDArray], outputs: Sequence[NDArray]
    ) -> bool:
        """An engine cannot tell which node to blame, so errors and warnings come from a rerun."""
        try:
            flags = engine.run(operands, outputs)
        except Exception:
            return False
        if flags and any(
            flags & f and np.geterr()[kind] != "ignore" for f, kind in _ERRORS.items()
        ):
            self._plain.run(*operands)
        return True

    def describe(self) -> str:
        """How it runs."""
        native = self._native(self._shape is None or math.prod(self._shape) >= LARGE)
        if isinstance(native, str):
            return f"blocked NumPy, since {native}"
        return (
            f"C, with {native.generated_loops} generated loop{'s' * (native.generated_loops != 1)}"
        )

    def _engine(self, size: int) -> Native | Blocked | None:
        native = self._native(size >= LARGE) if size else ""
        if not isinstance(native, str):
            return native
        return self._blocked if size > BLOCK else None

    def _native(self, large: bool) -> Native | str:
        """The engine, or why there is none."""
        if large not in self._natives:
            try:
                self._natives[large] = Native(self._expanded, self._settings, generate_all=large)
            except Unavailable as reason:
                self._natives[large] = str(reason)
        return self._natives[large]

    def _common_shape(self, operands: Sequence[NDArray]) -> tuple[int, ...] | None:
        """The shape of all results; None if an unknown size makes them differ, or is wrong."""
        try:
            shapes = {
                np.broadcast_shapes(*{operands[index].shape for index in reach})
                for reach in self._reaches
            }
        except ValueError:
            return None
        return shapes.pop() if len(shapes) == 1 else None

    @functools.cached_property
    def _reaches(self) -> list[list[int]]:
        """For each result, the inputs that it depends on."""
        inputs = self.program.inputs
        masks = {value: 1 << index for index, value in enumerate(inputs)}
        for node in self.program.nodes:
            masks[Value(node, 0)] = functools.reduce(
                int.__or__, map(masks.__getitem__, operands_of(node))
            )
        distinct = {masks[value] for value in self.program.outputs}
        return [[index for index in range(len(inputs)) if mask >> index & 1] for mask in distinct]

    @functools.cached_property
    def _expanded(self) -> Program:
        return self._expander.expand(self.program)

    @functools.cached_property
    def _blocked(self) -> Blocked:
        return Blocked(self._expanded)

    @functools.cached_property
    def _plain(self) -> Executable:
        return Executable(plan(self.program)["program"])


def _is_row_major(array: NDArray) -> bool:
    pairs = zip(array.shape, array.strides, strict=True)
    strides = [abs(stride) for size, stride in pairs if size > 1 and stride]
    return strides == sorted(strides, reverse=True)
