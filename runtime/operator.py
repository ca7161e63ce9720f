"""The runtime's side of a declaration: what a generated function calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from . import dispatch, frameworks, state
from .errors import ParamError
from .fields import Field
from .formulas import Formula, Formulas, Gradient
from .kernels import BACKENDS, DTypeRule, Implementation, Loader, ShapeRule, loaded
from .package import spread

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Declared:
    """What primitives and composites share: a name, fields and a deprecation."""

    def __init__(
        self, name: str, *, fields: Sequence[Field] = (), deprecated: str | None = None
    ) -> None:
        self.name = name
        self.fields = fields
        self.deprecated = deprecated

    def convert(self, *values: Any) -> tuple[Any, ...]:
        pairs = zip(self.fields, values, strict=True)
        return tuple(field.convert(self.name, value) for field, value in pairs)

    def warn_if_deprecated(self) -> None:
        if self.deprecated is not None:
            state.warn(f"{self.name} is deprecated: {self.deprecated}", DeprecationWarning)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


class Operator(Declared):
    """A primitive. In `inputs`, "x?" is optional and "*xs" variadic.

    Past the call, operands are a flat sequence: None for an absent input, and the members of a
    variadic one at the end.
    """

    # A marker's outputs are its first operands. It leaves nothing for a compiled function to run.
    marker = False

    def __init__(
        self,
        name: str,
        inputs: Sequence[str] = (),
        *,
        fields: Sequence[Field] = (),
        outputs: Sequence[str] = (),
        kernels: Mapping[str, Loader] | None = None,
        shape: ShapeRule = None,
        dtypes: Mapping[tuple[str, ...], tuple[str, ...]] | None = None,
        out_dtype: DTypeRule = None,
        formulas: Sequence[Formula] | Gradient | None = None,
        differentiable: Sequence[bool] | None = None,
        view: bool = False,
        side_effect: bool = False,
        shape_only: Sequence[str] = (),
        deprecated: str | None = None,
        bound: bool = False,
    ) -> None:
        super().__init__(name, fields=fields, deprecated=deprecated)
        self.inputs = tuple(name.strip("*?") for name in inputs)
        self.optional = tuple(name.endswith("?") for name in inputs)
        self.variadic = bool(inputs) and inputs[-1].startswith("*")
        self.outputs = tuple(name.lstrip("*") for name in outputs)
        self.variadic_output = bool(outputs) and outputs[-1].startswith("*")
        self.implementation = Implementation(name, kernels or {}, shape, out_dtype)
        self.dtypes = dtypes or {}
        self.formulas = formulas
        self.differentiable = differentiable
        self.view = view
        self.side_effect = side_effect
        self.shape_only = shape_only
        self.bound = bound
        self.function: Callable[..., Any] | None = None
        self.registered: tuple[tuple[Any, ...], ...] = ()  # for another process to repeat

    def binds(self, function: _Function) -> _Function:
        """Mark `function` as one of this operator's. The first is the plain one."""
        vars(function)["_operator"] = self
        self.function = self.function or function
        state.generated_modules.add(function.__module__)
        return function

    def call(self, *arguments: Any) -> Any:
        """Apply to the inputs and then the fields. A fast path shadows this once it is of use."""
        if not frameworks.torch_is_compiling() and dispatch.is_eager(arguments[: len(self.inputs)]):
            from .fastpath import specialise

            vars(self)["call"] = specialise(self)
        return self.call_generally(*arguments)

    def call_generally(self, *arguments: Any) -> Any:
        if frameworks.dynamo_is_tracing():
            return frameworks.call_in_dynamo(self, "call_generally", arguments)
        inputs, fields = self.parse(arguments)
        return self.pack(dispatch.apply(self, inputs, fields))

    def write(self, out: Any, *arguments: Any) -> Any:
        """The ``out=`` variant."""
        if frameworks.dynamo_is_tracing():
            return frameworks.call_in_dynamo(self, "write", (out, *arguments))
        destinations = tuple(out) if isinstance(out, tuple) else (out,)
        dispatch.write(self, destinations, *self.parse(arguments), inplace=False)
        return self.pack(destinations)

    def update(self, *arguments: Any) -> Any:
        """The in-place variant."""
        if frameworks.dynamo_is_tracing():
            return frameworks.call_in_dynamo(self, "update", arguments)
        inputs, fields = self.parse(arguments)
        dispatch.write(self, inputs[:1], inputs, fields, inplace=True)
        return inputs[0]

    def parse(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split a call's arguments into flat inputs and checked fields."""
        self.warn_if_deprecated()
        inputs = list(arguments[: len(self.inputs)])
        if self.variadic:
            inputs[-1:] = spread(inputs[-1])
        pairs = zip(self.fields, arguments[len(self.inputs) :], strict=True)
        return inputs, {field.name: field.convert(self.name, value) for field, value in pairs}

    def pack(self, results: Sequence[Any]) -> Any:
        return results[0] if len(results) == 1 and not self.variadic_output else tuple(results)

    def register(
        self,
        kernel: Callable[..., Any],
        backend: str,
        shape: Callable[..., Any] | None,
        out_dtype: Callable[..., Any] | None,
    ) -> None:
        old = self.implementation
        kernels = {**old.kernels, backend: loaded(kernel)}
        if backend == "numpy":
            kernels.pop("default", None)  # or inlining and frameworks would keep the old one
        self.implementation = Implementation(
            self.name,
            kernels,
            old.shape if shape is None else loaded(shape),
            old.out_dtype if out_dtype is None else loaded(out_dtype),
        )
        self.registered += ((kernel, backend, shape, out_dtype),)
        self.bound = False
        vars(self).pop("call", None)

    def input_at(self, position: int) -> str:
        """The declared input that the operand at `position` belongs to."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    def label(self, position: int) -> str:
        """An operand's name, for messages."""
        member = position - len(self.inputs) + 1
        return self.input_at(position) + (f"[{member}]" if self.variadic and member >= 0 else "")

    def carries_gradient(self, output: int) -> bool:
        flags = self.differentiable
        return not flags or flags[min(output, len(flags) - 1)]

    @property
    def elementwise(self) -> bool:
        return self.implementation.shape == "elementwise"

    @property
    def inlined(self) -> bool:
        """Whether tensors and graphs see through the kernel, rather than record one node."""
        opaque = self.formulas is not None or self.side_effect
        return not opaque and self.implementation.portable is not None

    @functools.cached_property
    def gradient(self) -> Gradient:
        formulas = self.formulas
        return formulas if isinstance(formulas, Gradient) else Formulas(self, formulas or ())


def operator_of(function: object) -> Operator | None:
    """The primitive behind a generated function."""
    operator = getattr(function, "_operator", None)
    return operator if isinstance(operator, Operator) else None


def register_kernel(
    function: Callable[..., Any],
    kernel: Callable[..., Any],
    *,
    backend: str = "numpy",
    shape: Callable[..., Any] | None = None,
    out_dtype: Callable[..., Any] | None = None,
) -> None:
    """Supply or replace the kernel of a generated function for one backend.

    ``shape`` and ``out_dtype`` are functions as in ``decl_opr``, and replace the declared rules.
    A ``"numpy"`` kernel also serves each framework that has no kernel of its own. What is already
    compiled keeps the old kernel.
    """
    op = operator_of(function)
    if op is None:
        name = getattr(function, "__name__", repr(function))
        raise ParamError("register_kernel", f"{name} is not the function of a primitive operator")
    if backend not in BACKENDS:
        raise ParamError(op.name, f"backend must be one of {', '.join(BACKENDS)}, got {backend!r}")
    for name, value in {"kernel": kernel, "shape": shape, "out_dtype": out_dtype}.items():
        if not callable(value) and (value is not None or name == "kernel"):
            raise ParamError(op.name, f"{name} must be a function, got {value!r}")
    op.register(kernel, backend, shape, out_dtype)
