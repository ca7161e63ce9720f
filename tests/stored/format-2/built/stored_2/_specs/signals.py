from opdsl.dsl import Field, Native, decl_opr, decl_raw_opr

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

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
