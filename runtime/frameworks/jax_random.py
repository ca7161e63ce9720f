"""JAX's keys as the seeds of random operators."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ..core.seeds import SHAPE
from ..errors import ParamError

with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether a transform is running, even one that has reached none of a call's operands."""
    return bool(get_opaque_trace_state() != _NOT_TRACING)


def key_data(name: str, rng: jax.Array, *, on_host: bool) -> Any:
    if jnp.issubdtype(rng.dtype, jax.dtypes.prng_key):
        if rng.ndim:
            raise ParamError(name, f"rng must be one key, got {rng.shape}; use vmap for several")
        data = jax.random.key_data(rng)
        # The default kind of key is a seed as it is, so `key(5)` gives what 5 does.
        rng = data if data.shape == SHAPE else jax.random.bits(rng, SHAPE, np.uint32)
    return np.asarray(rng) if on_host and not isinstance(rng, jax.core.Tracer) else rng
