"""The state of recording and tracing, and the line of user code that is running."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from ...common.root import IS_COPY
from ..errors import OpError

_RUNTIME = __name__.removesuffix("core.state")

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A `no_grad` block may span an `await`, so these belong to the asyncio task.
_recording = ContextVar("recording", default=True)
_suspended = ContextVar[tuple[bool, ...]]("suspended", default=())  # outside each `no_grad`

is_recording = _recording.get  # `state.recording`, for the hot paths


class Tracer(Protocol):
    """The graph of the function that is being traced."""

    def constant(self, value: Any) -> Any: ...

    def _apply(self, op: Any, inputs: Sequence[Any], fields: dict[str, Any]) -> tuple[Any, ...]: ...

    def _draw(self, name: str, generator: Any) -> Any: ...


class Origin(NamedTuple):
    """The user's line that made a node, and the operator that was being expanded there."""

    file: str
    line: int
    within: str | None = None


class _State(threading.local):
    """These last for one synchronous call, so a task that the call starts must not inherit them."""

    differentiating: tuple[object, ...] = ()  # the variables of the GradOperations in progress
    origin: Origin | None = None  # set inside kernels, formulas and raw bodies
    label: str | None = None
    tracing: Tracer | None = None
    backward: object = None  # the pass in progress; see `backprop.running_pass`
    in_dual_graph = False  # a graph of torch.compile enters forward mode without telling Python
    stream: object = None  # the `rng` of the random raw operator whose body is running
    clock: list[float] | None = None  # the first timestamp of the compiled run in progress

    @property
    def recording(self) -> bool:
        return is_recording()


state = _State()

# Frames of these modules are never the user's.
generated_modules: set[str] = set()


@contextmanager
def changed(*, recording: bool | None = None, **values: Any) -> Iterator[None]:
    before = {name: getattr(state, name) for name in values}
    vars(state).update(values)
    token = None if recording is None else _recording.set(recording)
    try:
        yield
    finally:
        vars(state).update(before)
        if token is not None:
            _recording.reset(token)


class no_grad:
    """Stop recording gradients in this thread or asyncio task.

    Use it in ``with``, or as a decorator of a function, a coroutine or a generator.
    """

    def __enter__(self) -> None:
        _suspended.set((*_suspended.get(), is_recording()))
        _recording.set(False)

    def __exit__(self, *error: object) -> None:
        suspended = _suspended.get()
        _recording.set(suspended[-1])
        _suspended.set(suspended[:-1])

    def __call__(self, function: _Function) -> _Function:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        # Between two steps of a generator its caller runs, and must record as before.
        def generator(*args: Any, **kwargs: Any) -> Any:
            steps = function(*args, **kwargs)
            resume, given = steps.send, None
            while True:
                try:
                    with self:
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = steps.send, (yield item)
                except BaseException as error:
                    resume, given = steps.throw, error

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            steps = function(*args, **kwargs)
            resume, given = steps.asend, None
            while True:
                try:
                    with self:
                        item = await resume(given)
                except StopAsyncIteration:
                    return
                try:
                    resume, given = steps.asend, (yield item)
                except BaseException as error:
                    resume, given = steps.athrow, error

        kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
            inspect.iscoroutinefunction: coroutine,
            inspect.isgeneratorfunction: generator,
            inspect.isasyncgenfunction: async_generator,
        }
        wrapper = next((kinds[is_kind] for is_kind in kinds if is_kind(function)), plain)
        return cast(_Function, functools.wraps(function)(wrapper))


def refuse_trace_of_opdsl(operator: str) -> None:
    """In a standalone package, an effect would happen once, and not at each compiled call."""
    installed = sys.modules.get("opdsl.runtime.core.state") if IS_COPY else None
    if installed and installed.state.tracing is not None:
        raise OpError(
            operator, "opdsl cannot trace the draw or side effect of a standalone package"
        )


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
        if module not in generated_modules and not f"{module}.".startswith(_RUNTIME):
            break
        frame, level = frame.f_back, level + 1
    return frame, level
