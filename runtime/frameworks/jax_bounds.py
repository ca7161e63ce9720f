"""Checking indices that JAX is tracing, as a primitive that gives them back unchanged.

It becomes a branch only when it is lowered, after vmap has had its turn. So the host is called only
to raise the error.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ..core.bounds import Bounds
from ..core.dtypes import NDArray
from .jax_host import on_host

_within = Primitive("opdsl_within")


def within(values: jax.Array, bounds: Bounds) -> Any:
    """The values. Whatever uses them raises if one is out of bounds."""
    return _within.bind(values, bounds=bounds)


def _check_now(values: Any, *, bounds: Bounds) -> Any:
    bounds.check(np.asarray(values))
    return values


def _report(operands: Sequence[Any], *, bounds: Bounds, alone: bool) -> list[NDArray]:
    culprit = np.asarray(operands[0])
    try:
        bounds.check(culprit)
    except IndexError as error:
        if not alone:
            raise
        # Were one device to stop, the others would wait for it until XLA kills the process.
        logging.getLogger("opdsl").error("%s; shard_map cannot raise this", error)
    return [np.zeros_like(culprit)]


def _check_when_run(values: jax.Array, *, bounds: Bounds, alone: bool) -> jax.Array:
    """With `alone`, each device sees only its own values, as inside shard_map."""

    def refuse(culprit: jax.Array) -> jax.Array:
        report = functools.partial(_report, bounds=bounds, alone=alone)
        (zero,) = on_host(report, [jax.ShapeDtypeStruct((), values.dtype)], [culprit])
        return culprit * zero  # which varies between devices as the other branch's result does

    outside, lowest = bounds.excludes(values), values.dtype.type(np.iinfo(values.dtype).min)
    culprit = jnp.max(values, where=outside, initial=lowest)
    zero: jax.Array = jax.lax.cond(jnp.any(outside), refuse, lambda x: x - x, culprit)
    return values + zero  # or XLA would drop the check as unused


def _lower(context: Any, values: Any, *, bounds: Bounds) -> Any:
    if context.module_context.lowering_parameters.for_export:  # which cannot store a callback
        return [values]
    alone = bool(getattr(context.module_context.axis_context, "manual_axes", ()))
    lower = mlir.lower_fun(_check_when_run, multiple_results=False)
    return lower(context, values, bounds=bounds, alone=alone)


_within.def_impl(_check_now)
_within.def_abstract_eval(lambda aval, bounds: aval)
mlir.register_lowering(_within, _lower)
batching.defvectorized(_within)
