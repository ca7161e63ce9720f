"""PyTorch's tensors: their dtypes, their memory, and the way to NumPy and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch.autograd import forward_ad

from ..core.call import Call
from ..core.dtypes import DType, NDArray
from ..core.rules import as_list
from ..core.shapes import ArrayType
from ..core.state import state
from ..errors import DTypeError, OpError
from .framework import run_in_framework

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
    # NumPy gives a dimension of 0 or 1 any stride.
    if array.dtype.char in "fd" and array.flags.carray and min(array.shape, default=2) > 1:
        return torch.from_numpy(array)
    dtype = torch_dtype(array.dtype)
    flat = np.require(array, requirements=["C", "W", "A"]).reshape(-1)
    if dtype == torch.bfloat16:
        return torch.from_numpy(flat.view(np.int16)).view(dtype).view(array.shape).detach()
    return torch.from_numpy(flat.view(array.dtype.name)).view(array.shape).detach()


def device_of(tensors: Iterable[torch.Tensor | None]) -> torch.device:
    """Where a call's results belong. PyTorch lets a scalar on the CPU join any other device."""
    devices = (tensor.device for tensor in tensors if tensor is not None and not tensor.is_cpu)
    return next(devices, torch.device("cpu"))


_T = TypeVar("_T")
_PLAIN = (torch.Tensor, torch.nn.Parameter)
# This module may be imported inside a transform, whose wrapper must not outlive it.
_ANY = torch.func.debug_unwrap(torch.from_numpy(np.zeros(())))


def in_forward_mode() -> bool:
    """Outside forward mode, PyTorch gives back the very tensor as its own primal."""
    return state.in_dual_graph or forward_ad.unpack_dual(_ANY).primal is not _ANY


def is_ordinary(operands: Sequence[torch.Tensor | None]) -> bool:
    """Whether these are plain tensors with data, outside function modes and forward mode."""
    try:
        for operand in operands:
            if operand is not None:
                if type(operand) not in _PLAIN:
                    return False
                operand.data_ptr()  # which a transform's wrapper does not have
    except RuntimeError:
        return False
    return not (torch.overrides.has_torch_function(operands) or in_forward_mode())


def in_new_thread(function: Callable[[], _T], device: torch.device) -> _T:
    """Call it free of this thread's modes and transforms, but on the device's current stream."""
    on_accelerator = device.type not in ("cpu", "meta")
    stream = torch.accelerator.current_stream(device) if on_accelerator else nullcontext()

    def run() -> _T:
        with stream, torch.no_grad():
            return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def layers(tensor: torch.Tensor) -> list[torch.Tensor]:
    """A tensor, and those that transforms have wrapped in it. Never compute with the inner ones."""
    found = [tensor]
    while is_wrapped(found[-1]):
        found.append(torch.func.debug_unwrap(found[-1], recurse=False))
    return found


def is_wrapped(tensor: torch.Tensor) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def is_batched_gradient(tensor: torch.Tensor) -> bool:
    """Whether it is a batch of `is_grads_batched` or `vectorize=True`, which hides its memory."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or is_wrapped(tensor):
        return False
    try:
        tensor.untyped_storage()
    except RuntimeError:
        return True
    return False


def detached(tensor: torch.Tensor) -> torch.Tensor:
    """A batched gradient can only be copied."""
    if not is_batched_gradient(tensor):
        return tensor.detach()
    with torch.no_grad():
        return tensor.clone()


def memory(tensor: torch.Tensor) -> object:
    """An object that is the same for all tensors that share memory, also inside transforms."""
    inner = layers(tensor)[-1]
    if is_batched_gradient(inner):
        return None  # any two of them may share memory
    return inner.untyped_storage() if inner.layout == torch.strided else inner


def shares_memory(tensor: torch.Tensor, others: Iterable[torch.Tensor | None]) -> bool:
    own = memory(tensor)
    return any(other is not None and memory(other) is own for other in others)


def is_expanded(tensor: torch.Tensor) -> bool:
    """Whether several of its elements are one in memory."""
    if tensor.layout != torch.strided or is_batched_gradient(tensor):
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


def run_in_torch(call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
    """The kernel's results, in memory of their own unless they are declared views."""
    device = device_of(operands).type
    # Autocast would change the dtypes that the rules have just settled.
    autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    trusted = call.op.keeps_kernel("torch")
    with (
        torch.autocast(device, enabled=False) if autocast else nullcontext(),
        nullcontext() if trusted else _ReadOnly(operands),
    ):
        returned = run_in_framework(call, operands)
    results: list[torch.Tensor] = []
    for result in returned:
        if call.aliases and shares_memory(result, operands[:1]):
            results.append(result.view_as(result) if result is operands[0] else result)
        # A library's kernel may return a tensor that it keeps, and PyTorch has no way to tell.
        elif not trusted or shares_memory(result, [*operands, *results]) or is_expanded(result):
            results.append(result.clone())
        else:
            results.append(result)
    return results


def zeros_on(device: Any) -> Callable[[ArrayType], torch.Tensor]:
    """Makes zeros of a type, which take no memory."""

    def zeros(like: ArrayType) -> torch.Tensor:
        zero = torch.zeros((), dtype=torch_dtype(like.dtype), device=device)
        return zero.expand(like.shape)  # type: ignore[arg-type]

    return zeros
