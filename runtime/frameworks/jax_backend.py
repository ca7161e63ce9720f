"""Operators on JAX's arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.experimental import io_callback

from .. import dispatch, dtypes
from ..dtypes import DType
from ..eager import NDArray
from ..errors import DTypeError, ShapeError
from ..shapes import ArrayType, is_static
from .batching import run_batched
from .call import Call, Framework, first_present
from .jax_linear import transpose_of

_SCALARS: dict[str, type] = {"i": int, "f": float, "c": complex}


class _JaxBackend(Framework):
    name = "JAX"
    key = "jax"
    xp = jnp

    def type_of(self, array: jax.Array) -> ArrayType:
        if not isinstance(array.dtype, np.dtype):
            raise DTypeError(f"the dtype {array.dtype} is not supported")
        return ArrayType(array.shape, array.dtype)

    def canonical(self, dtype: DType) -> DType:
        return np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    own_dtype = canonical

    def scalar_type(self, value: Any) -> type | None:
        if isinstance(value, jax.Array) and value.weak_type and not value.ndim:
            return _SCALARS.get(value.dtype.kind)
        return super().scalar_type(value)

    def adopt(self, constant: NDArray, peer: Any) -> jax.Array:
        return jnp.array(constant)

    def cast(self, array: jax.Array, dtype: DType) -> jax.Array:
        return jax.lax.convert_element_type(jnp.asarray(array), dtype)

    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        operands = list(map(_strong, operands))
        if not _traced(operands):
            return _compute(call, operands)
        operands = [_stopped_unless(call.flows(i, x), x) for i, x in enumerate(operands)]
        operands = _varying(operands, _manual_axes(operands))
        through = call.differentiated_through(operands)
        results = _compute(call, operands) if through else _node(call, *operands)
        return [_stopped_unless(call.carries(i, y), y) for i, y in enumerate(results)]


def _strong(value: Any) -> Any:
    """An array that promotes by its dtype, as the rules assume. JAX hands rules scalars too."""
    if value is None or (isinstance(value, jax.Array) and not value.weak_type):
        return value
    return jax.lax.convert_element_type(jnp.asarray(value), jax.typeof(value).dtype)


def _traced(operands: Sequence[Any]) -> bool:
    return any(isinstance(operand, jax.core.Tracer) for operand in operands)


def _stopped_unless(differentiable: bool, array: Any) -> Any:
    inexact = array is not None and jnp.issubdtype(array.dtype, jnp.inexact)
    return jax.lax.stop_gradient(array) if inexact and not differentiable else array


def _manual_axes(arrays: Sequence[Any]) -> set[str]:
    """Inside shard_map: the axes of the mesh along which any of the arrays varies."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return set()
    return {a for x in arrays if x is not None for a in jax.typeof(x).manual_axis_type.varying}


def _varying(arrays: Sequence[Any], axes: set[str]) -> list[Any]:
    """A call's values all vary alike, which leaves summing a gradient over devices to JAX."""
    return [
        jax.lax.pcast(x, tuple(sorted(axes - _manual_axes([x]))), to="varying")
        if axes and x is not None
        else x
        for x in arrays
    ]


def _compute(call: Call, operands: Sequence[Any]) -> list[Any]:
    op = call.op
    # A portable kernel's effect would happen once, when it is traced.
    if call.specific or (call.native and not op.side_effect):
        return list(map(_strong, call.run_natively(operands)))
    types = call.result_types(dispatch.types_of(operands))
    host = _Host(call, tuple(None if operand is None else operand.ndim for operand in operands))
    static = all(is_static(result.shape) for result in types)
    if not (_traced(operands) or op.side_effect):
        # Called directly, the kernel needs no compiling, and its errors keep their type.
        peer = first_present(operands)
        device = peer.device if peer.committed and len(peer.devices()) == 1 else None
        return [jax.device_put(result, device) for result in host(*operands)]
    if not static:
        problem = "the size of its result depends on the data, which JAX cannot trace"
        raise ShapeError(op.name, problem)
    structs = [jax.ShapeDtypeStruct(*result) for result in types]
    if op.side_effect:
        return list(io_callback(host, structs, *operands, ordered=True))
    return list(jax.pure_callback(host, structs, *operands, vmap_method="expand_dims"))


@dataclass(frozen=True)
class _Host:
    """The callback of a NumPy kernel. JAX compiles it once for all those that are equal.

    Each level of vmap adds a dimension in front of `ranks`. It makes no use of JAX, which can hang.
    """

    call: Call
    ranks: tuple[int | None, ...]

    def __call__(self, *operands: Any) -> list[NDArray]:
        arrays = [None if operand is None else np.asarray(operand) for operand in operands]
        depth = first_present(arrays).ndim - first_present(self.ranks)
        run = self.call.run_on_host
        results = run_batched(self.call, run, arrays, depth, np) if depth else run(arrays)
        return list(map(self._narrowed, results))

    def _narrowed(self, result: NDArray) -> NDArray:
        narrow = result.astype(BACKEND.canonical(result.dtype), copy=self.call.op.view)
        if dtypes.wraps(result, narrow):
            problem = f"its result does not fit {narrow.dtype}; set jax_enable_x64"
            raise DTypeError(self.call.op.name, problem)
        return narrow


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _node(call: Call, *operands: Any) -> list[Any]:
    """One call, whose derivative the formulas own."""
    return _varying(_compute(call, list(map(_strong, operands))), _manual_axes(operands))


def _linearize(call: Call, primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
    operands = list(map(_strong, primals))
    results = _node(call, *operands)
    needs = tuple(
        call.flows(i, operands[i]) and not isinstance(tangent, SymbolicZero)
        for i, tangent in enumerate(tangents)
    )
    live = [i for i, result in enumerate(results) if any(needs) and call.carries(i, result)]
    values = [*operands, *results]
    types, count = dispatch.types_of(values), len(results)
    reads = call.op.gradient.reads(needs, count)
    kept = [i for i, with_data in reads.items() if with_data and values[i] is not None]

    def pull_back(saved: Sequence[Any], arrived: Sequence[Any]) -> list[Any]:
        grads = dict(zip(live, map(_strong, arrived), strict=True))
        found = call.pull_back(
            needs,
            types,
            dict(zip(kept, map(_strong, saved), strict=True)),
            [grads.get(index) for index in range(count)],
            lambda like: jnp.zeros(*like),
        )
        return _varying([g for g in found if g is not None], _manual_axes(arrived))

    found = [zero_from_primal(result, symbolic_zeros=True) for result in results]
    if live:
        moved = [tangent for tangent, needed in zip(tangents, needs, strict=True) if needed]
        pushed = transpose_of(
            call, pull_back, [values[i] for i in kept], moved, [results[i] for i in live]
        )
        for index, tangent in zip(live, pushed, strict=True):
            found[index] = tangent
    return results, found


_node.defjvp(_linearize, symbolic_zeros=True)

BACKEND = _JaxBackend()
