"""Loops over the rows of a tensor, at ten times the size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opdsl import runtime as rt

from .harness import Row, best_times, check_equal

ROWS = 8_000


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    yield _growth("backward through `for row in x`", _backward_through_rows)
    yield _growth("a write to each live row view", _write_to_rows)


def _growth(work: str, prepare: Callable[[Any], Callable[[], Any]]) -> Row:
    """How much longer ten times the rows take: 10 if the work is linear, 100 if quadratic."""
    makers: dict[str, Any] = {"opdsl": rt.Tensor, "torch": torch.tensor}
    data, times = np.random.default_rng(0).normal(size=(10 * ROWS, 8)), []
    for rows in (data[:ROWS], data):
        contenders = {name: prepare(partial(make, rows)) for name, make in makers.items()}
        check_equal(contenders)
        times.append(best_times(contenders, repeats=2))
    few, many = times
    figures = {name: many[name] / few[name] for name in makers}
    notes = {"against torch": f"{many['opdsl'] / many['torch']:.3g} x"}
    return Row(f"{work}, {10 * ROWS:,} rows", f"x {ROWS:,} rows", figures, 15, notes=notes)


def _backward_through_rows(make: Any) -> Callable[[], Any]:
    x = make(requires_grad=True)
    loss = sum(row @ row for row in x)
    if isinstance(x, rt.Tensor):
        return lambda: rt.grad(loss, x)
    return lambda: torch.autograd.grad(loss, x, retain_graph=True)  # type: ignore[arg-type]


def _write_to_rows(make: Any) -> Callable[[], Any]:
    x = make()
    rows = [x[index] for index in range(len(x))]

    def write() -> Any:
        for row in rows:
            row += 1
        return x

    return write
