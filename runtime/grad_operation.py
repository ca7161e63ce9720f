"""A function's gradient, as a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import dispatch, dtypes, utility
from .array import Array
from .autodiff import grad
from .errors import GradError, ParamError
from .graph import Var
from .node import ancestors
from .rules import as_list
from .state import changed, state
from .tensor import Leaf, Tensor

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
        _, peer = dispatch.choose(_NAME, [*arguments.values(), *as_list(dout)])
        if peer is None and state.tracing is not None:
            peer = state.tracing.constant(0)  # the function may close over traced values
        if peer is not None and not isinstance(peer, Array):
            raise GradError(_NAME, "takes NumPy arrays, tensors and vars; use the framework's own")
        # Inside another gradient, the function may close over its tensors, which must see this one.
        keeps_history = (peer is not None or state.differentiating) and state.recording
        with changed(recording=True, differentiating=True):
            for key in dict.fromkeys(keys):
                arguments[key] = _variable(key, arguments[key], peer)
            positional = [arguments[position] for position in range(len(bound.args))]
            value = self._fn(*positional, **{name: arguments[name] for name in bound.kwargs})
            wrt = [arguments[key] for key in keys]
            values = [_lifted(item, wrt[0]) for item in as_list(value)]
            if isinstance(value, tuple | list):
                results = grad(_weighted(values, dout), wrt, create_graph=keeps_history)
            else:
                results = grad(values[0], wrt, dout=dout, create_graph=keeps_history)
        if self._return_value:
            results = values + results
        if not (keeps_history and _depend_on_outside(results, wrt)):
            results = [result.detach() if result._value else result for result in results]
        if peer is None and not keeps_history:
            results = [np.array(result.numpy()) for result in results]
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


def _lifted(value: Any, peer: Array) -> Array:
    if isinstance(value, Array):
        return value
    return peer._constant(dispatch.as_numpy(_NAME, "the function's result", value))


def _weighted(values: list[Array], douts: Any) -> Any:
    """One target that stands for several results and their gradients."""
    if not (isinstance(douts, tuple | list) and len(douts) == len(values)):
        problem = f"the function gave {len(values)} results, so it needs a tuple as dout"
        raise GradError(_NAME, f"{problem}, with one gradient for each")
    floating = [i for i, value in enumerate(values) if dtypes.is_inexact(value.dtype)]
    return utility.virtual_loss([values[i] for i in floating], [douts[i] for i in floating])


def _depend_on_outside(results: list[Array], variables: list[Array]) -> bool:
    """Whether anyone could want their history. Kept in vain, it would grow with each step."""
    nodes = [array._value.node for array in results if array._value]
    own = {array._value.node for array in variables if array._value}
    return isinstance(variables[0], Var) or any(
        isinstance(node, Leaf) and node not in own for node in ancestors(nodes)
    )


def _variable(key: int | str, value: Any, peer: Array | None) -> Array:
    """A value of its own, so that passing one array twice gives two partial derivatives."""
    if type(value) in (int, bool):
        value = float(value)
    if not isinstance(value, Array):
        value = dispatch.as_numpy(_NAME, f"the argument {key!r}", value)
    if dtypes.kind(value.dtype) != "f":
        problem = f"the argument {key!r} has dtype {value.dtype}, which has no gradient"
        raise GradError(_NAME, problem)
    if isinstance(value, Tensor) and value.requires_grad:
        variable: Array = utility.identity(value)
    elif isinstance(peer, Var):
        variable = utility.identity(value if isinstance(value, Var) else peer.graph.constant(value))
    else:
        variable = Tensor(value, requires_grad=True)
    variable._frozen = f"the argument {key!r}, which is being differentiated"
    return variable
