"""Kernels for ``torch.onnx.export``, where PyTorch's own function has no faithful translation.

Each is written in simpler array operations, and runs only while a model is being exported.
"""

from array_api_compat import is_torch_array

from opdsl.runtime.errors import NotExportableError


def exporting(x):
    if not is_torch_array(x):
        return False
    from opdsl.runtime.frameworks.torch_onnx import is_exporting

    return is_exporting()


def standard(name, substitute=None):
    """The standard's function of this name. For real data, `substitute` is what is exported."""

    def function(x, *others, xp, **fields):
        if substitute and exporting(x) and not x.is_complex():
            return substitute(x, *others, **fields, xp=xp)
        return getattr(xp, name)(x, *others, **fields)

    return function


def nextafter(x1, x2, *, xp):
    raise NotExportableError("cannot be exported to ONNX, which cannot read the bits of a float")


def signbit(x, *, xp):
    """The sign of NaN is lost."""
    return (x < 0) | (1 / x < 0)


def copysign(x1, x2, *, xp):
    return xp.abs(x1) * (1 - 2 * xp.astype(signbit(x2, xp=xp), x1.dtype))


def hypot(x1, x2, *, xp):
    x1, x2 = xp.abs(x1), xp.abs(x2)
    large, small = xp.maximum(x1, x2), xp.minimum(x1, x2)
    ratio = small / xp.where(large == 0, 1, large)
    return xp.where((x1 == xp.inf) | (x2 == xp.inf), xp.inf, large * xp.sqrt(1 + ratio * ratio))


def log1p(x, *, xp):
    """The quotient makes up for the rounding of ``1 + x``."""
    rounded = 1 + x
    corrected = xp.log(rounded) * (x / (rounded - 1))
    return xp.where((rounded == 1) | (x == xp.inf), x, corrected)


def expm1(x, *, xp):
    near = 2 * xp.tanh(x / 2) / (1 - xp.tanh(x / 2))
    return xp.where(xp.abs(x) < 0.5, near, xp.exp(x) - 1)


def logaddexp(x1, x2, *, xp):
    gap = xp.where(x1 == x2, 0, xp.abs(x1 - x2))  # equal infinities have no difference
    return xp.maximum(x1, x2) + log1p(xp.exp(-gap), xp=xp)


def atan2(x1, x2, *, xp):
    """PyTorch's translation gives -pi on the negative real axis, and 0 for NaN."""
    y, x = xp.abs(x1), xp.abs(x2)
    angle = xp.atan(xp.where(y == x, xp.astype(y != 0, y.dtype), y / x))
    return copysign(xp.where(signbit(x2, xp=xp), xp.pi - angle, angle), x1, xp=xp)


def remainder(x1, x2, *, xp):
    """From the exact `fmod`. PyTorch's translation rounds the quotient first."""
    if not x1.is_floating_point():
        return xp.remainder(x1, x2)
    rest = x1.fmod(x2)
    return xp.where((rest != 0) & ((rest < 0) ^ (x2 < 0)), rest + x2, rest)


def floor_divide(x1, x2, *, xp):
    if not x1.is_floating_point():
        return xp.floor_divide(x1, x2)
    rest = x1.fmod(x2)
    too_high = xp.astype((rest != 0) & ((rest < 0) ^ (x2 < 0)), x1.dtype)
    return xp.where(x2 == 0, x1 / x2, xp.round((x1 - rest) / x2) - too_high)


def argsort(x, *, axis=-1, descending=False, stable=True, xp):
    """Only PyTorch's unstable sort is translated, but to ONNX's TopK, which is stable.

    That does not order NaN, so a second sort moves NaN to its end.
    """
    if not x.is_floating_point():
        return x.long().argsort(axis, descending)
    order = xp.where(xp.isnan(x), xp.inf, x).argsort(axis, descending)
    return order.gather(axis, xp.isnan(x).long().gather(axis, order).argsort(axis, descending))


def sort(x, *, axis, descending, xp):
    return x.gather(axis, argsort(x, axis=axis, descending=descending, xp=xp))


def searchsorted(x1, x2, *, side, xp):
    """ONNX has no search, so every pair is compared."""
    return (x1 < x2[..., None] if side == "left" else x1 <= x2[..., None]).long().sum(-1)


def isin(x1, x2, *, invert=False, xp):
    matches = (x1[..., None] == x2.flatten()).long().sum(-1)
    return matches == 0 if invert else matches > 0


def repeat(x, repeats, *, axis, xp):
    """Row i of the mask has as many true elements as index i has copies."""
    counts = repeats.long().expand(x.shape[axis])
    longest = xp.concat([counts, counts.new_zeros(1)]).amax(0).item()
    mask = counts.new_ones(longest).cumsum(0) <= counts[:, None]
    return x.index_select(axis, mask.nonzero()[:, 0])


def cumulative_prod(x, *, axis, include_initial, xp):
    """Each round doubles the reach of every element. Their number fixes the length of the axis."""
    x = x.movedim(axis, 0)
    if include_initial:
        x = xp.concat([x.new_ones((1, *x.shape[1:])), x])
    for power in range(max(int(x.shape[0]) - 1, 0).bit_length()):
        x = xp.concat([x[: 2**power], x[2**power :] * x[: -(2**power)]])
    return x.movedim(0, axis)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
