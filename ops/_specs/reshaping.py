"""Shapes and axes

Operators that show the same elements under another shape, or with the axes in another order. Their
results are views wherever the memory allows, so a write to one is seen by the other.
"""

import math

import numpy as np
from _cases import cases, on
from _making import own_dtypes
from _portable import cut, fresh, reshape
from _sizes import as_tuple, differ, replaced, size_along
from numpy.lib.array_utils import normalize_axis_tuple

from opdsl.dsl import Doc, Field, decl_opr
from opdsl.runtime.core.shapes import broadcast, known
from opdsl.runtime.core.traits import always, with_traits

Axes = int | tuple[int, ...]


def reshaped(x, *, shape, copy=None):
    """``shape``, with its -1 worked out. It must hold as many elements as ``x``."""
    shape, size = as_tuple(shape), math.prod(x)
    if -1 not in shape:
        fits = not differ(size, math.prod(shape))
    else:
        rest = -math.prod(shape)
        fits = shape.count(-1) == 1 and rest > 0 and not differ(size % rest, 0)
        shape = tuple(size // rest if fits and n == -1 else n for n in shape)
    if not fits:
        raise ValueError(f"cannot give an array of shape {x} the shape {shape}")
    return shape


decl_opr(
    "Reshape",
    desc="Give the elements a new shape, keeping their row-major order.",
    inputs=[Doc("x", "The array to reshape.")],
    params=[
        Field(
            "shape",
            int | tuple[int, ...],
            doc="The new shape. One size may be -1, and is then whatever the others leave.",
            min=-1,
            positional=True,
        ),
        Field(
            "copy",
            bool | None,
            None,
            "``True`` always copies, ``False`` raises rather than copy, ``None`` copies at need.",
        ),
    ],
    kernel={
        "numpy": with_traits(
            lambda x, *, shape, copy: x.reshape(shape, copy=copy), reshapes=always
        ),
        "default": lambda x, *, shape, copy, xp: reshape(
            x, reshaped(x.shape, shape=shape), xp, copy
        ),
    },
    shape=reshaped,
    grad={"x": Doc("_reshape_like(grad, x)", "The gradient, reshaped to the shape of ``x``.")},
    complex_grad=True,
    view=True,
    samples=cases(
        on((2, 3), shape=(3, 2)),
        on((2, 3, 2), shape=(-1, 4), copy=True),
        on((), shape=(1, 1)),
        on((1,), shape=()),
        on((2, 0), shape=(-1, 3)),
    ),
    examples="""
    >>> reshape(np.arange(6), (2, -1))
    array([[0, 1, 2],
           [3, 4, 5]])
    """,
    see_also=["expand_dims", "squeeze", "permute_dims"],
)

decl_opr(
    "ReshapeLike",
    pyname="_reshape_like",
    desc="Give ``x`` the shape of ``like``.",
    inputs=["x", "like"],
    kernel={
        "numpy": with_traits(lambda x, like: x.reshape(like.shape), reshapes=always, shape_from=1),
        "default": lambda x, like, *, xp: reshape(x, like.shape, xp),
    },
    shape=lambda x, like: like,
    shape_only=["like"],
    out_dtype="x",
    grad={"x": "_reshape_like(grad, x)"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 3), (6,)), on((1,), ()), on((0, 2), (3, 0))),
)


def expanded(x, *, axis):
    """The shape of ``x``, with a 1 inserted at each of ``axis``."""
    ndim = len(x) + len(as_tuple(axis))
    new, sizes = normalize_axis_tuple(axis, ndim), iter(x)
    return tuple(1 if position in new else next(sizes) for position in range(ndim))


decl_opr(
    "ExpandDims",
    desc="Insert axes of size 1.",
    inputs=[Doc("x", "The array to expand.")],
    params=[Field("axis", Axes, doc="Where the new axes are in the result.", positional=True)],
    kernel={
        "numpy": lambda x, *, axis: x.reshape(expanded(x.shape, axis=axis)),
        "default": lambda x, *, axis, xp: xp.expand_dims(x, axis=axis),
    },
    shape=expanded,
    grad={"x": "squeeze(grad, axis)"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 3), axis=1), on((), axis=0), on((2, 0), axis=(-1, 0))),
    examples="""
    >>> expand_dims(np.array([1, 2]), -1)
    array([[1],
           [2]])
    """,
    see_also=["squeeze", "reshape"],
)


def squeezed(x, *, axis):
    """The shape of ``x`` without ``axis``, where each size must be 1."""
    dropped = normalize_axis_tuple(axis, len(x))
    if any(differ(x[position], 1) for position in dropped):
        raise ValueError(f"only an axis of size 1 can be removed, got axis {axis} of shape {x}")
    return tuple(size for position, size in enumerate(x) if position not in dropped)


decl_opr(
    "Squeeze",
    desc="Remove axes of size 1.",
    inputs=[Doc("x", "The array to squeeze.")],
    params=[Field("axis", Axes, doc="The axes to remove.", positional=True)],
    kernel=lambda x, *, axis, xp: xp.squeeze(x, axis=axis),
    shape=squeezed,
    grad={"x": "expand_dims(grad, axis)"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 1, 3), axis=1), on((1,), axis=0), on((1, 0, 1), axis=(-1, 0))),
    examples="""
    >>> squeeze(np.array([[1], [2]]), 1)
    array([1, 2])
    """,
    see_also=["expand_dims", "reshape"],
)


def permuted(x, *, axes):
    """The sizes of ``x``, in the order of ``axes``."""
    if len(axes) != len(x):
        raise ValueError(f"axes must name each axis of shape {x} once, got {axes}")
    return tuple(x[axis] for axis in normalize_axis_tuple(axes, len(x)))


def is_inverse(call, earlier):
    first, second = earlier.fields["axes"], call.fields["axes"]
    return all(first[axis] % len(first) == index for index, axis in enumerate(second))


decl_opr(
    "PermuteDims",
    desc="Put the axes in another order.",
    inputs=[Doc("x", "The array to permute.")],
    params=[
        Field(
            "axes",
            tuple[int, ...],
            doc="For each axis of the result, the axis of ``x`` that it is.",
            positional=True,
        )
    ],
    kernel={
        "numpy": with_traits(lambda x, *, axes: x.transpose(axes), undoes=is_inverse),
        "default": lambda x, *, axes, xp: xp.permute_dims(x, tuple(a % x.ndim for a in axes)),
    },
    shape=permuted,
    grad={"x": "moveaxis(grad, tuple(range(len(axes))), axes)"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 3, 4), axes=(2, 0, 1)), on((2, 0), axes=(-1, 0)), on((), axes=())),
    examples="""
    >>> permute_dims(np.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """,
    see_also=["moveaxis", "matrix_transpose"],
)


def moved(x, *, source, destination):
    """The sizes of ``x``, with those at ``source`` moved to ``destination``."""
    sources = normalize_axis_tuple(source, len(x), "source")
    destinations = normalize_axis_tuple(destination, len(x), "destination")
    if len(sources) != len(destinations):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    placed = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(len(x)) if axis not in sources)
    return tuple(x[placed[axis] if axis in placed else next(others)] for axis in range(len(x)))


decl_opr(
    "Moveaxis",
    desc="Move some axes to new places. The others keep their order.",
    inputs=[Doc("x", "The array whose axes move.")],
    params=[
        Field("source", Axes, doc="The axes to move.", positional=True),
        Field("destination", Axes, doc="Where each of them is in the result.", positional=True),
    ],
    kernel=lambda x, *, xp, **fields: xp.permute_dims(x, moved(range(x.ndim), **fields)),
    shape=moved,
    grad={"x": "moveaxis(grad, destination, source)"},
    complex_grad=True,
    view=True,
    reference="numpy:moveaxis",
    samples=cases(
        on((2, 3, 4), source=0, destination=-1),
        on((2, 3, 0), source=(2, 0), destination=(1, 2)),
    ),
    examples="""
    >>> moveaxis(np.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """,
    see_also=["permute_dims"],
)


def flipped(x, *, axis):
    """The shape of ``x``."""
    normalize_axis_tuple(() if axis is None else axis, len(x))
    return x


decl_opr(
    "Flip",
    desc="Reverse the order of the elements along some axes.",
    inputs=[Doc("x", "The array to reverse.")],
    params=[Field("axis", Axes | None, None, "The axes to reverse; by default all.")],
    kernel=lambda x, *, axis, xp: xp.flip(x, axis=axis),
    shape=flipped,
    grad={"x": "flip(grad, axis=axis)"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 3)), on((2, 3), axis=-1), on((2, 0, 3), axis=(0, 2)), on(())),
    examples="""
    >>> flip(np.array([[1, 2], [3, 4]]), axis=1)
    array([[2, 1],
           [4, 3]])
    """,
    see_also=["roll"],
)


def unstacked(x, *, axis):
    """As many results as ``axis`` is long, each of the shape of ``x`` without that axis."""
    if not known(count := size_along(x, axis)):
        raise ValueError(f"the number of results must be known, but axis {axis} of {x} is not")
    return [replaced(x, axis)] * count


def unstack(x, *, axis, xp):
    return [cut(x, axis, index) for index in range(x.shape[axis])]


decl_opr(
    "Unstack",
    desc="Split an array into its slices along one axis. In a graph, that size must be known.",
    inputs=[Doc("x", "The array to split.")],
    params=[Field("axis", int, 0, "The axis that the results lack.")],
    returns=[Doc("*slices", "One array for each index along ``axis``.")],
    kernel=unstack,
    shape=unstacked,
    grad={"x": "stack(grads, axis=axis)"},
    complex_grad=True,
    view=True,
    reference="numpy:unstack",
    samples=cases(on((2, 3)), on((2, 3), axis=-1), on((2,)), on((2, 0))),
    examples="""
    >>> unstack(np.array([[1, 2], [3, 4]]), axis=1)
    (array([1, 3]), array([2, 4]))
    """,
    see_also=["stack"],
)


def broadcast_to_shape(x, *, shape):
    """``shape``, which that of ``x`` must broadcast to."""
    shape = as_tuple(shape)
    pairs = zip(reversed(x), reversed(shape), strict=False)
    if len(x) > len(shape) or any(differ(size, 1) and size != wanted for size, wanted in pairs):
        raise ValueError(f"shape {x} does not broadcast to {shape}")
    return shape


decl_opr(
    "BroadcastTo",
    desc="""Repeat an array along new leading axes and along its axes of size 1.

    Nothing is copied, so the result is read-only.
    """,
    inputs=[Doc("x", "The array to repeat.")],
    params=[
        Field("shape", int | tuple[int, ...], doc="The result's shape.", min=0, positional=True)
    ],
    kernel={
        "numpy": with_traits(lambda x, *, shape: np.broadcast_to(x, shape), reshapes=always),
        "default": lambda x, *, shape, xp: xp.broadcast_to(x, as_tuple(shape)),
    },
    shape=broadcast_to_shape,
    grad={"x": Doc("grad", "Summed over the repeats.")},
    complex_grad=True,
    view=True,
    samples=cases(on((3,), shape=(2, 3)), on((2, 1), shape=(2, 0)), on((), shape=(2,))),
    examples="""
    >>> broadcast_to(np.array([1, 2]), (2, 2))
    array([[1, 2],
           [1, 2]])
    """,
    see_also=["broadcast_arrays", "tile"],
)


def broadcast_arrays(*arrays, xp):
    shape = broadcast(*(array.shape for array in arrays))
    views = [array if array.shape == shape else xp.broadcast_to(array, shape) for array in arrays]
    return views[:1] + [fresh(view, xp) for view in views[1:]]


def broadcast_shapes(*arrays):
    """Each result has the shape that all the inputs broadcast to."""
    return [broadcast(*arrays)] * len(arrays)


decl_opr(
    "BroadcastArrays",
    desc="Broadcast arrays to their common shape. The first result is a view, the others copies.",
    inputs=[Doc("*arrays", "The arrays. Each keeps its dtype.")],
    returns=[Doc("*results", "One array for each input.")],
    kernel=broadcast_arrays,
    shape=broadcast_shapes,
    out_dtype=own_dtypes,
    grad={"arrays": Doc("grads", "Each is summed over its repeats.")},
    complex_grad=True,
    view=True,
    reference="numpy:broadcast_arrays",
    samples=cases(on((2, 1), (3,), ()), on((2,), np.arange(2)), on((1,), (2, 0))),
    examples="""
    >>> broadcast_arrays(np.array([1, 2]), np.array(0.5))
    (array([1, 2]), array([0.5, 0.5]))
    """,
    see_also=["broadcast_to", "meshgrid"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
