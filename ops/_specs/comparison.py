"""Comparison and selection

Compare two arrays element by element, or choose between their elements. Every comparison with NaN
is false, except :func:`not_equal`. Integers are compared exactly, also ``int64`` with ``uint64``.
Other operands are compared in their promoted dtype.
"""

import numpy as np
from _elementwise import elementwise, predicate
from _precision import INTEGER_OR_REAL, REAL
from _signs import as_bound_of, comparable

from opdsl.dsl import Doc
from opdsl.runtime.core.dtypes import is_inexact
from opdsl.runtime.core.traits import with_traits


def comparison(name, desc, **keywords):
    kernel = {
        "numpy": with_traits(getattr(np, name), mixes_signs=True),
        "default": lambda x1, x2, *, xp: getattr(xp, name)(*comparable(x1, x2, xp)),
    }
    predicate(name, desc, kernel=kernel, **keywords)


comparison(
    "equal",
    "Whether the elements are equal, as ``x1 == x2`` tells.",
    examples="""
    >>> equal(np.array([1, 2, 3]), 2)
    array([False,  True, False])
    """,
    see_also=["not_equal"],
)

comparison(
    "not_equal",
    "Whether the elements differ, as ``x1 != x2`` tells.",
    examples="""
    >>> not_equal(np.array([1, 2, 3]), 2)
    array([ True, False,  True])
    """,
    see_also=["equal"],
)

comparison(
    "less",
    "Whether ``x1 < x2``, element by element.",
    dtypes=REAL,
    examples="""
    >>> less(np.array([1, 2, 3]), 2)
    array([ True, False, False])
    """,
    see_also=["less_equal", "greater"],
)

comparison(
    "less_equal",
    "Whether ``x1 <= x2``, element by element.",
    dtypes=REAL,
    examples="""
    >>> less_equal(np.array([1, 2, 3]), 2)
    array([ True,  True, False])
    """,
    see_also=["less", "greater_equal"],
)

comparison(
    "greater",
    "Whether ``x1 > x2``, element by element.",
    dtypes=REAL,
    examples="""
    >>> greater(np.array([1, 2, 3]), 2)
    array([False, False,  True])
    """,
    see_also=["greater_equal", "less"],
)

comparison(
    "greater_equal",
    "Whether ``x1 >= x2``, element by element.",
    dtypes=REAL,
    examples="""
    >>> greater_equal(np.array([1, 2, 3]), 2)
    array([False,  True,  True])
    """,
    see_also=["greater", "less_equal"],
)

elementwise(
    "where",
    "Take each element from one of two arrays, as a condition says.",
    inputs=[
        Doc("condition", "Which to take. All three inputs are broadcast against each other."),
        Doc("x1", "The values where the condition is true."),
        Doc("x2", "The values where it is false."),
    ],
    kernel={"numpy": np.where, "default": lambda *operands, xp: xp.where(*operands)},
    dtypes={"condition": "bool", "x1, x2": "any"},
    out_dtype="x1",
    grad={
        "condition": None,
        "x1": Doc("where(condition, grad, 0)", "Exactly zero where ``x1`` is not taken."),
        "x2": "where(condition, 0, grad)",
    },
    complex_grad=True,
    variants=["out"],
    examples="""
    >>> x = np.array([-1.0, 2.0, -3.0])
    >>> where(x > 0, x, 0)
    array([0., 2., 0.])
    """,
    see_also=["maximum", "clip"],
)

TIE = "At a tie, each input gets half."

elementwise(
    "maximum",
    "The larger of each pair of elements, or NaN if either is.",
    dtypes=REAL,
    grad={
        "x1": Doc("where(x1 < x2, 0, where(x1 == x2, grad * 0.5, grad))", TIE),
        "x2": Doc("where(x1 > x2, 0, where(x1 == x2, grad * 0.5, grad))", TIE),
    },
    examples="""
    >>> maximum(np.array([1, 5]), np.array([4, 2]))
    array([4, 5])
    """,
    see_also=["minimum", "max", "clip", "relu"],
)

elementwise(
    "minimum",
    "The smaller of each pair of elements, or NaN if either is.",
    dtypes=REAL,
    grad={
        "x1": Doc("where(x1 > x2, 0, where(x1 == x2, grad * 0.5, grad))", TIE),
        "x2": Doc("where(x1 < x2, 0, where(x1 == x2, grad * 0.5, grad))", TIE),
    },
    examples="""
    >>> minimum(np.array([1, 5]), np.array([4, 2]))
    array([1, 2])
    """,
    see_also=["maximum", "min", "clip"],
)


def clip(x, min, max, *, xp):
    if min is None and max is None:
        return xp.positive(x)
    min, max = as_bound_of(x, min, xp), as_bound_of(x, max, xp)
    raised = x if min is None else xp.maximum(x, min)
    clipped = raised if max is None else xp.minimum(raised, max)
    return clipped if clipped.dtype == x.dtype else xp.astype(clipped, x.dtype)


def clipped_dtype(x, min, max):
    """The dtype of ``x``. Integers need bounds that are integers."""
    if not is_inexact(x) and any(bound is not None and is_inexact(bound) for bound in (min, max)):
        raise TypeError(f"x has dtype {x}, so its bounds must be integers too")
    return x


elementwise(
    "clip",
    r"""Limit each element to a range.

    .. math:: y = \min(\max(x, \mathrm{min}), \mathrm{max})

    So ``max`` wins where the bounds cross, and a NaN in any input gives NaN. For integers, the
    result is unspecified where an array of bounds forces it outside the range of ``x``'s dtype.
    """,
    inputs=[
        Doc("x", "The values to limit."),
        Doc("min", "The lower bound, if there is one.", default="None"),
        Doc("max", "The upper bound, if there is one.", default="None"),
    ],
    kernel=clip,
    dtypes=dict.fromkeys(["x", "min", "max"], INTEGER_OR_REAL),
    out_dtype=clipped_dtype,
    grad={
        "x": Doc(
            "where((min is None or x >= min) & (max is None or x <= max), grad, 0)",
            "Where ``x`` is on a bound, it gets the whole gradient.",
        ),
        "min": "where((x < min) & (max is None or min <= max), grad, 0)",
        "max": "where((x > max) | (min is not None and min > max), grad, 0)",
    },
    examples="""
    >>> clip(np.array([-2.0, 0.5, 3.0]), 0, 1)
    array([0. , 0.5, 1. ])
    >>> clip(np.array([-2, 0, 3]), max=1)
    array([-2,  0,  1])
    """,
    see_also=["maximum", "minimum", "relu"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
