"""Repeating and shifting

Operators that repeat the elements of an array, shift them, or compare each with its neighbour.
"""

import itertools

import _onnx
import numpy as np
from _cases import cases, on
from _portable import flatten, fresh, index_dtype, per_block_on_dask, reshape
from _sizes import as_tuple, differ, replaced, size_along
from numpy.lib.array_utils import normalize_axis_tuple

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr


def aligned(shape, repetitions):
    """Each size with its number of repetitions. The shorter of the two gets leading ones."""
    pairs = itertools.zip_longest(shape[::-1], as_tuple(repetitions)[::-1], fillvalue=1)
    return list(pairs)[::-1]


def tiled_shape(x, *, repetitions):
    """Each size of ``x``, times its number of repetitions."""
    return tuple(size * count for size, count in aligned(x, repetitions))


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
    shape=tiled_shape,
    grad={
        "x": Doc(
            "_scatter_add(grad, tile(_positions(x), repetitions), x)",
            "The sum over each element's copies.",
        )
    },
    complex_grad=True,
    reference="_references.arranging:tile",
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


decl_raw_opr(
    "repeat",
    desc="""Repeat each element along one axis, with its copies side by side.

    An element's gradient is the sum over its copies. The counts decide the size of the result, so
    ``jax.jit`` cannot trace them, and ``vmap`` cannot map over them.
    """,
    inputs=[
        Doc("x", "The array whose elements are repeated."),
        Doc("repeats", "One count for all, or a vector with a count for each index of ``axis``."),
    ],
    params=[Field("axis", int | None, None, "By default, ``x`` is flattened first.")],
    returns=[Doc("y", "Like ``x``, but as long along ``axis`` as all the copies together.")],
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
    reference="numpy:repeat",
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
    complex_grad=True,
    samples=cases(on((2, 3), repeats=2, axis=-1), on((2, 3), repeats=0, axis=0)),
)


def repeated_shape(x, repeats, *, axis):
    size = size_along(x, axis)
    if len(repeats) > 1 or any(differ(count, 1) and differ(count, size) for count in repeats):
        raise ValueError(f"repeats must hold 1 or {size} counts, got shape {repeats}")
    return replaced(x, axis, None)


def repeat_each(x, repeats, *, axis, xp):
    if _onnx.exporting(x):
        return _onnx.repeat(x, repeats, axis=axis, xp=xp)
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
    complex_grad=True,
    samples=cases(on((2, 3), np.array([2, 0, 1]), axis=-1), on((2, 3), np.array([2]), axis=0)),
)


def rolled(x, *, shift, axis):
    """The shape of ``x``."""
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
    complex_grad=True,
    reference="numpy:roll",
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


decl_raw_opr(
    "diff",
    desc=r"""Subtract each element from the next along one axis: :math:`y_i = x_{i+1} - x_i`.

    Each of the ``n`` rounds shortens the axis by one. The result has the common dtype of the
    arrays, which must be numeric, and each of them has a gradient. With ``n=0`` it is a copy of
    ``x`` alone.
    """,
    inputs=[Doc("x", "An array with at least one axis.")],
    params=[
        Field("axis", int, -1, "The axis along which neighbours lie."),
        Field("n", int, 1, "How many times to take differences.", min=0),
        Field("prepend", object, None, "An array or scalar to put before ``x`` along ``axis``."),
        Field("append", object, None, "An array or scalar to put after ``x`` along ``axis``."),
    ],
    returns=[Doc("y", "The differences.")],
    body=[
        "x = asarray(x)",
        "parts = [x]",
        "for place, end in (0, prepend), (2, append):",
        "    if n and end is not None and asarray(end).ndim == 0:",
        "        end = add(sum(zeros_like(x), axis=axis, dtype=x.dtype, keepdims=True), end)",
        "    if n and end is not None:",
        "        parts.insert(place, end)",
        "rows = moveaxis(concat(parts, axis=axis), axis, 0)",
        "for _ in range(n):",
        "    rows = subtract(rows[1:], rows[:-1])",
        "output = moveaxis(rows, 0, axis)",
    ],
    reference="_references.arranging:diff",
    samples=cases(on((5,)), on((4, 3), axis=0, n=2), on((2, 3), prepend=0), on((2, 1), n=2)),
    examples="""
    >>> diff(np.array([1, 4, 9, 16]))
    array([3, 5, 7])
    >>> diff(np.array([1, 4, 9, 16]), prepend=0)
    array([1, 3, 5, 7])
    """,
    see_also=["subtract"],
)
