"""What the current thread is doing, and on behalf of which line of the user's code."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .backprop import Pass
    from .graph import Graph


class Origin(NamedTuple):
    """The user's line that made a node, and the operator that was being expanded there."""

    file: str
    line: int
    within: str | None = None


class _State(threading.local):
    recording = True
    suspended: tuple[bool, ...] = ()  # `recording` outside each `no_grad`
    differentiating = False  # inside the function of a GradOperation
    origin: Origin | None = None  # set inside kernels, formulas and raw bodies
    label: str | None = None
    tracing: Graph | None = None
    backward: Pass | None = None
    clock: list[float] | None = None  # the first timestamp of the compiled run in progress


state = _State()

# Frames of these modules are never the user's.
generated_modules: set[str] = set()


@contextmanager
def changed(**values: Any) -> Iterator[None]:
    before = {name: getattr(state, name) for name in values}
    vars(state).update(values)
    try:
        yield
    finally:
        vars(state).update(before)


class no_grad(ContextDecorator):
    """Stop recording gradients in this thread. Use it in ``with``, or as a decorator."""

    def __enter__(self) -> None:
        state.suspended += (state.recording,)
        state.recording = False

    def __exit__(self, *error: object) -> None:
        state.recording, state.suspended = state.suspended[-1], state.suspended[:-1]


def expanding(operator: str) -> AbstractContextManager[None]:
    """Attribute the nodes made inside to `operator`, and hide unknown sizes from its code."""
    here = origin()
    return changed(origin=here._replace(within=here.within or operator))


def origin() -> Origin:
    if state.origin is not None:
        return state.origin
    frame, _ = _caller()
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line."""
    warnings.warn(message, category, stacklevel=_caller()[1])


def _caller() -> tuple[FrameType, int]:
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__") or frame.f_globals.get("__package__") or ""
        if module not in generated_modules and not module.startswith(__package__):
            break
        frame, level = frame.f_back, level + 1
    return frame, level
