"""What a check may say of a case, and the comparison that most of them rest on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..runtime.core.dtypes import NDArray

# By the size of a float in bytes. They leave room for another order of summation.
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-9}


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


def coarsest(arrays: Sequence[NDArray]) -> np.finfo[Any]:
    """The least precise of the arrays' floating dtypes; float64 if they have none."""
    infos = [np.finfo(array.dtype) for array in arrays if array.dtype.kind in "fc"]
    return min([*infos, np.finfo(np.float64)], key=lambda info: info.bits)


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
        if wrong.any() and {got.dtype.kind, wanted.dtype.kind} & {"f", "c"}:
            tolerance = _TOLERANCES[coarsest([got, wanted, *inputs]).bits // 8]
            wrong = ~np.isclose(got, wanted, tolerance, tolerance * _scale(wanted), equal_nan=True)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise Failure(f"{place}: got {got[at]} at index {at}, expected {wanted[at]}")


def _scale(array: NDArray) -> float:
    """How large the terms behind a small element may be. A median, since poles are not typical."""
    sizes = np.abs(array[np.isfinite(array)].astype(complex))
    return max(1.0, float(np.median(sizes))) if sizes.size else 1.0
