"""Convolution and pooling

Operators that slide a window over images, whose last two axes are height and width. Each setting of
the window is one number for both axes, or a pair.
"""

import math

import _convolving
import numpy as np
from _cases import cases, on
from _precision import dtype_of
from _sizes import differ
from _windows import pair, pool, slides, window_positions, window_sizes

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr

Pair = int | tuple[int, int]

dilation = Field("dilation", Pair, 1, "The distance between the elements of a window.", min=1)


# Convolution

convolution = [
    Field("stride", Pair, 1, "The distance between windows.", min=1),
    Field("padding", Pair, 0, "The width of the border of zeros on each side.", min=0),
    dilation,
    Field("groups", int, 1, "The channels form this many groups, each with its filters.", min=1),
]
SETTINGS = "stride=stride, padding=padding, dilation=dilation, groups=groups"


def conv2d_shape(x, weight, bias, *, groups, **window):
    """``(..., filters, rows, columns)``, with a row or column for each stop of the window.

    Along an axis of size ``n``, a filter of size ``k`` stops
    ``(n + 2 * padding - dilation * (k - 1) - 1) // stride + 1`` times.
    """
    if len(x) < 3 or len(weight) != 4:
        raise ValueError(f"x needs 3 or more dimensions and weight 4, got shapes {x} and {weight}")
    filters, depth, *kernel_size = weight
    if differ(x[-3], depth * groups):
        raise ValueError(f"x has {x[-3]} channels, but weight takes {groups} x {depth}")
    if differ(filters % groups, 0):
        raise ValueError(f"{filters} filters do not divide into {groups} groups")
    if any(differ(size, 1) and size < 1 for size in kernel_size):
        raise ValueError(f"the filters of weight are empty, with shape {weight}")
    if bias is not None and (len(bias) != 1 or differ(bias[0], filters)):
        raise ValueError(f"bias must have shape ({filters},), got {bias}")
    return _convolving.output_shape(x, weight, groups=groups, **window)


# The shapes of images, filters and results, with the settings that relate them.
CONVOLUTIONS = [
    ((2, 2, 4, 3), (3, 2, 2, 2), (2, 3, 3, 2), {}),
    ((1, 4, 5, 4), (2, 2, 2, 3), (1, 2, 3, 2), {"stride": 2, "padding": 1, "groups": 2}),
    ((1, 5, 4), (2, 1, 2, 2), (2, 3, 5), {"dilation": (2, 1), "padding": (0, 1)}),
    ((0, 1, 3, 3), (2, 1, 2, 2), (0, 2, 2, 2), {}),
]

decl_opr(
    "Conv2d",
    desc=r"""Apply a bank of filters to each window of an image.

    .. math:: y_{o,i,j} = b_o + \sum_{c,u,v} w_{o,c,u,v} \, x_{g + c,\, si + du - p,\, sj + dv - p}

    Here :math:`g` is the first channel of the group that filter :math:`o` belongs to. As is usual
    in networks, the filters are not flipped. Whether a weight that is NaN or infinite spoils the
    results for which it lies in the padding is left to the backend.
    """,
    inputs=[
        Doc("x", "Images of shape ``(..., channels, height, width)``."),
        Doc("weight", "Filters of shape ``(filters, channels // groups, height, width)``."),
        Doc("bias", "One number for each filter, added to its results.", default="None"),
    ],
    params=convolution,
    kernel=_convolving.conv2d,
    shape=conv2d_shape,
    dtypes="real floating",
    grad={
        "x": Doc(
            f"_conv2d_input_gradient(grad, weight, x, {SETTINGS})",
            "The transposed convolution of the gradient with the filters.",
        ),
        "weight": Doc(
            f"_conv2d_weight_gradient(grad, x, weight, {SETTINGS})",
            "The sum of all windows of ``x``, each weighted by its gradient.",
        ),
        "bias": "sum(grad, axis=(-2, -1))",
    },
    reference="_references.layers:conv2d",
    samples=cases(
        *(on(x, weight, weight[:1], **settings) for x, weight, _, settings in CONVOLUTIONS),
        on((1, 1, 3, 3), (1, 1, 3, 3), None),
    ),
    examples="""
    >>> conv2d(np.arange(9.0).reshape(1, 1, 3, 3), np.ones((1, 1, 2, 2)))
    array([[[[ 8., 12.],
             [20., 24.]]]])
    """,
    see_also=["max_pool2d", "avg_pool2d", "pad"],
)

# These three are the derivatives of one trilinear form, so each one's gradients are the other two.
backward = {
    "params": convolution,
    "shape": lambda dy, other, like, **fields: like,
    "shape_only": ["like"],
    "out_dtype": "dy",
}

decl_opr(
    "Conv2dInputGradient",
    pyname="_conv2d_input_gradient",
    desc="The transposed convolution of ``dy`` with ``weight``, in the shape of ``like``.",
    inputs=["dy", "weight", "like"],
    kernel=_convolving.input_gradient,
    dtypes={"dy, weight": "real floating"},
    grad={
        "dy": f"conv2d(grad, weight, {SETTINGS})",
        "weight": f"_conv2d_weight_gradient(dy, grad, weight, {SETTINGS})",
    },
    samples=cases(*(on(y, weight, x, **settings) for x, weight, y, settings in CONVOLUTIONS)),
    **backward,
)

decl_opr(
    "Conv2dWeightGradient",
    pyname="_conv2d_weight_gradient",
    desc="Correlate ``x`` with ``dy`` and sum over the batch, in the shape of ``like``.",
    inputs=["dy", "x", "like"],
    kernel=_convolving.weight_gradient,
    dtypes={"dy, x": "real floating"},
    grad={
        "dy": f"conv2d(x, grad, {SETTINGS})",
        "x": f"_conv2d_input_gradient(dy, grad, x, {SETTINGS})",
    },
    samples=cases(*(on(y, x, weight, **settings) for x, weight, y, settings in CONVOLUTIONS)),
    **backward,
)


# Pooling

images = Doc("x", "Images of shape ``(..., height, width)``.")
pooling = [
    Field("kernel_size", Pair, doc="The size of the window.", min=1, positional=True),
    Field("stride", Pair | None, None, "By default the window's size.", min=1, positional=True),
    Field("padding", Pair, 0, "The border, at most half the window.", min=0, positional=True),
    dilation,
    Field("ceil_mode", bool, False, "Whether a last window may hang over the end of the border."),
]
count_include_pad = Field("count_include_pad", bool, True, "Whether the border counts, as zeros.")
WINDOW = "kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode"
POOLS = [
    on((2, 4, 4), kernel_size=2),
    on((1, 2, 5, 4), kernel_size=(3, 2), stride=(2, 1), padding=1),
    on((5, 4), kernel_size=2, ceil_mode=True),
    on((5, 5), kernel_size=2, stride=1, dilation=2),
    on((3, 2), kernel_size=1),
    on((0, 2, 2), kernel_size=2),
]


def pooled_shape(x, *, count_include_pad=True, **window):
    """``(..., rows, columns)``, with a row or column for each stop of the window.

    Along an axis of size ``n``, it stops
    ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`` times. ``ceil_mode``
    rounds up instead, unless the last window would then start past the image.
    """
    if len(x) < 2:
        raise ValueError(f"x needs a height and a width, got shape {x}")
    moves = slides(x, **window)
    if any(2 * slide.padding > slide.taps for slide in moves):
        raise ValueError(f"padding {window['padding']} is more than half of the window")
    return (*x[:-2], *(slide.count for slide in moves))


def max_pool2d(x, *, xp, **window):
    lowest = xp.iinfo(x.dtype).min if dtype_of(x).kind in "iu" else -math.inf
    return pool(x, xp.maximum, lowest, window, xp)


decl_opr(
    "MaxPool2d",
    desc="Find the largest element of each window. NaN is the largest, and the border never is.",
    inputs=[images],
    params=pooling,
    kernel=max_pool2d,
    shape=pooled_shape,
    dtypes=("integral", "real floating"),
    grad={
        "x": Doc(
            f"_max_pool2d_backward(grad, x, result, _window_positions(x, {WINDOW}))",
            "At a tie, all of it goes to the window's first largest element, in row-major order.",
        )
    },
    reference="_references.layers:max_pool2d",
    samples=cases(*POOLS),
    examples="""
    >>> max_pool2d(np.arange(16).reshape(4, 4), 2)
    array([[ 5,  7],
           [13, 15]])
    """,
    see_also=["avg_pool2d", "conv2d", "max"],
)

decl_raw_opr(
    "_max_pool2d_backward",
    desc="Give each element of ``dy`` to the first largest element of its window.",
    inputs=["dy", "x", "y", "positions"],
    body=[
        "seen = take(x, positions)",
        "largest = (positions >= 0) & ((seen == y) | isnan(seen))",
        "first = argmax(largest, axis=0, keepdims=True)",
        "output = _scatter_add(dy, take_along_axis(positions, first, axis=0), x)",
    ],
    samples=cases(on((1,), (2,), (1,), np.array([[0], [1]]))),
)


def avg_pool2d(x, *, count_include_pad, xp, **window):
    # A sum in half precision would overflow, or stop growing.
    wide = xp.astype(x, xp.result_type(x.dtype, xp.float32), copy=False)
    sizes = window_sizes(wide, count_include_pad=count_include_pad, xp=xp, **window)
    return xp.astype(pool(wide, xp.add, 0, window, xp) / sizes, x.dtype, copy=False)


decl_opr(
    "AvgPool2d",
    desc="Find the mean of each window. What hangs over the end of the border never counts.",
    inputs=[images],
    params=[*pooling, count_include_pad],
    kernel=avg_pool2d,
    shape=pooled_shape,
    dtypes="real floating",
    grad={
        "x": Doc(
            f"""_scatter_add(
                grad / _window_sizes(x, {WINDOW}, count_include_pad=count_include_pad),
                _window_positions(x, {WINDOW}),
                x,
            )""",
            "A window's gradient is shared equally among the elements that it counts.",
        )
    },
    reference="_references.layers:avg_pool2d",
    samples=cases(*POOLS, on((3, 4), kernel_size=2, padding=1, count_include_pad=False)),
    examples="""
    >>> avg_pool2d(np.arange(16.0).reshape(4, 4), 2)
    array([[ 2.5,  4.5],
           [10.5, 12.5]])
    """,
    see_also=["max_pool2d", "conv2d", "mean"],
)

decl_opr(
    "WindowPositions",
    pyname="_window_positions",
    desc="The flat position in ``like`` of each element of each window, or -1 outside it.",
    inputs=["like"],
    params=pooling,
    kernel=window_positions,
    shape=lambda like, **window: (
        math.prod(pair(window["kernel_size"])),
        *pooled_shape(like, **window),
    ),
    shape_only=["like"],
    out_dtype="int64",
    grad={},
    samples=cases(*POOLS),
)

decl_opr(
    "WindowSizes",
    pyname="_window_sizes",
    desc="How many elements each window counts.",
    inputs=["like"],
    params=[*pooling, count_include_pad],
    kernel=window_sizes,
    shape=lambda like, **window: pooled_shape(like, **window)[-2:],
    shape_only=["like"],
    out_dtype=lambda like, **window: np.promote_types(like, np.float32),
    grad={},
    samples=cases(*POOLS),
)
