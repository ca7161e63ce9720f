"""Operators of the runtime's own that return their first operand unchanged."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .backends import type_of
from .fields import Field
from .formulas import Backward, Forward, Gradient, Needs
from .kernels import loaded
from .operator import Operator
from .shapes import Shape, is_static, require_shape, without_unknowns
from .traits import always, with_traits


class PassBack(Gradient):
    """The gradient goes unchanged to one operand, or to none."""

    takes_complex = True

    def __init__(self, position: int | None = 0) -> None:
        self._position = position

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return position == self._position

    def backward(self, needs: Needs, results: int) -> Backward:
        return lambda values, grads, fields: [grads[0] if needed else None for needed in needs]

    def forward(self, name: str, fields: Mapping[str, Any]) -> Forward:
        position = self._position
        return lambda values, tangents, zeros: [None if position is None else tangents[position]]


class _Warned(PassBack):
    def backward(self, needs: Needs, results: int) -> Backward:
        return lambda values, grads, fields: [None, fields["warn"]()]

    def forward(self, name: str, fields: Mapping[str, Any]) -> Forward:
        return lambda values, tangents, zeros: [fields["warn"]()]


def passing(
    name: str,
    inputs: Sequence[str],
    *,
    effect: Callable[..., None] | None = None,
    shape: Callable[..., Any] = lambda first, *others, **fields: first,
    formulas: Gradient | None = None,
    fields: Sequence[Field] = (),
    shape_only: Sequence[str] = (),
    kernels: Mapping[str, Callable[..., Any]] | None = None,
    **traits: Any,
) -> Operator:
    """An operator whose result is a view of its first operand, after an optional side effect.

    `kernels` has those of the frameworks that need their own.
    """

    def with_effect(*arrays: Any, **fields: Any) -> Any:
        assert effect is not None
        effect(*arrays, **fields)
        return arrays[0]

    def portable(*arrays: Any, xp: Any, **fields: Any) -> Any:
        return arrays[0][...]

    kernel: Callable[..., Any] = portable if effect is None else with_effect
    by_backend = {"default": with_traits(kernel, **traits), **(kernels or {})}
    return Operator(
        name,
        inputs,
        fields=fields,
        kernels={key: loaded(function) for key, function in by_backend.items()},
        shape=loaded(shape),
        out_dtype=(0,),
        formulas=formulas or PassBack(),
        view=True,
        side_effect=effect is not None,
        shape_only=shape_only,
    )


def _same_shape(value: Any, like: Any, *, owner: str, what: str, where: str) -> Shape:
    return require_shape(without_unknowns(value), without_unknowns(like), owner, what, where)


DETACH = passing("detach", ["x"], marker=True, formulas=PassBack(None))
OVERWRITE = passing("overwrite", ["new", "old"], marker=True, formulas=PassBack(1))
# A constant that may in truth vary with `source`. Its field "warn" is called for its gradient.
ASSUMED = passing("assumed_constant", ["x", "source"], marker=True, formulas=_Warned(1))
EXPECT_SHAPE = passing(
    "_expect_shape",
    ["x", "like"],
    shape=_same_shape,
    fields=[Field(name, str) for name in ("owner", "what", "where")],
    shape_only=["like"],
    shape_check=True,
    reshapes=always,
)


def expect_shape(value: Any, like: Any, owner: str, what: str, where: str) -> Any:
    """`value`, checked to have the shape of `like`: now if possible, else at run time."""
    shapes = type_of(value).shape, type_of(like).shape
    require_shape(*shapes, owner, what, where)
    if all(map(is_static, shapes)):
        return value
    return EXPECT_SHAPE.call_generally(value, like, owner, what, where)
