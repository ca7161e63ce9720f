"""Declared formulas as nodes of PyTorch's autograd."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from .. import dispatch
from ..errors import GradError
from ..formulas import Gradient, Needs
from ..operator import Operator
from ..shapes import ArrayType
from .call import Call
from .torch_tensors import torch_dtype

Compute: TypeAlias = Callable[[Call, Sequence[Any]], Sequence[torch.Tensor]]


def record(call: Call, compute: Compute, operands: Sequence[Any]) -> Sequence[torch.Tensor]:
    """Compute the results as one node, whose gradient the formulas own."""
    if not any(x is not None and _may_be_differentiated(x) for x in operands):
        return compute(call, operands)
    guarded = list(operands)
    for i in _without_formula(call.op, len(operands)):
        if call.flows(i, operands[i]):
            guarded[i] = _Barrier.apply(call, i, operands[i])  # type: ignore[no-untyped-call]
    results: Sequence[torch.Tensor] = _Node.apply(call, compute, *guarded)  # type: ignore[no-untyped-call]
    return results


def _may_be_differentiated(tensor: torch.Tensor) -> bool:
    recorded = tensor.requires_grad and torch.is_grad_enabled()
    return recorded or torch.func.debug_unwrap(tensor) is not tensor or has_tangent(tensor)


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


@functools.lru_cache(maxsize=2048)
def _without_formula(op: Operator, count: int) -> tuple[int, ...]:
    """The positions of the operands that have no formula, although another has."""
    if not op.formulas or isinstance(op.formulas, Gradient):
        return ()
    covered = {name for formula in op.formulas for name in formula.inputs}
    return tuple(i for i in range(count) if op.input_at(i) not in covered)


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
        barred = _without_formula(call.op, len(operands))
        needs = tuple(need and i not in barred for i, need in enumerate(ctx.needs_input_grad[2:]))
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


# PyTorch asks for it at each call, and working it out takes a tenth of that call's time.
vars(_Node.forward)["__signature__"] = inspect.signature(_Node.forward)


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
