"""Compiled gradients: a long chain on a few elements, and a small network."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import torch

from opdsl import ops
from opdsl import runtime as rt

from .calls import B, W, X, chain, chain_by_hand
from .harness import Contenders, Row, best_times, check_equal, peak_bytes, relative

_BY_HAND = "hand-written NumPy"


def rows() -> Iterator[Row]:
    rivals = {_BY_HAND: chain_by_hand, "opdsl": _ours(_chain, [X, W, B], 3, c=False)}
    yield _row("value and gradient of 200 operators, compiled without C", 1.2, rivals)
    rivals |= {"opdsl": _ours(_chain, [X, W, B], 3), "jax.jit": _by_jax(_chain, [X, W, B], 3)}
    yield _row("value and gradient of 200 operators, compiled and fused", 0.15, rivals)
    yield _first_result()
    yield _network_step()


def _row(work: str, target: float, contenders: Contenders) -> Row:
    check_equal(contenders)
    figures = relative(best_times(contenders), _BY_HAND)
    return Row(work, f"x {_BY_HAND}", figures, target, peak_bytes=peak_bytes(contenders["opdsl"]))


def _ours(
    loss: Callable[..., Any], arrays: list[Any], wrt: int, c: bool = True
) -> Callable[[], Any]:
    """The loss and its gradients for the first `wrt` arrays."""

    def value_and_gradients(*inputs: Any) -> list[Any]:
        value = loss(ops, *inputs)
        return [value, *rt.grad(value, inputs[:wrt])]

    return partial(rt.jit(value_and_gradients, config={"fuse.c": c, "fuse.threads": 1}), *arrays)


def _by_jax(loss: Callable[..., Any], arrays: list[Any], wrt: int) -> Callable[[], Any]:
    function = jax.jit(jax.value_and_grad(partial(loss, jnp), range(wrt)))
    on_jax = list(map(jnp.asarray, arrays))
    return lambda: jax.block_until_ready(function(*on_jax))


def _chain(xp: Any, x: Any, w: Any, b: Any) -> Any:
    return xp.sum(chain(xp.tanh, x, w, b))


def _first_result() -> Row:
    """From the Python function to its result, with the C cache empty."""
    times = {"opdsl": float("inf"), "jax.jit": float("inf")}
    for _ in range(3):
        jax.clear_caches()  # type: ignore[no-untyped-call]
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ):
            os.environ["OPDSL_CACHE_DIR"] = cache
            for name, make in ("opdsl", _ours), ("jax.jit", _by_jax):
                start = time.perf_counter()
                make(_chain, [X, W, B], 3)()
                times[name] = min(times[name], time.perf_counter() - start)
    notes = {name: f"{seconds * 1000:.0f} ms" for name, seconds in times.items()}
    return Row("its first result", "x jax.jit's", relative(times, "jax.jit"), 1, notes=notes)


def _network(xp: Any, w1: Any, b1: Any, w2: Any, b2: Any, x: Any, y: Any) -> Any:
    error = xp.tanh(x @ w1 + b1) @ w2 + b2 - y
    return xp.sum(error * error) / 64


def _network_step() -> Row:
    rng = np.random.default_rng(0)
    shapes = [(784, 256), (256,), (256, 10), (10,), (64, 784), (64, 10)]
    w1, b1, w2, b2, x, y = arrays = [0.1 * rng.standard_normal(s, np.float32) for s in shapes]
    on_torch = [torch.tensor(array, requires_grad=index < 4) for index, array in enumerate(arrays)]
    by_autograd = autograd.value_and_grad(lambda weights: _network(anp, *weights, x, y))

    def by_hand() -> list[Any]:
        hidden = np.tanh(x @ w1 + b1)
        error = hidden @ w2 + b2 - y
        outer = error * (2 / 64)
        inner = (outer @ w2.T) * (1 - hidden * hidden)
        value = (error * error).sum() / 64
        return [value, x.T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0)]

    def by_torch() -> list[Any]:
        value = _network(torch, *on_torch)
        return [value, *torch.autograd.grad(value, on_torch[:4])]

    contenders = {
        _BY_HAND: by_hand,
        "opdsl": _ours(_network, arrays, 4),
        "jax.jit": _by_jax(_network, arrays, 4),
        "torch": by_torch,
        "autograd": lambda: by_autograd(arrays[:4]),
    }
    return _row("gradient step of a 784-256-10 network, batch 64, compiled", 1.05, contenders)
