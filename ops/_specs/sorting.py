"""Sorting and searching

Operators that put elements in order, or find where they are. NaN counts as larger than every
number, and equal elements always keep the order that they came in.
"""

from typing import Literal

import _onnx
import _picking
import numpy as np
from _cases import cases, on
from _portable import count_up, cut, index_dtype
from _precision import REAL
from _signs import as_signed, is_unsigned, may_wrap, signs_differ
from _sizes import replaced, size_along
from array_api_compat import is_numpy_array

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.core.shapes import known
from opdsl.runtime.core.traits import with_traits

sort = _onnx.standard("sort", _onnx.sort)
argsort = _onnx.standard("argsort", _onnx.argsort)
searchsorted = _onnx.standard("searchsorted", _onnx.searchsorted)

axis = Field("axis", int, -1, "The axis along which elements are compared.")


def sorted_shape(x, *, axis, **fields):
    """The shape of ``x``."""
    return replaced(x, axis, size_along(x, axis))


sorting = {
    "inputs": [Doc("x", "The array to sort.")],
    "params": [
        axis,
        Field("descending", bool, False, "Whether the largest comes first."),
        Field("stable", bool, True, "Has no effect, since every sort is stable."),
    ],
    "shape": sorted_shape,
    "dtypes": REAL,
    "samples": cases(on((5,)), on((4, 3), axis=0), on((2, 4), descending=True), on((2, 0))),
}

decl_opr(
    "Sort",
    desc="Sort the elements along one axis.",
    kernel=lambda x, *, axis, descending, stable, xp: sort(
        x, axis=axis, descending=descending, xp=xp
    ),
    grad={
        "x": Doc(
            """take_along_axis(
                grad, argsort(argsort(x, axis=axis, descending=descending), axis=axis), axis=axis
            )""",
            "Each element gets the gradient of its new place. Ties keep their order.",
        )
    },
    reference="_references.arranging:sort",
    examples="""
    >>> sort(np.array([3, 1, 2]))
    array([1, 2, 3])
    """,
    see_also=["argsort", "top_k"],
    **sorting,
)

decl_opr(
    "Argsort",
    desc="Find the indices that would sort an array along one axis.",
    kernel=lambda x, *, axis, descending, stable, xp: argsort(
        x, axis=axis, descending=descending, xp=xp
    ),
    out_dtype="int64",
    grad={},
    reference="_references.arranging:argsort",
    examples="""
    >>> argsort(np.array([30, 10, 20]))
    array([1, 2, 0])
    """,
    see_also=["sort", "take_along_axis"],
    **sorting,
)


def top_k_shapes(x, *, k, axis, largest):
    """Both results have the shape of ``x``, but with ``k`` along ``axis``."""
    if known(size := size_along(x, axis)) and k > size:
        raise ValueError(f"k is {k}, but axis {axis} of shape {x} has only {size} elements")
    return [replaced(x, axis, k)] * 2


def top_k(x, *, k, axis, largest, xp):
    indices = cut(argsort(x, axis=axis, descending=largest, xp=xp), axis, slice(k))
    return _picking.pick_along_axis(x, indices, axis, xp), indices


decl_opr(
    "TopK",
    desc="Find the ``k`` largest or smallest elements along one axis, the most extreme first.",
    inputs=[Doc("x", "The array to search.")],
    params=[
        Field("k", int, doc="How many elements.", min=0, positional=True),
        axis,
        Field("largest", bool, True, "If false, the smallest are found."),
    ],
    returns=[Doc("values", "The elements."), Doc("indices", "Their indices along ``axis``.")],
    kernel=top_k,
    shape=top_k_shapes,
    dtypes=REAL,
    out_dtype=["x", "int64"],
    grad={
        "x": Doc(
            "_scatter_add(grad, take_along_axis(_positions(x), indices, axis=axis), x)",
            "Of equal elements, those with the lowest indices are chosen and get the gradient.",
        )
    },
    output_differentiability=[True, False],
    reference="_references.arranging:top_k",
    samples=cases(on((5,), k=2), on((4, 3), k=4, axis=0, largest=False), on((2, 3), k=0)),
    examples="""
    >>> top_k(np.array([1, 5, 3, 5]), 3)
    TopKResult(values=array([5, 5, 3]), indices=array([1, 3, 2]))
    """,
    see_also=["sort", "argmax"],
)

side = Field(
    "side",
    Literal["left", "right"],
    "left",
    "Whether a value goes before or after the elements that are equal to it.",
)

decl_raw_opr(
    "searchsorted",
    desc="""Find where values would have to go in a sorted vector to keep it sorted.

    Both arrays must be real, and are compared as :func:`less` compares them.
    """,
    inputs=[Doc("x1", "A vector in ascending order."), Doc("x2", "The values, in any shape.")],
    params=[side, Field("sorter", object, None, "Indices that sort ``x1``, if it is not sorted.")],
    returns=[Doc("indices", "Indices into ``x1``, of the shape of ``x2`` and dtype ``int64``.")],
    body=["output = _search(x1 if sorter is None else take(x1, sorter, axis=0), x2, side=side)"],
    reference="_references.arranging:searchsorted",
    samples=cases(on(np.array([-1.0, 0.0, 0.0, 1.0]), (2, 3)), on(np.arange(3), 1, side="right")),
    examples="""
    >>> searchsorted(np.array([10, 20, 20, 30]), np.array([20, 25]))
    array([1, 3])
    """,
    see_also=["sort", "isin"],
)


def exactly(search):
    """Give a search unsigned integers as signed ones, which are in the same order."""

    def kernel(x1, x2, *, side, xp):
        mixed, unsigned = signs_differ(x1, x2), is_unsigned(x1)
        if not (mixed or (may_wrap(x1, xp) and not is_numpy_array(x1))):
            return search(x1, x2, side=side, xp=xp)
        x1, x2 = as_signed(x1, xp), as_signed(x2, xp)
        flip = xp.iinfo(x1.dtype).min if unsigned else 0
        found = search(x1 ^ flip, x2 ^ flip, side=side, xp=xp)
        return xp.where(x2 < 0, 0 if unsigned else x1.shape[0], found) if mixed else found

    return kernel


@exactly
def numpy_search(x1, x2, *, side, xp):
    return np.searchsorted(x1, x2, side)


@exactly
def jax_search(x1, x2, *, side, xp):
    return xp.searchsorted(x1, x2, side).astype(index_dtype(xp))


@exactly
def torch_search(x1, x2, *, side, xp):
    """Torch's own search goes astray at NaN, so it sees infinity there, and is then put right."""
    if not xp.isdtype(x1.dtype, "real floating"):
        wide = (xp.astype(x, xp.int64).contiguous() for x in (x1, x2))
        return searchsorted(*wide, side=side, xp=xp)
    numbers = xp.count_nonzero(~xp.isnan(x1))
    found = searchsorted(
        *(xp.where(xp.isnan(x), xp.inf, x).contiguous() for x in (x1, x2)), side=side, xp=xp
    )
    at_nan = numbers if side == "left" else x1.shape[0]
    return xp.where(xp.isnan(x2), at_nan, xp.minimum(found, numbers))


decl_opr(
    "Search",
    pyname="_search",
    inputs=["x1", "x2"],
    params=[side],
    kernel={
        "numpy": with_traits(
            lambda x1, x2, *, side: numpy_search(x1, x2, side=side, xp=np), mixes_signs=True
        ),
        "torch": torch_search,
        "jax": jax_search,
    },
    shape="(n), (...) -> (...)",
    dtypes=REAL,
    out_dtype="int64",
    grad={},
    samples=cases(on(np.array([-1.0, 0.0, 0.0, 1.0]), (2, 3)), on((0,), (), side="right")),
)


def nonzero_shapes(x):
    """One vector for each axis of ``x``, as long as there are elements that are not zero."""
    if not x:
        raise ValueError("x needs at least one dimension")
    return [(None,)] * len(x)


def nonzero(x, *, xp):
    if 0 in x.shape:  # which Dask does not take
        return [count_up(0, x, xp) for _ in x.shape]
    return xp.nonzero(x)


decl_opr(
    "Nonzero",
    desc="""Find the indices of the elements that are not zero, in row-major order.

    Their number depends on the data, so ``jax.jit`` and ``vmap`` cannot take this operator.
    """,
    inputs=[Doc("x", "An array with at least one axis.")],
    returns=[Doc("*indices", "For each axis, a vector of the elements' indices along it.")],
    kernel=nonzero,
    shape=nonzero_shapes,
    out_dtype="int64",
    grad={},
    reference="_references.arranging:nonzero",
    samples=cases(on(np.array([0.0, 2.0, 0.0, -1.0])), on(np.eye(3, dtype=bool)), on((2, 0))),
    examples="""
    >>> nonzero(np.array([[0, 7], [8, 0]]))
    (array([0, 1]), array([1, 0]))
    """,
    see_also=["where", "count_nonzero"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
