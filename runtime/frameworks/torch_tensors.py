"""PyTorch's tensors: their dtypes, their memory, and the way to NumPy and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch

from ..dtypes import DType
from ..eager import NDArray
from ..errors import DTypeError, OpError
from ..rules import as_list
from .call import Call

with suppress(ImportError):
    import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    with suppress(TypeError):
        if name == "bfloat16" or np.dtype(name).isbuiltin == 1:
            return np.dtype(name)
    advice = "needs the package ml-dtypes" if name == "bfloat16" else "is not supported"
    raise DTypeError(f"{dtype} {advice}")


@functools.cache
def torch_dtype(dtype: DType) -> torch.dtype:
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype):
        raise DTypeError(f"PyTorch has no dtype {dtype}")
    return found


def to_numpy(tensor: torch.Tensor) -> NDArray:
    if tensor.dtype == torch.bfloat16:
        return to_numpy(tensor.resolve_neg().view(torch.int16)).view("bfloat16")
    return tensor.numpy(force=True)


def from_numpy(array: NDArray) -> torch.Tensor:
    """A tensor that takes over the array, with the very strides that a fake kernel gives."""
    dtype = torch_dtype(array.dtype)
    flat = np.require(array, requirements=["C", "W", "A"]).reshape(-1)
    if dtype == torch.bfloat16:
        return torch.from_numpy(flat.view(np.int16)).view(dtype).view(array.shape).detach()
    return torch.from_numpy(flat.view(array.dtype.name)).view(array.shape).detach()


def device_of(tensors: Iterable[torch.Tensor | None]) -> torch.device:
    """Where a call's results belong. PyTorch lets a scalar on the CPU join any other device."""
    devices = (tensor.device for tensor in tensors if tensor is not None and not tensor.is_cpu)
    return next(devices, torch.device("cpu"))


def memory(tensor: torch.Tensor) -> object:
    """An object that is the same for all tensors that share memory, also inside transforms."""
    inner = torch.func.debug_unwrap(tensor)
    return inner.untyped_storage() if inner.layout == torch.strided else inner


def shares_memory(tensor: torch.Tensor, others: Iterable[torch.Tensor | None]) -> bool:
    own = memory(tensor)
    return any(other is not None and memory(other) is own for other in others)


def is_expanded(tensor: torch.Tensor) -> bool:
    """Whether several of its elements are one in memory."""
    if tensor.layout != torch.strided:
        return False
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    return any(type(stride) is int and stride == 0 and size > 1 for stride, size in pairs)


class _ReadOnly(torch.overrides.TorchFunctionMode):
    """Refuses writes to some tensors, as NumPy does for the views that its kernels get."""

    _AUGMENTED = ("and", "floordiv", "lshift", "mod", "or", "pow", "rshift", "xor")
    _WRITERS = {"__setitem__", *(f"__i{name}__" for name in _AUGMENTED)}

    def __init__(self, tensors: Sequence[torch.Tensor | None]) -> None:
        self._tensors = tensors

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").partition(".")[0]
        trailing = name.endswith("_") and not name.endswith(("__", "requires_grad_"))
        inplace = trailing or name in self._WRITERS or kwargs.get("inplace")
        written = args[0] if inplace and args else kwargs.get("out")
        for tensor in as_list(written):
            if isinstance(tensor, torch.Tensor) and shares_memory(tensor, self._tensors):
                raise OpError(f"its kernel calls {name} on an input, but inputs are read-only")
        return func(*args, **kwargs)


def run_natively(call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
    """The kernel's results, in memory of their own unless they are declared views."""
    device = device_of(operands).type
    # Autocast would change the dtypes that the rules have just settled.
    autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    with (
        torch.autocast(device, enabled=False) if autocast else nullcontext(),
        nullcontext() if call.builtin else _ReadOnly(operands),
    ):
        returned = call.run_natively(operands)
    results: list[torch.Tensor] = []
    for result in returned:
        if call.op.view and shares_memory(result, operands[:1]):
            results.append(result.view_as(result) if result is operands[0] else result)
        elif shares_memory(result, [*operands, *results]) or is_expanded(result):
            results.append(result.clone())
        else:
            results.append(result)
    return results
