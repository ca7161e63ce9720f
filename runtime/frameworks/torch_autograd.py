"""Declared formulas as nodes of PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from .. import dispatch
from ..errors import GradError
from ..formulas import Gradient, Needs
from ..shapes import ArrayType
from .call import Call
from .torch_tensors import torch_dtype

Compute: TypeAlias = Callable[[Call, Sequence[Any]], Sequence[torch.Tensor]]


def record(call: Call, compute: Compute, operands: Sequence[Any]) -> Sequence[torch.Tensor]:
    """Compute the results as one node, whose gradient the formulas own."""
    if not any(x is not None and _may_be_differentiated(x) for x in operands):
        return compute(call, operands)
    guarded = list(operands)
    for i, operand in enumerate(operands):
        if _lacks_formula(call, i, operand):
            guarded[i] = _Barrier.apply(call, i, operand)  # type: ignore[no-untyped-call]
    results: Sequence[torch.Tensor] = _Node.apply(call, compute, *guarded)  # type: ignore[no-untyped-call]
    return results


def _may_be_differentiated(tensor: torch.Tensor) -> bool:
    recorded = tensor.requires_grad and torch.is_grad_enabled()
    return recorded or torch.func.debug_unwrap(tensor) is not tensor or has_tangent(tensor)


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _lacks_formula(call: Call, position: int, operand: Any) -> bool:
    """Whether this operand has no formula, although another has."""
    formulas, name = call.op.formulas, call.op.input_at(position)
    if not formulas or isinstance(formulas, Gradient) or not call.flows(position, operand):
        return False
    return not any(name in formula.inputs for formula in formulas)


def save(
    ctx: Any, call: Call, needs: Needs, operands: Sequence[Any], results: Sequence[Any]
) -> None:
    """Keep what the needed formulas read, and nothing else."""
    values = [*operands, *results]
    reads = call.op.gradient.reads(needs, len(results))
    ctx.call, ctx.needs, ctx.types = call, needs, dispatch.types_of(values)
    ctx.positions = [i for i, with_data in reads.items() if with_data and values[i] is not None]
    ctx.save_for_backward(*(values[position] for position in ctx.positions))


def pull_back(ctx: Any, grads: Sequence[Any]) -> list[Any]:
    call: Call = ctx.call
    device, count = grads[0].device, len(ctx.needs)

    def zeros(like: ArrayType) -> torch.Tensor:
        zero = torch.zeros((), dtype=torch_dtype(like.dtype), device=device)
        return zero.expand(like.shape)  # type: ignore[arg-type]

    try:
        tensors = ctx.saved_tensors
    except RuntimeError as error:  # modified in place, or freed by an earlier pass
        raise GradError(call.op.name, str(error)) from None
    saved = {
        i: tensor if i < count or call.carries(i - count, tensor) else tensor.detach()
        for i, tensor in zip(ctx.positions, tensors, strict=True)
    }
    grads = [grad if call.op.carries_gradient(i) else None for i, grad in enumerate(grads)]
    return call.pull_back(ctx.needs, ctx.types, saved, grads, zeros)


def refuse_forward_mode(call: Call) -> GradError:
    problem = "PyTorch's forward mode cannot use its gradient formulas; use reverse mode"
    return GradError(call.op.name, problem)


class _Node(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, compute: Compute, *operands: Any) -> tuple[torch.Tensor, ...]:
        results = compute(call, operands)
        if call.op.view or torch.compiler.is_exporting():
            return tuple(results)
        # PyTorch forbids writes to a view made in here, even to one of a temporary.
        return tuple(result.detach() for result in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call, _, *operands = inputs
        needs = tuple(
            needed and not _lacks_formula(call, i, operands[i])
            for i, needed in enumerate(ctx.needs_input_grad[2:])
        )
        save(ctx, call, needs, operands, output)
        # Under vmap the two lists share one record of their batch dimensions, so they must match.
        ctx.save_for_forward(*([*operands, *output][i] for i in ctx.positions))
        ctx.constant = not any(call.carries(i, result) for i, result in enumerate(output))
        ctx.results = len(output)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, None, *pull_back(ctx, grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[None, ...]:
        if not ctx.constant:
            raise refuse_forward_mode(ctx.call)
        return (None,) * ctx.results  # type: ignore[no-any-return]


class _Barrier(torch.autograd.Function):
    """Stands before an operand without a formula.

    A node is not told which gradients a pass wants, but this one runs only if its own is.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, position: int, operand: torch.Tensor) -> torch.Tensor:
        return operand.view_as(operand)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, ctx.position, _ = inputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        op = ctx.call.op
        raise GradError(op.name, f"has no gradient formula for {op.input_at(ctx.position)}")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise refuse_forward_mode(ctx.call)
