"""The cost of an eager call, and of recording it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import autograd
import autograd.numpy as anp
import jax.numpy as jnp
import numpy as np
import torch

from opdsl import ops
from opdsl import runtime as rt

from .harness import SHORT_ROUNDS, Contenders, Row, best_times, check_equal, peak_bytes, relative
from .libraries import ROW_SCALE, built

X, W, B = np.random.default_rng(0).uniform(0.1, 0.5, (3, 8)).astype(np.float32)
LINKS = 50


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    yield _add()
    yield _recorded_add()
    yield _user_operator()
    yield _chain()
    yield _chain_for_x()
    yield _chain_jvp()


def _row(work: str, unit: str, target: float, contenders: Contenders) -> Row:
    check_equal(contenders)
    figures = relative(best_times(contenders, **SHORT_ROUNDS), unit)
    return Row(work, f"x {unit}", figures, target, peak_bytes=peak_bytes(contenders["opdsl"]))


def _add() -> Row:
    tx, tw, jx, jw = torch.tensor(X), torch.tensor(W), jnp.asarray(X), jnp.asarray(W)
    contenders = {
        "np.add": lambda: np.add(X, W),
        "opdsl": lambda: ops.add(X, W),
        "torch": lambda: torch.add(tx, tw),
        "autograd": lambda: anp.add(X, W),
        "jax": lambda: jnp.add(jx, jw).block_until_ready(),
    }
    return _row("add, 8 float32", "np.add", 2.2, contenders)


def _recorded_add() -> Row:
    x, w = (rt.Tensor(array, requires_grad=True) for array in (X, W))
    tx, tw = (torch.tensor(array, requires_grad=True) for array in (X, W))
    found = []

    def measure(boxed: Any) -> Any:  # autograd records only inside a gradient
        contenders = {
            "np.add": lambda: np.add(X, W),
            "opdsl": lambda: ops.add(x, w),
            "torch": lambda: torch.add(tx, tw),
            "autograd": lambda: anp.add(boxed, W)._value,
        }
        found.append(_row("add, recorded for gradients", "np.add", 4.5, contenders))
        return anp.sum(boxed)

    autograd.grad(measure)(X)
    return found[0]


def _user_operator() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        (out / "scale.py").write_text(ROW_SCALE)
        row_scale = built(out / "scale.py", out, "scaling").row_scale
        row_scale(X, W)
    kernel = row_scale._operator.implementation.kernel("numpy").function

    @torch.library.custom_op("benchmarks::row_scale", mutates_args=())
    def custom(x: torch.Tensor, weight: torch.Tensor, norm: str, eps: float) -> torch.Tensor:
        return torch.from_numpy(kernel(x.numpy(), weight.numpy(), norm=norm, eps=eps))

    tx, tw = torch.tensor(X), torch.tensor(W)
    contenders = {
        "kernel": lambda: kernel(X, W, norm="l1", eps=1e-3),
        "opdsl": lambda: row_scale(X, W, norm="l1", eps=1e-3),
        "custom_op": lambda: custom(tx, tw, "l1", 1e-3),
    }
    check_equal(contenders)
    times = relative(
        best_times({**contenders, "np.add": lambda: np.add(X, W)}, **SHORT_ROUNDS), "np.add"
    )
    added = {name: times[name] - times["kernel"] for name in ("opdsl", "custom_op")}
    peak = peak_bytes(contenders["opdsl"])
    return Row("a user's opaque operator", "x np.add, added to its kernel", added, 6, False, peak)


def chain(tanh: Callable[[Any], Any], x: Any, w: Any, b: Any) -> Any:
    for _ in range(LINKS):
        x = x + tanh(x * w + b)
    return x


def chain_by_hand() -> list[Any]:
    x, tape = X, []
    for _ in range(LINKS):
        t = np.tanh(x * W + B)
        tape.append((x, t))
        x = x + t
    dx, dw, db = np.ones_like(X), np.zeros_like(W), np.zeros_like(B)
    for before, t in reversed(tape):
        inner = dx * (1 - t * t)
        dw, db, dx = dw + inner * before, db + inner, dx + inner * W
    return [x.sum(), dx, dw, db]


def _chain() -> Row:
    def ours() -> list[Any]:
        xs = [rt.Tensor(array, requires_grad=True) for array in (X, W, B)]
        value = ops.sum(chain(ops.tanh, *xs))
        return [value, *rt.grad(value, xs)]

    def by_torch() -> list[Any]:
        xs = [torch.tensor(array, requires_grad=True) for array in (X, W, B)]
        value = chain(torch.tanh, *xs).sum()
        return [value, *torch.autograd.grad(value, xs)]

    by_autograd = autograd.value_and_grad(lambda xs: anp.sum(chain(anp.tanh, *xs)))
    contenders = {
        "hand-written NumPy": chain_by_hand,
        "opdsl": ours,
        "torch": by_torch,
        "autograd": lambda: by_autograd([X, W, B]),
    }
    return _row("value and gradient of 200 operators, eager", "hand-written NumPy", 5, contenders)


def _chain_for_x() -> Row:
    """The chain with `w` and `b` as plain arrays, which need no gradient."""

    def by_hand() -> list[Any]:
        x, tape = X, []
        for _ in range(LINKS):
            t = np.tanh(x * W + B)
            tape.append(t)
            x = x + t
        dx = np.ones_like(X)
        for t in reversed(tape):
            dx = dx + dx * (1 - t * t) * W
        return [x.sum(), dx]

    def ours() -> list[Any]:
        x = rt.Tensor(X, requires_grad=True)
        value = ops.sum(chain(ops.tanh, x, W, B))
        return [value, rt.grad(value, x)]

    tw, tb = torch.tensor(W), torch.tensor(B)

    def by_torch() -> list[Any]:
        x = torch.tensor(X, requires_grad=True)
        value = chain(torch.tanh, x, tw, tb).sum()
        return [value, *torch.autograd.grad(value, x)]

    by_autograd = autograd.value_and_grad(lambda x: anp.sum(chain(anp.tanh, x, W, B)))
    contenders = {
        "hand-written NumPy": by_hand,
        "opdsl": ours,
        "torch": by_torch,
        "autograd": lambda: by_autograd(X),
    }
    work = "value and gradient for x alone of 200 operators, eager, w and b as NumPy arrays"
    return _row(work, "hand-written NumPy", 5, contenders)


def _chain_jvp() -> Row:
    def total(*xs: Any) -> Any:
        return ops.sum(chain(ops.tanh, *xs))

    gradient = rt.GradOperation(total, ["*"], return_value=True)
    primals, tangents = (X, W, B), (B, X, W)
    contenders = {
        "its gradient": lambda: gradient(*primals),
        "opdsl": lambda: rt.jvp(total, primals, tangents),
    }
    expected = np.vdot(contenders["its gradient"]()[1:], tangents)
    np.testing.assert_allclose(contenders["opdsl"]()[1], expected, rtol=1e-4)
    figures = relative(best_times(contenders, **SHORT_ROUNDS), "its gradient")
    peak = peak_bytes(contenders["opdsl"])
    return Row(
        "value and jvp of 200 operators, eager", "x its gradient", figures, 1, peak_bytes=peak
    )
