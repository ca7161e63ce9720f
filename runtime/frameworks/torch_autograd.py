"""Declared formulas as nodes of PyTorch's autograd."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from ..core.call import Call
from ..core.dtypes import is_inexact
from ..core.formulas import Gradient, Needs, no_formula
from ..core.primitive import Primitive
from ..core.pullback import Pullback
from ..core.state import state
from ..errors import GradError
from .framework import pull_back, push_forward
from .torch_tensors import detached, device_of, in_forward_mode, is_wrapped, layers, zeros_on

Compute: TypeAlias = Callable[[Call, Sequence[Any]], Sequence[torch.Tensor]]


def record(call: Call, compute: Compute, operands: Sequence[Any]) -> Sequence[torch.Tensor]:
    """Compute the results as one node, which is differentiated by the declared formulas."""
    if not any(map(_may_be_differentiated, operands)):
        return compute(call, operands)
    inputs = list(operands)
    for i in _without_formula(call.op, len(operands)):
        if call.flows[i]:
            inputs[i] = _Barrier.apply(call, i, operands[i])  # type: ignore[no-untyped-call]
    if in_forward_mode():
        copied = [i for i, x in enumerate(inputs) if x is not None and _is_mapped(x)]
        outputs = _DualNode.apply(call, compute, _Copied(copied), *inputs)  # type: ignore[no-untyped-call]
        return outputs[: len(outputs) - len(copied)]  # type: ignore[no-any-return]
    return _Node.apply(call, compute, *inputs)  # type: ignore[no-untyped-call, no-any-return]


def record_ordinary(call: Call, compute: Compute, operands: Sequence[Any]) -> Any:
    """`record` at less cost, for plain tensors and a kernel with no effect and no view."""
    if torch.is_grad_enabled() and not _without_formula(call.op, len(operands)):
        try:
            return _OrdinaryNode.apply(call, compute, *operands)  # type: ignore[no-untyped-call]
        except RuntimeError:  # Inside a transform, PyTorch refuses such a node.
            pass
    return record(call, compute, operands)


def _may_be_differentiated(tensor: torch.Tensor | None) -> bool:
    if tensor is None:
        return False
    recorded = tensor.requires_grad and torch.is_grad_enabled()
    return recorded or is_wrapped(tensor) or has_tangent(tensor)


def _is_mapped(tensor: torch.Tensor) -> bool:
    return layers(tensor)[-1].ndim > tensor.ndim


def primal(tensor: torch.Tensor) -> Any:
    return forward_ad.unpack_dual(tensor, level=0).primal


def has_tangent(tensor: torch.Tensor) -> bool:
    level = 0 if state.in_dual_graph else None
    return forward_ad.unpack_dual(tensor, level=level).tangent is not None


@functools.lru_cache(maxsize=2048)
def _without_formula(op: Primitive, count: int) -> tuple[int, ...]:
    """The positions of the operands that have no formula, although another has."""
    if not op.formulas or isinstance(op.formulas, Gradient):
        return ()
    covered = {name for formula in op.formulas for name in formula.inputs}
    return tuple(i for i in range(count) if op.input_at(i) not in covered)


def save(
    ctx: Any,
    call: Call,
    needs: Needs,
    operands: Sequence[Any],
    results: Sequence[Any],
    *,
    for_any_operand: bool = False,
) -> None:
    """Keep what the needed formulas read, and nothing else."""
    values = [*operands, *results]
    # A rule's symbolic size may be another expression than the result's.
    if not (call.only_result and {int}.issuperset(map(type, call.only_result.shape))):
        call = call.giving(list(map(call.backend.type_of, results)))
    ctx.call, ctx.pullback = call, call.pullback(needs)
    ctx.kept = (call.pullback(call.flows) if for_any_operand else ctx.pullback).saves
    ctx.save_for_backward(*[values[position] for position in ctx.kept])


def gradients(ctx: Any, grads: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
    zeros = zeros_on(device_of(grads))
    return pull_back(ctx.call, ctx.pullback, _recalled(ctx, ctx.pullback), grads, zeros)


def _recalled(ctx: Any, pullback: Pullback) -> Sequence[torch.Tensor]:
    """The values that `pullback` saves."""
    try:
        tensors: Sequence[torch.Tensor] = ctx.saved_tensors
    except RuntimeError as error:  # modified in place, or freed by an earlier pass
        raise GradError(pullback.op.name, str(error)) from None
    if ctx.kept is not pullback.saves:
        tensors = [tensors[ctx.kept.index(position)] for position in pullback.saves]
    if len(pullback.carrying) == pullback.results:
        return tensors

    def recalled(position: int, tensor: torch.Tensor) -> Any:
        if position in pullback.assumed_constant and torch.is_grad_enabled():
            return _Assumed.apply(pullback, position, tensor)  # type: ignore[no-untyped-call]
        output = position - len(pullback.needs)
        return tensor if output < 0 or output in pullback.carrying else tensor.detach()

    return list(map(recalled, pullback.saves, tensors))


def tangents_of(
    call: Call, tangents: Sequence[Any], recall: Callable[[Pullback], Sequence[torch.Tensor]]
) -> list[torch.Tensor | None]:
    """Each result's tangent, in memory of its own. `recall` gives what a pullback saves."""
    needs = tuple(flows and t is not None for flows, t in zip(call.flows, tangents, strict=True))
    pullback, zeros = call.pullback(needs), zeros_on(device_of(tangents))
    found: list[Any] = [None] * pullback.results
    if pullback.positions and pullback.carrying:
        moved = [tangents[position] for position in pullback.positions]
        pushed = push_forward(call, pullback, recall(pullback), moved, zeros)
        for index, tangent in zip(pullback.carrying, pushed, strict=True):
            found[index] = tangent if call.aliases else tangent.clone()
    return found


class _Node(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, compute: Compute, *operands: Any) -> tuple[torch.Tensor, ...]:
        results = compute(call, operands)
        if call.aliases or torch.compiler.is_exporting():
            return tuple(results)
        # PyTorch forbids writes to a view made in here, even to one of a temporary.
        return tuple(map(detached, results))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call, _, *operands = inputs
        save(ctx, call, _needs(ctx, call), operands, output)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *gradients(ctx, grads)


class _OrdinaryNode(torch.autograd.Function):
    """With no `setup_context`, for which PyTorch would bind the arguments at each call."""

    @staticmethod
    def forward(ctx: Any, call: Call, compute: Compute, *operands: Any) -> Any:
        results = compute(call, operands)
        save(ctx, call, ctx.needs_input_grad[2:], operands, results)
        return results

    backward = _Node.backward


@dataclass(frozen=True)
class _Copied:
    """The positions of some operands, in an object that transforms do not look into."""

    positions: list[int]


class _DualNode(torch.autograd.Function):
    """A node inside forward mode, which tells only later which operands have a tangent.

    For nested forward mode, `jvp` needs the operands with the tangents of outer levels alone. Under
    vmap this level's cannot be taken off, so the node gives a copy of each mapped operand after its
    results: an output has no tangent of this level yet.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, compute: Compute, copied: _Copied, *operands: Any) -> Any:
        copies = [operands[position].clone() for position in copied.positions]
        return *_Node.forward(call, compute, *operands), *copies

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call, _, copied, *operands = inputs
        ctx.copied, count = copied.positions, len(output) - len(copied.positions)
        ctx.set_materialize_grads(False)  # a tangent of zeros could turn an infinity into NaN
        save(ctx, call, _needs(ctx, call), operands, output[:count], for_any_operand=True)
        values = dict(
            [*enumerate([*operands, *output]), *zip(ctx.copied, output[count:], strict=True)]
        )
        # Under vmap the two lists share one record of their batch dimensions, so they must match.
        ctx.save_for_forward(*(values[position] for position in ctx.kept))

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        arrived, passed = grads[: ctx.pullback.results], grads[ctx.pullback.results :]
        reached = any(grad is not None for grad in arrived)
        found: list[Any] = gradients(ctx, arrived) if reached else [None] * len(ctx.pullback.needs)
        for position, grad in zip(ctx.copied, passed, strict=True):
            if grad is not None:
                found[position] = grad if found[position] is None else found[position] + grad
        return None, None, None, *found

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> tuple[torch.Tensor | None, ...]:
        tangents, types, recording = given[3:], ctx.pullback.types, torch.is_grad_enabled()

        def recall(pullback: Pullback) -> list[torch.Tensor]:
            return [
                x if i >= len(tangents) or i in ctx.copied else primal(x)
                for i, x in zip(pullback.saves, _recalled(ctx, pullback), strict=True)
            ]

        # PyTorch turns forward mode off in here. Leaving inference mode turns it on again.
        with torch.inference_mode(False), torch.set_grad_enabled(recording):
            found = [*tangents, *tangents_of(ctx.call, tangents, recall)]
        zeros = zeros_on(device_of(tangents))  # it wants a tangent for each floating output
        return tuple(
            zeros(types[i]) if found[i] is None and is_inexact(types[i].dtype) else found[i]
            for i in (*range(len(tangents), len(types)), *ctx.copied)
        )


def _needs(ctx: Any, call: Call) -> Needs:
    needs: Needs = ctx.needs_input_grad[-len(call.flows) :]
    if barred := _without_formula(call.op, len(needs)):
        return tuple(need and i not in barred for i, need in enumerate(needs))
    return needs


# PyTorch asks for it at each call, and working it out takes a tenth of that call's time.
vars(_Node.forward)["__signature__"] = inspect.signature(_Node.forward)


class _Assumed(torch.autograd.Function):
    """Detaches a result that only a bare `grad` made a constant, and warns if that matters."""

    generate_vmap_rule = True

    @staticmethod
    def forward(pullback: Pullback, position: int, result: torch.Tensor) -> torch.Tensor:
        return result.view_as(result)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.pullback, ctx.position, _ = inputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[None, ...]:
        ctx.pullback.warn_of_constant(ctx.position)
        return None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        ctx.pullback.warn_of_constant(ctx.position)
        return tangents[2].view_as(tangents[2])


class _Barrier(torch.autograd.Function):
    """Raises if the gradient of an operand without a formula is wanted.

    PyTorch does not tell a node which gradients a pass wants, but it skips nodes that none needs.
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
        raise no_formula(op, [op.input_at(ctx.position)])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[2].view_as(tangents[2])  # the node raises if it has no rule for it
