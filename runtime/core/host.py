"""The backend of NumPy's arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import OpError, ParamError
from . import foreign
from .backends import Access, Backend, Shortcut, backends
from .call import Call
from .dtypes import NDArray
from .primitive import Primitive
from .state import refuse_trace_of_opdsl, state


def check_writable(op: Primitive, destinations: Sequence[NDArray]) -> None:
    if not all(destination.flags.writeable for destination in destinations):
        raise ParamError(op.name, "the destination is read-only")
    if any(np.shares_memory(a, b) for a, b in itertools.combinations(destinations, 2)):
        raise ParamError(op.name, "two destinations share memory")


class _HostBackend(Backend):
    name = "NumPy"
    access = Access("{x}.dtype, {x}.shape")

    def run(self, call: Call, operands: Sequence[NDArray | None]) -> Sequence[Any]:
        # Run during a trace, a side effect would happen once, and not at each later call.
        if call.op.side_effect and state.tracing is not None:
            return state.tracing._apply(call.op.live, operands, call.fields)
        if call.op.side_effect and foreign.torch_is_compiling():
            problem = "has a side effect, which PyTorch can keep only for a tensor input"
            raise OpError(call.op.name, problem)
        if call.op.side_effect:
            refuse_trace_of_opdsl(call.op.name)
        return call.run(operands)

    def shortcut(self, call: Call, operands: Sequence[Any]) -> Shortcut:
        gives_array = call.only_result and call.only_result.shape
        return call.bare if call.bare and gives_array and not call.fields else call.compute, None

    def before_write(
        self,
        op: Primitive,
        destinations: Sequence[NDArray],
        inputs: Sequence[Any],
        *,
        inplace: bool,
    ) -> Sequence[Any]:
        check_writable(op, destinations)
        return inputs

    def store(self, op: Primitive, destination: NDArray, result: NDArray) -> None:
        # Cast first: an overflow that is set to raise must not leave half a result.
        np.copyto(destination, result.astype(destination.dtype, copy=False))


HOST = backends[np.ndarray] = _HostBackend()
