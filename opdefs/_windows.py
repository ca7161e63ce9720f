"""Windows that slide over the last two axes of an image."""

import functools
import math
from typing import NamedTuple

from _portable import count_up, cut, fresh, surround

from opdsl.runtime.core.shapes import known


class Slide(NamedTuple):
    """How a window moves along one axis, which is -2 or -1."""

    axis: int
    length: int
    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self):
        return (self.taps - 1) * self.dilation + 1

    @property
    def count(self):
        """The number of places that the window stops at."""
        room = self.length + 2 * self.padding - self.span + self.ceil_mode * (self.stride - 1)
        if not known(room):
            return room
        if room < 0:
            padded = self.length + 2 * self.padding
            raise ValueError(f"a window spans {self.span}, but the padded image only {padded}")
        last = room // self.stride
        return last + (not self.ceil_mode or last * self.stride < self.length + self.padding)

    def slices(self):
        """For each tap of the window, the elements of the padded axis that it visits."""
        reach = (self.count - 1) * self.stride + 1
        return [slice(i, i + reach, self.stride) for i in range(0, self.span, self.dilation)]

    def visit(self, x, fill, xp):
        """For each tap, what it sees of `x` at each stop."""
        overhang = max(self.slices()[-1].stop - self.padding - self.length, 0)
        padded = surround(x, self.axis, (self.padding, overhang), fill, xp)
        return [cut(padded, self.axis, part) for part in self.slices()]

    def indices(self, peer, xp):
        """The index in the image of each tap (rows) at each stop (columns)."""
        taps, stops = count_up(self.taps, peer, xp), count_up(self.count, peer, xp)
        return taps[:, None] * self.dilation + stops * self.stride - self.padding


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def slides(shape, kernel_size, stride, padding, dilation=1, ceil_mode=False):
    """How the window moves down and across an image of `shape`."""
    settings = map(pair, (kernel_size, stride or kernel_size, padding, dilation, ceil_mode))
    return list(map(Slide, (-2, -1), shape[-2:], *settings))


def pool(x, combine, fill, window, xp):
    """Combine the elements of each window: first within columns, then across them."""
    for slide in slides(x.shape, **window):
        x = functools.reduce(combine, slide.visit(x, fill, xp))
    return fresh(x, xp) if pair(window["kernel_size"]) == (1, 1) else x


def window_positions(like, *, xp, **window):
    """The flat position of each tap (first axis) of each window; -1 in the padding."""
    down, across = slides(like.shape, **window)
    *leading, height, width = like.shape
    rows = xp.reshape(down.indices(like, xp), (down.taps, 1, 1, down.count, 1))
    columns = xp.reshape(across.indices(like, xp), (across.taps, 1, 1, across.count))
    planes = count_up(math.prod(leading), like, xp)[:, None, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    positions = xp.where(inside, planes * (height * width) + (rows * width + columns), -1)
    return xp.reshape(positions, (down.taps * across.taps, *leading, down.count, across.count))


def window_sizes(like, *, count_include_pad, xp, **window):
    """The number of elements that each window's average is over. 16 bits could not hold it."""

    def inside(slide):
        indices, margin = slide.indices(like, xp), slide.padding * count_include_pad
        return xp.count_nonzero((indices >= -margin) & (indices < slide.length + margin), axis=0)

    rows, columns = map(inside, slides(like.shape, **window))
    return xp.astype(rows[:, None] * columns, xp.result_type(like.dtype, xp.float32))
