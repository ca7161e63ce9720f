"""Creation

Operators that make new arrays. One with no array argument gives a NumPy array, which joins tensors,
vars and the arrays of any framework in later calls.
"""

import math
from typing import Literal

from _cases import cases, on
from _making import device, either, holding, own_dtypes, result_dtype
from _portable import fresh
from _sizes import as_tuple, replaced

from opdsl.dsl import Doc, Field, decl_opr
from opdsl.runtime.core.traits import with_traits

Number = bool | int | float | complex

shape = Field("shape", int | tuple[int, ...], doc="The size of each axis.", min=0, positional=True)
fill_value = Field("fill_value", Number, doc="The value of every element.", positional=True)
cpu = Field("device", Literal["cpu"] | None, None, "NumPy arrays are always on the CPU.")


def as_shape(*, shape, **fields):
    """The one given as ``shape``."""
    return as_tuple(shape)


# Arrays of one value


def dtype_or_float(*, dtype, **fields):
    """``dtype``, or else ``float64``."""
    return either(dtype, "float64")


def dtype_or_model(x, *, dtype, **fields):
    """``dtype``, or else that of ``x``."""
    return either(dtype, x)


def decl_constant(name, value, contents, note=""):
    """Declare `name` and `name_like`."""
    decl_opr(
        name,
        desc=f"Make an array {contents}.\n\n{note}",
        inputs=[],
        params=[shape, result_dtype("``float64``"), cpu],
        kernel=with_traits(
            lambda *, xp, **fields: (xp.ones if value else xp.zeros)(**fields),
            zeros=lambda call: name == "zeros",
        ),
        shape=as_shape,
        out_dtype=dtype_or_float,
        grad={},
        samples=cases(on(shape=(2, 3)), on(shape=(), dtype="bool"), on(shape=0, dtype="int32")),
        examples=f"""
        >>> {name}((1, 2))
        array([[{value}., {value}.]])
        """,
        see_also=[f"{name}_like", "full"],
    )
    decl_opr(
        f"{name}_like",
        desc=f"Make an array {contents}, with the shape and kind of another.\n\n{note}",
        inputs=[Doc("x", "The model. Its values are not read.")],
        params=[result_dtype("that of ``x``"), device],
        kernel=with_traits(
            lambda x, *, xp, **fields: (xp.ones_like if value else xp.zeros_like)(x, **fields),
            shape_from=0,
            zeros=lambda call: name == "zeros",
        ),
        shape="(...) -> (...)",
        shape_only=["x"],
        out_dtype=dtype_or_model,
        grad={},
        samples=cases(on((2, 3)), on((), dtype="bool"), on((2, 0), dtype="int32")),
        examples=f"""
        >>> {name}_like(np.array([4, 5, 6]))
        array([{value}, {value}, {value}])
        """,
        see_also=[name, "full_like"],
    )


decl_constant("zeros", 0, "of zeros")
decl_constant("ones", 1, "of ones")
decl_constant("empty", 0, "to be filled later", "It holds zeros, so that every run is repeatable.")


def full_dtype(*, fill_value, dtype, **fields):
    """``dtype``, or else ``bool``, ``int64``, ``float64`` or ``complex128``, as the value needs."""
    return holding(fill_value, either(dtype, type(fill_value)))


def full_like_dtype(x, *, fill_value, dtype, device):
    """``dtype``, or else that of ``x``. The value must be within its range."""
    return holding(fill_value, either(dtype, x))


decl_opr(
    "Full",
    desc="Make an array that repeats one value.",
    inputs=[],
    params=[shape, fill_value, result_dtype("that of ``fill_value``"), cpu],
    kernel=lambda *, shape, fill_value, dtype, device, xp: xp.full(
        shape, fill_value, dtype=either(dtype, type(fill_value))
    ),
    shape=as_shape,
    out_dtype=full_dtype,
    grad={},
    samples=cases(on(shape=(2, 3), fill_value=1.5), on(shape=(), fill_value=2, dtype="int8")),
    examples="""
    >>> full((2,), 7)
    array([7, 7])
    """,
    see_also=["full_like", "zeros", "ones"],
)

decl_opr(
    "FullLike",
    desc="Make an array that repeats one value, with the shape and kind of another.",
    inputs=[Doc("x", "The model. Its values are not read.")],
    params=[fill_value, result_dtype("that of ``x``"), device],
    kernel=with_traits(
        lambda x, *, fill_value, xp, **fields: xp.full_like(x, fill_value, **fields),
        shape_from=0,
        zeros=lambda call: call.fields["fill_value"] == 0,
    ),
    shape="(...) -> (...)",
    shape_only=["x"],
    out_dtype=full_like_dtype,
    grad={},
    samples=cases(on((2, 3), fill_value=1), on((), fill_value=-2, dtype="int8")),
    examples="""
    >>> full_like(np.zeros(2), 7)
    array([7., 7.])
    """,
    see_also=["full", "zeros_like", "ones_like"],
)


# Sequences and grids


def arange_shape(*, start, stop, step, **fields):
    """A vector of ``ceil((stop - start) / step)`` elements, or of none if that is negative."""
    if step == 0:
        raise ValueError("step must not be 0")
    span = start if stop is None else stop - start
    steps = span / step
    return (max(math.ceil(steps), int(steps == 0 and span * step > 0)),)


def arange_dtype(*, start, stop, step, dtype, device):
    """``dtype``, or else ``int64`` if all three numbers are integers, and ``float64`` if not."""
    return either(dtype, float if float in map(type, (start, stop, step)) else int)


def arange(*, start, stop, step, dtype, device, xp):
    dtype = arange_dtype(start=start, stop=stop, step=step, dtype=dtype, device=device)
    return xp.arange(*((0, start) if stop is None else (start, stop)), step, dtype=dtype)


decl_opr(
    "Arange",
    desc=r"""Make evenly spaced values, given the step between them.

    .. math:: y_i = \text{start} + i \cdot \text{step}, \quad
        0 \le i < \lceil (\text{stop} - \text{start}) / \text{step} \rceil
    """,
    inputs=[],
    params=[
        Field("start", int | float, doc="The first value; alone, the end.", positional=True),
        Field("stop", int | float | None, None, "The end, which is left out.", positional=True),
        Field("step", int | float, 1, "The spacing. It may be negative.", positional=True),
        result_dtype("it follows from the arguments"),
        cpu,
    ],
    kernel=arange,
    shape=arange_shape,
    out_dtype=arange_dtype,
    grad={},
    samples=cases(on(start=4), on(start=1, stop=-1, step=-0.3), on(start=3, stop=1, dtype="int8")),
    examples="""
    >>> arange(1, 10, 3)
    array([1, 4, 7])
    """,
    see_also=["linspace"],
)


def linspace_shape(*, num, **fields):
    """``(num,)``."""
    return (num,)


def linspace_dtype(*, start, stop, dtype, **fields):
    """``dtype``, or else ``float64``, or ``complex128`` if an end is complex."""
    return either(dtype, type(start + stop))


decl_opr(
    "Linspace",
    desc="Make evenly spaced values, given how many there are.",
    inputs=[],
    params=[
        Field("start", float | complex, doc="The first value.", positional=True),
        Field("stop", float | complex, doc="The end.", positional=True),
        Field("num", int, doc="The number of values.", min=0, positional=True),
        result_dtype("it follows from the ends"),
        cpu,
        Field("endpoint", bool, True, "Whether ``stop`` is the last value, or one step past it."),
    ],
    kernel=lambda *, start, stop, xp, **fields: xp.linspace(start, stop, **fields),
    shape=linspace_shape,
    out_dtype=linspace_dtype,
    grad={},
    samples=cases(on(start=0, stop=1, num=5), on(start=1j, stop=2, num=2, endpoint=False)),
    examples="""
    >>> linspace(0, 1, 5)
    array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """,
    see_also=["arange"],
)


def grid_axes(count, indexing):
    """The axis along which each vector runs."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else range(count)


def grid_shapes(*vectors, indexing):
    """Each result has one axis for each vector, of that vector's length."""
    if any(len(vector) != 1 for vector in vectors):
        raise ValueError(f"each array must have one dimension, got shapes {list(vectors)}")
    return [tuple(vectors[axis][0] for axis in grid_axes(len(vectors), indexing))] * len(vectors)


def meshgrid(*arrays, indexing, xp):
    shapes = grid_shapes(*(array.shape for array in arrays), indexing=indexing)
    axes = grid_axes(len(arrays), indexing)
    return [
        fresh(xp.broadcast_to(array[replaced((None,) * len(axes), axis, slice(None))], shape), xp)
        for array, axis, shape in zip(arrays, axes, shapes, strict=True)
    ]


decl_opr(
    "Meshgrid",
    desc="Make the coordinates of every point of a grid, from the coordinates along each axis.",
    inputs=[Doc("*arrays", "One vector for each axis.")],
    params=[
        Field(
            "indexing",
            Literal["xy", "ij"],
            "xy",
            '``"ij"`` keeps the axes in the order of the vectors; ``"xy"`` swaps the first two.',
        )
    ],
    returns=[Doc("*grids", "Each vector, repeated along the axes of the others.")],
    kernel=meshgrid,
    shape=grid_shapes,
    out_dtype=own_dtypes,
    grad={
        "arrays": """[
            sum(g, axis=tuple(other for other in range(g.ndim) if other != axis))
            for i, g in enumerate(grads)
            for axis in [1 - i if indexing == 'xy' and i < 2 <= g.ndim else i]
        ]"""
    },
    complex_grad=True,
    reference="numpy:meshgrid",
    samples=cases(on((2,), (3,)), on((2,), (3,), (4,), indexing="ij"), on((3,)), on((0,), (2,))),
    examples="""
    >>> x, y = meshgrid(np.array([1, 2, 3]), np.array([10, 20]))
    >>> x + y
    array([[11, 12, 13],
           [21, 22, 23]])
    """,
    see_also=["broadcast_arrays"],
)


# Matrices

diagonal = Field("k", int, 0, "The diagonal: 0 is the main one, and a positive one lies above it.")


def eye_shape(*, n_rows, n_cols, **fields):
    """``(n_rows, n_cols)``."""
    return (n_rows, either(n_cols, n_rows))


decl_opr(
    "Eye",
    desc="Make a matrix with ones on one diagonal and zeros elsewhere.",
    inputs=[],
    params=[
        Field("n_rows", int, doc="The number of rows.", min=0, positional=True),
        Field("n_cols", int | None, None, "By default, as many as rows.", min=0, positional=True),
        diagonal,
        result_dtype("``float64``"),
        cpu,
    ],
    kernel=lambda *, n_rows, n_cols, xp, **fields: xp.eye(n_rows, n_cols, **fields),
    shape=eye_shape,
    out_dtype=dtype_or_float,
    grad={},
    samples=cases(on(n_rows=3), on(n_rows=2, n_cols=4, k=1, dtype="int32"), on(n_rows=0)),
    examples="""
    >>> eye(2, 3, k=1)
    array([[0., 1., 0.],
           [0., 0., 1.]])
    """,
    see_also=["tril", "triu"],
)

triangle = {
    "inputs": [Doc("x", "Matrices, in the last two axes.")],
    "params": [diagonal],
    "shape": "(..., m, n) -> (..., m, n)",
    "samples": cases(on((3, 3)), on((2, 3, 4), k=1), on((4, 2), k=-2), on((0, 2), k=5)),
}

decl_opr(
    "Tril",
    desc=r"Keep the lower triangle: :math:`x_{ij}` where :math:`j - i \le k`, and zero elsewhere.",
    kernel=lambda x, *, k, xp: xp.tril(x, k=k),
    grad={"x": "tril(grad, k=k)"},
    complex_grad=True,
    examples="""
    >>> tril(np.array([[1, 2], [3, 4]]))
    array([[1, 0],
           [3, 4]])
    """,
    see_also=["triu"],
    **triangle,
)

decl_opr(
    "Triu",
    desc=r"Keep the upper triangle: :math:`x_{ij}` where :math:`j - i \ge k`, and zero elsewhere.",
    kernel=lambda x, *, k, xp: xp.triu(x, k=k),
    grad={"x": "triu(grad, k=k)"},
    complex_grad=True,
    examples="""
    >>> triu(np.array([[1, 2], [3, 4]]))
    array([[1, 2],
           [0, 4]])
    """,
    see_also=["tril"],
    **triangle,
)
