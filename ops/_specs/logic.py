"""Logic and bits

Boolean algebra on truth values, and on the bits of integers in two's complement.
"""

from functools import partial

from _elementwise import elementwise

from opdsl.dsl import Doc

logical = partial(elementwise, dtypes="bool", grad={})
bitwise = partial(elementwise, dtypes=("bool", "integral"), grad={})
shift = partial(
    elementwise,
    inputs=[Doc("x1", "The bits to move."), Doc("x2", "By how many places. Not negative.")],
    dtypes="integral",
    grad={},
    domain={"x2": (0, 4)},
)

logical(
    "logical_and",
    "Whether both elements are true.",
    examples="""
    >>> logical_and(np.array([True, True, False]), np.array([True, False, False]))
    array([ True, False, False])
    """,
    see_also=["logical_or", "bitwise_and", "all"],
)

logical(
    "logical_or",
    "Whether at least one of the two elements is true.",
    examples="""
    >>> logical_or(np.array([True, True, False]), np.array([True, False, False]))
    array([ True,  True, False])
    """,
    see_also=["logical_and", "bitwise_or", "any"],
)

logical(
    "logical_xor",
    "Whether exactly one of the two elements is true.",
    examples="""
    >>> logical_xor(np.array([True, True, False]), np.array([True, False, False]))
    array([False,  True, False])
    """,
    see_also=["logical_or", "bitwise_xor"],
)

logical(
    "logical_not",
    "Whether each element is false.",
    examples="""
    >>> logical_not(np.array([True, False]))
    array([False,  True])
    """,
    see_also=["bitwise_invert"],
)

bitwise(
    "bitwise_and",
    "The bits that are set in both elements, as ``x1 & x2`` gives them.",
    examples="""
    >>> bitwise_and(np.array([0b1100]), 0b1010)
    array([8])
    """,
    see_also=["bitwise_or", "logical_and"],
)

bitwise(
    "bitwise_or",
    "The bits that are set in either element, as ``x1 | x2`` gives them.",
    examples="""
    >>> bitwise_or(np.array([0b1100]), 0b1010)
    array([14])
    """,
    see_also=["bitwise_and", "logical_or"],
)

bitwise(
    "bitwise_xor",
    "The bits in which the two elements differ, as ``x1 ^ x2`` gives them.",
    examples="""
    >>> bitwise_xor(np.array([0b1100]), 0b1010)
    array([6])
    """,
    see_also=["bitwise_or", "logical_xor"],
)

bitwise(
    "bitwise_invert",
    "Flip every bit, as ``~x`` does.",
    examples="""
    >>> bitwise_invert(np.array([0, 5], dtype=np.uint8))
    array([255, 250], dtype=uint8)
    """,
    see_also=["logical_not"],
)

shift(
    "bitwise_left_shift",
    "Move the bits up and fill with zeros, as ``x1 << x2`` does.",
    examples="""
    >>> bitwise_left_shift(3, np.array([0, 1, 4]))
    array([ 3,  6, 48])
    """,
    see_also=["bitwise_right_shift"],
)

shift(
    "bitwise_right_shift",
    "Move the bits down and keep the sign, as ``x1 >> x2`` does.",
    examples="""
    >>> bitwise_right_shift(np.array([12, -12]), 2)
    array([ 3, -3])
    """,
    see_also=["bitwise_left_shift"],
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
