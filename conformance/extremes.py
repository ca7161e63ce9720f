"""The check `range`: large and tiny inputs cause no needless NaN or inf, and no wrong gradient.

A result that a wider precision finds finite, and of a modest size, did not have to overflow.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from . import derivatives, differences, keywords, stress
from .case import Case
from .closeness import Evaluate, computable, widened, wobble
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, coarsest

_ADVICE = "avoid the overflow, or rule such inputs out with `domain`"


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey):
        for case in stress.precisions(subject, start):
            yield from stress.scaled(subject, case, stress.LARGE + stress.TINY)
        yield from stress.special(subject, start)


def check(subject: Subject, case: Case) -> None:
    results = subject.attempt(case)
    if not all(np.isfinite(array).all() for array in case.arrays):
        raise Inapplicable("on NaN and inf, it is enough that the call returns")
    if results is None:
        raise Skip("it refuses some large or tiny values; give it a `domain`")
    if all(kind(y.dtype) not in "fc" for y in results):
        raise Inapplicable("it has no floating result")
    if not subject.repeatable:
        subject.reference(case)
    if not all(np.isfinite(y).all() for y in results):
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
                f"{name} is {y[at]!s} at index {at}, but {complex(right[at]).real:.6g} in a wider "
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


def _expect_finite_gradients(subject: Subject, case: Case) -> None:
    first = derivatives.first_derivative(subject, case)
    if all(np.isfinite(gradient).all() for gradient in first.gradients):
        return
    counted = derivatives.where_finite(subject, first)
    if counted is None:
        raise Inconclusive("its results are not finite")
    function = derivatives.gradients_at(subject, case)

    def evaluate(arrays: list[NDArray]) -> list[NDArray] | None:
        try:
            return function(arrays)
        except Exception:
            return None

    if wide := evaluate([*map(widened, case.arrays)]):
        names = [f"the gradient for {subject.name_of(case, i)}" for i in first.positions]
        _expect_finite(names, first.gradients, wide, case, evaluate, counted)
