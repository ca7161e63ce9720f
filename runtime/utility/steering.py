"""The utility operators that steer the compiler."""

from __future__ import annotations

import weakref
from typing import Any

from ..arrays.graph import Var
from ..core.backends import type_of
from ..core.builtins import builtin
from ..core.dispatch import no_broadcast
from ..core.kernels import loaded
from ..core.markers import PassBack, passing
from ..core.operator import Operator
from ..core.shapes import Shape, may_equal, merge_shapes, without_unknowns
from ..core.state import warn
from ..core.traits import always
from ..errors import ShapeError
from .arguments import apply, checked, in_framework, listed


def _after_the_others(first: Any, *others: Any) -> Any:
    """Dask computes only the tasks that a result depends on, so each block must wait for them."""
    from dask.graph_manipulation import checkpoint

    return first.map_blocks(lambda block, done: block, checkpoint(*others), dtype=first.dtype)


IDENTITY = passing("identity", ["src"], fence=True, shape_from=0)
VIRTUAL_DEP = passing(
    "virtual_dep", ["*symvars"], fence=True, shape_from=0, kernels={"dask": _after_the_others}
)
REQUIRE_DYNAMIC_STORAGE = passing(
    "require_input_dynamic_storage", ["inp"], fence=True, shape_from=0
)
# The mark goes by identity, and JAX's `src[...]` may be `src` itself.
NO_BROADCAST = passing(
    "mark_no_broadcast_elemwise", ["src"], marker=True, kernels={"jax": lambda src: src.copy()}
)


def identity(src: Any) -> Any:
    return apply(IDENTITY, src)


def virtual_dep(symvars: Any) -> Any:
    return apply(VIRTUAL_DEP, *listed("virtual_dep", "symvars", symvars))


def require_input_dynamic_storage(inp: Any) -> Any:
    return apply(REQUIRE_DYNAMIC_STORAGE, inp)


# Run eagerly it is a copy. The compiler gives it the storage that outlives a run.
PERSISTENT_STORAGE = Operator(
    "persistent_output_storage",
    ["inp"],
    kernels={"default": loaded(lambda inp, *, share_key: inp.copy())},
    shape=loaded(lambda inp, *, share_key: inp),
    formulas=PassBack(),
    side_effect=True,
)


def persistent_output_storage(inp: Any, *, share_key: int = -1) -> Any:
    share_key = checked(PERSISTENT_STORAGE.name, "share_key", int, share_key)
    if in_framework(PERSISTENT_STORAGE.name, inp):  # which plans its own memory
        return builtin("astype")(inp, type_of(inp).dtype, copy=True)
    return apply(PERSISTENT_STORAGE, inp, share_key=share_key)


def _promised(input: Any, *, shape: Shape) -> Shape:
    if not may_equal(without_unknowns(input), shape):
        raise ShapeError(f"the input has shape {without_unknowns(input)}, but {shape} was promised")
    return shape


SHAPE_HINT = passing("shape_hint", ["input"], marker=True)
SHAPE_PROMISE = passing("shape_hint", ["input"], shape=_promised, shape_check=True, reshapes=always)


def shape_hint(input: Any, shape: Any, is_const: Any = False) -> Any:
    hint = checked("shape_hint", "shape", tuple[int, ...], shape, min=0)
    if checked("shape_hint", "is_const", bool, is_const):
        return apply(SHAPE_PROMISE, input, shape=hint)
    if isinstance(input, Var):
        actual = input._type.shape
        if len(actual) != len(hint):
            raise ShapeError("shape_hint", f"the hint {hint} does not fit the shape {actual}")
        if not may_equal(actual, hint):
            warn(f"shape_hint: the known sizes of {actual} win over the hint {hint}")
        hint = merge_shapes(actual, hint)
    return apply(SHAPE_HINT, input, shape=hint)


def mark_no_broadcast_elemwise(src: Any) -> Any:
    marked = apply(NO_BROADCAST, src)
    key, marks = id(marked), no_broadcast  # the module may be gone when the callback runs
    marks[key] = weakref.ref(marked, lambda _: marks.pop(key, None))
    return marked
