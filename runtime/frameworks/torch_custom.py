"""Custom operators: how PyTorch sees a kernel that it must not trace.

The fake kernel, the batching rule and the gradient all follow from the declaration.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import array_api_compat.torch as xp
import torch
from torch.autograd import forward_ad

from ..core.backends import backends
from ..core.call import Call, resolve_cast
from ..core.primitive import Primitive
from ..core.rules import as_list
from ..errors import DTypeError, GradError
from . import torch_autograd, torch_onnx
from .batching import member_types, run_batched
from .framework import carries, run_on_host, stays_in_framework
from .torch_tensors import (
    device_of,
    from_numpy,
    in_new_thread,
    is_wrapped,
    run_in_torch,
    shares_memory,
    to_numpy,
    torch_dtype,
)

_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMPS", "AutogradXPU")


class CustomOp(ABC):
    """A subclass says how a call is written in its schema."""

    def __init__(
        self,
        namespace: str,
        name: str,
        schema: str,
        *,
        side_effect: bool,
        tags: Sequence[torch.Tag],
    ) -> None:
        qualified = f"{namespace}::{name}"
        op = torch.library.custom_op(qualified, self.run, mutates_args=(), schema=schema, tags=tags)
        op.register_fake(self.fake)
        op.register_vmap(self._vmap)
        op.register_autograd(self._backward, setup_context=self._setup_context)
        if side_effect:
            op.register_effect(torch.library.EffectType.ORDERED)  # type: ignore[attr-defined]
        self.library = torch.library.Library(namespace, "FRAGMENT")
        for key in _AUTOGRAD_KEYS:
            kernel = functools.partial(self._autograd, torch.library.get_kernel(qualified, key))
            self.library.impl(name, kernel, key, with_keyset=True)
        self.overload = overload_of(namespace, name)

    @abstractmethod
    def apply(self, call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
        """Call it. Only the operator and the fields are taken from `call`."""

    @abstractmethod
    def read(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Primitive, dict[str, Any], list[Any]]:
        """The operator, the fields and the operands in the schema's arguments."""

    @abstractmethod
    def pack(self, results: list[torch.Tensor]) -> Any:
        """The results as the schema returns them."""

    @abstractmethod
    def place(self, gradients: list[Any], count: int) -> tuple[Any, ...]:
        """The operands' gradients, as those of the schema's first `count` arguments."""

    def _call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], depth: int = 0
    ) -> tuple[Call, list[Any]]:
        """With `depth`, it is the call for one member of a batch that has so many dimensions."""
        op, fields, operands = self.read(args, kwargs)
        types = member_types(operands, depth)
        return resolve_cast(op, types, fields, backend=backends[torch.Tensor]), operands

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        call, operands = self._call(args, kwargs)
        tensors = [operand for operand in operands if operand is not None]
        if stays_in_framework(call):

            def run() -> Any:
                return self.pack([_dense(y, tensors) for y in run_in_torch(call, operands)])

            return in_new_thread(run, device_of(tensors)) if _ignores_conjugates() else run()
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise DTypeError(call.op.name, "its NumPy kernel cannot take a sparse tensor")
        arrays = [None if operand is None else to_numpy(operand) for operand in operands]
        results = run_on_host(call, arrays)
        owned = [result.copy() for result in results] if call.aliases else results
        return self.pack([from_numpy(result).to(device_of(tensors)) for result in owned])

    def fake(self, /, *args: Any, **kwargs: Any) -> Any:
        call, operands = self._call(args, kwargs)
        if stays_in_framework(call) and call.result_types is None and not call.op.side_effect:
            return self.pack([y.new_empty(y.shape) for y in run_in_torch(call, operands)])
        results = []
        for shape, dtype in call.require_result_types():
            sizes = [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in shape]
            results.append(torch.empty(sizes, dtype=torch_dtype(dtype), device=device_of(operands)))
        return self.pack(results)

    def _vmap(self, info: Any, in_dims: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call, operands = self._call(list(map(_in_front, args, in_dims)), kwargs, depth=1)
        results = list(run_batched(call, functools.partial(self.apply, call), operands, 1, xp))
        return self.pack(results), self.pack([0] * len(results))  # type: ignore[list-item]

    def _setup_context(
        self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None
    ) -> None:
        call, operands = self._call(inputs, keyword_only_inputs or {})
        output = as_list(output)
        pairs = zip(call.flows, operands, strict=True)
        needs = tuple(flows and operand.requires_grad for flows, operand in pairs)
        torch_autograd.save(ctx, call, needs, operands, output)
        # An assumed constant keeps its history, so that a higher derivative finds it and warns.
        assumed = [position - len(operands) for position in ctx.pullback.assumed_constant]
        constants = (y for i, y in enumerate(output) if not (carries(call, i, y) or i in assumed))
        ctx.mark_non_differentiable(*constants)

    def _backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        found = torch_autograd.gradients(ctx, [grad for each in grads for grad in as_list(each)])
        return self.place(found, len(ctx.needs_input_grad))

    def _autograd(self, generated: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """PyTorch's own autograd kernel drops tangents, so forward mode would give zeros."""
        if torch_onnx.is_exporting():
            return self.pack(torch_onnx.convert(*self._call(args, kwargs)))
        tensors = (x for arg in args for x in as_list(arg) if isinstance(x, torch.Tensor))
        if not any(map(torch_autograd.has_tangent, tensors)):
            return generated.call_boxed(keys, *args, **kwargs)
        call, operands = self._call(args, kwargs)
        if any(x is not None and is_wrapped(x) for x in operands):
            problem = "torch.func cannot differentiate torch.ops, as in an exported module"
            raise GradError(call.op.name, f"{problem}; for forward mode use forward_ad")
        duals = [
            (None, None) if x is None else forward_ad.unpack_dual(x, level=0) for x in operands
        ]
        results: list[Any] = as_list(generated.call_boxed(keys, *map(_primal, args), **kwargs))
        values: list[Any] = [*(primal for primal, _ in duals), *results]
        found = torch_autograd.tangents_of(
            call.giving(list(map(call.backend.type_of, results))),
            [tangent for _, tangent in duals],
            lambda pullback: [values[position] for position in pullback.saves],
        )
        for index, tangent in enumerate(found):
            if tangent is not None:
                results[index] = forward_ad.make_dual(results[index], tangent, level=0)
        return self.pack(results)


def overload_of(namespace: str, name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _ignores_conjugates() -> bool:
    """Below a dispatch mode, as in a compiled graph's first run, a lazy `conj` has no effect."""
    return torch.full((), 1j, device="cpu").conj().neg().item() != 1j


def _primal(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_primal, argument))
    is_tensor = isinstance(argument, torch.Tensor)
    return torch_autograd.primal(argument) if is_tensor else argument


def _in_front(argument: Any, axis: Any) -> Any:
    """Give each tensor in an argument the batch as its first dimension, if only of size 1."""
    if isinstance(argument, list):
        return list(map(_in_front, argument, axis or [None] * len(argument)))
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument[None] if axis is None else argument.movedim(axis, 0)


def _dense(result: torch.Tensor, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    """A custom operator may return no view, and its layout must be the one that was faked."""
    template = torch.empty(result.shape, device="meta")
    plain = result.stride() == template.stride() and not result.storage_offset()
    if plain and not (result.is_conj() or result.is_neg() or shares_memory(result, operands)):
        return result
    return result.new_empty(result.shape).copy_(result)
