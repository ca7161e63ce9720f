"""Calls with long axes, grown for as long as the operator stays quick."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .case import Case
from .subject import Subject

# Primes, so that no block divides them, which leave at least 3 over from a power of two.
_SIZES = (11, 19, 43, 131, 263, 1031, 4099, 16411, 65539)
SHORTEST, LONGEST = _SIZES[0], _SIZES[-1]
LONGEST_ELSEWHERE = 4099  # for what is slower than a call on NumPy
_MOST_ELEMENTS = 1 << 17
_MOST_SECONDS = 0.004
_MOST_SECONDS_ALSO = 0.02  # for the further work that `grown` takes as `also`

# For each axis that grows, the position of its array and its own.
_Axes = Sequence[tuple[int, int]]
_Work = Callable[[Subject, Case], object]


@functools.lru_cache(maxsize=8)
def grown(subject: Subject, case: Case, limit: int, also: _Work | None = None) -> list[Case]:
    """The case with each of its axes in turn as long as is quick to compute, up to `limit`.

    `also` is further work that must stay quick, such as that of a reference.
    """
    # A sample's integers may be offsets, which nothing would check against the new sizes.
    offsets = not subject.generated and any(array.dtype.kind in "iu" for array in case.arrays)
    if subject.utility or (offsets and subject.native):
        return []
    found = []
    for options in _ways_to_grow(subject, case):
        ladders = (_climb(subject, case, axes, limit, also) for axes in options)
        found += [*filter(None, [next(filter(None, ladders), None)])]
    return found


def _ways_to_grow(subject: Subject, case: Case) -> Iterator[list[_Axes]]:
    """For each axis, the sets of axes that may have to grow with it."""
    arrays = case.arrays
    every = [(i, axis) for i, array in enumerate(arrays) for axis in range(-array.ndim, 0)]
    sizes = {(i, axis): arrays[i].shape[axis] for i, axis in every}
    own = [each for each in reversed(every) if each[0] == 0]
    new = [each for each in every if sizes[each] not in arrays[0].shape]
    for i, axis in [*own, *new][: 1 if subject.elementwise else 3]:
        alike = [each for each in every if sizes[each] == sizes[i, axis]]
        aligned = [each for each in alike if each[1] == axis]
        leading = [(j, a) for j, a in alike if a + arrays[j].ndim == axis + arrays[i].ndim]
        options = sorted(
            dict.fromkeys(map(tuple, [aligned, leading, alike, [(i, axis)]])), key=len, reverse=True
        )
        # Repeating both the rows and the columns of a sample would make it singular.
        yield [each for each in options if subject.generated or len(dict(each)) == len(each)]


def _climb(
    subject: Subject, case: Case, axes: _Axes, limit: int, also: _Work | None
) -> Case | None:
    """Small steps come first, since the cost may grow very fast."""
    reached = None
    for size in (size for size in _SIZES if size <= limit):
        larger = _stretched(subject, case, axes, size)
        start = time.process_time()
        results = subject.propose(larger)
        seconds = time.process_time() - start
        if results is None:
            break
        reached = larger
        elements = sum(array.size for array in (*larger.arrays, *results))
        if elements > _MOST_ELEMENTS or (seconds > _MOST_SECONDS and _is_slow(subject, larger)):
            break
        if also and _seconds(also, subject, larger) > _MOST_SECONDS_ALSO:
            break
    return reached


def _is_slow(subject: Subject, case: Case) -> bool:
    """A second opinion, since a first call may have had to import or compile something."""
    return _seconds(Subject.attempt, subject, case) > _MOST_SECONDS


def _seconds(work: _Work, subject: Subject, case: Case) -> float:
    start = time.process_time()
    work(subject, case)
    return time.process_time() - start


def _stretched(subject: Subject, case: Case, axes: _Axes, size: int) -> Case:
    arrays, rng = case.arrays, np.random.default_rng(size)
    for i, axis in axes:  # neighbours are repeated, so sorted data stays sorted
        arrays[i] = arrays[i].take(np.arange(size) * arrays[i].shape[axis] // size, axis)
    for i in dict(axes) if subject.generated else ():
        values = case.arrays[i].ravel()
        arrays[i] = values[rng.integers(0, values.size, arrays[i].shape)]
        if arrays[i].dtype.kind in "fc":  # between two ordinary values, so that none are tied
            share = rng.random(arrays[i].shape) / 4
            arrays[i] += (share * (np.roll(arrays[i], 1) + values.mean() - 2 * arrays[i])).astype(
                arrays[i].dtype
            )
    return case.with_arrays(arrays)
