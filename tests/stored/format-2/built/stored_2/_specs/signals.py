from collections.abc import Callable

import numpy as np

from opdsl.dsl import Field, Native, data_file, decl_opr, decl_raw_opr

decl_opr(
    "Running",
    pyname="filters.running",
    inputs=["x"],
    params=[Field("decay", float, 0.5)],
    kernel=Native("running", "running.c"),
    shape="(n) -> (n)",
    dtypes="float64",
    grad={"x": "flip(filters.running(flip(grad, axis=-1), decay=decay), axis=-1)"},
    jvp="filters.running(tangent_x, decay=decay)",
)
decl_opr(
    "Cube",
    inputs=["z"],
    kernel=lambda z: z**3,
    shape="elementwise",
    grad={"z": "3 * grad * z**2"},
    complex_grad=True,
)
decl_raw_opr("spectrum", inputs=["x"], body=["output = fft.rfft(filters.running(x))"])
decl_opr(
    "Scan",
    inputs=["x"],
    params=[Field("f", Callable | None, None)],
    kernel=lambda x, *, f: (f or np.cumsum)(x, axis=-1),
    shape="(..., n) -> (..., n)",
    axis=0,
)
decl_opr(
    "Jitter",
    inputs=["x"],
    random=True,
    kernel=lambda x, *, rng: x * rng.random(x.shape),
    shape="elementwise",
    grad={"x": "jitter(grad, rng=rng)"},
)
decl_raw_opr("two_jitters", inputs=["x"], random=True, body=["output = jitter(x), jitter(x)"])
decl_opr("Gains", inputs=[], kernel=lambda: np.loadtxt(data_file("gains.txt")))

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
