"""The check `large`: long axes, on which a kernel takes other paths, such as a loop over blocks."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import NDArray, kind
from . import closeness, eager, keywords, references, sizes, stress
from .case import Case
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Inconclusive, expect_same


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey, 6 if subject.elementwise else 2):
        yield from sizes.grown(subject, start, sizes.LONGEST)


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
    try:
        _expect_whole_axis(subject, case)
    except Failure:
        # A total over whole frames, as in Welch's method, drops a tail by design.
        if not references.vouches_for(subject, case, results):
            raise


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

    if size < sizes.SHORTEST or matters(size - 1) or matters(size - 2):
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
                f"results, although every one of {used} has: a loop over blocks drops its tail; "
                "if that is meant, give it a `reference`"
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
