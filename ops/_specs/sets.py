"""Sets

Operators that treat an array as the set of its values. Each NaN is a value of its own, and the two
zeros are one. How many distinct values there are depends on the data, so ``jax.jit`` and ``vmap``
cannot take the ``unique`` operators.
"""

import _onnx
import numpy as np
from _cases import cases, on
from _portable import per_block_on_dask
from _signs import as_signed, signs_differ
from array_api_compat import device

from opdsl.dsl import Doc, Field, decl_opr
from opdsl.runtime.core.traits import with_traits

argsort = _onnx.standard("argsort", _onnx.argsort)
contains = _onnx.standard("isin", _onnx.isin)

# Each output's description, and its dtype.
OUTPUTS = {
    "values": ("The distinct values, in ascending order.", "x"),
    "indices": ("Where each first occurs in the flattened ``x``.", "int64"),
    "inverse_indices": ("For each element of ``x``, its index in ``values``.", "int64"),
    "counts": ("How often each occurs.", "int64"),
}


def unique(x, xp):
    """All four outputs, by name."""
    flat = xp.reshape(x, (-1,))
    order = argsort(flat, stable=True, xp=xp)
    ordered = xp.take(flat, order)
    edge = xp.ones(1, dtype=xp.bool, device=device(x))
    bounds = xp.concat([edge[: flat.shape[0]], ordered[1:] != ordered[:-1], edge])
    (starts,) = xp.nonzero(bounds)
    groups = xp.cumulative_sum(xp.astype(bounds[:-1], order.dtype)) - 1
    return {
        "values": xp.take(ordered, starts[:-1]),
        "indices": xp.take(order, starts[:-1]),
        "inverse_indices": xp.reshape(xp.take(groups, argsort(order, xp=xp)), x.shape),
        "counts": starts[1:] - starts[:-1],
    }


def decl_unique(name, outputs, desc, example):
    def kernel(x, *, xp):
        found = unique(x, xp)
        return [found[output] for output in outputs]

    def shapes(x):
        """One element for each distinct value. Only inverse indices have the shape of ``x``."""
        return [x if output == "inverse_indices" else (None,) for output in outputs]

    first = "indices" if "indices" in outputs else "unique_all(x).indices"
    decl_opr(
        name,
        desc=desc,
        inputs=[Doc("x", "An array of any shape.")],
        returns=[Doc(output, OUTPUTS[output][0]) for output in outputs],
        kernel=per_block_on_dask(kernel),
        shape=shapes,
        out_dtype=[OUTPUTS[output][1] for output in outputs],
        grad={"x": Doc(f"_scatter_add(grad, {first}, x)", "A value's first occurrence gets it.")},
        complex_grad=True,
        output_differentiability=[output == "values" for output in outputs],
        reference=f"_references.arranging:{name}" if name == "unique_values" else f"numpy:{name}",
        samples=cases(on((2, 3)), on(np.array([[3, 1], [3, 2]])), on(()), on((0, 2))),
        examples=example,
        see_also=["unique_values" if name == "unique_all" else "unique_all", "sort"],
    )


decl_unique(
    "unique_values",
    ["values"],
    "Find the distinct values.",
    """
    >>> unique_values(np.array([30, 10, 30]))
    array([10, 30])
    """,
)

decl_unique(
    "unique_counts",
    ["values", "counts"],
    "Find the distinct values, and count each.",
    """
    >>> unique_counts(np.array([30, 10, 30]))
    UniqueCountsResult(values=array([10, 30]), counts=array([1, 2]))
    """,
)

decl_unique(
    "unique_inverse",
    ["values", "inverse_indices"],
    "Find the distinct values, and the indices that rebuild the array from them.",
    """
    >>> unique_inverse(np.array([30, 10, 30]))
    UniqueInverseResult(values=array([10, 30]), inverse_indices=array([1, 0, 1]))
    """,
)

decl_unique(
    "unique_all",
    list(OUTPUTS),
    "Find the distinct values, where each first occurs, which each element is, and their counts.",
    """
    >>> values, indices, inverse_indices, counts = unique_all(np.array([30, 10, 30]))
    >>> values, indices, inverse_indices, counts
    (array([10, 30]), array([1, 0]), array([1, 0, 1]), array([1, 2]))
    """,
)


def isin(x1, x2, *, invert, xp):
    if signs_differ(x1, x2):
        x1, x2 = as_signed(x1, xp), as_signed(x2, xp)
        found = contains(x1, x2, xp=xp) & (x1 >= 0)
        return ~found if invert else found
    if x1.dtype == xp.bool:  # which torch does not take
        x1, x2 = xp.astype(x1, xp.uint8), xp.astype(x2, xp.uint8)
    return contains(x1, x2, invert=invert, xp=xp)


def isin_shape(x1, x2, *, invert):
    """The shape of ``x1``."""
    return x1


decl_opr(
    "Isin",
    desc="Tell for each element of one array whether another holds its value.",
    inputs=[Doc("x1", "The elements to look for."), Doc("x2", "The set, in any shape.")],
    params=[Field("invert", bool, False, "Whether to tell the opposite.")],
    kernel=with_traits(isin, mixes_signs=True),
    shape=isin_shape,
    dtypes="any",
    out_dtype="bool",
    grad={},
    reference="_references.arranging:isin",
    samples=cases(
        on(np.array([[1, 2], [3, 4]]), np.array([4, 1, 1])),
        on(np.array([0.5, 2.0]), np.array(2.0), invert=True),
        on((), (2, 0)),
    ),
    examples="""
    >>> isin(np.array([1, 2, 3]), np.array([3, 1]))
    array([ True, False,  True])
    """,
    see_also=["unique_values", "searchsorted"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
