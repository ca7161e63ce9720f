"""Operators on JAX's arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from ..core.backends import Access, Shortcut, backends
from ..core.call import Call
from ..core.dtypes import DType, NDArray
from ..core.pullback import Pullback
from ..core.rules import as_list
from ..core.shapes import ArrayType, is_static
from ..errors import DTypeError, OpError
from . import jax_random
from .framework import (
    Framework,
    carries,
    has_own_kernel,
    is_differentiated_through,
    native_kernel,
    pull_back,
    push_forward,
    run_in_framework,
    stays_in_framework,
)
from .jax_eager import compiled
from .jax_host import call_back, is_traced
from .jax_linear import Linear, tangents_of
from .jax_placement import explicit_mesh, left_to_xla, spec_like

_SCALARS: dict[str, type] = {"i": int, "f": float, "c": complex}


class _JaxBackend(Framework):
    name = "JAX"
    key = "jax"
    xp = jnp
    conjugates = False
    access = Access("{x}.aval, {x}.sharding, jax_x64.value", names={"jax_x64": jax.enable_x64})

    def meet(self, array: object) -> None:
        """Let the fast path know the class of concrete arrays, which has no public name."""
        if not isinstance(array, jax.core.Tracer):
            backends[type(array)] = self

    def type_of(self, array: jax.Array) -> ArrayType:
        if not isinstance(array.dtype, np.dtype):
            raise DTypeError(f"the dtype {array.dtype} is not supported")
        return ArrayType(array.shape, array.dtype)

    def canonical(self, dtype: DType) -> DType:
        return np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    def scalar_type(self, value: Any) -> type | None:
        if isinstance(value, jax.Array) and jax.typeof(value).weak_type and not value.ndim:
            return _SCALARS.get(value.dtype.kind)
        return super().scalar_type(value)

    def adopt(self, constant: NDArray, peer: jax.Array | None) -> Any:
        # The fast path gives no peer, and what it has compiled takes NumPy's arrays faster.
        return constant.copy() if peer is None else jnp.array(constant)

    def cast(self, array: jax.Array, dtype: DType) -> jax.Array:
        return jax.lax.convert_element_type(jnp.asarray(array), dtype)

    is_tracing = staticmethod(jax_random.is_tracing)

    def key_data(self, name: str, rng: jax.Array, *, on_host: bool) -> Any:
        return jax_random.key_data(name, rng, on_host=on_host)

    def needs_gradient(self, array: Any) -> bool:
        while isinstance(array, jax.core.Tracer) and not hasattr(array, "tangent"):
            array = getattr(array, "val", None)  # what vmap wraps
        return isinstance(array, jax.core.Tracer)

    def follows_kernel(self, call: Call) -> bool:
        return is_differentiated_through(call)

    def shortcut(self, call: Call, operands: Sequence[Any]) -> Shortcut | None:
        op, names = call.op, list(call.fields)
        if is_traced(operands):  # inside jit, even a constant is converted to a tracer
            return None

        def compute(*arguments: Any) -> Any:
            fields = dict(zip(names, arguments, strict=False))
            return op.pack(self.run(call.with_fields(fields), arguments[len(names) :]))

        # Compiled code holds the fields' values, so the fast path's key must cover them all.
        fixed = not names or op.implementation.fields_read is None
        if not (whole := fixed and compiled(call, operands, _compute_strongly)):
            return compute, None
        return (lambda *arguments: whole(*arguments[len(names) :])) if names else whole, None

    def run_call(self, call: Call, operands: Sequence[Any]) -> list[jax.Array]:
        operands = list(map(_strong, operands))
        if not is_traced(operands):
            whole = compiled(call, operands, _compute_strongly)
            return as_list(whole(*operands)) if whole else _compute(call, operands)
        operands = [_stopped_unless(*pair) for pair in zip(call.flows, operands, strict=True)]
        operands = _varying(operands, _manual_axes(operands))
        through = is_differentiated_through(call)
        results = _compute(call, operands) if through else _node(call, *operands)
        return [_stopped_unless(carries(call, i, y), y) for i, y in enumerate(results)]


def _strong(value: Any) -> Any:
    """The value without a weak type. JAX passes weak arrays and Python scalars to custom rules."""
    if value is None or (isinstance(value, jax.Array) and not value.weak_type):
        return value
    return jax.lax.convert_element_type(jnp.asarray(value), jax.typeof(value).dtype)


def _stopped_unless(differentiable: bool, array: Any) -> Any:
    inexact = array is not None and jnp.issubdtype(array.dtype, jnp.inexact)
    return jax.lax.stop_gradient(array) if inexact and not differentiable else array


def _manual_axes(arrays: Sequence[jax.Array | None]) -> set[str]:
    """Inside shard_map: the axes of the mesh along which any of the arrays varies."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return set()
    return {a for x in arrays if x is not None for a in jax.typeof(x).manual_axis_type.varying}


def _varying(arrays: Sequence[Any], axes: set[str]) -> list[Any]:
    """Mark the arrays as varying along `axes`, so that JAX sums their gradients over devices."""
    return [
        jax.lax.pcast(x, tuple(sorted(axes - _manual_axes([x]))), to="varying")
        if axes and x is not None
        else x
        for x in arrays
    ]


def _compute_strongly(call: Call, operands: Sequence[Any]) -> list[jax.Array]:
    return _compute(call, list(map(_strong, operands)))


def _compute(call: Call, operands: Sequence[jax.Array | None]) -> list[jax.Array]:
    try:
        return _run_kernel(call, operands)
    except OpError:
        mesh, types = explicit_mesh(operands), call.result_types
        known = types is not None and all(is_static(t.shape) for t in types)
        if mesh is None or not known or call.op.side_effect:
            raise
    # JAX could not tell how a step is sharded. Any other error is raised again.
    specs = [spec_like(operands, t.shape) for t in call.require_result_types()]
    return list(left_to_xla(functools.partial(_run_kernel, call), mesh, specs)(operands))


def _run_kernel(call: Call, operands: Sequence[jax.Array | None]) -> list[jax.Array]:
    if (kernel := native_kernel(call.op, "jax")) and jax.default_backend() == "cpu":
        return _compute_natively(call, kernel, operands)
    # A portable kernel's effect would happen once, when it is traced.
    if has_own_kernel(call) or (stays_in_framework(call) and not call.op.side_effect):
        return list(map(_strong, run_in_framework(call, operands)))
    return call_back(call, operands)


def _compute_natively(call: Call, kernel: Any, operands: Sequence[Any]) -> list[Any]:
    from . import jax_native

    # On arrays, the host's call needs no compiling, and its errors keep their type.
    direct = not is_traced(operands) and call.op.implementation.runs_on_numpy
    if not (direct or call.op.side_effect or call.op.has_bounded_sizes) and (
        target := jax_native.target_of(call.op.name, kernel)
    ):
        return jax_native.custom_call(call, target, operands)
    return call_back(call, operands)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _node(call: Call, *operands: jax.Array | None) -> list[jax.Array]:
    """One call, which JAX differentiates by the declared formulas."""
    return _varying(_compute_strongly(call, operands), _manual_axes(operands))


def _zeros(type: ArrayType) -> jax.Array:
    return jnp.zeros(*type)


def _linearize(call: Call, primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
    operands = list(map(_strong, primals))
    results = _node(call, *operands)
    pairs = zip(call.flows, tangents, strict=True)
    needs = tuple(flows and not isinstance(tangent, SymbolicZero) for flows, tangent in pairs)
    pullback = call.giving(list(map(JAX.type_of, results))).pullback(needs)
    live, values = pullback.carrying if any(needs) else [], [*operands, *results]

    def push(saved: Sequence[Any], moved: Sequence[Any]) -> list[Any]:
        saved, moved = list(map(_strong, saved)), list(map(_strong, moved))
        return _varying(push_forward(call, pullback, saved, moved, _zeros), _manual_axes(moved))

    def transpose(saved: Sequence[Any], arrived: Sequence[Any]) -> list[Any]:
        by_index = dict(zip(live, map(_strong, arrived), strict=True))
        grads = [by_index.get(index) for index in range(pullback.results)]
        found = pull_back(call, pullback, list(map(_strong, saved)), grads, _zeros)
        gradients = [
            _zeros(pullback.types[i]) if found[i] is None else found[i] for i in pullback.positions
        ]
        return _varying(gradients, _manual_axes(arrived))

    found = [zero_from_primal(result, symbolic_zeros=True) for result in results]
    if live:
        moved = [tangent for tangent, needed in zip(tangents, needs, strict=True) if needed]
        for position in pullback.assumed_constant:
            values[position] = _assumed(pullback, position, values[position], results[0])
        saved = [values[position] for position in pullback.saves]
        carried = [results[index] for index in live]

        def placed(rule: Linear, likes: Sequence[Any]) -> Linear:
            if (mesh := explicit_mesh(values)) is None:
                return rule
            return left_to_xla(rule, mesh, [jax.typeof(x).sharding.spec for x in likes])

        rules = placed(push, carried), placed(transpose, moved)
        pushed = tangents_of(call, *rules, saved, moved, carried)
        for index, tangent in zip(live, pushed, strict=True):
            found[index] = tangent
    return results, found


_node.defjvp(_linearize, symbolic_zeros=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _assumed(pullback: Pullback, position: int, constant: Any, first_result: Any) -> Any:
    """A result that only a bare `grad` made a constant. It warns if the call is differentiated."""
    return constant


@_assumed.defjvp
def _warn(pullback: Pullback, position: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    pullback.warn_of_constant(position)
    return primals[0], zero_from_primal(primals[0])


JAX = _JaxBackend()
