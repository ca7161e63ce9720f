"""The checks that every framework shares: its results and gradients against NumPy's."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..runtime.core.dtypes import NDArray, kind
from . import closeness, derivatives, references, stress
from .case import Case, Tier
from .derivatives import Derivative
from .graphs import why_shapeless
from .subject import Subject
from .survey import Survey
from .verdicts import (
    Failure,
    Inapplicable,
    Inconclusive,
    Skip,
    all_finite,
    bfloat16,
    coarsest,
    expect_same,
    explain,
)


def extreme_cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    """Few, and mostly of one shape and dtype, since JAX compiles anew for each."""
    for index, start in enumerate(stress.central(subject, survey)):
        start = start.at(Tier(min(index, Tier.EDGE)))
        yield from stress.special(subject, start)
        yield from stress.scaled(subject, start, stress.LARGE[3:4])
        if index == 0:
            for larger in references.long_cases(subject, start)[:1]:
                yield larger.at(Tier.CHOICE)
    for index, case in enumerate(references.integral(survey) if subject.op.reference else ()):
        if ends := stress.integer_ends(subject, case):
            yield ends.at(Tier.REST if index else Tier.CHOICE)


def half_cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    if (dtype := bfloat16()) is None:
        raise Skip("bfloat16 needs ml-dtypes, which is not installed")
    for start in stress.central(subject, survey):
        yield from filter(None, [stress.in_precision(subject, start, dtype)])


class Checks(ABC):
    """One case on one framework. Each public method that takes no argument is a check."""

    def __init__(self, subject: Subject, case: Case) -> None:
        if not case.arrays:
            raise Inapplicable("it takes no array")
        self.subject = subject
        self.case = case

    @functools.cached_property
    def expected(self) -> list[NDArray]:
        return self.subject.reference(self.case)

    def run(self, name: str) -> None:
        if name not in ("extremes", "bfloat16"):  # which may be calls that NumPy refuses
            _ = self.expected
        try:
            getattr(self, name)()
        except (Failure, Skip):
            raise
        except Exception as error:
            if reason := self.excuse(name, error):
                raise Skip(reason) from error
            raise

    def excuse(self, name: str, error: Exception) -> str | None:
        """Why the declaration, or the framework itself, allows this error."""
        if self.subject.utility and (self.subject.op.name, name) == ("timestamp", "compile"):
            return "torch.compile makes a tensor of the array that it writes to"
        return why_shapeless(self.subject, self.case) if self.needs_shapes(name) else None

    def needs_shapes(self, name: str) -> bool:
        return name not in (
            "values",
            "backward",
            "double_backward",
            "without_x64",
            "extremes",
            "bfloat16",
        )

    @abstractmethod
    def lift(self, array: NDArray) -> Any:
        """One of the framework's arrays, with a copy of the data."""

    @abstractmethod
    def lower(self, array: Any) -> NDArray:
        """Fails unless it is given one of the framework's arrays."""

    def inputs(self) -> list[Any]:
        return [self.lift(array) for array in self.case.arrays]

    def call(self, *arrays: Any) -> list[Any]:
        return self.subject.call(self.case, arrays)

    @property
    def is_ruled(self) -> bool:
        """Where no rule sets the dtype, a framework may promote integers in its own way."""
        op, arrays = self.subject.op, self.case.arrays
        return bool(op.shape or op.out_dtype or all(array.dtype.kind in "fc" for array in arrays))

    def expect(self, what: str, results: Sequence[Any]) -> None:
        found, arrays = [self.lower(result) for result in results], self.case.arrays
        expect_same(f"{what} against NumPy", found, self.expected, arrays, dtypes=self.is_ruled)

    def compute(self) -> list[NDArray]:
        return [self.lower(result) for result in self.call(*self.inputs())]

    def extremes(self) -> None:
        """On NaN, inf, large values and long axes it gives what NumPy does, and the reference."""
        subject, case = self.subject, self.case
        if subject.attempt(case) is None:
            raise Inconclusive("it refuses NaN, inf and large values")
        expected, ordinary = self.expected, all_finite(case.arrays)
        try:
            found = self.compute()
        except Exception as error:
            if (ordinary and subject.generated) or self.excuse("extremes", error):
                raise
            raise Skip("it refuses NaN, inf or other data that it takes on NumPy") from error
        if subject.op.reference:
            with contextlib.suppress(Skip):  # then NumPy's results stand in for it
                return references.expect(subject, case, "against its reference", found)
        closeness.expect_shapes("against NumPy", found, expected)
        wrong = closeness.differences(
            found,
            expected,
            case,
            lambda xs: subject.attempt(case.with_arrays(xs)),
            subject.op.tolerance,
        )
        own_kernel = len(subject.op.kernels) > 1
        for i, (got, wanted) in enumerate(zip(found, expected, strict=True)):
            if kind(got.dtype) not in "fc":
                # What a cast to an integer makes of a float beyond its range is not defined.
                wrong[i] &= own_kernel or got.dtype.kind == "b"
            if not ordinary:
                wrong[i] &= closeness.is_defined(subject, got, wanted)
        closeness.fail_at("against NumPy", wrong, found, expected)

    def bfloat16(self) -> None:
        """It gives what NumPy does for the same values in float32."""
        subject, case, dtype = self.subject, self.case, bfloat16()
        assert dtype is not None

        def evaluate(arrays: Sequence[NDArray]) -> list[NDArray] | None:
            single = (x.astype("float32") if x.dtype == dtype else x for x in arrays)
            return subject.attempt(case.with_arrays(single))

        if subject.op.random or not subject.repeatable:
            raise Inapplicable("its results are not the same in float32")
        expected = evaluate(case.arrays) or subject.attempt(case)
        if not expected:
            raise Inapplicable("it gives no array for float32")
        try:
            found = self.compute()
        except Exception as error:
            broken = "its kernel gave" in str(error) and stress.declares(subject, dtype)
            if broken or stress.declares(subject, dtype, by_name=True):
                raise Failure(f"in bfloat16 it raised {explain(error)}") from error
            raise Skip("it refuses bfloat16") from error
        if [y.shape for y in found] != [y.shape for y in expected]:
            raise Inconclusive("its shape depends on the precision")
        wrong = closeness.differences(found, expected, case, evaluate, subject.op.tolerance)
        wrong = [mask & (kind(y.dtype) in "fc") for mask, y in zip(wrong, found, strict=True)]
        if any(mask.any() for mask in wrong) and not references.vouches_for(subject, case, found):
            closeness.fail_at("bfloat16 against float32 on NumPy", wrong, found, expected)


class Transforms(Checks):
    """For a framework with functional transforms, which PyTorch and JAX spell alike."""

    @property
    @abstractmethod
    def transforms(self) -> Any:
        """The module that has `grad`, `vmap` and `jvp`."""

    def stage(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The quickest way to run a function once."""
        return function

    def grad(self) -> None:
        first = self.first()
        if first.positions:
            found = self.stage(self.gradient(self.call, first))(*self.inputs())
            self.expect_gradients("grad", first, found)
        self.expect_refusals(first, self.call)

    def second_order(self) -> None:
        first, second = self.first(), derivatives.second_derivative(self.subject, self.case)
        inner = self.gradient(self.call, first)
        if second.positions:
            found = self.stage(self.gradient(inner, second))(*self.inputs())
            self.expect_gradients("grad of grad", second, found, first)
        self.expect_refusals(second, inner)

    def forward_mode(self) -> None:
        self.first()
        forward = derivatives.forward_derivative(self.subject, self.case)
        derivative = forward.derivative
        kept = [i for i, weight in enumerate(derivative.weights) if weight is not None]
        if forward.tangents:
            found = self.push(forward.tangents, kept)
            wanted = [forward.pushed[i] for i in kept]
            if not derivative.finite or not all_finite(wanted):
                found, wanted = _where_finite(found, wanted)
            given = [*derivative.arrays, *self.expected]
            expect_same("forward mode against opdsl's own", found, wanted, given)
        for position in derivative.missing:
            with self.refused(position):
                self.push({position: self.case.arrays[position]}, kept)
        derivative.report_missing()

    def push(self, tangents: Mapping[int, NDArray], kept: Sequence[int]) -> list[NDArray]:
        """The tangents of the results that are `kept`."""
        op, inputs = self.subject.op, self.inputs()

        def function(*moved: Any) -> list[Any]:
            given = dict(zip(tangents, moved, strict=True))
            results = self.call(*(given.get(i, array) for i, array in enumerate(inputs)))
            return [results[i] for i in kept]

        primals = tuple(inputs[position] for position in tangents)
        jvp = self.stage(functools.partial(self.transforms.jvp, function))
        try:
            _, pushed = jvp(primals, tuple(map(self.lift, tangents.values())))
        except Exception as error:
            if op.formulas or op.jvp:
                raise
            # With no formula the framework differentiates the kernel, as far as it can.
            self.stage(self.call)(*inputs)
            raise Skip(f"the framework refuses its forward mode ({explain(error)})") from error
        return [self.lower(each) for each in pushed]

    def vmap(self) -> None:
        """Over all inputs, over each alone, and of the gradient."""
        arrays = self.case.arrays
        # With as many members as rows, a batch on the wrong axis would still fit.
        size = min(max([2, *arrays[0].shape[-2:-1]]), 4)
        everything = tuple(range(len(arrays)))
        for mapped in dict.fromkeys([everything, everything[:1], everything[-1:]]):
            members = [self.member(mapped, index) for index in range(size)]
            axes = tuple(0 if i in mapped else None for i in everything)
            batch = [
                self.lift(np.stack(column) if i in mapped else column[0])
                for i, column in enumerate(zip(*(member.arrays for member in members), strict=True))
            ]
            found = self.stage(self.transforms.vmap(self.call, axes))(*batch)
            wanted = [np.stack(ys) for ys in zip(*map(self.subject.call, members), strict=True)]
            names = ", ".join(self.subject.name_of(self.case, i) for i in mapped)
            what = f"vmap over {names} against a loop"
            expect_same(what, [*map(self.lower, found)], wanted, arrays, dtypes=False)
            if mapped == everything:
                self.vmap_of_grad(axes, batch)

    def vmap_of_grad(self, axes: tuple[int | None, ...], batch: list[Any]) -> None:
        with contextlib.suppress(Inconclusive):
            first = self.first()
            if first.positions:
                gradient = self.transforms.vmap(self.gradient(self.call, first), axes)
                found = self.stage(gradient)(*batch)
                self.expect_gradients(
                    "vmap of grad", first, [self.lift(self.lower(each)[0]) for each in found]
                )

    def member(self, mapped: Sequence[int], index: int) -> Case:
        """The case itself at index 0. Scaling keeps data sorted, symmetric and of one sign."""
        member = self.case.with_arrays(
            np.asarray(array * (1 - index / 16))
            if i in mapped and array.dtype.kind in "fc"
            else array
            for i, array in enumerate(self.case.arrays)
        )
        try:
            self.subject.call(member)
        except Exception:
            return self.case
        return member

    def first(self) -> Derivative:
        if self.case.ties and not self.subject.op.formulas:
            raise Inapplicable("with no formula, each framework has its own rule at a kink")
        if coarsest(self.case.arrays).bits < 32:
            raise Inapplicable("gradients in half precision are too rough to compare")
        return derivatives.first_derivative(self.subject, self.case)

    def loss(self, results: Sequence[Any], derivative: Derivative) -> Any:
        pairs = zip(results, derivative.weights, strict=True)
        return sum((y * self.lift(w.conj())).real.sum() for y, w in pairs if w is not None)

    def gradient(
        self, function: Callable[..., Any], derivative: Derivative, positions: Sequence[int] = ()
    ) -> Callable[..., Sequence[Any]]:
        argnums = tuple(positions or derivative.positions)
        gradient = self.transforms.grad(lambda *xs: self.loss(function(*xs), derivative), argnums)
        return gradient  # type: ignore[no-any-return]

    def expect_gradients(
        self, what: str, derivative: Derivative, gradients: Sequence[Any], *lower_orders: Derivative
    ) -> None:
        found, wanted = [self.lower(gradient) for gradient in gradients], derivative.gradients
        if not all(each.finite for each in (derivative, *lower_orders)):
            found, wanted = _where_finite(found, wanted)
        given = [*derivative.arrays, *self.expected]
        expect_same(f"{what} against opdsl's own gradient", found, wanted, given)

    def expect_refusals(self, derivative: Derivative, function: Callable[..., Any]) -> None:
        """A gradient that needs a missing formula must not come out as zero."""
        for position in derivative.missing:
            with self.refused(position):
                self.stage(self.gradient(function, derivative, [position]))(*self.inputs())
        derivative.report_missing()

    @contextlib.contextmanager
    def refused(self, position: int) -> Iterator[None]:
        try:
            yield
        except Exception:
            return
        # Through a portable kernel a framework may well differentiate what opdsl cannot.
        if self.subject.op.formulas is not None:
            name = self.subject.name_of(self.case, position)
            raise Failure(f"a formula is missing for {name}, yet its derivative did not raise")


def _where_finite(*sides: list[NDArray]) -> list[list[NDArray]]:
    """How far NaN spreads from a value that is not finite is not part of a derivative."""
    masks = [np.isfinite(a) & np.isfinite(b) for a, b in zip(*sides, strict=True)]
    return [[np.where(m, x, 0) for m, x in zip(masks, side, strict=True)] for side in sides]
