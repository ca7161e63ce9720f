"""Turns one setting of each knob into a call, with seeded data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import DType, NDArray, is_accepted
from .case import Case, Tier
from .knobs import CORE, DATA, MEMBERS, MIX, SHAPES, Knob, Setting, dtype_groups
from .subject import Subject

Recipe: TypeAlias = Mapping[Knob, Setting]
Style: TypeAlias = Literal["spread", "positive", "ties"]
Domain: TypeAlias = tuple[float, float]

_REACH = 3


def cook(subject: Subject, recipe: Recipe, rng: np.random.Generator, tier: Tier) -> Case:
    op = subject.op
    values = {knob: setting.value for knob, setting in recipe.items()}
    fields = {knob.name: value for knob, value in values.items() if knob.kind == "field"}
    dtypes = {n: values[Knob("dtype", names[0])] for names, _ in dtype_groups(op) for n in names}
    shapes = _Shapes(op, values)
    inputs: list[Any] = []
    for position, each in enumerate(op.inputs):
        if each.name in fields:
            inputs.append(fields.pop(each.name))
        elif not values.get(Knob("given", each.name), True):
            inputs.append(None)
        else:
            inputs += [
                _fill(rng, shapes.next(position), dtypes[each.name], each.domain, values[DATA])
                for _ in range(values[MEMBERS] if each.variadic else 1)
            ]
    if values.get(MIX) and inputs[-1] is not None:
        inputs[-1] = _mixed(op, inputs[-1], values[MIX])
    if op.axis is not None:  # where a signature has it
        fields["axis"] = -1
    incidental = any(setting.incidental for setting in recipe.values())
    return Case(tuple(inputs), fields, tier, values.get(DATA) == "ties", incidental)


def _mixed(op: model.Operator, last: Any, mix: str) -> Any:
    if mix == "scalar":
        return last.flat[0].item() if last.size else last
    accepts = next(accepts for names, accepts in dtype_groups(op) if op.inputs[-1].name in names)
    narrows = last.dtype == np.float64 and is_accepted(np.dtype(mix), accepts or ["any"])
    return last.astype(mix) if narrows else last


class _Shapes:
    """Gives each array in turn its leading dimensions and, by a signature, its core ones."""

    def __init__(self, op: model.Operator, values: Mapping[Knob, Any]) -> None:
        self.signature = op.shape if isinstance(op.shape, model.Signature) else None
        leading = values.get(SHAPES, [()])
        self.leading = itertools.chain(leading, itertools.repeat(leading[-1]))
        self.spare_sizes = itertools.cycle(values.get(CORE, ()))
        self.sizes: dict[str, int] = {}

    def next(self, position: int) -> tuple[int, ...]:
        group = self.signature.inputs[position] if self.signature else model.Dimensions(True, ())
        return (*(next(self.leading) if group.leading else ()), *map(self.size, group.core))

    def size(self, dimension: str) -> int:
        if dimension not in self.sizes:
            self.sizes[dimension] = (
                int(dimension) if dimension.isdigit() else next(self.spare_sizes)
            )
        return self.sizes[dimension]


def _fill(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    dtype: DType,
    domain: Domain | None,
    style: Style,
) -> NDArray:
    count = math.prod(shape)
    values: NDArray
    if dtype.kind == "b":
        values = rng.permutation(count + 1)[:count] % 2
    elif dtype.kind in "iu":
        values = _integers(rng, count, dtype, domain, style)
    else:
        values = _reals(rng, count, domain, style)
        if dtype.kind == "c":
            values = values + 1j * _reals(rng, count, domain, style)
    return np.array(values, dtype).reshape(shape)


def _finite(domain: Domain) -> Domain:
    low, high = domain
    if math.isinf(low):
        low = min(high, _REACH) - 2 * _REACH
    return low, max(low, -_REACH) + 2 * _REACH if math.isinf(high) else high


def _integers(
    rng: np.random.Generator, count: int, dtype: DType, domain: Domain | None, style: Style
) -> NDArray:
    if domain is not None:
        info = np.iinfo(dtype)
        low, high = (min(max(math.ceil(end), info.min), info.max) for end in _finite(domain))
        return rng.integers(low, max(high, low + 1), count, dtype)
    if style == "ties":
        return rng.integers(0, 2, count)
    # No zeros: the frameworks do not agree on what dividing an integer by zero gives.
    signs = rng.choice([-1, 1], count) if style == "spread" and dtype.kind == "i" else 1
    return rng.integers(1, 6, count) * signs


def _reals(rng: np.random.Generator, count: int, domain: Domain | None, style: Style) -> NDArray:
    low, high = _finite(domain or (0 if style == "positive" else -_REACH, _REACH))
    if style == "ties" or low == high:
        halves = [half / 2 for half in range(-2, 3) if low < half / 2 < high]
        return rng.choice(halves or [(low + high) / 2], count)
    # One value in each of `count` equal slices, so that no branch is missed and none are close.
    places = (rng.permutation(count) + rng.uniform(0.1, 0.9, count)) / max(count, 1)
    digits = 5 - math.floor(math.log10(high - low))
    return np.array([round(value, digits) for value in (low + places * (high - low)).tolist()])
