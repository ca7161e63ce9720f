"""The eleven utility operators, which serve any declaration of the same name and inputs.

Each is a function that checks its arguments, and applies a primitive like any other.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import ParamError
from .effects import assert_equal, callback_injector, timestamp
from .gradients import set_grad, virtual_loss
from .steering import (
    identity,
    mark_no_broadcast_elemwise,
    persistent_output_storage,
    require_input_dynamic_storage,
    shape_hint,
    virtual_dep,
)

_EACH: list[Callable[..., Any]] = [
    *(assert_equal, callback_injector, timestamp, set_grad, virtual_loss, identity, shape_hint),
    *(mark_no_broadcast_elemwise, persistent_output_storage, require_input_dynamic_storage),
    virtual_dep,
]
FUNCTIONS = {function.__name__: function for function in _EACH}


def inputs_of(name: str) -> tuple[str, ...] | None:
    """The inputs of the utility operator of this name, if there is one."""
    if name not in FUNCTIONS:
        return None
    code = FUNCTIONS[name].__code__
    return code.co_varnames[: code.co_argcount]


def call(name: str, inputs: Sequence[Any], fields: Mapping[str, Any]) -> Any:
    try:
        inspect.signature(FUNCTIONS[name]).bind(*inputs, **fields)
    except TypeError as error:
        raise ParamError(name, f"its declaration does not fit the runtime's: {error}") from None
    return FUNCTIONS[name](*inputs, **fields)
