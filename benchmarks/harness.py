"""Timing that can be compared: results checked equal first, contenders interleaved.

A benchmark module has a function `rows()` that yields `Row`s.
"""

from __future__ import annotations

import time
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Contenders = Mapping[str, Callable[[], Any]]
# A short round is more likely to pass with no interruption.
SHORT_ROUNDS: dict[str, Any] = {"repeats": 100, "seconds": 0.004}


@dataclass(frozen=True)
class Row:
    """One line of the table. Every figure is a ratio within this run; ours is "opdsl"."""

    work: str
    unit: str
    figures: Mapping[str, float]
    target: float | None
    higher_is_better: bool = False
    peak_bytes: int | None = None
    notes: Mapping[str, str] = field(default_factory=dict)

    def _verdict(self) -> str:
        if self.target is None:
            return "no target"
        ours = self.figures["opdsl"]
        met = ours >= self.target if self.higher_is_better else ours <= self.target
        sign = ">=" if self.higher_is_better else "<="
        return f"target {sign} {self.target:g} | {'met' if met else 'MISSED'}"

    def __str__(self) -> str:
        peers = ", ".join(f"{k} {v:.3g}" for k, v in self.figures.items() if k != "opdsl")
        details = [
            f"opdsl {self.figures['opdsl']:.3g} {self.unit}",
            self._verdict(),
            *([peers] if peers else []),
            *([] if self.peak_bytes is None else [f"peak {self.peak_bytes / 1024:,.1f} KiB"]),
            *(f"{name} {value}" for name, value in self.notes.items()),
        ]
        return f"{self.work}\n    {' | '.join(details)}"


def check_equal(contenders: Contenders, *, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    """Hold each contender's result, an array or a sequence of them, to the first one's."""
    results = {name: _arrays(run()) for name, run in contenders.items()}
    expected = next(iter(results.values()))
    for name, arrays in results.items():
        for got, want in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=name)


def _arrays(result: Any) -> list[np.ndarray[Any, Any]]:
    if isinstance(result, tuple | list):
        return [array for item in result for array in _arrays(item)]
    return [np.array(result.detach().numpy() if hasattr(result, "detach") else result)]


def best_times(
    contenders: Contenders, *, repeats: int = 15, seconds: float = 0.02
) -> dict[str, float]:
    """Seconds for one call of each: the best of `repeats` rounds of about `seconds` each."""
    counts = {}
    for name, run in contenders.items():
        run()
        counts[name] = max(1, int(seconds / _time(run, 3)))
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, run in contenders.items():
            best[name] = min(best[name], _time(run, counts[name]))
    return best


def _time(run: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) / count


def relative(times: Mapping[str, float], unit: str) -> dict[str, float]:
    """Each time as a multiple of `unit`'s."""
    return {name: value / times[unit] for name, value in times.items() if name != unit}


def peak_bytes(run: Callable[[], Any]) -> int:
    """The most memory that Python and NumPy allocate at once during one call."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
