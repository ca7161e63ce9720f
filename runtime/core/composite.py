"""A raw operator: a function written in other operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from ..errors import OpError, blame
from . import backends, foreign, state
from .dtypes import WEAK
from .fields import Field
from .operator import Declared
from .randomness import stream_for

_Function = TypeVar("_Function", bound=Callable[..., Any])

# In a body, `+` and `*` would join and repeat a list, and multiply matrices as such.
_MISLEADING = frozenset({list, np.matrix})


class Composite(Declared):
    """A function written in other operators. `arrays` names the arguments that are arrays."""

    def __init__(
        self,
        name: str,
        *,
        arrays: Sequence[str] = (),
        fields: Sequence[Field] = (),
        deprecated: str | None = None,
        random: bool = False,
    ) -> None:
        self.name = name
        self.random = random
        self.fields = fields
        self.deprecated = deprecated
        self.arrays = arrays
        self.function: Callable[..., Any]

    def wraps(self, body: _Function) -> _Function:
        state.generated_modules.add(body.__module__)
        names = body.__code__.co_varnames[: body.__code__.co_argcount]
        run = self._with_stream(body) if self.random else body

        @functools.wraps(body)
        def function(*args: Any, **kwargs: Any) -> Any:
            if foreign.dynamo_is_tracing():
                return foreign.hooks.call_in_dynamo(self, "replay", (args, kwargs))
            self.warn_if_deprecated()
            try:
                if kwargs or not _MISLEADING.isdisjoint(map(type, args)):
                    args, kwargs = self._with_arrays(names, args, kwargs)
                if _any_symbolic(args, kwargs):
                    with state.expanding(self.name):
                        return run(*args, **kwargs)
                result = run(*args, **kwargs)
            except OpError as error:
                error._within(self.name)
                raise
            except Exception as error:
                raise blame(self.name, error)  # noqa: B904
            if type(result) in WEAK and not any(map(backends.is_array, (*args, *kwargs.values()))):
                return np.asarray(result)
            return _without_scalars(result)

        # torch.compile keeps its few graphs on the code object, so each operator needs its own.
        assert isinstance(function, FunctionType)
        function.__code__ = function.__code__.replace(co_name=self.name)
        self.function = function
        return cast(_Function, function)

    def _with_stream(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """The random operators in the body draw from `rng`, whether or not it passes that on."""

        def run(*args: Any, rng: Any = None, **kwargs: Any) -> Any:
            stream = stream_for(self.name, rng)
            with state.changed(stream=stream):
                return body(*args, **kwargs, rng=stream)

        return run

    def _with_arrays(
        self, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        """Make plain arrays of matrices and of lists of numbers."""

        def converted(name: str, value: Any) -> Any:
            numbers = type(value) is list and name in self.arrays and _holds_numbers(value)
            plain = numbers or type(value) is np.matrix
            return backends.as_numpy(self.name, name, value) if plain else value

        positional = tuple(map(converted, [*names, *["*"] * len(args)], args))
        return positional, {name: converted(name, value) for name, value in kwargs.items()}

    def replay(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.function(*args, **kwargs)


def _any_symbolic(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a var is among a call's arguments, or in a list among them."""
    for argument in (*args, *kwargs.values()):
        for value in argument if isinstance(argument, tuple | list) else (argument,):
            if getattr(type(value), "_symbolic", False):
                return True
    return False


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_holds_numbers, value))
    return type(value) in WEAK or isinstance(value, np.generic)


def _without_scalars(result: Any) -> Any:
    """Make 0-d arrays of the scalars that NumPy's own arithmetic gives."""
    if isinstance(result, tuple) and any(isinstance(item, np.generic) for item in result):
        return getattr(result, "_make", tuple)(map(_without_scalars, result))
    return np.asarray(result) if isinstance(result, np.generic) else result
