"""The checks `memory` and `threads`, for kernels in C and C++."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import math
import mmap
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..runtime.core.dtypes import DType, NDArray
from . import sizes, stress, watch
from .case import Case
from .subject import Subject
from .survey import Survey
from .verdicts import Failure, Inapplicable, Skip, expect_same

# Gives the array for an operand, from its position among the inputs and outputs.
_Place = Callable[[int, tuple[int, ...], DType], NDArray]

_FENCE = 1 << 20  # bytes, a multiple of any page size
_THREADS = (2, 3, 8)
_ROUNDS = 4


def memory_cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    yield from survey.working
    for start in stress.central(subject, survey, 1):
        yield from stress.special(subject, start)
        yield from stress.tied(subject, start)
        yield from stress.scaled(subject, start, stress.LARGE[-2:-1])
        yield from sizes.grown(subject, start, sizes.LONGEST_ELSEWHERE)


def memory(subject: Subject, case: Case) -> None:
    """The kernel stays within its operands, only reads its inputs, and sets every element."""
    if not hasattr(os, "fork"):
        raise Skip("this system cannot fence an operand's memory")
    if _dies(subject, case, ("end", "start")):
        raise Failure(_find_trespass(subject, case))
    runs = []
    for byte in (0x00, 0x7B):

        def place(_: int, shape: tuple[int, ...], dtype: DType, byte: int = byte) -> NDArray:
            return np.full(math.prod(shape) * dtype.itemsize, byte, "u1").view(dtype).reshape(shape)

        try:
            runs.append(_run(subject, case, place))
        except Exception as error:
            raise Inapplicable("it refuses the call") from error
    for index, (one, other) in enumerate(zip(*runs, strict=True)):
        if one.shape != other.shape:
            raise Failure(f"the size of {_output(subject, index)} depends on unset memory")
        as_bytes = [np.ascontiguousarray(y).reshape(-1, 1).view("u1") for y in (one, other)]
        unset = (as_bytes[0] != as_bytes[1]).any(axis=1)
        if not subject.repeatable:
            unset = (as_bytes[0] == 0x00).all(axis=1) & (as_bytes[1] == 0x7B).all(axis=1)
        if unset.any():
            at = tuple(map(int, np.unravel_index(unset.argmax(), one.shape)))
            problem = f"its kernel leaves {_output(subject, index)} unset at index {at}"
            raise Failure(f"{problem}, or reads it before setting it")


def _output(subject: Subject, index: int) -> str:
    outputs = subject.op.outputs
    return f"its output {outputs[index].name}" if index < len(outputs) else "its result"


def _run(
    subject: Subject, case: Case, place: _Place, seal: Callable[[], None] = lambda: None
) -> list[NDArray]:
    """`seal` is called once the inputs are in their places."""
    operands, fields, _ = subject.prepare(case)
    for k, operand in enumerate(operands):
        if operand is not None:
            operands[k] = place(k, operand.shape, operand.dtype)
            operands[k][...] = operand
    seal()
    positions = iter(range(len(operands), 1 << 16))
    return subject.run_native(operands, fields, lambda *room: place(next(positions), *room))


def _dies(
    subject: Subject,
    case: Case,
    sides: Sequence[str],
    only: int | None = None,
    read_only: bool = True,
) -> bool:
    """Whether the kernel crashes with memory that it cannot touch at the `sides` of its operands.

    With `only`, the other operands have room to spare. It runs in a child process.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    bodies: list[tuple[int, int]] = []

    def protect(address: int, length: int, access: int) -> None:
        if libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(length), access):
            raise OSError(ctypes.get_errno(), "cannot protect memory")

    def place(side: str, k: int, shape: tuple[int, ...], dtype: DType) -> NDArray:
        size = math.prod(shape) * dtype.itemsize
        body = -(-size // _FENCE) * _FENCE
        memory = np.frombuffer(mmap.mmap(-1, body + 2 * _FENCE), "u1")
        if only in (None, k):
            for offset in (0, _FENCE + body):
                protect(memory.ctypes.data + offset, _FENCE, 0)
            bodies.append((memory.ctypes.data + _FENCE, body))
        start = _FENCE + (body - size) * (side == "end")
        return np.ndarray(shape, dtype, memory, start)

    def seal() -> None:
        for address, length in bodies if read_only else ():
            protect(address, length, mmap.PROT_READ)

    watch.beat()
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            with _threads(subject, 1):
                for side in sides:
                    bodies.clear()
                    with contextlib.suppress(ValueError):  # the kernel refuses the call
                        _run(subject, case, functools.partial(place, side), seal)
        except OSError:
            os._exit(os.EX_OSERR)
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == os.EX_OSERR:
        raise Skip("the system would not put a fence around its operands")
    return status != 0


def _find_trespass(subject: Subject, case: Case) -> str:
    inputs = [subject.operand_name(k) for k in range(len(subject.prepare(case).operands))]
    names = [f"its input {name}" for name in inputs]
    names += [_output(subject, index) for index in range(len(subject.op.outputs) or 1)]
    if _dies(subject, case, ["end"], only=-1):
        return "its kernel crashes"
    for k, name in enumerate(names):
        for side, where in (("end", "past the end"), ("start", "before the start")):
            if _dies(subject, case, [side], k, read_only=False):
                return f"its kernel reads or writes {where} of {name}"
        if _dies(subject, case, ["end"], k):
            return f"its kernel writes to {name}"
    return "its kernel reads or writes outside an operand"


def thread_cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    for start in stress.central(subject, survey, 1):
        yield from sizes.grown(subject, start, sizes.LONGEST)


def threads(subject: Subject, case: Case) -> None:
    """The results do not depend on the number of threads: opdsl's, or the kernel's own OpenMP."""
    if subject.op.side_effect:
        raise Inapplicable("its items run one by one")
    with _threads(subject, 1):
        start = time.process_time()
        expected = subject.reference(case)
        seconds = time.process_time() - start
    # On a busy machine a race shows only if a thread is interrupted, so it gets time to be.
    rounds = min(max(_ROUNDS, int(0.03 / (seconds + 1e-4))), 40) * (1 + subject.thorough)
    for count in _THREADS * rounds:
        with _threads(subject, count):
            found = subject.call(case)
        try:
            expect_same("", found, expected, case.arrays)
        except Failure as failure:
            advice = "a kernel must keep no state between items, as in a static variable"
            raise Failure(f"on several threads, against one{failure}\n{advice}") from None


@contextlib.contextmanager
def _threads(subject: Subject, count: int) -> Iterator[None]:
    library: Any = subject.native.library  # type: ignore[union-attr]
    openmp = library.omp_get_max_threads() if hasattr(library, "omp_set_num_threads") else None
    before = os.environ.get("OPDSL_THREADS")
    os.environ["OPDSL_THREADS"] = str(count)
    if openmp:
        library.omp_set_num_threads(count)
    try:
        yield
    finally:
        del os.environ["OPDSL_THREADS"]
        os.environ.update({} if before is None else {"OPDSL_THREADS": before})
        if openmp:
            library.omp_set_num_threads(openmp)
