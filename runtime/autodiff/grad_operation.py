"""A function's gradient, as a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays.array import Array
from ..core import dtypes
from ..core.rules import as_list
from ..core.state import changed
from ..errors import GradError, ParamError
from ..utility.gradients import virtual_loss
from .grad import grad
from .variables import Variables

_NAME = "GradOperation"


class GradOperation:
    """The gradient of ``fn``, as a function of the same arguments that ``jit`` can compile.

    ``wrt`` holds positions or names of arguments. Empty means the first; ``["*"]`` means all, and
    always gives a tuple. ``return_value`` puts the value of ``fn`` first in a flat tuple.
    ``dout_parameter`` adds the gradient of the output as a last argument; if ``fn`` returns a
    tuple, that is a tuple too.

    It gives arrays for arrays and numbers, tensors for tensors, and vars for vars.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        wrt: Sequence[int | str] | int | str = (),
        *,
        return_value: bool = False,
        always_return_tuple: bool = False,
        dout_parameter: bool = False,
    ) -> None:
        if not callable(fn):
            raise ParamError(_NAME, f"fn must be callable, got {fn!r}")
        self._fn = fn
        self._wrt = [wrt] if isinstance(wrt, int | str) else list(wrt) or [0]
        self._return_value = return_value
        self._always_tuple = always_return_tuple or self._wrt == ["*"]
        self._dout_parameter = dout_parameter
        self._signature = inspect.signature(fn)
        if not dout_parameter:
            self.__signature__ = self._signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        dout = None
        if self._dout_parameter:
            if "dout" in kwargs:
                dout = kwargs.pop("dout")
            elif args:
                args, dout = args[:-1], args[-1]
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ParamError(_NAME, f"the arguments do not fit the function: {error}") from None
        given = len(bound.args)
        bound.apply_defaults()
        arguments: dict[int | str, Any] = dict([*enumerate(bound.args), *bound.kwargs.items()])
        every: list[int | str] = [*range(given), *kwargs]
        keys = [self._key(item, bound) for item in (every if self._wrt == ["*"] else self._wrt)]
        if self._wrt == ["*"]:
            keys = [key for key in arguments if key in keys]
        variables = Variables(_NAME, [*arguments.values(), *as_list(dout)])
        for key in dict.fromkeys(keys):
            arguments[key] = variables.add(f"the argument {key!r}", arguments[key])
        positional = [arguments[position] for position in range(len(bound.args))]
        with variables.differentiating():
            value = self._fn(*positional, **{name: arguments[name] for name in bound.kwargs})
        values = [variables.lift("the function's result", item) for item in as_list(value)]
        with changed(recording=True):
            several = isinstance(value, tuple | list)
            target, dout = (_weighted(values, dout), None) if several else (values[0], dout)
            wrt = [arguments[key] for key in keys]
            results = grad(target, wrt, dout=dout, create_graph=variables.keeps_history)
        results = variables.give_back(values + results if self._return_value else results)
        return tuple(results) if self._always_tuple or len(results) > 1 else results[0]

    def _key(self, item: int | str, bound: inspect.BoundArguments) -> int | str:
        """An argument's position, or its name if it is keyword-only."""
        count = len(bound.args)
        if isinstance(item, int) and -count <= item < count:
            return item % count
        if isinstance(item, str) and item in bound.kwargs:
            return item
        names = list(self._signature.parameters)
        if item in names[:count]:
            return names.index(str(item))
        raise ParamError(_NAME, f"wrt names {item!r}, but the arguments are {', '.join(names)}")


def _weighted(values: list[Array], douts: Any) -> Any:
    """One target that stands for several results and their gradients."""
    if not (isinstance(douts, tuple | list) and len(douts) == len(values)):
        problem = f"the function gave {len(values)} results, so it needs a tuple as dout"
        raise GradError(_NAME, f"{problem}, with one gradient for each")
    floating = [i for i, value in enumerate(values) if dtypes.is_inexact(value.dtype)]
    return virtual_loss([values[i] for i in floating], [douts[i] for i in floating])
