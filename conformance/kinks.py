"""The check `kinks`: gradients at zeros and ties, where central differences say nothing.

Along any direction, the gradient there must lie among the slopes that the function has nearby.
That makes it the derivative where the function is smooth, and a subgradient at a kink. At a jump,
an infinite slope or the end of the function's domain, nothing is asked of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..runtime.core.dtypes import NDArray
from . import derivatives, stress
from .case import Case
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, coarsest


class _Precision(NamedTuple):
    far: float  # a step
    near: float  # a smaller step, which is also the distance to the neighbours
    least: float  # shows an epsilon that guards a division
    tolerance: float


_PRECISIONS = {
    64: _Precision(2**-16, 2**-22, 2**-44, 1e-3),
    32: _Precision(2**-7, 2**-10, 2**-10, 3e-2),
}
# Of many tied elements, each may be the one that matters at only a few of the neighbours.
_MOST_NEIGHBOURS = 256
_MOST_SUSPECTS = 32


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey):
        if not start.is_complex:
            yield from stress.tied(subject, start)


def check(subject: Subject, case: Case) -> None:
    if subject.attempt(case) is None:
        raise Inconclusive("it refuses zeros and ties")
    first = derivatives.first_derivative(subject, case)
    surrogates = derivatives.surrogate_inputs(subject.op, subject.registry)
    names = {i: subject.name_of(case, i) for i in first.positions}
    positions = [i for i, name in names.items() if name not in surrogates]
    if not positions:
        first.report_missing()
        raise Skip(derivatives.as_surrogate(set(names.values())))
    if case.is_complex or coarsest([*first.arrays, *first.results]).bits not in _PRECISIONS:
        raise Inapplicable("kinks are tried in float32 and float64")
    finite = derivatives.where_finite(subject, first)
    if finite is None:
        raise Inconclusive("its results are not finite at zeros and ties")
    _Point(subject, case, positions, finite).judge()


class _Point:
    """The differentiable arrays as one vector. A direction is a set of elements that move up."""

    def __init__(
        self, subject: Subject, case: Case, positions: list[int], finite: NDArray | bool
    ) -> None:
        self.subject, self.case, self.positions = subject, case, positions
        self.first = derivatives.first_derivative(subject, case)
        self.gradients_at = derivatives.gradients_at(subject, case)
        self.precision = _PRECISIONS[coarsest([*case.arrays, *self.first.results]).bits]
        arrays = [case.arrays[i] for i in positions]
        self.values = np.concatenate(arrays, axis=None, dtype=float)
        self.counted = np.concatenate([np.broadcast_to(finite, a.shape) for a in arrays], None)
        # After each element alone come the sets of equal ones, which stay tied as they move.
        levels, counts = np.unique(self.values[self.counted], return_counts=True)
        self.ties = (self.values == levels[counts > 1, None]) & self.counted

    def moved(self, change: NDArray) -> list[NDArray]:
        arrays, start = self.case.arrays, 0
        for i in self.positions:
            part = change[start : start + arrays[i].size].reshape(arrays[i].shape)
            arrays[i], start = np.asarray(arrays[i] + part, arrays[i].dtype), start + part.size
        return arrays

    def slopes(self, gradients: list[NDArray]) -> NDArray:
        """Along each direction."""
        by_position = dict(zip(self.first.positions, gradients, strict=True))
        flat = np.concatenate([by_position[i] for i in self.positions], axis=None, dtype=float)
        flat = np.where(self.counted, flat, 0)
        return np.concatenate([flat, np.where(self.ties, flat, 0).sum(axis=1)])

    def is_outside(self, k: NDArray | int, slope: NDArray, low: NDArray, high: NDArray) -> NDArray:
        """The neighbours are only a sample, so there is room on both sides of what they show.

        An element of an element-wise operator has so few slopes that they show all.
        """
        sampled = (np.asarray(k) >= self.values.size) | (not self.subject.elementwise)
        size = np.maximum(np.abs(low), np.abs(high))
        margin = sampled * (high - low) / 2 + self.precision.tolerance * (size + 1)
        inside = (low - margin <= slope) & (slope <= high + margin)
        # Without a formula, a kink gets whatever the operators inside give, and only NaN is wrong.
        return np.isfinite(size) & (~inside if self.subject.op.formulas else ~np.isfinite(slope))

    def judge(self) -> None:
        exact, rng = self.slopes(self.first.gradients), np.random.default_rng(0)
        low, high = np.full_like(exact, np.inf), np.full_like(exact, -np.inf)
        for _ in range(_MOST_NEIGHBOURS // 2):
            change = self.precision.near * rng.normal(size=self.values.size)
            for each in (change, -change):
                try:
                    nearby = self.slopes(self.gradients_at(self.moved(each)))
                except Exception as error:
                    raise Inconclusive("it refuses values beside zeros and ties") from error
                low, high = np.minimum(low, nearby), np.maximum(high, nearby)
            suspects = np.flatnonzero(self.is_outside(np.arange(exact.size), exact, low, high))
            if not suspects.size:
                return
            if not np.isfinite(exact[suspects]).any():  # which no further neighbour can excuse
                break
        sides = {int(k): self.one_sided(k) for k in suspects[:_MOST_SUSPECTS]}
        excused = not np.isfinite(low + high).all() or None in sides.values()
        for k, found in sides.items():
            # One slope that is rightly infinite may turn the others into NaN.
            spread = excused and (not self.subject.elementwise or k >= self.values.size)
            if found is None or (spread and not np.isfinite(exact[k])):
                continue
            least, most = min(low[k], *found), max(high[k], *found)
            smooth = most - least <= self.precision.tolerance * (abs(most) + 1)
            if (smooth or self.subject.op.formulas) and self.is_outside(k, exact[k], least, most):
                raise Failure(self.explain(k, exact[k], least, most, smooth))

    def one_sided(self, k: int) -> list[float] | None:
        """The slopes to the left and to the right, if finite differences settle on both."""
        size = self.values.size
        direction = np.arange(size) == k if k < size else self.ties[k - size]
        far, near, least, tolerance = self.precision
        found = []
        for sign in (1, -1):
            rough, fine, finest = (self.difference(direction, sign * h) for h in (far, near, least))
            if not abs(rough - fine) <= tolerance * (abs(fine) + 1):
                return None
            found += [fine, finest if abs(finest - fine) > max(abs(fine) / 2, 0.1) else fine]
        return found

    def difference(self, direction: NDArray, step: float) -> float:
        arrays = self.moved(step * direction)
        results = self.subject.attempt(self.case.with_arrays(arrays))
        if [y.shape for y in results or ()] != [y.shape for y in self.first.results]:
            return np.nan
        changes = [
            y if weight is None else y - before
            for y, before, weight in zip(
                results or (), self.first.results, self.first.weights, strict=True
            )
        ]
        return derivatives.inner(self.first.weights, changes) / step

    def explain(self, k: int, exact: float, least: float, most: float, smooth: bool) -> str:
        # Further digits are only the error of the differences.
        least, most = (round(slope, 4) + 0.0 for slope in (least, most))
        if k < self.values.size:
            places = [
                (i, at) for i in self.positions for at in np.ndindex(self.case.arrays[i].shape)
            ]
            position, index = places[k]
            name, value = self.subject.name_of(self.case, position), self.values[k]
            where = f"for {name} is wrong at index {index}, where the input is {value:.6g}"
        else:
            value = self.values[self.ties[k - self.values.size]][0]
            where = f"is wrong in its total over the inputs that are tied at {value:.6g}"
        nearby = (
            f"the function is smooth there, with the slope {most:.4g}"
            if smooth
            else f"a subgradient lies between {least:.4g} and {most:.4g}"
        )
        found = f"for a weighted sum of the results it is {exact:.4g}"
        return f"the gradient {where}:\n{found}, but {nearby}"
