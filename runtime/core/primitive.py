"""All that a declaration says about a primitive operator."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from ...common.locks import cached_property
from ...common.root import ROOT
from .fields import Field
from .formulas import Formula, Formulas, Gradient
from .kernels import DTypeRule, Implementation, Loader, ShapeRule, loaded
from .seeds import seeded
from .traits import Traits, traits_of

_BUILTINS = f"{ROOT}.ops."


class Primitive:
    """In `inputs`, "x?" is optional and "*xs" variadic.

    Operands are a flat sequence: None for an absent input, and the members of a variadic one at
    the end. A `random` operator has its seed as a further input, "rng", before the declared ones.
    Its shape and dtype rules do not see that.
    """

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
        constants_implied: bool = False,
        jvp: Sequence[Formula] | None = None,
        complex_grad: bool = False,
        view: bool = False,
        side_effect: bool = False,
        shape_only: Sequence[str] = (),
        random: bool = False,
    ) -> None:
        self.random = random
        inputs = ["rng"] * random + list(inputs)
        self.name = name
        self.fields = fields
        self.inputs = tuple(name.strip("*?") for name in inputs)
        self.optional = tuple(name.endswith("?") for name in inputs)
        self.variadic = bool(inputs) and inputs[-1].startswith("*")
        self.outputs = tuple(name.lstrip("*") for name in outputs)
        self.variadic_output = bool(outputs) and outputs[-1].startswith("*")
        self.implementation = Implementation(name, self._adapted(kernels or {}), shape, out_dtype)
        self.declared = self.implementation  # before any `register`
        self.dtypes = dtypes or {}
        self.formulas = () if formulas is None and jvp is not None else formulas
        self.jvp = jvp
        self.complex_grad = complex_grad
        self.differentiable = differentiable
        self.constants_implied = constants_implied  # by a bare `grad`, so perhaps by mistake
        self.view = view
        self.side_effect = side_effect
        self.shape_only = shape_only
        self.function: Callable[..., Any] | None = None  # the generated one
        self.registered: tuple[tuple[Any, ...], ...] = ()  # `register` calls, for Dask to repeat
        self.live = self  # in a `pinned` copy, the operator that it was made from

    def register(
        self,
        kernel: Callable[..., Any],
        backend: str,
        shape: Callable[..., Any] | None,
        out_dtype: Callable[..., Any] | None,
    ) -> None:
        old = self.implementation
        kernels = {**old.kernels, **self._adapted({backend: loaded(kernel)})}
        if backend == "numpy":
            kernels.pop("default", None)  # or inlining and frameworks would keep the old one
        self.implementation = Implementation(
            self.name,
            kernels,
            old.shape if shape is None else loaded(shape),
            old.out_dtype if out_dtype is None else loaded(out_dtype),
        )
        self.registered += ((kernel, backend, shape, out_dtype),)
        for derived in ("pinned", "traits"):
            vars(self).pop(derived, None)

    def _adapted(self, kernels: Mapping[str, Loader]) -> Mapping[str, Loader]:
        if not self.random:
            return kernels
        return {backend: seeded(self.name, backend, each) for backend, each in kernels.items()}

    def replayed(self, registered: Sequence[tuple[Any, ...]]) -> Self:
        """A copy of the operator as it was declared, with only these `register` calls made."""
        op = copy.copy(self)
        op.implementation, op.registered = self.declared, ()
        for derived in ("pinned", "traits", "call"):
            vars(op).pop(derived, None)
        for arguments in registered:
            op.register(*arguments)
        return op

    @cached_property
    def pinned(self) -> Self:
        """The operator as it is now: a later `register_kernel` does not change this copy."""
        if self.function is None:  # `register_kernel` finds an operator only by its function
            return self
        pinned = copy.copy(self)
        vars(pinned)["pinned"] = pinned
        return pinned

    @property
    def builtin(self) -> bool:
        """Whether opdsl itself declares it."""
        return self.function is None or self.function.__module__.startswith(_BUILTINS)

    @property
    def stock(self) -> bool:
        """Whether it is built in and keeps its original kernels, which write to no operand."""
        return self.builtin and not self.registered

    def keeps_kernel(self, backend: str) -> bool:
        """`stock`, for one backend's kernel alone."""
        used = self.implementation.kernel(backend).backend
        return self.builtin and all(given != used for _, given, *_ in self.registered)

    @cached_property
    def traits(self) -> Traits:
        if not (self.stock and self.implementation.runs_on_numpy):
            return Traits()
        return traits_of(self.implementation.kernel("numpy").function)

    @cached_property
    def gradient(self) -> Gradient:
        formulas = self.formulas
        return formulas if isinstance(formulas, Gradient) else Formulas(self, formulas or ())

    @cached_property
    def object_fields(self) -> tuple[str, ...]:
        """The fields that may hide an array from its gradient. Built-in kernels see to theirs."""
        return () if self.builtin else tuple(f.name for f in self.fields if f.takes_objects)

    @property
    def elementwise(self) -> bool:
        return self.implementation.shape == "elementwise"

    @property
    def has_bounded_sizes(self) -> bool:
        return getattr(self.implementation.shape, "bounds", None) is not None

    @property
    def inlined(self) -> bool:
        """Whether tensors and graphs record the kernel's own calls, rather than one node."""
        opaque = self.formulas is not None or self.side_effect
        return not opaque and self.implementation.portable is not None

    def ruled(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields, with None for each that has no part in resolving a call."""
        names = self.implementation.fields_read
        if names is None or not fields:
            return fields
        return {name: value if name in names else None for name, value in fields.items()}

    def input_at(self, position: int) -> str:
        """The declared input that the operand at `position` belongs to."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    def label(self, position: int) -> str:
        """An operand's name, for messages."""
        member = position - len(self.inputs) + 1
        return self.input_at(position) + (f"[{member}]" if self.variadic and member >= 0 else "")

    def is_differentiable(self, output: int) -> bool:
        flags = self.differentiable
        return not flags or flags[min(output, len(flags) - 1)]

    def pack(self, results: Sequence[Any]) -> Any:
        """The results as the operator's function returns them: one alone, or a tuple."""
        return results[0] if len(results) == 1 and not self.variadic_output else tuple(results)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"
