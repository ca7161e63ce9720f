"""Spectra"""

import numpy as np

from opdsl.dsl import Doc, Field, data_file, decl_opr, decl_raw_opr

HERTZ, DECIBELS = np.loadtxt(data_file("tables/a_weighting.csv"), delimiter=",", unpack=True)
# Between two rows the curve is straight on a logarithmic scale, and outside the table it is flat.
SLOPES = np.concatenate([[0], np.diff(DECIBELS) / np.diff(np.log(HERTZ)), [0]])


def look_up(frequency):
    position = np.log(np.maximum(frequency, HERTZ[0], dtype=float))
    return np.interp(position, np.log(HERTZ), DECIBELS).astype(frequency.dtype)


def frames(rng):
    yield [rng.normal(size=10)], {"size": 4, "hop": 3}
    yield [rng.normal(size=(2, 7))], {"size": 5, "hop": 1}


decl_raw_opr(
    "spectrogram",
    desc="""
    The power of each frequency in each frame, under a periodic Hann window.

    The result has the shape ``(..., frames, size // 2 + 1)``. Samples after the last whole frame
    are left out.
    """,
    inputs=[Doc("x", "Real series, along the last axis.")],
    params=[
        Field("size", int, 256, "The number of samples in a frame.", min=1),
        Field("hop", int, 128, "The distance between two frames.", min=1),
    ],
    body="""
    import numpy as np

    x = multiply(x, 1.0)  # Integers become floats, or the window would be rounded to their dtype.
    starts = np.arange(0, x.shape[-1] - size + 1, hop)
    samples = take(x, np.add.outer(starts, np.arange(size)).ravel(), axis=-1)
    window = asarray(np.sin(np.pi * np.arange(size) / size) ** 2, dtype=x.dtype)
    spectrum = fft.rfft(multiply(reshape(samples, (*x.shape[:-1], len(starts), size)), window))
    output = square(real(spectrum)) + square(imag(spectrum))
    """,
    samples=frames,
    examples="""
    >>> spectrogram(np.ones(6), size=4, hop=2).round(6)
    array([[4., 1., 0.],
           [4., 1., 0.]])
    """,
)

decl_opr(
    "AWeighting",
    desc="The A-weighting in decibels, interpolated in a table that spans 10 Hz to 20 kHz.",
    inputs=[Doc("frequency", "In hertz.")],
    kernel=look_up,
    shape="elementwise",
    dtypes=("float32", "float64"),
    grad={"frequency": "grad * _a_weighting_slope(frequency) / maximum(frequency, 10)"},
    domain=(10, 20_000),
    examples="""
    >>> a_weighting([100.0, 1000.0])
    array([-19.1,   0. ])
    """,
)

decl_opr(
    "AWeightingSlope",
    pyname="_a_weighting_slope",
    desc="The slope of the table, against the logarithm of the frequency.",
    inputs=["frequency"],
    kernel=lambda frequency: SLOPES[np.searchsorted(HERTZ, frequency)].astype(frequency.dtype),
    shape="elementwise",
    dtypes=("float32", "float64"),
    grad={"frequency": "zeros_like(frequency)"},
    domain=(10, 20_000),
)
