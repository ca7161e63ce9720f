"""The cost of an eager call on JAX's arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from opdsl import ops

from .harness import SHORT_ROUNDS, Row, best_times, check_equal, relative


def rows() -> Iterator[Row]:
    x = jnp.arange(8, dtype=jnp.float32)
    yield _eager("add", "jnp.add", jnp.add, (x, x), 1.5)
    yield _eager("multiply", "jnp.multiply", jnp.multiply, (x, 2.0), None, " and a Python float")
    yield _eager("sum", "jnp.sum", jnp.sum, (x,), None)
    yield _eager("softmax", "jax.nn.softmax", jax.nn.softmax, (x,), None)


def _eager(
    name: str,
    unit: str,
    theirs: Callable[..., Any],
    arguments: tuple[Any, ...],
    target: float | None,
    remark: str = "",
) -> Row:
    contenders = {
        unit: partial(theirs, *arguments),
        "opdsl": partial(getattr(ops, name), *arguments),
    }
    check_equal(contenders)
    figures = relative(best_times(contenders, **SHORT_ROUNDS), unit)
    return Row(f"eager ops.{name} on 8 float32 of JAX{remark}", f"x {unit}", figures, target)
