"""Reductions and running totals, in Python's own numbers."""

import builtins
import functools
import itertools
import math
import operator

import numpy as np


def _over(function, x, axis, keepdims):
    """Apply a function of a list to each group of elements that a reduction takes together."""
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis).astype(int))
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    y = np.empty(moved.shape[: x.ndim - len(axes)], object)
    for index in np.ndindex(y.shape):
        y[index] = function(np.ravel(moved[index]).tolist())
    return np.expand_dims(y, axes) if keepdims else y


def _cast(x, dtype):
    if dtype is None:
        return x
    if dtype.kind in "iu" and x.dtype.kind not in "biu" and not np.all(abs(x) < 2**63):
        raise NotImplementedError("what a cast makes of a float beyond the range is unspecified")
    return x.astype(dtype)


def _reduction(function):
    return lambda x, *, axis, keepdims, dtype=None: _over(function, _cast(x, dtype), axis, keepdims)


def _place(choose, values):
    nans = (index for index, value in enumerate(values) if value != value)
    return next(nans, values.index(choose(values)))


sum = _reduction(builtins.sum)
prod = _reduction(math.prod)
all = _reduction(builtins.all)
any = _reduction(builtins.any)
count_nonzero = _reduction(lambda values: len(values) - values.count(0))
argmax = _reduction(functools.partial(_place, builtins.max))
argmin = _reduction(functools.partial(_place, builtins.min))
max = _reduction(lambda values: values[_place(builtins.max, values)])
min = _reduction(lambda values: values[_place(builtins.min, values)])


def _running(step, initial):
    def reference(x, *, axis, dtype, include_initial):
        def run(row):
            totals = itertools.accumulate(row.tolist(), step, initial=initial)
            return np.array([*totals][not include_initial :], object)

        return np.apply_along_axis(run, axis or 0, _cast(x, dtype))

    return reference


cumulative_sum = _running(operator.add, 0)
cumulative_prod = _running(operator.mul, 1)


def mean(x, *, axis, keepdims):
    def average(values):
        return builtins.sum(values) / len(values) if values else math.nan

    return _over(average, x.astype(float) if x.dtype.kind in "iu" else x, axis, keepdims)


def _moment(function):
    def reference(x, *, axis, correction, keepdims):
        return function(x.astype(float), axis, ddof=correction, keepdims=keepdims)

    return reference


var, std = _moment(np.var), _moment(np.std)
