"""Comparing results on data that is hard to compute with.

There two right implementations may differ widely. So a difference counts only if it is more than
what the last few bits of the inputs are worth.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from .case import Case
from .subject import Subject
from .verdicts import TOLERANCES, Failure, coarsest

# The results for other arrays, or None if they are refused.
Evaluate: TypeAlias = Callable[[list[NDArray]], Sequence[NDArray] | None]

_NUDGES = 4
_LARGEST_TERM = 1e4


def widened(array: NDArray) -> NDArray:
    """In the next precision that this machine has, which for float64 may be none."""
    if kind(array.dtype) not in "fc":
        return array
    real = "longdouble" if coarsest([array]).bits == 64 else "float64"
    return array.astype(np.promote_types(real, "complex64") if array.dtype.kind == "c" else real)


def computable(array: NDArray) -> NDArray:
    """NumPy rounds each step of arithmetic on narrow floats, and knows little of bfloat16."""
    narrow = kind(array.dtype) in "fc" and coarsest([array]).bits < 64
    return widened(array) if narrow else array


def wobble(
    evaluate: Evaluate, arrays: Sequence[NDArray], centre: Sequence[NDArray], eps: float
) -> list[NDArray]:
    """How far each result moves from `centre` when the arrays change by a few times `eps`."""
    rng = np.random.default_rng(0)
    found = [np.zeros(y.shape) for y in centre]
    for _ in range(_NUDGES):
        steps = [4 * eps * rng.choice([-1, 1], array.shape) for array in arrays]
        for sign in (1, -1):
            nudged = [
                np.asarray(x * (1 + sign * step)).astype(x.dtype) if kind(x.dtype) in "fc" else x
                for x, step in zip(arrays, steps, strict=True)
            ]
            results = evaluate(nudged)
            if results is None or [y.shape for y in results] != [y.shape for y in centre]:
                continue
            for i, (y, middle) in enumerate(zip(results, centre, strict=True)):
                found[i] = np.maximum(found[i], _distance(y, middle))
    return found


def _distance(left: NDArray, right: NDArray) -> NDArray:
    """Zero between equal values, NaN included, and otherwise never NaN."""
    if kind(left.dtype) not in "fc" and kind(right.dtype) not in "fc":
        return np.where(left == right, 0, np.inf)
    left, right = computable(left), computable(right)
    gap = np.abs(left - right)
    same = (left == right) | (np.isnan(left) & np.isnan(right))
    if "c" in (left.dtype.kind, right.dtype.kind):  # libraries agree on little at complex infinity
        same |= ~np.isfinite(left) & ~np.isfinite(right)
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def differences(
    found: Sequence[NDArray],
    expected: Sequence[NDArray],
    case: Case,
    evaluate: Evaluate,
    tolerance: float | None = None,
) -> list[NDArray]:
    """For each result, where it differs from what `evaluate` gave by more than can be excused."""
    info = coarsest([*found, *case.arrays])
    tolerance = max(tolerance or 0, TOLERANCES[info.name])
    # A result may be the small difference of terms that are as large as the inputs.
    sizes = [np.abs(computable(x)) for x in case.arrays if kind(x.dtype) in "fc"]
    term = min(max([0, *(size[np.isfinite(size)].max(initial=0) for size in sizes)]), _LARGEST_TERM)
    moved = functools.cache(lambda: wobble(evaluate, case.arrays, expected, float(info.eps)))
    wrong = []
    for i, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        gap, allowed = _distance(got, wanted), np.zeros(())
        if kind(got.dtype) in "fc":
            size = np.abs(computable(wanted).astype(np.result_type(computable(wanted), 1.0)))
            allowed = tolerance * (np.where(np.isfinite(size), size, 0) + 1) + 16 * info.eps * term
        if (gap > allowed).any():
            allowed = allowed + 4 * moved()[i]
        wrong.append(np.asarray(gap > allowed))
    return wrong


def is_defined(subject: Subject, got: NDArray, wanted: NDArray) -> NDArray | bool:
    """Where two results must agree although an input is NaN or inf.

    Beyond real functions of one element, the order of the steps decides between NaN and inf. In
    a factorisation or a transform, which need `samples`, it also decides how far they spread.
    """
    if kind(got.dtype) not in "fc":
        return subject.generated
    if subject.elementwise and got.dtype.kind != "c":
        return True
    ours, theirs = np.isfinite(got), np.isfinite(wanted)
    return ours | theirs if subject.generated else bool(ours.all() or theirs.all())


def fail_at(
    what: str, wrong: Sequence[NDArray], found: Sequence[NDArray], expected: Sequence[NDArray]
) -> None:
    for index, (mask, got, wanted) in enumerate(zip(wrong, found, expected, strict=True)):
        if mask.any():
            at = tuple(np.argwhere(mask)[0].tolist())
            place = f"{what}, array {index}" if len(found) > 1 else what
            raise Failure(f"{place}: got {got[at]!s} at index {at}, expected {wanted[at]!s}")


def expect_shapes(what: str, found: Sequence[NDArray], expected: Sequence[NDArray]) -> None:
    got, wanted = ([y.shape for y in each] for each in (found, expected))
    if got != wanted:
        raise Failure(f"{what}: got the shapes {got}, expected {wanted}")
