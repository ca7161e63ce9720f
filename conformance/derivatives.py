"""opdsl's own derivatives for a case, to set finite differences and the frameworks against.

Complex values count as pairs of reals, which is PyTorch's convention for gradients.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ..dsl import model
from ..runtime import GradError, NoKernelError, Tensor, grad, jvp
from ..runtime.core.dtypes import NDArray
from ..runtime.errors import ComplexGradientError, NoFormulaError, NoForwardError
from ..runtime.utility.gradients import virtual_loss
from .case import Case
from .subject import Subject
from .verdicts import Inapplicable, Skip

Function: TypeAlias = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Derivative:
    """The gradient of a weighted sum of the `results`, for the arrays at `positions`.

    A result that has no gradient has no weight. `missing` says why another array has none.
    """

    arrays: list[NDArray]
    results: list[NDArray]
    weights: list[NDArray | None]
    positions: list[int]
    gradients: list[NDArray]
    missing: dict[int, str]

    @property
    def finite(self) -> bool:
        pairs = zip(self.results, self.weights, strict=True)
        return all(weight is None or np.isfinite(result).all() for result, weight in pairs)

    def report_missing(self) -> None:
        if self.missing:
            reasons = dict.fromkeys(self.missing.values())
            raise Skip("; ".join(reasons), partial=bool(self.positions))


@dataclass(frozen=True)
class Forward:
    """The results' tangents `pushed`, for the `tangents` of the arrays, by position.

    `derivative` has the weights, and says which arrays have forward mode. It has no gradients.
    """

    derivative: Derivative
    tangents: dict[int, NDArray]
    pushed: list[NDArray]


def inner(left: Sequence[NDArray | None], right: Sequence[NDArray]) -> float:
    """The weighted sum of `right`, leaving out what has no weight in `left`."""
    pairs = [(a, b) for a, b in zip(left, right, strict=True) if a is not None]
    return sum(float(np.vdot(a[a != 0].astype(complex), b[a != 0]).real) for a, b in pairs)


def weighted_gradients(
    results: Sequence[Any], weights: Sequence[NDArray | None], wrt: list[Any], **options: bool
) -> list[Any]:
    """For tensors and vars alike."""
    pairs = [(y, weight) for y, weight in zip(results, weights, strict=True) if weight is not None]
    return grad(virtual_loss(*zip(*pairs, strict=True)), wrt, **options)


def seeded_like(arrays: Sequence[NDArray], seed: int) -> list[NDArray]:
    """Values of both signs, and none so small that it could hide a fault."""
    rng = np.random.default_rng(seed)

    def draw(like: NDArray) -> NDArray:
        return np.asarray(rng.uniform(0.5, 1.5, like.shape) * rng.choice([-1, 1], like.shape))

    return [
        np.asarray(draw(a) + 1j * draw(a) if a.dtype.kind == "c" else draw(a), a.dtype)
        for a in arrays
    ]


@functools.lru_cache(maxsize=256)
def first_derivative(subject: Subject, case: Case) -> Derivative:
    excluded = {n for f in subject.op.formulas or () if f.code is None for n in f.inputs}
    candidates = [
        position
        for position, owner in enumerate(case.owners)
        for input in [subject.input_at(owner)]
        if case.arrays[position].dtype.kind in "fc"
        and not (input.shape_only or input.name in excluded)
    ]
    if not candidates or all(y.dtype.kind not in "fc" for y in subject.reference(case)):
        raise Inapplicable("it has no differentiable input and result")
    first = _differentiate(functools.partial(subject.call, case), case.arrays, candidates, order=1)
    if case.is_complex and case.incidental and not (first.positions or subject.op.complex_grad):
        raise Inapplicable("it declares neither complex values nor their gradient")
    return first


@functools.lru_cache(maxsize=256)
def forward_derivative(subject: Subject, case: Case) -> Forward:
    first = first_derivative(subject, case)
    seeded = seeded_like(case.arrays, 3)
    tangents = {i: seeded[i] for i in sorted([*first.positions, *first.missing])}
    missing = {}
    try:
        pushed = push(subject, case, tangents)
    except (GradError, NoKernelError):
        for position in list(tangents):
            try:
                push(subject, case, {position: tangents[position]})
            except (GradError, NoKernelError) as error:
                missing[position] = _why_missing(error)
                del tangents[position]
        pushed = push(subject, case, tangents) if tangents else []
    derivative = replace(first, positions=list(tangents), gradients=[], missing=missing)
    return Forward(derivative, tangents, pushed)


def push(subject: Subject, case: Case, tangents: Mapping[int, NDArray]) -> list[NDArray]:
    """The results' tangents. An array that is given none stays constant."""
    arrays = as_tensors(case.arrays, ())
    directions = [tangents.get(position) for position in range(len(arrays))]
    return as_numpy(jvp(lambda *xs: subject.call(case, xs), arrays, directions)[1])


def gradient_function(subject: Subject, case: Case, *, create_graph: bool) -> Function:
    """The first derivative, as a function of tensors."""
    first = first_derivative(subject, case)

    def gradients(tensors: Sequence[Tensor]) -> list[Any]:
        wrt = [tensors[position] for position in first.positions]
        results = subject.call(case, tensors)
        return weighted_gradients(results, first.weights, wrt, create_graph=create_graph)

    return gradients


def gradients_at(subject: Subject, case: Case) -> Callable[[Iterable[NDArray]], list[NDArray]]:
    """The first derivative, as a function of other arrays than the case's own."""
    positions = first_derivative(subject, case).positions
    gradients = gradient_function(subject, case, create_graph=False)
    return lambda arrays: as_numpy(gradients(as_tensors(list(arrays), positions)))


def where_finite(subject: Subject, derivative: Derivative) -> NDArray | bool | None:
    """Which elements' gradients no infinite result can have spoilt; None if that is not known."""
    if derivative.finite:
        return True
    shapes = {array.shape for array in (*derivative.arrays, *derivative.results)}
    if not subject.elementwise or len(shapes) > 1:
        return None
    return np.asarray(np.all([np.isfinite(y) for y in derivative.results], axis=0))


@functools.lru_cache(maxsize=256)
def second_derivative(subject: Subject, case: Case) -> Derivative:
    first = first_derivative(subject, case)
    if not first.positions:
        raise Inapplicable("it has no first derivative")
    function = gradient_function(subject, case, create_graph=True)
    return _differentiate(function, case.arrays, first.positions, order=2)


def as_tensors(arrays: Sequence[NDArray], positions: Sequence[int]) -> list[Tensor]:
    return [Tensor(array, requires_grad=i in positions) for i, array in enumerate(arrays)]


def as_numpy(values: Sequence[Any]) -> list[NDArray]:
    return [value.numpy() if isinstance(value, Tensor) else value for value in values]


def _differentiate(
    function: Function, arrays: list[NDArray], candidates: list[int], *, order: int
) -> Derivative:
    tensors = as_tensors(arrays, candidates)
    outputs = function(tensors)
    results = as_numpy(outputs)
    weights = [
        np.where(np.isfinite(result), weight, 0).astype(result.dtype)
        # A gradient that has no history claims to be constant, and is held to that.
        if result.dtype.kind in "fc" and (order == 2 or getattr(output, "requires_grad", False))
        else None
        for output, result, weight in zip(
            outputs, results, seeded_like(results, order), strict=True
        )
    ]
    if all(weight is None for weight in weights):
        raise Inapplicable("no result has a gradient")
    found, missing = {}, {}
    for position in candidates:
        try:
            (found[position],) = weighted_gradients(outputs, weights, [tensors[position]])
        except (GradError, NoKernelError) as error:
            missing[position] = _why_missing(error)
    return Derivative(arrays, results, weights, list(found), as_numpy([*found.values()]), missing)


def _why_missing(error: Exception) -> str:
    """The reason for a gradient that is not offered. One that is broken raises again."""
    if isinstance(error, NoFormulaError):
        return f"{error.args[-2]} lacks a gradient formula"  # the innermost operator named
    if isinstance(error, NoKernelError | ComplexGradientError | NoForwardError):
        return str(error)
    raise error


_SURROGATE = re.compile(r"surrogate|straight[- ]through")
_CLAUSE_END = re.compile(r"[.,;:()\N{EM DASH}]| -+ |\b(?:but|so|hence|therefore|thus|because)\b")
_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not?|non|nor|neither|never|without|unlike|than|instead of|avoids?)|n't)\b"
    r"(?:[\s-]+(?:an?|any|the|just|merely|only|some|mere|for|of|or|kind|sort|really|be|us\w+|need\w*"
    r"|requir\w+|surrogate|straight|through|estimator|gradient|approximat\w+|smooth\w*))*[\s*`\"'-]*$"
)
_DENIED_AFTER = re.compile(r"(?:\bnot|n't|\bnever) (?:needed|used|required|necessary)|unnecessary")


def _calls_it_a_surrogate(note: model.Text | None) -> bool:
    """A note says so in place of `surrogate=`, unless it names the word only to deny it."""
    return any(
        not _DENIED_BEFORE.search(clause[: word.start()])
        and not _DENIED_AFTER.search(clause[word.end() :])
        for clause in _CLAUSE_END.split(note.value.lower() if note else "")
        for word in _SURROGATE.finditer(clause)
    )


def as_surrogate(names: Iterable[str]) -> str:
    return f"the gradient for {', '.join(sorted(names))} is a surrogate, not the derivative"


def surrogate_inputs(
    op: model.Operator, registry: model.Registry, *, forward: bool = False
) -> set[str]:
    """The inputs whose gradient, or `forward` rule, is declared not to be the derivative.

    A raw operator may also inherit that from an operator that it calls.
    """
    if forward and op.jvp:
        noted = any(_calls_it_a_surrogate(formula.note) for formula in op.jvp)
        return {*op.surrogate, *(input.name for input in op.inputs if noted)}
    if not op.raw or op.surrogate:
        formulas = [each for each in op.formulas or () if _calls_it_a_surrogate(each.note)]
        return {*op.surrogate, *(name for each in formulas for name in each.inputs)}
    reached, pending = {op.name}, [op]
    while pending:
        each = pending.pop()
        described = each.raw and (each.surrogate or _calls_it_a_surrogate(each.desc))
        called = set(each.body.operators if each.body else ()) - reached
        reached |= called
        if (
            described
            or "set_grad" in reached
            or (not each.raw and surrogate_inputs(each, registry, forward=forward))
        ):
            return {input.name for input in op.inputs}
        pending += [registry.ops[name] for name in called if name in registry.ops]
    return set()
