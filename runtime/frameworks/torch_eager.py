"""Shortcuts for eager calls on the CPU, which decide once what `run_call` decides each time.

Each is a function of the fields' values and the operands, and gives the packed results. An opaque
kernel still passes the dispatcher, which shows the call to a dispatch mode or the profiler.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import array_api_compat.torch as xp
import torch

from ..core.call import Call
from ..core.dtypes import DType
from ..core.shapes import is_static
from . import torch_autograd, torch_native
from .framework import is_differentiated_through, native_kernel, stays_in_framework
from .torch_named import named_op
from .torch_schema import fits, to_torch
from .torch_tensors import in_new_thread, is_ordinary, shares_memory, torch_dtype

Compute: TypeAlias = Callable[..., Any]


def shortcut(call: Call, operands: Sequence[Any], general: Compute) -> Compute:
    """`general` serves whatever call the shortcut cannot."""
    wanted = [x is not None and x.requires_grad for x in operands]
    results = call.result_types
    if results is None or call.aliases:
        return general
    if native_kernel(call.op, "torch"):
        kernel = _native(call, general)
    elif stays_in_framework(call):
        kernel = _lone_function(call, general)
    else:
        kernel = _opaque(call, general)
    if kernel is None or not any(wanted):
        return kernel or general
    flows = all(flow for flow, want in zip(call.flows, wanted, strict=True) if want)
    carried = all(call.carries(i, y.dtype) and is_static(y.shape) for i, y in enumerate(results))
    if flows and carried and not is_differentiated_through(call):
        return _recorded(call, kernel, general)
    return general


def _recorded(call: Call, kernel: Compute, general: Compute) -> Compute:
    names, pack, count = list(call.fields), call.op.pack, len(call.fields)

    def run(call: Call, operands: Sequence[Any]) -> Sequence[torch.Tensor]:
        results = kernel(*call.fields.values(), *operands)
        return results if type(results) is tuple else (results,)

    def compute(*arguments: Any) -> Any:
        if not is_ordinary(arguments[count:]):
            return general(*arguments)
        this = call.with_fields(dict(zip(names, arguments, strict=False)))
        return pack(torch_autograd.record_ordinary(this, run, arguments[count:]))

    return compute


def _native(call: Call, general: Compute) -> Compute | None:
    op, count = call.op, len(call.fields)
    if not named_op(op).native:
        return None
    overload = named_op(op).without_gradient

    def compute(*arguments: Any) -> Any:
        if not is_ordinary(arguments[count:]):
            return general(*arguments)
        try:
            return overload(*arguments[count:], *arguments[:count])
        except RuntimeError as error:
            raise torch_native.translated(op, error)  # noqa: B904

    return compute


def _opaque(call: Call, general: Compute) -> Compute | None:
    named, count = named_op(call.op), len(call.fields)
    if not (named.takes_positions and (call.op.outputs or call.only_result)):
        return None
    overload = named.without_gradient

    def compute(*arguments: Any) -> Any:
        values, operands = arguments[:count], arguments[count:]
        if not (is_ordinary(operands) and all(map(fits, values))):
            return general(*arguments)
        results = overload(*operands, *map(to_torch, values))
        return tuple(results) if type(results) is list else results

    return compute


def _lone_function(call: Call, general: Compute) -> Compute | None:
    """For a built-in element-wise kernel that only calls one of PyTorch's functions."""
    op, result = call.op, call.only_result
    types = [t for t in call.operand_types if t is not None]
    plain = op.stock and op.elementwise and call.kernel.portable and not op.fields
    if not plain or result is None or len(types) != len(call.operand_types):
        return None
    function = _only_call(call.kernel.function, *((t.dtype, len(t.shape)) for t in types))
    if function is None:
        return None
    dtype = torch_dtype(result.dtype)

    def compute(*operands: Any) -> Any:
        if is_ordinary(operands):
            found = function(*operands)
            if found.dtype is dtype:  # the shape is the broadcast one, as it was for the first call
                return found
        return general(*operands)

    return compute


@functools.lru_cache(maxsize=1024)
def _only_call(kernel: Callable[..., Any], *types: tuple[DType, int]) -> Compute | None:
    """The function whose new result the kernel returns, if it only passes on its operands."""
    try:  # The caller's modes and transforms must not see the trial, nor change it.
        return in_new_thread(lambda: _try_kernel(kernel, types), torch.device("cpu"))
    except RuntimeError:  # no thread can start while Python exits
        return None


def _try_kernel(kernel: Callable[..., Any], types: Sequence[tuple[DType, int]]) -> Compute | None:
    operands = [torch.ones((1,) * n, dtype=torch_dtype(d), device="cpu") for d, n in types]
    with _Listener() as listener:
        result = kernel(*operands, xp=xp)
    if len(listener.calls) != 1:
        return None
    function, args, kwargs, returned = listener.calls[0]
    passed = list(map(id, args)) == list(map(id, operands)) and not kwargs
    return function if passed and returned is result and not shares_memory(result, args) else None


class _Listener(torch.overrides.TorchFunctionMode):
    """Notes each call, other than those that read an attribute such as the dtype."""

    def __init__(self) -> None:
        self.calls: list[tuple[Compute, Sequence[Any], Any, Any]] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", None) != "__get__" or isinstance(result, torch.Tensor):
            self.calls.append((func, args, kwargs, result))
        return result
