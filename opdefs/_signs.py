"""Exact kernels for signed integers beside unsigned ones.

No integer dtype holds both int64 and uint64, and their common float64 rounds. So both are read as
the widest signed dtype, where a value is negative just if the other kind has no equal of it.
"""

import numpy as np
from _precision import cast, dtype_of

_WIDEST = np.dtype("int64")  # `cast` takes int32 for it in 32-bit JAX


def is_unsigned(x):
    return dtype_of(x).kind == "u"


def signs_differ(x1, x2):
    return {dtype_of(x1).kind, dtype_of(x2).kind} == {"i", "u"}


def as_signed(x, xp):
    """In the widest signed dtype. The upper half of the widest unsigned one wraps below zero."""
    return cast(x, _WIDEST, xp)


def may_wrap(x, xp):
    """Whether it has the widest unsigned dtype."""
    return is_unsigned(x) and dtype_of(x).itemsize * 8 == xp.iinfo(xp.result_type(xp.int64)).bits


def saturated(x, xp):
    """In the widest signed dtype, whose largest value stands in for those beyond it."""
    signed = as_signed(x, xp)
    return xp.where(signed < 0, xp.iinfo(signed.dtype).max, signed) if may_wrap(x, xp) else signed


def comparable(x1, x2, xp):
    """Two arrays of one dtype, whose elements compare as those given do."""
    if not signs_differ(x1, x2):
        return x1, x2
    if is_unsigned(x1):
        return comparable(x2, x1, xp)[::-1]
    x1, x2 = as_signed(x1, xp), as_signed(x2, xp)
    return xp.where(x2 < 0, -1, x1), xp.where(x2 < 0, 0, x2)


def as_bound_of(x, bound, xp):
    """A bound that limits `x` alike, and has an integer dtype in common with it."""
    if bound is None or not signs_differ(x, bound):
        return bound
    if may_wrap(x, xp):
        return xp.astype(xp.maximum(bound, 0), x.dtype)
    return saturated(bound, xp) if may_wrap(bound, xp) else bound
