"""The step ``export``, and the function that it gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..arrays.tensor import Tensor
from ..core import dtypes
from ..core.backends import as_numpy, backend_of
from ..core.dtypes import NDArray
from ..core.host import HOST
from ..core.shapes import ArrayType, Shape, is_static, may_equal
from ..core.state import changed, state
from ..dataflow.node import Value
from ..errors import DTypeError, OpError, ParamError, ShapeError
from .executable import Executable
from .explain import describe
from .hints import expected_shapes
from .program import Program, derive
from .storage import STORE

# Turns the tuple of a program's outputs into what the caller gets.
Pack: TypeAlias = Callable[[tuple[NDArray, ...]], Any]

_OWNER = "compiled function"
# Input shapes get specialised code at their third call, for a limited number of shapes.
_CALLS_TO_SPECIALISE = 3
_MOST_SPECIALISED = 8
_MOST_COUNTED = 256


def export(
    program: Program, pack: Pack = tuple, refine: Callable[[Program], Program] | None = None
) -> dict[str, Any]:
    """Generate the code. `refine` improves the program again once its shapes are known."""
    return {"function": CompiledFunction(program, pack, refine)}


class CompiledFunction:
    """A compiled graph. Call it with its inputs, by position or name, from any thread."""

    def __init__(
        self, program: Program, pack: Pack, refine: Callable[[Program], Program] | None
    ) -> None:
        self._program = program
        self._pack = pack
        self._names = [value.node.fields["name"] for value in program.inputs]
        self._types = [value.type for value in program.inputs]
        self._storages = [node.fields["storage"] for node in program.nodes if node.op is STORE]
        self._variants = _Variants(program, refine)
        self._compute = self._variants.general.run
        if refine is not None and not all(is_static(type.shape) for type in self._types):
            if all(map(is_static, hinted := expected_shapes(program))):
                self._variants.prepare(hinted)
            self._compute = self._variants.run
        self._effect = next((node.op.name for node in program.nodes if node.op.side_effect), None)

    @property
    def op_names(self) -> list[str]:
        """The operators that it runs, in order; ``"fused"`` stands for a fused region."""
        return self._program.op_names

    def explain(self) -> str:
        """Its schedule and buffers, also for each set of shapes that it is prepared for."""
        lines = [f"hint: {hint.shape} {hint.place}" for hint in self._program.hints]
        lines += describe(self._program)
        for shapes, executable in list(self._variants.special.items()):
            lines += ["", f"prepared for {', '.join(map(str, shapes))}"]
            lines += describe(executable.program)
        return "\n".join(lines)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._types):
            args = self._in_order(args, kwargs)
        for argument, (shape, dtype) in zip(args, self._types):  # noqa: B905 (`strict` is slow)
            if (
                type(argument) is not np.ndarray
                or argument.shape != shape
                or argument.dtype != dtype
            ):
                args = tuple(map(_converted, self._names, self._types, args))
                break
        return self._run(args)

    def _run(self, arrays: Sequence[NDArray], *, nested: bool = False) -> Any:
        """A `nested` run is part of another, and its timestamps count from the same start."""
        if self._effect is None:
            return self._pack(self._compute(*arrays))
        if state.tracing is not None:
            problem = "would run only once, now: trace the original function, not a compiled one"
            raise OpError(self._effect, problem)
        for storage in self._storages:  # an earlier result may come back as an argument
            arrays = [a.copy() if np.may_share_memory(a, storage.memory) else a for a in arrays]
        with changed(clock=state.clock if nested else []):
            return self._pack(self._compute(*arrays))

    def _in_order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        names, given = self._names, dict(zip(self._names, args, strict=False))
        problems = [f"got {len(args)} by position"] * (len(args) > len(names))
        problems += [f"{name!r} is given twice" for name in kwargs if name in given]
        problems += [f"{name!r} is not one of them" for name in kwargs if name not in names]
        given |= kwargs
        problems += [f"{name!r} is missing" for name in names if name not in given]
        if problems:
            raise ParamError(
                _OWNER, f"takes the inputs ({', '.join(names)}); {'; '.join(problems)}"
            )
        return tuple(given[name] for name in names)

    def __deepcopy__(self, memo: object) -> CompiledFunction:
        return self  # as for any function

    def __repr__(self) -> str:
        inputs = (f"{name}: {type}" for name, type in zip(self._names, self._types, strict=True))
        return f"<{_OWNER} ({', '.join(inputs)})>"


def _converted(name: str, wanted: ArrayType, value: Any) -> NDArray:
    """An argument as an array. Python's numbers take the input's dtype; arrays must have it."""
    backend = backend_of(value)
    if backend is not None and backend is not HOST and not isinstance(value, Tensor):
        raise DTypeError(_OWNER, f"input {name} must be a NumPy array, got a {backend.name} array")
    array = as_numpy(_OWNER, f"input {name}", value)
    if not may_equal(array.shape, wanted.shape):
        raise ShapeError(_OWNER, f"input {name} has shape {array.shape}, but needs {wanted.shape}")
    if array.dtype == wanted.dtype:
        return array
    integers = array.dtype.kind in "iu" and wanted.dtype.kind in "iu"
    fits = integers or not array.size or dtypes.can_store(array.dtype, wanted.dtype)
    if hasattr(value, "dtype") or not fits:
        raise DTypeError(_OWNER, f"input {name} has dtype {array.dtype}, but needs {wanted.dtype}")
    converted = array.astype(wanted.dtype)
    if integers and not np.array_equal(converted, array):
        raise DTypeError(_OWNER, f"input {name} has values that do not fit {wanted.dtype}")
    return converted


class _Variants:
    """Code for any shapes, and better code for the few that are hinted or keep coming."""

    def __init__(self, program: Program, refine: Callable[[Program], Program] | None) -> None:
        self.general = Executable(program)
        self.special: dict[tuple[Shape, ...], Executable] = {}
        self._refine = refine
        self._calls: Counter[tuple[Shape, ...]] = Counter()
        self._last = self.general

    def run(self, *arrays: NDArray) -> tuple[NDArray, ...]:
        shapes = tuple([array.shape for array in arrays])
        if shapes not in self.special and len(self.special) < _MOST_SPECIALISED:
            if len(self._calls) > _MOST_COUNTED:
                self._calls.clear()
            self._calls[shapes] += 1
            if self._calls[shapes] == _CALLS_TO_SPECIALISE:
                self.prepare(shapes)
        chosen = self.special.get(shapes, self.general)
        if chosen is not self._last:  # keep buffers for one set of shapes only
            self._last.release()
            self._last = chosen
        return chosen.run(*arrays)

    def prepare(self, shapes: tuple[Shape, ...]) -> None:
        assert self._refine is not None
        program = self.general.program
        inputs = [
            Value(derive(value.node, types=[value.type._replace(shape=shape)]), 0)
            for value, shape in zip(program.inputs, shapes, strict=True)
        ]
        try:
            refined = self._refine(program.transform(lambda node: None, inputs))
        except OpError:  # the shapes break a rule, which the general code reports when it runs
            return
        self.special[shapes] = Executable(refined)
