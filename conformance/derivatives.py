"""opdsl's own gradients for a case, which finite differences and the frameworks are set against."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..dsl import model
from ..runtime import GradError, NoKernelError, Tensor, grad
from ..runtime.eager import NDArray
from ..runtime.utility import virtual_loss
from .case import Case
from .subject import Subject
from .verdicts import Inapplicable, Skip

Function: TypeAlias = Callable[[Sequence[Any]], list[Any]]

_MISSING_FORMULA = re.compile(r"(\w+): has no gradient formula")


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


def weighted_gradients(
    results: Sequence[Any], weights: Sequence[NDArray | None], wrt: list[Any], **options: bool
) -> list[Any]:
    """For tensors and vars alike."""
    pairs = [(y, weight) for y, weight in zip(results, weights, strict=True) if weight is not None]
    return grad(virtual_loss(*zip(*pairs, strict=True)), wrt, **options)


def seeded_like(arrays: Sequence[NDArray], seed: int) -> list[NDArray]:
    """Values of both signs, and none so small that it could hide a fault."""
    rng = np.random.default_rng(seed)
    sizes = [rng.uniform(0.5, 1.5, a.shape) * rng.choice([-1, 1], a.shape) for a in arrays]
    return [np.asarray(size, array.dtype) for size, array in zip(sizes, arrays, strict=True)]


@functools.lru_cache(maxsize=256)
def first_derivative(subject: Subject, case: Case) -> Derivative:
    excluded = {n for f in subject.op.formulas or () if f.code is None for n in f.inputs}
    candidates = [
        position
        for position, owner in enumerate(case.owners)
        for input in [subject.input_at(owner)]
        if case.arrays[position].dtype.kind == "f"
        and not (input.shape_only or input.name in excluded)
    ]
    if not candidates or all(y.dtype.kind != "f" for y in subject.reference(case)):
        raise Inapplicable("it has no differentiable input and result")
    return _differentiate(functools.partial(subject.call, case), case.arrays, candidates, order=1)


def gradient_function(subject: Subject, case: Case, *, create_graph: bool) -> Function:
    """The first derivative, as a function of tensors."""
    first = first_derivative(subject, case)

    def gradients(tensors: Sequence[Tensor]) -> list[Any]:
        wrt = [tensors[position] for position in first.positions]
        results = subject.call(case, tensors)
        return weighted_gradients(results, first.weights, wrt, create_graph=create_graph)

    return gradients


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
        if result.dtype.kind == "f" and (order == 2 or getattr(output, "requires_grad", False))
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
    if match := _MISSING_FORMULA.search(str(error)):
        return f"{match[1]} lacks a gradient formula"
    if isinstance(error, NoKernelError) or "gradients of complex values" in str(error):
        return str(error)
    raise error


_SURROGATE = re.compile(r"surrogate|straight[- ]through", re.IGNORECASE)


def surrogate_inputs(op: model.Operator, registry: model.Registry) -> set[str]:
    """The inputs whose gradient is documented as not being the derivative.

    A raw operator says so in its description, or inherits it from an operator that it calls.
    """
    if not op.raw:
        noted = [f for f in op.formulas or () if f.note and _SURROGATE.search(f.note.value)]
        return {name for formula in noted for name in formula.inputs}
    reached, pending = {op.name}, [op]
    while pending:
        each = pending.pop()
        described = each.raw and each.desc and _SURROGATE.search(each.desc.value)
        called = set(each.body.operators if each.body else ()) - reached
        reached |= called
        if (
            described
            or "set_grad" in reached
            or (not each.raw and surrogate_inputs(each, registry))
        ):
            return {input.name for input in op.inputs}
        pending += [registry.ops[name] for name in called if name in registry.ops]
    return set()
