"""Joining and padding

Operators that put arrays side by side, or a border around one.
"""

import itertools
import math
from typing import Literal

import numpy as np
from _cases import cases, on
from _making import holding
from _picking import take
from _portable import cut, flatten, fresh, index_dtype, reshape, surround
from _sizes import common, replaced
from array_api_compat import device
from numpy.lib.array_utils import normalize_axis_index

from opdsl.dsl import Doc, Field, decl_opr
from opdsl.runtime.core.shapes import known
from opdsl.runtime.core.traits import with_traits


def shared_shape(shapes, arrays, where=""):
    """The one shape that all of `shapes` must be. They were cut from those of `arrays`."""
    if not shapes:
        raise ValueError("needs at least one array")

    def problem():
        return f"the shapes must be equal{where}, got {', '.join(map(str, arrays))}"

    common([len(shape) for shape in shapes], problem)
    return tuple(common(sizes, problem) for sizes in zip(*shapes, strict=True))


def concat_shape(*arrays, axis):
    """The inputs' shape, with their sizes along ``axis`` added up; a vector if that is ``None``."""
    if axis is None:
        return concat_shape(*((math.prod(shape),) for shape in arrays), axis=0)
    others = [replaced(shape, axis, 0) for shape in arrays]
    shape = shared_shape(others, arrays, f" except along axis {axis}")
    return replaced(shape, axis, sum(shape[axis] for shape in arrays))


def concat(*arrays, axis, xp):
    if axis is None:
        return xp.concat([flatten(array, xp) for array in arrays])
    return xp.concat(arrays, axis=axis)


decl_opr(
    "Concat",
    desc="Join arrays along an axis that they have.",
    inputs=[Doc("*arrays", "Their shapes may differ only along ``axis``.")],
    params=[Field("axis", int | None, 0, "With ``None``, each array is flattened first.")],
    kernel=concat,
    shape=concat_shape,
    dtypes="any",
    grad={"arrays": Doc("_split_like(grad, arrays, axis=axis)", "Each gets its own part.")},
    complex_grad=True,
    samples=cases(
        on((2, 3), (1, 3)),
        on((2, 1), (2, 0), (2, 3), axis=-1),
        on((2, 2), (), (3,), axis=None),
        on((3,)),
    ),
    examples="""
    >>> concat([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """,
    see_also=["stack"],
)


def split_like(x, *likes, axis, xp):
    sizes = [math.prod(like.shape) if axis is None else like.shape[axis] for like in likes]
    spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
    parts = [cut(x, axis or 0, slice(*span)) for span in spans]
    return [reshape(part, like.shape, xp) for part, like in zip(parts, likes, strict=True)]


decl_opr(
    "SplitLike",
    pyname="_split_like",
    desc="Undo ``concat(likes)``.",
    inputs=["x", "*likes"],
    params=[Field("axis", int | None)],
    returns=["*parts"],
    kernel=split_like,
    shape=lambda x, *likes, axis: list(likes),
    shape_only=["likes"],
    out_dtype="x",
    grad={"x": "concat(grads, axis=axis)"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 4), (2, 1), (2, 0), (2, 3), axis=-1), on((5,), (2, 2), (), axis=None)),
)


def stack_shape(*arrays, axis):
    """The inputs' one shape, with their number inserted at ``axis``."""
    shape = shared_shape(arrays, arrays)
    axis = normalize_axis_index(axis, len(shape) + 1)
    return (*shape[:axis], len(arrays), *shape[axis:])


decl_opr(
    "Stack",
    desc="Join arrays along a new axis.",
    inputs=[Doc("*arrays", "All of one shape.")],
    params=[Field("axis", int, 0, "Where the new axis is in the result.")],
    kernel=lambda *arrays, axis, xp: xp.stack(arrays, axis=axis),
    shape=stack_shape,
    dtypes="any",
    grad={"arrays": "unstack(grad, axis=axis)"},
    complex_grad=True,
    samples=cases(on((2, 3), (2, 3)), on((2,), (2,), (2,), axis=-1), on((), ()), on((0,), axis=1)),
    examples="""
    >>> stack([np.array([1, 2]), np.array([3, 4])], axis=1)
    array([[1, 3],
           [2, 4]])
    """,
    see_also=["concat", "unstack"],
)


def borders(ndim, pad_width):
    """The widths before and after each axis."""
    try:
        return np.broadcast_to(pad_width if pad_width != () else 0, (ndim, 2)).tolist()
    except ValueError:
        wanted = f"a number, a pair, or {ndim} pairs"
        raise ValueError(f"pad_width must be {wanted}, got {pad_width}") from None


def padded_shape(x, *, pad_width, mode, constant_values):
    """Each size of ``x``, plus the widths before and after it."""
    widths = [before + after for before, after in borders(len(x), pad_width)]
    for size, width in zip(x, widths, strict=True):
        if mode != "constant" and width and known(size) and size == 0:
            raise ValueError(f"mode {mode!r} cannot extend an empty axis of shape {x}")
    return tuple(size + width for size, width in zip(x, widths, strict=True))


def padded_dtype(x, *, constant_values, **fields):
    """The dtype of ``x``. The value of a constant border must be within its range."""
    return holding(constant_values, x)


def pads_with_nonzero(call):
    return call.fields["mode"] == "constant" and call.fields["constant_values"] != 0


def pad(x, *, pad_width, mode, constant_values, xp):
    def copies(sources, axis):
        indices = xp.asarray(sources.tolist(), dtype=index_dtype(xp), device=device(x))
        return take(x, indices, axis=axis, xp=xp)

    padded = {axis: pair for axis, pair in enumerate(borders(x.ndim, pad_width)) if any(pair)}
    for axis, widths in padded.items():
        if mode == "constant":
            x = surround(x, axis, widths, constant_values, xp)
        else:
            sources = np.pad(np.arange(x.shape[axis]), widths, mode)
            before, _, after = np.split(sources, [widths[0], len(sources) - widths[1]])
            x = xp.concat([copies(before, axis), x, copies(after, axis)], axis=axis)
    return x if padded else fresh(x, xp)


decl_opr(
    "Pad",
    desc="""Put a border around an array.

    With two elements on each side of ``1 2 3``, the modes give:

    =============== =================
    ``"constant"``  ``0 0 1 2 3 0 0``
    ``"edge"``      ``1 1 1 2 3 3 3``
    ``"reflect"``   ``3 2 1 2 3 2 1``
    ``"symmetric"`` ``2 1 1 2 3 3 2``
    ``"wrap"``      ``2 3 1 2 3 1 2``
    =============== =================
    """,
    inputs=[Doc("x", "The array to surround.")],
    params=[
        Field(
            "pad_width",
            int | tuple[int, ...] | tuple[tuple[int, int], ...],
            doc="""The width of the border: one number, one ``(before, after)`` pair for all axes,
            or a pair for each axis.""",
            min=0,
            positional=True,
        ),
        Field(
            "mode",
            Literal["constant", "edge", "reflect", "symmetric", "wrap"],
            "constant",
            "What the border holds.",
            positional=True,
        ),
        Field(
            "constant_values", bool | int | float | complex, 0, "The value of a constant border."
        ),
    ],
    kernel=with_traits(pad, offsets=pads_with_nonzero),
    shape=padded_shape,
    out_dtype=padded_dtype,
    grad={
        "x": Doc(
            "_scatter_add(grad, pad(_positions(x), pad_width, mode, constant_values=-1), x)",
            "An element also gets the gradient of each of its copies in the border.",
        )
    },
    complex_grad=True,
    reference="_references.arranging:pad",
    samples=cases(
        on((2, 3), pad_width=1),
        on((2, 3), pad_width=((0, 0), (2, 1)), constant_values=1),
        *(on((2, 3), pad_width=(1, 4), mode=m) for m in ("edge", "reflect", "symmetric", "wrap")),
        on((0,), pad_width=1),
        on((), pad_width=1),
    ),
    examples="""
    >>> pad(np.array([[1, 2]]), ((1, 0), (0, 2)))
    array([[0, 0, 0, 0],
           [1, 2, 0, 0]])
    >>> pad(np.array([1, 2, 3]), 2, "reflect")
    array([3, 2, 1, 2, 3, 2, 1])
    """,
    see_also=["concat"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
