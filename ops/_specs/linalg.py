"""Linear algebra

Products of matrices, vectors and tensors. The two operands are first cast to their common dtype.
"""

import math
from operator import attrgetter

import numpy as np
from _cases import cases, on
from _portable import reshape
from _precision import is_half, widened
from _sizes import differ, replaced, size_along
from array_api_compat import is_dask_array
from numpy.lib.array_utils import normalize_axis_tuple

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.core.shapes import broadcast
from opdsl.runtime.core.traits import always, with_traits


def matmul_shape(x1, x2):
    """``(..., m, k), (..., k, n) -> (..., m, n)``, without ``m`` or ``n`` for a vector."""
    if not x1 or not x2:
        raise ValueError(f"each operand needs a dimension, got shapes {x1} and {x2}")
    inner, *columns = x2[-2:]
    if differ(x1[-1], inner):
        raise ValueError(f"shapes {x1} and {x2} do not match: {x1[-1]} columns, {inner} rows")
    return (*broadcast(x1[:-2], x2[:-2]), *x1[-2:-1], *columns)


def matmul(x1, x2, *, xp):
    # Dask would round each block's part of the sum to 16 bits, and it widens small integers.
    left = xp.astype(x1, xp.float32) if is_dask_array(x1) and is_half(x1) else x1
    return xp.astype(xp.matmul(left, x2), x1.dtype, copy=False)


decl_opr(
    "Matmul",
    desc=r"""Multiply matrices, as ``x1 @ x2`` does.

    .. math:: y_{\dots ij} = \sum_k (x_1)_{\dots ik} \, (x_2)_{\dots kj}

    The axes before the last two broadcast. A vector counts as one row on the left and as one column
    on the right, and the result lacks that axis.
    """,
    inputs=[
        Doc("x1", "Matrices of shape ``(..., m, k)``, or a vector of ``k``."),
        Doc("x2", "Matrices of shape ``(..., k, n)``, or a vector of ``k``."),
    ],
    kernel={"numpy": np.matmul, "default": matmul},
    shape=matmul_shape,
    dtypes="numeric",
    grad={
        "x1": """(
            expand_dims(grad, -1) * x2 if x2.ndim == 1
            else matmul(expand_dims(grad, -2) if x1.ndim == 1 else grad, matrix_transpose(x2))
        )""",
        "x2": """(
            expand_dims(grad, -1) * x1 if x2.ndim == 1
            else expand_dims(x1, -1) * expand_dims(grad, -2) if x1.ndim == 1
            else matmul(matrix_transpose(x1), grad)
        )""",
    },
    complex_grad=True,
    variants=["inplace", "out"],
    reference="_references.algebra:matmul",
    samples=cases(
        on((2, 3), (3, 4)),
        on((2, 3), (3, 3)),
        on((3,), (3,)),
        on((3,), (2, 3, 4)),
        on((2, 4, 3), (3,)),
        on((2, 1, 2, 3), (3, 3, 2)),
        on((2, 0), (0, 3)),
    ),
    examples="""
    >>> matmul(np.array([[1, 2], [3, 4]]), np.array([1, 10]))
    array([21, 43])
    """,
    see_also=["tensordot", "vecdot", "matrix_transpose"],
)

decl_opr(
    "MatrixTranspose",
    desc="Swap the last two axes, as ``x.mT`` does.",
    inputs=[Doc("x", "Matrices, in the last two axes.")],
    kernel={
        "numpy": with_traits(lambda x: x.mT, bare=lambda call: attrgetter("mT"), undoes=always),
        "default": lambda x, *, xp: xp.matrix_transpose(x),
    },
    shape="(..., m, n) -> (..., n, m)",
    grad={"x": "matrix_transpose(grad)"},
    complex_grad=True,
    view=True,
    examples="""
    >>> matrix_transpose(np.array([[1, 2, 3]]))
    array([[1],
           [2],
           [3]])
    """,
    see_also=["permute_dims", "matmul"],
)


def vecdot_shape(x1, x2, *, axis):
    """Both shapes without ``axis``, broadcast. Along ``axis`` they must be equal."""
    if axis >= 0 and len(x1) != len(x2):
        raise ValueError(f"axis must be negative, since shapes {x1} and {x2} differ in length")
    if differ(size_along(x1, axis), size_along(x2, axis)):
        raise ValueError(f"shapes {x1} and {x2} differ along axis {axis}")
    return broadcast(replaced(x1, axis), replaced(x2, axis))


def vecdot_in_numpy(x1, x2, *, axis):
    return np.asarray(np.vecdot(x1, x2, axis=axis), x1.dtype)  # NumPy widens bfloat16


@widened
def vecdot(x1, x2, *, axis, xp):
    left = xp.conj(x1) if xp.isdtype(x1.dtype, "complex floating") else x1
    return xp.sum(left * x2, axis=axis, dtype=x1.dtype)


decl_opr(
    "Vecdot",
    desc=r"""Take dot products along one axis: :math:`\sum_i \overline{(x_1)_i} \, (x_2)_i`.

    The other axes broadcast.
    """,
    inputs=[Doc("x1", "Vectors. Complex ones are conjugated."), Doc("x2", "Vectors as long.")],
    params=[Field("axis", int, -1, "The axis of the vectors; negative if the ranks differ.")],
    kernel={"numpy": vecdot_in_numpy, "default": vecdot},
    shape=vecdot_shape,
    dtypes="numeric",
    grad={
        "x1": "_conj_if_complex(expand_dims(grad, axis) * x2)",
        "x2": "expand_dims(grad, axis) * _conj_if_complex(x1)",
    },
    complex_grad=True,
    reference="_references.algebra:vecdot",
    samples=cases(
        on((3,), (3,)),
        on((2, 1, 3), (4, 3)),
        on((3, 2), (4, 3, 1), axis=-2),
        on((3, 2), (3, 2), axis=0),
        on((2, 0), (0,)),
    ),
    examples="""
    >>> vecdot(np.array([[1, 2], [3, 4]]), np.array([1, 10]))
    array([21, 43])
    """,
    see_also=["matmul", "tensordot"],
)


def split_axes(x1, x2, axes):
    """For each of two shapes, the axes that are kept and those that are summed over."""
    if isinstance(axes, int):
        if not 0 <= axes <= min(len(x1), len(x2)):
            raise ValueError(f"cannot sum over {axes} axes of shapes {x1} and {x2}")
        axes = range(-axes, 0), range(axes)
    for shape, listed in zip((x1, x2), axes, strict=True):
        summed = normalize_axis_tuple(listed, len(shape))
        yield tuple(axis for axis in range(len(shape)) if axis not in summed), summed


def tensordot_shape(x1, x2, *, axes):
    """The sizes of ``x1`` that are not summed over, then those of ``x2``."""
    (kept1, summed1), (kept2, summed2) = split_axes(x1, x2, axes)
    pairs = zip(summed1, summed2, strict=False)
    if len(summed1) != len(summed2) or any(differ(x1[a], x2[b]) for a, b in pairs):
        raise ValueError(f"axes {summed1} of shape {x1} do not match axes {summed2} of {x2}")
    return (*(x1[axis] for axis in kept1), *(x2[axis] for axis in kept2))


def tensordot(x1, x2, *, axes, xp):
    def matrix(x, rows, columns):
        shape = tuple(math.prod(x.shape[axis] for axis in group) for group in (rows, columns))
        return reshape(xp.permute_dims(x, rows + columns), shape, xp)

    (kept1, summed1), (kept2, summed2) = split_axes(x1.shape, x2.shape, axes)
    product = matmul(matrix(x1, kept1, summed1), matrix(x2, summed2, kept2), xp=xp)
    return reshape(product, tensordot_shape(x1.shape, x2.shape, axes=axes), xp)


axes = Field(
    "axes",
    int | tuple[int | tuple[int, ...], int | tuple[int, ...]],
    2,
    """A number ``n`` pairs the last ``n`` axes of ``x1`` with the first ``n`` of ``x2``. Two
    sequences list the paired axes of each.""",
)

decl_opr(
    "Tensordot",
    desc="""Multiply two arrays and sum over pairs of their axes.

    The result has the other axes of ``x1``, then the other axes of ``x2``. Paired axes must have
    equal sizes; they do not broadcast.
    """,
    inputs=[Doc("x1", "The left factor."), Doc("x2", "The right factor.")],
    params=[axes],
    kernel=tensordot,
    shape=tensordot_shape,
    dtypes="numeric",
    grad={
        "x1": Doc(
            "_tensordot_backward(grad, x2, axes=axes, operand=0)",
            "The gradient times ``x2``, summed over the axes that ``x2`` keeps.",
        ),
        "x2": Doc(
            "_tensordot_backward(grad, x1, axes=axes, operand=1)",
            "The gradient times ``x1``, summed over the axes that ``x1`` keeps.",
        ),
    },
    complex_grad=True,
    reference="numpy:tensordot",
    samples=cases(
        on((2, 3, 4), (3, 4, 2)),
        on((2,), (3,), axes=0),
        on((3, 2, 4), (4, 5, 3), axes=((2, 0), (0, -1))),
        on((3, 2), (3,), axes=(0, 0)),
        on((2, 0), (0, 3), axes=1),
        on((), (), axes=0),
    ),
    examples="""
    >>> tensordot(np.ones((2, 3, 4)), np.ones((3, 4)))
    array([12., 12.])
    """,
    see_also=["matmul", "vecdot"],
)

decl_raw_opr(
    "_tensordot_backward",
    desc="The gradient of one operand of ``tensordot``, given the other.",
    inputs=["dy", "other"],
    params=[axes, Field("operand", int, min=0, max=1)],
    body=[
        "sides = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes",
        "paired = [[side] if isinstance(side, int) else list(side) for side in sides]",
        "summed = [axis % other.ndim for axis in paired[1 - operand]]",
        "kept = tuple(axis for axis in range(other.ndim) if axis not in summed)",
        "in_dy = tuple(range(len(kept)) if operand else range(-len(kept), 0))",
        "places = tuple(axis for _, axis in sorted(zip(summed, paired[operand], strict=True)))",
        "product = tensordot(dy, other, axes=(in_dy, kept))",
        "output = moveaxis(product, tuple(range(-len(places), 0)), places)",
    ],
    samples=cases(on((2, 5), (3, 4, 5), operand=0), on((2, 4), (2, 3), axes=1, operand=1)),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
