"""The check `reference`: the operator gives what its `reference=` does."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from . import closeness, keywords, sizes, stress, watch
from .case import Case, Tier, leaves
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inconclusive, Skip, all_finite, coarsest, explain, missing_module


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    yield from survey.working
    starts = stress.central(subject, survey)
    for start in starts:
        for case in stress.precisions(subject, start):
            yield from _as_rest(hard_cases(subject, case))
        halves = (each for each in stress.halves(subject) if each.name == "bfloat16")
        yield from _as_rest(stress.in_precision(subject, start, each) for each in halves)
    yield from _as_rest(stress.integer_ends(subject, case) for case in integral(survey))
    for start in starts[:1]:
        yield from _as_rest(long_cases(subject, start))


def long_cases(subject: Subject, case: Case) -> list[Case]:
    """With axes as long as the reference allows, which may be slow."""
    work = _rehearse if subject.op.reference else None
    return sizes.grown(subject, case.at(Tier.REST), sizes.LONGEST_ELSEWHERE, work)


def _rehearse(subject: Subject, case: Case) -> None:
    with contextlib.suppress(Skip, Failure):
        _answer(subject, case, widen=False)


def hard_cases(subject: Subject, case: Case) -> Iterator[Case]:
    yield from stress.scaled(subject, case, stress.LARGE + stress.TINY)
    yield from stress.special(subject, case)
    if subject.generated:
        yield from stress.tied(subject, case)
    if subject.thorough and subject.elementwise and (bits := coarsest(case.arrays).bits) >= 32:
        # Here a square leaves the range.
        huge = 2.0**80 if bits == 32 else 2.0**600
        yield from stress.scaled(subject, case, (huge, 1 / huge))


def integral(survey: Survey) -> list[Case]:
    """A call for each combination of dtypes that has integers."""
    found: dict[str, Case] = {}
    for case in survey.working:
        has_integers = any(array.dtype.kind in "iu" for array in case.arrays)
        if has_integers and all(array.size for array in case.arrays):
            found.setdefault(str([array.dtype for array in case.arrays]), case)
    return [*found.values()]


def _as_rest(cases: Any) -> Iterator[Case]:
    return (case.at(Tier.REST) for case in cases if case is not None)


def check(subject: Subject, case: Case) -> None:
    results = subject.attempt(case)
    if results is None:
        if _answer(subject, case, widen=False):
            raise Skip("it refuses some hard inputs that its reference takes")
        raise Inconclusive("it refuses the calls that its reference is tried on")
    expect(subject, case, "against its reference", results)


def vouches_for(subject: Subject, case: Case, results: Sequence[NDArray]) -> bool:
    """Whether there is a reference, and it gives these results in the case's own dtypes."""
    with contextlib.suppress(Skip, Failure):
        if subject.op.reference and (answer := _answer(subject, case, widen=False)):
            return not any(mask.any() for mask in _wrong(subject, case, results, answer, False))
    return False


def expect(subject: Subject, case: Case, what: str, found: Sequence[NDArray]) -> None:
    """A plain reference may itself overflow or round, so it is asked again in a wider precision."""
    verdicts = []
    for widen in (False, True):
        if answer := _answer(subject, case, widen=widen):
            verdicts.append((_wrong(subject, case, found, answer, widen, what), answer))
            wrong = [
                np.logical_and.reduce(each) for each in zip(*(v for v, _ in verdicts), strict=True)
            ]
            if not any(mask.any() for mask in wrong):
                return
    if not verdicts:
        if case.tier <= Tier.CHOICE and not case.ties:
            raise Skip("its reference gives no answer for some ordinary calls")
        raise Inconclusive("its reference gives no answer")
    closeness.fail_at(what, wrong, found, [np.ma.getdata(y) for y in verdicts[0][1]])


def _wrong(
    subject: Subject,
    case: Case,
    found: Sequence[NDArray],
    answer: Sequence[NDArray],
    widen: bool,
    what: str = "",
) -> list[NDArray]:
    def as_results(answer: Sequence[NDArray]) -> list[NDArray]:
        return [_like(np.ma.getdata(y), got) for y, got in zip(answer, found, strict=True)]

    def evaluate(arrays: list[NDArray]) -> list[NDArray] | None:
        other = _answer(subject, case.with_arrays(arrays).at(Tier.REST), widen=widen)
        return as_results(other) if other and len(other) == len(found) else None

    closeness.expect_shapes(what, found, answer)
    wrong = closeness.differences(found, as_results(answer), case, evaluate, subject.op.tolerance)
    return [
        mask
        & ~np.ma.getmaskarray(y)
        & _fits(np.ma.getdata(y), got.dtype)
        & ~_is_spread(subject, case, got, wanted)
        for mask, y, got, wanted in zip(wrong, answer, found, as_results(answer), strict=True)
    ]


def _is_spread(subject: Subject, case: Case, got: NDArray, wanted: NDArray) -> NDArray:
    """Where both make NaN of an infinite input, the order of the steps decides how far it goes."""
    ours, theirs = got != got, wanted != wanted
    infinite = any(np.isinf(case.arrays[i]).any() for i in stress.floats(subject, case))
    both = infinite and not subject.elementwise and ours.any() and theirs.any()
    return np.asarray((ours | theirs) & both)


def _like(answer: NDArray, result: NDArray) -> NDArray:
    """Rounded as the result had to be. A fraction or an imaginary part is never rounded away."""
    if answer.dtype == object:
        if kind(result.dtype) not in "fc":
            return answer
        answer = answer.astype(complex if result.dtype.kind == "c" else float)
    rounds = kind(result.dtype) == "c" or (kind(result.dtype) == "f" and answer.dtype.kind != "c")
    return answer.astype(result.dtype) if rounds else answer


def _fits(answer: NDArray, dtype: np.dtype[Any]) -> NDArray | bool:
    """An integer result cannot be right where the true value lies outside its dtype."""
    if dtype.kind not in "iu" or answer.dtype.kind in "bc":
        return True
    info = np.iinfo(dtype)
    return np.asarray((answer >= info.min) & (answer < info.max + 1), bool)


@functools.lru_cache(maxsize=256)
def _answer(subject: Subject, case: Case, *, widen: bool) -> list[NDArray] | None:
    """The reference's results, masked where they say nothing. None if it refuses the call."""
    function = subject.load_reference()
    inputs, fields = subject.kernel_arguments(case.copy())
    if widen:
        inputs = [_wider(x) if isinstance(x, np.ndarray) else x for x in inputs]
    overflows: list[object] = []
    try:
        with np.errstate(over="call", under="call", call=lambda *what: overflows.append(what)):
            returned = function(*inputs, **fields)
    except ModuleNotFoundError as error:
        raise missing_module(error) from None
    except NotImplementedError:
        return None
    except Exception as error:
        if case.tier is Tier.BASE and not widen:
            raise Failure(f"its reference raised {explain(error)}") from error
        return None
    finally:
        watch.beat()
    one = isinstance(returned, list) and not any(hasattr(y, "shape") for y in leaves(returned))
    several = isinstance(returned, tuple | list) and not (one and len(subject.op.outputs) < 2)
    answer = [np.asanyarray(y) for y in (returned if several else [returned])]
    if any(y.dtype.kind in "SU" or (y.size and y.flat[0] is None) for y in answer):
        raise Failure(f"its reference must return numbers, but gave {returned!r:.80}")
    answer = keywords.as_returned(subject.op, case, answer)
    if all(np.ma.getmaskarray(y).all() for y in answer) and any(y.size for y in answer):
        return None
    needless = overflows and all_finite(case.arrays)
    if needless and (widen or _answer(subject, case, widen=True) is None):
        return [np.ma.masked_invalid(y) if y.dtype.kind in "fc" else y for y in answer]
    return answer


def _wider(array: NDArray) -> NDArray:
    narrow_integer = array.dtype.kind in "iu" and array.dtype.itemsize < 8
    return array.astype("int64") if narrow_integer else closeness.widened(array)
