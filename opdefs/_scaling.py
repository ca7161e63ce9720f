"""Keeps the squares in a variance from overflowing or vanishing, by a change of units."""

import numpy as np
from _precision import dtype_of
from array_api_compat import is_numpy_array


def in_safe_units(function, x, axis, xp, floor=0.0):
    """`function(scale * x, scale)`, for one that does not change if `x` is shifted along `axis`.

    The scale is a power of two, so it rounds nothing. A spread below `floor` does not matter.
    """
    if 0 in x.shape:
        return function(x, 1.0)
    if is_numpy_array(x):  # only NumPy can tell afterwards that no scale was needed
        try:
            with np.errstate(over="raise", under="raise"):
                return function(x, 1.0)
        except FloatingPointError:
            pass
    high, low = xp.max(x, axis=axis, keepdims=True), xp.min(x, axis=axis, keepdims=True)
    scale = scale_for(xp.maximum(high / 2 - low / 2, floor), xp)
    # Equal elements have no spread to scale by, and yet their sum may overflow.
    return function((x - xp.where(high == low, high, 0)) * scale, scale)


def scale_for(spread, xp):
    """A power of two that brings a magnitude to about the middle quarter of the exponents."""
    eighth = min(np.finfo(dtype_of(spread)).maxexp, 1024) // 8
    scale = xp.ones_like(spread)
    for limit, shift in (2 * eighth, 3 * eighth), (5 * eighth, 6 * eighth):
        scale = xp.where(spread > 2.0**limit, 2.0**-shift, scale)
        scale = xp.where(spread < 2.0**-limit, 2.0**shift, scale)
    return scale


def centred(x, axis, xp):
    if 0 in x.shape:  # the mean of nothing would warn
        return xp.positive(x)
    x = x - xp.mean(x, axis=axis, keepdims=True)
    # Again, or the rounding of the mean would give equal elements a direction.
    x -= xp.mean(x, axis=axis, keepdims=True)
    return x
