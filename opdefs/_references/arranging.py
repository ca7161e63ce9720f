"""Sorting, searching and moving data."""

import operator

import numpy as np


def _rank(value):
    """NaN is larger than every number."""
    return (True, 0) if value != value else (False, value)


def argsort(x, *, axis, descending, stable=True):
    def order(row):
        ranks = [*map(_rank, row.tolist())]
        return np.array(sorted(range(len(row)), key=ranks.__getitem__, reverse=descending), int)

    return np.apply_along_axis(order, axis, x)


def sort(x, *, axis, **fields):
    return np.take_along_axis(x, argsort(x, axis=axis, **fields), axis)


def top_k(x, *, k, axis, largest):
    indices = argsort(x, axis=axis, descending=largest).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def searchsorted(x1, x2, *, side, sorter):
    before = operator.lt if side == "left" else operator.le
    ranks = [*map(_rank, x1.tolist())]
    if sorter is None and ranks != sorted(ranks):
        raise NotImplementedError("x1 is not sorted")
    count = np.frompyfunc(lambda x: sum(before(rank, _rank(x)) for rank in ranks), 1, 1)
    return count(x2)


def isin(x1, x2, *, invert):
    members = x2.ravel().tolist()
    return np.frompyfunc(lambda x: any(x == each for each in members) != invert, 1, 1)(x1)


def nonzero(x):
    found = [index for index in np.ndindex(x.shape) if x[index]]
    return tuple(np.array(found, int).reshape(-1, x.ndim).T)


def unique_values(x):
    """NumPy's function of this name promises no order."""
    return np.unique(x, equal_nan=False)


def pad(x, *, pad_width, mode, constant_values):
    options = {"constant_values": constant_values} if mode == "constant" else {}
    return np.pad(x, pad_width, mode, **options) if x.ndim else x


def tile(x, *, repetitions):
    return np.tile(x, repetitions)


def diff(x, *, axis, n, **ends):
    return np.diff(x, n, axis, **{name: end for name, end in ends.items() if end is not None})


def _shift(sign):
    def reference(x, *, axes):
        for axis in range(x.ndim) if axes is None else np.atleast_1d(axes):
            size = x.shape[axis]
            x = x.take([(i - sign * (size // 2)) % size for i in range(size)], axis)
        return x

    return reference


fftshift, ifftshift = _shift(1), _shift(-1)
