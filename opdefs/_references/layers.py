"""The layers of networks, one window at a time."""

import math

import numpy as np


def layer_norm(x, weight, bias, *, axis, eps):
    x = x.astype(float)
    y = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def cross_entropy(logits, labels, *, axis, reduction):
    shifted = logits.astype(float) - logits.max(axis, keepdims=True)
    picked = np.take_along_axis(shifted, np.expand_dims(labels, axis), axis).squeeze(axis)
    losses = np.log(np.exp(shifted).sum(axis)) - picked
    return losses if reduction == "none" else getattr(losses, reduction)()


def _stops(length, taps, stride, padding, dilation, ceil_mode):
    """Along one axis, the indices that the window covers at each place where it stops."""
    room = (length + 2 * padding - (taps - 1) * dilation - 1) / stride
    starts = [i * stride - padding for i in range((math.ceil if ceil_mode else int)(room) + 1)]
    if ceil_mode and starts[-1] >= length:
        starts.pop()
    return [np.arange(taps) * dilation + start for start in starts]


def _slide(function, x, kernel_size, stride, padding, dilation, ceil_mode=False):
    """`function` gets the rows and the columns of each window, the border's included."""
    settings = (np.broadcast_to(n, 2) for n in (kernel_size, stride, padding, dilation, ceil_mode))
    down, across = map(_stops, x.shape[-2:], *settings)
    y = np.array([[function(rows, columns) for columns in across] for rows in down])
    return np.moveaxis(y, (0, 1), (-2, -1))


def _inside(x, rows, columns, margin=0):
    """Which of the rows, and which of the columns, are at most `margin` outside the image."""
    triples = zip((rows, columns), x.shape[-2:], np.broadcast_to(margin, 2), strict=True)
    return [(-extra <= indices) & (indices < size + extra) for indices, size, extra in triples]


def _window(x, rows, columns, fill):
    down, across = _inside(x, rows, columns)
    seen = x.take(rows, -2, mode="clip").take(columns, -1, mode="clip")
    return np.where(np.outer(down, across), seen, fill)


def max_pool2d(x, *, kernel_size, stride, **window):
    def largest(rows, columns):
        down, across = _inside(x, rows, columns)
        return x[..., rows[down], :][..., columns[across]].max((-2, -1))

    return _slide(largest, x, kernel_size, stride or kernel_size, **window)


def avg_pool2d(x, *, kernel_size, stride, padding, count_include_pad, **window):
    def average(rows, columns):
        down, across = _inside(x, rows, columns, padding if count_include_pad else 0)
        return _window(x, rows, columns, 0).sum((-2, -1)) / (down.sum() * across.sum())

    return _slide(average, x, kernel_size, stride or kernel_size, padding, **window)


def conv2d(x, weight, bias, *, groups, **window):
    if np.any(window["padding"]) and not np.isfinite(weight).all():
        raise NotImplementedError("a backend may or may not multiply the padding")

    def filtered(rows, columns):
        parts = np.split(_window(x, rows, columns, 0), groups, -3), np.split(weight, groups)
        sums = [np.einsum("...chw,ochw->...o", *pair) for pair in zip(*parts, strict=True)]
        return np.concatenate(sums, -1) + (0 if bias is None else bias)

    return _slide(filtered, x, weight.shape[-2:], **window)
