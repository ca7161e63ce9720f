"""Expressions on a million float32, fused."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opdsl import ops
from opdsl import runtime as rt

from .harness import Row, best_times, check_equal, peak_bytes


def rows() -> Iterator[Row]:
    flat, square, column, row = (10**6,), (1000, 1000), (1000, 1), (1000,)
    yield _row("ten arithmetic operators", _arithmetic, [flat] * 3, 4.5)
    yield _row("tanh GELU", _gelu, [flat], 3)
    yield _row("row and column broadcast", _broadcast, [square, column, column, row, row], 6)
    yield _row("x / (1 + exp(-x))", _silu, [flat])
    yield _row("softmax over the rows of 1000 x 1000", _softmax, [square])


def _arithmetic(xp: Any, x: Any, y: Any, z: Any) -> Any:
    a, b, c = 1.5, 0.25, 0.75
    return (((x * y + z) * a - x) * (y + b) + z * z - y) * c


def _gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def _broadcast(xp: Any, x: Any, r: Any, c: Any, g: Any, b: Any) -> Any:
    return ((x - r) * c * g + b) * x + 1


def _silu(xp: Any, x: Any) -> Any:
    return x / (1 + xp.exp(-x))


def _softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return weights / xp.sum(weights, axis=1, keepdims=True)


def _row(
    work: str,
    expression: Callable[..., Any],
    shapes: list[tuple[int, ...]],
    target: float | None = None,
) -> Row:
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    on_jax, by_jax = list(map(jnp.asarray, arrays)), jax.jit(partial(expression, jnp))

    def ours(c: bool) -> Callable[[], Any]:
        function = rt.jit(partial(expression, ops), config={"fuse.c": c, "fuse.threads": 1})
        return partial(function, *arrays)

    contenders = {
        "NumPy": partial(expression, np, *arrays),
        "opdsl": ours(c=True),
        "opdsl without C": ours(c=False),
        "jax.jit": lambda: by_jax(*on_jax).block_until_ready(),
    }
    check_equal(contenders, atol=1e-4)
    times = best_times(contenders)
    gains = {name: times["NumPy"] / time for name, time in times.items() if name != "NumPy"}
    peak = peak_bytes(contenders["opdsl"])
    # NumPy's time varies several-fold with whether the allocator keeps its temporaries' pages.
    notes = {name: f"{times[name] * 1e6:,.0f} us" for name in ("NumPy", "opdsl")}
    return Row(f"fused, 1e6 float32: {work}", "x NumPy's speed", gains, target, True, peak, notes)
