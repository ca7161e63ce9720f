"""NumPy kernels inside JAX's computations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ..core import dtypes
from ..core.call import Call, call_key, first_present
from ..core.dtypes import DType, NDArray
from ..core.shapes import is_static
from ..errors import DTypeError, ShapeError
from .batching import member_types, run_batched
from .framework import run_on_host
from .jax_effects import with_effect
from .jax_placement import beside

_Function: TypeAlias = Callable[[Sequence[Any]], list[NDArray]]


def is_traced(operands: Sequence[jax.Array | None]) -> bool:
    return any(isinstance(operand, jax.core.Tracer) for operand in operands)


def call_back(call: Call, operands: Sequence[jax.Array | None]) -> list[jax.Array]:
    types = call.require_result_types()
    key = call_key(call.op, call.fields)
    host = _Host(call, key, first_present(operands).ndim, tuple(t.dtype for t in types))
    if not (is_traced(operands) or call.op.side_effect):
        # Called directly, the kernel needs no compiling, and its errors keep their type.
        return beside(operands, host(operands))
    if not all(is_static(result.shape) for result in types):
        problem = "the size of its result depends on the data, which JAX cannot trace"
        raise ShapeError(call.op.name, problem)
    structs = [jax.ShapeDtypeStruct(*result) for result in types]
    if call.op.side_effect:
        return with_effect(host, structs, operands)
    return on_host(host, structs, operands)


def on_host(host: _Function, structs: Sequence[Any], operands: Sequence[Any]) -> list[jax.Array]:
    """Trace a call of a function that has no effect, and gives arrays as `structs` describes."""
    if jax.default_backend() != "cpu":
        return list(jax.pure_callback(host, structs, operands, vmap_method="expand_dims"))
    # pure_callback makes JAX arrays of its arguments, and waiting for those can hang XLA's threads.
    return list(buffer_callback(_Filling(host), structs, vmap_method="expand_dims")(operands))


@dataclass(frozen=True)
class _Host:
    """Runs a kernel with no use of JAX. Each level of vmap adds a dimension to every operand.

    It compares by value, so that JAX compiles once for all calls that are alike.
    """

    call: Call = field(compare=False)
    key: Hashable
    first_rank: int
    result_dtypes: tuple[DType, ...]

    def __call__(self, operands: Sequence[Any]) -> list[NDArray]:
        arrays = [None if operand is None else np.asarray(operand) for operand in operands]
        depth = first_present(arrays).ndim - self.first_rank
        member = self.call.on(member_types(arrays, depth))
        run = functools.partial(run_on_host, member)
        results = run_batched(member, run, arrays, depth, np) if depth else run(arrays)
        return list(map(self._narrowed, results, self.result_dtypes))

    def _narrowed(self, result: NDArray, dtype: DType) -> NDArray:
        narrow = result.astype(dtype, copy=self.call.aliases)
        if dtypes.wraps(result, narrow):
            problem = f"its result does not fit {dtype}; set jax_enable_x64"
            raise DTypeError(self.call.op.name, problem)
        return narrow


@dataclass(frozen=True)
class _Filling:
    """Writes the results to XLA's own buffers."""

    host: _Function

    def __call__(self, context: Any, buffers: Sequence[Any], operands: Sequence[Any]) -> None:
        for buffer, result in zip(buffers, self.host(operands), strict=True):
            np.asarray(buffer)[...] = result
