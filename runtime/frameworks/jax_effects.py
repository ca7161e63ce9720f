"""A kernel with a side effect, as a primitive that runs it once at each run, and in order.

It becomes an `io_callback` only when it is lowered, since vmap and checkpoint refuse one of those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from .jax_placement import beside

_effect = Primitive("opdsl_effect")
_effect.multiple_results = True


def with_effect(
    host: Callable[..., Any], structs: Sequence[Any], operands: Sequence[Any]
) -> list[jax.Array]:
    """Call `host`, which gives arrays as `structs` describes."""
    arrays, layout = jax.tree.flatten(list(operands))
    return list(_effect.bind(*arrays, host=host, structs=tuple(structs), layout=layout))


def _run_now(*arrays: Any, host: Any, structs: Any, layout: Any) -> list[jax.Array]:
    """Called directly, the kernel needs no compiling, and its errors keep their type."""
    jax.effects_barrier()
    return beside(arrays, host(layout.unflatten(arrays)))


def _call_back(*arrays: Any, host: Any, structs: Any, layout: Any) -> Any:
    return io_callback(host, structs, layout.unflatten(arrays), ordered=True)


@functools.cache
def _ordered_io() -> Any:
    """The effect of an ordered `io_callback`, which is also of the kind that checkpoint accepts.

    Checkpoint saves the results of what has an effect, so that does not happen twice. To all else
    this equals JAX's own: it keeps its order with other callbacks, and vmap of cond refuses it.
    """
    (io,) = jax.make_jaxpr(lambda: io_callback(lambda: None, None, ordered=True))().effects
    (debug,) = jax.make_jaxpr(lambda: jax.debug.callback(lambda: None, ordered=True))().effects
    methods = {"__eq__": lambda _, x: isinstance(x, type(io)), "__hash__": lambda _: hash(io)}
    return type("OrderedIO", (type(io), type(debug)), methods)()


def _describe(*avals: Any, **params: Any) -> tuple[Any, Any]:
    traced = jax.make_jaxpr(functools.partial(_call_back, **params))(*avals)
    return traced.out_avals, {_ordered_io()}


def _batch(axis: Any, arrays: Any, dims: Any, *, host: Any, structs: Any, layout: Any) -> Any:
    """The host runs the kernel for each member in turn."""
    batched = any(dim is not None for dim in dims)
    if batched:
        pairs = zip(arrays, dims, strict=True)
        arrays = [x[None] if dim is None else jax.numpy.moveaxis(x, dim, 0) for x, dim in pairs]
        structs = tuple(jax.ShapeDtypeStruct((axis.size, *s.shape), s.dtype) for s in structs)
    results = _effect.bind(*arrays, host=host, structs=structs, layout=layout)
    return results, [0 if batched else None] * len(results)


_effect.def_impl(_run_now)
_effect.def_effectful_abstract_eval(_describe)
mlir.register_lowering(_effect, mlir.lower_fun(_call_back), cacheable=False)
batching.fancy_primitive_batchers[_effect] = _batch
