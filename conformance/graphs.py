"""Graphs against eager calls: inferred types, compiled results and compiled gradients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..runtime import Graph, ShapeError, Var
from ..runtime.core.backends import type_of
from ..runtime.core.shapes import is_static
from ..runtime.errors import NoShapeRuleError, UnknownSizeError
from . import derivatives
from .case import Case
from .eager import expect_types
from .subject import Subject
from .verdicts import Inapplicable, Skip, expect_same

_SIZES = {True: "known", False: "unknown"}


def inference(subject: Subject, case: Case) -> None:
    """A graph infers the shapes and dtypes that the call returns, whichever sizes it knows."""
    results = subject.call(case)
    for known, sizes in _SIZES.items():
        with _within_limits(known):
            _, _, outputs = _trace(subject, case, known=known)
        expect_types(f"a graph with {sizes} sizes", [*map(type_of, outputs)], results)


def compiled(subject: Subject, case: Case) -> None:
    """A compiled function gives the eager results and gradients."""
    expected = subject.reference(case)
    try:
        derivative = derivatives.first_derivative(subject, case)
    except Exception:  # that is for the gradient's own check to report
        derivative = None
    for known, sizes in _SIZES.items():
        with _within_limits(known):
            graph, inputs, outputs = _trace(subject, case, known=known)
        function = graph.compile(outputs)
        # The second run reuses the first one's buffers.
        for arrays in (case.copy().arrays, subject.transposed(case)):
            expect_same(f"compiled with {sizes} sizes", function(*arrays), expected, case.arrays)
        if derivative and derivative.positions:
            wrt = [inputs[position] for position in derivative.positions]
            with _within_limits(known):
                gradients = derivatives.weighted_gradients(outputs, derivative.weights, wrt)
            found = graph.compile(gradients)(*case.copy().arrays)
            what = f"the gradient compiled with {sizes} sizes"
            expect_same(what, found, derivative.gradients, [*case.arrays, *expected])


def why_shapeless(subject: Subject, case: Case) -> str | None:
    """Why a transform that needs the results' shapes in advance may refuse this case."""
    try:
        with _within_limits(known=True):
            _, _, outputs = _trace(subject, case, known=True)
    except Skip as skip:
        return str(skip)
    except Exception:
        return None
    return None if all(is_static(y.shape) for y in outputs) else "its shape depends on the data"


def _trace(subject: Subject, case: Case, *, known: bool) -> tuple[Graph, list[Var], list[Any]]:
    if not case.arrays:
        raise Inapplicable("it takes no array")
    graph = Graph()
    inputs = [
        graph.input(f"x{i}", array.shape if known else [None] * array.ndim, array.dtype)
        for i, array in enumerate(case.arrays)
    ]
    outputs = subject.call(case, inputs)
    if not outputs:
        raise Inapplicable("it returns no array")
    return graph, inputs, [y if isinstance(y, Var) else graph.constant(y) for y in outputs]


@contextmanager
def _within_limits(known: bool) -> Iterator[None]:
    """Turn the refusals that follow from a declaration, and so are no fault, into skips."""
    try:
        yield
    except ShapeError as error:
        if isinstance(error, NoShapeRuleError):
            raise Skip("a kernel with no shape rule runs only eagerly") from error
        if not known:
            raise Skip("it needs to know the sizes of its inputs", partial=True) from error
        if isinstance(error, UnknownSizeError):
            raise Skip("it needs a size that depends on the data") from error
        raise
