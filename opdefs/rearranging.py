"""Joining and repeating

Operators that build a new array from the elements of others: side by side, repeated, shifted or
with a border.
"""

import itertools
import math
from typing import Literal

import numpy as np
from _cases import cases, on
from _picking import take
from _portable import cut, flatten, fresh, index_dtype, per_block_on_dask, reshape, surround
from _sizes import as_tuple, common, differ, replaced, size_along
from array_api_compat import device
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.shapes import known


def shared_shape(shapes, arrays, where=""):
    """The one shape that all of `shapes` must be. They were cut from those of `arrays`."""
    if not shapes:
        raise ValueError("needs at least one array")

    def problem():
        return f"the shapes must be equal{where}, got {', '.join(map(str, arrays))}"

    common([len(shape) for shape in shapes], problem)
    return tuple(common(sizes, problem) for sizes in zip(*shapes, strict=True))


def concat_shape(*arrays, axis):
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
    grad={"arrays": "_split_like(grad, arrays, axis=axis)"},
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
    view=True,
    samples=cases(on((2, 4), (2, 1), (2, 0), (2, 3), axis=-1), on((5,), (2, 2), (), axis=None)),
)


def stack_shape(*arrays, axis):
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
    samples=cases(on((2, 3), (2, 3)), on((2,), (2,), (2,), axis=-1), on((), ()), on((0,), axis=1)),
    examples="""
    >>> stack([np.array([1, 2]), np.array([3, 4])], axis=1)
    array([[1, 3],
           [2, 4]])
    """,
    see_also=["concat", "unstack"],
)


def aligned(shape, repetitions):
    """Each size with its number of repetitions. The shorter of the two gets leading ones."""
    pairs = itertools.zip_longest(shape[::-1], as_tuple(repetitions)[::-1], fillvalue=1)
    return list(pairs)[::-1]


decl_opr(
    "Tile",
    desc="""Repeat a whole array along each axis.

    If the shape and ``repetitions`` differ in length, the shorter gets leading ones.
    """,
    inputs=[Doc("x", "The array to repeat.")],
    params=[
        Field(
            "repetitions",
            int | tuple[int, ...],
            doc="The number of copies along each axis.",
            min=0,
            positional=True,
        )
    ],
    kernel=lambda x, *, repetitions, xp: xp.tile(x, as_tuple(repetitions)),
    shape=lambda x, *, repetitions: tuple(size * count for size, count in aligned(x, repetitions)),
    grad={"x": "_scatter_add(grad, tile(_positions(x), repetitions), x)"},
    samples=cases(
        on((2, 3), repetitions=(2, 1)),
        on((2,), repetitions=(2, 3)),
        on((2, 3), repetitions=(0,)),
        on((), repetitions=(2,)),
        on((2,), repetitions=()),
    ),
    examples="""
    >>> tile(np.array([1, 2]), (2, 2))
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]])
    """,
    see_also=["repeat", "broadcast_to"],
)

repeat_axis = Field("axis", int | None, None, "By default, ``x`` is flattened first.")

decl_raw_opr(
    "repeat",
    desc="""Repeat each element along one axis, with its copies side by side.

    An element's gradient is the sum over its copies. The counts decide the size of the result, so
    under ``jax.jit`` and ``vmap`` they must be a number, a list or a NumPy array.
    """,
    inputs=[
        Doc("x", "The array whose elements are repeated."),
        Doc("repeats", "One count for all, or a vector with a count for each index of ``axis``."),
    ],
    params=[repeat_axis],
    body=[
        "from numbers import Integral",
        "",
        "x, axis = (reshape(x, -1), 0) if axis is None else (x, axis)",
        "if isinstance(repeats, Integral):",
        "    output = _repeat_evenly(x, repeats=int(repeats), axis=axis)",
        "elif isinstance(size := moveaxis(x, axis, 0).shape[0], int):",
        "    output = take(x, _repeat_each(arange(size), repeats, axis=0), axis=axis)",
        "else:",
        "    output = _repeat_each(x, repeats, axis=axis)",
    ],
    samples=cases(on((2, 3), 2), on((2, 3), np.array([2, 0, 1]), axis=1), on((), 3)),
    examples="""
    >>> repeat(np.array([1, 2, 3]), 2)
    array([1, 1, 2, 2, 3, 3])
    >>> repeat(np.array([1, 2, 3]), np.array([2, 0, 1]))
    array([1, 1, 3])
    """,
    see_also=["tile"],
)

decl_opr(
    "RepeatEvenly",
    pyname="_repeat_evenly",
    inputs=["x"],
    params=[Field("repeats", int, min=0), Field("axis", int)],
    kernel=lambda x, *, repeats, axis, xp: (  # Dask cannot repeat along an empty axis
        xp.repeat(x, repeats, axis=axis) if x.shape[axis] else fresh(x, xp)
    ),
    shape=lambda x, *, repeats, axis: replaced(x, axis, size_along(x, axis) * repeats),
    grad={"x": "_scatter_add(grad, repeat(_positions(x), repeats, axis=axis), x)"},
    samples=cases(on((2, 3), repeats=2, axis=-1), on((2, 3), repeats=0, axis=0)),
)


def repeated_shape(x, repeats, *, axis):
    size = size_along(x, axis)
    if len(repeats) > 1 or any(differ(count, 1) and differ(count, size) for count in repeats):
        raise ValueError(f"repeats must hold 1 or {size} counts, got shape {repeats}")
    return replaced(x, axis, None)


def repeat_each(x, repeats, *, axis, xp):
    if xp.any(repeats < 0):
        raise ValueError("repeats must not be negative")
    return xp.repeat(x, xp.astype(repeats, index_dtype(xp)), axis=axis)


decl_opr(
    "RepeatEach",
    pyname="_repeat_each",
    inputs=["x", "repeats"],
    params=[Field("axis", int)],
    kernel=per_block_on_dask(repeat_each),
    shape=repeated_shape,
    dtypes={"repeats": "integral"},
    out_dtype="x",
    grad={
        "x": "_scatter_add(grad, repeat(_positions(x), repeats, axis=axis), x)",
        "repeats": None,
    },
    samples=cases(on((2, 3), np.array([2, 0, 1]), axis=-1), on((2, 3), np.array([2]), axis=0)),
)


def rolled(x, *, shift, axis):
    axes = [0] if axis is None else normalize_axis_tuple(axis, len(x), allow_duplicate=True)
    if isinstance(shift, tuple) and len(shift) != len(axes):
        raise ValueError(f"shift {shift} and axis {axis} differ in length")
    return x


def roll(x, *, shift, axis, xp):
    if axis is None:
        return reshape(roll(flatten(x, xp), shift=shift, axis=0, xp=xp), x.shape, xp)
    axes = as_tuple(axis)
    shifts = shift if isinstance(shift, tuple) else (shift,) * len(axes)
    return xp.roll(x, shifts, axis=axes) if axes and 0 not in x.shape else fresh(x, xp)


decl_opr(
    "Roll",
    desc=r"""Shift elements along some axes; those that leave at one end come back at the other.

    .. math:: y_i = x_{(i - \text{shift}) \bmod n}
    """,
    inputs=[Doc("x", "The array to shift.")],
    params=[
        Field(
            "shift",
            int | tuple[int, ...],
            doc="How many places: one number for all axes, or one for each.",
            positional=True,
        ),
        Field(
            "axis",
            int | tuple[int, ...] | None,
            None,
            "By default the flattened array is shifted, and then gets its shape back.",
        ),
    ],
    kernel=roll,
    shape=rolled,
    grad={
        "x": """roll(
            grad, -shift if isinstance(shift, int) else tuple(-n for n in shift), axis=axis
        )"""
    },
    samples=cases(
        on((2, 3), shift=1),
        on((2, 3), shift=(1, -4), axis=(0, 1)),
        on((3, 4), shift=2, axis=(0, -1)),
        on((2, 0), shift=1, axis=1),
        on((), shift=1),
        on((2,), shift=(), axis=()),
    ),
    examples="""
    >>> roll(np.array([1, 2, 3, 4]), 1)
    array([4, 1, 2, 3])
    """,
    see_also=["flip"],
)


def borders(ndim, pad_width):
    """The widths before and after each axis."""
    try:
        return np.broadcast_to(pad_width if pad_width != () else 0, (ndim, 2)).tolist()
    except ValueError:
        wanted = f"a number, a pair, or {ndim} pairs"
        raise ValueError(f"pad_width must be {wanted}, got {pad_width}") from None


def padded_shape(x, *, pad_width, mode, constant_values):
    widths = [before + after for before, after in borders(len(x), pad_width)]
    for size, width in zip(x, widths, strict=True):
        if mode != "constant" and width and known(size) and size == 0:
            raise ValueError(f"mode {mode!r} cannot extend an empty axis of shape {x}")
    return tuple(size + width for size, width in zip(x, widths, strict=True))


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
    kernel=pad,
    shape=padded_shape,
    grad={
        "x": Doc(
            "_scatter_add(grad, pad(_positions(x), pad_width, mode, constant_values=-1), x)",
            "An element also gets the gradient of each of its copies in the border.",
        )
    },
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

decl_raw_opr(
    "diff",
    desc=r"""Subtract each element from the next along one axis: :math:`y_i = x_{i+1} - x_i`.

    Each of the ``n`` rounds shortens the axis by one. The result has the common dtype of the
    arrays, which must be numeric, and each of them has a gradient.
    """,
    inputs=[Doc("x", "An array with at least one axis.")],
    params=[
        Field("axis", int, -1, "The axis along which neighbours lie."),
        Field("n", int, 1, "How many times to take differences.", min=0),
        Field("prepend", object, None, "An array or scalar to put before ``x`` along ``axis``."),
        Field("append", object, None, "An array or scalar to put after ``x`` along ``axis``."),
    ],
    body=[
        "x = asarray(x)",
        "parts = [x]",
        "for place, end in (0, prepend), (2, append):",
        "    if end is not None and asarray(end).ndim == 0:",
        "        end = add(sum(zeros_like(x), axis=axis, dtype=x.dtype, keepdims=True), end)",
        "    if end is not None:",
        "        parts.insert(place, end)",
        "rows = moveaxis(concat(parts, axis=axis), axis, 0)",
        "for _ in range(n):",
        "    rows = subtract(rows[1:], rows[:-1])",
        "output = moveaxis(rows, 0, axis)",
    ],
    samples=cases(on((5,)), on((4, 3), axis=0, n=2), on((2, 3), prepend=0), on((2, 1), n=2)),
    examples="""
    >>> diff(np.array([1, 4, 9, 16]))
    array([3, 5, 7])
    >>> diff(np.array([1, 4, 9, 16]), prepend=0)
    array([1, 3, 5, 7])
    """,
    see_also=["subtract"],
)
