"""Operators on JAX's arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from .. import dispatch
from ..dtypes import DType
from ..eager import NDArray
from ..errors import DTypeError
from ..shapes import ArrayType
from .call import Call, Framework
from .jax_host import is_traced, run_on_host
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
        if isinstance(value, jax.Array) and jax.typeof(value).weak_type and not value.ndim:
            return _SCALARS.get(value.dtype.kind)
        return super().scalar_type(value)

    def adopt(self, constant: NDArray, peer: Any) -> jax.Array:
        return jnp.array(constant)

    def cast(self, array: jax.Array, dtype: DType) -> jax.Array:
        return jax.lax.convert_element_type(jnp.asarray(array), dtype)

    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        operands = list(map(_strong, operands))
        if not is_traced(operands):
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
    # A portable kernel's effect would happen once, when it is traced.
    if call.specific or (call.native and not call.op.side_effect):
        return list(map(_strong, call.run_natively(operands)))
    return run_on_host(call, operands)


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
