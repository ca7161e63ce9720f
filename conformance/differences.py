"""Gradients and forward mode against finite differences.

Each difference comes with a bound on its own error, which is large at a kink, a jump or a pole.
A gradient is wrong only where two step sizes agree with each other and not with it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..runtime.core.dtypes import NDArray
from . import derivatives
from .case import Case
from .derivatives import Derivative, Function
from .subject import Subject
from .verdicts import Failure, Inconclusive, Skip, coarsest, expect_same


class _Precision(NamedTuple):
    steps: tuple[float, ...]
    tolerance: float


# By the bits of the coarsest float. The steps are powers of two, so that adding them is exact.
_PRECISIONS = {
    64: _Precision((2**-14, 2**-10, 2**-18, 2**-8, 2**-22), 1e-4),
    32: _Precision((2**-7, 2**-5, 2**-9, 2**-11), 1e-3),
}
# A difference confirms a gradient only if it could have shown an error of 1%.
_SHARP = 2e-3
# How many elements are tried before a case is called inconclusive.
_FEWEST_TRIES = 8
# Beyond these sizes of the inputs, by the bits of the coarsest float, rounding hides the slope.
_FURTHEST = {64: 1024, 32: 32}


class _Claim(NamedTuple):
    """What a rule says of the weighted sum of the results, to be tried at so many `elements`.

    `slope` takes an array's position, an index into it, and a direction: 1 or 1j. A `reach` is
    the size of inputs that are far from zero, where a function need not change any more slowly.
    """

    name: str
    elements: int
    slope: Callable[[int, tuple[int, ...], complex], float]
    surrogates: set[str]
    reach: float = 0


class _Estimate(NamedTuple):
    slope: float
    error: float
    rounding: float  # the part of the error that no smoothness removes


def first_order(subject: Subject, case: Case) -> None:
    """Tensors give the same results as arrays, and gradients that are their derivatives."""
    derivative = derivatives.first_derivative(subject, case)
    expect_same("on tensors", derivative.results, subject.reference(case), case.arrays)
    claim = _reverse(subject, derivative, "gradient", 64)
    _compare(subject, case, claim, derivative, functools.partial(subject.call, case))


def second_order(subject: Subject, case: Case) -> None:
    """The gradient's own gradient is its derivative."""
    derivative = derivatives.second_derivative(subject, case)
    first = derivatives.first_derivative(subject, case)
    if not first.finite:
        raise Inconclusive("its results are not finite; give it a `domain`")
    claim = _reverse(subject, derivative, "second derivative", 8)
    _compare(subject, case, claim, derivative, derivatives.gradients_at(subject, case))


def far_from_zero(subject: Subject, case: Case) -> None:
    """The derivatives are right on large values too, where a formula may miss a branch."""
    derivative = derivatives.first_derivative(subject, case)
    reach = max(float(np.abs(case.arrays[i]).max(initial=0)) for i in [0, *derivative.positions])
    if not 1 < reach <= _FURTHEST.get(coarsest([*case.arrays, *derivative.results]).bits, 0):
        return
    elements, function = 24 if subject.elementwise else 3, functools.partial(subject.call, case)
    claims = [(_reverse(subject, derivative, "gradient", elements), derivative)]
    if subject.op.jvp:  # a derived rule has the gradient's branches
        forward = derivatives.forward_derivative(subject, case).derivative
        claims.append((_forward(subject, case, forward, elements), forward))
    for claim, each in claims:
        with contextlib.suppress(Skip):
            _compare(subject, case, claim._replace(reach=reach), each, function)


def _forward(subject: Subject, case: Case, derivative: Derivative, elements: int) -> _Claim:
    def slope(position: int, index: tuple[int, ...], direction: complex) -> float:
        # Not 1, which would hide a rule that is not linear in the tangent.
        tangent, size = np.zeros_like(case.arrays[position]), -2
        tangent[index] = size * direction
        pushed = derivatives.push(subject, case, {position: tangent})
        # A tangent of zero gives NaN where another element's slope is infinite.
        pushed = [np.where(np.isfinite(each), each, 0) for each in pushed]
        return derivatives.inner(derivative.weights, pushed) / size

    surrogates = derivatives.surrogate_inputs(subject.op, subject.registry, forward=True)
    return _Claim("forward derivative", elements, slope, surrogates)


def forward_mode(subject: Subject, case: Case) -> None:
    """Tangents are derivatives, for each element alone and for all inputs together."""
    forward = derivatives.forward_derivative(subject, case)
    derivative = forward.derivative
    # A derived rule needs few elements, since it must also transpose the gradient.
    claim = _forward(subject, case, derivative, 64 if subject.op.jvp else 2)
    try:
        _compare(subject, case, claim, derivative, functools.partial(subject.call, case))
    except Skip:
        _expect_transpose(subject, case, forward)
        raise
    _expect_transpose(subject, case, forward)


def _expect_transpose(subject: Subject, case: Case, forward: derivatives.Forward) -> None:
    op, first = subject.op, derivatives.first_derivative(subject, case)
    if first.positions != list(forward.tangents) or not first.positions:
        return
    # Where two rules were written, they may differ at a kink, or one may be a surrogate.
    noted = (derivatives.surrogate_inputs(op, subject.registry, forward=f) for f in (False, True))
    if (op.jvp or not op.formulas) and (case.ties or any(noted)):
        return
    found = derivatives.inner(first.weights, forward.pushed)
    wanted = derivatives.inner(list(forward.tangents.values()), first.gradients)
    size = derivatives.inner(*[[np.abs(gradient) for gradient in first.gradients]] * 2) ** 0.5
    precision = _PRECISIONS.get(coarsest([*first.arrays, *first.results]).bits)
    if precision and first.finite and abs(found - wanted) > precision.tolerance * (size + 1):
        raise Failure(
            "forward mode and the gradient disagree when all elements move:\n"
            f"for a weighted sum of the results they give {found:.6g} and {wanted:.6g}"
        )


def _reverse(subject: Subject, derivative: Derivative, name: str, elements: int) -> _Claim:
    gradients = dict(zip(derivative.positions, derivative.gradients, strict=True))

    def slope(position: int, index: tuple[int, ...], direction: complex) -> float:
        value = complex(gradients[position][index])
        return value.imag if direction.imag else value.real

    return _Claim(name, elements, slope, derivatives.surrogate_inputs(subject.op, subject.registry))


def _compare(
    subject: Subject, case: Case, claim: _Claim, derivative: Derivative, function: Function
) -> None:
    surrogates = claim.surrogates
    names = {i: subject.name_of(case, i) for i in derivative.positions}
    unsettled = [
        name
        for position, name in names.items()
        if name not in surrogates
        and (case.ties or not _confirm(claim, name, derivative, function, position))
    ]
    if unsettled:
        problem = f"finite differences for {', '.join(unsettled)} settle nowhere"
        raise Inconclusive(f"{problem}; give it a `domain` in which it is finite and smooth")
    if declared := surrogates.intersection(names.values()):
        reason = derivatives.as_surrogate(declared)
        raise Skip(reason, partial=not surrogates.issuperset(names.values()))
    derivative.report_missing()


def _confirm(
    claim: _Claim, name: str, derivative: Derivative, function: Function, position: int
) -> bool:
    """Whether finite differences bear out the claim at some elements. Fails on a wrong one."""
    info = coarsest([*derivative.arrays, *derivative.results])
    weighed = any(weight is not None and weight.any() for weight in derivative.weights)
    if info.bits not in _PRECISIONS or not weighed:
        return False
    steps, tolerance = _PRECISIONS[info.bits]
    if claim.reach:  # the finest first, since long steps may span many stairs and find a slope
        steps = tuple(sorted(steps))
    array, probe = derivative.arrays[position], _Probe(derivative, function, position, claim.reach)
    sizes = np.abs(array[np.isfinite(array)])
    typical = float(np.median(sizes)) if sizes.any() else 1.0
    confirmed = False
    directions = (1, 1j) if array.dtype.kind == "c" else (1,)
    moves = itertools.product(np.random.default_rng(0).permutation(array.size), directions)
    for tried, (flat, direction) in enumerate(moves):
        if tried >= claim.elements and (confirmed or tried >= _FEWEST_TRIES):
            break
        index = tuple(map(int, np.unravel_index(flat, array.shape)))
        value, exact = array[index].item(), claim.slope(position, index, direction)
        # Zero times a result that is not finite spreads NaN through a gradient that is right.
        if not np.isfinite(value) or not (math.isfinite(exact) or derivative.finite):
            continue
        scale = 2.0 ** math.frexp(max(abs(value), typical / 2) or 1.0)[1] / 2
        scale = min(scale, 2) if claim.reach else scale
        estimates = (probe.estimate(index, direction * scale * step, info.eps) for step in steps)
        if claim.reach:  # only the sharp ones, since a fast wave can fool two steps alike
            estimates = (e for e in estimates if e.error <= _SHARP * abs(e.slope) + 4 * e.rounding)
        verdict = _judge(exact, estimates, tolerance)
        if isinstance(verdict, _Estimate):
            hint = "" if verdict.slope else _FLAT_HINT
            part = " along the imaginary axis" if direction.imag else ""
            raise Failure(
                f"the {claim.name} for {name} is wrong{part} at index {index}, "
                f"where the input is {value:.6g}:\n"
                f"for a weighted sum of the results it is {exact:.6g}, "
                f"but finite differences give {verdict.slope:.6g}{hint}"
            )
        confirmed |= verdict
    return confirmed


_FLAT_HINT = ". If that is meant, declare `surrogate=True`"


def _judge(exact: float, estimates: Iterator[_Estimate], tolerance: float) -> bool | _Estimate:
    """Whether the estimates confirm `exact`; or the one that refutes it."""
    dissenting: list[float] = []
    for estimate in estimates:
        slope, error, rounding = estimate
        if not math.isfinite(error):
            continue
        gap = abs(slope - exact) if math.isfinite(exact) else math.inf
        margin = tolerance * abs(slope)
        if gap <= margin + error and error <= _SHARP * abs(slope):
            return True
        if max(abs(slope), abs(exact)) <= rounding and error <= 4 * rounding:
            return True
        if gap > margin + 4 * error and (gap < math.inf or error <= _SHARP * abs(slope) + rounding):
            if any(
                abs(slope - other) <= min(gap, abs(slope)) / 4 + rounding for other in dissenting
            ):
                return estimate
            dissenting.append(slope)
    return False


class _Probe:
    """The weighted sum of the results, as one element of one array moves."""

    def __init__(
        self, derivative: Derivative, function: Function, position: int, reach: float
    ) -> None:
        self.hidden = 1 + reach**2  # the size of terms that may cancel inside the function
        self.function: Callable[[list[NDArray]], list[NDArray]] = function
        self.arrays = derivative.arrays
        self.position = position
        self.shapes = [result.shape for result in derivative.results]
        self.kept = {
            i: weight.dtype.kind == "c"
            for i, weight in enumerate(derivative.weights)
            if weight is not None
        }
        weights = self.flatten(derivative.weights)
        self.counted = weights != 0
        self.weights = weights[self.counted]
        self.centre = self.flatten(derivative.results)[self.counted]

    def flatten(self, arrays: list[Any]) -> NDArray:
        """Each complex value becomes two reals."""
        parts = [
            [arrays[i].real, arrays[i].imag] if is_complex else arrays[i]
            for i, is_complex in self.kept.items()
        ]
        return np.concatenate(parts, axis=None, dtype=float)

    def change(self, index: tuple[int, ...], offset: complex) -> NDArray:
        arrays = [array.copy() for array in self.arrays]
        arrays[self.position][index] += offset
        try:
            results = self.function(arrays)
        except (ValueError, ArithmeticError, AssertionError):  # the step left the domain
            return np.full(self.centre.shape, np.nan)
        if [result.shape for result in results] != self.shapes:
            return np.full(self.centre.shape, np.nan)
        return self.flatten(results)[self.counted] - self.centre  # type: ignore[no-any-return]

    def estimate(self, index: tuple[int, ...], move: complex, eps: float) -> _Estimate:
        step = abs(move)
        changes = np.array([self.change(index, times * move) for times in (1, -1, 2, -2)])
        up, down, far_up, far_down = (changes @ self.weights).tolist()
        near, far = (up - down) / (2 * step), (far_up - far_down) / (4 * step)
        # Central differences agree on a kink itself. What is left of the even part shows it.
        kink = abs(2 * (up + down) - (far_up + far_down) / 2) / step
        moved = changes.any(axis=0)
        sizes = np.abs(self.centre * self.weights)
        size = math.hypot(*sizes[moved]) if moved.any() else float(sizes.max())
        rounding = 2 * eps * (size + self.hidden) / step
        return _Estimate((4 * near - far) / 3, abs(near - far) + kink + rounding, rounding)
