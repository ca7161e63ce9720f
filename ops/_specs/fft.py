r"""Fourier transforms

The ``fft`` extension of the Array API standard. Each backend runs its own routines.

A transform of :math:`n` points is not scaled, and its inverse is divided by :math:`n`.
``norm="forward"`` moves that division to the transform, and ``norm="ortho"`` divides each by
:math:`\sqrt{n}`.
"""

from typing import Literal

import numpy as np
from _cases import on
from _making import either, result_dtype
from _portable import count_up, cut, fresh, per_block_on_dask, surround
from _precision import NUMBER, REAL
from _sizes import as_tuple, size_along
from _spectra import Transform, complex_dtype, real_dtype, requested
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opdsl.dsl import Doc, Field, decl_opr

Sizes = tuple[int, ...] | None

norm = Field(
    "norm",
    Literal["backward", "ortho", "forward"],
    "backward",
    "Which direction is divided by the number of points. ``'ortho'`` divides each by its root.",
)


def samples_of(*calls, real=False):
    """As `cases`, with complex arrays. Every other call also has real ones."""

    def samples(rng):
        for number, (shapes, fields) in enumerate(calls):
            arrays = [rng.normal(size=shape) for shape in shapes]
            if real or number % 2:
                yield arrays, fields
            if not real:
                yield [np.asarray(x + 1j * rng.normal(size=x.shape)) for x in arrays], fields

    return samples


ALONG_ONE = (
    on((4,)),
    on((2, 5), norm="ortho"),
    on((3, 2), n=6, axis=0, norm="forward"),
    on((6,), n=3),
    on((0, 3)),
)
ALONG_SEVERAL = (
    on((2, 3)),
    on((3, 2, 4), axes=(2, 0), norm="ortho"),
    on((2, 4), s=(3, 3), axes=(0, 1), norm="forward"),
    on((2, 3, 3), s=(2, -1)),
)


def decl_transform(name, desc, *, half=None, grad, example, see_also):
    transform, several = Transform(name, half), name.endswith("n")
    if half == "input":
        given = "The terms of frequency zero and above. They are cropped or padded with zeros"
        length = "of the result; by default ``2 * (m - 1)`` for ``m`` terms"
        length += " along the last of ``axes``, and ``m`` along the others" * several
    else:
        given = f"The {'real ' * bool(half)}values. They are cropped or padded with zeros"
        length = "to transform; by default all"
    if several:
        params = [
            Field("s", Sizes, None, f"For each axis, the points {length}. -1 is the default too."),
            Field(
                "axes",
                Sizes,
                None,
                "The axes to transform: by default the last ``len(s)``, or all.",
            ),
        ]
    else:
        params = [
            Field("n", int | None, None, f"The number of points {length}.", min=1),
            Field("axis", int, -1, "The axis to transform."),
        ]

    def shape(x, **fields):
        return transform.shape(x, **fields)

    shape.__doc__ = "That of ``x``, with the number of points ``n`` along each transformed axis."
    shape.__doc__ += " The last of those has ``n // 2 + 1`` instead." * (half == "output")
    decl_opr(
        name,
        pyname=f"fft.{name}",
        desc=desc,
        inputs=[Doc("x", f"{given} at the end, to suit ``{'s' if several else 'n'}``.")],
        params=[*params, norm],
        kernel=transform.kernels(),
        shape=shape,
        dtypes=REAL if half == "output" else NUMBER,
        out_dtype=real_dtype if half == "input" else complex_dtype,
        grad={"x": grad},
        complex_grad=True,
        reference=f"_references.algebra:{name}",
        samples=samples_of(*(ALONG_SEVERAL if several else ALONG_ONE), real=half == "output"),
        examples=example,
        see_also=[f"fft.{other}" for other in see_also],
    )


# The matrix of each transform is symmetric, so a gradient goes through the same transform.

decl_transform(
    "fft",
    r"""The discrete Fourier transform along one axis.

    .. math:: y_k = \sum_{j=0}^{n-1} x_j \, e^{-2 \pi i j k / n}
    """,
    grad="fft._resize(fft.fft(grad, axis=axis, norm=norm), x)",
    example="""
    >>> fft.fft(np.array([1.0, 2.0]))
    array([ 3.+0.j, -1.+0.j])
    """,
    see_also=["ifft", "rfft", "fftn", "fftfreq"],
)
decl_transform(
    "ifft",
    r"""The inverse of :func:`fft.fft`.

    .. math:: y_j = \frac{1}{n} \sum_{k=0}^{n-1} x_k \, e^{2 \pi i j k / n}
    """,
    grad="fft._resize(fft.ifft(grad, axis=axis, norm=norm), x)",
    example="""
    >>> fft.ifft(np.array([3.0, -1.0]))
    array([1.+0.j, 2.+0.j])
    """,
    see_also=["fft", "irfft", "ifftn"],
)
decl_transform(
    "fftn",
    "The discrete Fourier transform along several axes: :func:`fft.fft` along each.",
    grad="fft._resize(fft.fftn(grad, s=s and (-1,) * len(s), axes=axes, norm=norm), x)",
    example="""
    >>> fft.fftn(np.eye(2))
    array([[2.+0.j, 0.+0.j],
           [0.+0.j, 2.+0.j]])
    """,
    see_also=["ifftn", "rfftn", "fftshift"],
)
decl_transform(
    "ifftn",
    "The inverse of :func:`fft.fftn`.",
    grad="fft._resize(fft.ifftn(grad, s=s and (-1,) * len(s), axes=axes, norm=norm), x)",
    example="""
    >>> fft.ifftn(2 * np.eye(2))
    array([[1.+0.j, 0.+0.j],
           [0.+0.j, 1.+0.j]])
    """,
    see_also=["fftn", "irfftn"],
)

# From a real signal to half of its spectrum. The terms that are left out have no gradient.

decl_transform(
    "rfft",
    """The Fourier transform of real values, for the frequencies of zero and above.

    These are the first ``n // 2 + 1`` terms of :func:`fft.fft`. The rest are their conjugates.
    """,
    half="output",
    grad="""fft._resize(
        real(fft.fft(grad if n else fft._resize(grad, x), n=n, axis=axis, norm=norm)), x
    )""",
    example="""
    >>> fft.rfft(np.array([1.0, 2.0, 3.0, 4.0]))
    array([10.+0.j, -2.+2.j, -2.+0.j])
    """,
    see_also=["irfft", "rfftn", "rfftfreq"],
)
decl_transform(
    "ihfft",
    "The inverse of :func:`fft.hfft`: the first ``n // 2 + 1`` terms of :func:`fft.ifft`.",
    half="output",
    grad="""fft._resize(
        real(fft.ifft(grad if n else fft._resize(grad, x), n=n, axis=axis, norm=norm)), x
    )""",
    example="""
    >>> fft.ihfft(np.array([1.0, 2.0, 3.0, 4.0]))[1]
    np.complex128(-0.5-0.5j)
    """,
    see_also=["hfft", "rfft"],
)
decl_transform(
    "rfftn",
    """The Fourier transform of real values along several axes.

    It is :func:`fft.rfft` along the last of ``axes``, and :func:`fft.fft` along the others.
    """,
    half="output",
    grad="""fft._resize(
        real(fft.fftn(fft._resize(grad, x, s=s, axes=axes), s=s, axes=axes, norm=norm)), x
    )""",
    example="""
    >>> fft.rfftn(np.ones((2, 4))).real
    array([[8., 0., 0.],
           [0., 0., 0.]])
    """,
    see_also=["irfftn", "fftn"],
)

# From half of a spectrum to a real signal. A term also stands for its mirror image.

decl_transform(
    "irfft",
    """The inverse of :func:`fft.rfft`. Give ``n`` for a signal of odd length.

    The imaginary part of the first term is ignored, and for even ``n`` that of term ``n // 2``.
    """,
    half="input",
    grad="fft._resize(fft.ihfft(grad, axis=axis, norm=norm) * fft._copies(result, axis=axis), x)",
    example="""
    >>> fft.irfft(np.array([10, -2 + 2j, -2]))
    array([1., 2., 3., 4.])
    """,
    see_also=["rfft", "irfftn"],
)
decl_transform(
    "hfft",
    """The Fourier transform of a signal with Hermitian symmetry, given its first half.

    The result is real. It is :func:`fft.irfft` of the conjugate, scaled as a forward transform.
    """,
    half="input",
    grad="fft._resize(fft.rfft(grad, axis=axis, norm=norm) * fft._copies(result, axis=axis), x)",
    example="""
    >>> fft.hfft(np.array([2.5, -0.5 - 0.5j, -0.5]))
    array([1., 2., 3., 4.])
    """,
    see_also=["ihfft", "irfft"],
)
decl_transform(
    "irfftn",
    """The inverse of :func:`fft.rfftn`.

    It is :func:`fft.ifft` along all but the last of ``axes``, and then :func:`fft.irfft`. A -1
    that ends ``s`` uses all ``m`` terms, to give ``2 * (m - 1)`` points, where NumPy gives ``m``.
    """,
    half="input",
    grad="""fft._resize(
        fft.ifftn(
            fft.ihfft(grad, axis=axes[-1] if axes else -1, norm=norm)
            * fft._copies(result, axis=axes[-1] if axes else -1),
            axes=(axes or tuple(range(-len(s or x.shape), 0)))[:-1],
            norm=norm,
        ),
        x,
    )""",
    example="""
    >>> fft.irfftn(np.array([[4, 0], [0, 0]]))
    array([[1., 1.],
           [1., 1.]])
    """,
    see_also=["rfftn", "ifftn"],
)


def resized_shape(x, like, *, s, axes):
    sizes = requested(len(like), s=s, axes=axes)
    return tuple(
        size if sizes.get(axis, -1) == -1 else sizes[axis] for axis, size in enumerate(like)
    )


def resize(x, like, *, xp, **fields):
    for axis, size in enumerate(resized_shape(x.shape, like.shape, **fields)):
        if size < x.shape[axis]:
            x = cut(x, axis, slice(size))
        elif size > x.shape[axis]:
            x = surround(x, axis, (0, size - x.shape[axis]), 0, xp)
    return x


decl_opr(
    "FftResize",
    pyname="fft._resize",
    desc="Crop or pad with zeros, at the end of each axis, to the shape of ``like`` or to ``s``.",
    inputs=["x", "like"],
    params=[Field("s", Sizes, None), Field("axes", Sizes, None)],
    kernel=resize,
    shape=resized_shape,
    shape_only=["like"],
    out_dtype="x",
    grad={"x": "fft._resize(grad, x)"},
    complex_grad=True,
    view=True,
    samples=samples_of(on((2, 3), (2, 3)), on((2, 3), (3, 2)), on((2, 3), (1, 3), s=(4,))),
)


def copies_shape(signal, *, axis):
    after = len(signal) - 1 - normalize_axis_index(axis, len(signal))
    return (size_along(signal, axis) // 2 + 1, *(1,) * after)


def copies(signal, *, axis, xp):
    shape = copies_shape(signal.shape, axis=axis)
    k = xp.reshape(count_up(shape[0], signal, xp), shape)
    return 1 + xp.astype((k > 0) & (2 * k < signal.shape[axis]), signal.dtype)


decl_opr(
    "FftCopies",
    pyname="fft._copies",
    desc="How often each term of half the signal's spectrum occurs in the whole: once or twice.",
    inputs=["signal"],
    params=[Field("axis", int)],
    kernel=per_block_on_dask(copies),
    shape=copies_shape,
    shape_only=["signal"],
    dtypes="real floating",
    grad={},
    samples=samples_of(on((4,), axis=0), on((5, 2), axis=-2), real=True),
)


# Frequencies and their order


def frequency_dtype(*, dtype, **fields):
    """``dtype``, which must be real floating, or else ``float64``."""
    dtype = np.dtype(either(dtype, "float64"))
    if dtype.kind != "f" and dtype.name != "bfloat16":
        raise TypeError(f"dtype must be real floating, got {dtype}")
    return dtype


def decl_frequencies(name, transform, shape, example):
    def frequencies(*, n, d, dtype, device):
        if d == 0:
            raise ValueError("the spacing d must not be zero")
        return getattr(np.fft, name)(n, d).astype(frequency_dtype(dtype=dtype))

    decl_opr(
        name,
        pyname=f"fft.{name}",
        desc=f"The frequency of each term of :func:`fft.{transform}`, in cycles per unit of ``d``.",
        inputs=[],
        params=[
            Field("n", int, doc="The number of points of the signal.", min=1, positional=True),
            Field("d", float, 1.0, "The spacing of those points."),
            result_dtype("``float64``"),
            Field("device", Literal["cpu"] | None, None, "NumPy arrays are always on the CPU."),
        ],
        kernel=frequencies,
        shape=shape,
        out_dtype=frequency_dtype,
        grad={},
        samples=samples_of(on(n=4), on(n=5, d=0.1, dtype="float32"), real=True),
        examples=f"""
        >>> fft.{name}(4, d=0.25)
        {example}
        """,
        see_also=[f"fft.{transform}", "fft.fftshift"],
    )


def whole_shape(*, n, **fields):
    """``(n,)``."""
    return (n,)


def half_shape(*, n, **fields):
    """``(n // 2 + 1,)``."""
    return (n // 2 + 1,)


decl_frequencies("fftfreq", "fft", whole_shape, "array([ 0.,  1., -2., -1.])")
decl_frequencies("rfftfreq", "rfft", half_shape, "array([0., 1., 2.])")


def shifted_axes(ndim, axes):
    return normalize_axis_tuple(range(ndim) if axes is None else as_tuple(axes), ndim)


def shifted_shape(x, *, axes):
    """That of ``x``."""
    shifted_axes(len(x), axes)
    return x


def decl_shift(name, inverse, desc, example):
    def shift(x, *, axes, xp):
        axes = shifted_axes(x.ndim, axes)
        return getattr(xp.fft, name)(x, axes=axes) if axes and 0 not in x.shape else fresh(x, xp)

    decl_opr(
        name,
        pyname=f"fft.{name}",
        desc=desc,
        inputs=[Doc("x", "The terms of a spectrum, or their frequencies.")],
        params=[Field("axes", int | Sizes, None, "The axes to shift; by default all.")],
        kernel=shift,
        shape=shifted_shape,
        grad={"x": f"fft.{inverse}(grad, axes=axes)"},
        complex_grad=True,
        reference=f"_references.arranging:{name}",
        samples=samples_of(on((4,)), on((3, 2)), on((2, 5), axes=-1), on(()), on((0, 3))),
        examples=example,
        see_also=[f"fft.{inverse}", "fft.fftfreq", "roll"],
    )


decl_shift(
    "fftshift",
    "ifftshift",
    "Move the term of frequency zero to the middle, so that the frequencies ascend.",
    """
    >>> fft.fftshift(np.array([0, 1, 2, -2, -1]))
    array([-2, -1,  0,  1,  2])
    """,
)
decl_shift(
    "ifftshift",
    "fftshift",
    "Undo :func:`fft.fftshift`, from which it differs along an axis of odd length.",
    """
    >>> fft.ifftshift(np.array([-2, -1, 0, 1, 2]))
    array([ 0,  1,  2, -2, -1])
    """,
)

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
