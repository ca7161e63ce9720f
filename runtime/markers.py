"""Operators of the runtime's own that hand on their first operand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import dispatch
from .errors import ShapeError
from .fields import Field
from .formulas import Gradient, Needs
from .kernels import loaded
from .operator import Operator
from .shapes import Shape, is_static, may_equal, unguarded


class PassBack(Gradient):
    """The gradient goes unchanged to one operand, or to none."""

    def __init__(self, position: int | None = 0) -> None:
        self._position = position

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return position == self._position

    def backward(
        self,
        values: Mapping[int, Any],
        grads: Sequence[Any],
        fields: Mapping[str, Any],
        needs: Needs,
    ) -> Sequence[Any]:
        return [grads[0] if needed else None for needed in needs]


def passing(
    name: str,
    inputs: Sequence[str],
    *,
    marker: bool = False,
    effect: Callable[..., None] | None = None,
    shape: Callable[..., Any] = lambda first, *others, **fields: first,
    formulas: Gradient | None = None,
    **options: Any,
) -> Operator:
    """An operator whose result is a view of its first operand, after an optional side effect."""

    def with_effect(*arrays: Any, **fields: Any) -> Any:
        assert effect is not None
        effect(*arrays, **fields)
        return arrays[0]

    def portable(*arrays: Any, xp: Any, **fields: Any) -> Any:
        return arrays[0][...]

    op = Operator(
        name,
        inputs,
        kernels={"default": loaded(portable if effect is None else with_effect)},
        shape=loaded(shape),
        out_dtype=(0,),
        formulas=formulas or PassBack(),
        view=True,
        side_effect=effect is not None,
        **options,
    )
    op.marker = marker
    return op


def merge_shapes(shape: Shape, other: Shape) -> Shape:
    return tuple(b if a is None else a for a, b in zip(shape, other, strict=True))


def _same_shape(value: Any, like: Any, *, owner: str, what: str, where: str) -> Shape:
    shape, wanted = unguarded(value), unguarded(like)
    if not may_equal(shape, wanted):
        raise ShapeError(owner, f"{what} has shape {shape}, but {where} has {wanted}")
    return merge_shapes(shape, wanted)


DETACH = passing("detach", ["x"], marker=True, formulas=PassBack(None))
NO_BROADCAST = passing("mark_no_broadcast_elemwise", ["src"], marker=True)
OVERWRITE = passing("overwrite", ["new", "old"], marker=True, formulas=PassBack(1))
EXPECT_SHAPE = passing(
    "_expect_shape",
    ["x", "like"],
    shape=_same_shape,
    fields=[Field(name, str) for name in ("owner", "what", "where")],
    shape_only=["like"],
)


def expect_shape(value: Any, like: Any, owner: str, what: str, where: str) -> Any:
    """`value`, held to the shape of `like`: now if both are known, else when the graph runs."""
    shapes = dispatch.type_of(value).shape, dispatch.type_of(like).shape
    _same_shape(*shapes, owner=owner, what=what, where=where)
    return (
        value if all(map(is_static, shapes)) else EXPECT_SHAPE.call(value, like, owner, what, where)
    )
