"""Checking a gradient against finite differences."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays.tensor import Tensor
from ..core.dtypes import NDArray
from ..core.rules import as_list
from ..errors import GradError, ParamError, UnequalError

_NAME = "GradTester"
# The cube root of float64's precision balances rounding against truncation.
_STEP = 6e-6


class GradTester:
    """Compares ``gfn(*args, dout)`` with central differences of ``fn`` in float64.

    ``gfn`` returns a gradient for each of ``args``, which ``argnames`` names. Where ``fn`` returns
    a tuple, ``dout`` is a tuple too, and the outputs are called ``out0``, ``out1`` and so on,
    unless ``outnames`` says otherwise. An array of integers or bools is not differentiated.
    Complex gradients follow PyTorch's convention, as those of tensors do.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        gfn: Callable[..., Any],
        args: Sequence[Any],
        argnames: Sequence[str],
        outnames: Sequence[str] | None = None,
        *,
        rtol: float = 1e-4,
        atol: float = 1e-8,
    ) -> None:
        _check_names("argnames", argnames, len(args))
        self._fn, self._gfn = fn, gfn
        self._args = [_widened(arg) for arg in args]
        self._argnames, self._outnames = argnames, outnames
        self._rtol, self._atol = rtol, atol

    def compare(self) -> dict[str, dict[str, Any]]:
        """Map ``"d<out>/d<arg>"`` to ``exact``, ``difference`` and ``match``.

        The first two are Jacobians, which have the output's dimensions, then the argument's.
        A complex output has one more after its own, for its real and its imaginary part.
        """
        returned = self._fn(*(arg.copy() for arg in self._args))
        several = isinstance(returned, tuple | list)
        outputs = _arrays(returned)
        names = self._outnames or [f"out{i}" if several else "out" for i in range(len(outputs))]
        _check_names("outnames", names, len(outputs))
        floating = [i for i, arg in enumerate(self._args) if arg.dtype.kind in "fc"]
        if not floating:
            raise GradError(_NAME, "no argument is a real floating or complex value")
        differences = {position: self._differences(position, outputs) for position in floating}
        report = {}
        for index, name in enumerate(names):
            jacobians = self._exact(index, outputs, floating, several)
            for position, exact in jacobians.items():
                difference, noise = differences[position][index]
                close = abs(exact - difference) <= self._atol + self._rtol * abs(difference) + noise
                report[f"d{name}/d{self._argnames[position]}"] = {
                    "exact": exact,
                    "difference": difference,
                    "match": bool(np.all(close & np.isfinite(difference))),
                }
        return report

    def assert_match(self) -> None:
        """Raise ``UnequalError`` with each derivative that does not match."""
        mismatches = [
            f"{name} is {entry['exact']}, but finite differences give {entry['difference']}"
            for name, entry in self.compare().items()
            if not entry["match"]
        ]
        if mismatches:
            raise UnequalError(_NAME, "\n".join(mismatches))

    def _exact(
        self, index: int, outputs: list[NDArray], floating: list[int], several: bool
    ) -> dict[int, NDArray]:
        shape = _as_reals(outputs[index]).shape
        jacobians = {
            i: np.zeros(shape + self._args[i].shape, self._args[i].dtype) for i in floating
        }
        for element in np.ndindex(shape):
            # Not 1, which would hide a gradient that ignores dout.
            douts = [np.zeros(y.shape, np.result_type(y, float)) for y in outputs]
            _as_reals(douts[index])[element] = -2
            arguments = [arg.copy() for arg in self._args]
            grads = _arrays(self._gfn(*arguments, tuple(douts) if several else douts[0]))
            if len(grads) not in (len(arguments), len(floating)):
                raise GradError(_NAME, f"gfn gave {len(grads)} gradients for {len(arguments)} args")
            for rank, position in enumerate(floating):
                found = grads[position if len(grads) == len(arguments) else rank]
                if found.dtype.hasobject and found.tolist() is None:  # no gradient
                    continue
                if found.shape != (wanted := arguments[position].shape):
                    name = self._argnames[position]
                    raise GradError(_NAME, f"the gradient of {name} is {found.shape}, not {wanted}")
                if found.dtype.kind == "c" != arguments[position].dtype.kind:
                    name = self._argnames[position]
                    raise GradError(_NAME, f"the gradient of {name} is complex, but {name} is real")
                jacobians[position][element] = found / -2
        return jacobians

    def _differences(self, position: int, outputs: list[NDArray]) -> list[tuple[NDArray, NDArray]]:
        """Each output's Jacobian for one argument, and how much of it may be rounding."""
        arg = self._args[position]
        shapes = [_as_reals(y).shape + arg.shape for y in outputs]
        found = [(np.zeros(shape, arg.dtype), np.zeros(shape)) for shape in shapes]
        directions = (1, 1j) if arg.dtype.kind == "c" else (1,)
        for element, direction in itertools.product(np.ndindex(arg.shape), directions):
            steps = _steps(float(abs(arg[element])))
            slopes = [self._slopes(position, element, direction * step) for step in steps]
            for index, (slope, noise) in enumerate(found):
                best, rounding = _best([s[index] for s in slopes])
                slope[..., *element] += direction * best
                noise[..., *element] += rounding
        return found

    def _slopes(
        self, position: int, element: tuple[int, ...], step: complex
    ) -> list[tuple[NDArray, NDArray]]:
        sides = []
        for offset in (step, -step):
            arguments = [arg.copy() for arg in self._args]
            arguments[position][element] += offset
            with np.errstate(all="ignore"):
                moved = arguments[position][element]
                sides.append((moved, [*map(_as_reals, _arrays(self._fn(*arguments)))]))
        (high, above), (low, below) = sides
        width = abs(high - low)
        rounding = 4 * np.finfo(float).eps / width
        return [
            ((a - b) / width, rounding * np.maximum(abs(a), abs(b)))
            for a, b in zip(above, below, strict=True)
        ]


def _check_names(what: str, names: Sequence[str], count: int) -> None:
    """With too few names, or one twice, the report would leave a derivative out."""
    if not len(set(names)) == len(names) == count:
        raise ParamError(_NAME, f"{what} must be {count} different names, got {names!r}")


def _steps(value: float) -> list[float]:
    """A step in proportion to the value, and one in proportion to 1."""
    return [_STEP * scale for scale in sorted({abs(value) or 1.0, 1.0})]


def _best(estimates: list[tuple[NDArray, NDArray]]) -> tuple[NDArray, NDArray]:
    """The wider step has less rounding error, so use it where it agrees with the narrower."""
    (narrow, narrow_noise), (wide, wide_noise) = estimates[0], estimates[-1]
    agree = abs(wide - narrow) <= narrow_noise
    return np.where(agree, wide, narrow), np.where(agree, wide_noise, narrow_noise)


def _widened(value: Any) -> NDArray:
    array = np.array(value.numpy() if isinstance(value, Tensor) else value)
    if array.dtype.kind == "c":
        return array.astype(complex)
    return array.astype(float) if array.dtype.kind == "f" or type(value) is int else array


def _as_reals(array: NDArray) -> NDArray:
    """A view of a complex array with a last dimension for the two parts."""
    return array[..., None].view(float) if array.dtype.kind == "c" else array


def _arrays(returned: Any) -> list[NDArray]:
    return [_widened(item) for item in as_list(returned)]
