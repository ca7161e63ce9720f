"""What a check may say of a case, and the comparison that most of them rest on."""

from __future__ import annotations

import functools
import importlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..runtime.core.dtypes import DType, NDArray, kind

# They leave room for another order of summation.
TOLERANCES = defaultdict(lambda: 1e-9, bfloat16=1e-1, float16=2e-2, float32=1e-4)


@functools.cache
def bfloat16() -> DType | None:
    """None without ml-dtypes. Importing that takes longer than all of an operator's checks."""
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)  # type: ignore[no-any-return]
    except ImportError:
        return None


class Failure(AssertionError):
    """The operator does not keep to its declaration."""


class Skip(Exception):
    """The check cannot be made, or if `partial`, not all of it. The report always says so."""

    def __init__(self, reason: str, *, partial: bool = False) -> None:
        super().__init__(reason)
        self.partial = partial


class Inconclusive(Skip):
    """This case shows nothing. The report says so if no other case does better."""


class Inapplicable(Inconclusive):
    """There is nothing here to check."""


def explain(error: BaseException) -> str:
    """A framework's message may hold a whole traceback, so only its ends are kept."""
    if isinstance(error, Failure):
        return str(error)
    lines = f"{type(error).__name__}: {error}".strip().splitlines()
    return "\n".join(lines if len(lines) <= 8 else [*lines[:4], "...", *lines[-3:]])


def missing_module(error: ModuleNotFoundError) -> Skip:
    name = error.name or "a module"
    package = name.partition(".")[0]
    # If the package is there, the rest of the name is at fault.
    missing = name if sys.modules.get(package) else package
    return Skip(f"its reference needs {missing}, which is not installed")


class Precision(NamedTuple):
    """What `np.finfo` tells, for bfloat16 too. A greater `eps` is a lesser precision."""

    eps: float
    bits: int
    max: float
    least: float
    name: str


@functools.cache
def _precision(dtype: DType) -> Precision:
    info = (np if dtype.kind in "fc" else importlib.import_module("ml_dtypes")).finfo(dtype)
    limits = float(info.max), float(info.smallest_subnormal)
    return Precision(float(info.eps), info.bits, *limits, info.dtype.name)


def coarsest(arrays: Sequence[NDArray]) -> Precision:
    """The least precise of the arrays' floating dtypes; float64 if they have none."""
    found = (_precision(array.dtype) for array in arrays if kind(array.dtype) in "fc")
    return max(found, default=_precision(np.dtype("float64")))


def all_finite(arrays: Iterable[NDArray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def expect_same(
    what: str,
    found: Sequence[NDArray],
    expected: Sequence[NDArray],
    inputs: Sequence[NDArray],
    *,
    dtypes: bool = True,
) -> None:
    """Fail unless the arrays agree, as closely as the precision of the `inputs` allows."""
    if len(found) != len(expected):
        raise Failure(f"{what}: got {len(found)} arrays, expected {len(expected)}")
    for index, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        place = f"{what}, array {index}" if len(found) > 1 else what
        if got.shape != wanted.shape:
            raise Failure(f"{place}: got shape {got.shape}, expected {wanted.shape}")
        if dtypes and got.dtype != wanted.dtype:
            raise Failure(f"{place}: got dtype {got.dtype}, expected {wanted.dtype}")
        wrong = got != wanted
        if wrong.any() and {kind(got.dtype), kind(wanted.dtype)} & {"f", "c"}:
            tolerance = TOLERANCES[coarsest([got, wanted, *inputs]).name]
            got, wanted = (y.astype("float32") if y.dtype.kind == "V" else y for y in (got, wanted))
            wrong = ~np.isclose(got, wanted, tolerance, tolerance * _scale(wanted), equal_nan=True)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise Failure(f"{place}: got {got[at]} at index {at}, expected {wanted[at]}")


def _scale(array: NDArray) -> float:
    """How large the terms behind a small element may be. A median, since poles are not typical."""
    sizes = np.abs(array[np.isfinite(array)].astype(complex))
    return max(1.0, float(np.median(sizes))) if sizes.size else 1.0
