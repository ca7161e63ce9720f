"""The checks that every framework shares: its results and gradients against NumPy's."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..runtime import OpError
from ..runtime.eager import NDArray
from . import derivatives
from .case import Case
from .derivatives import Derivative
from .graphs import why_shapeless
from .subject import Subject
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, coarsest, expect_same


class Checks(ABC):
    """One case on one framework. Each public method that takes no argument is a check."""

    def __init__(self, subject: Subject, case: Case) -> None:
        if not case.arrays:
            raise Inapplicable("it takes no array")
        self.subject = subject
        self.case = case
        self.expected = subject.reference(case)

    def run(self, name: str) -> None:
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
        if self.subject.utility:
            try:
                self.call(*self.inputs())
            except OpError:
                return "a utility operator may refuse a framework"
        return why_shapeless(self.subject, self.case) if self.needs_shapes(name) else None

    def needs_shapes(self, name: str) -> bool:
        return name not in ("values", "backward", "double_backward", "without_x64")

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

    def expect(self, what: str, results: Sequence[Any]) -> None:
        # Where no rule sets the dtype, a framework may promote integers in its own way.
        op, arrays = self.subject.op, self.case.arrays
        ruled = op.shape or op.out_dtype or all(array.dtype.kind in "fc" for array in arrays)
        found = [self.lower(result) for result in results]
        expect_same(f"{what} against NumPy", found, self.expected, arrays, dtypes=bool(ruled))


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
        """It may raise. Otherwise it is the transpose of the gradient."""
        first, inputs = self.first(), self.inputs()
        if not first.positions:
            raise Inapplicable("it has no gradient")
        if not first.finite or not all(map(_finite, first.gradients)):
            raise Inconclusive("it has no finite gradient")
        tangents = derivatives.seeded_like(first.gradients, 3)
        kept = [i for i, weight in enumerate(first.weights) if weight is not None]

        def function(*moved: Any) -> list[Any]:
            given = dict(zip(first.positions, moved, strict=True))
            results = self.call(*(given.get(i, array) for i, array in enumerate(inputs)))
            return [results[i] for i in kept]

        primals = tuple(inputs[position] for position in first.positions)
        jvp = self.stage(functools.partial(self.transforms.jvp, function))
        try:
            _, pushed = jvp(primals, tuple(map(self.lift, tangents)))
        except Exception:
            self.stage(self.call)(*inputs)  # it is forward mode that may raise, not the call
            return
        found = _inner([first.weights[i] for i in kept], [*map(self.lower, pushed)])
        wanted = _inner(first.gradients, tangents)
        what = "forward mode neither raises nor agrees with the gradient"
        expect_same(what, [found], [wanted], [*first.arrays, *first.results])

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
            names = ", ".join(self.subject.input_at(self.case.owners[i]).name for i in mapped)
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
        return sum((y * self.lift(weight)).sum() for y, weight in pairs if weight is not None)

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
            # How far NaN spreads from a result that is not finite is not part of a gradient.
            masks = [np.isfinite(a) & np.isfinite(b) for a, b in zip(found, wanted, strict=True)]
            found, wanted = (
                [np.where(m, g, 0) for m, g in zip(masks, gs, strict=True)]
                for gs in (found, wanted)
            )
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
            name = self.subject.input_at(self.case.owners[position]).name
            raise Failure(f"a formula is missing for {name}, yet its gradient did not raise")


def _finite(array: NDArray) -> bool:
    return bool(np.isfinite(array).all())


def _inner(left: Sequence[Any], right: Sequence[Any]) -> NDArray:
    return np.asarray(sum(np.sum(a * b, dtype=float) for a, b in zip(left, right, strict=True)))
