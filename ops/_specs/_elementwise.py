"""Families of element-wise operators. Each member is named after a function of the standard."""

from functools import partial

import numpy as np
from _onnx import standard
from _precision import NUMBER, cast, dtype_of, smallest_float
from _references.scalars import reference_for

from opdsl.dsl import Doc, decl_opr, decl_raw_opr

ONE_INPUT = [Doc("x", "The input values.")]
TWO_INPUTS = [
    Doc("x1", "The left operand."),
    Doc("x2", "The right operand. The two are broadcast against each other."),
]


def elementwise(name, desc, *, for_onnx=None, **keywords):
    """By default, NumPy's ufunc of this name gives the inputs and serves as the NumPy kernel."""
    defaults = {"shape": "elementwise", "dtypes": "numeric", "variants": ["inplace", "out"]}
    if "kernel" not in keywords:
        defaults["kernel"] = {"numpy": getattr(np, name), "default": standard(name, for_onnx)}
    binary = getattr(getattr(np, name, None), "nin", 1) == 2
    defaults["inputs"] = TWO_INPUTS if binary else ONE_INPUT
    decl_opr(name, desc=desc, **defaults | reference_for(name) | keywords)


def floating(name, desc, *, out_dtype=smallest_float, dtypes=NUMBER, for_onnx=None, **keywords):
    """A function whose result is floating, also for integers."""
    function = standard(name, for_onnx)

    def portable(*operands, xp):
        dtype = out_dtype(dtype_of(operands[0]))
        return function(*[cast(operand, dtype, xp) for operand in operands], xp=xp)

    kernel = {"numpy": getattr(np, name), "default": portable}
    elementwise(name, desc, kernel=kernel, dtypes=dtypes, out_dtype=out_dtype, **keywords)


def by_kind(name, desc, *, real, complex, **keywords):
    """A private function of `x`, with one expression for real values and one for complex ones."""
    body = [
        "from opdsl.runtime.core.backends import type_of",
        "",
        "is_complex = type_of(x).dtype.kind == 'c'",
        f"output = {complex} if is_complex else {real}",
    ]
    decl_raw_opr(name, desc=desc, body=body, **{"inputs": ["x"]} | keywords)


predicate = partial(elementwise, dtypes=NUMBER, out_dtype="bool", grad={}, variants=["out"])

STEP = {"x": Doc("zeros_like(x)", "Zero everywhere, also at the jumps.")}

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
