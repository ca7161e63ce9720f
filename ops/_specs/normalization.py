"""Normalization and losses

Operators that turn scores into probabilities, standardize features, and measure a classifier's
error. None overflows for large scores. For 16-bit floats they are computed in ``float32`` and
rounded once.
"""

import math
from typing import Literal

import numpy as np
from _cases import cases, on
from _picking import checked
from _portable import count_up
from _precision import widened
from _reducing import AXIS, KEEPDIMS, Axes, axes_of, broadcasts_to, reduced_shape, same_shape
from _scaling import centred, in_safe_units

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.core.bounds import Bounds
from opdsl.runtime.core.shapes import may_equal, without_unknowns

SCORES = Doc("x", "The scores. Give ``-inf`` to leave one out.")
OVER = Field("axis", Axes, -1, "The axis or axes to normalize over. ``None`` means all.")
EPS = Field("eps", float, 1e-5, "Keeps the divisor above zero.", min=0)
CLASSES = Field("axis", int, -1, "The axis of ``logits`` that runs over the classes.")
REDUCTION = Field(
    "reduction", Literal["mean", "sum", "none"], "mean", "How the examples' losses are combined."
)
SOFTMAX_GRAD = {"x": "result * (grad - sum(grad * result, axis=axis, keepdims=True))"}


def peak(x, axis, xp):
    """The largest score, to subtract before `exp`. That of no scores is -inf."""
    if 0 in x.shape:
        return xp.sum(x, axis=axis, keepdims=True) - math.inf
    return xp.max(x, axis=axis, keepdims=True)


def excess(shifted, axis, xp):
    """The sum of `exp` less one, for scores up to 0. Ones are kept apart, lest they swamp it."""
    weights = xp.exp(shifted)
    ones = weights == 1
    weights *= ~ones  # in place, since large temporaries cost more here than the arithmetic
    count = xp.sum(ones, axis=axis, dtype=weights.dtype, keepdims=True)
    return xp.sum(weights, axis=axis, keepdims=True) + (count - 1)


@widened
def softmax(x, *, axis, xp):
    weights = xp.exp(x - peak(x, axis, xp))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


@widened
def log_softmax(x, *, axis, xp):
    if 0 in x.shape:  # the logarithm of an empty sum would warn
        return xp.positive(x)
    shifted = x - xp.max(x, axis=axis, keepdims=True)
    shifted -= xp.log1p(excess(shifted, axis, xp))
    return shifted


@widened
def logsumexp(x, *, axis, keepdims, xp):
    top = peak(x, axis, xp)
    # A peak that is not finite is the result, so then the rest only has to stay finite.
    shifted = xp.minimum(x - xp.where(xp.isfinite(top), top, 0), 0)
    kept = top + xp.log1p(xp.maximum(excess(shifted, axis, xp), 0))
    return kept if keepdims else xp.squeeze(kept, axis=axes_of(axis, x.ndim))


decl_opr(
    "softmax",
    desc=r"""Turn scores into probabilities that add up to one.

    .. math:: y_i = \frac{e^{x_i}}{\sum_j e^{x_j}}

    Where every score is ``-inf``, or one is ``inf``, the result is NaN.
    """,
    inputs=[SCORES],
    params=[OVER],
    kernel=softmax,
    shape=same_shape,
    dtypes="real floating",
    grad=SOFTMAX_GRAD,
    reference="scipy.special:softmax",
    examples="""
    >>> softmax(np.array([[1000.0, 1000.0], [0.0, -np.inf]]))
    array([[0.5, 0.5],
           [1. , 0. ]])
    """,
    see_also=["log_softmax", "sigmoid", "cross_entropy"],
)

decl_opr(
    "log_softmax",
    desc=r"""The logarithm of :func:`softmax`, accurate also where that rounds to zero or to one.

    .. math:: y_i = x_i - \ln \sum_j e^{x_j}
    """,
    inputs=[SCORES],
    params=[OVER],
    kernel=log_softmax,
    shape=same_shape,
    dtypes="real floating",
    grad={"x": "grad - exp(_widened(result)) * sum(_widened(grad), axis=axis, keepdims=True)"},
    reference="scipy.special:log_softmax",
    examples="""
    >>> log_softmax(np.array([0.0, 1000.0]))
    array([-1000.,     0.])
    """,
    see_also=["softmax", "logsumexp", "cross_entropy"],
)

decl_opr(
    "logsumexp",
    desc=r"""Add up numbers that are given as logarithms: a smooth :func:`max`.

    .. math:: y = \ln \sum_i e^{x_i}

    With no scores, or none but ``-inf``, the result is ``-inf``.
    """,
    inputs=[SCORES],
    params=[AXIS, KEEPDIMS],
    kernel=logsumexp,
    shape=reduced_shape,
    dtypes="real floating",
    grad={
        "x": Doc(
            "_spread(grad, x, axis=axis, keepdims=keepdims) * _weights(_widened(x), axis=axis)",
            """The slopes are the :func:`softmax`. That of ``-inf`` is zero, even if every score is,
            and scores of ``inf`` share equally.""",
        )
    },
    reference="scipy.special:logsumexp",
    examples="""
    >>> logsumexp(np.array([1000.0, 1000.0]))
    array(1000.69314718)
    """,
    see_also=["logaddexp", "log_softmax", "max"],
)


@widened
def weights(x, *, axis, xp):
    largest = float(xp.finfo(x.dtype).max)
    top = xp.minimum(xp.maximum(peak(x, axis, xp), -largest), largest)
    found = xp.exp(xp.minimum(x, largest) - top)
    # The peak adds one to the sum, unless every score is -inf.
    return found / xp.maximum(xp.sum(found, axis=axis, keepdims=True), 0.5)


decl_opr(
    "Weights",
    pyname="_weights",
    desc="The slopes of :func:`logsumexp`: a :func:`softmax` that infinite scores leave finite.",
    inputs=["x"],
    params=[OVER],
    kernel=weights,
    shape=same_shape,
    dtypes="real floating",
    grad=SOFTMAX_GRAD,
)


def centred_and_divisor(x, scale, axis, eps, xp):
    x = centred(x, axis, xp)
    return x, xp.sqrt(xp.mean(x * x, axis=axis, keepdims=True) + eps * scale * scale)


@widened
def layer_norm(x, weight, bias, *, axis, eps, xp):
    def standardized(x, scale):
        x, divisor = centred_and_divisor(x, scale, axis, eps, xp)
        x /= divisor
        return x

    if 0 not in x.shape:  # the mean of nothing would warn
        x = in_safe_units(standardized, x, axis, xp, floor=eps**0.5)
    elif weight is None and bias is None:
        return xp.positive(x)
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def layer_norm_shape(x, weight, bias, *, axis, eps):
    """The shape of ``x``, to which ``weight`` and ``bias`` must broadcast."""
    for name, shape in {"weight": weight or (), "bias": bias or ()}.items():
        if not broadcasts_to(shape, x):
            raise ValueError(f"{name} has shape {shape}, which does not broadcast to x's {x}")
    return same_shape(x, axis=axis)


decl_opr(
    "layer_norm",
    desc=r"""Standardize features to mean zero and variance one, then scale and shift them.

    .. math:: y = \frac{x - \bar{x}}{\sqrt{\sigma^2 + \epsilon}} \cdot w + b

    The mean :math:`\bar{x}` and the variance :math:`\sigma^2`, with no correction, are taken
    along ``axis``.
    """,
    inputs=[
        Doc("x", "The features."),
        Doc("weight", "The scale :math:`w`, broadcast to the shape of ``x``.", default="None"),
        Doc("bias", "The shift :math:`b`, broadcast to the shape of ``x``.", default="None"),
    ],
    params=[OVER, EPS],
    kernel=layer_norm,
    shape=layer_norm_shape,
    dtypes="real floating",
    grad={
        "x": Doc(
            "_layer_norm_backward("
            "grad if weight is None else _widened(grad) * weight, x, axis=axis, eps=eps)",
            r"""With :math:`z` the standardized ``x`` and :math:`g` the weighted gradient, it is
            :math:`(g - \bar{g} - z \, \overline{g z}) / \sqrt{\sigma^2 + \epsilon}`.""",
        ),
        "weight": "grad * layer_norm(x, axis=axis, eps=eps)",
        "bias": "grad",
    },
    reference="_references.layers:layer_norm",
    samples=cases(
        on((2, 3, 4), (4,), (4,)),
        on((2, 3, 4), None, None, axis=1, eps=0.1),
        on((2, 3, 4), (3, 4), None, axis=(1, 2)),
        on((4,), None, (4,)),
        on((0, 4), (4,), (4,)),
    ),
    examples="""
    >>> layer_norm(np.array([[1.0, 3.0], [10.0, 50.0]]), eps=0)
    array([[-1.,  1.],
           [-1.,  1.]])
    """,
    see_also=["mean", "var"],
)


@widened
def layer_divisor(x, *, axis, eps, xp):
    def divisor(x, scale):
        return centred_and_divisor(x, scale, axis, eps, xp)[1] / scale

    if 0 in x.shape:  # the mean of nothing would warn
        return xp.sum(x, axis=axis, keepdims=True) + eps**0.5
    return in_safe_units(divisor, x, axis, xp, floor=eps**0.5)


decl_opr(
    "LayerDivisor",
    pyname="_layer_divisor",
    desc="What :func:`layer_norm` divides by, which is finite also where the variance is not.",
    inputs=["x"],
    params=[OVER, EPS],
    kernel=layer_divisor,
    shape=lambda x, *, axis, eps: reduced_shape(x, axis=axis, keepdims=True),
    dtypes="real floating",
    grad={"x": "grad * _over_count(layer_norm(x, axis=axis, eps=eps), axis=axis)"},
)

decl_raw_opr(
    "_layer_norm_backward",
    desc="The gradient of ``layer_norm`` for ``x``.",
    inputs=["grad", "x"],
    params=[OVER, EPS],
    body=[
        "dtype = x.dtype",
        "grad, x = _widened(grad), _widened(x)",
        "y = layer_norm(x, axis=axis, eps=eps)",
        "centred = grad - mean(grad, axis=axis, keepdims=True)",
        "across = centred - y * mean(grad * y, axis=axis, keepdims=True)",
        "slope = across / _layer_divisor(x, axis=axis, eps=eps)",
        "output = slope if slope.dtype == dtype else astype(slope, dtype)",
    ],
    samples=cases(on((2, 4), (2, 4))),
)


LABELS = np.array([2, 0, 1, 1])  # for samples


def matches(labels, classes, axis):
    """Compare each label with every class, along a new axis."""
    behind = labels.ndim - axis % (labels.ndim + 1)
    return classes[(..., *[None] * behind)] == labels[(..., None, *[slice(None)] * behind)]


def checked_labels(labels, classes):
    problem = f"the label {{}} is not one of the {classes} classes"
    return checked(labels, Bounds("cross_entropy", 0, classes, problem))


def one_hot(labels, scores, axis, xp):
    """NaN for a label that is no class under jax.export and shard_map, which cannot raise."""
    labels = checked_labels(labels, scores.shape[axis])
    mask = matches(labels, count_up(scores.shape[axis], scores, xp), axis)
    return xp.where(xp.any(mask, axis=axis, keepdims=True), xp.astype(mask, scores.dtype), math.nan)


def at_labels(scores, labels, axis):
    """NumPy's key for the score of each example's class."""
    key = list(np.indices(labels.shape, sparse=True))
    key.insert(axis % scores.ndim, checked_labels(labels, scores.shape[axis]))
    return tuple(key)


def pick(scores, labels, axis, xp):
    hot = one_hot(labels, scores, axis, xp)
    return xp.sum(xp.where(hot == 0, 0, scores) * hot, axis=axis)


def pick_in_numpy(scores, labels, axis, xp):
    return scores[at_labels(scores, labels, axis)]


def pick_in_torch(scores, labels, axis, xp):
    # Unlike take_along_axis, gather refuses a negative label.
    return scores.gather(axis, labels.long().unsqueeze(axis)).squeeze(axis)


def cross_entropy(pick):
    @widened
    def kernel(logits, labels, *, axis, reduction, xp):
        losses = 0 - pick(log_softmax(logits, axis=axis, xp=xp), labels, axis, xp)
        if reduction == "none":
            return losses
        return xp.sum(losses) / (math.prod(losses.shape) if reduction == "mean" else 1)

    return kernel


def loss_shape(logits, labels, *, axis, reduction):
    """``labels`` has the shape of ``logits`` without ``axis``; so has the loss, unless reduced."""
    needed = reduced_shape(logits, axis=axis, keepdims=False)
    if not may_equal(without_unknowns(labels), without_unknowns(needed)):
        raise ValueError(f"labels has shape {labels}, but logits of shape {logits} need {needed}")
    return needed if reduction == "none" else ()


decl_opr(
    "cross_entropy",
    desc=r"""The loss of a classifier: how unlikely its scores make the true class.

    For one example with scores :math:`x` and label :math:`c`, it is

    .. math:: -\ln \frac{e^{x_c}}{\sum_j e^{x_j}}

    A label that is no class is an error. Under ``jax.jit`` and on Dask, it comes when the result
    is computed. Only ``jax.export`` and ``shard_map`` cannot raise, and give NaN.
    """,
    inputs=[
        Doc("logits", "The scores, before any :func:`softmax`."),
        Doc("labels", "The index of each example's true class."),
    ],
    params=[CLASSES, REDUCTION],
    kernel={
        "numpy": cross_entropy(pick_in_numpy),
        "torch": cross_entropy(pick_in_torch),
        "default": cross_entropy(pick),
    },
    shape=loss_shape,
    dtypes={"logits": "real floating", "labels": "integral"},
    out_dtype="logits",
    grad={
        "logits": Doc(
            "_cross_entropy_backward(grad, logits, labels, axis=axis, reduction=reduction)",
            "For each example, the slope is its :func:`softmax`, less one at the true class.",
        ),
        "labels": None,
    },
    reference="_references.layers:cross_entropy",
    samples=cases(
        on((4, 3), LABELS),
        on((4, 3), LABELS, reduction="none"),
        on((2, 3, 2), np.array([[0, 2], [1, 1]]), axis=1, reduction="sum"),
        on((3,), np.array(2)),
        on((0, 3), np.zeros(0, int), reduction="sum"),
    ),
    examples="""
    >>> logits = np.array([[0.0, 0.0], [0.0, 1000.0]])
    >>> cross_entropy(logits, np.array([0, 1]), reduction="none")
    array([0.69314718, 0.        ])
    >>> cross_entropy(logits, np.array([0, 1]))
    array(0.34657359)
    """,
    see_also=["log_softmax", "softmax"],
)

decl_raw_opr(
    "_cross_entropy_backward",
    desc="The gradient of ``cross_entropy`` for ``logits``.",
    inputs=["grad", "logits", "labels"],
    params=[CLASSES, REDUCTION],
    body=[
        "slope = _cross_entropy_slope(_widened(logits), labels, axis=axis)",
        "if reduction == 'mean':",
        "    examples = [each for each in range(logits.ndim) if each != axis % logits.ndim]",
        "    slope = _over_count(slope, axis=tuple(examples))",
        "output = slope * (expand_dims(grad, axis=axis) if reduction == 'none' else grad)",
    ],
    samples=cases(on((), (4, 3), LABELS), on((4,), (4, 3), LABELS, reduction="none")),
)


@widened
def slope(logits, labels, *, axis, xp):
    return softmax(logits, axis=axis, xp=xp) - one_hot(labels, logits, axis, xp)


@widened
def slope_in_numpy(logits, labels, *, axis, xp):
    slopes = softmax(logits, axis=axis, xp=xp)
    slopes[at_labels(logits, labels, axis)] -= 1
    return slopes


decl_opr(
    "CrossEntropySlope",
    pyname="_cross_entropy_slope",
    desc="The derivative of each example's loss with respect to its scores.",
    inputs=["logits", "labels"],
    params=[CLASSES],
    kernel={"numpy": slope_in_numpy, "default": slope},
    shape=same_shape,
    dtypes={"logits": "real floating", "labels": "integral"},
    out_dtype="logits",
    grad={
        "logits": "softmax(logits, axis=axis)"
        " * (grad - sum(grad * softmax(logits, axis=axis), axis=axis, keepdims=True))",
        "labels": None,
    },
    samples=cases(on((4, 3), LABELS), on((3, 4), LABELS, axis=0)),
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
