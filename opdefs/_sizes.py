"""What shape rules share. Any size may be unknown, and is then checked when the graph runs."""

from numpy.lib.array_utils import normalize_axis_index

from opdsl.runtime.core.shapes import known


def differ(a, b):
    """Whether two sizes are known to differ."""
    return known(a) and known(b) and a != b


def common(sizes, problem):
    """The one size that all of `sizes` must be."""
    size = next(filter(known, sizes), sizes[0])
    if any(differ(size, other) for other in sizes):
        raise ValueError(problem())
    return size


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def replaced(shape, axis, *sizes):
    """`shape` with any number of `sizes` in place of one axis."""
    axis = normalize_axis_index(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def size_along(shape, axis):
    return shape[normalize_axis_index(axis, len(shape))]
