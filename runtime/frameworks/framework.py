"""What the backends of PyTorch, JAX and Dask share."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.backends import Backend, backends, types_of
from ..core.call import Call
from ..core.dtypes import NDArray
from ..core.fitting import fit
from ..core.foreign import symbolic_type
from ..core.formulas import Zeros
from ..core.kernels import Native
from ..core.primitive import Primitive
from ..core.pullback import Pullback
from ..core.rules import host_dtype
from ..core.shapes import ArrayType


class Framework(Backend, ABC):
    """A backend whose arrays belong to another library."""

    def scalar_type(self, value: Any) -> type | None:
        if type(value) in backends:
            return None
        return super().scalar_type(value) or symbolic_type(value)

    def run(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        return self.run_call(call, operands)

    def namespace_for(self, call: Call) -> Any:
        """The `xp` that a portable kernel is given."""
        return self.xp

    def has_type(self, array: Any, wanted: ArrayType) -> bool:
        return self.type_of(array) == wanted

    @abstractmethod
    def run_call(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]: ...


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each scalar within a field's value."""
    if type(value) is tuple:
        return tuple(map_leaves(function, item) for item in value)
    if type(value) is slice:
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    return function(value)


def map_fields(function: Callable[[Any], Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: map_leaves(function, value) for name, value in fields.items()}


def has_own_kernel(call: Call) -> bool:
    """Whether a kernel in Python was given for this very framework."""
    return call.kernel.backend == call.backend.key and not isinstance(call.kernel.function, Native)


def native_kernel(op: Primitive, framework: str) -> Any:
    """The `NativeKernel` that serves a framework's arrays on the CPU, if one does.

    It wins over a portable kernel, which is left for other devices, unless that is inlined.
    """
    key = framework if framework in op.implementation.kernels else "numpy"
    if key == "numpy" and (not op.implementation.runs_on_numpy or op.stock or op.inlined):
        return None
    function = op.implementation.kernel(key).function
    return function if isinstance(function, Native) else None


def stays_in_framework(call: Call) -> bool:
    """Whether the kernel takes the framework's arrays, rather than NumPy's on the host."""
    return has_own_kernel(call) or call.kernel.portable


def run_in_framework(call: Call, operands: Sequence[Any]) -> list[Any]:
    framework = call.backend
    assert isinstance(framework, Framework)
    keywords = map_fields(
        lambda value: framework.own_dtype(value) if isinstance(value, np.dtype) else value,
        call.fields,
    )
    if call.kernel.portable:
        keywords["xp"] = framework.namespace_for(call)
    return call.run_on_own_arrays(call.kernel.function, operands, keywords)


def run_on_host(call: Call, arrays: Sequence[NDArray | None]) -> list[NDArray]:
    """Run the NumPy kernel. Results are rounded once if it computes in a wider dtype."""
    call = call.on(types_of(arrays))
    wide = [x if x is None else x.astype(host_dtype(call.op, x.dtype), copy=False) for x in arrays]
    if call.result_types is None or all(map(operator.is_, wide, arrays)):
        return call.run(arrays)
    pairs = zip(call.on(types_of(wide)).run(wide), call.result_types, strict=True)
    return [result.astype(declared.dtype, copy=False) for result, declared in pairs]


def is_differentiated_through(call: Call) -> bool:
    """Whether the framework's own derivative of the kernel is the operator's gradient."""
    op = call.op
    # For a built-in view the two agree, and only PyTorch's own lets it be written through.
    trusted = op.formulas is None or (op.view and op.keeps_kernel(call.backend.key))
    trusted = trusted and not op.traits.replaces_gradient
    return trusted and stays_in_framework(call) and not op.side_effect


def carries(call: Call, index: int, result: Any) -> bool:
    return call.carries(index, call.backend.type_of(result).dtype)


def pull_back(
    call: Call,
    pullback: Pullback,
    saved: Sequence[Any],
    grads: Sequence[Any],
    zeros: Zeros,
) -> list[Any]:
    """The gradient of each operand that needs one, given the values that the pullback `saves`."""
    framework = call.backend
    assert isinstance(framework, Framework)
    op, types, count = pullback.op, pullback.types, len(pullback.needs)
    pullback.refuse_complex(range(count, len(types)))
    if not pullback.is_direct or grads[0] is None:
        grads = [
            grad if grad is not None and index in pullback.carrying else zeros(types[count + index])
            for index, grad in enumerate(grads)
        ]
    values: list[Any] = [None] * len(types)
    for position in pullback.reads_type:
        values[position] = zeros(types[position])
    for position, value in zip(pullback.saves, saved, strict=True):
        values[position] = value
    rule = pullback.backward if framework.conjugates else pullback.transpose
    found = rule(values, list(grads), call.fields)
    fitted: list[Any] = [None] * count
    for position in pullback.positions:
        gradient = found[position]
        if type(gradient) is not type(grads[0]):
            if pullback.is_declined(position, gradient):
                continue
            gradient = framework.lift(op.name, "a gradient", gradient, grads[0])
        fits = framework.has_type(gradient, types[position])
        fitted[position] = gradient if fits else fit(op, position, gradient, zeros(types[position]))
    return fitted


def push_forward(
    call: Call,
    pullback: Pullback,
    saved: Sequence[Any],
    tangents: Sequence[Any],
    zeros: Zeros,
) -> list[Any]:
    """The tangent of each result that carries one, given those of the operands that need them."""
    values = dict(zip(pullback.saves, saved, strict=True))
    moved = dict(zip(pullback.positions, tangents, strict=True))
    found = pullback.forward(call.fields)(
        [values.get(position) for position in range(len(pullback.types))],
        [moved.get(position) for position in range(len(pullback.needs))],
        zeros,
    )
    types = pullback.types[len(pullback.needs) :]
    return [zeros(types[i]) if found[i] is None else found[i] for i in pullback.carrying]
