"""The fields and dtype rules of operators that choose the dtype of their result."""

import numpy as np

from opdsl.dsl import Field

device = Field("device", object, None, "A device of the input's framework; by default the input's.")


def result_dtype(default):
    return Field("dtype", np.dtype | None, None, f"The dtype of the result; by default {default}.")


def either(dtype, default):
    return default if dtype is None else dtype


def holding(value, dtype):
    """`dtype`, unless `value` is outside its integers, which some backends would wrap around."""
    if np.dtype(dtype).kind in "iu" and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ValueError(f"the value {value} does not fit {np.dtype(dtype)}")
    return dtype


def own_dtypes(*dtypes, **fields):
    """Each result has the dtype of its own input."""
    return dtypes

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
