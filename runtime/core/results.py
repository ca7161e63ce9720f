"""What a kernel's results are held to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..errors import DTypeError, OpError, ShapeError
from . import rules
from .backends import Backend, as_numpy, is_host_data
from .dtypes import NDArray
from .ownership import has_shared_memory, is_held
from .primitive import Primitive
from .shapes import ArrayType, Bounded, Shape, Signature, may_equal


class Expected(NamedTuple):
    """The part of a `Call` that checks results. Its kernel's wrapper keeps this, not the call."""

    op: Primitive
    backend: Backend
    operand_types: Sequence[ArrayType | None]
    fields: Mapping[str, Any]
    result_types: Sequence[ArrayType] | None
    aliases: bool

    def settle(self, box: list[Any], arrays: Sequence[NDArray]) -> Any:
        """Check the results, and copy those that share memory unless they may be views.

        It takes what the kernel returned out of `box`, so that the caller keeps no reference.
        """
        results = rules.split_results(self.op, box.pop())
        for i in range(len(results)):
            if isinstance(results[i], np.generic) and results[i].dtype.kind in "biufc":
                results[i] = np.asarray(results[i])  # which is new
                continue
            results[i] = self._as_array(results[i])
            if self.aliases and np.may_share_memory(results[i], arrays[0]):
                continue
            # Our own kernels keep nothing, but two of their results may share memory.
            suspect = len(results) > 1 or not self.op.stock
            shared = suspect and (is_held(results, i) or has_shared_memory(results[i]))
            if shared or not results[i].flags.writeable:
                results[i] = results[i].copy(order="K")
        found = tuple([(result.shape, result.dtype) for result in results])
        if found != self.result_types:
            self.check(found)
        return self.op.pack(results)

    def _as_array(self, item: Any) -> NDArray:
        if not (isinstance(item, ndarray | np.generic) or is_host_data(item)):
            raise OpError(self.op.name, f"its NumPy kernel returned a {type(item).__name__}")
        return as_numpy(self.op.name, "its kernel's result", item)

    def check(self, found: Sequence[Any]) -> None:
        """Refuse results whose shapes and dtypes contradict the rules."""
        op = self.op
        expected: Sequence[Any] | None = self.result_types
        if expected is None and op.implementation.out_dtype is not None:
            given = [t and t.dtype for t in self.operand_types]
            declared = rules.result_dtypes(op, given, self.fields, len(found))
            pairs = zip(found, map(self.backend.canonical, declared), strict=True)
            expected = [(shape, dtype) for (shape, _), dtype in pairs]
        if expected is None:
            return
        if len(found) != len(expected):
            problem = f"gave {len(found)} results, but its shape rule has {len(expected)}"
            raise ShapeError(op.name, f"its kernel {problem}")
        for index, ((shape, dtype), rule) in enumerate(zip(found, expected, strict=True)):
            name = op.outputs[min(index, len(op.outputs) - 1)] if op.outputs else "the result"
            if not may_equal(shape, rule[0]):
                problem = f"shape {shape}, but its shape rule says {rule[0]}"
                raise ShapeError(op.name, f"its kernel gave {name} {problem}")
            if dtype != rule[1]:
                problem = f"dtype {dtype}, but its out_dtype rule says {rule[1]}"
                raise DTypeError(op.name, f"its kernel gave {name} {problem}")
        if op.has_bounded_sizes:
            self._check_bounds([shape for shape, _ in found])

    def bounded_shapes(self) -> list[tuple[Any, ...]] | None:
        """The results' shapes, with a `Bounded` for each such size; None if there is none."""
        op, shapes = self.op, [t and t.shape for t in self.operand_types]
        if not (isinstance(op.implementation.shape, Signature) and op.has_bounded_sizes):
            return None
        labels = list(map(op.label, range(len(shapes))))
        return op.implementation.shape.infer(labels[op.random :], shapes[op.random :], self.fields)

    def _check_bounds(self, found: Sequence[Shape]) -> None:
        sizes: dict[str, int] = {}
        for shape, declared in zip(found, self.bounded_shapes() or (), strict=True):
            for size, bound in zip(shape, declared, strict=True):
                if not (isinstance(bound, Bounded) and type(size) is type(bound.limit) is int):
                    continue
                if size > bound.limit or sizes.setdefault(bound.name, size) != size:
                    rule = f"at most {bound.limit}" if size > bound.limit else sizes[bound.name]
                    problem = f"its kernel gave {size} for {bound.name}, which must be {rule}"
                    raise ShapeError(self.op.name, problem)
