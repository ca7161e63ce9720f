"""Every kind of declaration that format 1 can hold."""

from typing import Literal

import numpy as np
from _kernels import extremes

from opdsl.dsl import Doc, Field, decl_opr, decl_raw_opr

decl_opr(
    "Scale",
    inputs=["x", Doc("bias", "Added last.", default="None")],
    params=[Field("by", float, 2.0, min=0), Field("sign", Literal["+", "-"], "+")],
    kernel=lambda x, bias, *, by, sign, xp: (
        x * (by if sign == "+" else -by) + (0 if bias is None else bias)
    ),
    shape="elementwise",
    dtypes="real floating",
    grad={"x": "grad * (by if sign == '+' else -by)", "bias": "grad"},
    variants=["inplace", "out"],
)
decl_opr(
    "Extremes",
    inputs=["x"],
    returns=["low", "high"],
    kernel={"numpy": extremes},
    shape="(..., n) -> (...), (...)",
    out_dtype=["x", "x"],
    grad={"x": "(x == high[..., None]) * grad[..., None]"},
    output_differentiability=[False, True],
)
decl_opr(
    "Count",
    inputs=["*xs"],
    params=[Field("dtype", np.dtype, "int8")],
    kernel=lambda *xs, dtype: np.array(len(xs), dtype),
    shape=lambda *shapes, dtype: (),
    out_dtype=lambda *dtypes, dtype: dtype,
)
decl_opr("Norm", inputs=["x"], kernel="numpy.linalg:norm", deprecated="use extremes")
decl_raw_opr(
    "spread",
    inputs=["x"],
    params=[Field("by", float, 1.0)],
    body=["low, high = extremes(scale(x, by=by))", "output = subtract(high, low)"],
)
