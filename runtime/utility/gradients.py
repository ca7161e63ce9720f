"""The utility operators that edit a gradient."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..arrays.graph import Var
from ..arrays.recording import TENSORS
from ..arrays.tensor import Valueless, refuse_loss_value
from ..core import dispatch, dtypes
from ..core.backends import choose, type_of
from ..core.foreign import torch_is_compiling
from ..core.formulas import Backward, Forward, Gradient, Needs
from ..core.kernels import loaded
from ..core.markers import expect_shape, passing
from ..core.operator import Operator
from ..core.state import changed
from ..dataflow.backprop import running_pass
from ..errors import GradError, ParamError
from .arguments import apply, function_of, in_framework, listed


class _Replaced(Gradient):
    def backward(self, needs: Needs, results: int) -> Backward:
        return lambda values, grads, fields: _ask_getter(fields["grad_getter"], grads)

    def forward(self, name: str, fields: Mapping[str, Any]) -> Forward | None:
        if fields["grad_getter"] is None:
            return lambda values, tangents, zeros: [None]
        return super().forward(name, fields)


def _ask_getter(getter: Any, grads: list[Any]) -> list[Any]:
    walk = running_pass()
    assert walk is not None
    if getter is None:
        return [None]
    output, target = (walk.vertex, 0), walk.target
    like = walk.like(output, walk.vertex.call.only_result)
    graph = target.graph if isinstance(target, Var) else SimpleNamespace(grad_target=target)
    walk.lookup = {output: grads[0]}
    try:
        with changed(origin=None):
            gradient = getter(graph) if _needs_argument(getter) else getter()
    finally:
        walk.lookup = None
    if gradient is None:
        return [None]
    return [walk.accept_shaped("set_grad", "the getter's result", gradient, like, "src")]


def _needs_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in without a signature
        pass
    return False


@dataclass(frozen=True)
class ForeignTarget:
    """`graph.grad_target` in a framework's backward pass, whose real target is not known."""

    output: int | None  # the id of the operator's result
    arrived: Any

    def gradients(self, wrt: Sequence[Any], dout: Any) -> list[Any]:
        if dout is not None or any(id(array) != self.output for array in wrt):
            problem = "inside its getter, grad() gives only the gradient of this operator's output"
            raise GradError("set_grad", problem)
        return [self.arrived] * len(wrt)


@dataclass(eq=False)
class _ForeignGetter:
    getter: Callable[..., Any] | None
    output: int | None = None

    def __call__(self, arrived: Any) -> Any:
        if self.getter is None:
            return None
        graph = SimpleNamespace(grad_target=ForeignTarget(self.output, arrived))
        try:
            return self.getter(graph) if _needs_argument(self.getter) else self.getter()
        except NameError as error:
            if not torch_is_compiling():
                raise
            problem = "torch.compile runs its getter before the names that it reads are set"
            raise GradError("set_grad", f"{problem}; use torch.compiler.disable") from error


class _ReplacedInFramework(_Replaced):
    def backward(self, needs: Needs, results: int) -> Backward:
        return lambda values, grads, fields: [fields["grad_getter"](grads[0])]

    def forward(self, name: str, fields: Mapping[str, Any]) -> Forward | None:
        return super().forward(name, {"grad_getter": fields["grad_getter"].getter})


SET_GRAD = passing("set_grad", ["src"], formulas=_Replaced(), marker=True)
_SET_FOREIGN_GRAD = passing(
    "set_grad", ["src"], formulas=_ReplacedInFramework(), replaces_gradient=True
)


def set_grad(src: Any, grad_getter: Any) -> Any:
    getter = None if grad_getter is None else function_of("set_grad", "grad_getter", grad_getter)
    if not in_framework("set_grad", src):
        return apply(SET_GRAD, src, grad_getter=getter)
    foreign = _ForeignGetter(getter)
    result = apply(_SET_FOREIGN_GRAD, src, grad_getter=foreign)
    foreign.output = id(result)
    return result


class _Given(Gradient):
    """The operands are the values, and then as many gradients."""

    takes_complex = True

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return bool(position < fields["count"])

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        count = len(needs) // 2
        return {count + i: True for i, needed in enumerate(needs[:count]) if needed}

    def backward(self, needs: Needs, results: int) -> Backward:
        count = len(needs) // 2
        return lambda values, grads, fields: [
            grads[0] * values[count + i] if needed and i < count else None
            for i, needed in enumerate(needs)
        ]


def _loss_dtype(*given: dtypes.DType, count: int) -> dtypes.DType:
    return np.empty(0, dtypes.promote(given[:count])).real.dtype


class _GivenInFramework(_Given):
    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return True  # or the framework would detach the gradients, and lose the next derivative


def _not_a_number(*values: Any, count: int, xp: Any) -> Any:
    """A framework differentiates only what has a value."""
    dtype = _loss_dtype(*(type_of(value).dtype for value in values), count=count)
    own = choose("virtual_loss", values)[0].own_dtype(dtype)
    return xp.full_like(xp.sum(values[0]), math.nan, dtype=own)


def _loss(kernel: Callable[..., Any], formulas: Gradient) -> Operator:
    return Operator(
        "virtual_loss",
        ["*values"],
        kernels={"default": loaded(kernel)},
        shape=loaded(lambda *shapes, count: ()),
        out_dtype=(loaded(_loss_dtype),),
        formulas=formulas,
    )


VIRTUAL_LOSS = _loss(refuse_loss_value, _Given())
_FOREIGN_LOSS = _loss(_not_a_number, _GivenInFramework())


def virtual_loss(ys: Any, y_grads: Any) -> Any:
    name = VIRTUAL_LOSS.name
    ys, y_grads = listed(name, "ys", ys), listed(name, "y_grads", y_grads)
    count = len(ys)
    if len(y_grads) != count:
        raise ParamError(name, f"got {count} ys but {len(y_grads)} y_grads")
    backend, peer = choose(name, ys + y_grads)
    if backend.key == "dask":
        raise GradError(name, "has only gradients, and Dask has none")
    call, operands = dispatch.prepare(VIRTUAL_LOSS, backend, peer, ys + y_grads, {"count": count})
    for i, y in enumerate(operands[:count]):
        if not dtypes.is_inexact(type_of(y).dtype):
            raise GradError(name, f"ys[{i}] has dtype {y.dtype}, which has no gradient")
        operands[count + i] = expect_shape(
            operands[count + i], y, name, f"y_grads[{i}]", f"ys[{i}]"
        )
    if in_framework(name, peer):
        return apply(_FOREIGN_LOSS, *operands, count=count)
    if isinstance(peer, Var):
        return apply(VIRTUAL_LOSS, *operands, count=count)
    (loss,) = map(Valueless, call.require_result_types())
    TENSORS.link(call, operands, [loss])
    return loss
