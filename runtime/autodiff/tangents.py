"""Forward mode for one call, by the formulas that a spec declares as `jvp`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.backends import backend_of, backends, type_of
from ..core.builtins import builtin
from ..core.fitting import in_dtype
from ..core.formulas import Formula, Forward, Zeros, places, split
from ..core.pullback import Pullback
from ..core.shapes import broadcasts_to, is_static, parameters_of, surely_equal
from ..errors import GradError, blame


def declared_forward(pullback: Pullback, fields: Mapping[str, Any]) -> Forward:
    op, types, count = pullback.op, pullback.types, len(pullback.needs)
    owner, where = f"jvp of {op.name}", places(op, count, pullback.results)
    differentiable = [i for i in range(pullback.results) if op.is_differentiable(i)]

    def evaluate(formula: Formula, pools: dict[str, Any]) -> dict[int, Any]:
        """The tangents that one formula gives, by the number of their result."""
        assert formula.function is not None
        arguments = [
            tuple(pools[pool][i] for i in key) if isinstance(key, range) else pools[pool][key]
            for pool, key in map(where.__getitem__, parameters_of(formula.function))
        ]
        try:
            given = formula.function(*arguments)
        except Exception as error:
            raise blame(owner, error, GradError)  # noqa: B904
        if formula.inputs:
            key = where[f"grad_{formula.inputs[0]}"][1]
        else:
            several = len(differentiable) != 1 or op.variadic_output
            key = differentiable if several else differentiable[0]
        if isinstance(key, int):
            return {key: given}
        return dict(zip(key, split(op.name, "tangents", given, len(key)), strict=True))

    def forward(values: Sequence[Any], tangents: Sequence[Any], zeros: Zeros) -> list[Any]:
        likes = [t and zeros(t) if x is None else x for x, t in zip(values, types, strict=True)]
        filled = [
            builtin("zeros_like")(like) if tangent is None and like is not None else tangent
            for tangent, like in zip(tangents, likes, strict=False)
        ]
        pools = {"values": likes, "tangents": filled, "fields": fields}
        found: list[Any] = [None] * pullback.results
        for formula in op.jvp or ():
            for index, tangent in evaluate(formula, pools).items() if formula.function else ():
                if index in pullback.carrying:
                    found[index] = _fit(pullback, index, tangent, likes[count + index])
        return found

    return forward


def _fit(pullback: Pullback, index: int, tangent: Any, like: Any) -> Any:
    """Broadcast a tangent to the shape of its result `like`, and cast it to that dtype."""
    op = pullback.op
    what = f"the tangent of {op.outputs[index] if index < len(op.outputs) else 'its result'}"
    if tangent is None:
        raise GradError(op.name, f"its jvp gave None for {what}")
    tangent = (backend_of(like) or backends[np.ndarray]).lift(op.name, what, tangent, like)
    found, wanted = type_of(tangent), type_of(like)
    if not broadcasts_to(found.shape, wanted.shape):
        raise GradError(op.name, f"{what} has shape {found.shape}, but must have {wanted.shape}")
    if not (surely_equal(found.shape, wanted.shape) and is_static(found.shape)):
        tangent = builtin("_spread")(tangent, like)
    return in_dtype(op, tangent, wanted.dtype)
