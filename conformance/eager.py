"""The checks that need only NumPy arrays."""

from __future__ import annotations

import doctest
import math
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import NDArray, can_store
from ..runtime.core.shapes import ArrayType, may_equal
from . import keywords
from .case import Case
from .subject import Subject, arrays_in
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, expect_same, explain

_SLICES = 6
_ELEMENTWISE = model.Signature("", (model.Dimensions(True, ()),), (model.Dimensions(True, ()),))


def _strided(array: NDArray) -> NDArray:
    # What lies between the elements must never be read, so it is made to stand out.
    room = np.full((*array.shape, 2), np.nan if array.dtype.kind in "fc" else 99, array.dtype)
    room[..., 0] = array
    return room[..., 0]


def _reversed(array: NDArray) -> NDArray:
    return np.flip(np.flip(array).copy()) if array.ndim else array.copy()


_LAYOUTS: dict[str, Callable[[NDArray], NDArray]] = {
    "transposed": lambda array: array.copy(order="F"),
    "strided": _strided,
    "reversed": _reversed,
}


def rules(subject: Subject, case: Case) -> None:
    """The call works, keeps to the shape and dtype rules, and gives the same again."""
    try:
        results = subject.call(case)
    except Exception as error:
        raise Failure(f"a valid call raised {explain(error)}") from error
    if any(type(result) is not np.ndarray for result in results):
        raise Failure(f"it returned {', '.join(type(result).__name__ for result in results)}")
    op, last = subject.op, keywords.along(subject.op, case, -1)
    again = results if op.side_effect and last is case else subject.call(last)
    if subject.primitive and (expected := subject.prepare(case).expected) is not None:
        expect_types("the rules", expected, again)
    if not op.side_effect:
        what = "a second call, with " + ("the same seed" if op.random else "no side_effect")
        what += " and the axis last" * (last is not case)
        expect_same(what, keywords.as_returned(op, case, again), results, case.arrays)


def expect_types(source: str, types: Sequence[ArrayType], results: list[NDArray]) -> None:
    real = [ArrayType(result.shape, result.dtype) for result in results]
    if len(types) != len(real) or not all(
        may_equal(a.shape, b.shape) and a.dtype == b.dtype for a, b in zip(types, real, strict=True)
    ):
        said, got = (", ".join(map(str, each)) for each in (types, real))
        raise Failure(f"{source} gave {said}, but the call returns {got}")


def independence(subject: Subject, case: Case) -> None:
    """Each slice along the leading dimensions is what the call gives for that slice alone."""
    case = keywords.along(subject.op, case, -1)
    results = subject.reference(case)
    ranks, kept = leading_ranks(subject, case, len(results))
    pairs = list(zip(case.arrays, ranks, strict=True))
    leading = np.broadcast_shapes(*(array.shape[:rank] for array, rank in pairs))
    count = math.prod(leading)
    if count < 2 or not kept:
        raise Inapplicable("it has no leading dimensions")
    whole = [np.broadcast_to(array, leading + array.shape[rank:]) for array, rank in pairs]
    claim = (
        "it is not elementwise"
        if subject.elementwise
        else "its leading dimensions are not independent"
    )
    for flat in range(count)[:: -max(1, count // _SLICES)]:
        index = tuple(map(int, np.unravel_index(flat, leading)))
        alone = subject.call(case, [np.array(array[index]) for array in whole])
        expected = [np.asarray(results[i][index]) for i in kept]
        expect_same(
            f"{claim}: slice {index} alone", [alone[i] for i in kept], expected, case.arrays
        )


def leading_ranks(subject: Subject, case: Case, count: int) -> tuple[list[int], list[int]]:
    """How many leading dimensions each array has, and which of `count` results have them."""
    signature = subject.op.shape if isinstance(subject.op.shape, model.Signature) else _ELEMENTWISE
    ranks = [
        array.ndim - len(_group(signature.inputs, owner).core)
        for array, owner in zip(case.arrays, case.owners, strict=True)
    ]
    return ranks, [i for i in range(count) if _group(signature.outputs, i).leading]


def _group(groups: tuple[model.Dimensions, ...], position: int) -> model.Dimensions:
    return groups[min(position, len(groups) - 1)]


def inputs(subject: Subject, case: Case) -> None:
    """No input is written to."""
    try:
        if subject.primitive:
            before = subject.prepare(case).operands
            after, fields, _ = subject.prepare(case.copy())
            names = [*map(subject.operand_name, range(len(before)))]
            subject.run_unguarded(after, fields)
        else:
            before, after = case.arrays, case.copy().arrays
            names = [subject.input_at(owner).name for owner in case.owners]
            subject.call(case, after)
    except Exception as error:
        raise Inconclusive("no call works") from error
    if not any(array is not None and array.size for array in before):
        raise Inapplicable("it takes no array")
    for name, old, new in zip(names, before, after, strict=True):
        if old is not None and (old.shape, old.tobytes()) != (new.shape, new.tobytes()):
            raise Failure(f"it writes to its input {name}")


def aliasing(subject: Subject, case: Case) -> None:
    """The kernel's results share memory with no input, or as a view with the first alone."""
    if not case.arrays:
        raise Inapplicable("it takes no array")
    for arrays in (case.copy().arrays, subject.transposed(case)):
        operands, fields, _ = subject.prepare(case.with_arrays(arrays))
        results = subject.run_unguarded(operands, fields)
        for position, operand in list(enumerate(operands))[subject.op.view :]:
            if operand is not None and any(np.shares_memory(operand, y) for y in results):
                name = subject.operand_name(position)
                advice = "copy it" if position else "copy it, or declare view=True"
                raise Failure(f"its kernel's result shares memory with {name}; {advice}")
    again = subject.run_unguarded(*subject.prepare(case.copy())[:2])
    if any(y.flags.writeable and np.shares_memory(y, z) for y in results for z in again):
        raise Failure("its kernel returns the same memory at each call")


def layout(subject: Subject, case: Case) -> None:
    """How the inputs lie in memory makes no difference."""
    if not case.arrays:
        raise Inapplicable("it takes no array")
    expected = subject.reference(case)
    for name, lay_out in _LAYOUTS.items():
        for arrays in _each_then_all(lay_out, case.copy().arrays):
            try:
                found = subject.call(case, arrays)
            except Exception as error:
                if subject.op.view and isinstance(error, ValueError):
                    raise Skip("it refuses layouts that allow no view", partial=True) from error
                raise Failure(f"with {name} inputs it raised {explain(error)}") from error
            expect_same(f"with {name} inputs", found, expected, arrays)


def _each_then_all(
    change: Callable[[NDArray], NDArray], arrays: list[NDArray]
) -> Iterator[list[NDArray]]:
    for position in range(len(arrays)) if len(arrays) > 1 else ():
        yield [change(array) if i == position else array for i, array in enumerate(arrays)]
    yield list(map(change, arrays))


def variants(subject: Subject, case: Case) -> None:
    """`out=` and the in-place function write what the plain call returns."""
    op, expected = subject.op, subject.reference(case)

    def expect_written(what: str, returned: Any, destinations: list[NDArray]) -> None:
        if list(map(id, arrays_in(returned))) != list(map(id, destinations)):
            raise Failure(f"{what} does not return its destination")
        cast = [y.astype(to.dtype) for y, to in zip(expected, destinations, strict=True)]
        expect_same(what, destinations, cast, case.arrays)

    def write(what: str, call: Case, destinations: list[NDArray]) -> None:
        several = len(destinations) > 1 or any(output.variadic for output in op.outputs)
        out = tuple(destinations) if several else destinations[0]
        expect_written(what, subject.function(*call.inputs, **call.fields, out=out), destinations)

    def fits(array: NDArray) -> bool:
        shapes = [y.shape for y in expected]
        return shapes == [array.shape] and can_store(expected[0].dtype, array.dtype)

    if "out" in op.variants:
        write("out=", case.copy(), [_strided(np.ones_like(y)) for y in expected])
        for position in (i for i, array in enumerate(case.arrays) if fits(array)):
            call = case.copy()
            write("out= one of the inputs", call, [call.arrays[position]])
    if "inplace" in op.variants and case.owners[:1] == [0] and fits(case.arrays[0]):
        call, name = case.copy(), op.function_names[1]
        returned = attrgetter(name)(subject.package)(*call.inputs, **call.fields)
        expect_written(name, returned, call.arrays[:1])
    elif "out" not in op.variants:
        raise Inconclusive("no result fits in the first input")


def examples(subject: Subject) -> None:
    """The examples print what they say."""
    op, package = subject.op, subject.package
    assert op.examples is not None
    declared = subject.registry.ops.values()
    names = [each.submodule or name for each in declared for name in each.function_names]
    scope = {"np": np, **{name: getattr(package, name) for name in (*names, "params")}}
    at = op.examples.location
    test = doctest.DocTestParser().get_doctest(
        op.examples.value, scope, op.name, at.file, at.line - 1
    )
    if not test.examples:
        raise Inconclusive("its examples hold no code")
    if all(example.options.get(doctest.SKIP) for example in test.examples):
        raise Inconclusive("all its examples are marked +SKIP")
    report: list[str] = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.REPORT_ONLY_FIRST_FAILURE
    runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
    failed, _ = runner.run(test, out=report.append)
    if failed:
        raise Failure("".join(report).lstrip("*").strip())
