"""The check `range`: hard inputs cause no needless NaN or inf, and no wrong derivative.

A result that a wider precision finds finite, and of a modest size, did not have to overflow. Nor
is there a pole where all the neighbours agree on a number.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from . import derivatives, differences, keywords, stress
from .case import Case
from .closeness import Evaluate, computable, widened, wobble
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, all_finite, coarsest

_ADVICE = "avoid the overflow, or rule such inputs out with `domain`"
_NEIGHBOURS, _NEAR = 16, 2.0**-16

_Function: TypeAlias = Callable[[Case], list[NDArray]]


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey):
        for case in stress.precisions(subject, start):
            yield from stress.scaled(subject, case, stress.LARGE + stress.TINY)
        yield from stress.special(subject, start)
        if subject.generated and not start.is_complex:
            yield from (replace(case, ties=True) for case in stress.tied(subject, start))


def check(subject: Subject, case: Case) -> None:
    results = subject.attempt(case)
    if not all_finite(case.arrays):
        raise Inapplicable("on NaN and inf, it is enough that the call returns")
    if results is None and case.ties:
        raise Inconclusive("it refuses zeros and ties")
    if results is None:
        raise Skip("it refuses some large or tiny values; give it a `domain`")
    if all(kind(y.dtype) not in "fc" for y in results):
        raise Inapplicable("it has no floating result")
    if not subject.repeatable:
        subject.reference(case)
    _expect_no_hole(subject, case, subject.call, "its result", results)
    if subject.op.jvp:
        with contextlib.suppress(Skip):  # which the check of forward mode reports
            _expect_finite_tangents(subject, case)
    if case.ties:  # the gradient there is for the check of kinks
        return
    if not all_finite(results):
        _expect_needed_overflow(subject, case, results)
    with contextlib.suppress(Skip):  # which the check of the gradient reports
        _expect_finite_gradients(subject, case)
        double = stress.in_precision(subject, case, "float64")
        widest = double is None or double.describe() == case.describe()
        if widest and not subject.op.tolerance:  # the fine steps would only show its errors
            differences.far_from_zero(subject, case)


def _expect_needed_overflow(subject: Subject, case: Case, results: list[NDArray]) -> None:
    def evaluate(arrays: list[NDArray]) -> list[NDArray] | None:
        return in_any_precision(subject, case.with_arrays(arrays))

    # In another dtype a random operator may draw other numbers.
    wide = None if subject.op.random else evaluate([*map(widened, case.arrays)])
    if wide is not None and coarsest(wide).bits > coarsest(results).bits:
        _expect_finite(["its result"] * len(results), results, wide, case, evaluate)
    else:
        _expect_no_cliff(subject, case)


def in_any_precision(subject: Subject, case: Case) -> list[NDArray] | None:
    """The results, from the bare kernel if the rules refuse the dtypes."""
    results = subject.attempt(case)
    if results is None and subject.primitive and not subject.native:
        with contextlib.suppress(Exception):
            narrow = (x.astype(_NARROWED.get(x.dtype.char, x.dtype)) for x in case.arrays)
            operands, fields, _ = subject.prepare(case.with_arrays(narrow))
            wide = [x if x is None else widened(x) for x in operands]
            return keywords.as_returned(subject.op, case, subject.run_unguarded(wide, fields))
    return results


_NARROWED = {"g": "float64", "G": "complex128", "d": "float32", "D": "complex64"}


def _expect_finite(
    names: Sequence[str],
    found: Sequence[NDArray],
    wide: Sequence[NDArray],
    case: Case,
    evaluate: Evaluate,
    counted: NDArray | bool = True,
) -> None:
    if [y.shape for y in found] != [y.shape for y in wide]:
        return
    info = coarsest([*found, *case.arrays])
    needless = [
        ~np.isfinite(y) & (np.abs(right) < math.sqrt(info.max)) & counted
        for y, right in zip(found, wide, strict=True)
    ]
    if not any(mask.any() for mask in needless):
        return
    # Beside a pole the wider precision is finite too, but changes with the inputs' last bits.
    moved = wobble(evaluate, [*map(widened, case.arrays)], wide, float(info.eps))
    for name, y, right, mask, change in zip(names, found, wide, needless, moved, strict=True):
        for at in map(tuple, np.argwhere(mask & (change <= (np.abs(right) + 1) / 8)).tolist()):
            raise Failure(
                f"{name} is {y[at]!s} at index {at}, but {right[at]:.6g} in a wider "
                f"precision; {_ADVICE}"
            )


def _expect_no_cliff(subject: Subject, case: Case) -> None:
    """With no wider precision, look at the neighbours: scale the inputs down until all is finite.

    A true overflow is reached through huge results. A needless one comes out of modest results,
    at just the size where `exp` leaves its range.
    """
    positions = stress.floats(subject, case)

    def size_at(factor: float) -> float:
        arrays = [
            np.asarray(x * factor) if i in positions else x for i, x in enumerate(case.arrays)
        ]
        kept = (
            x if subject.is_in_domain(case, i, x).all() else case.arrays[i]
            for i, x in enumerate(arrays)
        )
        results = subject.attempt(case.with_arrays(kept))
        sizes = [np.abs(computable(y)).max(initial=0) for y in results or ()]
        return float(np.max(sizes)) if sizes else math.nan

    low, high = 2.0**-10, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if math.isfinite(size_at(middle)) else (low, middle)
    info = coarsest(case.arrays)
    sizes = np.concatenate([np.abs(computable(case.arrays[i])) for i in positions], None) * high
    limits = np.outer([math.log(info.max), -math.log(info.least)], [1, 0.5]).ravel()
    at_limit = np.isclose(sizes[:, None], limits, rtol=0.005).any(axis=1)
    if size_at(low) < math.sqrt(info.max) and at_limit.any():
        raise Failure(
            f"its results are at most {size_at(low):.6g} until an input's size reaches "
            f"{sizes[at_limit][0]:.4g}, and there one is not finite; {_ADVICE}"
        )


def _expect_no_hole(
    subject: Subject, case: Case, function: _Function, name: str, found: Sequence[NDArray]
) -> None:
    """A NaN is needless if the values all around it are one number, as with `sin(x) / x`.

    Not if that is zero, which a remainder also nears as its divisor does.
    """
    if not any((y != y).any() for y in found) or coarsest(case.arrays).bits < 64:
        return
    positions, rng = stress.floats(subject, case), np.random.default_rng(0)
    around = []
    for _ in range(_NEIGHBOURS):
        moved = case.with_arrays(
            np.asarray(x + _NEAR * rng.normal(size=x.shape)) if i in positions else x
            for i, x in enumerate(case.arrays)
        )
        around.append(_guarded(function, moved)(moved.arrays) or [])
        if [y.shape for y in around[-1]] != [y.shape for y in found]:
            return
    for y, first, *others in zip(found, *around, strict=True):
        settled = np.isclose(others, first, rtol=1e-2, atol=0).all(axis=0)
        holes = (y != y) & settled & np.isfinite(first) & (np.abs(first) > 100 * _NEAR)
        for at in map(tuple, np.argwhere(holes).tolist()):
            raise Failure(
                f"{name} is nan at index {at}, but {first[at]:.4g} all around that input; "
                "give it that value, or rule such inputs out with `domain`"
            )


def _guarded(function: _Function, case: Case) -> Evaluate:
    def evaluate(arrays: list[NDArray]) -> list[NDArray] | None:
        try:
            return function(case.with_arrays(arrays))
        except Exception:
            return None

    return evaluate


def _expect_finite_tangents(subject: Subject, case: Case) -> None:
    forward = derivatives.forward_derivative(subject, case)
    if not forward.derivative.finite or all_finite(forward.pushed):
        return

    def push(other: Case) -> list[NDArray]:
        tangents = {i: t.astype(other.arrays[i].dtype) for i, t in forward.tangents.items()}
        return derivatives.push(subject, other, tangents)

    _expect_no_hole(subject, case, push, "its tangent", forward.pushed)
    evaluate = _guarded(push, case)
    if wide := evaluate([*map(widened, case.arrays)]):
        _expect_finite(["its tangent"] * len(wide), forward.pushed, wide, case, evaluate)


def _expect_finite_gradients(subject: Subject, case: Case) -> None:
    first = derivatives.first_derivative(subject, case)
    if all_finite(first.gradients):
        return
    counted = derivatives.where_finite(subject, first)
    if counted is None:
        raise Inconclusive("its results are not finite")
    function = derivatives.gradients_at(subject, case)
    evaluate = _guarded(lambda other: function(other.arrays), case)
    if wide := evaluate([*map(widened, case.arrays)]):
        names = [f"the gradient for {subject.name_of(case, i)}" for i in first.positions]
        _expect_finite(names, first.gradients, wide, case, evaluate, counted)
