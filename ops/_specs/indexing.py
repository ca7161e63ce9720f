"""Indexing

Operators that pick elements by their indices. A negative index counts from the end. One that is out
of range raises an error that is also an ``IndexError``. Under ``jax.jit`` and on Dask, it
comes when the result is computed. Only ``jax.export`` and ``shard_map`` cannot raise: there the
element is NaN, or an extreme value of an integer dtype.

Tensors and vars also take Python's ``x[key]`` and ``x[key] = value``, with NumPy's rules. A key of
integers, slices, ``None`` and ``...`` gives a view; one with integer arrays or boolean masks gives
a copy. Both forms have gradients. Where an assignment names an element twice, the last value stays,
and it alone gets the gradient.
"""

import _picking
import numpy as np
from _cases import cases, on
from _keys import Key, indexed_shape, numpy_key, picked_ranges
from _portable import surround
from _precision import FLOATING
from _sizes import differ, replaced, size_along
from array_api_compat import device

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.core.shapes import broadcast
from opdsl.runtime.core.traits import with_traits

repeats_add = "An element that is picked several times gets the sum."


def taken(x, indices, *, axis):
    """The shape of ``x`` with that of ``indices`` in place of ``axis``, or alone without one."""
    return indices if axis is None else replaced(x, axis, *indices)


decl_opr(
    "Take",
    desc=r"""Pick slices along one axis.

    For a matrix and the first axis, :math:`y_{ij} = x_{\text{indices}_i,\, j}`.
    """,
    inputs=[Doc("x", "The array to pick from."), Doc("indices", "Which slices, in any shape.")],
    params=[Field("axis", int | None, None, "By default, ``x`` is flattened first.")],
    kernel={"numpy": _picking.numpy_take, "default": _picking.take},
    shape=taken,
    dtypes={"indices": "integral"},
    out_dtype="x",
    grad={
        "x": Doc("_scatter_add(grad, take(_positions(x), indices, axis=axis), x)", repeats_add),
        "indices": None,
    },
    complex_grad=True,
    samples=cases(
        on((4,), np.array([3, 0, 3, -1])),
        on((2, 3), np.array([5, 1])),
        on((2, 3, 2), np.array([[2, 0], [0, -3]]), axis=1),
        on((2, 3), np.array(1), axis=-1),
        on((2, 0), np.array([], int), axis=1),
    ),
    examples="""
    >>> take(np.array([[1, 2, 3], [4, 5, 6]]), np.array([2, 0]), axis=1)
    array([[3, 1],
           [6, 4]])
    """,
    see_also=["take_along_axis"],
)


def taken_along(x, indices, *, axis):
    """The size of ``indices`` along ``axis``. Along the others, the two shapes broadcast."""
    if len(x) != len(indices):
        raise ValueError(f"x and indices must have equal ranks, got shapes {x} and {indices}")
    others = broadcast(replaced(x, axis, 1), replaced(indices, axis, 1))
    return replaced(others, axis, size_along(indices, axis))


decl_opr(
    "TakeAlongAxis",
    desc=r"""Pick elements along one axis, with other indices in each row.

    For a matrix and the last axis, :math:`y_{ij} = x_{i, \text{indices}_{ij}}`. The other axes
    broadcast.
    """,
    inputs=[Doc("x", "The array to pick from."), Doc("indices", "Of the same rank as ``x``.")],
    params=[Field("axis", int, -1, "The axis that the indices count along.")],
    kernel=_picking.take_along_axis,
    shape=taken_along,
    dtypes={"indices": "integral"},
    out_dtype="x",
    grad={
        "x": Doc(
            "_scatter_add(grad, take_along_axis(_positions(x), indices, axis=axis), x)", repeats_add
        ),
        "indices": None,
    },
    complex_grad=True,
    reference="numpy:take_along_axis",
    samples=cases(
        on((2, 3), np.array([[2, 2], [0, -1]])),
        on((3, 1), np.array([[1, 0, 1]]), axis=0),
        on((2, 3), np.array([[1]])),
        on((0, 3), np.zeros((0, 2), int)),
    ),
    examples="""
    >>> take_along_axis(np.array([[1, 2, 3], [4, 5, 6]]), np.array([[2], [0]]))
    array([[3],
           [4]])
    """,
    see_also=["take", "argsort"],
)


# An operator that only picks elements is its own map: run on the positions of its input, it tells
# where each result came from. These two turn that into its gradient.

decl_opr(
    "Positions",
    pyname="_positions",
    desc="The index of each element in the flattened array.",
    inputs=["like"],
    kernel=_picking.positions,
    shape=lambda like: like,
    shape_only=["like"],
    out_dtype="int64",
    grad={},
    samples=cases(on((2, 3)), on(()), on((2, 0))),
)

decl_opr(
    "ScatterAdd",
    pyname="_scatter_add",
    desc="Add ``values`` to zeros of the shape of ``like``, at flat positions. -1 is nowhere.",
    inputs=["values", "positions", "like"],
    kernel=_picking.scatter_add,
    shape=lambda values, positions, like: like,
    shape_only=["like"],
    dtypes={"values": FLOATING, "positions": "signed integer"},
    out_dtype="values",
    grad={
        "values": "take(concat([reshape(grad, -1), zeros(1, dtype=grad.dtype)]), positions)",
        "positions": None,
    },
    complex_grad=True,
    samples=cases(
        on((4,), np.array([5, 0, 5, -1]), (2, 3)),
        on((2,), np.array([[0, 1], [1, 2]]), (3,)),
        on((), np.array(0), ()),
        on((2,), np.array([-1, -1]), (0,)),
    ),
)


# Python's indexing of tensors and vars. Frameworks have their own, so NumPy kernels are enough.

key = Field("key", Key)

decl_raw_opr(
    "_getitem",
    desc="``x[key]``.",
    inputs=["x"],
    params=[Field("key", object, positional=True)],
    body=[
        "from opdsl.runtime.arrays.keys import split_key",
        "",
        "entries, arrays = split_key(key)",
        "output = _gather(x, arrays, key=entries) if arrays else _slice(x, key=entries)",
    ],
    samples=cases(on((3, 4), key=np.s_[1, ::-2]), on((3, 4), key=np.s_[[2, 0, 2], None])),
)

decl_raw_opr(
    "_setitem",
    desc="``x[key] = value``.",
    inputs=[
        "x",
        Doc("key", "What stood between the brackets.", "object"),
        Doc("value", "An array, or Python data.", "object"),
    ],
    body=[
        "from opdsl.runtime.arrays.keys import split_key",
        "",
        "entries, arrays = split_key(key)",
        "output = _put_(x, asarray(value, dtype=x.dtype, copy=True), arrays, key=entries)",
    ],
    samples=cases(),  # it writes to its input, which the checks forbid
)


# Forward mode repeats a formula's `x[key]` on a framework's arrays, as `_slice` and `_unslice`.


def slice_portably(x, *, key, xp):
    """It picks along each axis, since PyTorch's own slices cannot step backwards."""
    shape = indexed_shape(tuple(x.shape), key=key)
    for axis, picked in enumerate(picked_ranges(key, x.shape)):
        if picked is not None:
            x = xp.take(x, xp.asarray(np.array(picked, int), device=device(x)), axis=axis)
    return xp.reshape(x, shape)


decl_opr(
    "Slice",
    pyname="_slice",
    inputs=["x"],
    params=[key],
    kernel={
        "numpy": with_traits(lambda x, *, key: x[numpy_key(key)], slices=True),
        "torch": slice_portably,
        "jax": slice_portably,
    },
    shape=indexed_shape,
    grad={"x": "_put(zeros_like(x), grad, key=key)"},
    complex_grad=True,
    view=True,
    samples=cases(
        on((3, 4), key=(-1, (None, None, -2))),
        on((2, 3), key=(None, "...", (5, None, None))),
        on((), key=()),
    ),
)


def unslice(like, *parts, keys):
    total = np.zeros(like.shape, np.promote_types(like.dtype, np.float32))
    for key, part in zip(keys, parts, strict=True):
        total[numpy_key(key)] += part
    return total.astype(like.dtype, copy=False)


def unslice_portably(like, *parts, keys, xp):
    total = xp.zeros_like(like, dtype=xp.result_type(like.dtype, xp.float32))
    for key, part in zip(keys, parts, strict=True):
        ranges = picked_ranges(key, like.shape)
        sizes = [n if x is None else len(x) for n, x in zip(like.shape, ranges, strict=True)]
        placed = xp.reshape(part, tuple(sizes))
        for axis, picked in enumerate(ranges):
            if picked is not None:  # what it did not pick reads a zero from the end
                sources = np.full(like.shape[axis], len(picked))
                sources[list(picked)] = np.arange(len(picked))
                indices = xp.asarray(sources, device=device(like))
                placed = xp.take(surround(placed, axis, (0, 1), 0, xp), indices, axis=axis)
        total = total + placed
    return xp.astype(total, like.dtype)


decl_opr(
    "Unslice",
    pyname="_unslice",
    desc="Add each of ``parts``, at its key, to zeros like ``like``: the gradient of many slices.",
    inputs=["like", "*parts"],
    params=[Field("keys", tuple[Key, ...])],
    kernel={"numpy": unslice, "torch": unslice_portably, "jax": unslice_portably},
    shape=lambda like, *parts, keys: like,
    shape_only=["like"],
    dtypes={"like, parts": FLOATING},
    out_dtype="like",
    grad={"parts": "[_slice(grad, key=key) for key in keys]"},
    complex_grad=True,
    samples=cases(
        on((3, 2), (2,), (2, 2), (2,), keys=((0,), ((None, 2, None),), (-1,))),
        on((), (), keys=((),)),
        on((2, 5), (1, 2, 3), (0, 5), keys=((None, "...", (None, None, -2)), ((2, None, None),))),
    ),
)

decl_opr(
    "Gather",
    pyname="_gather",
    inputs=["x", "*arrays"],
    params=[key],
    kernel=lambda x, *arrays, key: x[numpy_key(key, arrays)],
    shape=indexed_shape,
    out_dtype="x",
    grad={"x": "_scatter_add(grad, _gather(_positions(x), arrays, key=key), x)", "arrays": None},
    complex_grad=True,
    samples=cases(
        on((3, 4), np.array([2, 0, 2]), key=("...", "indices")),
        on((2, 3, 2), np.array([[0], [1]]), np.array([1, 1]), key=("indices", None, 0, "indices")),
        on((2, 3), np.array([True, False]), key=("mask",)),
    ),
)


def put_shape(x, value, *arrays, key):
    room = indexed_shape(x, *arrays, key=key)
    pairs = zip(reversed(value), (*reversed(room), *[1] * len(value)), strict=False)
    if any(differ(size, 1) and differ(size, wanted) for size, wanted in pairs):
        raise ValueError(f"cannot assign a value of shape {value} to elements of shape {room}")
    return x


def put(x, value, *arrays, key):
    result = x.copy()
    # Which of two writes to one element is the last could otherwise depend on the layout.
    value, *arrays = (np.asarray(array, order="C") for array in (value, *arrays))
    result[numpy_key(key, arrays)] = value
    return result


decl_opr(
    "Put",
    pyname="_put",
    inputs=["x", "value", "*arrays"],
    params=[key],
    kernel=put,
    shape=put_shape,
    dtypes={"x, value": "any"},
    out_dtype="x",
    grad={
        "x": "_put(grad, 0, arrays, key=key)",
        "value": """_scatter_add(
            grad,
            _put(full_like(x, -1, dtype='int64'), _positions(value), arrays, key=key),
            value,
        )""",
        "arrays": None,
    },
    complex_grad=True,
    variants=["inplace"],
    samples=cases(
        on((3, 4), (2,), key=("...", (1, 3, None))),
        on((3,), (1, 3), np.array([2, 0, 2]), key=("indices",)),
        on((2, 3), (), np.array([True, False]), key=("mask",)),
    ),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
