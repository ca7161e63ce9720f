"""The checks on PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..runtime.core.dtypes import NDArray
from ..runtime.errors import NoKernelError
from . import derivatives
from .case import Tier
from .derivatives import Derivative
from .framework import Transforms
from .subject import arrays_in
from .verdicts import Failure, Inapplicable, Inconclusive


class TorchChecks(Transforms):
    transforms = torch.func

    def excuse(self, name: str, error: Exception) -> str | None:
        dtypes = {array.dtype.name for array in (*self.case.arrays, *self.expected)}
        if dtypes & {"uint16", "uint32", "uint64"}:
            return "PyTorch lacks most operations on uint16, uint32 and uint64"
        # PyTorch has every operation for float32 and float64, so there the error is the kernel's.
        others = sorted(dtypes - {"float32", "float64"})
        lacking = isinstance(error, NotImplementedError) or "not support complex" in str(error)
        if lacking and not isinstance(error, NoKernelError) and others:
            return f"PyTorch lacks an operation for its dtype {' or '.join(others)}"
        return super().excuse(name, error)

    def lift(self, array: NDArray) -> torch.Tensor:
        if array.dtype.name == "bfloat16":
            return self.lift(array.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(np.array(array, order="K"))

    def lower(self, array: Any) -> NDArray:
        if not isinstance(array, torch.Tensor):
            raise Failure(f"it returned a {type(array).__name__} for PyTorch's tensors")
        if array.dtype == torch.bfloat16:
            return self.lower(array.detach().resolve_neg().view(torch.int16)).view("bfloat16")
        return array.numpy(force=True)

    def transposed(self) -> list[torch.Tensor]:
        return [self.lift(array) for array in self.subject.transposed(self.case)]

    def values(self) -> None:
        for what, inputs in {"the result": self.inputs(), "transposed": self.transposed()}.items():
            results = self.call(*inputs)
            self.expect(what, results)
            for position, (tensor, array) in enumerate(zip(inputs, self.case.arrays, strict=True)):
                name = self.subject.name_of(self.case, position)
                if self.lower(tensor).tobytes() != array.tobytes():
                    raise Failure(f"it writes to its input {name}")
                may_share = not self.subject.primitive or (self.subject.op.view and not position)
                shared = (np.shares_memory(self.lower(tensor), self.lower(y)) for y in results)
                if not may_share and any(shared):
                    raise Failure(f"its result shares memory with {name}")

    def backward(self) -> None:
        first, inputs = self.first(), self.inputs()
        self.expect_backward("backward", self.call, inputs, first)
        for position in first.missing:
            inputs[position].requires_grad_()
            with self.refused(position):
                self.loss(self.call(*inputs), first).backward(inputs=[inputs[position]])
        first.report_missing()

    def double_backward(self) -> None:
        first, second = self.first(), derivatives.second_derivative(self.subject, self.case)
        inputs = self.tracked(self.inputs(), first)
        gradients = self.pull_back(self.call(*inputs), inputs, first, first.positions)
        found = self.pull_back(gradients, inputs, second, second.positions)
        self.expect_gradients("double backward", second, found, first)
        for position in second.missing:
            with self.refused(position):
                self.pull_back(gradients, inputs, second, [position])
        second.report_missing()

    def compile(self) -> None:
        torch.compiler.reset()
        compiled = torch.compile(Model(self), fullgraph=True, backend="aot_eager")
        self.expect_with_gradient("torch.compile", lambda *xs: arrays_in(compiled(*xs)))

    def export(self) -> None:
        self.expect_with_gradient("torch.export", lambda *xs: arrays_in(self.exported(*xs)))

    def opcheck(self) -> None:
        """Exporting shows which custom operators a call comes down to."""
        if self.case.tier is not Tier.BASE:  # exporting is slow, and would show the same again
            raise Inapplicable("it needs no custom operator")
        recorder = _Recorder(self.exported)
        recorder.run(*self.tracked(self.transposed(), self.offered))
        if not recorder.calls:
            raise Inapplicable("it needs no custom operator")
        tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
        primitive = self.subject.primitive
        if primitive and not primitive.implementation.portable:  # this one is slow
            tests.append("test_aot_dispatch_dynamic")
        for operator, args, kwargs in recorder.calls:
            torch.library.opcheck(operator, args, kwargs, test_utils=tests)

    @property
    def exported(self) -> torch.fx.GraphModule:
        key = (self.subject, self.case)
        if key not in _last_export:
            _last_export.clear()
            inputs = self.tracked(self.inputs(), self.offered)
            _last_export[key] = torch.export.export(Model(self), tuple(inputs)).module()
        return _last_export[key]

    @cached_property
    def offered(self) -> Derivative | None:
        try:
            first = self.first()
        except Inconclusive:
            return None
        return first if first.positions else None

    def expect_with_gradient(self, what: str, function: Callable[..., list[Any]]) -> None:
        if self.offered:
            self.expect_backward(what, function, self.inputs(), self.offered)
        else:
            self.expect(what, function(*self.inputs()))

    def expect_backward(
        self, what: str, function: Callable[..., list[Any]], inputs: list[Any], first: Derivative
    ) -> None:
        results = function(*self.tracked(inputs, first))
        self.expect(what, results)
        loss = self.loss(results, first)
        if loss.requires_grad:
            loss.backward()
        moved = [inputs[position] for position in first.positions]
        found = [torch.zeros_like(x) if x.grad is None else x.grad for x in moved]
        self.expect_gradients(what, first, found)

    def tracked(self, inputs: list[Any], derivative: Derivative | None) -> list[Any]:
        for position in derivative.positions if derivative else ():
            inputs[position].requires_grad_()
        return inputs

    def pull_back(
        self,
        results: Sequence[Any],
        inputs: list[Any],
        derivative: Derivative,
        positions: list[int],
    ) -> Sequence[torch.Tensor]:
        loss, wrt = self.loss(results, derivative), [inputs[position] for position in positions]
        if not (wrt and loss.requires_grad):
            return [torch.zeros_like(tensor) for tensor in wrt]
        return torch.autograd.grad(loss, wrt, create_graph=True, materialize_grads=True)


_last_export: dict[object, torch.fx.GraphModule] = {}


class Model(torch.nn.Module):
    """A user's model around the call, with none of the tester's code for PyTorch to trace."""

    def __init__(self, checks: TorchChecks) -> None:
        super().__init__()
        self.function = checks.subject.function
        self.inputs = checks.case.with_arrays(map(_Slot, range(len(checks.case.arrays)))).inputs
        self.fields = dict(checks.case.fields)

    def forward(self, *tensors: torch.Tensor) -> Any:
        returned = self.function(*_filled(self.inputs, tensors), **self.fields)
        return tuple(returned) if isinstance(returned, tuple) else returned


class _Slot:
    def __init__(self, position: int) -> None:
        self.position = position


def _filled(value: Any, tensors: Sequence[torch.Tensor]) -> Any:
    if isinstance(value, tuple | list):
        return type(value)([_filled(item, tensors) for item in value])
    return tensors[value.position] if isinstance(value, _Slot) else value


class _Recorder(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.calls: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if getattr(target, "namespace", "aten") not in ("aten", "prims", "higher_order"):
            self.calls.append((target, args, kwargs))
        return super().call_function(target, args, kwargs)


CHECKS = TorchChecks
