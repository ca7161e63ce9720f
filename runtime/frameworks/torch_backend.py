"""Operators on PyTorch's tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from .. import dispatch
from ..dtypes import DType
from ..eager import NDArray
from ..errors import GradError, ParamError, blame
from ..operator import Operator
from ..shapes import ArrayType, is_static
from . import symbolic_type, torch_autograd, torch_op
from .call import Call, Framework
from .torch_tensors import (
    from_numpy,
    is_expanded,
    numpy_dtype,
    run_natively,
    shares_memory,
    to_numpy,
    torch_dtype,
)


class _TorchBackend(Framework):
    name = "PyTorch"
    key = "torch"
    xp = array_api_compat.torch

    def type_of(self, array: torch.Tensor) -> ArrayType:
        return ArrayType(tuple(array.shape), numpy_dtype(array.dtype))

    def own_dtype(self, dtype: DType) -> torch.dtype:
        return torch_dtype(dtype)

    def adopt(self, constant: NDArray, peer: torch.Tensor) -> torch.Tensor:
        if constant.ndim:
            return from_numpy(constant.copy()).to(peer.device)
        dtype = torch_dtype(constant.dtype)
        return torch.full((), constant.item(), dtype=dtype, device=peer.device)

    def cast(self, array: Any, dtype: DType) -> torch.Tensor:
        if not isinstance(array, torch.Tensor):  # only arithmetic keeps a traced number symbolic
            array = torch.ones((), dtype=torch_dtype(np.dtype(symbolic_type(array)))) * array
        return array.to(torch_dtype(dtype))  # type: ignore[no-any-return]

    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        flows = [call.flows(position, operand) for position, operand in enumerate(operands)]
        operands = [_detached_unless(*pair) for pair in zip(flows, operands, strict=True)]
        if call.differentiated_through(operands):
            results: Sequence[Any] = run_natively(call, operands)
        else:
            traceable = call.native and not _must_hide(call, operands, any(flows))
            compute = run_natively if traceable else torch_op.apply
            results = torch_autograd.record(call, compute, operands)
        return [_detached_unless(call.carries(i, y), y) for i, y in enumerate(results)]

    def before_write(
        self, op: Operator, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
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

    def store(self, op: Operator, destination: torch.Tensor, result: Any) -> None:
        result = self.lift(op.name, "the result", result, destination)
        try:
            if destination.shape != result.shape:
                destination.resize_(result.shape)
            destination.copy_(result.clone() if shares_memory(result, [destination]) else result)
        except RuntimeError as error:  # PyTorch has further rules for views that have a history
            raise blame(op.name, error, GradError)  # noqa: B904


def _must_hide(call: Call, operands: Sequence[Any], differentiable: bool) -> bool:
    """Whether PyTorch would go wrong if it traced the kernel."""
    if call.op.side_effect or not torch.compiler.is_compiling():
        return call.op.side_effect
    # Export keeps no autograd.Function, and would differentiate a kernel that it traced.
    if differentiable and torch.compiler.is_exporting():
        return True
    # A kernel whose result's size depends on the data may well branch on that data.
    declared = call.declared(dispatch.types_of(operands)) or ()
    return not all(is_static(result.shape) for result in declared)


def _detached_unless(differentiable: bool, tensor: Any) -> Any:
    inexact = tensor is not None and (tensor.is_floating_point() or tensor.is_complex())
    return tensor.detach() if inexact and not differentiable else tensor


def _requires_grad(tensor: torch.Tensor) -> bool:
    """Under vmap, only the tensor inside knows."""
    while not tensor.requires_grad:
        inner = torch.func.debug_unwrap(tensor, recurse=False)
        if inner is tensor:
            return False
        tensor = inner
    return True


def _check_writable(op: Operator, destinations: Sequence[Any]) -> None:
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
    plain = type(left) is type(right) is torch.Tensor and torch.func.debug_unwrap(left) is left
    return not (plain and left.is_cpu) or np.shares_memory(to_numpy(left), to_numpy(right))


BACKEND = dispatch.backends[torch.Tensor] = _TorchBackend()
