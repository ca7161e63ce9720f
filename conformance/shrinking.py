"""Makes a failing call small: fewer fields, shorter axes, rounder numbers.

It starts from the call and not from a generator, so it serves an author's samples too.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from .case import Case
from .subject import Subject

_MOST_TRIES = 400
_MOST_SECONDS = 2
_FEW_ELEMENTS = 16


def shrink(subject: Subject, case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Takes any step that keeps the failure, until none does or its time is up."""
    steps = [_shorter, _lower_rank, _fewer_fields]
    if subject.generated:  # a sample's values may have to be just as they are
        steps += [_repetitive, _rounder]
    deadline, tries = _seconds() + _MOST_SECONDS, itertools.count()
    progressed = True
    while progressed:
        progressed = False
        for step in steps:
            candidates = step(subject, case)
            while candidate := next(candidates, None):
                if next(tries) >= _MOST_TRIES or _seconds() > deadline:
                    return case
                if still_fails(candidate):
                    case, progressed, candidates = candidate, True, step(subject, candidate)
    return case


def _seconds() -> float:
    """Of the processor, which the load on the machine does not change. Children count too."""
    return sum(os.times()[:4])


def _fewer_fields(subject: Subject, case: Case) -> Iterator[Case]:
    for name in case.fields:
        parameter = subject.signature.parameters.get(name)
        # Without its seed, a random operator's failure would not come again.
        if parameter and parameter.default is not parameter.empty and name != "rng":
            yield replace(case, fields={k: v for k, v in case.fields.items() if k != name})


def _shorter(subject: Subject, case: Case) -> Iterator[Case]:
    """Cuts the axes of one size together, since they often have to agree, and then each alone."""
    arrays = case.arrays
    axes = [(i, axis) for i, array in enumerate(arrays) for axis in range(array.ndim)]
    for size in sorted({n for array in arrays for n in array.shape if n > 1}, reverse=True):
        alike = [(i, axis) for i, axis in axes if arrays[i].shape[axis] == size]
        cuts = dict.fromkeys(max(size >> halvings, 1) for halvings in range(1, 18))
        for group in [alike, *([each] for each in alike if len(alike) > 1)]:
            for part in (p for cut in cuts for p in (slice(size - cut), slice(cut, size))):
                cut_down = list(arrays)
                for i, axis in group:
                    cut_down[i] = cut_down[i][(*[slice(None)] * axis, part)].copy()
                yield case.with_arrays(cut_down)


def _lower_rank(subject: Subject, case: Case) -> Iterator[Case]:
    def has_spare_axis(array: NDArray) -> bool:
        return array.ndim > 1 and len(array) == 1

    if any(map(has_spare_axis, case.arrays)):
        yield case.with_arrays(a[0] if has_spare_axis(a) else a for a in case.arrays)


def _repetitive(subject: Subject, case: Case) -> Iterator[Case]:
    """An array that must stay large can still be written down if it repeats a few values."""
    for i, array in enumerate(case.arrays):
        if array.size > _FEW_ELEMENTS and len(set(array.ravel().tolist())) > 7:
            for period in (1, 3, 7):
                yield case.with_array(i, np.resize(array.ravel()[:period], array.shape))


def _rounder(subject: Subject, case: Case) -> Iterator[Case]:
    """No value becomes zero, or equal to another, since a kink may fail for other reasons."""
    for i, array in enumerate(case.arrays):
        if kind(array.dtype) not in "fc":
            continue
        values = np.unique(array[np.isfinite(array)])
        for value in values.tolist() if len(values) <= _FEW_ELEMENTS else ():
            for digits in (1, 2, 3):
                parts = (float(f"{part:.{digits}g}") for part in (value.real, value.imag))
                near = complex(*parts) if isinstance(value, complex) else next(parts)
                rounded = np.asarray(near).astype(array.dtype)
                if rounded == value:
                    break
                if rounded not in values and subject.is_in_domain(case, i, rounded):
                    yield case.with_array(i, np.where(array == value, rounded, array))
