"""The check `precision`: each floating dtype gets the accuracy that it stands for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from . import closeness, derivatives, references, stress
from .case import Case
from .derivatives import seeded_like
from .extremes import in_any_precision
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, coarsest

_ADVICE = "if that is meant, give it a `tolerance` or a `reference`"
# On large values few formulas keep every digit, so only a gross error counts.
_LARGE, _GROSS = 8, 1e-2
# Relative steps. float32 follows the first two, and cannot tell the last from zero.
_COARSE, _FINE = (2.0**-11, 2.0**-13), 2.0**-30


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey):
        for case in stress.precisions(subject, start):
            yield case
            if coarsest(case.arrays).bits == 32:
                yield from stress.scaled(subject, case, stress.LARGE[1:4])
                yield from filter(None, [stress.offset(subject, case)])
        for dtype in stress.halves(subject):
            yield from filter(None, [stress.in_precision(subject, start, dtype)])
    yield from [case for case in survey.working if case.is_complex and case.arrays[0].size][:1]


def check(subject: Subject, case: Case) -> None:
    if not stress.floats(subject, case):
        raise Inapplicable("it takes no floating array")
    if subject.attempt(case) is None:
        if coarsest(case.arrays).name == "bfloat16":
            raise Skip("it refuses NumPy arrays of bfloat16")
        raise Inapplicable("it refuses the call, as other checks report")
    results = subject.reference(case)
    if all(kind(y.dtype) not in "fc" for y in results):
        raise Inapplicable("it has no floating result")
    try:
        if coarsest([*case.arrays, *results]).bits == 64:
            _expect_double(subject, case, "results", subject.call)
        else:
            _expect_as_when_wider(subject, case, results)
    except Failure:
        # Some results depend on the dtype by design, as the spacing of floats does.
        if not references.vouches_for(subject, case, results):
            raise
    if subject.op.formulas and coarsest([*case.arrays, *results]).bits == 64:
        with contextlib.suppress(Skip):  # which the check of the gradient reports
            if derivatives.first_derivative(subject, case).positions:
                gradients = derivatives.gradients_at(subject, case)
                _expect_double(subject, case, "gradients", lambda each: gradients(each.arrays))


def _expect_as_when_wider(subject: Subject, case: Case, results: list[NDArray]) -> None:
    def evaluate(arrays: list[NDArray]) -> list[NDArray] | None:
        return in_any_precision(subject, case.with_arrays(map(closeness.computable, arrays)))

    if subject.op.random:
        raise Inapplicable("each dtype may draw other numbers")
    wide = evaluate(case.arrays)
    if wide is None or coarsest(wide).bits <= coarsest(results).bits:
        raise Inconclusive("it has no wider precision to compare with")
    if [y.shape for y in wide] != [y.shape for y in results]:
        raise Inconclusive("its shape depends on the precision")
    large = any(
        np.abs(case.arrays[i]).max(initial=0) > _LARGE for i in stress.floats(subject, case)
    )
    tolerance = max(subject.op.tolerance or 0, _GROSS * large)
    wrong = closeness.differences(results, wide, case, evaluate, tolerance)
    # What is not finite is for the check of the range.
    wrong = [
        mask & np.isfinite(y) & np.isfinite(right) & (kind(y.dtype) in "fc")
        for mask, y, right in zip(wrong, results, wide, strict=True)
    ]
    try:
        closeness.fail_at(f"{coarsest(case.arrays).name} against float64", wrong, results, wide)
    except Failure as failure:
        raise Failure(f"{failure}\nit loses precision needlessly; {_ADVICE}") from None


def _expect_double(
    subject: Subject, case: Case, what: str, function: Callable[[Case], list[NDArray]]
) -> None:
    """Where a result is smooth, it must follow a change that is too small for float32."""
    if (subject.op.tolerance or 0) >= _FINE:
        raise Inapplicable("its tolerance allows less than double precision")
    centre, checked = _flat(function(case)), False
    for position in stress.floats(subject, case):
        array = case.arrays[position]
        direction = array * np.abs(seeded_like([array], 5)[0])

        def slope(step: float, at: int = position, along: NDArray = direction) -> NDArray:
            moved = (np.asarray(case.arrays[at] + sign * step * along) for sign in (1, -1))
            try:
                up, down = (_flat(function(case.with_array(at, x))) for x in moved)
            except Exception:  # the step left the domain
                return np.full(centre.shape, np.nan)
            fits = up.shape == down.shape == centre.shape
            return (up - down) / (2 * step) if fits else np.full(centre.shape, np.nan)

        coarse, other, fine = map(slope, (*_COARSE, _FINE))
        steep = np.abs(coarse) > 1e-3 * (np.abs(centre) + np.abs(array).max(initial=0.1))
        smooth = steep & (np.abs(coarse - other) < 0.01 * np.abs(coarse))
        lagging = smooth & (np.abs(fine - coarse) > 0.05 * np.abs(coarse))
        checked |= smooth.any()
        if 2 * lagging.sum() > smooth.sum():
            raise Failure(
                f"its float64 {what} do not follow a change of one part in 1e9 in "
                f"{subject.name_of(case, position)}, although they follow larger ones:\n"
                f"some step has the precision of float32; {_ADVICE}"
            )
    if not checked:
        raise Inapplicable("no result changes smoothly with an input")


def _flat(results: list[NDArray]) -> NDArray:
    return np.concatenate([[], *(y for y in results if y.dtype.kind in "fc")], axis=None)
