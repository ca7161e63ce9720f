"""The check `large`: long axes, on which a kernel takes other paths, such as a loop over blocks."""

from __future__ import annotations

import bisect
import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import NDArray, kind
from . import closeness, eager, keywords, stress
from .case import Case
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Inconclusive, expect_same

# Primes, so that no block divides them, which leave at least 3 over from a power of two.
_SIZES = (11, 19, 43, 131, 263, 1031, 4099, 16411, 65539)
LONGEST = _SIZES[-1]
LONGEST_ELSEWHERE = 4099  # for what is slower than a call on NumPy
_MOST_ELEMENTS = 1 << 17
_MOST_SECONDS = 0.004
_MOST_SECONDS_ALSO = 0.02

# For each axis that grows, the position of its array and its own.
_Axes = Sequence[tuple[int, int]]
_Work = Callable[[Subject, Case], object]


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey, 6 if subject.elementwise else 2):
        yield from grown(subject, start, LONGEST)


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


def check(subject: Subject, case: Case) -> None:
    if subject.attempt(case) is None:
        raise Inconclusive("it refuses large arrays")
    results = subject.reference(case)
    if not any(array.ndim and array.size for array in case.arrays):
        raise Inapplicable("it takes no array with an axis")
    expect_same("a second call", subject.call(case), results, case.arrays)
    if subject.op.random:
        raise Inapplicable("the draw decides what an element's place does to it")
    _expect_any_order(subject, keywords.along(subject.op, case, -1))
    _expect_whole_axis(subject, case)


def _expect_any_order(subject: Subject, case: Case) -> None:
    """Items that are declared independent give the same wherever they lie."""
    if not isinstance(subject.op.shape, str | model.Signature):
        return
    results = subject.reference(case)
    ranks, kept = eager.leading_ranks(subject, case, len(results))
    rank = max(ranks)

    def reverse(array: NDArray, rank: int) -> NDArray:
        return np.flip(array, tuple(range(rank))).copy()

    if rank and kept:
        backwards = subject.call(case, map(reverse, case.arrays, ranks))
        found, expected = [reverse(backwards[i], rank) for i in kept], [results[i] for i in kept]
        what = "with its independent items in reverse order"
        closeness.expect_shapes(what, found, expected)
        expect_same(what, found, expected, case.arrays)
        if np.prod(expected[0].shape[:rank]) > 1:
            eager.independence(subject, case)


def _expect_whole_axis(subject: Subject, case: Case) -> None:
    """The end of the longest axis is not ignored merely because it does not fill a block."""
    size = max(n for array in case.arrays for n in array.shape)

    def cut(length: int) -> Case:
        return case.with_arrays(
            array[(*(slice(length if n == size else None) for n in array.shape), ...)]
            for array in case.arrays
        )

    def matters(index: int, length: int = size) -> bool:
        return _has_influence(subject, cut(length), index, length)

    if size < _SIZES[0] or matters(size - 1) or matters(size - 2):
        return
    start = size // 2
    used = start + bisect.bisect(range(start, size), False, key=lambda index: not matters(index))
    if (used % 4 and used % 10) or not all(matters(used - back, used) for back in (1, 2)):
        return
    # Pooling drops a tail by design, and shows that in the sizes of its results.
    shapes = [subject.attempt(cut(length)) for length in (size, used, used // 2)]
    whole, part, half = ([n for y in each or () for n in y.shape] for each in shapes)
    if used > start and len(whole) == len(part) == len(half):
        triples = zip(whole, part, half, strict=True)
        if all(a == b == c or (a - b) % (size - used) == 0 < a - b for a, b, c in triples):
            raise Failure(
                f"along an axis of {size} elements, the last {size - used} have no effect on the "
                f"results, although every one of {used} has: a loop over blocks drops its tail"
            )


def _has_influence(subject: Subject, case: Case, index: int, size: int) -> bool:
    """Whether any other values at this index change the results, or are refused."""
    before = subject.attempt(case)
    for choose in (np.max, np.min):
        arrays = case.copy().arrays
        for i, array in enumerate(arrays):
            value = choose(array)
            if kind(array.dtype) in "fc":
                beyond = np.asarray(value + (value - array.mean()) * 8).astype(array.dtype)
                value = beyond if subject.is_in_domain(case, i, beyond) else value
            for axis in (axis for axis, n in enumerate(array.shape) if n == size):
                np.moveaxis(array, axis, 0)[index] = value
        after = subject.attempt(case.with_arrays(arrays))
        if before is None or after is None:
            return True
        if [y.tobytes() for y in before] != [y.tobytes() for y in after]:
            return True
    return False
