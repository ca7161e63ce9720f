"""The kernels of `conv2d` and of its two gradients. Images here have exactly one batch axis."""

import itertools
import math

import numpy as np
from _portable import reshape
from _precision import is_half, widened
from _windows import pair, slides
from array_api_compat import device


def output_shape(x, weight, *, groups, **window):
    return (*x[:-3], weight[0], *(slide.count for slide in slides(x, weight[2:], **window)))


def _batch(images, xp):
    return xp.reshape(images, (math.prod(images.shape[:-3]), *images.shape[-3:]))


def _run(kernel, a, b, shape, fields, xp):
    """Give `kernel` what every backend can take: nothing empty, and pairs for fields."""
    if 0 in (*a.shape, *b.shape, *shape):
        return xp.zeros(shape, dtype=a.dtype, device=device(a))
    fields = {name: value if name == "groups" else pair(value) for name, value in fields.items()}
    batched = (math.prod(shape[:-3]), *shape[-3:])
    return reshape(kernel(_batch(a, xp), _batch(b, xp), batched, xp=xp, **fields), shape, xp)


def _forward(kernel):
    def conv2d(x, weight, bias, *, xp, **fields):
        y = _run(kernel, x, weight, output_shape(x.shape, weight.shape, **fields), fields, xp)
        return y if bias is None else y + bias[:, None, None]

    return conv2d


def _backward(kernel):
    return lambda dy, other, like, *, xp, **fields: _run(kernel, dy, other, like.shape, fields, xp)


# With matrix products: one column for each place of the window.


def _columns(x, kernel_size, groups, window, xp):
    down, across = slides(x.shape, kernel_size, **window)
    grouped = reshape(x, (x.shape[0], groups, -1, *x.shape[2:]), xp)
    taps = [tap for row in down.visit(grouped, 0, xp) for tap in across.visit(row, 0, xp)]
    return reshape(xp.stack(taps, axis=3), (x.shape[0], groups, -1, down.count * across.count), xp)


def _rows(dy, groups, xp):
    return reshape(dy, (dy.shape[0], groups, dy.shape[1] // groups, -1), xp)


def _filters(weight, groups, xp):
    return reshape(weight, (groups, weight.shape[0] // groups, -1), xp)


@widened
def _convolve(x, weight, shape, *, groups, xp, **window):
    return _filters(weight, groups, xp) @ _columns(x, weight.shape[2:], groups, window, xp)


@widened
def _weight_gradient(dy, x, shape, *, groups, xp, **window):
    columns = xp.matrix_transpose(_columns(x, shape[2:], groups, window, xp))
    return xp.sum(_rows(dy, groups, xp) @ columns, axis=0)


@widened
def _numpy_input_gradient(dy, weight, shape, *, groups, xp, **window):
    columns = _filters(weight, groups, xp).mT @ _rows(dy, groups, xp)
    taps = np.moveaxis(columns.reshape(*shape[:2], -1, *dy.shape[2:]), 2, 0)
    down, across = slides(shape, weight.shape[2:], **window)
    top, left = down.padding, across.padding
    padded = np.zeros((*shape[:2], down.length + 2 * top, across.length + 2 * left), dy.dtype)
    for tap, place in zip(taps, itertools.product(down.slices(), across.slices()), strict=True):
        padded[..., *place] += tap
    return padded[..., top : top + down.length, left : left + across.length]


# PyTorch


def _torch_convolve(x, weight, shape, *, xp, **fields):
    import torch

    return torch.nn.functional.conv2d(x, weight, **fields)


def _widened_on_cpu(kernel):
    """There, PyTorch's own gradients of a convolution add up in 16 bits."""

    def run(dy, other, shape, *, xp, **fields):
        if dy.is_cpu and is_half(dy):
            return kernel(dy.float(), other.float(), shape, xp=xp, **fields).to(dy.dtype)
        return kernel(dy, other, shape, xp=xp, **fields)

    return run


@_widened_on_cpu
def _torch_input_gradient(dy, weight, shape, *, xp, **fields):
    import torch

    return torch.nn.grad.conv2d_input(shape, weight, dy, **fields)


@_widened_on_cpu
def _torch_weight_gradient(dy, x, shape, *, xp, **fields):
    import torch

    return torch.nn.grad.conv2d_weight(x, shape, dy, **fields)


# JAX


def _jax_convolve(x, weight, shape=None, *, stride, padding, dilation, groups, xp):
    import jax

    borders = [(width, width) for width in padding]
    return jax.lax.conv_general_dilated(
        x, weight, stride, borders, rhs_dilation=dilation, feature_group_count=groups
    )


def _jax_transposed(linear, dy, shape):
    import jax

    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, dy.dtype))(dy)[0]


def _jax_input_gradient(dy, weight, shape, **fields):
    return _jax_transposed(lambda x: _jax_convolve(x, weight, **fields), dy, shape)


def _jax_weight_gradient(dy, x, shape, **fields):
    return _jax_transposed(lambda weight: _jax_convolve(x, weight, **fields), dy, shape)


conv2d = {
    "default": _forward(_convolve),
    "torch": _forward(_torch_convolve),
    "jax": _forward(_jax_convolve),
}
weight_gradient = {
    "default": _backward(_weight_gradient),
    "torch": _backward(_torch_weight_gradient),
    "jax": _backward(_jax_weight_gradient),
}
input_gradient = {
    "numpy": lambda *arrays, **fields: _backward(_numpy_input_gradient)(*arrays, **fields, xp=np),
    "torch": _backward(_torch_input_gradient),
    "jax": _backward(_jax_input_gradient),
}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
