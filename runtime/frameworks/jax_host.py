"""NumPy kernels inside JAX's computations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from .. import dispatch, dtypes
from ..dtypes import DType
from ..eager import NDArray
from ..errors import DTypeError, ShapeError
from ..shapes import is_static
from .batching import run_batched
from .call import Call, first_present


def is_traced(operands: Sequence[Any]) -> bool:
    return any(isinstance(operand, jax.core.Tracer) for operand in operands)


def run_on_host(call: Call, operands: Sequence[Any]) -> list[Any]:
    types = call.result_types(dispatch.types_of(operands))
    host = _Host(call, first_present(operands).ndim, tuple(result.dtype for result in types))
    if not (is_traced(operands) or call.op.side_effect):
        # Called directly, the kernel needs no compiling, and its errors keep their type.
        peer = first_present(operands)
        device = peer.device if peer.committed and len(peer.devices()) == 1 else None
        return [jax.device_put(result, device) for result in host(operands)]
    if not all(is_static(result.shape) for result in types):
        problem = "the size of its result depends on the data, which JAX cannot trace"
        raise ShapeError(call.op.name, problem)
    structs = [jax.ShapeDtypeStruct(*result) for result in types]
    if call.op.side_effect:
        return list(io_callback(host, structs, operands, ordered=True))
    if jax.default_backend() != "cpu":
        return list(jax.pure_callback(host, structs, operands, vmap_method="expand_dims"))
    # pure_callback makes JAX arrays of its arguments, and waiting for those can hang XLA's threads.
    return list(buffer_callback(_Filling(host), structs, vmap_method="expand_dims")(operands))


@dataclass(frozen=True)
class _Host:
    """Runs a kernel with no use of JAX. Each level of vmap adds a dimension to every operand.

    It compares by value, so that JAX compiles once for all calls that are alike.
    """

    call: Call
    first_rank: int
    result_dtypes: tuple[DType, ...]

    def __call__(self, operands: Sequence[Any]) -> list[NDArray]:
        arrays = [None if operand is None else np.asarray(operand) for operand in operands]
        depth = first_present(arrays).ndim - self.first_rank
        run = self.call.run_on_host
        results = run_batched(self.call, run, arrays, depth, np) if depth else run(arrays)
        return list(map(self._narrowed, results, self.result_dtypes))

    def _narrowed(self, result: NDArray, dtype: DType) -> NDArray:
        narrow = result.astype(dtype, copy=self.call.op.view)
        if dtypes.wraps(result, narrow):
            problem = f"its result does not fit {dtype}; set jax_enable_x64"
            raise DTypeError(self.call.op.name, problem)
        return narrow


@dataclass(frozen=True)
class _Filling:
    """Writes the results to XLA's own buffers."""

    host: _Host

    def __call__(self, context: Any, buffers: Sequence[Any], operands: Sequence[Any]) -> None:
        for buffer, result in zip(buffers, self.host(operands), strict=True):
            np.asarray(buffer)[...] = result
