"""Conversion

Operators that turn other data into arrays, or an array into one of another dtype.
"""

import numpy as np
from _cases import cases, on
from _making import device, either, result_dtype

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr
from opdsl.runtime.core.backends import as_numpy
from opdsl.runtime.core.traits import with_traits

copy = Field(
    "copy", bool | None, None, "Whether to copy. ``None`` copies only where that cannot be avoided."
)


def convert(x, *, dtype, copy, device, xp):
    converted = xp.astype(x, either(dtype, x.dtype), copy=bool(copy))
    if device is None:
        return converted
    return xp.asarray(converted, device=device, copy=False if copy is False else None)


def changes_dtype(call):
    return call.operand_types[0].dtype != call.result_types[0].dtype


def given_dtype(x, *, dtype, **fields):
    """The one given as ``dtype``."""
    return dtype


decl_opr(
    "Astype",
    desc="""Convert the elements to another dtype.

    A floating value that becomes an integer loses its fraction, and one that does not fit gives
    an unspecified result.
    """,
    inputs=[Doc("x", "The array to convert.")],
    params=[
        Field("dtype", np.dtype, doc="The dtype of the result.", positional=True),
        Field("copy", bool, True, "If false, a result of the same dtype shares memory with ``x``."),
        device,
    ],
    kernel=with_traits(
        lambda x, *, dtype, copy, device, xp: xp.astype(x, dtype, copy=copy, device=device),
        copies=changes_dtype,
        casts=lambda call: call.fields["device"] is None,
        shape_from=0,
    ),
    shape="(...) -> (...)",
    out_dtype=given_dtype,
    grad={"x": Doc("grad", "Only a real or complex floating result has a gradient.")},
    complex_grad=True,
    view=True,
    samples=cases(
        on((2, 3), dtype="float64"),
        on((), dtype="float64", copy=False),
        on((3,), dtype="int32"),
        on((2, 0), dtype="bool"),
        on(np.arange(4), dtype="float32"),
    ),
    examples="""
    >>> astype(np.array([1.7, -2.5]), np.int32)
    array([ 1, -2], dtype=int32)
    """,
    see_also=["asarray"],
)

decl_raw_opr(
    "asarray",
    desc="""Make an array from nested lists, a scalar or a buffer.

    An array of any kind stays of that kind, and a gradient passes through it, also from inside
    the lists. With ``copy=False``, a conversion that needs a copy raises.
    """,
    inputs=[Doc("obj", "The data.", "object")],
    params=[result_dtype("that of the data"), device, copy],
    returns=[Doc("y", "An array of the data's shape.")],
    body=[
        "if not hasattr(obj, 'dtype'):",
        "    from opdsl.runtime.core.backends import nests_arrays",
        "",
        "    if copy is not False and nests_arrays(obj):",
        "        obj, copy = stack([asarray(item, dtype=dtype) for item in obj]), None",
        "    else:",
        "        obj, copy = _from_python(data=obj, dtype=dtype, copy=copy), None",
        "output = _convert(obj, dtype=dtype, device=device, copy=copy)",
    ],
    samples=cases(on((2, 3)), on((), copy=True), on(np.arange(3), dtype="float32")),
    examples="""
    >>> asarray([[1, 2], [3, 4]], dtype=np.float32)
    array([[1., 2.],
           [3., 4.]], dtype=float32)
    """,
    see_also=["astype", "from_dlpack"],
)

decl_raw_opr(
    "from_dlpack",
    desc="""Make an array from an object that exports its memory through DLPack.

    An array that operators already accept stays of its kind. Any other becomes a NumPy array.
    """,
    inputs=[Doc("x", "An object with a ``__dlpack__`` method.", "object")],
    params=[device, copy],
    returns=[Doc("y", "An array of the same shape and dtype.")],
    body=[
        "from opdsl.runtime.core.backends import is_array",
        "",
        "array = x if is_array(x) else _from_capsule(exporter=x, copy=copy)",
        "output = _convert(array, device=device, copy=copy)",
    ],
    samples=cases(on((2, 3)), on((), copy=True)),
    examples="""
    >>> from_dlpack(np.arange(3))
    array([0, 1, 2])
    """,
    see_also=["asarray"],
)


def converted_dtype(x, *, dtype, copy, device):
    if copy is False and either(dtype, x) != x:
        raise ValueError(f"converting {x} to {dtype} needs a copy, but copy is False")
    return either(dtype, x)


decl_opr(
    "Convert",
    pyname="_convert",
    inputs=["x"],
    params=[result_dtype("that of ``x``"), device, copy],
    kernel=with_traits(convert, copies=changes_dtype),
    shape="(...) -> (...)",
    out_dtype=converted_dtype,
    grad={"x": "grad"},
    complex_grad=True,
    view=True,
    samples=cases(on((2, 3)), on((), copy=True), on(np.arange(3), dtype="float32")),
)


decl_raw_opr(
    "_widened",
    desc="A 16-bit float as ``float32``, for a formula. The runtime rounds its gradient once.",
    inputs=["x"],
    body=["output = astype(x, 'float32') if x.dtype.itemsize == 2 else x"],
    samples=cases(on((2, 3)), on(np.ones(2, "float16"))),
)


def from_python(*, data, dtype, copy):
    if copy is False and isinstance(data, list | tuple):
        raise ValueError("making an array from a list needs a copy, but copy is False")
    as_numpy("_from_python", "obj", data)  # refuses what any other operator would
    return np.asarray(data, dtype=dtype, copy=copy)


decl_opr(
    "FromPython",
    pyname="_from_python",
    inputs=[],
    params=[Field("data", object), result_dtype("that of the data"), copy],
    kernel=from_python,
    grad={},
    samples=cases(on(data=[[1, 2]]), on(data=0.5, dtype="float32")),
)

decl_opr(
    "FromCapsule",
    pyname="_from_capsule",
    inputs=[],
    params=[Field("exporter", object), copy],
    kernel=lambda *, exporter, copy: np.from_dlpack(exporter, copy=copy),
    grad={},
    samples=cases(on(exporter=np.arange(3), copy=True)),
)
