"""Families of element-wise operators. Each member is named after a function of the standard."""

from functools import partial

import numpy as np
from _precision import NUMBER, cast, dtype_of, smallest_float

from opdsl.dsl import Doc, decl_opr

ONE_INPUT = [Doc("x", "The input values.")]
TWO_INPUTS = [
    Doc("x1", "The left operand."),
    Doc("x2", "The right operand. The two are broadcast against each other."),
]


def elementwise(name, desc, **keywords):
    """By default, NumPy's ufunc of this name gives the inputs and serves as the NumPy kernel."""
    defaults = {"shape": "elementwise", "dtypes": "numeric", "variants": ["inplace", "out"]}
    if "kernel" not in keywords:
        defaults["kernel"] = {
            "numpy": getattr(np, name),
            "default": lambda *operands, xp: getattr(xp, name)(*operands),
        }
    binary = getattr(getattr(np, name, None), "nin", 1) == 2
    defaults["inputs"] = TWO_INPUTS if binary else ONE_INPUT
    decl_opr(name, desc=desc, **defaults | keywords)


def floating(name, desc, *, out_dtype=smallest_float, dtypes=NUMBER, **keywords):
    """A function whose result is floating, also for integers."""

    def portable(*operands, xp):
        dtype = out_dtype(dtype_of(operands[0]))
        return getattr(xp, name)(*[cast(operand, dtype, xp) for operand in operands])

    kernel = {"numpy": getattr(np, name), "default": portable}
    elementwise(name, desc, kernel=kernel, dtypes=dtypes, out_dtype=out_dtype, **keywords)


predicate = partial(elementwise, dtypes=NUMBER, out_dtype="bool", grad={}, variants=["out"])

STEP = {"x": Doc("zeros_like(x)", "Zero everywhere, also at the jumps.")}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
