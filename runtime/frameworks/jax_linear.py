"""A call's derivative as one linear primitive of JAX, with a rule for each direction.

Reverse mode transposes it, and so runs the declared formulas exactly as they are written. Only
forward mode evaluates it, so only that needs them to be linear.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
from jax.extend.core import Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir

from ..core.call import Call

# From the saved values and the derivatives on one side of a call to those on the other.
Linear: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


@dataclass(frozen=True, eq=False)
class _Rule:
    """The primitive takes `saved` values and then the operands' tangents, and gives `avals`."""

    call: Call
    push: Linear
    transpose: Linear
    saved: int
    avals: list[Any]

    def __repr__(self) -> str:
        return repr(self.call)


_linear = Primitive("opdsl_linear")
_linear.multiple_results = True


def tangents_of(
    call: Call,
    push: Linear,
    transpose: Linear,
    saved: Sequence[jax.Array],
    tangents: Sequence[jax.Array],
    results: Sequence[jax.Array],
) -> Sequence[jax.Array]:
    """The tangents of `results`."""
    avals = [jax.typeof(result).to_tangent_aval() for result in results]
    rule = _Rule(call, push, transpose, len(saved), avals)
    pushed: Sequence[jax.Array] = _linear.bind(*saved, *tangents, rule=rule)
    return pushed


def _evaluate(*arguments: Any, rule: _Rule) -> Any:
    found = rule.push(arguments[: rule.saved], arguments[rule.saved :])
    return list(map(_placed, found, rule.avals))


def _transpose(grads: Sequence[Any], *arguments: Any, rule: _Rule) -> list[Any]:
    if all(type(grad) is ad.Zero for grad in grads):
        return [None] * len(arguments)
    found = rule.transpose(arguments[: rule.saved], list(map(ad.instantiate_zeros, grads)))
    pairs = zip(arguments[rule.saved :], found, strict=True)
    wanted = [_placed(g, x.aval) if ad.is_undefined_primal(x) else None for x, g in pairs]
    return [None] * rule.saved + wanted


def _placed(gradient: jax.Array, aval: Any) -> Any:
    """Where sharding is part of a type, a derivative must be sharded as its value is."""
    if jax.typeof(gradient).sharding.spec == aval.sharding.spec:
        return gradient
    mesh = jax.typeof(gradient).sharding.mesh  # an operand that is not sharded may have none
    wanted = aval.sharding.update(mesh=mesh) if aval.sharding.mesh.empty else aval.sharding
    return jax.sharding.reshard(gradient, wanted)


def _jvp(arguments: Sequence[Any], tangents: Sequence[Any], *, rule: _Rule) -> Any:
    moved = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

    def evaluate(varied: dict[int, Any]) -> Any:
        return _evaluate(*(varied.get(i, value) for i, value in enumerate(arguments)), rule=rule)

    return jax.jvp(evaluate, ({i: arguments[i] for i in moved},), (moved,))


def _batch(axis: Any, arguments: Sequence[Any], dims: Sequence[Any], *, rule: _Rule) -> Any:
    if all(dim is None for dim in dims):
        return _linear.bind(*arguments, rule=rule), [None] * len(rule.avals)
    # Every tangent is batched, so that the gradient of one that was not is summed over the batch.
    tangents = [
        batching.bdim_at_front(tangent, dim, axis.size, axis.explicit_mesh_axis)
        for tangent, dim in zip(arguments[rule.saved :], dims[rule.saved :], strict=True)
    ]
    in_axes = tuple(dims[: rule.saved]), 0
    batched = replace(
        rule,
        push=jax.vmap(rule.push, in_axes),
        transpose=jax.vmap(rule.transpose, in_axes),
        avals=[unmapped_aval(axis.size, 0, aval, axis.explicit_mesh_axis) for aval in rule.avals],
    )
    return _linear.bind(*arguments[: rule.saved], *tangents, rule=batched), [0] * len(rule.avals)


_linear.def_impl(_evaluate)
_linear.def_abstract_eval(lambda *avals, rule: rule.avals)
mlir.register_lowering(_linear, mlir.lower_fun(_evaluate))
ad.primitive_transposes[_linear] = _transpose
ad.primitive_jvps[_linear] = _jvp
batching.fancy_primitive_batchers[_linear] = _batch
