"""The custom operator ``torch.ops.opdsl.call``: how PyTorch sees a kernel that it must not trace.

Its fake kernel, its batching rule and its gradient all follow from the declaration.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import array_api_compat.torch as xp
import torch

from .. import dispatch
from ..errors import DTypeError
from . import torch_autograd, torch_names
from .batching import run_batched
from .call import Call, Framework
from .torch_tensors import device_of, from_numpy, run_natively, shares_memory, to_numpy, torch_dtype

_LIBRARY = torch.library.Library("opdsl", "FRAGMENT")
_SCHEMA = "(Tensor[] operands, str call, SymInt[]? sizes=None) -> Tensor[]"

# A traced graph holds only the text of a call, and may run at any later time.
_traced: dict[str, torch_names.Named] = {}


def apply(call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
    sizes = []

    def take_size(value: Any) -> Any:
        if not isinstance(value, torch.SymInt):
            return value
        sizes.append(value)
        return torch_names.SIZE

    named = torch_names.name(call.map_fields(take_size), tuple(x is not None for x in operands))
    tensors = [operand for operand in operands if operand is not None]
    results: list[torch.Tensor] = _OPS[call.op.side_effect](tensors, named.text, sizes or None)
    return results


def _look_up(tensors: Sequence[Any], text: str) -> torch_names.Named:
    framework = dispatch.backend_of(tensors[0])
    assert isinstance(framework, Framework)
    return torch_names.look_up(text, framework)


def _unbind(tensors: Sequence[Any], text: str, sizes: Any = None) -> tuple[Call, list[Any]]:
    named, given, values = _look_up(tensors, text), iter(tensors), iter(sizes or ())
    call = named.call.map_fields(lambda value: next(values) if value is torch_names.SIZE else value)
    return call, [next(given) if present else None for present in named.present]


def _run(tensors: list[torch.Tensor], text: str, sizes: Any = None) -> list[torch.Tensor]:
    call, operands = _unbind(tensors, text, sizes)
    if call.native:
        return [_dense(result, tensors) for result in run_natively(call, operands)]
    if any(tensor.layout != torch.strided for tensor in tensors):
        raise DTypeError(call.op.name, "its NumPy kernel cannot take a sparse tensor")
    arrays = [None if operand is None else to_numpy(operand) for operand in operands]
    results = call.run_on_host(arrays)
    owned = [result.copy() for result in results] if call.op.view else results
    return [from_numpy(result).to(device_of(tensors)) for result in owned]


def _dense(result: torch.Tensor, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    """A custom operator may return no view, and its layout must be the one that was faked."""
    template = torch.empty(result.shape, device="meta")
    plain = result.stride() == template.stride() and not result.storage_offset()
    if plain and not (result.is_conj() or result.is_neg() or shares_memory(result, operands)):
        return result
    return result.new_empty(result.shape).copy_(result)


def _fake(tensors: list[torch.Tensor], text: str, sizes: Any = None) -> list[torch.Tensor]:
    if not tensors[0].is_meta:
        _traced[text] = _look_up(tensors, text)
    call, operands = _unbind(tensors, text, sizes)
    if call.native and call.op.implementation.shape is None and not call.op.side_effect:
        return [result.new_empty(result.shape) for result in run_natively(call, operands)]
    return [
        torch.empty(
            [
                torch.library.get_ctx().new_dynamic_size() if size is None else size
                for size in shape
            ],
            dtype=torch_dtype(dtype),
            device=device_of(tensors),
        )
        for shape, dtype in call.result_types(dispatch.types_of(operands))
    ]


def _vmap(
    info: Any, in_dims: Any, tensors: list[torch.Tensor], text: str, sizes: Any = None
) -> tuple[list[torch.Tensor], list[int]]:
    pairs = zip(tensors, in_dims[0], strict=True)
    fronted = [tensor[None] if axis is None else tensor.movedim(axis, 0) for tensor, axis in pairs]
    call, operands = _unbind(fronted, text, sizes)
    results = run_batched(call, functools.partial(apply, call), operands, 1, xp)
    return list(results), [0] * len(results)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    call, operands = _unbind(*inputs)
    needs = tuple(call.flows(i, x) and x.requires_grad for i, x in enumerate(operands))
    torch_autograd.save(ctx, call, needs, operands, output)
    ctx.mark_non_differentiable(*(y for i, y in enumerate(output) if not call.carries(i, y)))


def _backward(ctx: Any, grads: list[torch.Tensor]) -> tuple[Any, ...]:
    pairs = zip(torch_autograd.pull_back(ctx, grads), ctx.types, strict=False)
    given = [gradient for gradient, operand in pairs if operand is not None]
    return given, *(None for _ in ctx.needs_input_grad[1:])


def _reverse_only(generated: Any, keys: Any, tensors: list[torch.Tensor], *others: Any) -> Any:
    """PyTorch's own autograd kernel drops tangents, so forward mode would give zeros."""
    if any(map(torch_autograd.has_tangent, tensors)):
        call, operands = _unbind(tensors, *others)
        if any(call.flows(i, x) and torch_autograd.has_tangent(x) for i, x in enumerate(operands)):
            raise torch_autograd.refuse_forward_mode(call)
    return generated.call_boxed(keys, tensors, *others)


def _define(name: str, side_effect: bool) -> Any:
    op = torch.library.custom_op(f"opdsl::{name}", _run, mutates_args=(), schema=_SCHEMA)
    op.register_fake(_fake)
    op.register_vmap(_vmap)
    op.register_autograd(_backward, setup_context=_setup_context)
    if side_effect:
        op.register_effect(torch.library.EffectType.ORDERED)  # type: ignore[attr-defined]
    for key in ("AutogradCPU", "AutogradCUDA", "AutogradMPS", "AutogradXPU"):
        generated = torch.library.get_kernel(f"opdsl::{name}", key)
        _LIBRARY.impl(name, functools.partial(_reverse_only, generated), key, with_keyset=True)
    return getattr(torch.ops.opdsl, name).default


_OPS = {False: _define("call", False), True: _define("call_with_effect", True)}
