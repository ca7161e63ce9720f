"""Calls beyond the ordinary ones: large, tiny and tied values, NaN and inf, and other precisions.

Each is a central call with other data, which stays within any declared `domain`. An author's
samples may have a structure, such as being sorted, so their data is only scaled, or changed at
one element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..runtime.core.dtypes import DType, NDArray, is_accepted, kind
from .case import Case, Tier
from .knobs import dtype_groups
from .subject import Subject
from .survey import Survey
from .verdicts import bfloat16

# Beyond 89 `exp` overflows in float32, and beyond 710 in float64. No square overflows in either.
LARGE = (8.0, 32.0, 128.0, 1024.0, 8192.0)
TINY = (2.0**-12, 2.0**-26)
_SPECIAL = (math.nan, math.inf, -math.inf)
_ROUND = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0)
_ELEMENTS = 24


def central(subject: Subject, survey: Survey, most: int = 6) -> list[Case]:
    """The typical call and those for each choice. `--thorough` allows twice as many."""
    found: dict[str, Case] = {}
    for case in survey.working:
        usable = not case.ties and all(array.size for array in case.arrays)
        if case.arrays and usable and case.tier <= Tier.CHOICE:
            given = [each is None for each in case.inputs]
            found.setdefault(repr((given, case.fields, subject.generated or id(case))), case)
    return [*found.values()][: most * (1 + subject.thorough)]


def floats(subject: Subject, case: Case) -> list[int]:
    """The positions of the floating arrays whose data is read."""
    return [
        i
        for i, (array, owner) in enumerate(zip(case.arrays, case.owners, strict=True))
        if kind(array.dtype) in "fc" and not subject.input_at(owner).shape_only
    ]


def declares(subject: Subject, dtype: DType, *, by_name: bool = False) -> bool:
    groups = [accepts for _, accepts in dtype_groups(subject.op) if accepts]
    return any(dtype.name in each if by_name else is_accepted(dtype, each) for each in groups)


def halves(subject: Subject) -> list[DType]:
    """The 16-bit floats that it declares. bfloat16 must be named, unless the run is thorough."""
    named = any("bfloat16" in group.accepts for group in subject.op.dtypes)
    found = np.dtype("float16"), bfloat16() if named or subject.thorough else None
    return [each for each in found if each is not None and declares(subject, each)]


def in_precision(subject: Subject, case: Case, dtype: DType | str) -> Case | None:
    """The case with its real floats in `dtype`, if the declaration allows that."""
    dtype = np.dtype(dtype)
    accepted = {name: each for names, each in dtype_groups(subject.op) for name in names}
    changed = case
    for i in floats(subject, case):
        accepts = accepted.get(subject.name_of(case, i)) or ["any"]
        if kind(case.arrays[i].dtype) == "f" and is_accepted(dtype, accepts):
            changed = changed.with_array(i, case.arrays[i].astype(dtype))
    return None if changed is case else changed


def precisions(subject: Subject, case: Case) -> Iterator[Case]:
    """The case, in float32 too, and in each 16-bit float that `dtypes` names."""
    yield case
    named = (each for each in halves(subject) if declares(subject, each, by_name=True))
    for dtype in [np.dtype("float32"), *named]:
        other = in_precision(subject, case, dtype)
        if other and other.describe() != case.describe() and subject.propose(other) is not None:
            yield other


def at_scale(subject: Subject, case: Case, scale: float, sign: int = 0) -> Case | None:
    """With values up to `scale`: all of one `sign`, or else of both and among ordinary ones."""
    rng = np.random.default_rng(abs(math.frexp(scale)[1]))
    if not subject.generated:
        return _refill(subject, case, lambda i, array: array * scale) if not sign else None

    def draw(i: int, array: NDArray) -> NDArray:
        signs = sign or rng.choice([-1, 1], array.shape)
        shares = np.asarray(rng.uniform(0.75 if sign else 0.5, 1, array.shape))
        values = (shares.round(4) * scale) * signs
        if array.dtype.kind == "c":
            values = values + 1j * array.imag
        if domain := subject.input_at(case.owners[i]).domain:
            low, high = domain  # near its ends, in place of the values beyond them
            margin = (high - low) * rng.uniform(0.5, 1, array.shape) / max(scale, 1 / scale)
            near = np.where(values.real > 0, high - margin, low + margin)
            values = np.where((low < values.real) & (values.real < high), values, near)
        ordinary = rng.permutation(array.size).reshape(array.shape) % 3 == 1
        return values if sign else np.where(ordinary, array, values)

    return _refill(subject, _spread_out(subject, case, _ELEMENTS), draw)


def scaled(subject: Subject, case: Case, scales: Sequence[float]) -> Iterator[Case]:
    """Elements that depend on each other also get values that are all of one sign."""
    largest = 1024 if any(array.dtype == "float16" for array in case.arrays) else math.inf
    for scale, sign in itertools.product(scales, (0,) if subject.elementwise else (0, 1, -1)):
        if scale <= largest and scale * largest >= 1:
            yield from filter(None, [at_scale(subject, case, scale, sign)])


def offset(subject: Subject, case: Case) -> Case | None:
    """Values that are large beside their differences, on which a careless formula cancels."""
    return _refill(subject, case, lambda i, array: array + 8192) if subject.generated else None


def special(subject: Subject, case: Case) -> Iterator[Case]:
    """With NaN and inf, which lie in no declared domain."""
    free = [i for i in floats(subject, case) if not subject.input_at(case.owners[i]).domain]
    if free and subject.elementwise and subject.generated:
        yield from filter(None, [_on_grid(subject, case, (*_SPECIAL, 0.0, 1.5, -2.0))])
        return
    for i, value in itertools.product(free[:3], _SPECIAL):
        for place in dict.fromkeys([case.arrays[i].size // 2, 0][: 1 + math.isnan(value)]):
            yield _with_element(case, i, place, value)


def tied(subject: Subject, case: Case) -> Iterator[Case]:
    """With zeros, round numbers and equal values, where kinks and hidden divisions lie."""
    positions = floats(subject, case)
    if subject.elementwise and subject.generated:
        given = [value for value in case.fields.values() if type(value) is float]
        values = dict.fromkeys([*_ROUND, *given, *(-value for value in given)])
        yield from filter(None, [_on_grid(subject, case, list(values))])
        return
    for i in positions[:3]:
        array = case.arrays[i]
        if subject.is_in_domain(case, i, np.zeros(())):
            yield _with_element(case, i, array.size // 2, 0)
    if subject.generated:
        rng = np.random.default_rng(0)
        fills: list[Callable[[int, NDArray], NDArray]] = [
            lambda i, array: np.zeros(array.shape),
            lambda i, array: np.ones(array.shape),
            lambda i, array: rng.choice(_ROUND[:3], array.shape),
            lambda i, array: np.full(array.shape, array.flat[0]),
        ]
        yield from filter(None, (_refill(subject, case, fill) for fill in fills))


def integer_ends(subject: Subject, case: Case) -> Case | None:
    """With the least and the greatest values of each integer dtype, or of the `domain`."""
    rng, changed = np.random.default_rng(0), _spread_out(subject, case, 64)
    positions = [i for i, array in enumerate(case.arrays) if array.dtype.kind in "iu"]
    for order, i in enumerate(positions):
        array, info = changed.arrays[i], np.iinfo(case.arrays[i].dtype)
        domain = subject.input_at(case.owners[i]).domain or (info.min, info.max + 1)
        low, high = max(math.ceil(domain[0]), info.min), min(math.ceil(domain[1]) - 1, info.max)
        ends = [low, high, low + 1, high - 1, -1, 1, 2, high // 2 + 1]
        values = np.array([n for n in ends if low <= n <= high] or [array.flat[0]], array.dtype)
        picks = np.arange(array.size).reshape(array.shape) // len(values) ** order
        if not subject.elementwise or order > 1:
            picks = rng.integers(0, 4, array.shape)
        changed = changed.with_array(i, values[picks % len(values)])
    return changed if positions and subject.generated else None


def _on_grid(subject: Subject, case: Case, values: Sequence[float]) -> Case | None:
    """For an element-wise operator: each combination of the values, for up to three inputs."""
    positions = floats(subject, case)
    count = len(values) ** min(len(positions), 3)
    picks = np.arange(count)

    def draw(i: int, array: NDArray) -> NDArray:
        digits = picks // len(values) ** (positions.index(i) % 3) % len(values)
        return np.asarray(np.take(values, digits))

    return _refill(subject, _spread_out(subject, case, count), draw)


def _spread_out(subject: Subject, case: Case, count: int) -> Case:
    """An element-wise call on vectors of `count` elements; any other call as it is."""
    if not (subject.elementwise and subject.generated):
        return case
    return case.with_arrays(np.resize(array, count) for array in case.arrays)


def _refill(subject: Subject, case: Case, draw: Callable[[int, NDArray], NDArray]) -> Case | None:
    """With new floats, where they are in the domain. None if that changes nothing."""
    changed = case
    for i in floats(subject, case):
        array = case.arrays[i]
        values = np.asarray(draw(i, array)).astype(array.dtype)
        inside = subject.is_in_domain(case, i, values)
        values = np.where(inside if subject.generated else inside.all(), values, array)
        if values.tobytes() != array.tobytes():
            changed = changed.with_array(i, values)
    return None if changed is case else replace(changed, ties=False)


def _with_element(case: Case, position: int, place: int, value: float) -> Case:
    array = case.arrays[position].copy()
    array.flat[place] = value
    return case.with_array(position, array)
