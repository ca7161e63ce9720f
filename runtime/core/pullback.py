"""One backward step: the same for tensors, graphs and every framework."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...common.locks import cached_property
from ..errors import GradError
from .builtins import builtin
from .dtypes import is_inexact
from .fields import field_key, is_constant
from .fitting import not_complex
from .foreign import hooks
from .formulas import Backward, Forward, Needs
from .kernels import Memo
from .ndarrays import placeholder
from .primitive import Primitive
from .shapes import ArrayType
from .state import warn


class Pullback:
    """How gradients pass back through one call, to the operands that need them.

    The call's values are numbered, its operands first and then its results. `types` has the type
    of each, and `carrying` the results at which a gradient may arrive.
    """

    def __init__(
        self,
        op: Primitive,
        types: Sequence[Any],
        needs: Needs,
        carrying: Sequence[int],
    ) -> None:
        self.op = op
        self.types = types
        self.needs = needs
        self.positions = [position for position, needed in enumerate(needs) if needed]
        self.carrying = carrying
        self.results = len(types) - len(needs)
        reads = op.gradient.reads(needs, self.results) if self.positions else {}
        if reads and op.traits.flat_if_real and types[0].dtype.kind != "c":
            reads = dict.fromkeys(reads, False)
        self.reads = reads
        # The values whose data must be saved, and those of which only the type is read.
        self.saves = [i for i, data in reads.items() if data and types[i]]
        self.reads_type = [i for i, data in reads.items() if not data and types[i]]
        self.may_write = op.gradient.may_write(needs, self.results) if self.positions else False
        # Whether the gradient can wait, to be joined with those of other slices of the operand.
        self.is_slice = bool(carrying) and op.traits.slices
        # Whether the one gradient that arrives can go to `backward` as it is.
        alone = self.results == 1 and bool(carrying)
        self._complex = {i for i, t in enumerate(types) if t and t.dtype.kind == "c"}
        self.is_direct = alone and not (self.may_write or self.is_slice or self._complex)
        self.forwards = Memo()  # what `forward` gave: by `on_host` alone where there is no field

    @cached_property
    def transpose(self) -> Backward:
        """The rule as it is written, which is also JAX's convention for complex gradients."""
        self.refuse_complex(self.positions)
        return self.op.gradient.backward(self.needs, self.results)

    @cached_property
    def backward(self) -> Backward:
        """The rule in PyTorch's convention, which tensors and vars share: the conjugate."""
        transpose = self.transpose
        if not (self._complex and self.op.gradient.transposes and self.op.complex_grad):
            return transpose

        def conjugated(gradients: Sequence[Any], first: int) -> list[Any]:
            return [
                builtin("conj")(each) if i in self._complex and each is not None else each
                for i, each in enumerate(gradients, first)
            ]

        return lambda values, grads, fields: conjugated(
            transpose(values, conjugated(grads, len(self.needs)), fields), 0
        )

    def forward(self, fields: Mapping[str, Any], on_host: bool = False) -> Forward:
        """The derivative itself, which this transposes. `on_host` promises NumPy's arrays."""
        key = (on_host, *map(field_key, fields.values())) if fields else on_host
        if known := self.forwards.get(key):
            return known  # type: ignore[no-any-return]
        op = self.op
        forward = op.gradient.forward(op.name, fields)
        self.refuse_complex([*self.positions, *(len(self.needs) + i for i in self.carrying)])
        found: Forward = forward or hooks.forward_by_formulas(self, fields, on_host)
        # A formula that was traced would miss a change to a mutable field.
        return self.forwards.keep(key, found) if all(map(is_constant, fields.values())) else found

    @cached_property
    def placeholders(self) -> list[Any]:
        """For each value, a NumPy array of its type if it is in `reads_type`, else None."""
        return [placeholder(*t) if i in self.reads_type else None for i, t in enumerate(self.types)]

    @cached_property
    def large(self) -> list[int]:
        """Among `positions`, the operands whose tangents are worth the time that freeing takes."""
        return [i for i in self.positions if math.prod(n or 1 for n in self.types[i].shape) > 512]

    @cached_property
    def targets(self) -> list[tuple[int, ArrayType, bool]]:
        """For each of `positions`: itself, its type, and whether the last result has that type."""
        return [(i, self.types[i], self.types[i] == self.types[-1]) for i in self.positions]

    @cached_property
    def assumed_constant(self) -> list[int]:
        """Among `saves`, the floating results that only a bare `grad` made constants."""
        later = [i for i in self.saves if i > len(self.needs)] if self.carrying else []
        return [i for i in later if self.op.constants_implied and is_inexact(self.types[i].dtype)]

    def warn_of_constant(self, position: int) -> None:
        """Call this when a higher derivative reaches one of `assumed_constant`."""
        index = position - len(self.needs)
        name = self.op.outputs[index] if self.op.outputs else index
        warn(
            f"{self.op.name}: this higher derivative takes its output {name} for a constant, "
            "since its formulas use bare `grad`; use grad_NAME for each output, or declare "
            "output_differentiability if that is meant"
        )

    def is_declined(self, position: int, gradient: Any) -> bool:
        """Whether `backward` gave no gradient for this operand, which a formula may not do."""
        if gradient is None and not self.op.gradient.may_decline:
            raise GradError(self.op.name, f"its formula gave None for {self.op.label(position)}")
        return gradient is None

    def refuse_complex(self, values: Iterable[int]) -> None:
        if not (self._complex.isdisjoint(values) or self.op.gradient.takes_complex):
            raise not_complex(self.op)
