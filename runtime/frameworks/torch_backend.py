"""Operators on PyTorch's tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from ...common.root import IS_COPY
from ..core.backends import Access, Shortcut, backends
from ..core.call import Call
from ..core.dtypes import DType, NDArray
from ..core.foreign import symbolic_type
from ..core.primitive import Primitive
from ..core.shapes import ArrayType, is_static, surely_equal
from ..errors import GradError, OpError, ParamError, blame
from . import torch_autograd, torch_eager, torch_onnx, torch_random
from .framework import (
    Framework,
    carries,
    is_differentiated_through,
    native_kernel,
    stays_in_framework,
)
from .torch_named import named_op
from .torch_tensors import (
    detached,
    device_of,
    from_numpy,
    is_batched_gradient,
    is_expanded,
    is_ordinary,
    is_wrapped,
    layers,
    numpy_dtype,
    run_in_torch,
    shares_memory,
    to_numpy,
    torch_dtype,
)

if not IS_COPY:  # An opdsl of the first release fails if another has defined `opdsl.call`.
    from . import torch_op  # noqa: F401


class _TorchBackend(Framework):
    name = "PyTorch"
    key = "torch"
    xp = array_api_compat.torch
    access = Access("{x}.dtype, {x}.shape, {x}.requires_grad, {x}.is_cpu", is_traced=True)

    def type_of(self, array: torch.Tensor) -> ArrayType:
        return ArrayType(tuple(array.shape), numpy_dtype(array.dtype))

    def has_type(self, array: torch.Tensor, wanted: ArrayType) -> bool:
        if array.dtype is not torch_dtype(wanted.dtype):
            return False
        if type(array) is torch.Tensor:
            return array.shape == wanted.shape
        return surely_equal(array.shape, wanted.shape)

    def own_dtype(self, dtype: DType) -> torch.dtype:
        return torch_dtype(dtype)

    def adopt(self, constant: NDArray, peer: torch.Tensor | None) -> torch.Tensor:
        device = "cpu" if peer is None else peer.device
        if constant.ndim:
            return from_numpy(constant.copy()).to(device)
        dtype = torch_dtype(constant.dtype)
        return torch.full((), constant.item(), dtype=dtype, device=device)

    def cast(self, array: Any, dtype: DType) -> torch.Tensor:
        if not isinstance(array, torch.Tensor):  # only arithmetic keeps a traced number symbolic
            array = torch.ones((), dtype=torch_dtype(np.dtype(symbolic_type(array)))) * array
        return array.to(torch_dtype(dtype))  # type: ignore[no-any-return]

    def run_call(self, call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
        if torch_onnx.is_exporting():
            return torch_onnx.trace(call, operands)
        operands = [_detached_unless(*pair) for pair in zip(call.flows, operands, strict=True)]
        if not call.op.variadic and any(x is not None and is_batched_gradient(x) for x in operands):
            results: Sequence[torch.Tensor] = _run_batched_gradient(call, operands)
        elif is_differentiated_through(call):
            results = run_in_torch(call, operands)
        else:
            traceable = stays_in_framework(call) and not _must_hide(call)
            if native_kernel(call.op, self.key) and _on_cpu(operands):
                traceable = False
            compute = run_in_torch if traceable else named_op(call.op).apply
            results = torch_autograd.record(call, compute, operands)
        return [_detached_unless(carries(call, i, y), y) for i, y in enumerate(results)]

    def draw(self, name: str, generator: Any, peer: torch.Tensor | None) -> Any:
        return torch_random.draw(name, generator, device_of([peer]))

    def fixed_seed(self, name: str, seed: NDArray, peer: torch.Tensor | None) -> Any:
        return torch_random.fixed_seed(name, seed, peer)

    def needs_gradient(self, array: torch.Tensor) -> bool:
        recorded = torch.is_grad_enabled() and _requires_grad(array)
        return recorded or torch_autograd.has_tangent(array)

    def follows_kernel(self, call: Call) -> bool:
        return is_differentiated_through(call)

    def shortcut(self, call: Call, operands: Sequence[Any]) -> Shortcut | None:
        if not (_on_cpu(operands) and is_ordinary(operands)):
            return None
        op, names = call.op, list(call.fields)

        def compute(*arguments: Any) -> Any:
            fields = dict(zip(names, arguments, strict=False))
            return op.pack(self.run(call.with_fields(fields), arguments[len(names) :]))

        return torch_eager.shortcut(call, operands, compute), None

    def before_write(
        self, op: Primitive, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        _check_writable(op, destinations)
        tensors = [x for x in (*destinations, *inputs) if isinstance(x, torch.Tensor)]
        if not (torch.is_grad_enabled() and any(map(_requires_grad, tensors))):
            return inputs
        if not inplace:
            problem = "out= cannot be used with a tensor that requires a gradient"
        elif destinations[0].is_leaf and destinations[0].requires_grad:
            problem = "cannot write to a leaf tensor that requires a gradient"
        else:  # the gradient may need the old value
            return [
                x.clone() if isinstance(x, torch.Tensor) and shares_memory(x, destinations) else x
                for x in inputs
            ]
        raise GradError(op.name, f"{problem}; use the plain operator, or torch.no_grad()")

    def can_resize(self, destination: torch.Tensor) -> bool:
        fixed = destination.requires_grad or torch.compiler.is_compiling()
        return not fixed and destination.numel() == 0

    def store(self, op: Primitive, destination: torch.Tensor, result: Any) -> None:
        result = self.lift(op.name, "the result", result, destination)
        try:
            if destination.shape != result.shape:
                destination.resize_(result.shape)
            destination.copy_(result.clone() if shares_memory(result, [destination]) else result)
        except RuntimeError as error:  # PyTorch has further rules for views that have a history
            raise blame(op.name, error, GradError)  # noqa: B904


def _run_batched_gradient(call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
    """Such a batch hides its history from a node, and many of PyTorch's functions refuse it.

    But PyTorch runs a custom operator for one member at a time, and records each run.
    """
    needs_no_node = is_differentiated_through(call) or not torch.is_grad_enabled()
    if needs_no_node and stays_in_framework(call) and not call.op.side_effect:
        with suppress(RuntimeError, OpError):  # a write to any batch is taken for one to an input
            return run_in_torch(call, operands)
    return named_op(call.op).apply(call, operands)


def _on_cpu(operands: Sequence[torch.Tensor | None]) -> bool:
    return all(operand is None or operand.is_cpu for operand in operands)


def _must_hide(call: Call) -> bool:
    """Whether PyTorch would go wrong if it traced the kernel."""
    if call.op.side_effect or not torch.compiler.is_compiling():
        return call.op.side_effect
    # Export keeps no autograd.Function, and would differentiate a kernel that it traced.
    if any(call.flows) and torch.compiler.is_exporting():
        return True
    # A kernel whose result's size depends on the data may well branch on that data.
    return not all(is_static(result.shape) for result in call.result_types or ())


def _detached_unless(differentiable: bool, tensor: Any) -> Any:
    inexact = tensor is not None and (tensor.is_floating_point() or tensor.is_complex())
    return detached(tensor) if inexact and not differentiable else tensor


def _requires_grad(tensor: torch.Tensor) -> bool:
    """Under vmap, `requires_grad` is set only on the wrapped tensor."""
    return any(layer.requires_grad for layer in layers(tensor))


def _check_writable(op: Primitive, destinations: Sequence[Any]) -> None:
    for destination in destinations:
        if not isinstance(destination, torch.Tensor):
            raise ParamError(op.name, "cannot write a PyTorch result to a NumPy array")
        if is_expanded(destination):
            raise ParamError(op.name, "the destination is expanded, so its elements share memory")
        if destination.is_inference() and not torch.is_inference_mode_enabled():
            raise ParamError(op.name, "the destination is read-only outside inference mode")
    if any(_overlap(*pair) for pair in itertools.combinations(destinations, 2)):
        raise ParamError(op.name, "two destinations share memory")


def _overlap(left: torch.Tensor, right: torch.Tensor) -> bool:
    if not shares_memory(left, [right]):
        return False
    plain = type(left) is type(right) is torch.Tensor and not is_wrapped(left)
    return not (plain and left.is_cpu) or np.shares_memory(to_numpy(left), to_numpy(right))


TORCH = backends[torch.Tensor] = _TorchBackend()
